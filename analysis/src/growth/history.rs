//! How much of a group was live as each turn of a loop began, and what shape that has.

use std::ops::RangeInclusive;

use crate::Survey;
use crate::loops::Unit;
use crate::survey::Lifetime;
use crate::thresholds::{
    BEYOND_EARLIER_FILLING, FEWEST_ENLARGEMENTS, FEWEST_RISES, FEWEST_WEAK_RISES, MOST, NEARLY_ALL,
    PAUSES_TO_LEVEL_OFF, UNEVEN_PAUSES,
};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Level {
    turn: u64,
    bytes: u64,
    blocks: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    /// It rose until its loop ended.
    Growing,
    LevelledOff {
        quiet_turns: u64,
    },
    Emptied {
        times: u64,
    },
}

/// The highest filling of a group: the turns from a low level to the next fall by half.
#[derive(Clone, Debug)]
pub struct History {
    pub unit: Unit,
    pub shape: Shape,
    /// It has no more blocks than before, but larger ones.
    pub is_enlarged: bool,
    /// It has more blocks than before, but none of the same: each turn copies them all.
    pub is_rebuilt: bool,
    pub top_turn: u64,
    pub top_bytes: u64,
    /// By how much its first level was above what any later turn added.
    pub initial_bytes: u64,
    /// How many turns began with a new high.
    pub rises: u64,
    /// They were few, and at uneven distances.
    pub is_occasional: bool,
    pub bytes_per_turn: u64,
    /// Of the whole loop.
    pub turns: u64,
    /// Those of them in which its level is known.
    pub known_turns: u64,
    /// Most of it went in turns that were thinned out, from a height that nobody knows.
    pub was_emptied_unseen: bool,
}

/// The turns at whose start a block was live. One more than the last stands for the loop's end.
pub fn turns_of(survey: &Survey, unit: Unit, life: &Lifetime) -> RangeInclusive<u64> {
    let starts = survey.starts_of(unit);
    let outlives_loop = life.died > survey.loops.all[unit.within].last;
    let last = if outlives_loop { starts.last_turn() + 1 } else { starts.turn_at(life.died) };
    let is_later = life.block.born > survey.loops.all[unit.within].last;
    starts.turn_at(life.block.born) + 1 + u64::from(is_later)..=last
}

/// Whether any block stays for more than one turn. If none does, a rise is of each turn's own blocks.
fn accumulates(survey: &Survey, unit: Unit, lives: &[&Lifetime]) -> bool {
    let last_turn = survey.starts_of(unit).last_turn();
    lives.iter().any(|life| turns_of(survey, unit, life).nth(1).is_some_and(|turn| turn <= last_turn))
}

/// One for each turn that began at another level than the last.
fn levels(survey: &Survey, unit: Unit, lives: &[&Lifetime]) -> Vec<Level> {
    let starts = survey.starts_of(unit);
    // Where the earlier turns' blocks live to the end, those of the last turn that do not are its temporaries.
    let is_from_last_turn = |life: &Lifetime| starts.turn_at(life.block.born) == starts.last_turn();
    let others_survive = lives.iter().any(|life| life.died >= survey.end && !is_from_last_turn(life));
    let mut changes = Vec::new();
    for life in
        lives.iter().filter(|life| !(others_survive && life.died < survey.end && is_from_last_turn(life)))
    {
        let turns = turns_of(survey, unit, life);
        if !turns.is_empty() {
            changes
                .extend([(*turns.start(), true, life.block.size), (turns.end() + 1, false, life.block.size)]);
        }
    }
    changes.sort_unstable();
    let loop_end = survey.starts_of(unit).last_turn() + 1;
    let mut levels: Vec<Level> = Vec::new();
    let mut level = Level::default();
    for of_turn in changes.chunk_by(|one, next| one.0 == next.0).filter(|of_turn| of_turn[0].0 <= loop_end) {
        for &(turn, is_born, size) in of_turn {
            level = match is_born {
                true => Level { turn, bytes: level.bytes.saturating_add(size), blocks: level.blocks + 1 },
                false => Level { turn, bytes: level.bytes.saturating_sub(size), blocks: level.blocks - 1 },
            };
        }
        if levels.last().is_none_or(|last| (last.bytes, last.blocks) != (level.bytes, level.blocks)) {
            levels.push(level);
        }
    }
    levels
}

/// Splits the levels wherever they have fallen to half of their highest since the last split.
fn fillings(levels: &[Level]) -> Vec<&[Level]> {
    let mut found = Vec::new();
    let mut start = 0;
    let mut highest = 0;
    for (index, level) in levels.iter().enumerate() {
        if highest > 0 && level.bytes <= MOST.of(highest) {
            found.push(&levels[start..index]);
            start = index;
            highest = 0;
        }
        highest = highest.max(level.bytes);
    }
    found.push(&levels[start..]);
    found
}

fn highest(filling: &[Level]) -> u64 {
    filling.iter().map(|level| level.bytes).max().unwrap_or(0)
}

/// The levels at which `measure` reached a new high.
fn new_highs(filling: &[Level], measure: fn(&Level) -> u64) -> Vec<Level> {
    let mut highest = 0;
    let is_new = |level: &Level| {
        let before = highest;
        highest = highest.max(measure(level));
        highest > before
    };
    filling.iter().copied().filter(is_new).collect()
}

/// The last turn's frees come after the loop's last allocation, so a full cache seems to rise once more at the end.
fn ends_with_lone_rise(levels: &[Level], loop_end: u64) -> bool {
    let [earlier @ .., last] = levels else { return false };
    let highs = new_highs(fillings(earlier).last().copied().unwrap_or_default(), |level| level.bytes);
    let longest_pause = highs.windows(2).map(|pair| pair[1].turn - pair[0].turn).max();
    let is_after_quiet = |(high, pause): (&Level, u64)| {
        last.bytes > high.bytes && has_levelled_off(loop_end - high.turn, pause)
    };
    last.turn == loop_end && highs.last().zip(longest_pause).is_some_and(is_after_quiet)
}

/// How many fillings lasted as long as the last one has, before they were emptied.
fn earlier_as_long(fillings: &[&[Level]], loop_end: u64) -> u64 {
    let start = |filling: &[Level]| filling.iter().find(|level| level.bytes > 0).map(|level| level.turn);
    let Some(last_start) = fillings.last().and_then(|last| start(last)) else { return 0 };
    let lengths = fillings.windows(2).filter_map(|pair| Some(pair[1].first()?.turn - start(pair[0])?));
    lengths.filter(|&length| length >= loop_end - last_start).count() as u64
}

fn has_levelled_off(quiet_turns: u64, longest_pause: u64) -> bool {
    quiet_turns > PAUSES_TO_LEVEL_OFF * longest_pause + 1
}

impl History {
    /// `None` if it never rose for several turns. `is_cut_short` says that the job died while it was filling.
    pub fn of(survey: &Survey, unit: Unit, lives: &[&Lifetime], is_cut_short: bool) -> Option<Self> {
        let lives = &Vec::from_iter(
            lives.iter().copied().filter(|life| !survey.lifetimes.is_from_dropped_part(life)),
        );
        let starts = survey.starts_of(unit);
        let loop_end = starts.last_turn() + 1;
        let mut levels = levels(survey, unit, lives);
        let abridged_until = lives
            .iter()
            .filter_map(|life| survey.lifetimes.use_of(life.device, life.block.stack)?.abridged_until)
            .max();
        // Blocks that outlast a turn show their level also where the history of the others was dropped.
        let unknown_turns = abridged_until
            .filter(|_| !accumulates(survey, unit, lives))
            .map_or(0, |until| starts.turn_at(until));
        levels.retain(|level| level.turn > unknown_turns);
        if ends_with_lone_rise(&levels, loop_end) {
            levels.pop();
        }
        let fillings = fillings(&levels);
        let (index, filling) = fillings.iter().enumerate().max_by_key(|(_, filling)| highest(filling))?;

        let by_blocks = new_highs(filling, |level| level.blocks);
        let by_bytes = new_highs(filling, |level| level.bytes);
        let is_enlarged = (by_blocks.len() as u64) < FEWEST_RISES
            || !MOST.is_reached(by_blocks.len() as u64, by_bytes.len() as u64)
                && by_bytes.len() == filling.len();
        let rises = if is_enlarged { by_bytes.clone() } else { by_blocks };
        let top = *by_bytes.last()?;
        // Neither has a whole turn behind it: one is what came before the loop, and the other has temporaries.
        let has_both_ends = rises.first()?.turn == 1 && rises.last()?.turn == loop_end;
        let rise_count = rises.len() as u64 - u64::from(has_both_ends);
        let is_rebuilt = rise_count >= FEWEST_RISES && !is_enlarged && !accumulates(survey, unit, lives);
        if rise_count < if is_rebuilt { FEWEST_WEAK_RISES } else { FEWEST_RISES } {
            return None;
        }
        let never_fell = filling.iter().take_while(|level| level.turn <= top.turn).count() == by_bytes.len();
        if is_enlarged && !(never_fell && rise_count >= FEWEST_ENLARGEMENTS) {
            return None;
        }

        let gaps = Vec::from_iter(survey.gaps.iter().map(|gap| starts.turn_at(gap.start)));
        let has_gap = |from: u64, to: u64| gaps.iter().any(|gap| (from..to).contains(gap));
        let seen_steps = || by_bytes.windows(2).filter(|pair| !has_gap(pair[0].turn, pair[1].turn));
        // The level at the loop's end has the last turn's temporaries in it, so it counts for no more than any other.
        let steepest = seen_steps()
            .filter(|pair| pair[1].turn < loop_end)
            .map(|pair| pair[1].bytes - pair[0].bytes)
            .max();
        let step_bytes = |pair: &[Level]| (pair[1].bytes - pair[0].bytes).min(steepest.unwrap_or(u64::MAX));
        let top_bytes = match by_bytes[..] {
            [.., before, last] if last.turn == loop_end && !has_gap(before.turn, last.turn) => {
                before.bytes + step_bytes(&[before, last])
            }
            _ => top.bytes,
        };
        let seen_turns: u64 = seen_steps().map(|pair| pair[1].turn - pair[0].turn).sum();
        let seen_bytes = crate::total(seen_steps().map(step_bytes));
        let starts_in_gap = has_gap(by_bytes[0].turn - 1, by_bytes[0].turn);

        let others = Vec::from_iter(
            fillings.iter().enumerate().filter(|(other, _)| *other != index).map(|(_, other)| highest(other)),
        );
        let like_others =
            others.iter().filter(|&&other| other.saturating_mul(BEYOND_EARLIER_FILLING) > top_bytes).count()
                as u64;
        let has_fallen = index + 1 < fillings.len();
        let is_due_to_go = earlier_as_long(&fillings, loop_end) + 1 >= FEWEST_RISES;
        let is_freed =
            !is_cut_short && MOST.is_reached(lives_freed(survey, unit, lives, top.turn), top.bytes);
        let refilled = fillings
            .iter()
            .filter(|other| new_highs(other, |level| level.bytes).len() as u64 >= FEWEST_RISES)
            .count() as u64;
        let pauses = || rises.windows(2).map(|pair| pair[1].turn - pair[0].turn);
        let longest_pause = pauses().max().unwrap_or(1);
        let quiet_turns = loop_end - rises.last()?.turn;
        let halfway = filling[0].turn.midpoint(loop_end);
        let is_flow = !is_enlarged && !is_rebuilt && is_steady_flow(survey, unit, lives, filling, halfway);
        let shape = match () {
            // Requests of any lengths are no growth, if each one's memory goes with it.
            () if has_fallen || like_others > 0 || is_due_to_go || is_freed && refilled > 1 => {
                Shape::Emptied { times: refilled.max(1) }
            }
            () if has_levelled_off(quiet_turns, longest_pause)
                || quiet_turns >= FEWEST_RISES && MOST.is_reached(quiet_turns, starts.last_turn()) =>
            {
                Shape::LevelledOff { quiet_turns: quiet_turns * starts.stride() }
            }
            () if is_flow => Shape::LevelledOff { quiet_turns: (loop_end - halfway) * starts.stride() },
            () => Shape::Growing,
        };
        Some(Self {
            unit,
            shape,
            is_enlarged,
            is_rebuilt,
            top_turn: top.turn,
            top_bytes,
            initial_bytes: if starts_in_gap {
                0
            } else {
                by_bytes[0].bytes.saturating_sub(steepest.unwrap_or(u64::MAX))
            },
            rises: rise_count * starts.stride(),
            is_occasional: rise_count < FEWEST_WEAK_RISES
                && longest_pause > UNEVEN_PAUSES * pauses().min().unwrap_or(1),
            bytes_per_turn: (seen_bytes as f64 / (seen_turns * starts.stride()).max(1) as f64).round() as u64,
            turns: starts.count(),
            known_turns: starts.count().saturating_sub(unknown_turns * starts.stride()),
            was_emptied_unseen: survey.gaps.iter().any(|gap| is_emptied_in_gap(lives, gap.start)),
        })
    }
}

/// As with requests in flight, whose level wanders and so reaches a new high now and then. Nearly all of that level
/// was there at `halfway`, and every block of that time has gone since.
fn is_steady_flow(survey: &Survey, unit: Unit, lives: &[&Lifetime], filling: &[Level], halfway: u64) -> bool {
    let first_half = &filling[..filling.partition_point(|level| level.turn <= halfway)];
    let last_turn = survey.starts_of(unit).last_turn();
    let stays = |life: &&Lifetime| {
        let turns = turns_of(survey, unit, life);
        turns.contains(&halfway) && turns.contains(&last_turn)
    };
    NEARLY_ALL.is_reached(highest(first_half), highest(filling)) && !lives.iter().any(stays)
}

/// The bytes that were live at a turn, and went before the job ended.
fn lives_freed(survey: &Survey, unit: Unit, lives: &[&Lifetime], turn: u64) -> u64 {
    let freed =
        lives.iter().filter(|life| life.died < survey.end && turns_of(survey, unit, life).contains(&turn));
    crate::total(freed.map(|life| life.block.size))
}

fn is_emptied_in_gap(lives: &[&Lifetime], gap_start: u64) -> bool {
    let before = || lives.iter().filter(|life| life.is_live_at(gap_start));
    let gone = before().filter(|life| life.died == gap_start).count() as u64;
    gone > FEWEST_RISES && MOST.is_reached(gone, before().count() as u64)
}
