//! The checks of Python, PyTorch, the allocator hook and the holder scan.

use std::collections::BTreeMap;

use gpuleak_format::Layer;
use gpuleak_report::live_set::MemoryFilter;
use gpuleak_report::notices;

use super::Outcome::{self, Fails, Untested, Works};
use super::traced::{Traced, agreement, bytes_at_exit};

const NO_HOLDER: &str =
    "gpuleak did not find the variable that holds a test tensor; use CPython 3.10 to 3.15 with a GIL";

pub fn check(run: &Traced<BTreeMap<String, String>>) -> Vec<(&'static str, Outcome)> {
    let facts = match &run.said {
        Ok(facts) => facts,
        Err(error) => {
            return vec![
                ("Python", Fails(format!("{error}; name the job's interpreter with --python"))),
                ("PyTorch", Untested("Python")),
                ("hook", Untested("Python")),
                ("holders", Untested("Python")),
            ];
        }
    };
    let fact = |name: &str| facts.get(name).cloned().unwrap_or_default();
    let torch = match (facts.get("torch"), facts.get("error")) {
        (Some(version), None) => Works(version.clone()),
        (Some(version), Some(error)) => Fails(format!(
            "{version} cannot use a GPU ({error}); install a CUDA build that fits the driver, from \
             pytorch.org"
        )),
        (None, _) => Fails(format!(
            "{}; pip install torch, or name the job's interpreter with --python",
            fact("error")
        )),
    };
    let live = fact("live_bytes").parse().ok();
    let trace = run.trace.as_ref();
    let hook = match (live, trace.and_then(|trace| notices::blindness(&trace.process, Layer::Live))) {
        (None, _) => Untested("PyTorch"),
        (_, Some(reason)) => Fails(reason),
        (Some(live), None) => agreement(
            "gpuleak's total equals memory_allocated()",
            trace.and_then(|trace| bytes_at_exit(trace, MemoryFilter::Live)),
            live,
        ),
    };
    let holders = match trace.filter(|_| matches!(hook, Works(_))).and_then(|trace| trace.case().ok()) {
        None => Untested("the hook"),
        Some(case) if case.survey.scans.iter().any(|placed| !placed.scan.holders.is_empty()) => {
            Works("gpuleak found the variable that holds a test tensor".into())
        }
        Some(case) => Fails(case.process.notices.first().cloned().unwrap_or(NO_HOLDER.into())),
    };
    vec![
        ("Python", Works(format!("{} in {}", fact("python"), fact("prefix")))),
        ("PyTorch", torch),
        ("hook", hook),
        ("holders", holders),
    ]
}
