//! Driver allocations outside PyTorch's segments that rise with a loop.

use std::collections::BTreeMap;

use gpuleak_format::{Device, Frame, Layer, Memory, Origin, Position};
use gpuleak_libraries::DRIVER_LIBRARIES;

use super::{Accounts, prediction};
use crate::growth::causes::fix_for_uncertainty;
use crate::growth::pile::{History, Pile, Shape, choose_history, main_stack};
use crate::loops::Unit;
use crate::survey::Lifetime;
use crate::thresholds::{FEWEST_PINNED_RISES, MOST_SETUP_ITERATIONS, QUIET_LENGTHS, QUIET_US};
use crate::{Case, Dismissal, Evidence, Finding, Fix, Kind, Reason, Severity, Uncertainty};

pub fn account(case: &Case, device: Device, accounts: &mut Accounts) {
    let stacks = &case.process.stacks;
    let mut groups: BTreeMap<_, Vec<&Lifetime>> = BTreeMap::new();
    for life in case
        .survey
        .lifetimes
        .all
        .iter()
        .filter(|life| life.device == device && life.is_drivers && life.block.size > 0)
    {
        let stack = life.block.stack;
        if let Some(within) = case.survey.loops.outermost_of(stack) {
            // A library's own thread has no line of the user's, and all that its loop takes is for one purpose.
            let site = stacks.site(stack).filter(|_| !is_on_library_thread(case, life));
            groups.entry((life.block.memory, site, within)).or_default().push(life);
        }
    }
    for lives in groups.values() {
        let Some(stack) = main_stack(lives) else { continue };
        let Some((history, false)) = choose_history(case, stack, lives, false) else { continue };
        let mut pile = Pile::with_history(case, lives, history);
        let mut reason = None;
        if let Some(unit) = job_loop(case, &pile).filter(|_| is_on_library_thread(case, lives[0])) {
            match History::of(case.survey, unit, lives, false) {
                Some(history) => pile = Pile::with_history(case, lives, history),
                None => reason = Some(Reason::Bursts),
            }
        }
        match reason.or_else(|| reason_to_dismiss(case, &pile)) {
            Some(reason) if case.is_large(device, pile.bytes) => {
                let site = stacks.site(pile.stack);
                accounts.dismissed.push(Dismissal {
                    device,
                    bytes: pile.bytes,
                    site,
                    holder: None,
                    reason,
                    born: None,
                });
            }
            Some(_) => {}
            None => accounts.findings.push(finding(case, &pile)),
        }
    }
}

/// As NCCL's proxy thread is, in a job whose other threads run Python.
fn is_on_library_thread(case: &Case, life: &Lifetime) -> bool {
    let is_native = |frame: &Frame| frame.native.is_some() || frame.origin == Origin::Remark;
    case.process.has_pytorch() && case.process.stacks.innermost_first(life.block.stack).all(is_native)
}

/// The job's own iterations, against which a library's thread is judged.
fn job_loop(case: &Case, pile: &Pile) -> Option<Unit> {
    let loops = &case.survey.loops;
    let has_python = |stack| {
        case.process
            .stacks
            .innermost_first(stack)
            .any(|frame| frame.native.is_none() && frame.origin != Origin::Remark)
    };
    let stacks = case.survey.lifetimes.uses_on(pile.device()).filter(|(stack, _)| has_python(*stack));
    let units = stacks.filter_map(|(stack, _)| loops.unit_of(stack));
    units.max_by_key(|unit| (loops.all[unit.within].allocations, loops.all[unit.within].clock == unit.clock))
}

fn reason_to_dismiss(case: &Case, pile: &Pile) -> Option<Reason> {
    let within = pile.within(case);
    let time_at = |position: Position| {
        let starts = &case.survey.turns.iterations;
        starts[..starts.partition_point(|start| start.position <= position)]
            .last()
            .map_or(0, |start| start.time_us)
    };
    let length_us = time_at(within.last).saturating_sub(time_at(within.first));
    let quiet_us = case.survey.end_us.saturating_sub(time_at(within.last));
    let is_followed = case.is_long(case.after(within.last))
        || quiet_us > QUIET_US.max(length_us.saturating_mul(QUIET_LENGTHS));
    match pile.history.shape {
        Shape::Emptied { times } => Some(Reason::Emptied { times }),
        Shape::LevelledOff { quiet_turns } => {
            Some(Reason::LevelledOff { rises: pile.history.rises, quiet_iterations: quiet_turns })
        }
        Shape::Growing if pile.history.is_enlarged => Some(Reason::LongerInputs),
        Shape::Growing if !case.only_builds(pile.history.unit.within) => None,
        Shape::Growing if pile.died < case.survey.end => Some(Reason::EndsWithCall),
        Shape::Growing => {
            (pile.history.turns <= MOST_SETUP_ITERATIONS || is_followed).then_some(Reason::Setup)
        }
    }
}

fn uncertainty(case: &Case, pile: &Pile) -> Option<Uncertainty> {
    if !case.process.sees(Layer::Driver) || case.process.lost_events > 0 {
        Some(Uncertainty::FreesMayBeLost)
    } else if pile.replaces_earlier_blocks(case) {
        Some(Uncertainty::ReplacesEarlierBlocks)
    } else if pile.history.was_emptied_unseen {
        Some(Uncertainty::EmptiedInThinnedPart)
    } else {
        let is_cache = case.process.stacks.is_in_pinned_cache(pile.stack);
        (is_cache && pile.history.rises < FEWEST_PINNED_RISES).then_some(Uncertainty::PinnedCache)
    }
}

fn finding(case: &Case, pile: &Pile) -> Finding {
    let stacks = &case.process.stacks;
    let history = &pile.history;
    let uncertainty = uncertainty(case, pile);
    let severity = if uncertainty.is_some() { Severity::Info } else { Severity::Leak };
    let bytes = pile.bytes - history.initial_bytes.min(pile.bytes);
    let mut finding =
        Finding::new(Kind::NativeLeak, severity, pile.device(), bytes).made_at(case, pile.blocks());
    let mut libraries = stacks.innermost_first(pile.stack).map_while(|frame| frame.native.as_ref());
    let library = libraries.find(|native| !native.library.starts_with(DRIVER_LIBRARIES));
    finding.bytes_per_iteration = Some(history.bytes_per_turn);
    finding.stack = Some(pile.stack);
    finding.library = library.map(|native| native.library.clone());
    finding.memory = Some(pile.lives[0].block.memory);
    if finding.memory != Some(Memory::Pinned) {
        pile.add_as_excess(&mut finding);
    }
    let call = stacks.innermost_frame(pile.stack).map(|frame| frame.function.clone());
    finding.evidence.push(Evidence::DriverRose {
        call,
        rises: history.rises.min(history.turns),
        iterations: history.turns,
    });
    finding.evidence.extend(uncertainty.map(Evidence::Uncertain));
    finding.fixes.push(match stacks.site(pile.stack).map(|site| stacks.frame(site)) {
        _ if finding.memory == Some(Memory::Pinned) && stacks.is_in_pinned_cache(pile.stack) => {
            Fix::ReusePinnedBuffers
        }
        Some(Frame { origin: Origin::User, native: Some(_), .. }) => Fix::FreeInOwnCode,
        _ => Fix::ReleaseFromLibrary(finding.library.clone()),
    });
    match uncertainty {
        Some(uncertainty) => finding.add_fixes([fix_for_uncertainty(uncertainty)]),
        None => prediction::add(case, pile.within(case), history.turns, &mut finding),
    }
    finding
}
