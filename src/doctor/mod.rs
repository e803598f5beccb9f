//! `gpuleak doctor`: traces two small programs, and says of each part whether it works, and if not, the fix.

mod cuda;
mod python;
pub mod self_test;
mod traced;

use std::env;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use gpuleak_analysis::Process;
use gpuleak_report::privacy::Privacy;
use gpuleak_report::text::wrapped;
use traced::traced;

use crate::output::print;
use crate::system::machine;

const TORCH_CHECK: &str = include_str!("torch_check.py");
/// Without these, no PyTorch job can be traced.
const ESSENTIAL: [&str; 5] = ["driver", "GPU", "Python", "PyTorch", "hook"];

enum Outcome {
    Works(String),
    /// What is wrong, and the fix.
    Fails(String),
    /// It needs this other part.
    Untested(&'static str),
}
use Outcome::{Fails, Untested, Works};

pub fn doctor(python: Option<PathBuf>) -> Result<ExitCode> {
    let is_in_path = |name: &&str| {
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).exists())
    };
    let python = python.unwrap_or(["python"].into_iter().find(is_in_path).unwrap_or("python3").into());
    let run = traced("cupti", &[python.as_os_str(), "-c".as_ref(), TORCH_CHECK.as_ref()], None)?;
    let of_python = python::check(&run);
    let checks: Vec<_> = cuda::check(run.said.as_ref().ok().and_then(|facts| facts.get("prefix")))?
        .into_iter()
        .chain(of_python)
        .collect();

    let mut here = Process::default();
    here.identity = machine::identity();
    let privacy = Privacy::new([&here].into_iter());
    let kernel = gpuleak_bpf::kernel_release();
    let mut text = format!("gpuleak {} on Linux {}\n", env!("CARGO_PKG_VERSION"), privacy.scrubbed(&kernel));
    for (name, outcome) in &checks {
        let (state, detail) = match outcome {
            Works(detail) => ("ok", detail.clone()),
            Fails(detail) => ("MISSING", detail.clone()),
            Untested(need) => ("untested", format!("it needs {need}")),
        };
        text += &(wrapped(&format!("{name:10}{state:9}"), &privacy.scrubbed(&detail)) + "\n");
    }
    print(&text)?;
    let can_trace =
        checks.iter().all(|(name, outcome)| matches!(outcome, Works(_)) || !ESSENTIAL.contains(name));
    Ok(if can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
