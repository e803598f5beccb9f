//! The checks of the driver, the GPU, CUPTI, NVML and eBPF.

use std::env;

use anyhow::Result;
use gpuleak_format::Layer;
use gpuleak_report::live_set::MemoryFilter;
use gpuleak_report::notices;
use gpuleak_report::text::size;

use super::Outcome::{self, Fails, Untested, Works};
use super::self_test::{Facts, KEPT_BYTES};
use super::traced::{Traced, agreement, bytes_at_exit, traced};

const NO_CALLS: &str = "it reported no driver calls; set GPULEAK_CUPTI to the path of a libcupti.so that is \
    no newer than the driver, and run no other profiler";

pub fn check(prefix: Option<&String>) -> Result<Vec<(&'static str, Outcome)>> {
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
        run.trace
            .as_ref()
            .map_or(Some(NO_CALLS.into()), |trace| notices::blindness(&trace.process, Layer::Driver))
    };
    let other_bytes = |run: &Traced<Facts>| bytes_at_exit(run.trace.as_ref()?, MemoryFilter::Other);
    let cupti = if has_gpu {
        blindness(&by_cupti).map_or(Works("it reports driver calls".into()), Fails)
    } else {
        Untested("a GPU")
    };
    let by_probes = gpuleak_bpf::check_privilege().map(|()| has_gpu.then(|| self_test("ebpf")));
    let (ebpf, by_probes) = match by_probes {
        Err(error) => (Fails(format!("only attach and --backend ebpf need it: {error:#}")), None),
        Ok(None) => (Works("gpuleak has the privileges that it needs".into()), None),
        Ok(Some(run)) => run.map(|run| {
            (agreement("the eBPF probes saw the test allocation", other_bytes(&run), KEPT_BYTES), Some(run))
        })?,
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
        agreement("gpuleak saw the test allocation", other_bytes(run), KEPT_BYTES)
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
