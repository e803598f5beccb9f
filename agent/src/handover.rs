//! Passes the ring's file to the collector.
#![allow(unsafe_code)]

use std::fs::File;
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::time::Duration;
use std::{io, mem};

use gpuleak_format::wire::SenderIds;

use crate::threads;

#[repr(C)]
struct Rights {
    header: libc::cmsghdr,
    fd: RawFd,
}

/// Without a file, it tells the collector that this process has no ring.
pub fn send(socket_path: &Path, file: Option<&File>) -> io::Result<()> {
    let socket = UnixDatagram::unbound()?;
    socket.set_write_timeout(Some(Duration::from_secs(1)))?;
    socket.connect(socket_path)?;

    let mut body = SenderIds { process: std::process::id(), thread: threads::own_id() as u32 }.to_bytes();
    let mut data = libc::iovec { iov_base: body.as_mut_ptr().cast(), iov_len: body.len() };
    // SAFETY: both are plain C structs, for which zeroes are valid.
    let (mut rights, mut message): (Rights, libc::msghdr) = unsafe { mem::zeroed() };
    rights.header.cmsg_level = libc::SOL_SOCKET;
    rights.header.cmsg_type = libc::SCM_RIGHTS;
    rights.header.cmsg_len = mem::offset_of!(Rights, fd) + size_of::<RawFd>();
    message.msg_iov = &raw mut data;
    message.msg_iovlen = 1;
    if let Some(file) = file {
        rights.fd = file.as_raw_fd();
        message.msg_control = (&raw mut rights).cast();
        message.msg_controllen = size_of::<Rights>();
    }
    // SAFETY: every pointer in `message` is to a local that outlives the call.
    if unsafe { libc::sendmsg(socket.as_raw_fd(), &message, libc::MSG_NOSIGNAL) } < 0 {
        return Err(io::Error::last_os_error());
    }
    Ok(())
}
