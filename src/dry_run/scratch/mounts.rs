//! Listing and making mounts.
#![allow(unsafe_code)]

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use nix::mount::{MntFlags, MsFlags, mount, umount2};
use nix::sys::statvfs::{FsFlags, statvfs};

const NONE: Option<&str> = None;

pub struct Mount {
    pub path: PathBuf,
    /// Looking into it makes the machine mount something.
    pub is_automounter: bool,
}

pub fn all() -> io::Result<Vec<Mount>> {
    let mut mounts = Vec::new();
    // SAFETY: the table is open until the end, an entry's C strings are copied before the next is read, and the
    // helper has one thread.
    unsafe {
        let table = libc::setmntent(c"/proc/self/mounts".as_ptr(), c"r".as_ptr());
        if table.is_null() {
            return Err(io::Error::last_os_error());
        }
        while let Some(entry) = libc::getmntent(table).as_ref() {
            let path = OsStr::from_bytes(CStr::from_ptr(entry.mnt_dir).to_bytes()).into();
            mounts.push(Mount { path, is_automounter: CStr::from_ptr(entry.mnt_type) == c"autofs" });
        }
        libc::endmntent(table);
    }
    Ok(mounts)
}

pub fn change(target: &Path, flags: MsFlags) -> nix::Result<()> {
    mount(NONE, target, NONE, flags, NONE)
}

/// With all that is mounted below it.
pub fn bind_all(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND | MsFlags::MS_REC, NONE)
}

pub fn bind(source: &Path, target: &Path) -> nix::Result<()> {
    mount(Some(source), target, NONE, MsFlags::MS_BIND, NONE)
}

/// If this fails, nothing is mounted.
pub fn bind_read_only(source: &Path, target: &Path) -> nix::Result<()> {
    // A user namespace may not clear these.
    let restrictions = FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC;
    let kept = MsFlags::from_bits_truncate((statvfs(source)?.flags() & restrictions).bits());
    bind(source, target)?;
    change(target, MsFlags::MS_REMOUNT | MsFlags::MS_BIND | MsFlags::MS_RDONLY | kept)
        .inspect_err(|_| umount2(target, MntFlags::MNT_DETACH).expect("a writable mount cannot be undone"))
}

pub fn is_read_only(path: &Path) -> bool {
    statvfs(path).is_ok_and(|found| found.flags().contains(FsFlags::ST_RDONLY))
}

/// `layer` has the folders `upper` and `work`.
pub fn overlay(source: &Path, layer: &Path, target: &Path, is_privileged: bool) -> io::Result<()> {
    // By descriptor, as a comma or a colon in a path would split the options.
    let open = |path| File::options().read(true).custom_flags(libc::O_PATH).open(path);
    let source = open(source)?;
    let layer = open(layer)?;
    let [lower, layer] = [&source, &layer].map(|file| format!("/proc/self/fd/{}", file.as_raw_fd()));
    // The first lets a folder be renamed. The second is how an overlay keeps its notes without privilege.
    let mode = if is_privileged { "redirect_dir=on" } else { "userxattr" };
    let options = format!("lowerdir={lower},upperdir={layer}/upper,workdir={layer}/work,{mode}");
    Ok(mount(Some("overlay"), target, Some("overlay"), MsFlags::empty(), Some(options.as_str()))?)
}
