//! Records what the job says about itself: its facts, marks, snapshots and scans.

use std::sync::Once;

use gpuleak_format::wire::{Counters, Key, Message};
use gpuleak_format::{Allocator, AllocatorCall, DryRunFact, Fact, Identity, Layer, Obstacle, PlacedCall};
use gpuleak_report::{dry_run, notices};

use super::{ProbeRequest, Recorder};
use crate::collect::live_output::LiveOutput;
use crate::collect::processes;

/// A replay infers later calls of `empty_cache` from the reserve.
const MOST_ALLOCATOR_CALLS: usize = 100_000;

impl Recorder {
    pub(super) fn message(&mut self, message: Message, stack: Key, output: &mut LiveOutput) {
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
}
