//! The collector: one thread that reads every process's ring and writes its trace.

mod bulletins;
mod driver;
mod frames;
mod gauge;
mod intake;
mod journal;
mod liveness;
mod mailbox;
mod native_places;
mod places;
mod recorder;

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use bulletins::Newsroom;
use crossbeam_channel::{Receiver, Sender};
use gauge::{Gauge, Meter};
use gpuleak_format::Ending;
use gpuleak_format::ring::Consumer;
use intake::Intake;
use liveness::Liveness;
pub use mailbox::Mailbox;
use recorder::Recorder;

use crate::launch::folder::RunFolder;
use crate::symbols::Symbolizer;

/// How often ended processes are looked for, and what has been collected is put on disk.
const HOUSEKEEPING: Duration = Duration::from_millis(500);

/// How long processes that use the GPU are followed after the job has ended. Other ranks often end later.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Outcome {
    pub traces: Vec<PathBuf>,
    pub started_cuda: bool,
    pub used_gpu: bool,
    /// The process and index of each `oom` mark that has its flamegraph.
    pub drawn_failures: Vec<(u32, u64)>,
}

pub struct Collector {
    thread: JoinHandle<Outcome>,
    job_ended: Sender<Ending>,
}

impl Collector {
    /// `payload` is the folder of gpuleak's own Python code, and `job` the id of the job's first process.
    pub fn start(mailbox: Mailbox, folder: RunFolder, payload: PathBuf, job: u32) -> Self {
        let (job_ended, ending) = crossbeam_channel::bounded(1);
        let newsroom = Newsroom::open(folder.clone(), job);
        let work = Work {
            mailbox,
            folder,
            payload,
            job,
            newsroom,
            symbolizer: Symbolizer::start(),
            gauge: Gauge::start(),
            sources: Vec::new(),
            pause_ms: 0,
            outcome: Outcome::default(),
        };
        Self { thread: thread::spawn(move || work.run(&ending)), job_ended }
    }

    pub fn finish(self, ending: Ending) -> Result<Outcome> {
        let _ = self.job_ended.send(ending);
        self.thread.join().map_err(|_| anyhow!("the collector failed, so the traces stop early"))
    }
}

struct Source {
    pid: u32,
    liveness: Liveness,
    ring: Consumer,
    intake: Intake,
    meter: Meter,
}

impl Source {
    fn drain(&mut self, writers_gone: bool, newsroom: &mut Newsroom) -> usize {
        // Before and after, so that a mark which follows a loss knows of it.
        self.intake.recorder.note_losses(&self.ring);
        let count = self.ring.drain(writers_gone, |offset, words| self.intake.take(offset, words, newsroom));
        self.meter.tend(self.pid, &mut self.intake);
        self.intake.catch_up(false, newsroom);
        self.intake.recorder.note_losses(&self.ring);
        count
    }
}

struct Work {
    mailbox: Mailbox,
    folder: RunFolder,
    payload: PathBuf,
    job: u32,
    newsroom: Newsroom,
    symbolizer: Symbolizer,
    gauge: Gauge,
    sources: Vec<Source>,
    pause_ms: u8,
    outcome: Outcome,
}

impl Work {
    fn run(mut self, job_ended: &Receiver<Ending>) -> Outcome {
        let mut last_housekeeping = Instant::now();
        let ending = loop {
            if let Ok(ending) = job_ended.try_recv() {
                break ending;
            }
            self.read_rings();
            if last_housekeeping.elapsed() > HOUSEKEEPING {
                last_housekeeping = Instant::now();
                self.retire_ended();
                self.sources.iter_mut().for_each(|source| source.intake.recorder.flush(&self.newsroom));
            }
        };
        let (job, ended) = (self.job, Instant::now());
        self.admit();
        self.retire(|source| (source.pid == job).then_some(ending));
        self.retire_ended();
        while self
            .sources
            .iter()
            .any(|source| source.intake.driver_calls > 0 || source.intake.recorder.used_gpu())
            && ended.elapsed() < GRACE
        {
            self.read_rings();
            self.retire_ended();
        }
        self.retire(|_| Some(Ending::Outlived));
        Outcome { drawn_failures: self.newsroom.close(), ..self.outcome }
    }

    fn read_rings(&mut self) {
        self.admit();
        let records: usize =
            self.sources.iter_mut().map(|source| source.drain(false, &mut self.newsroom)).sum();
        // Pausing keeps the reader off the cache lines that the job is writing.
        self.pause_ms = if records == 0 { (self.pause_ms * 2).clamp(2, 16) } else { 2 };
        if records < 20_000 {
            self.mailbox.wait(self.pause_ms);
        }
    }

    /// The job's first process is left for the launcher, which learns how it ended.
    fn retire_ended(&mut self) {
        let job = self.job;
        self.retire(|source| (source.pid != job && !source.liveness.is_running()).then_some(Ending::Gone));
    }

    fn admit(&mut self) {
        while let Some((pid, ring)) = self.mailbox.receive() {
            // A second ring from one id means that the process has run `exec`.
            self.retire(|source| (source.pid == pid).then_some(Ending::Gone));
            match ring {
                Ok(ring) => {
                    let recorder = Recorder::new(pid, self.folder.clone(), &self.payload);
                    let (intake, meter) =
                        (Intake::new(recorder, pid, self.symbolizer.clone()), self.gauge.meter());
                    self.sources.push(Source { pid, liveness: Liveness::of(pid), ring, intake, meter });
                }
                Err(error) => self.newsroom.say(format!("process {pid} is not traced: {error}")),
            }
        }
    }

    fn retire(&mut self, ending_of: impl Fn(&Source) -> Option<Ending>) {
        self.sources.retain_mut(|source| {
            let Some(ending) = ending_of(source) else { return true };
            source.drain(ending != Ending::Outlived, &mut self.newsroom);
            source.intake.catch_up(true, &mut self.newsroom);
            source.intake.recorder.note_losses(&source.ring);
            source.intake.recorder.finish(ending, &self.newsroom, &mut self.outcome);
            false
        });
    }
}
