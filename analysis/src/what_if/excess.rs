//! The memory that a finding is about, and when it would go once that is fixed.

use gpuleak_format::{Block, Position, StackId};
use gpuleak_libraries::Activity;
use rustc_hash::{FxHashMap, FxHashSet};

use super::changes::disable_grad;
use super::workload::{Request, Source, Workload, at, before};
use crate::allocator::CacheId;
use crate::loops::Unit;
use crate::{Case, Finding, Fix, ReserveSetting, Role};

#[derive(Clone, Debug)]
pub(crate) struct Excess {
    pub blocks: Blocks,
    pub until: Until,
}

#[derive(Clone, Debug)]
pub(crate) enum Blocks {
    All,
    BornAt(FxHashSet<Position>),
    MadeBy(FxHashSet<StackId>),
    /// Those of each time that the job does the same, by their [`likeness`]. Each has the position of one's birth.
    Alike(FxHashMap<Likeness, Position>),
    /// Those from a file that are freed by this position.
    LoadedUntil(Position),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Until {
    NeverMade,
    EndOfTurn(Unit),
    Position(Position),
    /// Each goes when the next of them is made.
    Next,
}

type Likeness = (StackId, u64, Role);

fn likeness(request: &Request) -> Likeness {
    (request.stack, request.bytes, request.used.role)
}

impl Blocks {
    pub fn like<'a>(case: &Case, blocks: impl Iterator<Item = &'a Block>) -> Self {
        let key = |block: &Block| {
            (block.stack, block.details.requested_bytes().unwrap_or(block.size), case.role_of(block).0)
        };
        let mut births = FxHashMap::default();
        for block in blocks {
            let first = births.entry(key(block)).or_insert(block.born);
            *first = block.born.min(*first);
        }
        Self::Alike(births)
    }

    /// Where a block like those of the finding goes, if those go at `position`.
    fn end_of(&self, request: &Request, position: Position) -> Position {
        let Self::Alike(births) = self else { return position };
        let born = births.get(&likeness(request)).copied().unwrap_or(0);
        match (born..=position).contains(&request.origin) {
            true => position,
            false => request.origin.saturating_add(position.saturating_sub(born)),
        }
    }

    fn has(&self, case: &Case, request: &Request) -> bool {
        match self {
            Self::All => true,
            Self::BornAt(births) => births.contains(&request.origin),
            Self::MadeBy(stacks) => stacks.contains(&request.stack),
            Self::Alike(births) => births.contains_key(&likeness(request)),
            Self::LoadedUntil(position) => {
                request.died <= before(position + 1)
                    && case.process.stacks.is_in(request.stack, Activity::Load)
            }
        }
    }
}

impl Excess {
    fn remove_from(&self, case: &Case, workload: &mut Workload) {
        let mut previous: Option<&mut Request> = None;
        for request in workload.requests.iter_mut().filter(|request| self.blocks.has(case, request)) {
            match self.until {
                Until::NeverMade => request.remove(),
                Until::Position(position) => request.free_by(before(self.blocks.end_of(request, position))),
                Until::EndOfTurn(unit) => {
                    let next = case.survey.starts_of(unit).next_after(request.origin);
                    // A copy of a request lies as far from the end of its turn as the original.
                    let rest = next.map(|next| before(next).saturating_sub(at(request.origin)));
                    request.free_by(rest.map_or(request.died, |rest| request.born + rest));
                }
                Until::Next => {
                    let born = request.born;
                    if let Some(previous) = previous.replace(request) {
                        previous.free_by(born);
                    }
                }
            }
        }
    }
}

impl Finding {
    /// Whether a replay can show the run with it fixed.
    pub fn can_be_left_out(&self) -> bool {
        !self.excess.is_empty() || self.disables_grad() || self.shared_caches().is_some()
    }

    pub(super) fn fix_in(&self, case: &Case, workload: &mut Workload) {
        for excess in &self.excess {
            excess.remove_from(case, workload);
        }
        if self.disables_grad() {
            disable_grad(case, workload);
        }
        if let Some(are_private) = self.shared_caches() {
            share_caches(workload, are_private);
        }
    }

    fn disables_grad(&self) -> bool {
        self.fixes.contains(&Fix::DisableGrad)
    }

    /// If its fix makes caches share their memory: whether those are private pools, or else streams.
    pub(super) fn shared_caches(&self) -> Option<bool> {
        self.fixes.iter().find_map(|fix| match fix {
            Fix::Allocator(ReserveSetting::SharePool) => Some(true),
            Fix::ReuseStream => Some(false),
            _ => None,
        })
    }
}

/// All private pools become one, or all side streams do.
fn share_caches(workload: &mut Workload, are_private: bool) {
    let mut shared = FxHashMap::default();
    for request in &mut workload.requests {
        let Source::Cache(id) = request.source else { continue };
        let cache = workload.caches[id.0 as usize];
        if cache.is_private == are_private && (are_private || cache.stream != 0) {
            let stream = if are_private { cache.stream } else { 0 };
            let first: &mut CacheId = shared.entry(stream).or_insert(id);
            request.source = Source::Cache(*first);
        }
    }
}
