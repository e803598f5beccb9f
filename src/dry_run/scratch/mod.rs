//! The job's own view of the files, in which every write goes to a layer that is thrown away.
//!
//! A helper process makes the mount namespace, and the job joins it as it starts. gpuleak stays outside.
#![allow(unsafe_code)]

mod foreign;
mod layers;
mod mounts;
pub mod namespace;
mod tree;

use std::env;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, anyhow, bail};
use layers::Layers;
use nix::sched::{CloneFlags, setns};

use crate::output::say;

pub struct Scratch {
    /// In the order in which they are joined.
    namespaces: Vec<File>,
    _layers: Layers,
}

impl Scratch {
    /// `shared` stays writable, and is how the job reaches gpuleak. With `allow_writes`, the namespace only hides
    /// the machine's GPUs, and may be done without.
    pub fn prepare(shared: &Path, words: &[OsString], allow_writes: bool) -> Result<Option<Self>> {
        if allow_writes {
            let has_gpus = !namespace::gpu_devices().is_empty();
            return Ok(has_gpus
                .then(|| Self::make(&env::temp_dir(), shared, &["--allow-writes".into()]).ok())
                .flatten());
        }
        let words = [&["--".into()], words].concat();
        // Checkpoints are large, and /tmp is often in memory.
        let usual = ["/var/tmp", "/tmp", "/dev/shm"].map(PathBuf::from);
        let mut failure = None;
        for parent in env::var_os("TMPDIR").map(PathBuf::from).into_iter().chain(usual) {
            match Self::make(&parent, shared, &words) {
                Ok(scratch) => return Ok(Some(scratch)),
                Err(error) => failure = Some(error),
            }
        }
        bail!(
            "gpuleak cannot protect your files from the job's writes here ({:#}), and a checkpoint from a \
             dry run is garbage; if the job saves nothing that matters, add --allow-writes",
            failure.unwrap_or(anyhow!("no temporary folder"))
        )
    }

    fn make(parent: &Path, shared: &Path, arguments: &[OsString]) -> Result<Self> {
        let layers = Layers::make_in(&parent.canonicalize()?)?;
        let mut helper = Command::new("/proc/self/exe")
            .arg0("gpuleak")
            .args(["make-scratch".as_ref(), layers.path(), shared])
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let mut answer = String::new();
        BufReader::new(helper.stdout.take().context("the helper has no output")?).read_line(&mut answer)?;
        let namespaces = other_namespaces(helper.id());
        let complaint = helper.wait_with_output()?.stderr;
        if answer.is_empty() {
            bail!("{}", String::from_utf8_lossy(&complaint).trim().trim_start_matches("gpuleak: "));
        }
        if !answer.trim().is_empty() {
            say(answer.trim());
        }
        Ok(Self { namespaces: namespaces?, _layers: layers })
    }

    pub fn enter_in(&self, command: &mut Command) -> io::Result<()> {
        let namespaces = self.namespaces.iter().map(File::try_clone).collect::<io::Result<Vec<_>>>()?;
        let folder = CString::new(env::current_dir()?.into_os_string().into_vec())?;
        let enter = move || {
            for namespace in &namespaces {
                setns(namespace, CloneFlags::empty())?;
            }
            Ok(nix::unistd::chdir(folder.as_c_str())?)
        };
        // SAFETY: `enter` makes only system calls.
        unsafe { command.pre_exec(enter) };
        Ok(())
    }
}

/// A helper with the privilege to mount makes no user namespace.
fn other_namespaces(helper: u32) -> io::Result<Vec<File>> {
    let mut namespaces = Vec::new();
    for kind in ["user", "mnt"] {
        let theirs = File::open(format!("/proc/{helper}/ns/{kind}"))?;
        if kind == "mnt" || theirs.metadata()?.ino() != fs::metadata("/proc/self/ns/user")?.ino() {
            namespaces.push(theirs);
        }
    }
    Ok(namespaces)
}
