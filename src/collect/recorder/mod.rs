//! Turns one process's ring records into events and notes.

mod audit;
mod members;
mod readings;

use std::ops::Range;
use std::path::Path;
use std::sync::Once;

use gpuleak_format::clock::now_ns;
use gpuleak_format::ring::Consumer;
use gpuleak_format::wire::{Action, Counters, DriverCall, Key, Message, Record, Report, Request, Reserves};
use gpuleak_format::{
    Allocator, AllocatorCall, Block, Change, Details, Device, DryRunFact, Ending, Fact, FailedRequest,
    Identity, Layer, MarkKind, Memory, NO_STACK, Obstacle, PlacedCall, Remark,
};
use gpuleak_report::{dry_run, notices};
use rustc_hash::FxHashMap;

use super::details::DetailNames;
use super::driver::DriverBook;
use super::frames::StackNames;
use super::journal::Journal;
use super::live_output::{LiveOutput, ShownSoFar};
use super::modules::ModuleNames;
use super::pool_scopes::PoolScopes;
use super::{Outcome, processes};
use crate::run_folder::RunFolder;
use crate::symbols::{Library, Symbol};
use crate::system::machine;

/// A replay infers later calls of `empty_cache` from the reserve.
const MOST_ALLOCATOR_CALLS: usize = 100_000;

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

    #[inline]
    fn details_of(&mut self, request: Option<Request>) -> Details {
        let Some(request) = request else { return Details::default() };
        self.details.of(&request, self.modules.id(request.module), &mut self.journal)
    }

    #[inline]
    fn block(&mut self, offset: u64, report: &Report, request: Option<Request>) {
        let Report { device, address, size, total_live, total_reserved, .. } = *report;
        self.check(offset, report, total_live.saturating_add_signed(size.saturating_neg()));
        if size > 0 {
            let details = self.details_of(request);
            let stack = self.stacks.id(report.stack);
            self.record(device, Change::Alloc { address, size: size as u64, stack, details });
        } else if size < 0 {
            let known = self.journal.record(self.time_us, device, Change::Free { address }).is_some();
            self.mismatches += u64::from(!self.align(device, total_live, total_reserved) && known);
        }
    }

    fn out_of_memory(
        &mut self,
        offset: u64,
        report: &Report,
        request: Option<Request>,
        output: &mut LiveOutput,
    ) {
        self.check(offset, report, report.total_live);
        let details = self.details_of(request);
        self.refusal(
            FailedRequest { device: report.device, bytes: report.size.unsigned_abs(), details },
            report.stack,
            output,
        );
    }

    fn refusal(&mut self, request: FailedRequest, stack: Key, output: &mut LiveOutput) {
        self.journal.open();
        let stack = self.stacks.id(stack);
        let mark = self.journal.mark(
            MarkKind::Oom,
            self.time_us,
            stack,
            [request.device].into_iter(),
            Some(request),
            None,
        );
        output.show_mark(&mut self.so_far, &self.journal, &mark);
    }

    fn driver_call(&mut self, offset: u64, call: &DriverCall, output: &mut LiveOutput) {
        self.advance(call.time_ns);
        let stack = self.stacks.id(call.stack);
        let process = &self.journal.process;
        // PyTorch answers a refusal by emptying its cache, and reports itself if that does not help.
        if matches!(call.action, Action::Refused(_))
            && !(process.is_segment(stack) && process.sees(Layer::Live) && !process.pools_make_blocks())
        {
            return self.refusal(
                FailedRequest { device: call.device, bytes: call.size, details: Details::default() },
                call.stack,
                output,
            );
        }
        let pools_make_blocks = process.pools_make_blocks();
        if call.action == Action::Unmap {
            self.note_unmapping(call.address..call.address.saturating_add(call.size));
        }
        for (device, change) in self.driver.apply(call, offset, stack, pools_make_blocks) {
            self.record(device, change);
            let totals = self.journal.ledger.totals(device);
            // A pool has at least what it has handed out, whatever the last poll said.
            if matches!(change, Change::Alloc { .. }) && totals.live > totals.reserved {
                self.record(device, Change::Reserved { bytes: totals.live });
            }
        }
    }

    /// PyTorch itself unmaps only what is free.
    fn note_unmapping(&mut self, range: Range<u64>) {
        let is_within = |block: &Block| range.contains(&block.address);
        if !self.journal.ledger.devices().any(|(_, ledger)| ledger.blocks().any(is_within)) {
            return;
        }
        self.driver.note_unmapping_of_blocks(range);
        if !self.journal.process.unmaps_segments {
            self.journal.state(Fact::SegmentsUnmapped);
        }
    }

    fn reserves(&mut self, Reserves { device, default_pool, other_pools, graphs }: Reserves) {
        let pools = default_pool.saturating_add(other_pools);
        for (memory, size) in [(Memory::PoolReserve, pools), (Memory::GraphReserve, graphs)] {
            self.record(
                device,
                Change::DriverAlloc { address: memory as u64, size, stack: NO_STACK, memory },
            );
        }
        if self.journal.process.pools_make_blocks() {
            self.record(
                device,
                Change::Reserved { bytes: default_pool.max(self.journal.ledger.totals(device).live) },
            );
        }
    }

    fn message(&mut self, message: Message, stack: Key, output: &mut LiveOutput) {
        match message {
            Message::Hello { command, folder, home } => {
                self.stacks.places.forget_ownership();
                let known = self.journal.process.identity.clone();
                self.journal.state(Fact::Started(Identity {
                    command,
                    folder,
                    home: home.unwrap_or(known.home),
                    ..known
                }));
                self.journal.state(Fact::BranchesKnown);
            }
            Message::Attached { has_own_root } => {
                self.driver.began_in_mid_run = true;
                if has_own_root {
                    self.stacks.places.root =
                        Some(format!("/proc/{}/root", self.journal.process.identity.pid).into());
                    self.stacks.places.forget_ownership();
                }
                self.journal.state(Fact::Attached(self.stacks.id(stack)));
            }
            Message::WantProbes { from_start, cupti_failure } => {
                self.probe_request = Some(ProbeRequest { from_start, cupti_failure })
            }
            Message::Fact(Fact::DryRun(fact)) => self.dry_run_fact(fact, stack, output),
            Message::Fact(fact) => self.fact(fact, output),
            Message::Mark { kind, since, counters, name } => {
                for &Counters(device, totals) in &counters {
                    if let Some((live, reserved)) = totals.filter(|_| self.is_quiet(device, since)) {
                        self.mismatches += u64::from(!self.align(device, live, reserved));
                    }
                }
                let devices = counters.iter().map(|counters| counters.0);
                let mark = self.journal.mark(kind, self.time_us, self.stacks.id(stack), devices, None, name);
                output.show_mark(&mut self.so_far, &self.journal, &mark);
            }
            Message::Snapshot { since, snapshot } => {
                let devices: Vec<_> = self.journal.ledger.devices().map(|(device, _)| device).collect();
                for device in devices {
                    if self.is_quiet(device, since) {
                        self.reconcile(device, &snapshot);
                    }
                }
                self.journal.snapshot(&snapshot);
            }
            Message::Reserves(devices) => {
                self.polls += 1;
                for reserves in devices {
                    self.reserves(reserves);
                }
            }
            Message::DriverPath(_) if processes::has_other_user(self.journal.process.identity.pid) => {}
            Message::DriverPath(path) => self.driver_path = Some(path),
            Message::Cell { path, name, source } => _ = self.stacks.places.cells.insert(path, (name, source)),
            Message::Scan(scan) => self.journal.scan(&scan),
            Message::Census(census) => self.census(&census),
            Message::AllocatorCall(call) => self.allocator_call(call),
            Message::PoolBegins => {
                if let Some(span) = self.pool_scopes.begin(self.journal.ledger.position()) {
                    self.journal.state(Fact::PoolSpan(span));
                }
            }
            Message::PoolEnds { segments } => {
                for span in self.pool_scopes.end(self.journal.ledger.position(), segments) {
                    self.journal.state(Fact::PoolSpan(span));
                }
            }
        }
    }

    fn dry_run_fact(&mut self, mut fact: DryRunFact, key: Key, output: &LiveOutput) {
        // Once, however many processes and trials there are.
        static WARNING: Once = Once::new();
        if let DryRunFact::Began(setup) = &fact {
            WARNING.call_once(|| output.say(dry_run::warning(setup)));
        }
        if let DryRunFact::Guessed { stack, .. }
        | DryRunFact::Unsimulated { stack, .. }
        | DryRunFact::CutShort { stack } = &mut fact
        {
            *stack = self.stacks.id(key);
        }
        // The report has to name the call, even if nothing was allocated before it.
        if matches!(fact, DryRunFact::Unsimulated { .. }) {
            self.journal.open();
        }
        self.journal.state(Fact::DryRun(fact));
    }

    fn allocator_call(&mut self, call: AllocatorCall) {
        let placed = PlacedCall { position: self.journal.ledger.position(), call };
        let known = &self.journal.process.allocator_calls;
        if known.len() < MOST_ALLOCATOR_CALLS && known.last() != Some(&placed) {
            self.journal.state(Fact::AllocatorCall(placed));
        }
    }

    pub fn fact(&mut self, fact: Fact, output: &mut LiveOutput) {
        let changes_sight = matches!(fact, Fact::Allocator(_) | Fact::Sight { .. });
        self.started_cuda |= matches!(fact, Fact::Sight { .. });
        // Before the job starts, gpuleak says itself that it lacks the privilege.
        if let Fact::Sight { layer: Layer::Driver, blind: Some(reason) } = &fact
            && *reason != Obstacle::NoPrivilege
            && self.journal.process.before_attach.is_none()
        {
            output.say_once(format!("driver memory is unknown from here on: {}", notices::obstacle(reason)));
        }
        self.journal.state(fact);
        let process = &self.journal.process;
        let is_bypassed = process.allocator.as_ref().is_some_and(Allocator::bypasses_hook);
        if let Some(reason) =
            notices::blindness(process, Layer::Live).filter(|_| changes_sight && is_bypassed)
        {
            // No event may ever come, and the report still has to say why.
            self.journal.open();
            output.say_once(reason);
        }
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
