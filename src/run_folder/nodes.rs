//! Tells the nodes of one job, which may share a folder, from another run.
//!
//! Each node keeps a file there fresh while it runs. Locks would be simpler, but cluster file systems often
//! have none.

use std::ffi::OsString;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use std::{env, io, thread};

use nix::errno::Errno;
use nix::sys::signal::kill;
use nix::unistd::Pid;

use crate::system::machine;

const PREFIX: &str = ".node-";
const HEARTBEAT: Duration = Duration::from_secs(5);
/// NFS keeps a file's times for up to a minute.
const SILENCE: Duration = Duration::from_secs(90);

pub struct JobName {
    /// The same on all nodes. It is empty if nothing shows that there are several.
    pub text: String,
    /// The scheduler's number for this node. With one, the name is never used again.
    task: Option<String>,
}

pub struct NodeFile {
    path: PathBuf,
    is_lasting: bool,
}

#[derive(PartialEq)]
enum State {
    Running { is_here: bool },
    Ended,
}

fn host() -> String {
    machine::host().replace(['/', ' '], "-")
}

/// The value of one of torchrun's options, which take `-` or `_`.
fn option(command: &[OsString], name: &str) -> Option<String> {
    let mut words = command
        .iter()
        .flat_map(|word| Vec::from_iter(word.to_string_lossy().split([' ', '=']).map(str::to_owned)));
    words.find(|word| word.replace('_', "-") == name).and_then(|_| words.next())
}

impl JobName {
    pub fn of(command: &[OsString]) -> Self {
        let variable = |name| env::var(name).ok().filter(|value| !value.is_empty());
        let is_many = |count: &String| count != "1";
        let task = variable("SLURM_STEP_NUM_TASKS").filter(is_many).and(variable("SLURM_PROCID"));
        let step = task.as_ref().map(|_| {
            ["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_RESTART_COUNT"]
                .map(|name| variable(name).unwrap_or_default())
                .join(".")
        });
        let torchrun = option(command, "--nnodes").filter(is_many).map(|nodes| {
            let port = option(command, "--rdzv-endpoint")
                .and_then(|place| Some(place.rsplit_once(':')?.1.into()))
                .or(option(command, "--master-port"));
            format!(
                "torchrun {nodes} {} {}",
                option(command, "--rdzv-id").unwrap_or_default(),
                port.unwrap_or_default()
            )
        });
        let rendezvous = ["NODE_RANK", "RANK"]
            .into_iter()
            .find_map(variable)
            .map(|_| format!("port {}", variable("MASTER_PORT").unwrap_or_default()));
        let name =
            step.or(variable("GPULEAK_JOB")).or(torchrun).or(variable("PMIX_NAMESPACE")).or(rendezvous);
        Self { text: name.unwrap_or_default().replace('\n', " ").trim_end().into(), task }
    }

    fn file_in(&self, folder: &Path) -> PathBuf {
        folder.join(self.task.as_ref().map_or(format!("{PREFIX}{}-{}", host(), std::process::id()), |task| {
            format!("{PREFIX}task-{}", task.replace('/', "-"))
        }))
    }
}

impl NodeFile {
    pub fn take(folder: &Path, job: &JobName) -> io::Result<Self> {
        let path = job.file_in(folder);
        let content = format!("{} {}", host(), std::process::id());
        let file = File::create_new(&path)?;
        let beat = move |file: &File| file.write_all_at(content.as_bytes(), 0);
        beat(&file).inspect_err(|_| _ = fs::remove_file(&path))?;
        thread::spawn(move || {
            loop {
                let _ = file.sync_data();
                thread::sleep(HEARTBEAT);
                let _ = beat(&file);
            }
        });
        Ok(Self { path, is_lasting: job.task.is_some() })
    }

    pub fn name(&self) -> String {
        self.path.file_name().unwrap_or_default().to_string_lossy().replacen(PREFIX, "", 1)
    }

    pub fn remove(&self) {
        let _ = fs::remove_file(&self.path);
    }

    /// Says whether no other node is left. An empty file stands for a node that has ended.
    pub fn leave(&self) -> bool {
        self.remove();
        let _ = File::create(&self.path);
        let folder = self.path.parent().unwrap_or(&self.path);
        let is_last = !is_in_use(folder);
        for (path, _) in node_files(folder).into_iter().filter(|_| is_last && !self.is_lasting) {
            let _ = fs::remove_file(path);
        }
        is_last
    }
}

fn node_files(folder: &Path) -> Vec<(PathBuf, State)> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let node_files =
        entries.filter(|entry| entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes()));
    node_files.map(|entry| (entry.path(), state_of(folder, &entry.path()).unwrap_or(State::Ended))).collect()
}

fn state_of(folder: &Path, node_file: &Path) -> Option<State> {
    let content = fs::read_to_string(node_file).ok()?;
    let (their_host, pid) = content.split_once(' ')?;
    let is_here = their_host == host();
    let is_running = if is_here {
        kill(Pid::from_raw(pid.parse().ok()?), None) != Err(Errno::ESRCH)
    } else {
        // The file system's clock, as this machine's may differ.
        let now = tempfile::tempfile_in(folder)
            .and_then(|file| file.metadata()?.modified())
            .unwrap_or(SystemTime::now());
        now.duration_since(fs::metadata(node_file).ok()?.modified().ok()?).unwrap_or_default() < SILENCE
    };
    is_running.then_some(State::Running { is_here })
}

pub fn is_in_use(folder: &Path) -> bool {
    node_files(folder).iter().any(|(_, state)| *state != State::Ended)
}

/// Running or ended.
pub fn has_several(folder: &Path) -> bool {
    node_files(folder).len() > 1
}

/// For a job whose name is that of the folder's run. Once a node has ended, a newcomer is a restart.
pub fn admits(folder: &Path, job: &JobName) -> bool {
    if job.task.is_some() {
        return !job.file_in(folder).exists();
    }
    let is_same_job = |(_, state): &(_, State)| matches!(*state, State::Running { is_here } if !is_here || !job.text.is_empty());
    // A node's file is empty for an instant while it is taken.
    (0..3).any(|attempt| {
        thread::sleep(attempt * Duration::from_millis(100));
        let node_files = node_files(folder);
        !node_files.is_empty() && node_files.iter().all(is_same_job)
    })
}
