//! The collector: one thread that reads every process's records and writes its trace.

mod details;
mod driver;
mod frames;
mod gauge;
mod intake;
mod journal;
mod live_output;
mod liveness;
mod mailbox;
mod modules;
mod native_places;
mod outline;
mod places;
mod pool_scopes;
mod probes;
pub mod processes;
mod recorder;
mod source;
mod status;
mod thinner;

use std::path::PathBuf;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use crossbeam_channel::{Receiver, Sender};
use gauge::Gauge;
use gpuleak_bpf::{News, Scope};
use gpuleak_format::Ending;
use gpuleak_format::clock::{now_ns, thread_time};
use gpuleak_format::ring::Consumer;
use intake::Intake;
use live_output::LiveOutput;
pub use liveness::Liveness;
pub use mailbox::Mailbox;
pub use probes::{Probes, Update};
use recorder::Recorder;
use source::Source;
use status::Status;
pub use status::{DeviceStatus, SharedStatus};

use crate::run_folder::RunFolder;
use crate::symbols::Symbolizer;

/// How often ended processes are looked for, and what has been collected is put on disk.
const HOUSEKEEPING: Duration = Duration::from_millis(500);

/// The pause after a status is at least this many times as long as it took, which grows with the live blocks.
const PAUSE_PER_STATUS: u32 = 100;
const MOST_ENDED_STATUSES: usize = 64;

/// In one reading. The ring has room for a hundred times as many.
const FEW_RECORDS: usize = 2500;
const MARK_POLL: Duration = Duration::from_millis(100);

/// How long processes that use the GPU are followed after the job has ended. Other ranks often end later.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct Outcome {
    pub traces: Vec<PathBuf>,
    /// Those that handed over a ring, whether or not they used the GPU.
    pub reached: Vec<u32>,
    pub started_cuda: bool,
    pub used_gpu: bool,
    /// The process and index of each `oom` mark that has its flamegraph.
    pub drawn_failures: Vec<(u32, u64)>,
    /// Of the processes that have ended.
    last_statuses: Vec<DeviceStatus>,
}

/// What a run is collected from.
pub struct Inputs {
    /// For the agents' rings.
    pub mailbox: Option<Mailbox>,
    /// If they are needed later, they are started then.
    pub probes: Option<Probes>,
    /// The folder of gpuleak's own Python code.
    pub payload: PathBuf,
    /// The id of the job's first process.
    pub job: u32,
    /// The packages that the user has called their own.
    pub own: Vec<String>,
    pub status: SharedStatus,
}

pub struct Collector {
    thread: JoinHandle<Outcome>,
    job_ended: Sender<Ending>,
}

impl Collector {
    pub fn start(inputs: Inputs, folder: RunFolder) -> Self {
        let (job_ended, ending) = crossbeam_channel::bounded(1);
        let work = Work {
            output: LiveOutput::open(folder.clone(), inputs.job),
            inputs,
            folder,
            symbolizer: Symbolizer::start(),
            gauge: Gauge::start(),
            sources: Vec::new(),
            probed_ns: 0,
            pause_ms: 0,
            status_due: Instant::now(),
            outcome: Outcome::default(),
        };
        Self { thread: thread::spawn(move || work.run(&ending)), job_ended }
    }

    pub fn finish(self, ending: Ending) -> Result<Outcome> {
        let _ = self.job_ended.send(ending);
        self.thread.join().map_err(|_| anyhow!("the collector failed, so the traces stop early"))
    }
}

struct Work {
    inputs: Inputs,
    folder: RunFolder,
    output: LiveOutput,
    symbolizer: Symbolizer,
    gauge: Gauge,
    sources: Vec<Source>,
    /// The uprobes have given every event before this time.
    probed_ns: u64,
    pause_ms: u8,
    status_due: Instant,
    outcome: Outcome,
}

impl Work {
    fn run(mut self, job_ended: &Receiver<Ending>) -> Outcome {
        let mut last_housekeeping = Instant::now();
        let mut last_mark_poll = Instant::now();
        let mut marks_granted = self.folder.marks_requested();
        let ending = loop {
            if let Ok(ending) = job_ended.try_recv() {
                break ending;
            }
            self.read_sources();
            if last_mark_poll.elapsed() > MARK_POLL {
                last_mark_poll = Instant::now();
                if self.folder.marks_requested() > marks_granted {
                    marks_granted += 1;
                    for source in &mut self.sources {
                        source.intake.recorder.mark_now(&mut self.output);
                    }
                }
            }
            if last_housekeeping.elapsed() > HOUSEKEEPING {
                last_housekeeping = Instant::now();
                self.retire_ended();
                for source in &mut self.sources {
                    source.intake.recorder.flush(&self.output);
                }
                if Instant::now() >= self.status_due {
                    self.publish_status();
                }
            }
        };
        self.admit();
        self.catch_up_with_probes();
        if ending == Ending::Detached {
            self.retire(|_| Some(ending));
        }
        let job = self.inputs.job;
        let ended = Instant::now();
        self.retire(|source| (source.pid == job).then_some(ending));
        self.retire_ended();
        let uses_gpu = |source: &Source| source.intake.driver_calls > 0 || source.intake.recorder.used_gpu();
        while self.sources.iter().any(uses_gpu) && ended.elapsed() < GRACE {
            self.read_sources();
            self.retire_ended();
        }
        self.retire(|_| Some(Ending::Outlived));
        self.publish_status();
        if let Some(probes) = self.inputs.probes {
            probes.remove();
        }
        Outcome { drawn_failures: self.output.close(), ..self.outcome }
    }

    fn publish_status(&mut self) {
        let began = thread_time();
        let ended = &mut self.outcome.last_statuses;
        ended.drain(..ended.len().saturating_sub(MOST_ENDED_STATUSES));
        let recorders = || self.sources.iter().map(|source| &source.intake.recorder);
        let traces = self.outcome.traces.iter().chain(recorders().filter_map(Recorder::trace));
        let measured = recorders().filter(|_| self.inputs.status.wants_devices);
        let mut devices = Vec::from_iter(measured.flat_map(Recorder::device_statuses));
        // The id may have run `exec`, or have been given out again.
        let is_running = |pid| self.sources.iter().any(|source| source.pid == pid);
        devices.extend(self.outcome.last_statuses.iter().filter(|ended| !is_running(ended.pid)).cloned());
        self.inputs.status.publish(Status { traces: traces.cloned().collect(), devices });
        self.status_due = Instant::now() + (thread_time() - began) * PAUSE_PER_STATUS;
    }

    fn read_sources(&mut self) {
        self.admit();
        // Only those that are there now, as more may come as fast as they are taken.
        for _ in 0..self.inputs.probes.as_ref().map_or(0, |probes| probes.updates.len()) {
            self.hear_probes(Instant::now());
        }
        let mut records = 0;
        for source in &mut self.sources {
            records += source.drain(false, self.probed_ns, &mut self.output);
            if let Some(probe_request) = source.intake.recorder.probe_request.take() {
                let scope = Scope::Driver { from_start: probe_request.from_start };
                self.inputs.probes.get_or_insert_with(Probes::start).follow(source.pid, scope);
                source.probe_request = Some(probe_request);
            }
        }
        // Pausing keeps the reader off the cache lines that the job is writing.
        self.pause_ms = if records < FEW_RECORDS { (self.pause_ms * 2).clamp(2, 16) } else { 2 };
        match &self.inputs.mailbox {
            _ if records >= 20_000 => {}
            Some(mailbox) => mailbox.wait(self.pause_ms),
            None => thread::sleep(Duration::from_millis(self.pause_ms.into())),
        }
    }

    fn hear_probes(&mut self, deadline: Instant) -> Option<()> {
        let update = self.inputs.probes.as_ref()?.updates.recv_deadline(deadline).ok()?;
        let index_of = |sources: &[Source], pid| sources.iter().position(|source| source.pid == pid);
        match update {
            Update::Followed(pid, result) => {
                if let Some(index) = index_of(&self.sources, pid) {
                    self.sources[index].grant(result, &mut self.output);
                }
            }
            Update::News(News::Records(pid, batch)) => {
                if self.inputs.mailbox.is_none() && index_of(&self.sources, pid).is_none() {
                    self.add_source(pid, None);
                }
                if let Some(batches) =
                    index_of(&self.sources, pid).and_then(|index| self.sources[index].probed.as_mut())
                {
                    batches.push_back(batch);
                }
            }
            Update::News(News::Ended(pid)) => {
                if let Some(index) = index_of(&self.sources, pid) {
                    self.sources.remove(index).finish(Ending::Gone, &mut self.output, &mut self.outcome);
                }
            }
            Update::News(News::Failed(pid, reason)) => {
                self.folder.note_partly_traced(pid, &reason);
                self.output.say_once(format!("process {pid} is not fully traced: {reason}"))
            }
            Update::News(News::UpTo(time_ns)) => self.probed_ns = time_ns,
        }
        Some(())
    }

    fn catch_up_with_probes(&mut self) {
        let now = now_ns();
        let deadline = Instant::now() + GRACE;
        let is_needed =
            self.inputs.mailbox.is_none() || self.sources.iter().any(|source| source.probed.is_some());
        while is_needed
            && self.probed_ns < now
            && Instant::now() < deadline
            && self.hear_probes(deadline).is_some()
        {}
    }

    /// The job's first process is left for the launcher, which learns how it ended. The uprobes say when one ends
    /// that has no agent.
    fn retire_ended(&mut self) {
        let job = self.inputs.job;
        self.retire(|source| {
            (source.pid != job && source.ring.is_some() && !source.liveness.is_running())
                .then_some(Ending::Gone)
        });
    }

    fn admit(&mut self) {
        while let Some((pid, ring)) = self.inputs.mailbox.as_ref().and_then(Mailbox::receive) {
            self.outcome.reached.push(pid);
            // A second ring from one id means that the process has run `exec`.
            self.retire(|source| (source.pid == pid).then_some(Ending::Gone));
            match ring {
                Ok(ring) => self.add_source(pid, Some(ring)),
                Err(error) => {
                    self.folder.note_untraced(pid, &error.to_string());
                    self.output.say(format!("process {pid} is not traced: {error}"));
                }
            }
        }
    }

    fn add_source(&mut self, pid: u32, ring: Option<Consumer>) {
        let recorder = Recorder::new(pid, self.folder.clone(), &self.inputs.payload, &self.inputs.own);
        let intake = Intake::new(recorder, pid, self.symbolizer.clone());
        self.sources.push(Source::new(pid, ring, intake, self.gauge.meter()));
    }

    fn retire(&mut self, ending_of: impl Fn(&Source) -> Option<Ending>) {
        let endings: Vec<_> =
            self.sources.iter().filter_map(|source| Some((source.pid, ending_of(source)?))).collect();
        if !endings.is_empty() && self.inputs.mailbox.is_some() {
            self.catch_up_with_probes();
        }
        for (pid, ending) in endings {
            for source in self.sources.extract_if(.., |source| source.pid == pid) {
                source.finish(ending, &mut self.output, &mut self.outcome);
            }
        }
    }
}
