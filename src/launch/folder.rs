//! A run's folder. Nothing in it is ever written over.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};

use crate::trace;

/// Holds the run's id. Making it is what claims the folder.
const CLAIM: &str = "gpuleak-run-id";

#[derive(Clone)]
pub struct RunFolder {
    path: PathBuf,
    made_here: bool,
    pub run: String,
}

impl RunFolder {
    pub fn claim(wanted: Option<&Path>) -> Result<Self> {
        let stamp = jiff::Zoned::now().strftime("%Y%m%d-%H%M%S").to_string();
        let made_here = wanted.is_none_or(|path| !path.exists());
        let made = match wanted {
            Some(path) if path.exists() && !path.is_dir() => Err(io::Error::other("it is not a folder")),
            Some(path) => fs::create_dir_all(path).map(|()| path.into()),
            None => {
                first_free(|suffix| format!("gpuleak-{stamp}{suffix}").into(), |path| fs::create_dir(path))
                    .map(|made| made.0)
            }
        };
        let unwritable = || {
            format!(
                "cannot write to {} (choose another folder with -o)",
                wanted.unwrap_or("the current folder".as_ref()).display()
            )
        };
        let folder = Self {
            path: made.with_context(unwritable)?,
            made_here,
            run: format!("{stamp}-{}", std::process::id()),
        };

        let claim = match trace::files_in(&folder.path)?[..] {
            [] => File::create_new(folder.path.join(CLAIM)),
            _ => Err(ErrorKind::AlreadyExists.into()),
        };
        match claim.and_then(|mut file| writeln!(file, "{}", folder.run)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {
                bail!(
                    "{} holds an earlier run; remove it, or choose another folder with -o",
                    folder.path.display()
                )
            }
            result => result.inspect_err(|_| folder.give_up()).with_context(unwritable)?,
        }
        Ok(folder)
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Leaves things as they were found, for a run that has nothing to keep.
    pub fn give_up(&self) {
        let _ = fs::remove_file(self.path.join(CLAIM));
        if self.made_here {
            let _ = fs::remove_dir(&self.path);
        }
    }

    /// A new file, with a number added to its name if that is taken.
    pub fn create(&self, stem: &str, extension: &str) -> Result<(PathBuf, File)> {
        first_free(
            |suffix| self.path.join(format!("{stem}{suffix}.{extension}")),
            |path| File::create_new(path),
        )
        .with_context(|| format!("cannot write {stem}.{extension} in {}", self.path.display()))
    }

    pub fn write(&self, stem: &str, extension: &str, content: &[u8]) -> Result<PathBuf> {
        let (path, mut file) = self.create(stem, extension)?;
        file.write_all(content).with_context(|| format!("cannot write {}", path.display()))?;
        Ok(path)
    }
}

fn first_free<T>(
    name: impl Fn(&str) -> PathBuf,
    make: impl Fn(&Path) -> io::Result<T>,
) -> io::Result<(PathBuf, T)> {
    let (mut path, mut attempts) = (name(""), 1);
    loop {
        match make(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => attempts += 1,
            made => return Ok((path, made?)),
        }
        path = name(&format!(".{attempts}"));
    }
}
