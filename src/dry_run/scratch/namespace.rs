//! The helper process: it makes the namespace, says so in one line, and keeps it until its input ends.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use gpuleak_report::text::{inert, size};
use nix::mount::{MntFlags, MsFlags, umount2};
use nix::sched::{CloneFlags, unshare};
use nix::sys::statvfs::statvfs;
use nix::unistd::{AccessFlags, access, chdir, getegid, geteuid, pivot_root};

use super::mounts;
use super::tree::Tree;
use crate::output::print;

const LITTLE_ROOM: u64 = 1 << 30;
/// Sockets cannot be reached through an overlay, and these answer for users' and hosts' names.
const NAME_SERVICES: [&str; 5] =
    ["/run/nscd", "/run/systemd/resolve", "/run/systemd/userdb", "/run/nslcd", "/var/lib/sss/pipes"];

pub fn make(layers: &Path, shared: &Path, allow_writes: bool, words: &[OsString]) -> Result<()> {
    let folder = env::current_dir().context("the current folder is gone")?;
    let is_privileged = unshare(CloneFlags::CLONE_NEWNS).is_ok();
    if !is_privileged {
        enter_user_namespace().context("this machine or container does not allow user namespaces")?;
    }
    mounts::change(Path::new("/"), MsFlags::MS_REC | MsFlags::MS_PRIVATE)
        .context("mounting is not allowed")?;
    for device in gpu_devices() {
        mounts::bind(Path::new("/dev/null"), &device).context("the machine's GPU cannot be hidden")?;
    }
    let was_writable = is_writable(&folder);
    let mut warnings = Vec::new();
    if !allow_writes {
        let mut tree = Tree::new(layers, is_privileged, likely_targets(&folder, words))?;
        tree.cover_all()?;
        warnings.extend(lack_of_room(layers));
        warnings.extend(tree.mount_that_splits(&folder).map(|mount| {
            format!(
                "{} is a mount, so the job cannot remove this folder's subfolders or rename files between \
                 them",
                mount.display()
            )
        }));
        mounts::bind(shared, &tree.inside(shared)).context("gpuleak's own folder cannot be shared")?;
        for service in NAME_SERVICES.map(Path::new).into_iter().filter(|service| service.is_dir()) {
            let _ = mounts::bind_read_only(service, &tree.inside(service));
        }
        change_root(&tree.inside(Path::new("/"))).context("the root cannot be changed")?;
        chdir(&folder).context("the current folder cannot be overlaid")?;
    }
    if was_writable && !is_writable(&folder) {
        warnings.push(
            "this folder's file system does not support overlayfs, so it is read-only for the job".into(),
        );
    }
    print(&format!("{}\n", inert(&warnings.join("; "))))?;
    io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}

fn lack_of_room(layers: &Path) -> Option<String> {
    let found = statvfs(layers).ok()?;
    let room = found.blocks_available().saturating_mul(found.fragment_size());
    let place = layers.parent()?.display();
    (room < LITTLE_ROOM).then(|| {
        format!(
            "the job can write only {} in {place}; for more, set TMPDIR to a folder on a disk",
            size(room)
        )
    })
}

pub fn gpu_devices() -> Vec<PathBuf> {
    let entries = fs::read_dir("/dev").into_iter().flatten().flatten();
    let is_gpu = |name: OsString| name.as_encoded_bytes().starts_with(b"nvidia") || name == "dxg";
    entries
        .filter(|entry| is_gpu(entry.file_name()))
        .map(|entry| entry.path())
        .filter(|path| !path.is_dir())
        .collect()
}

fn is_writable(path: &Path) -> bool {
    access(path, AccessFlags::W_OK).is_ok()
}

fn enter_user_namespace() -> Result<()> {
    let user = geteuid();
    let group = getegid();
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    fs::write("/proc/self/setgroups", "deny")?;
    fs::write("/proc/self/uid_map", format!("{user} {user} 1"))?;
    Ok(fs::write("/proc/self/gid_map", format!("{group} {group} 1"))?)
}

fn change_root(root: &Path) -> Result<()> {
    chdir(root)?;
    pivot_root(".", ".")?;
    Ok(umount2(".", MntFlags::MNT_DETACH)?)
}

/// The places where the job is likely to write: those that its command and its environment name.
fn likely_targets(folder: &Path, words: &[OsString]) -> Vec<PathBuf> {
    let texts = words.iter().cloned().chain(env::vars_os().map(|(_, value)| value));
    let texts = Vec::from_iter(texts.map(|text| text.to_string_lossy().into_owned()));
    let named = texts.iter().flat_map(|text| [text.as_str()].into_iter().chain(text.split(['=', ' '])));
    let paths = [".", "/tmp", "/var/tmp"].into_iter().chain(named).map(|path| folder.join(path));
    let mut seen = BTreeSet::new();
    let existing = paths.filter_map(|path| path.ancestors().find_map(|part| part.canonicalize().ok()));
    existing.filter(|path| seen.insert(path.clone())).collect()
}
