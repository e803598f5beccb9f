//! The marks of a process. The fields are the JSON format.

use anyhow::Result;
use gpuleak_analysis::MarkBook;
use gpuleak_format::{BlockState, Device, Figures, Mark, MarkKind, Snapshot};
use gpuleak_trace::Trace;
use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::Site;

/// A long job has millions, so each row is made only while it is written.
pub struct MarkList<'a> {
    trace: &'a Trace,
    /// In order.
    pub listed: Vec<&'a Mark>,
}

#[derive(Serialize)]
struct MarkReport<'a> {
    kind: MarkKind,
    index: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    name: Option<&'a str>,
    seconds: f64,
    site: Option<Site<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    requested_bytes: Option<u64>,
    devices: Vec<MarkDevice>,
}

#[derive(Serialize)]
struct MarkDevice {
    #[serde(flatten)]
    figures: Figures,
    #[serde(skip_serializing_if = "Option::is_none")]
    segments: Option<SegmentsReport>,
}

#[derive(Clone, Copy, Serialize)]
struct SegmentsReport {
    count: u64,
    bytes: u64,
    free_bytes: u64,
    largest_free_bytes: u64,
}

impl<'a> MarkList<'a> {
    pub(super) fn of(trace: &'a Trace) -> Result<Self> {
        Ok(Self { trace, listed: trace.all_marks()? })
    }

    pub fn figures(&self, mark: &Mark, device: Device) -> Figures {
        figures_at(self.trace, mark, device)
    }
}

impl Serialize for MarkList<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let devices = Vec::from_iter(self.trace.devices());
        let mut rows = serializer.serialize_seq(Some(self.listed.len()))?;
        for mark in &self.listed {
            rows.serialize_element(&MarkReport::of(self.trace, mark, &devices).map_err(S::Error::custom)?)?;
        }
        rows.end()
    }
}

/// A mark leaves out the devices that had no event yet.
fn figures_at(trace: &Trace, mark: &Mark, device: Device) -> Figures {
    mark.figures(device).unwrap_or_else(|| MarkBook::figures(&trace.process, &Default::default(), device, 0))
}

impl<'a> MarkReport<'a> {
    fn of(trace: &'a Trace, mark: &'a Mark, devices: &[Device]) -> Result<Self> {
        let stacks = &trace.process.stacks;
        let snapshot = if mark.kind.is_frequent() { None } else { trace.snapshot_at(mark)? };
        let devices = devices.iter().map(|&device| MarkDevice {
            figures: figures_at(trace, mark, device),
            segments: snapshot.as_ref().map(|snapshot| SegmentsReport::of(snapshot, device)),
        });
        Ok(Self {
            kind: mark.kind,
            index: mark.index,
            name: mark.name.as_deref(),
            seconds: mark.time_us as f64 / 1e6,
            site: stacks.site(mark.stack).map(|site| stacks.frame(site).into()),
            requested_bytes: mark.request.map(|request| request.bytes),
            devices: devices.collect(),
        })
    }
}

impl SegmentsReport {
    fn of(snapshot: &Snapshot, device: Device) -> Self {
        let free =
            || snapshot.on(device).flat_map(|segment| segment.pieces(BlockState::Free)).map(|(_, size)| size);
        Self {
            count: snapshot.on(device).count() as u64,
            bytes: snapshot.on(device).map(|segment| segment.size()).sum(),
            free_bytes: free().sum(),
            largest_free_bytes: free().max().unwrap_or(0),
        }
    }
}
