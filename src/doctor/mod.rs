//! `gpuleak doctor`: traces two small programs, and says of each part whether it works, and if not, the cure.

pub mod self_test;

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::{env, fs};

use anyhow::{Context, Result};
use gpuleak_analysis::Process;
use gpuleak_format::Layer;
use self_test::{Facts, KEPT_BYTES};
use serde::de::DeserializeOwned;

use crate::commands::print;
use crate::moment::Moment;
use crate::trace::Trace;
use crate::view::privacy::Privacy;
use crate::view::scene::{Scene, Shown};
use crate::view::text::size;

const TORCH_CHECK: &str = include_str!("torch_check.py");
/// Without these, no PyTorch job can be traced.
const ESSENTIAL: [&str; 5] = ["driver", "GPU", "Python", "PyTorch", "hook"];

enum Outcome {
    Works(String),
    /// What is wrong, and the cure.
    Fails(String),
    /// It needs this other part.
    Untested(&'static str),
}
use Outcome::{Fails, Untested, Works};

struct Traced<T> {
    said: Result<T, String>,
    trace: Option<Trace>,
}

fn traced<T: DeserializeOwned>(
    backend: &str,
    command: &[&OsStr],
    prefix: Option<&String>,
) -> Result<Traced<T>> {
    let folder = tempfile::tempdir().context("cannot make a temporary folder; set TMPDIR")?;
    let mut gpuleak = Command::new(env::current_exe()?);
    gpuleak
        .args(["trace", "--backend", backend, "-o"])
        .arg(folder.path())
        .arg("--")
        .args(command)
        .stdin(Stdio::null());
    // The job's CUPTI is the one in its environment.
    let output = gpuleak.envs(prefix.map(|prefix| ("VIRTUAL_ENV", prefix))).output()?;
    let last_line = |bytes: &[u8]| {
        String::from_utf8_lossy(bytes)
            .lines()
            .last()
            .unwrap_or_default()
            .trim_start_matches("gpuleak: ")
            .to_owned()
    };
    Ok(Traced {
        said: serde_json::from_str(&last_line(&output.stdout))
            .map_err(|_| format!("{} ({})", last_line(&output.stderr), output.status)),
        trace: Trace::open_all(&[folder.path().into()]).ok().and_then(|mut traces| traces.pop()),
    })
}

fn bytes_at_exit(trace: &Trace, shown: Shown) -> Option<u64> {
    Some(
        Scene::in_trace(trace, *trace.devices().first()?, Moment::last_of(trace), None, shown)
            .ok()?
            .usage
            .bytes(),
    )
}

fn agreement(what: &str, seen: Option<u64>, expected: u64) -> Outcome {
    match seen {
        Some(seen) if seen == expected => Works(format!("{what}: {}", size(seen))),
        seen => Fails(format!(
            "gpuleak saw {} bytes where there were {expected}; please report this",
            seen.unwrap_or(0)
        )),
    }
}

fn check_python(run: &Traced<BTreeMap<String, String>>) -> Vec<(&'static str, Outcome)> {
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
            "{version} cannot use a GPU ({error}); install a CUDA build that fits the driver, from pytorch.org"
        )),
        (None, _) => Fails(format!(
            "{}; pip install torch, or name the job's interpreter with --python",
            fact("error")
        )),
    };
    let (live, trace) = (fact("live_bytes").parse().ok(), run.trace.as_ref());
    let hook = match (live, trace.and_then(|trace| trace.process.blindness(Layer::Live))) {
        (None, _) => Untested("PyTorch"),
        (_, Some(reason)) => Fails(reason),
        (Some(live), None) => agreement(
            "the ledger equals memory_allocated()",
            trace.and_then(|trace| bytes_at_exit(trace, Shown::Live)),
            live,
        ),
    };
    let holders = match trace.filter(|_| matches!(hook, Works(_))).and_then(|trace| trace.case().ok()) {
        None => Untested("the hook"),
        Some(case) if case.survey.sightings.iter().any(|sighting| !sighting.scan.holders.is_empty()) => {
            Works("a scan found the tensor's variable".into())
        }
        Some(case) => Fails(
            case.process
                .notices
                .first()
                .cloned()
                .unwrap_or("no scan found it; use CPython 3.10 to 3.15 with a GIL".into()),
        ),
    };
    vec![
        ("Python", Works(format!("{} in {}", fact("python"), fact("prefix")))),
        ("PyTorch", torch),
        ("hook", hook),
        ("holders", holders),
    ]
}

fn check_cuda(prefix: Option<&String>) -> Result<Vec<(&'static str, Outcome)>> {
    let program = env::current_exe()?;
    let self_test = |backend| traced::<Facts>(backend, &[program.as_os_str(), "self-test".as_ref()], prefix);
    let by_cupti = self_test("cupti")?;
    let driver = match by_cupti.said.as_ref().map(|facts| facts.cuda_version) {
        Ok(Some(version)) => Works(format!("for CUDA {}.{}", version / 1000, version % 1000 / 10)),
        Ok(None) => Fails(
            "libcuda.so.1 was not found; install NVIDIA's driver, and give a container --gpus all".into(),
        ),
        Err(error) => Fails(format!("the self-test failed: {error}; check that nvidia-smi works")),
    };
    let gpu = match &by_cupti.said {
        Ok(Facts { error: Some(error), .. }) => {
            Fails(format!("{error}; check nvidia-smi and CUDA_VISIBLE_DEVICES"))
        }
        Ok(Facts { cuda_version: Some(_), devices, .. }) => {
            let names =
                devices.chunk_by(|one, next| one == next).map(|same| format!("{} × {}", same.len(), same[0]));
            let is_simulated =
                by_cupti.trace.as_ref().is_some_and(|trace| trace.process.simulated() == Some(true));
            Works(names.collect::<Vec<_>>().join(", ") + if is_simulated { " (simulated)" } else { "" })
        }
        _ => Untested("the driver"),
    };
    let has_gpu = matches!(gpu, Works(_));
    let blindness = |run: &Traced<Facts>| {
        run.trace.as_ref().map_or(Some("it gave no calls; set GPULEAK_CUPTI to the path of a libcupti.so that is no newer than the driver, and run no other profiler".into()), |trace| trace.process.blindness(Layer::Driver))
    };
    let other_bytes = |run: &Traced<Facts>| bytes_at_exit(run.trace.as_ref()?, Shown::Other);
    let cupti = if has_gpu {
        blindness(&by_cupti).map_or(Works("it reports driver calls".into()), Fails)
    } else {
        Untested("a GPU")
    };
    let by_probes = gpuleak_bpf::check_privilege().map(|()| has_gpu.then(|| self_test("ebpf")));
    let (ebpf, by_probes) = match by_probes {
        Err(error) => (Fails(format!("only attach and --backend ebpf need it: {error:#}")), None),
        Ok(None) => (Works("gpuleak has the privilege".into()), None),
        Ok(Some(run)) => {
            run.map(|run| (agreement("uprobes saw what was kept", other_bytes(&run), KEPT_BYTES), Some(run)))?
        }
    };
    let best = if matches!(cupti, Works(_)) { Some(&by_cupti) } else { by_probes.as_ref() };
    let nvml = match best.and_then(|run| run.trace.as_ref()).map(|trace| &trace.process) {
        None => Untested("driver calls"),
        Some(process) => match process.sums.values().find_map(|sum| sum.used_bytes) {
            Some(used) => Works(format!("the self-test used {}", size(used))),
            None => Fails(
                process
                    .unmeasured
                    .clone()
                    .unwrap_or("it gave no reading; check that nvidia-smi works".into()),
            ),
        },
    };
    let result = best.map_or(Untested("driver calls"), |run| {
        agreement("gpuleak saw what was kept", other_bytes(run), KEPT_BYTES)
    });
    Ok(vec![
        ("driver", driver),
        ("GPU", gpu),
        ("CUPTI", cupti),
        ("NVML", nvml),
        ("eBPF", ebpf),
        ("self-test", result),
    ])
}

pub fn doctor(python: Option<PathBuf>) -> Result<ExitCode> {
    let is_in_path = |name: &&str| {
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).any(|folder| folder.join(name).exists())
    };
    let python = python.unwrap_or(["python"].into_iter().find(is_in_path).unwrap_or("python3").into());
    let run = traced("cupti", &[python.as_os_str(), "-c".as_ref(), TORCH_CHECK.as_ref()], None)?;
    let of_python = check_python(&run);
    let checks: Vec<_> = check_cuda(run.said.as_ref().ok().and_then(|facts| facts.get("prefix")))?
        .into_iter()
        .chain(of_python)
        .collect();

    let mut here = Process::default();
    here.identity.home = env::home_dir().unwrap_or_default().to_string_lossy().into();
    here.identity.host = nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into();
    let (privacy, kernel) = (
        Privacy::new([&here].into_iter()),
        fs::read_to_string(Path::new("/proc/sys/kernel/osrelease")).unwrap_or_default(),
    );
    let mut text =
        format!("gpuleak {} on Linux {}\n", env!("CARGO_PKG_VERSION"), privacy.scrubbed(kernel.trim()));
    for (name, outcome) in &checks {
        let (state, detail) = match outcome {
            Works(detail) => ("ok", detail.clone()),
            Fails(detail) => ("MISSING", detail.clone()),
            Untested(need) => ("untested", format!("it needs {need}")),
        };
        let (first, rest) = (format!("{name:10}{state:9}"), " ".repeat(19));
        let options =
            textwrap::Options::new(100).initial_indent(&first).subsequent_indent(&rest).break_words(false);
        text += &(textwrap::fill(
            &privacy.scrubbed(&detail),
            options.word_splitter(textwrap::WordSplitter::NoHyphenation),
        ) + "\n");
    }
    print(&text)?;
    let can_trace =
        checks.iter().all(|(name, outcome)| matches!(outcome, Works(_)) || !ESSENTIAL.contains(name));
    Ok(if can_trace { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
