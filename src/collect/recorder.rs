//! Turns one process's ring records into events and notes, and checks the ledger against the allocator.

use std::cmp::Reverse;
use std::path::Path;

use gpuleak_analysis::MarkBook;
use gpuleak_format::clock::now_ns;
use gpuleak_format::ring::Consumer;
use gpuleak_format::wire::{Action, Counters, DriverCall, Key, Message, Record, Report, Reserves};
use gpuleak_format::{
    Allocator, BlockState, Change, Device, DeviceInfo, Ending, Fact, FailedRequest, Identity, Layer,
    MarkKind, Memory, NO_PRIVILEGE, NO_STACK, Note, Reading, Snapshot, Sum,
};
use rustc_hash::FxHashMap;

use super::Outcome;
use super::bulletins::{Beat, Newsroom};
use super::driver::DriverBook;
use super::frames::StackNames;
use super::gauge::Cards;
use super::journal::Journal;
use crate::launch::folder::RunFolder;
use crate::symbols::{Library, Symbol};

/// An agent's request for uprobes.
pub struct Wish {
    pub from_start: bool,
    pub cupti_failure: Option<String>,
}

pub struct Recorder {
    pub wish: Option<Wish>,
    /// How often the pools' reserves have changed.
    pub polls: u64,
    journal: Journal,
    stacks: StackNames,
    beat: Beat,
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
    pub fn new(pid: u32, folder: RunFolder, payload: &Path) -> Self {
        let mut journal = Journal::new(folder);
        journal.process.identity = Identity {
            pid,
            run: journal.run().into(),
            started_unix_ms: jiff::Timestamp::now().as_millisecond(),
            gpuleak: env!("CARGO_PKG_VERSION").into(),
            home: std::env::home_dir().unwrap_or_default().to_string_lossy().into(),
            host: nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into(),
            ..Identity::default()
        };
        Self {
            wish: None,
            polls: 0,
            journal,
            stacks: StackNames::new(payload),
            beat: Beat::default(),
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
    pub fn take(&mut self, offset: u64, record: Option<Record>, newsroom: &mut Newsroom) {
        match record {
            Some(Record::Block(report)) => self.block(offset, &report),
            Some(Record::OutOfMemory(report)) => self.out_of_memory(offset, &report, newsroom),
            Some(Record::Driver(call)) => self.driver_call(offset, &call, newsroom),
            Some(Record::DriverFrame { key, name }) => {
                self.stacks.define_driver_frame(key, &name, &mut self.journal)
            }
            Some(Record::Frame { key, line, path, function }) => {
                self.stacks.define_frame(key, &path, line, &function, &mut self.journal);
            }
            Some(Record::Stack { key, caller, frames }) => {
                self.stacks.define_stack(key, caller, frames, &mut self.journal)
            }
            Some(Record::Message { time_ns, stack, json }) => match serde_json::from_str(&json) {
                Ok(message) => {
                    self.advance(time_ns);
                    self.message(message, stack, newsroom);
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
        self.stacks.define_frame(key, "", None, "code outside any library", &mut self.journal);
    }

    /// The driver's path, and each device in use with its UUID. After an attach, NVML has to find those.
    pub fn devices_to_measure(&self) -> Option<(Option<String>, Cards)> {
        let Journal { process, ledger, .. } = &self.journal;
        let mut devices: Vec<_> = ledger.devices().map(|(device, _)| device).collect();
        if devices.is_empty() && process.devices.len() == 1 {
            devices.extend(process.devices.keys());
        }
        let uuid = |device| process.devices.get(&device).and_then(|info| info.uuid.clone());
        let devices = devices.into_iter().map(|device| (device, uuid(device)));
        let devices: Vec<_> =
            devices.filter(|(_, uuid)| uuid.is_some() || process.before_attach.is_some()).collect();
        (!devices.is_empty()).then(|| (self.driver_path.clone(), devices))
    }

    /// Keeps the sum at which most was used, and of those, most was live. A pool's reserve can come late.
    pub fn note_used(&mut self, device: Device, bytes: u64) {
        let sum = MarkBook::sum(&self.journal.process, &self.journal.ledger, device, Some(bytes));
        let rank = |sum: &Sum| (sum.used_bytes, sum.live_bytes, Reverse(sum.unattributed_bytes));
        if sum.used_bytes.is_some() && self.used.insert(device, bytes) != Some(bytes) {
            self.journal.note(Note::Reading(Reading { time_us: self.time_us, device, used_bytes: bytes }));
        }
        if sum.used_bytes.is_some()
            && self.journal.process.sums.get(&device).is_none_or(|best| rank(&sum) > rank(best))
        {
            self.journal.state(Fact::Sum(sum));
        }
    }

    /// Someone who watches has asked for a mark.
    pub fn mark_now(&mut self, newsroom: &mut Newsroom) {
        if self.used_gpu() {
            self.advance(now_ns());
            let mark =
                self.journal.mark(MarkKind::User, self.time_us, NO_STACK, std::iter::empty(), None, None);
            newsroom.cover(&mut self.beat, &self.journal, &mark);
            self.journal.flush();
        }
    }

    pub fn note_device(&mut self, info: DeviceInfo) {
        self.journal.state(Fact::Device(info));
    }

    pub fn note_unmeasured(&mut self, reason: String) {
        if self.journal.process.unmeasured.is_none() {
            self.journal.state(Fact::Unmeasured(reason));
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

    /// Sets the ledger's totals to the allocator's, and says whether its live total was right already.
    #[inline]
    fn align(&mut self, device: Device, live: u64, reserved: u64) -> bool {
        let totals = self.journal.ledger.totals(device);
        if totals.reserved != reserved {
            self.record(device, Change::Reserved { bytes: reserved });
        }
        if totals.live != live {
            self.record(device, Change::Live { bytes: live });
        }
        totals.live == live
    }

    /// The check on every event. A device's first total is no mismatch, but what was live before the hook.
    #[inline]
    fn check(&mut self, offset: u64, report: &Report, live: u64) {
        self.advance(report.time_ns);
        let first = self.last_block[usize::from(report.device)].replace(offset).is_none();
        self.mismatches += u64::from(!self.align(report.device, live, report.total_reserved) && !first);
    }

    #[inline]
    fn block(&mut self, offset: u64, report: &Report) {
        let Report { device, address, size, total_live, total_reserved, .. } = *report;
        self.check(offset, report, total_live.saturating_add_signed(size.saturating_neg()));
        if size > 0 {
            self.record(
                device,
                Change::Alloc { address, size: size as u64, stack: self.stacks.id(report.stack) },
            );
        } else if size < 0 {
            let known = self.journal.record(self.time_us, device, Change::Free { address }).is_some();
            self.mismatches += u64::from(!self.align(device, total_live, total_reserved) && known);
        }
    }

    fn out_of_memory(&mut self, offset: u64, report: &Report, newsroom: &mut Newsroom) {
        self.check(offset, report, report.total_live);
        self.refusal(
            FailedRequest { device: report.device, bytes: report.size.unsigned_abs() },
            report.stack,
            newsroom,
        );
    }

    fn refusal(&mut self, request: FailedRequest, stack: Key, newsroom: &mut Newsroom) {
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
        newsroom.cover(&mut self.beat, &self.journal, &mark);
    }

    fn driver_call(&mut self, offset: u64, call: &DriverCall, newsroom: &mut Newsroom) {
        self.advance(call.time_ns);
        let (stack, process) = (self.stacks.id(call.stack), &self.journal.process);
        // PyTorch answers a refusal by emptying its cache, and reports itself if that does not help.
        if matches!(call.action, Action::Refused(_))
            && !(process.is_segment(stack) && process.sees(Layer::Live) && !process.pools_make_blocks())
        {
            return self.refusal(
                FailedRequest { device: call.device, bytes: call.size },
                call.stack,
                newsroom,
            );
        }
        for (device, change) in self.driver.apply(call, offset, stack, process.pools_make_blocks()) {
            self.record(device, change);
            let totals = self.journal.ledger.totals(device);
            // A pool has at least what it has handed out, whatever the last poll said.
            if matches!(change, Change::Alloc { .. }) && totals.live > totals.reserved {
                self.record(device, Change::Reserved { bytes: totals.live });
            }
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

    /// Whether the allocator was asked after the device's last event, so that its answer holds now.
    fn is_quiet(&self, device: Device, since: u64) -> bool {
        self.last_block[usize::from(device)].is_some_and(|offset| offset < since)
    }

    fn message(&mut self, message: Message, stack: Key, newsroom: &mut Newsroom) {
        match message {
            Message::Hello { command, folder, home } => {
                let known = self.journal.process.identity.clone();
                self.journal.state(Fact::Started(Identity {
                    command,
                    folder,
                    home: home.unwrap_or(known.home),
                    ..known
                }));
            }
            Message::Attached { has_own_root } => {
                self.driver.has_elders = true;
                if has_own_root {
                    self.stacks.places.root =
                        Some(format!("/proc/{}/root", self.journal.process.identity.pid).into());
                }
                self.journal.state(Fact::Attached(self.stacks.id(stack)));
            }
            Message::WantProbes { from_start, cupti_failure } => {
                self.wish = Some(Wish { from_start, cupti_failure })
            }
            Message::Fact(fact) => self.fact(fact, newsroom),
            Message::Mark { kind, since, counters, name } => {
                for &Counters(device, totals) in &counters {
                    if let Some((live, reserved)) = totals.filter(|_| self.is_quiet(device, since)) {
                        self.mismatches += u64::from(!self.align(device, live, reserved));
                    }
                }
                let devices = counters.iter().map(|counters| counters.0);
                let mark = self.journal.mark(kind, self.time_us, self.stacks.id(stack), devices, None, name);
                newsroom.cover(&mut self.beat, &self.journal, &mark);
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
                devices.into_iter().for_each(|reserves| self.reserves(reserves));
            }
            Message::DriverPath(path) => self.driver_path = Some(path),
            Message::Cell { path, name, source } => _ = self.stacks.places.cells.insert(path, (name, source)),
            Message::Scan(scan) => self.journal.scan(&scan),
        }
    }

    pub fn fact(&mut self, fact: Fact, newsroom: &mut Newsroom) {
        let changes_sight = matches!(fact, Fact::Allocator(_) | Fact::Sight { .. });
        self.started_cuda |= matches!(fact, Fact::Sight { .. });
        // Before the job starts, gpuleak says itself that it lacks the privilege.
        if let Fact::Sight { layer: Layer::Driver, blind: Some(reason) } = &fact
            && reason != NO_PRIVILEGE
            && self.journal.process.before_attach.is_none()
        {
            newsroom.say_once(format!("driver memory is unknown from here on: {reason}"));
        }
        self.journal.state(fact);
        let process = &self.journal.process;
        let is_bypassed = process.allocator.as_ref().is_some_and(Allocator::bypasses_hook);
        if let Some(reason) = process.blindness(Layer::Live).filter(|_| changes_sight && is_bypassed) {
            // No event may ever come, and the report still has to say why.
            self.journal.open();
            newsroom.say_once(reason);
        }
    }

    /// Makes the ledger's blocks those of the snapshot. They differ only after lost events.
    fn reconcile(&mut self, device: Device, snapshot: &Snapshot) {
        let mut missing: FxHashMap<_, _> =
            snapshot.on(device).flat_map(|segment| segment.pieces(BlockState::Live)).collect();
        let (live, reserved) =
            (missing.values().sum::<u64>(), snapshot.on(device).map(|segment| segment.size()).sum());
        let mut dead = Vec::new();
        for block in self.journal.ledger.device(device).into_iter().flat_map(|ledger| ledger.blocks()) {
            if missing.get(&block.address) == Some(&block.size) {
                missing.remove(&block.address);
            } else {
                dead.push(block.address);
            }
        }
        self.mismatches += u64::from(!dead.is_empty());
        // What was there before the trace began stays unlisted.
        missing.retain(|_, _| self.journal.process.before_attach.is_none());
        dead.into_iter().for_each(|address| self.record(device, Change::Free { address }));
        self.align(device, live - missing.values().sum::<u64>(), reserved);
        for (address, size) in missing {
            self.record(device, Change::Alloc { address, size, stack: NO_STACK });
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
            let blind = Some("gpuleak's agent failed and turned itself off; please report this".to_owned());
            for layer in [Layer::Live, Layer::Driver] {
                self.journal.state(Fact::Sight { layer, blind: blind.clone() });
            }
        }
    }

    pub fn used_gpu(&self) -> bool {
        self.journal.used_gpu()
    }

    pub fn flush(&mut self, newsroom: &Newsroom) {
        self.journal.flush();
        self.journal.keep_small();
        if let Some(failure) = self.journal.failure.take() {
            newsroom.say(failure);
        }
    }

    pub fn finish(&mut self, ending: Ending, newsroom: &Newsroom, outcome: &mut Outcome) {
        self.journal.keyframe();
        self.journal.state(Fact::Ended(ending));
        self.journal.settle();
        self.flush(newsroom);
        outcome.traces.extend(self.journal.path.take());
        outcome.started_cuda |= self.started_cuda;
        outcome.used_gpu |= self.journal.used_gpu();
    }
}
