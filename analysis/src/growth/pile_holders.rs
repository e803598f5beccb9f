//! What holds a pile, by the scan that saw most of it.

use gpuleak_format::{Holder, Role, Root};
use rustc_hash::FxHashSet;

use super::pile::Pile;
use crate::Case;
use crate::paths::is_in_graph;
use crate::rules::references::{Reference, references};
use crate::scans::{Hold, PlacedScan, ScannedBlock};
use crate::thresholds::{MOST, SIGNIFICANT};
use crate::total;

#[derive(Default)]
pub struct PileHolders<'a> {
    /// The one that holds most first. There is none if no scan could tell, or if there is no Python path.
    pub references: Vec<Reference<'a>>,
    pub has_no_path: bool,
    pub role: Option<Role>,
    /// A significant part is saved in autograd graphs.
    pub is_in_graph: bool,
    pub in_autocast: bool,
}

/// What one scan saw of a pile.
struct View<'a> {
    scan: &'a PlacedScan,
    blocks: Vec<&'a ScannedBlock>,
    references: Vec<Reference<'a>>,
    pathless_bytes: u64,
    is_late_garbage: bool,
}

impl<'a> View<'a> {
    /// `None` if it says nothing about the blocks that have outlived their iteration.
    fn of(case: &Case, pile: &Pile, scan: &'a PlacedScan) -> Option<Self> {
        let is_enlarged = pile.history.is_enlarged;
        // Each block of an enlarged tensor is gone by the next turn, and an earlier filling had the same holder.
        let live = pile
            .lives
            .iter()
            .take_while(|life| life.block.born < scan.position)
            .filter(|life| life.died >= scan.position);
        let blocks = Vec::from_iter(live.filter_map(|life| scan.find(life.block.born)));
        let starts = case.survey.starts_of(pile.history.unit);
        let turns_of = |blocks: &mut dyn Iterator<Item = &&ScannedBlock>| {
            FxHashSet::from_iter(blocks.map(|scanned| starts.turn_at(scanned.block.born))).len() as u64
        };
        let fillings = turns_of(&mut blocks.iter());
        let mut references = references(scan, &blocks, fillings);
        references.retain(|reference| {
            let has_copies = pile.history.is_rebuilt && reference.blocks.len() > 1;
            is_enlarged
                || has_copies
                || reference.container.is_cycle()
                || turns_of(&mut reference.blocks.iter()) > 1
        });
        let pathless = || blocks.iter().filter(|scanned| matches!(scan.hold(scanned), Hold::Native));
        let is_pathless = is_enlarged || turns_of(&mut pathless()) > 1;
        let pathless_bytes =
            if is_pathless { total(pathless().map(|scanned| scanned.block.size)) } else { 0 };
        let loops = &case.survey.loops;
        let is_late =
            loops.outermost_of(pile.stack).is_some_and(|within| scan.position > loops.all[within].last + 1);
        let is_late_garbage = is_late && references.first().is_some_and(|first| first.container.is_cycle());
        let view = Self { scan, blocks, references, pathless_bytes, is_late_garbage };
        (view.explained_bytes() > 0).then_some(view)
    }

    fn explained_bytes(&self) -> u64 {
        self.references.first().map_or(0, |first| first.bytes).max(self.pathless_bytes)
    }

    /// A variable's path says more than a temporary's or the last traceback's, and a later scan more than an earlier one.
    /// A library's call may have the same list for a moment, so the user's variable wins if it explains about as much.
    fn rank(&self, most_bytes: u64) -> (bool, bool, bool, u64, u64) {
        let is_unnamed = self.references.first().is_some_and(|first| match &first.container.root {
            Root::Global { module, .. } => module == "sys",
            root => matches!(root, Root::Hidden(_)),
        });
        let is_in_library_call = self
            .references
            .first()
            .map(Reference::holder)
            .is_some_and(|holder| matches!(holder.root, Root::Local { next_use: None, .. }));
        let is_users_and_explains_most =
            !is_in_library_call && MOST.is_reached(self.explained_bytes(), most_bytes);
        (
            !self.is_late_garbage,
            !is_unnamed,
            is_users_and_explains_most,
            self.explained_bytes(),
            self.scan.position,
        )
    }
}

impl<'a> PileHolders<'a> {
    pub fn of(case: &Case<'a>, pile: &Pile) -> Self {
        let views = Vec::from_iter(case.survey.scans.iter().filter_map(|scan| View::of(case, pile, scan)));
        let in_autocast = views.iter().any(|view| view.scan.scan.in_autocast);
        let most = views.iter().map(View::explained_bytes).max().unwrap_or(0);
        let Some(mut best) = views.into_iter().max_by_key(|view| view.rank(most)) else {
            return Self::default();
        };
        let bytes_where = |wanted: &dyn Fn(&Holder) -> bool| {
            let chosen = best.blocks.iter().filter(|scanned| best.scan.holder(scanned).is_some_and(wanted));
            total(chosen.map(|scanned| scanned.block.size))
        };
        let held_bytes = bytes_where(&|_| true).max(1);
        let roles = [Role::Weight, Role::Buffer, Role::Gradient, Role::OptimizerState];
        let role = roles.into_iter().find(|&role| {
            MOST.is_reached(bytes_where(&|holder| holder.traits.role == Some(role)), held_bytes)
        });
        let is_in_graph = SIGNIFICANT.is_reached(bytes_where(&is_in_graph), held_bytes);
        let has_no_path = best.pathless_bytes == best.explained_bytes();
        let most = best.explained_bytes();
        best.references.retain(|reference| !has_no_path && SIGNIFICANT.is_reached(reference.bytes, most));
        if pile.history.is_enlarged {
            // The argument of a running call is the same tensor as the attribute that keeps it.
            best.references.sort_by_key(|reference| reference.container.steps.is_empty());
        }
        Self {
            references: best.references,
            has_no_path,
            role,
            is_in_graph: is_in_graph && !has_no_path,
            in_autocast,
        }
    }

    /// The path to most of it.
    pub fn first(&self) -> Option<&'a Holder> {
        self.references.first().map(Reference::holder)
    }

    pub fn is_cycle(&self) -> bool {
        self.references.first().is_some_and(|first| first.container.is_cycle())
    }

    pub fn is_unknown(&self) -> bool {
        self.references.is_empty() && !self.has_no_path
    }
}
