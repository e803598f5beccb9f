//! Writes a snapshot as a trace. A history may start in mid-run, so its start is worked out from its end.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use gpuleak_analysis::{Ledger, MarkBook};
use gpuleak_format::file::Writer;
use gpuleak_format::{
    AllocatorCall, Change, Device, DeviceKeyframe, Ending, Event, Fact, FailedRequest, Mark, MarkKind,
    NO_STACK, Note, PlacedCall, Room, Snapshot,
};

use super::first_segments::first_segments;
use super::snapshot::{Action, Contents};

/// The allocator rounds each request up to a multiple of it.
const GRAIN: u64 = 512;
const UNROUNDED: &str = "a snapshot's history has requested sizes, not rounded ones, so figures before its end \
    can be a little below the allocator's";
const NO_TIMES: &str = "the snapshot has no times, so its events are shown one microsecond apart";

/// A ledger as it was before the history. The history's sizes become those of blocks.
fn start(contents: &mut Contents) -> Ledger {
    let mut live = contents.live.clone();
    let mut reserved = BTreeMap::<Device, u64>::new();
    let mut unknown = BTreeMap::<Device, u64>::new();
    for segment in &contents.segments.segments {
        reserved
            .entry(segment.device)
            .and_modify(|sum| *sum = sum.saturating_add(segment.size()))
            .or_insert(segment.size());
    }
    for entry in contents.history.iter_mut().rev().filter(|entry| entry.action != Action::Step) {
        let key = (entry.device, entry.address);
        let rounded = entry.size.next_multiple_of(GRAIN);
        let reserved = reserved.entry(entry.device).or_default();
        match entry.action {
            Action::Alloc => entry.size = live.remove(&key).map_or(rounded, |(size, ..)| size),
            Action::Free => {
                entry.size = live.entry(key).insert_entry((rounded, NO_STACK, entry.details)).get().0
            }
            Action::Reserve => *reserved = reserved.saturating_sub(entry.size),
            Action::Release => *reserved = reserved.saturating_add(entry.size),
            Action::FreeCompleted | Action::Fail | Action::Step => {}
        }
    }
    let sizes = live.iter().map(|(key, (size, ..))| (*key, *size)).collect();
    let segments = first_segments(contents, &sizes);
    contents.add_fact(Fact::FirstSegments(segments));
    let mut ledger = Ledger::default();
    let mut apply = |device, change| _ = ledger.apply(&Event { time_us: 0, device, change });
    for (device, bytes) in reserved {
        apply(device, Change::Reserved { bytes });
    }
    for (key @ (device, address), (size, stack, details)) in BTreeMap::from_iter(live) {
        let total = unknown.entry(device).or_default();
        *total = total.saturating_add(size);
        // One that the history frees has no stack, and stays unlisted, as after an attach.
        if stack != NO_STACK || contents.live.get(&key) == Some(&(size, stack, details)) {
            apply(device, Change::Alloc { address, size, stack, details });
        }
    }
    for (device, bytes) in unknown {
        apply(device, Change::Live { bytes });
    }
    // Those were no events of the job's.
    let mut keyframe = ledger.keyframe();
    for DeviceKeyframe { totals, .. } in &mut keyframe.devices {
        totals.allocations = 0;
        totals.peak_position = keyframe.position;
    }
    keyframe.into()
}

pub fn write(mut contents: Contents, out: impl Write) -> Result<()> {
    let mut ledger = start(&mut contents);
    let mut book = MarkBook::default();
    let mut writer = Writer::new(out)?;
    let first_us = contents.history.first().and_then(|entry| entry.time_us);
    if contents.history.iter().any(|entry| entry.action == Action::Free) {
        contents.add_fact(Fact::Notice(UNROUNDED.into()));
        if first_us.is_none() {
            contents.add_fact(Fact::Notice(NO_TIMES.into()));
        }
    }
    contents.notes.iter().try_for_each(|note| writer.note(note))?;
    if ledger.position() > 0 {
        writer.leap(&ledger.keyframe())?;
    }
    for (device, ledger) in ledger.devices() {
        book.note_live(device, ledger.totals.live);
    }
    for (index, entry) in (1..).zip(&contents.history) {
        let time_us = entry.time_us.zip(first_us).map_or(index, |(time, first)| time - first);
        let device = entry.device;
        let totals = ledger.totals(device);
        let address = entry.address;
        let is_listed = ledger.device(device).is_some_and(|ledger| ledger.block_at(address).is_some());
        let changes = match entry.action {
            Action::Alloc => {
                vec![Change::Alloc { address, size: entry.size, stack: entry.stack, details: entry.details }]
            }
            Action::Free if is_listed => vec![Change::Free { address }],
            Action::Free => {
                vec![Change::Free { address }, Change::Live { bytes: totals.live.saturating_sub(entry.size) }]
            }
            Action::Reserve => vec![Change::Reserved { bytes: totals.reserved.saturating_add(entry.size) }],
            Action::Release => vec![Change::Reserved { bytes: totals.reserved.saturating_sub(entry.size) }],
            Action::FreeCompleted => {
                let call = AllocatorCall::CompleteFree { device, address };
                writer.note(&Note::Fact(Fact::AllocatorCall(PlacedCall {
                    position: ledger.position(),
                    call,
                })))?;
                continue;
            }
            Action::Fail | Action::Step => {
                let request = (entry.action == Action::Fail).then_some(FailedRequest {
                    device,
                    bytes: entry.size,
                    details: entry.details,
                });
                let kind = if request.is_some() { MarkKind::Oom } else { MarkKind::Step };
                let (index, devices) =
                    book.next(kind, &contents.process, &ledger, request.map(|_| device).into_iter());
                writer.note(&Note::Mark(Mark {
                    kind,
                    index,
                    position: ledger.position(),
                    time_us,
                    stack: entry.stack,
                    devices,
                    request,
                    name: None,
                }))?;
                continue;
            }
        };
        for event in changes.into_iter().map(|change| Event { time_us, device, change }) {
            ledger.apply(&event);
            writer.event(&event)?;
        }
        book.note_live(device, ledger.totals(device).live);
    }
    // A history that was stopped early, or that lost a free, does not lead to the segments.
    let listed = ledger
        .devices()
        .flat_map(|(device, ledger)| ledger.blocks().map(move |block| (device, block.address)));
    for (device, address) in Vec::from_iter(listed.filter(|key| !contents.live.contains_key(key))) {
        writer.event(&Event { time_us: ledger.time_us(), device, change: Change::Free { address } })?;
    }
    let last = contents.history.iter().rfind(|entry| entry.action != Action::FreeCompleted);
    let failure = last.filter(|entry| entry.action == Action::Fail);
    let room = failure.zip(contents.free_at_failure).map(|(entry, free_bytes)| Room {
        limit_bytes: ledger.totals(entry.device).reserved.saturating_add(free_bytes),
        free_bytes,
    });
    writer.snapshot(&Snapshot { mark: failure.map(|_| MarkKind::Oom), room, ..contents.segments })?;
    writer.note(&Note::Fact(Fact::Ended(Ending::Detached)))?;
    writer.flush()?;
    Ok(writer.output().flush()?)
}
