//! One traced process: its agent's ring, its uprobes' records, or both in the order of their times.

use std::collections::VecDeque;

use gpuleak_bpf::Batch;
use gpuleak_format::clock::now_ns;
use gpuleak_format::ring::Consumer;
use gpuleak_format::wire::Record;
use gpuleak_format::{Ending, Fact, Layer, Obstacle};
use gpuleak_report::notices;

use super::Outcome;
use super::gauge::Meter;
use super::intake::Intake;
use super::live_output::LiveOutput;
use super::liveness::Liveness;
use super::recorder::ProbeRequest;

pub struct Source {
    pub pid: u32,
    pub liveness: Liveness,
    pub intake: Intake,
    pub ring: Option<Consumer>,
    /// It waits for the uprobes' thread.
    pub probe_request: Option<ProbeRequest>,
    pub probed: Option<VecDeque<Batch>>,
    /// The ring's records that the uprobes have not caught up with: time, offset and words.
    held: VecDeque<(u64, u64, Vec<u64>)>,
    meter: Meter,
}

impl Source {
    pub fn new(pid: u32, ring: Option<Consumer>, intake: Intake, meter: Meter) -> Self {
        let probed = ring.is_none().then(VecDeque::new);
        Self {
            pid,
            liveness: Liveness::of(pid),
            intake,
            ring,
            probe_request: None,
            probed,
            held: VecDeque::new(),
            meter,
        }
    }

    /// The uprobes have given all before `probed_ns`. It returns the number of records.
    pub fn drain(&mut self, writers_gone: bool, probed_ns: u64, output: &mut LiveOutput) -> usize {
        // Before and after, so that a mark which follows a loss knows of it.
        self.intake.recorder.note_losses(self.ring.as_ref());
        let count = match (&mut self.ring, &self.probed) {
            (Some(ring), None) => {
                ring.drain(writers_gone, |offset, words| self.intake.take(offset, words, output))
            }
            (Some(ring), Some(_)) => {
                let began = now_ns();
                let time_of = |words: &[u64]| Record::decode(words)?.time_ns();
                ring.drain(writers_gone, |offset, words| {
                    self.held.push_back((time_of(words).unwrap_or(0), offset, words.into()))
                });
                self.merge(if probed_ns == u64::MAX { probed_ns } else { began.min(probed_ns) }, output)
            }
            (None, _) => self.merge(u64::MAX, output),
        };
        self.meter.tend(self.pid, &mut self.intake);
        self.intake.catch_up(false, output);
        self.intake.recorder.note_losses(self.ring.as_ref());
        count
    }

    fn merge(&mut self, until_ns: u64, output: &mut LiveOutput) -> usize {
        let Some(batches) = &mut self.probed else { return 0 };
        let mut count = 0;
        loop {
            while batches.front().is_some_and(|batch| batch.next_time_ns().is_none()) {
                batches.pop_front();
            }
            let of_probes = batches.front().and_then(Batch::next_time_ns).filter(|time| *time <= until_ns);
            if let Some((_, offset, words)) =
                self.held.front().filter(|held| held.0 < of_probes.unwrap_or(until_ns))
            {
                self.intake.take(*offset, words, output);
                self.held.pop_front();
            } else if let Some((offset, words)) = of_probes.and(batches.front_mut()).and_then(Batch::pop) {
                self.intake.take(offset, words, output);
            } else {
                return count;
            }
            count += 1;
        }
    }

    /// The uprobes that the agent asked for are in place, or have failed.
    pub fn grant(&mut self, result: anyhow::Result<bool>, output: &mut LiveOutput) {
        let Some(ProbeRequest { from_start, cupti_failure }) = self.probe_request.take() else { return };
        let mut facts = Vec::new();
        let blind = match (result, cupti_failure) {
            (Ok(_), failure) => {
                self.probed = Some(VecDeque::new());
                if let Some(failure) = failure {
                    let line =
                        format!("driver memory comes from eBPF probes: {}", notices::obstacle(&failure));
                    output.say_once(line.clone());
                    facts.push(Fact::Notice(line));
                }
                facts.extend((!from_start).then(|| {
                    Fact::DriverPartial(
                        "the eBPF probes were attached after the job's first driver calls".into(),
                    )
                }));
                None
            }
            (Err(_), Some(failure)) => Some(failure),
            (Err(error), None) => Some(Obstacle::Other(format!("{error:#}"))),
        };
        facts.push(Fact::Sight { layer: Layer::Driver, blind });
        for fact in facts {
            self.intake.recorder.fact(fact, output);
        }
        if let Some(ring) = &self.ring {
            ring.answer();
        }
    }

    pub fn finish(mut self, ending: Ending, output: &mut LiveOutput, outcome: &mut Outcome) {
        self.drain(
            !matches!(ending, Ending::Outlived | Ending::Detached | Ending::Tracked { .. }),
            u64::MAX,
            output,
        );
        if let Some(ring) = &self.ring {
            ring.answer();
        }
        self.intake.catch_up(true, output);
        self.intake.recorder.note_losses(self.ring.as_ref());
        if let Some(ring) = &self.ring
            && ending != Ending::Outlived
        {
            ring.discard();
        }
        self.intake.recorder.finish(ending, output, outcome);
    }
}
