//! A snapshot as `torch.cuda.memory._dump_snapshot` writes it: the segments at one moment, and what led there.

use anyhow::Result;
use gpuleak_analysis::{DeviceLedger, FrameId, Process};
use gpuleak_format::{
    Block, BlockState, Change, Device, FailedRequest, Mark, Memory, NO_STACK, Position, Segment, StackId,
};
use gpuleak_trace::{SIMULATED_KEY, Trace};

use super::pickle::Pickler;
use crate::text::function;

#[derive(Hash, PartialEq, Eq)]
enum Shared {
    Word(&'static str),
    Frame(FrameId),
    Stack(StackId),
}

type Out = Pickler<Shared>;

/// An action, and the time at which it was taken.
type Entry = (&'static str, Block, u64);

pub fn render(trace: &Trace, from: Position, to: Position) -> Result<Vec<u8>> {
    let process = &trace.process;
    let ledger = trace.ledger_at(to)?;
    let mut entries: Vec<Vec<Entry>> =
        vec![Vec::new(); trace.devices().last().map_or(0, |last| usize::from(*last) + 1)];
    let mut failures = trace
        .marks
        .iter()
        .filter(|mark| (from..=to).contains(&mark.position))
        .filter_map(|mark| Some((mark, mark.request?)))
        .peekable();
    let mut add = |device: Device, entry: Entry| {
        if let Some(list) = entries.get_mut(usize::from(device)) {
            // A new segment is for the block that follows it.
            if let (Some(("segment_alloc", segment, _)), ("alloc", block, _)) = (list.last_mut(), entry) {
                segment.details.context = block.details.context;
            }
            list.push(entry);
        }
    };
    let block = |address, size, stack| Block { address, size, stack, ..Block::default() };
    let failed = |mark: &Mark, request: FailedRequest| Block {
        details: request.details,
        born: mark.position,
        ..block(0, request.bytes, mark.stack)
    };
    super::history(trace, from, to, |ledger, event, freed| {
        while let Some((mark, request)) = failures.next_if(|(mark, _)| mark.time_us < event.time_us) {
            add(request.device, ("oom", failed(mark, request), mark.time_us));
        }
        let (actions, block): (&[_], _) = match (event.change, freed) {
            (Change::Alloc { address, size, stack, details }, _) => {
                (&["alloc"], Block { details, born: ledger.position() - 1, ..block(address, size, stack) })
            }
            (Change::Free { .. }, Some(freed)) => (&["free_requested", "free_completed"], freed),
            (Change::DriverAlloc { address, size, stack, memory: Memory::Device }, _)
                if process.is_segment(stack) =>
            {
                (&["segment_alloc"], block(address, size, stack))
            }
            (Change::DriverFree { .. }, Some(freed)) if is_segment(process, &freed) => {
                (&["segment_free"], freed)
            }
            _ => return,
        };
        for action in actions.iter() {
            add(event.device, (action, block, event.time_us));
        }
    })?;
    for (mark, request) in failures {
        add(request.device, ("oom", failed(mark, request), mark.time_us))
    }

    let survey = trace.case()?.survey;
    let mut out = Out::new();
    out.dict(|out| {
        if process.simulated() == Some(true) {
            word(out, SIMULATED_KEY);
            out.flag(true);
        }
        word(out, "segments");
        out.list(|out| {
            for (device, on_device) in ledger.devices() {
                let (segments, _) = survey.segments_in(process, &ledger, device);
                for segment in segments.iter() {
                    write_segment(out, process, on_device, segment);
                }
            }
        });
        word(out, "device_traces");
        out.list(|out| {
            for (device, list) in (0..=Device::MAX).zip(&entries) {
                out.list(|out| {
                    for entry in list.iter() {
                        write_entry(out, process, device, entry);
                    }
                })
            }
        });
    });
    Ok(out.finish())
}

fn is_segment(process: &Process, allocation: &Block) -> bool {
    allocation.memory == Memory::Device && process.is_segment(allocation.stack)
}

fn word(out: &mut Out, text: &'static str) {
    out.shared(Shared::Word(text), |out| out.text(text));
}

fn numbers(out: &mut Out, fields: &[(&'static str, u64)]) {
    for &(key, number) in fields {
        word(out, key);
        out.number(number);
    }
}

fn words(out: &mut Out, key: &'static str, value: &'static str) {
    word(out, key);
    word(out, value);
}

fn frames(out: &mut Out, process: &Process, stack: StackId) {
    let write_frame = |out: &mut Out, id| {
        let frame = process.stacks.frame(id);
        for (key, text) in [("filename", frame.path.as_str()), ("name", function(frame))] {
            word(out, key);
            out.text(text);
        }
        numbers(out, &[("line", frame.line.unwrap_or(0).into())]);
    };
    word(out, "frames");
    out.shared(Shared::Stack(stack), |out| {
        out.list(|out| {
            for id in process.stacks.frame_ids(stack) {
                out.shared(Shared::Frame(id), |out| out.dict(|out| write_frame(out, id)));
            }
            // The viewer shows nothing else of a snapshot's origin.
            if process.dry_run.setup.is_some() {
                out.dict(|out| {
                    words(out, "filename", "<gpuleak dry-run>");
                    words(out, "name", "simulated");
                    numbers(out, &[("line", 0)]);
                });
            }
        });
    });
}

fn requested(ledger: &DeviceLedger, address: u64, size: u64) -> u64 {
    ledger.block_at(address).and_then(|block| block.details.requested_bytes()).unwrap_or(size)
}

fn write_segment(out: &mut Out, process: &Process, ledger: &DeviceLedger, segment: &Segment) {
    let [live, deferred] = [BlockState::Live, BlockState::Deferred].map(|state| segment.bytes_in(state));
    out.dict(|out| {
        let active = live.saturating_add(deferred);
        let requested_live =
            segment.pieces(BlockState::Live).map(|(address, size)| requested(ledger, address, size));
        numbers(
            out,
            &[("device", segment.device.into()), ("address", segment.address), ("stream", segment.stream)],
        );
        numbers(
            out,
            &[
                ("total_size", segment.size()),
                ("allocated_size", live),
                ("active_size", active),
                ("requested_size", requested_live.fold(deferred, u64::saturating_add)),
            ],
        );
        words(out, "segment_type", if segment.small { "small" } else { "large" });
        word(out, "segment_pool_id");
        out.tuple(|out| {
            out.number(segment.pool.0);
            out.number(segment.pool.1);
        });
        word(out, "is_expandable");
        out.flag(segment.expandable);
        frames(out, process, NO_STACK);
        word(out, "blocks");
        out.list(|out| {
            let mut address = segment.address;
            for &(size, state) in &segment.blocks {
                let name = match state {
                    BlockState::Live => "active_allocated",
                    BlockState::Deferred => "active_pending_free",
                    BlockState::Free => "inactive",
                };
                out.dict(|out| {
                    numbers(
                        out,
                        &[
                            ("address", address),
                            ("size", size),
                            ("requested_size", requested(ledger, address, size)),
                        ],
                    );
                    words(out, "state", name);
                    frames(out, process, ledger.block_at(address).map_or(NO_STACK, |block| block.stack));
                });
                address = address.saturating_add(size);
            }
        });
    });
}

/// As in PyTorch's own, a block's size is the one that was asked for, and a failure's is rounded up.
fn write_entry(out: &mut Out, process: &Process, device: Device, &(action, block, time_us): &Entry) {
    out.dict(|out| {
        words(out, "action", action);
        let time_us = (process.identity.started_unix_ms as u64).saturating_mul(1000).saturating_add(time_us);
        let place = if action == "oom" { "device_free" } else { "addr" };
        let size = block.details.requested_bytes().filter(|_| action != "oom").unwrap_or(block.size);
        let stream = process.catalog.context(block.details).map_or(0, |context| context.stream);
        numbers(out, &[(place, block.address), ("size", size), ("stream", stream), ("time_us", time_us)]);
        if let Some(pool) =
            process.catalog.pool_of(device, &block).filter(|_| block.details.context != 0 && action != "oom")
        {
            word(out, "pool_id");
            out.tuple(|out| {
                out.number(pool.0);
                out.number(pool.1);
            });
        }
        frames(out, process, block.stack);
    });
}
