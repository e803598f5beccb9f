//! What a replay shows: changes to the job, how far a run gets, and why an answer is an estimate.

use gpuleak_analysis::allocator::{AllocatorSettings, SettingError};
use gpuleak_analysis::what_if::{
    Batch, Completion, Inexactness, JobChange, LayerNames, Measure, PeakEffect, Reach,
};
use gpuleak_analysis::{Evidence, Finding, Kind, Process};
use gpuleak_format::Memory;

use crate::text::{self, count, inert, size};

/// For a shell.
pub fn setting_line(settings: &AllocatorSettings) -> String {
    let text = inert(&settings.text());
    format!("export PYTORCH_CUDA_ALLOC_CONF={}", shlex::try_quote(&text).map_or(text.clone(), Into::into))
}

/// Of the options that are new beside `recorded`.
pub fn setting_caveats(settings: &AllocatorSettings, recorded: &AllocatorSettings) -> Vec<&'static str> {
    let all = [
        (
            !recorded.text().is_empty() && !settings.acts_like(recorded),
            "The job already sets this environment variable. If the script itself sets it, change it there.",
        ),
        (
            settings.is_expandable && !recorded.is_expandable,
            "With expandable segments, sending CUDA tensors to another process can fail in a container or before \
             Linux 5.6, and so can a library that uses CUDA IPC itself, such as vLLM.",
        ),
        (
            settings.has_max_split() && !recorded.has_max_split(),
            "With max_split_size_mb, PyTorch calls cudaMalloc and cudaFree more often, which can slow each \
             step.",
        ),
        (
            settings.has_divisions() && !recorded.has_divisions(),
            "With roundup_power2_divisions, every tensor gets a larger block, so the live figures rise.",
        ),
        (
            settings.has_garbage_threshold() && !recorded.has_garbage_threshold(),
            "garbage_collection_threshold does nothing unless the job sets a memory fraction below 1.",
        ),
    ];
    all.into_iter().filter_map(|(applies, caveat)| applies.then_some(caveat)).collect()
}

pub fn setting_error(error: &SettingError) -> String {
    match error {
        SettingError::Unknown { name, similar: Some(similar) } => {
            format!("PyTorch's allocator has no option {}; did you mean {similar}?", inert(name))
        }
        SettingError::Unknown { name, similar: None } => {
            let known = Vec::from_iter(AllocatorSettings::option_names()).join(", ");
            format!("PyTorch's allocator has no option {}; it has {known}", inert(name))
        }
        SettingError::NoValue(name) => format!("{name} needs a value: {}", values_of(name)),
        SettingError::BadValue { name, value } => {
            format!("{name} cannot be {}; it takes {}", inert(value), values_of(name))
        }
        SettingError::NotInRelease { name, first, release } => {
            format!("{name} needs PyTorch {first} or later, and the job ran on {release}")
        }
        SettingError::OtherBackend => {
            "only the native backend can be replayed, and not cudaMallocAsync".into()
        }
    }
}

fn values_of(option: &str) -> &'static str {
    match option {
        "max_split_size_mb" | "max_non_split_rounding_mb" => {
            "a whole number of MiB, no less than a large segment's 20, such as 128"
        }
        "large_segment_size_mb" => "a whole number of MiB above 10, such as 32",
        "garbage_collection_threshold" => "a number between 0 and 1, such as 0.8",
        "per_process_memory_fraction" => "a number above 0 and up to 1, such as 0.8",
        "roundup_power2_divisions" => "a power of two such as 4, or a list such as [256:1,512:2,>:8]",
        "backend" => "native",
        "expandable_segments" => "True or False",
        _ => "see PyTorch's notes on CUDA memory",
    }
}

/// A sentence without its full stop.
pub fn job_change(change: &JobChange, process: &Process) -> String {
    match change {
        JobChange::Setting(_) => "Change the allocator's setting".into(),
        JobChange::FixFinding { kind: Kind::Fragmentation, .. } => {
            "Share one pool among the CUDA graphs with pool=, or delete the graphs and pools that are done"
                .into()
        }
        JobChange::FixFinding { kind, site } => {
            let site = text::site(site.map(|site| process.stacks.frame(site)));
            format!("Fix the {} finding at {site}", kind.name())
        }
        JobChange::NoGrad => "Use torch.no_grad() for forward passes that have no backward pass".into(),
        JobChange::FusedOptimizer => "Pass fused=True to the optimizer".into(),
        JobChange::Batch(batch) => batch_change(*batch),
        JobChange::Chunks(chunks) => {
            format!("Work on the tensor that failed in {chunks} chunks, one at a time")
        }
        JobChange::Checkpointing(LayerNames { class, patterns, count }) => {
            let place = if patterns == &["*"] { "the model".into() } else { patterns.join(", ") };
            inert(&format!("Use activation checkpointing on each of the {count} {class} modules in {place}"))
        }
        JobChange::ChunkedLoss(chunks) => {
            format!(
                "Compute the output layer and the loss in chunks ({chunks}), each under \
                 torch.utils.checkpoint"
            )
        }
        JobChange::EightBitOptimizer => "Use an 8-bit optimizer, such as bitsandbytes' AdamW8bit".into(),
        JobChange::Bfloat16 => "Convert the model and its inputs to bfloat16".into(),
        JobChange::ShardedOptimizer { ranks } => {
            format!("Shard the optimizer's state over {ranks} GPUs, with DDP and ZeroRedundancyOptimizer")
        }
    }
}

fn batch_change(Batch { size, recorded_size, is_counted }: Batch) -> String {
    let kind = if size < recorded_size { "smaller" } else { "larger" };
    match is_counted {
        true => format!("Use a {kind} batch, of at most {size} in place of {recorded_size}"),
        false => format!(
            "Use a {kind} batch, of at most {}% of the current size",
            size.saturating_mul(100) / recorded_size
        ),
    }
}

pub fn reach(reach: Reach) -> &'static str {
    match reach {
        Reach::Fits => "fits",
        Reach::PastFailure => "gets past this allocation",
        Reach::FailsLater => "fails later",
        Reach::Fails => "fails",
        Reach::Unknown => "unknown",
    }
}

/// A clause that follows "because".
pub fn inexactness(reason: Inexactness) -> String {
    let text = match reason {
        Inexactness::NotReproduced => "the replay did not reproduce the job's reserved memory",
        Inexactness::DeferredFrees => "blocks waited for other streams, for a time that is not recorded",
        Inexactness::Thinned => "old events were thinned out of the trace to stay under --max-size",
        Inexactness::Attached => "gpuleak was attached in mid-run, so the cache's earlier state is unknown",
        Inexactness::StartsInMidRun => "the snapshot's history starts in mid-run",
        Inexactness::LostEvents => "events were lost",
        Inexactness::CutShort => "the trace stops before the job did",
        Inexactness::Abridged { skipped_events } => &format!(
            "the run is long, and {} between its start, peak and end were skipped",
            count(skipped_events, "event")
        ),
        Inexactness::NoRequestedSizes => {
            "the trace has only the rounded sizes of blocks, and not the requested ones"
        }
        Inexactness::InferredEmpties => {
            "memory went back to the driver for no recorded reason, which gpuleak assumes was empty_cache()"
        }
        Inexactness::SurvivedFailures => {
            "the job went on after a failed allocation, and with more memory it would have behaved \
             differently"
        }
        Inexactness::Completed(Completion::EarlierIteration { sizes_vary: true }) => {
            "the rest of the failed iteration is modelled on an earlier one with other tensor sizes, and a \
             later batch can be larger still"
        }
        Inexactness::Completed(Completion::EarlierIteration { sizes_vary: false }) => {
            "the rest of the failed iteration is modelled on the one before it"
        }
        Inexactness::Completed(Completion::StateToCome) => {
            "the rest of the failed step is modelled on the gradients and optimizer state that it had yet \
             to allocate"
        }
        Inexactness::Completed(Completion::Unknown) => {
            "the trace ends at the failure, and what the job would have needed after it is at most partly \
             known"
        }
        Inexactness::FindingLeftOut => {
            "gpuleak has to infer when the memory would be freed once the finding is fixed"
        }
    };
    text.into()
}

pub fn peak_effect(finding: &Finding) -> Option<String> {
    let Some(PeakEffect { measure, before_bytes, after_bytes, past_failure }) = finding.peak_effect else {
        return effect_without_replay(finding);
    };
    let peak = match measure {
        Measure::Live if past_failure => "the peak that the job needs",
        Measure::Live => "the peak",
        Measure::Reserved => "the peak of reserved memory",
        Measure::WithOutside => "the process's peak",
    };
    let before = size(before_bytes);
    let after = size(after_bytes);
    let subject = if finding.sufficient_fixes.is_some() { "The first change" } else { "Fixing it" };
    let effect = match after_bytes < before_bytes && after != before {
        true => format!("{subject} lowers {peak} from {before} to about {after}."),
        false if finding.sufficient_fixes.is_some() => {
            format!("{subject} only reduces fragmentation: {peak} stays at {before}.")
        }
        false => {
            format!(
                "{subject} leaves {peak} at {before}: the job reaches that peak even without this memory."
            )
        }
    };
    Some(match finding.inexactness.first() {
        Some(&reason) => format!("{effect} That is an estimate, because {}.", inexactness(reason)),
        None => effect,
    })
}

fn effect_without_replay(finding: &Finding) -> Option<String> {
    let bytes = size(finding.bytes);
    Some(match finding.kind {
        _ if finding.sufficient_fixes.is_some() => "No change that was tried lowers the peak enough.".into(),
        _ if finding.is_failure() => "The failed allocation does not count towards the peak.".into(),
        _ if finding.memory == Some(Memory::Pinned) => {
            "It is on the host, so fixing it leaves the GPU's peak as it is.".into()
        }
        _ if finding.evidence.contains(&Evidence::SurvivedTest) => {
            format!("Fixing it lowers every later test's peak by {bytes}.")
        }
        Kind::PeakShift => format!("Fixing it lowers the peak by up to {bytes}."),
        Kind::DeferredFree => {
            format!("Fixing it leaves the live peak as it is, and lowers reserved memory by about {bytes}.")
        }
        Kind::Fragmentation => {
            format!("Fixing it leaves the live peak as it is, and lowers reserved memory by up to {bytes}.")
        }
        _ => return None,
    })
}
