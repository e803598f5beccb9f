//! Accounts for one process's memory: each large rise or holding ends as a finding or as a dismissal.

mod deferred;
pub(crate) mod devices;
mod doubts;
mod driver;
pub(crate) mod fixes;
mod holdings;
mod idle;
mod load_peak;
mod out_of_memory;
mod pending_graph;
pub(crate) mod prediction;
mod private_pools;
pub(crate) mod references;
mod reserve;
mod streams;
mod test_survivors;

use std::cmp::Reverse;

use gpuleak_format::{Layer, Position};
use rustc_hash::FxHashSet;

use crate::{Case, Dismissal, Doubt, Failure, Finding, Scope, growth};

#[derive(Default)]
pub struct Accounts {
    /// Worst first.
    pub findings: Vec<Finding>,
    /// The largest first.
    pub dismissed: Vec<Dismissal>,
    pub doubts: Vec<Doubt>,
    pub died_of_memory: bool,
    /// By position of birth, the blocks that are in a finding, so that one cause gives one finding.
    explained: FxHashSet<Position>,
    /// Those that are in a dismissal. A later rule may still find them idle.
    dismissed_blocks: FxHashSet<Position>,
    /// Those that are in a rise, whether it is a finding or was dismissed.
    risen: FxHashSet<Position>,
}

impl Accounts {
    pub(crate) fn explain(&mut self, births: impl IntoIterator<Item = Position>) {
        self.explained.extend(births);
    }

    pub(crate) fn note_dismissed(&mut self, births: impl IntoIterator<Item = Position>) {
        self.dismissed_blocks.extend(births);
    }

    pub(crate) fn note_rise(&mut self, births: impl IntoIterator<Item = Position>) {
        self.risen.extend(births);
    }

    fn is_in_a_rise(&self, born: Position) -> bool {
        self.risen.contains(&born) || self.explained.contains(&born)
    }

    fn is_explained(&self, born: Position) -> bool {
        self.explained.contains(&born)
    }

    fn is_accounted_for(&self, born: Position) -> bool {
        self.explained.contains(&born) || self.dismissed_blocks.contains(&born)
    }

    /// A finding has the blocks of one scan, and stands for what its line and holder do in every other round too.
    fn drop_overruled_dismissals(&mut self) {
        self.dismissed.retain(|dismissal| {
            let is_explained = dismissal.born.is_some_and(|born| self.explained.contains(&born));
            !is_explained && !self.findings.iter().any(|finding| finding.overrules(dismissal))
        });
    }
}

impl Case<'_> {
    /// All but what needs the other processes.
    pub fn accounts(&self, scope: &Scope) -> Accounts {
        let mut accounts = Accounts::default();
        let failures = Failure::all(self);
        let fatal_on = |device| failures.iter().find(|failure| failure.device == device && failure.is_fatal);
        for &device in self.survey.peaks.keys() {
            let fatal = fatal_on(device);
            driver::account(self, device, &mut accounts);
            if self.process.sees(Layer::Live) {
                growth::account(self, device, fatal, &mut accounts);
                idle::account(self, device, fatal, &mut accounts);
                streams::account(self, device, &mut accounts);
                load_peak::account(self, device, &mut accounts);
                deferred::account(self, device, &mut accounts);
                if fatal.is_none() {
                    private_pools::account(self, device, &mut accounts);
                    reserve::account(self, device, &mut accounts);
                }
            }
        }
        for failure in &failures {
            out_of_memory::account(self, failure, &mut accounts);
        }
        if let Scope::Test { lasting_fixtures } = scope {
            test_survivors::account(self, lasting_fixtures, &mut accounts);
        }
        for &device in self.survey.peaks.keys().filter(|_| self.process.sees(Layer::Live)) {
            holdings::account(self, device, fatal_on(device), &mut accounts);
        }
        accounts.drop_overruled_dismissals();
        accounts.died_of_memory = failures.iter().any(|failure| failure.is_fatal);
        accounts.doubts = doubts::find(self, &accounts);
        accounts.findings.sort_by_key(Finding::order);
        accounts
            .dismissed
            .sort_by_key(|dismissal| (Reverse(dismissal.bytes), dismissal.device, dismissal.site));
        accounts
    }
}
