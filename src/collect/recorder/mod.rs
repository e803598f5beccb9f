//! Turns one process's ring records into events and notes.

mod allocations;
mod audit;
mod members;
mod messages;
mod readings;

use std::path::Path;

use gpuleak_format::clock::now_ns;
use gpuleak_format::ring::Consumer;
use gpuleak_format::wire::{Key, Message, Record};
use gpuleak_format::{Change, Device, Ending, Fact, Identity, Layer, MarkKind, NO_STACK, Obstacle, Remark};
use rustc_hash::FxHashMap;

use super::Outcome;
use super::details::DetailNames;
use super::driver::DriverBook;
use super::frames::StackNames;
use super::journal::Journal;
use super::live_output::{LiveOutput, ShownSoFar};
use super::modules::ModuleNames;
use super::pool_scopes::PoolScopes;
use crate::run_folder::RunFolder;
use crate::symbols::{Library, Symbol};
use crate::system::machine;

/// An agent's request for uprobes.
pub struct ProbeRequest {
    pub from_start: bool,
    pub cupti_failure: Option<Obstacle>,
}

pub struct Recorder {
    pub probe_request: Option<ProbeRequest>,
    /// How often the pools' reserves have changed.
    pub polls: u64,
    journal: Journal,
    stacks: StackNames,
    details: DetailNames,
    modules: ModuleNames,
    pool_scopes: PoolScopes,
    so_far: ShownSoFar,
    first_ns: Option<u64>,
    time_us: u64,
    /// The ring offset of each device's last block event.
    last_block: [Option<u64>; 256],
    driver: DriverBook,
    driver_path: Option<String>,
    /// NVML's last reading of each device.
    used: FxHashMap<Device, u64>,
    unreadable: u64,
    mismatches: u64,
    started_cuda: bool,
    abandoned: bool,
}

impl Recorder {
    pub fn new(pid: u32, folder: RunFolder, payload: &Path, own: &[String]) -> Self {
        let mut journal = Journal::new(folder);
        journal.process.identity = Identity {
            pid,
            run: journal.run().into(),
            started_unix_ms: jiff::Timestamp::now().as_millisecond(),
            ..machine::identity()
        };
        Self {
            probe_request: None,
            polls: 0,
            journal,
            stacks: StackNames::new(payload, own),
            details: DetailNames::default(),
            modules: ModuleNames::default(),
            pool_scopes: PoolScopes::default(),
            so_far: ShownSoFar::default(),
            first_ns: None,
            time_us: 0,
            last_block: [None; 256],
            driver: DriverBook::default(),
            driver_path: None,
            used: FxHashMap::default(),
            unreadable: 0,
            mismatches: 0,
            started_cuda: false,
            abandoned: false,
        }
    }

    #[inline]
    pub fn take(&mut self, offset: u64, record: Option<Record>, output: &mut LiveOutput) {
        match record {
            Some(Record::Block(report, request)) => self.block(offset, &report, request),
            Some(Record::OutOfMemory(report, request)) => {
                self.out_of_memory(offset, &report, request, output)
            }
            Some(Record::Gradient { address, weight }) => _ = self.gradient(address, weight),
            Some(Record::Module { key, address, is_listed, class }) => {
                self.modules.define(key, address, &class, is_listed, &mut self.journal)
            }
            Some(Record::Node { key, class }) => self.details.define_node(key, &class),
            Some(Record::Driver(call)) => self.driver_call(offset, &call, output),
            Some(Record::DriverFrame { key, name }) => {
                self.stacks.define_driver_frame(key, &name, &mut self.journal)
            }
            Some(Record::Frame { key, line, path, function, qualified }) => {
                self.stacks.define_frame(key, &path, line, &function, &qualified, &mut self.journal);
            }
            Some(Record::Stack { key, caller, frames }) => {
                self.stacks.define_stack(key, caller, frames, &mut self.journal)
            }
            Some(Record::Step { time_ns, stack }) => {
                self.advance(time_ns);
                let step = Message::Mark { kind: MarkKind::Step, since: 0, counters: Vec::new(), name: None };
                self.message(step, stack, output);
            }
            Some(Record::Message { time_ns, stack, json }) => match serde_json::from_str(&json) {
                Ok(message) => {
                    self.advance(time_ns);
                    self.message(message, stack, output);
                }
                Err(_) => self.unreadable += 1,
            },
            // The intake has taken these.
            Some(Record::Library { .. } | Record::NativeFrame { .. }) => {}
            None => self.unreadable += 1,
        }
    }

    pub fn define_native_frame(&mut self, key: Key, library: &Library, offset: u64, symbols: Vec<Symbol>) {
        self.stacks.define_native_frame(key, library, offset, symbols, &mut self.journal);
    }

    pub fn define_unknown_frame(&mut self, key: Key) {
        self.stacks.define_frame(key, "", None, Remark::OutsideLibraries.code(), "", &mut self.journal);
    }

    /// Someone who watches has asked for a mark.
    pub fn mark_now(&mut self, output: &mut LiveOutput) {
        if self.used_gpu() {
            self.advance(now_ns());
            let mark =
                self.journal.mark(MarkKind::User, self.time_us, NO_STACK, std::iter::empty(), None, None);
            output.show_mark(&mut self.so_far, &self.journal, &mark);
            self.journal.flush();
        }
    }

    /// Threads read the clock before they reach the ring, so times are held in order here.
    #[inline]
    fn advance(&mut self, time_ns: u64) {
        self.time_us = self.time_us.max(time_ns.saturating_sub(*self.first_ns.get_or_insert(time_ns)) / 1000);
    }

    #[inline]
    fn record(&mut self, device: Device, change: Change) {
        self.journal.record(self.time_us, device, change);
    }

    pub fn note_losses(&mut self, ring: Option<&Consumer>) {
        let process = &self.journal.process;
        let by_probes =
            process.losses.map_or(0, |losses| losses.full_ring.saturating_add(losses.too_many_calls));
        let lost_events =
            ring.map_or(0, Consumer::lost).saturating_add(self.unreadable).saturating_add(by_probes);
        if (lost_events, self.mismatches) != (process.lost_events, process.ledger_mismatches) {
            self.journal.state(Fact::Faults { lost_events, ledger_mismatches: self.mismatches });
        }
        if ring.is_some_and(Consumer::abandoned) && !std::mem::replace(&mut self.abandoned, true) {
            let blind = Some(Obstacle::AgentFailed);
            for layer in [Layer::Live, Layer::Driver] {
                self.journal.state(Fact::Sight { layer, blind: blind.clone() });
            }
        }
    }

    pub fn used_gpu(&self) -> bool {
        self.journal.used_gpu()
    }

    pub fn flush(&mut self, output: &LiveOutput) {
        self.journal.flush();
        self.journal.keep_small();
        if let Some(failure) = self.journal.failure.take() {
            output.say(failure);
        }
    }

    pub fn finish(&mut self, ending: Ending, output: &LiveOutput, outcome: &mut Outcome) {
        self.journal.keyframe();
        self.journal.state(Fact::Ended(ending));
        self.journal.settle();
        self.flush(output);
        outcome.traces.extend(self.journal.path.take());
        outcome.last_statuses.extend(self.device_statuses());
        outcome.started_cuda |= self.started_cuda;
        outcome.used_gpu |= self.journal.used_gpu();
    }
}
