//! What was live on one device at one moment: the subject of a flamegraph.

use anyhow::Result;
use gpuleak_analysis::{Ledger, Process, Usage};
use gpuleak_format::{Block, Device, Layer, Memory, Position};
use gpuleak_trace::{Moment, NamedPosition, Trace};

use super::text;

pub struct LiveSet<'a> {
    pub process: &'a Process,
    pub device: Device,
    pub at: String,
    pub since: Option<String>,
    pub usage: Usage,
    /// Its position, and that of `since`.
    pub position: Position,
    born_from: Position,
    shown: MemoryFilter,
    /// Of `usage`, what is no block of PyTorch's.
    other_bytes: u64,
}

#[derive(Clone, Copy, PartialEq)]
pub enum MemoryFilter {
    /// PyTorch's blocks, and the driver allocations outside its segments
    All,
    /// PyTorch's blocks
    Live,
    /// The driver allocations outside PyTorch's segments
    Other,
    /// Pinned host memory
    Pinned,
}

impl<'a> LiveSet<'a> {
    pub fn in_trace(
        trace: &'a Trace,
        device: Device,
        at: Moment,
        since: Option<Moment>,
        shown: MemoryFilter,
    ) -> Result<Self> {
        let at = if at == Moment::Peak && shown != MemoryFilter::Live {
            Moment::peak_with_others(trace, device)?
        } else {
            at.find(trace, device)?
        };
        let since = since.map(|since| since.find_before(&at, trace, device)).transpose()?;
        Ok(Self::in_ledger(&trace.process, trace.ledger_at(at.position)?.as_ref(), device, at, since, shown))
    }

    pub fn in_ledger(
        process: &'a Process,
        ledger: &Ledger,
        device: Device,
        at: NamedPosition,
        since: Option<NamedPosition>,
        shown: MemoryFilter,
    ) -> Self {
        let ledger = ledger.device(device);
        let born = since.as_ref().map(|since| since.position);
        let mut usage = Usage::of(
            ledger.filter(|_| {
                matches!(shown, MemoryFilter::All | MemoryFilter::Live) && process.sees(Layer::Live)
            }),
            process,
            born,
        );
        let live_bytes = usage.bytes();
        // After a gap, what seems to be there may have been freed.
        if shown != MemoryFilter::Live && process.sees(Layer::Driver) {
            usage.add_driver(ledger, process, shown == MemoryFilter::Pinned, born);
        }
        let since = since.map(|since| since.name);
        let other_bytes = usage.bytes() - live_bytes;
        Self {
            process,
            device,
            at: at.name,
            position: at.position,
            born_from: born.unwrap_or(0),
            since,
            usage,
            shown,
            other_bytes,
        }
    }

    /// Those of PyTorch's that it is made of. `ledger` is the one that it was taken from.
    pub fn blocks_in<'b>(&self, ledger: &'b Ledger) -> Vec<&'b Block> {
        let has_blocks =
            matches!(self.shown, MemoryFilter::All | MemoryFilter::Live) && self.process.sees(Layer::Live);
        let blocks =
            ledger.device(self.device).filter(|_| has_blocks).into_iter().flat_map(|ledger| ledger.blocks());
        blocks.filter(|block| block.born >= self.born_from).collect()
    }

    /// And the others.
    pub fn driver_allocations_in<'b>(&self, ledger: &'b Ledger) -> Vec<&'b Block> {
        let ledger = ledger.device(self.device).filter(|_| self.other_bytes > 0);
        let is_shown = |block: &&Block| {
            (block.memory == Memory::Pinned) == (self.shown == MemoryFilter::Pinned)
                && block.born >= self.born_from
                && !self.process.is_segment(block.stack)
        };
        ledger.into_iter().flat_map(|ledger| ledger.driver_allocations()).filter(is_shown).collect()
    }

    pub fn heading(&self) -> String {
        let born =
            self.since.as_ref().map_or(String::new(), |since| format!("allocated after {since} and still "));
        let device = text::device_name(self.process, self.device);
        let all = text::size(self.usage.bytes());
        let other = text::size(self.other_bytes);
        let what = match self.shown {
            MemoryFilter::Pinned => " of pinned host memory".into(),
            _ if self.other_bytes == 0 || !self.process.has_pytorch() => String::new(),
            _ => format!(" ({other} outside PyTorch)"),
        };
        format!("{all}{what} {born}live at {} on {device}", self.at)
    }

    pub fn file_stem(&self, one_of_many: bool) -> String {
        self.at.replace(':', "-") + &file_suffix(self.process, self.device, one_of_many)
    }
}

pub fn file_suffix(process: &Process, device: Device, one_of_many: bool) -> String {
    let whose = match process.rank {
        _ if !one_of_many => String::new(),
        Some(rank) => format!("-rank{rank}"),
        None => format!("-pid{}", process.identity.pid),
    };
    if device == 0 { whose } else { format!("{whose}-cuda{device}") }
}
