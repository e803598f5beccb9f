//! One device at one moment, as the live view and the HTML report list it.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuleak_analysis::{Basis, Case, DeviceLedger, FrameId, Holding, Ledger, Process, SiteUse};
use gpuleak_format::{BlockState, Device, Layer, Origin, StackId};
use rustc_hash::FxHashMap;

use super::live_set::LiveSet;
use super::text::{self, count, inert, size};
use super::wording;

const MOST_SITES: usize = 300;
const MOST_PARTS: usize = 8;
const MOST_FRAMES: usize = 200;

#[derive(Clone, Default)]
pub struct Site {
    pub place: String,
    /// Its file's name and its line.
    pub short_place: String,
    pub source: Option<String>,
    pub holder: Option<String>,
    pub bytes: u64,
    /// At the moment that is compared with.
    pub bytes_before: Option<u64>,
    pub blocks: u64,
    pub growth: Option<u64>,
    /// Of its oldest block.
    pub age_us: Option<u64>,
    /// That of most of its bytes, innermost first.
    pub stack: Vec<StackLine>,
    /// It is a library's frame below the largest site, and its bytes are among that one's.
    pub is_part_of_first: bool,
}

#[derive(Clone)]
pub struct StackLine {
    pub place: String,
    pub source: Option<String>,
    pub is_users: bool,
}

pub struct Segment {
    pub pieces: Vec<(u64, BlockState)>,
    pub remark: String,
    /// The site of its largest live block.
    pub pinned_by: Option<String>,
}

pub fn summary_of(segments: &[Segment]) -> String {
    let free = || {
        segments
            .iter()
            .flat_map(|segment| &segment.pieces)
            .filter(|piece| piece.1 == BlockState::Free)
            .map(|piece| piece.0)
    };
    let sum = size(free().fold(0, u64::saturating_add));
    let largest = size(free().max().unwrap_or(0));
    format!(
        "{}; {sum} free in {}, the largest {largest}",
        count(segments.len() as u64, "segment"),
        count(free().count() as u64, "piece")
    )
}

impl Segment {
    pub fn bytes(&self, wanted: impl Fn(BlockState) -> bool) -> u64 {
        self.pieces
            .iter()
            .filter(|(_, state)| wanted(*state))
            .fold(0, |sum, (size, _)| sum.saturating_add(*size))
    }
}

/// With its place and its source, and no figures.
pub fn site(process: &Process, site: Option<FrameId>, stack: Option<StackId>) -> Site {
    let frame = site.map(|site| process.stacks.frame(site));
    let named = frame.filter(|frame| frame.origin != Origin::Remark);
    let lines = stack.into_iter().flat_map(|stack| process.stacks.innermost_first(stack)).take(MOST_FRAMES);
    let line = |frame: &gpuleak_format::Frame| StackLine {
        place: text::site(Some(frame)),
        source: frame.source.as_deref().map(inert),
        is_users: frame.origin == Origin::User,
    };
    Site {
        place: text::site(frame),
        short_place: named.map_or(text::site(frame), |frame| {
            text::file_and_line(frame.file.rsplit('/').next().unwrap_or_default(), frame.line)
        }),
        source: frame.and_then(|frame| frame.source.as_deref()).map(inert),
        stack: lines.map(line).collect(),
        ..Site::default()
    }
}

/// The largest first. Beside `before`, those that changed most, with those that are gone.
pub fn sites(
    case: Case,
    ledger: &Ledger,
    live_set: &LiveSet,
    before: Option<&LiveSet>,
    growth: impl Fn(Option<FrameId>) -> Option<u64>,
) -> Vec<Site> {
    let process = case.process;
    let stacks = &case.process.stacks;
    let holders = holders_by_site(case.holdings_near(ledger, live_set.device));
    let mut typical =
        Vec::from_iter(before.into_iter().chain([live_set]).flat_map(|live_set| live_set.usage.stacks()));
    typical.sort_unstable_by_key(|&(stack, bytes)| (bytes, stack));
    let typical: FxHashMap<_, _> =
        typical.into_iter().map(|(stack, _)| (stacks.site(stack), stack)).collect();
    let mut births: FxHashMap<_, u64> = FxHashMap::default();
    for on_device in ledger.device(live_set.device).into_iter() {
        for block in on_device
            .blocks()
            .chain(on_device.driver_allocations().filter(|block| !process.is_segment(block.stack)))
        {
            let oldest = births.entry(stacks.site(block.stack)).or_insert(u64::MAX);
            *oldest = block.born_us.min(*oldest);
        }
    }
    // Bytes now, blocks now, and bytes before.
    let mut figures: BTreeMap<_, _> = live_set
        .usage
        .sites(stacks)
        .into_iter()
        .map(|found| (found.site, (found.bytes, found.blocks, 0)))
        .collect();
    for earlier in before.iter().flat_map(|before| before.usage.sites(stacks)) {
        figures.entry(earlier.site).or_default().2 = earlier.bytes;
    }
    let mut figures = Vec::from_iter(figures);
    figures.sort_by_key(|(_, (bytes, _, before))| Reverse(bytes.abs_diff(*before)));
    let row = |(id, (bytes, blocks, bytes_before))| Site {
        holder: holders.get(&id).map(|holder| inert(holder)),
        bytes,
        bytes_before: before.map(|_| bytes_before),
        blocks,
        growth: growth(id),
        age_us: births.get(&id).map(|born_us| ledger.time_us().saturating_sub(*born_us)),
        ..site(process, id, typical.get(&id).copied())
    };
    let mut rows = Vec::from_iter(figures.into_iter().take(MOST_SITES).map(row));
    if before.is_none() {
        let after_first = rows.len().min(1);
        rows.splice(after_first..after_first, below_dominant_site(process, live_set));
    }
    rows
}

/// Under a Trainer one line has nearly everything, and the library's frames below it tell its bytes apart.
fn below_dominant_site(process: &Process, live_set: &LiveSet) -> Vec<Site> {
    let stacks = &process.stacks;
    let Some((top, below)) = live_set.usage.below_dominant_site(stacks) else { return Vec::new() };
    let row = |found: SiteUse| {
        let is_its_own = |(stack, _): &(StackId, u64)| {
            stacks.site(*stack) == Some(top) && stacks.library_site(*stack).or(Some(top)) == found.site
        };
        let typical = live_set.usage.stacks().filter(is_its_own).max_by_key(|&(stack, bytes)| (bytes, stack));
        let plain = site(process, found.site, typical.map(|(stack, _)| stack));
        Site {
            place: format!("↳ {}", plain.place),
            short_place: format!("↳ {}", plain.short_place),
            bytes: found.bytes,
            blocks: found.blocks,
            is_part_of_first: true,
            ..plain
        }
    };
    below.into_iter().take(MOST_PARTS).map(row).collect()
}

/// What holds most of each site's blocks. `holdings` has the largest first.
fn holders_by_site(holdings: Vec<Holding>) -> FxHashMap<Option<FrameId>, String> {
    let mut largest: FxHashMap<_, (String, u64, bool)> = FxHashMap::default();
    for holding in holdings {
        let Some(holder) = wording::holding(&holding) else { continue };
        let (first, bytes, has_rival) =
            largest.entry(holding.site).or_insert((holder.clone(), holding.bytes, false));
        *has_rival |= *first != holder && holding.bytes > *bytes / 10;
    }
    let text = |(holder, _, has_rival): (String, u64, bool)| {
        if has_rival { holder + ", and others" } else { holder }
    };
    largest.into_iter().map(|(site, found)| (site, text(found))).collect()
}

/// Those with most free memory first, and how they are known if that is not from the allocator.
pub fn segments(case: Case, ledger: &Ledger, device: Device) -> (Vec<Segment>, Option<String>) {
    let (found, basis) = case.survey.segments_in(case.process, ledger, device);
    let note = match basis {
        _ if !case.process.sees(Layer::Live) || case.process.pools_make_blocks() => {
            return (Vec::new(), Some("Only PyTorch's native allocator has segments.".into()));
        }
        Basis::Partial => {
            return (
                Vec::new(),
                Some("The segments are unknown here. They are recorded at marks other than steps.".into()),
            );
        }
        Basis::Derived => {
            Some("Inferred from the live blocks, so a block that waits for a stream shows as free.".into())
        }
        Basis::Recorded => None,
    };
    let mut segments: Vec<_> =
        found.iter().map(|segment| describe(case.process, ledger.device(device), segment)).collect();
    segments.sort_by_cached_key(|segment| {
        Reverse((segment.bytes(|state| state == BlockState::Free), segment.bytes(|_| true)))
    });
    (segments, note)
}

fn describe(process: &Process, ledger: Option<&DeviceLedger>, segment: &gpuleak_format::Segment) -> Segment {
    let runs = segment.blocks.chunk_by(|one, next| one.1 == next.1);
    let largest = segment.pieces(BlockState::Live).max_by_key(|(_, size)| *size);
    let traits = [
        (segment.is_private(), ", private pool"),
        (segment.stream != 0, ", side stream"),
        (segment.expandable, ", expandable"),
    ];
    let traits: String = traits.into_iter().filter_map(|(holds, name)| holds.then_some(name)).collect();
    Segment {
        pieces: runs
            .map(|run| (run.iter().fold(0, |sum: u64, (size, _)| sum.saturating_add(*size)), run[0].1))
            .collect(),
        remark: format!("{}{traits}", count(segment.pieces(BlockState::Live).count() as u64, "block")),
        pinned_by: largest.map(|(address, bytes)| {
            let site = ledger.and_then(|ledger| process.stacks.site(ledger.block_at(address)?.stack));
            format!("{} from {}", size(bytes), text::site(site.map(|site| process.stacks.frame(site))))
        }),
    }
}
