//! What was live on one device at one moment: the subject of a flamegraph.

use anyhow::{Result, ensure};
use gpuleak_analysis::{Process, Usage};
use gpuleak_format::Device;

use super::text;
use crate::moment::Moment;
use crate::trace::Trace;

pub struct Scene<'a> {
    pub process: &'a Process,
    pub device: Device,
    pub at: String,
    pub since: Option<String>,
    pub usage: Usage,
}

impl<'a> Scene<'a> {
    pub fn in_trace(trace: &'a Trace, device: Device, at: Moment, since: Option<Moment>) -> Result<Self> {
        let at = at.find(trace, device)?;
        let since = since.map(|since| since.find(trace, device)).transpose()?;
        if let Some(since) = &since {
            ensure!(since.position <= at.position, "--since {} comes after --at {}", since.name, at.name);
        }
        let ledger = trace.ledger_at(at.position)?;
        let usage = Usage::of(ledger.device(device), since.as_ref().map(|since| since.position));
        Ok(Self { process: &trace.process, device, at: at.name, since: since.map(|since| since.name), usage })
    }

    pub fn heading(&self) -> String {
        let born =
            self.since.as_ref().map_or(String::new(), |since| format!("born after {since} and still "));
        let device = text::device_name(self.process, self.device);
        format!("{} {born}live at {} on {device}", text::size(self.usage.bytes()), self.at)
    }

    pub fn file_stem(&self, one_of_many: bool) -> String {
        let process = match self.process.rank {
            _ if !one_of_many => String::new(),
            Some(rank) => format!("-rank{rank}"),
            None => format!("-pid{}", self.process.identity.pid),
        };
        let device = if self.device == 0 { String::new() } else { format!("-cuda{}", self.device) };
        format!("{}{process}{device}", self.at.replace(':', "-"))
    }
}
