//! The socket on which each traced process hands over its ring.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::IoSliceMut;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::path::Path;

use anyhow::{Context, Result};
use gpuleak_format::ring::Consumer;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::socket::{ControlMessageOwned, MsgFlags, UnixCredentials, recvmsg, setsockopt, sockopt};

pub struct Mailbox(UnixDatagram);

impl Mailbox {
    pub fn open(path: &Path) -> Result<Self> {
        let socket =
            UnixDatagram::bind(path).with_context(|| format!("cannot listen at {}", path.display()))?;
        setsockopt(&socket, sockopt::PassCred, &true)?;
        Ok(Self(socket))
    }

    /// Sleeps until a ring arrives or the time is up.
    pub fn wait(&self, milliseconds: u8) {
        let _ = poll(&mut [PollFd::new(self.0.as_fd(), PollFlags::POLLIN)], milliseconds);
    }

    /// The next waiting ring, and its process's id as gpuleak sees it.
    pub fn receive(&self) -> Option<(u32, std::io::Result<Consumer>)> {
        let (mut byte, mut control) = ([0], nix::cmsg_space!(RawFd, UnixCredentials));
        let data = &mut [IoSliceMut::new(&mut byte)];
        let flags = MsgFlags::MSG_DONTWAIT | MsgFlags::MSG_CMSG_CLOEXEC;
        let message = recvmsg::<()>(self.0.as_raw_fd(), data, Some(&mut control), flags).ok()?;
        let (mut pid, mut files) = (None, Vec::new());
        for part in message.cmsgs().ok()? {
            match part {
                ControlMessageOwned::ScmCredentials(sender) => pid = Some(sender.pid() as u32),
                ControlMessageOwned::ScmRights(fds) => {
                    // SAFETY: the kernel has just made these descriptors for this process.
                    files.extend(fds.into_iter().map(|fd| unsafe { File::from_raw_fd(fd) }));
                }
                _ => {}
            }
        }
        Some((pid?, Consumer::open(files.first()?)))
    }
}
