//! What the page's script draws for one device. Each mark has only the stacks that changed since the last.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuleak_analysis::{Case, Ledger, Usage};
use gpuleak_format::{Device, Mark, MarkKind, Origin};
use gpuleak_trace::{Moment, NamedPosition, Trace};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};

use crate::flame::{FlameTree, MOST_STACKS};
use crate::live_set::{LiveSet, MemoryFilter};
use crate::{inventory, text};

/// The steps that are shown are chosen among this many.
const MOST_NAMED_MARKS: usize = 50_000;
const MOST_MARKS: usize = 20_000;
/// Marks times live blocks.
const MOST_WORK: usize = 200_000_000;
/// Moments that have holders and segments too.
const MOST_DETAILED: usize = 48;
const MOST_SITES: usize = 20;
const MOST_SEGMENTS: usize = 60;
const MOST_PIECES: usize = 200;

struct Stop {
    place: NamedPosition,
    time_us: Option<u64>,
    is_frequent: bool,
}

/// Each node as its caller and the number of its label, as many nodes share a label.
fn labels_and_nodes(tree: &FlameTree) -> (Vec<(&str, bool)>, Vec<[usize; 2]>) {
    let mut labels = Vec::new();
    let mut numbers = FxHashMap::default();
    let mut nodes = Vec::new();
    for node in tree.nodes_below_root() {
        let label = (node.label.as_str(), node.origin == Origin::User);
        let number = *numbers.entry(label).or_insert_with(|| {
            labels.push(label);
            labels.len() - 1
        });
        nodes.push([node.caller, number]);
    }
    (labels, nodes)
}

/// At most `most` of them, evenly spaced, with the last.
fn spaced<T>(items: Vec<T>, most: usize) -> impl Iterator<Item = T> {
    let stride = items.len().div_ceil(most.max(1)).max(1);
    items.into_iter().rev().step_by(stride).rev()
}

/// It opens at the fatal failure, or else at the peak.
pub fn of(trace: &Trace, device: Device, failed: bool, most_bytes: usize) -> Result<Value> {
    let marks = trace.all_marks()?;
    let whole = marks.iter().filter(|mark| trace.is_whole_at(mark.position));
    let (frequent, coarse): (Vec<&Mark>, Vec<&Mark>) = whole.partition(|mark| mark.kind.is_frequent());
    let all: Vec<_> = spaced(frequent, MOST_NAMED_MARKS)
        .chain(coarse)
        .map(|mark| Stop {
            place: NamedPosition { name: text::mark_name(mark), position: mark.position },
            time_us: Some(mark.time_us),
            is_frequent: mark.kind.is_frequent(),
        })
        .collect();
    let ends = [Moment::peak_with_others(trace, device)?, Moment::End.find(trace, device)?]
        .map(|place| Stop { place, time_us: None, is_frequent: false });
    let failure = trace.marks_of(MarkKind::Oom).next_back().filter(|_| failed).map(ToString::to_string);
    let first = failure.unwrap_or("peak".into());

    let at_peak = trace.ledger_at(ends[0].place.position)?;
    let usage = Usage::of(at_peak.device(device), &trace.process, None);
    let has_one_site = usage.below_dominant_site(&trace.process.stacks).is_some();
    let blocks = trace.last.block_count().max(at_peak.block_count());
    let mut most = MOST_MARKS.min(MOST_WORK / blocks.max(1));
    let mut most_detailed = MOST_DETAILED.min(most_bytes / 30_000);
    loop {
        let (frequent, coarse): (Vec<_>, Vec<_>) = all.iter().partition(|stop| stop.is_frequent);
        let coarse = Vec::from_iter(spaced(coarse, most / 2));
        let frequent = Vec::from_iter(spaced(frequent, most.saturating_sub(coarse.len())));
        let opening = all.iter().filter(|stop| stop.place.name == first);
        let detailed = spaced(coarse.clone(), most_detailed * 2 / 3)
            .chain(spaced(frequent.clone(), most_detailed / 3))
            .chain(&ends)
            .chain(opening.clone());
        let detailed: BTreeSet<_> = detailed.map(|stop| stop.place.position).collect();
        let mut stops: Vec<_> = frequent.into_iter().chain(coarse).chain(opening).chain(&ends).collect();
        stops.sort_by_key(|stop| (stop.place.position, stop.time_us.unwrap_or(u64::MAX)));
        stops.dedup_by_key(|stop| &stop.place.name);

        let mut data = describe(trace, device, &stops, &detailed)?;
        let excess = data.to_string().len() as f64 / most_bytes as f64;
        if excess <= 1.0 || most <= 2 {
            data["hasOneSite"] = has_one_site.into();
            data["first"] = first.into();
            data["leftOut"] = (marks.len() + ends.len()).saturating_sub(stops.len()).into();
            return Ok(data);
        }
        most = (stops.len() as f64 / excess * 0.7) as usize;
        most_detailed = most_detailed * 2 / 3;
    }
}

fn describe(trace: &Trace, device: Device, stops: &[&Stop], detailed: &BTreeSet<u64>) -> Result<Value> {
    let case = trace.case()?;
    // The script folds library frames, if asked to.
    let mut tree = FlameTree::new(false);
    let mut previous = FxHashMap::default();
    let mut moments = Vec::new();
    trace.visit(&Vec::from_iter(stops.iter().map(|stop| stop.place.position)), |ledger| {
        let stop = stops[moments.len()];
        let live_set =
            LiveSet::in_ledger(case.process, ledger, device, stop.place.clone(), None, MemoryFilter::All);
        let bytes = tree.own_bytes(&live_set, MOST_STACKS);
        let gone = previous.keys().filter(|node| !bytes.contains_key(node)).map(|node| (*node, 0));
        let changed = bytes
            .iter()
            .filter(|(node, size)| previous.get(*node) != Some(*size))
            .map(|(node, size)| (*node, *size));
        let changes: Vec<_> = gone.chain(changed).flat_map(|(node, size)| [node as u64, size]).collect();
        let details = detailed.contains(&ledger.position()).then(|| details(case, ledger, &live_set));
        moments.push(json!([
            stop.place.name,
            stop.time_us.unwrap_or(ledger.time_us()),
            changes,
            details,
            ledger.position()
        ]));
        previous = bytes;
    })?;
    let (labels, nodes) = labels_and_nodes(&tree);
    let title = format!("{}, {}", text::process_name(case.process), text::device_name(case.process, device));
    Ok(json!({"title": title, "labels": labels, "nodes": nodes, "moments": moments}))
}

fn details(case: Case, ledger: &Ledger, live_set: &LiveSet) -> Value {
    let sites = inventory::sites(case, ledger, live_set, None, |_| None).into_iter().take(MOST_SITES);
    let (segments, note) = inventory::segments(case, ledger, live_set.device);
    let drawn = segments.iter().filter(|segment| segment.pieces.len() <= MOST_PIECES).take(MOST_SEGMENTS);
    json!({
        "sites": Vec::from_iter(sites.map(|site| json!([site.bytes, site.blocks, site.place, site.source, site.holder.or(site.is_part_of_first.then(String::new))]))),
        "segments": Vec::from_iter(drawn.map(|segment| json!([segment.pieces, segment.remark, segment.pinned_by]))),
        "summary": (!segments.is_empty()).then(|| inventory::summary_of(&segments)),
        "count": segments.len(),
        "note": note,
    })
}
