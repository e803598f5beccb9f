//! Makes a history usable whose recorder left kinds of event out, as PyTorch's `skip_actions` does.
//!
//! A snapshot does not say what was skipped, so that is inferred from what contradicts the rest.

use gpuleak_analysis::units::count;
use gpuleak_format::{BlockState, Device, Fact, NO_STACK};
use rustc_hash::{FxHashMap, FxHashSet};

use super::snapshot::{Action, Contents, Entry};

const NO_BLOCKS: &str = "the peak is only what was live at the snapshot's end, and growth cannot be judged";
const NO_RESERVES: &str = "the history shows no segment being allocated; if skip_actions left those out, the \
    reserved figures before its end are too high";
const NO_RELEASES: &str = "the history lacks the frees of segments (skip_actions), so the reserved figures \
    before its end are wrong";

/// Afterwards an `Action::FreeCompleted` is left only for a block that had to wait.
pub fn repair(contents: &mut Contents) {
    let mut notices = Vec::new();
    let failures = count_of(&contents.history, Action::Fail);
    let has_late_frees = choose_frees(contents);
    let sound_start = sound_start(&contents.history);
    let lacked = sound_start.err().or_else(|| wholly_lacked(contents));
    let left_out = contents.history.drain(..sound_start.unwrap_or(0)).count();
    if let Some(kind) = lacked {
        notices.push(format!("the history lacks {kind} (skip_actions), so it is left out: {NO_BLOCKS}"));
        keep_only_last_failure(&mut contents.history);
    } else if !contents.history.iter().any(Entry::is_of_block) {
        notices.push(format!("the snapshot has no history of blocks, so {NO_BLOCKS}"));
        keep_only_last_failure(&mut contents.history);
    } else {
        if left_out > 0 {
            notices.push(format!(
                "the history's first {} are left out, as allocations or frees are missing among them \
                 (skip_actions, or a pause in the recording); the peak is that of the rest",
                count(left_out as u64, "event")
            ));
        }
        if has_late_frees {
            contents.add_fact(Fact::LateFrees);
        }
        notices.extend(doubt_about_segments(contents).map(Into::into));
    }
    if let dropped @ 1.. = failures - count_of(&contents.history, Action::Fail) {
        notices.push(format!("the part that is left out has {}", count(dropped as u64, "failed allocation")));
    }
    for notice in notices {
        contents.add_fact(Fact::Notice(notice));
    }
}

fn count_of(history: &[Entry], action: Action) -> usize {
    history.iter().filter(|entry| entry.action == action).count()
}

/// A completed free stands in for a request that is missing. Says whether any does.
fn choose_frees(contents: &mut Contents) -> bool {
    let has_requests = count_of(&contents.history, Action::Free) > 0;
    let mut unfreed = FxHashSet::default();
    let mut has_late_frees = false;
    for entry in &mut contents.history {
        match entry.action {
            Action::Alloc => _ = unfreed.insert(entry.block()),
            Action::Free => _ = unfreed.remove(&entry.block()),
            Action::FreeCompleted if unfreed.remove(&entry.block()) => {
                entry.action = Action::Free;
                has_late_frees = true;
            }
            _ => {}
        }
    }
    // Where requests are recorded, a completion that is left was asked for before the history.
    if has_late_frees && !has_requests {
        for entry in contents.history.iter_mut().filter(|entry| entry.action == Action::FreeCompleted) {
            entry.action = Action::Free;
        }
    }
    let mut last_requested = FxHashMap::default();
    contents.history.retain(|entry| match entry.action {
        Action::FreeCompleted => last_requested.remove(&entry.device) != Some(entry.address),
        Action::Free => {
            last_requested.insert(entry.device, entry.address);
            true
        }
        Action::Alloc => {
            last_requested.remove(&entry.device);
            true
        }
        _ => true,
    });

    // Nothing says when these stopped being live, and to the end they would look like a leak.
    let mut waiting = FxHashSet::default();
    for segment in &contents.segments.segments {
        let blocks = segment.pieces(BlockState::Deferred).map(|(address, _)| (segment.device, address));
        waiting.extend(blocks.filter(|block| unfreed.contains(block)));
    }
    has_late_frees |= !waiting.is_empty();
    contents.history.reverse();
    contents.history.retain(|entry| entry.action != Action::Alloc || !waiting.remove(&entry.block()));
    contents.history.reverse();
    has_late_frees
}

/// "frees" or "allocations", if the history has none of them and must have had some.
fn wholly_lacked(contents: &Contents) -> Option<&'static str> {
    let history = &contents.history;
    let is_live_at_end = |entry: &Entry| contents.live.contains_key(&entry.block());
    let mut of_blocks = history.iter().filter(|entry| entry.is_of_block());
    // A segment is only taken for an allocation.
    let took_segment = count_of(history, Action::Reserve) > 0;
    match (count_of(history, Action::Alloc), count_of(history, Action::Free)) {
        (1.., 0) if !of_blocks.all(is_live_at_end) => Some("frees"),
        (0, 1..) if took_segment || of_blocks.any(is_live_at_end) => Some("allocations"),
        _ => None,
    }
}

/// Two allocations in a row at one address show that frees were missing, and two frees that allocations were.
/// Returns where that kind last came back, or its name if it never did.
fn sound_start(history: &[Entry]) -> Result<usize, &'static str> {
    let mut next_action = FxHashMap::<(Device, u64), Action>::default();
    let is_repeated = |entry: &Entry| {
        entry.is_of_block() && next_action.insert(entry.block(), entry.action) == Some(entry.action)
    };
    let Some(last_repeated) = history.iter().rposition(is_repeated) else { return Ok(0) };
    let (missing, name) = match history[last_repeated].action {
        Action::Alloc => (Action::Free, "frees"),
        _ => (Action::Alloc, "allocations"),
    };
    let distance = history[last_repeated..].iter().position(|entry| entry.action == missing);
    distance.map(|distance| last_repeated + distance).ok_or(name)
}

/// Any other mark would show the end's figures as its own.
fn keep_only_last_failure(history: &mut Vec<Entry>) {
    let last =
        history.iter().rfind(|entry| !matches!(entry.action, Action::Step | Action::FreeCompleted)).copied();
    *history = Vec::from_iter(last.filter(|entry| entry.action == Action::Fail));
}

fn doubt_about_segments(contents: &Contents) -> Option<&'static str> {
    let history = &contents.history;
    if count_of(history, Action::Release) == 0 && has_lost_segment(contents) {
        return Some(NO_RELEASES);
    }
    // A segment has frames if it was allocated while stacks were recorded. One that was freed cannot be asked.
    let has_stacks = history.iter().any(|entry| entry.stack != NO_STACK);
    let may_be_new =
        contents.has_segment_with_frames || !has_stacks || count_of(history, Action::Release) > 0;
    (may_be_new && count_of(history, Action::Reserve) == 0 && count_of(history, Action::Alloc) > 0)
        .then_some(NO_RESERVES)
}

/// Whether a segment that the history used is gone at its end, or was allocated again.
fn has_lost_segment(contents: &Contents) -> bool {
    let segments = contents.segments.segments.iter();
    let mut spans = Vec::from_iter(segments.map(|segment| (segment.device, segment.address, segment.size())));
    spans.sort_unstable();
    let is_in_segment = |entry: &Entry| {
        let after = spans.partition_point(|&(device, start, _)| (device, start) <= entry.block());
        spans[..after]
            .last()
            .is_some_and(|&(device, start, size)| device == entry.device && entry.address - start < size)
    };
    let mut used = FxHashSet::default();
    contents.history.iter().filter(|entry| entry.is_of_block() || entry.action == Action::Reserve).any(
        |entry| {
            let is_new = used.insert(entry.block());
            !is_in_segment(entry) || (entry.action == Action::Reserve && !is_new)
        },
    )
}
