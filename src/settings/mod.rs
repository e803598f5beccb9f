//! The user's last word on whose code is theirs and which findings count: the flags, and `pyproject.toml`.

mod project;

use std::env;

use anyhow::{Result, ensure};
use gpuleak_format::Origin;
use gpuleak_format::wire::OWN_VARIABLE;
use gpuleak_libraries::ownership::is_in_package;
use gpuleak_report::ignore::{Pattern, Patterns};
use gpuleak_trace::Trace;

pub struct Settings {
    pub own: Vec<String>,
    pub ignore: Patterns,
    own_from_flags: Vec<String>,
}

impl Settings {
    /// The flags add to the file. A gpuleak inside a traced job also takes the outer one's packages.
    pub fn load(own: &[String], ignore: &[Pattern]) -> Result<Self> {
        let project = project::nearest()?;
        let outer = env::var(OWN_VARIABLE).unwrap_or_default();
        let inherited = outer.split(',').filter_map(|name| package_name(name).ok());
        let settings = Self {
            own: own.iter().cloned().chain(project.own).chain(inherited).collect(),
            ignore: Patterns { from_flags: ignore.into(), from_file: project.ignore },
            own_from_flags: own.into(),
        };
        gpuleak_trace::own_in_snapshots(&settings.own);
        Ok(settings)
    }

    /// One for each `--own` that no frame was in.
    pub fn notices(&self, traces: &[Trace]) -> Vec<String> {
        let has_frame_in = |trace: &Trace, package: &str| {
            let stacks = &trace.process.stacks;
            let mut frames = (0..stacks.count()).filter_map(|stack| stacks.innermost_frame(stack as _));
            frames.any(|frame| frame.origin == Origin::User && is_in_package(&frame.path, package))
        };
        let is_unseen = |package: &&String| !traces.iter().any(|trace| has_frame_in(trace, package));
        let notice = |package| {
            format!(
                "--own {package} matched no code that allocated GPU memory; give the package's name as the \
                 job imports it"
            )
        };
        self.own_from_flags.iter().filter(is_unseen).map(notice).collect()
    }
}

/// A dotted name. A shell's completion gives `server/` and `serve.py`, which are taken too.
pub fn package_name(text: &str) -> Result<String> {
    let text = text.trim().trim_start_matches("./");
    let name = text.strip_suffix(".py").unwrap_or(text).trim_end_matches('/');
    let is_name = |part: &str| {
        !part.is_empty() && part.chars().all(|letter| letter.is_alphanumeric() || "_-".contains(letter))
    };
    ensure!(
        name.split('.').all(is_name),
        "{text:?} is not a package's name; give one name as it is imported, such as my_package or \
         company.vision"
    );
    Ok(name.into())
}
