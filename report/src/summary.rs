//! The sentences and rows about a process that the text, the Markdown, the HTML and the live view share.

use gpuleak_analysis::Process;
use gpuleak_format::Ending;
use nix::sys::signal::Signal;

use super::model::{DeviceReport, ProcessReport, Report};
use super::text::{self, count, size, size_or_unknown};

/// Of more processes than this, half as many are described, and the others get a line each.
const DETAILED_PROCESSES: usize = 4;

/// Those to describe and the others. Where not all can be, those with the worst findings come first.
pub fn by_interest<'a, 'b>(
    report: &'b Report<'a>,
) -> (Vec<&'b ProcessReport<'a>>, Vec<&'b ProcessReport<'a>>) {
    let mut processes = Vec::from_iter(&report.processes);
    if processes.len() <= DETAILED_PROCESSES {
        return (processes, Vec::new());
    }
    processes
        .sort_by_cached_key(|found| (report.worst_finding_in(found.process), found.process.lost_events == 0));
    let others = processes.split_off(DETAILED_PROCESSES / 2);
    (processes, others)
}

pub fn ending(process: &Process) -> String {
    match process.ending {
        _ if process.is_imported => "read".into(),
        Some(Ending::Status(status)) => format!("ended with status {status}"),
        Some(Ending::Signal(number)) => {
            format!(
                "killed by {}",
                Signal::try_from(number).map_or(format!("signal {number}"), |signal| signal.to_string())
            )
        }
        Some(Ending::Gone) => "ended".into(),
        Some(Ending::Outlived) => "still running when the job ended".into(),
        Some(Ending::Detached) => "left running".into(),
        Some(Ending::Tracked { raised }) => {
            format!("tracked to {}", if raised { "an exception" } else { "the end of the block" })
        }
        None => "end not recorded".into(),
    }
}

pub fn status(report: &ProcessReport) -> String {
    let process = report.process;
    let ending = ending(report.process);
    if process.is_imported {
        return format!("{}: {}", text::process_name(process), count(report.events, "event"));
    }
    let faults = match (process.lost_events, process.ledger_mismatches) {
        (0, 0) => "none lost".into(),
        (lost, mismatches) => {
            format!("{} lost, live total corrected {}", text::grouped(lost), count(mismatches, "time"))
        }
    };
    format!("{}: {ending}; {}, {faults}", text::process_name(process), count(report.events, "event"))
}

const UNMAPPED: &str =
    "the job unmaps memory that PyTorch still counts as live or cached, as vLLM's sleep mode does";

/// Where the figure in `nvidia-smi` comes from.
pub fn sum(process: &Process, device: &DeviceReport) -> Vec<String> {
    let sum = device.memory;
    let [live, cached, other, rest, used] =
        [sum.live_bytes, sum.cached_bytes, sum.other_driver_bytes, sum.unattributed_bytes, sum.used_bytes]
            .map(size_or_unknown);
    let when = if sum.used_bytes.is_some() { ", nvidia-smi's figure at its highest" } else { "" };
    let unmapped = match sum.unmapped_bytes {
        0 => String::new(),
        bytes => format!(" - unmapped {}", size(bytes)),
    };
    let mut lines = vec![format!(
        "live {live} + cached {cached}{unmapped} + other {other} + unattributed {rest} = used {used}{when}"
    )];
    if process.unmaps_segments {
        lines.push(UNMAPPED.into());
    }
    if sum.used_bytes.is_none() {
        let reason = process.unmeasured.as_deref().unwrap_or("NVML gave no reading while the process ran");
        lines.push(format!("used is unknown: {reason}"));
    }
    if let Some(managed @ 1..) = sum.managed_bytes {
        lines.push(format!(
            "{} of managed memory count as unattributed while they are on the device",
            size(managed)
        ));
    }
    if let Some(imported @ 1..) = device.imported {
        lines.push(format!(
            "it has mapped {}, which other processes own",
            count(imported as u64, "allocation")
        ));
    }
    lines
}

/// "torch 2.11.0, gpuleak 0.1.0".
pub fn versions(process: &Process) -> String {
    let packages = process.packages.values().map(|package| format!("{} {}", package.name, package.version));
    Vec::from_iter(packages.chain([format!("gpuleak {}", process.identity.gpuleak)])).join(", ")
}
