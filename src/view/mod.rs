//! Everything that a person reads. Text from the traced program passes through [`text::inert`].

pub mod bulletin;
pub mod diff;
pub mod findings;
pub mod flamegraph;
pub mod folded;
pub mod markdown;
pub mod notices;
pub mod report;
pub mod scene;
pub mod terminal;
pub mod text;
mod verdict;

use std::io::Write;

/// One line on standard error.
pub fn say(line: impl AsRef<str>) {
    show(&format!("gpuleak: {}\n", text::inert(line.as_ref())));
}

/// In one write, so that the job's own output does not land in the middle. Failing is no reason to stop.
pub fn show(text: &str) {
    let _ = std::io::stderr().write_all(text.as_bytes());
}
