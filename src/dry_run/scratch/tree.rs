//! Builds a copy of the whole file tree out of overlays. Nothing in it leads to a real file that can be written.

use std::collections::BTreeSet;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::foreign::{self, Budget};
use super::mounts::{self, Mount};

/// These hold no files of the user's, but for `SHARED_MEMORY`.
const KERNELS_FOLDERS: [&str; 3] = ["/proc", "/sys", "/dev"];
const SHARED_MEMORY: &str = "/dev/shm";

pub struct Tree {
    layers: PathBuf,
    layer_count: usize,
    mounts: Vec<Mount>,
    is_privileged: bool,
    likely_targets: Vec<PathBuf>,
    budget: Budget,
}

impl Tree {
    pub fn new(layers: &Path, is_privileged: bool, likely_targets: Vec<PathBuf>) -> Result<Self> {
        let mounts = mounts::all()?;
        let budget = Budget::default();
        let mut tree =
            Self { layers: layers.into(), layer_count: 0, mounts, is_privileged, likely_targets, budget };
        let [probe, root] = ["probe", "root"].map(|name| layers.join(name));
        for folder in [&probe, &root] {
            fs::create_dir(folder)?;
            fs::set_permissions(folder, Permissions::from_mode(0o755))?;
        }
        tree.overlay(&probe, &probe)
            .context("the kernel does not allow overlayfs here; it needs Linux 5.11 or later")?;
        // A root has to be a mount.
        mounts::bind(&root, &root)?;
        Ok(tree)
    }

    /// Where a real path is in the copy.
    pub fn inside(&self, path: &Path) -> PathBuf {
        self.layers.join("root").join(path.strip_prefix("/").unwrap_or(path))
    }

    pub fn cover_all(&mut self) -> Result<()> {
        self.cover_folder(Path::new("/"))?;
        let shared_memory = Path::new(SHARED_MEMORY);
        if shared_memory.is_dir() && !shared_memory.is_symlink() {
            self.cover_folder(shared_memory)?;
        }
        Ok(())
    }

    pub fn mount_that_splits(&self, folder: &Path) -> Option<PathBuf> {
        self.mounts_directly_below(folder).into_iter().next().filter(|_| !self.is_privileged)
    }

    fn cover_folder(&mut self, folder: &Path) -> Result<()> {
        let target = self.inside(folder);
        if KERNELS_FOLDERS.iter().any(|name| folder == Path::new(name)) {
            return Ok(mounts::bind_all(folder, &target)?);
        }
        let below = self.mounts_directly_below(folder);
        let is_automounter =
            self.mounts.iter().rfind(|mount| mount.path == folder).is_some_and(|mount| mount.is_automounter);
        let is_whole = !is_automounter
            && (!mounts::is_read_only(folder) && self.overlay(folder, &target).is_ok()
                || below.is_empty() && mounts::bind_read_only(folder, &target).is_ok());
        if is_whole {
            for mount in below {
                self.cover_mount(&mount)?;
            }
            return Ok(());
        }
        // Without privilege, a folder that has mounts below it cannot be overlaid, so each entry is by itself.
        mounts::bind(&self.new_layer(folder)?.join("upper"), &target)?;
        let may_be_listed = !is_automounter && !below.is_empty();
        for entry in self.entries(folder, &below, may_be_listed) {
            self.add_entry(&entry)?;
        }
        Ok(())
    }

    /// One that cannot be looked at, such as another user's, is left out.
    fn cover_mount(&mut self, mount: &Path) -> Result<()> {
        match fs::metadata(mount) {
            Ok(found) if found.is_dir() => self.cover_folder(mount)?,
            Ok(_) => _ = mounts::bind_read_only(mount, &self.inside(mount)),
            Err(_) => {}
        }
        Ok(())
    }

    fn add_entry(&mut self, entry: &Path) -> Result<()> {
        let target = self.inside(entry);
        let Ok(found) = fs::symlink_metadata(entry) else { return Ok(()) };
        if found.is_symlink() {
            let _ = fs::read_link(entry).and_then(|link| symlink(link, &target));
        } else if found.is_dir() {
            fs::create_dir(&target)?;
            self.cover_folder(entry)?;
        } else if !self.budget.copy_if_writable(entry, &found, &target) {
            File::create(&target)?;
            let _ = mounts::bind_read_only(entry, &target);
        }
        Ok(())
    }

    /// Those that are known to be there are found even in a folder that cannot be listed.
    fn entries(&self, folder: &Path, below: &[PathBuf], may_be_listed: bool) -> BTreeSet<PathBuf> {
        let known = below.iter().chain(&self.likely_targets).filter_map(|path| {
            path.ancestors().find(|part| part.parent() == Some(folder)).map(PathBuf::from)
        });
        let listed = may_be_listed.then(|| fs::read_dir(folder).ok()).flatten();
        known.chain(listed.into_iter().flatten().flatten().map(|entry| entry.path())).collect()
    }

    fn mounts_directly_below(&self, folder: &Path) -> Vec<PathBuf> {
        let paths = self.mounts.iter().map(|mount| &mount.path);
        let mut below =
            Vec::from_iter(paths.filter(|path| path.starts_with(folder) && *path != folder).cloned());
        below.sort();
        below.dedup_by(|inner, outer| inner.starts_with(outer));
        below
    }

    fn new_layer(&mut self, like: &Path) -> io::Result<PathBuf> {
        self.layer_count += 1;
        let layer = self.layers.join(self.layer_count.to_string());
        fs::create_dir_all(layer.join("work"))?;
        foreign::make_folder_like(like, &layer.join("upper"))?;
        Ok(layer)
    }

    fn overlay(&mut self, folder: &Path, target: &Path) -> io::Result<()> {
        let has_mounts = !self.mounts_directly_below(folder).is_empty();
        if has_mounts && !self.is_privileged {
            return Err(io::ErrorKind::Unsupported.into());
        }
        let layer = self.new_layer(folder)?;
        if !self.is_privileged {
            self.budget.adopt_foreign(folder, &layer.join("upper"), &self.likely_targets);
        }
        mounts::overlay(folder, &layer, target, self.is_privileged)
    }
}
