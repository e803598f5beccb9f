//! One sentence for each piece of evidence.

use gpuleak_analysis::{Evidence, Finding, ModuleName, Phase, Scatter, Uncertainty};
use gpuleak_format::{Memory, Unused};

use super::tensor;
use crate::ranks::listed;
use crate::text::{count, grouped, size};

pub fn evidence(evidence: &Evidence, finding: &Finding) -> String {
    let text = match evidence {
        Evidence::Rose { rises, iterations } => {
            &format!("It reached a new high in {} of {}.", grouped(*rises), count(*iterations, "iteration"))
        }
        Evidence::DriverRose { call, rises, iterations } => {
            let call = call.as_deref().unwrap_or("The driver");
            let by =
                finding.library.as_ref().map_or(String::new(), |library| format!(", called by {library},"));
            let memory = if finding.memory == Some(Memory::Pinned) { "pinned host memory" } else { "memory" };
            &format!(
                "{call}{by} left more {memory} allocated in {} of {}.",
                grouped(*rises),
                count(*iterations, "iteration")
            )
        }
        Evidence::Enlarged => "Each time, one tensor is replaced by a longer one.",
        Evidence::CountsCalls { function, line: None } => {
            &format!("Each call of {function}() is one iteration.")
        }
        Evidence::CountsCalls { function, line: Some(line) } => {
            &format!("Each call of {function}() that reaches line {line} is one iteration.")
        }
        Evidence::FillsCard { capacity_bytes, iterations } => &format!(
            "At this rate the card's {} will be full within another {}.",
            size(*capacity_bytes),
            count(*iterations, "iteration")
        ),
        Evidence::LimitExceedsCard { entries, bytes } => &format!(
            "Its container is limited to {} entries, but those would take {}, which does not fit on the \
             card.",
            grouped(*entries),
            size(*bytes)
        ),
        Evidence::HolderNeedsTrace => "What holds it is unknown; finding that out needs gpuleak trace.",
        Evidence::HolderNotSeen => {
            "What holds it is unknown: gpuleak's scans of Python objects saw too few of these blocks."
        }
        Evidence::Uncertain(why) => uncertainty(*why),
        Evidence::OnlyScalars => "Each block is as small as that of a scalar tensor.",
        Evidence::EndsWithCall => {
            "It builds up during one call and is freed when the call returns, but it sets the job's peak."
        }
        Evidence::GraphsWithoutBackward => {
            "The autograd graphs of several iterations were alive at once, and no backward pass used them."
        }
        Evidence::GraphOutlivedIteration => {
            "The autograd graph outlived its iteration, and no backward pass freed it."
        }
        Evidence::GraphNeverUsed { is_eval: true } => {
            "The model is in eval mode but autograd is on, so it saves activations for a backward pass."
        }
        Evidence::GraphNeverUsed { is_eval: false } => {
            "Autograd is on and saves activations, but no backward pass followed when this line ran before."
        }
        Evidence::WaitedForCollector => {
            "Nothing can reach it, but a reference cycle keeps it alive until Python's garbage collector \
             runs."
        }
        Evidence::Unused(Unused::DeadVariable) => match finding.holders.len() {
            1 => "The only variable that holds it is never read again.",
            _ => "None of the variables that hold it is read again.",
        },
        Evidence::Unused(Unused::DeadAttribute) => {
            "An earlier phase of the job left it in an attribute, and the script never reads that value \
             again."
        }
        Evidence::Unused(Unused::Traceback) => {
            "Only the traceback of an exception that was already caught holds it."
        }
        Evidence::Unused(Unused::Atexit) => "Only something registered with atexit holds it.",
        Evidence::Unused(Unused::FinishedTrainer) => {
            "Only a Trainer that has finished holds it, while another runs."
        }
        Evidence::GradientsAlreadyApplied => {
            "The optimizer has already applied these gradients, and the code that ran out of memory does \
             not need them."
        }
        Evidence::EarlierModel => {
            "The same line built this model earlier, and ran out of memory while building the next one."
        }
        Evidence::OptimizerWithoutModel => {
            "Only an optimizer holds these weights and their state, and it never steps again."
        }
        Evidence::ModelUnusedUntilLater => {
            "Nothing uses this model until after the code that ran out of memory."
        }
        Evidence::Gathered { blocks } => {
            &format!("The line that ran out of memory had put {blocks} tensors there.")
        }
        Evidence::TrainingIsOver => {
            "The training loop has ended, and the code that ran out of memory needs no optimizer state."
        }
        Evidence::CastsOfEveryWeight => {
            "Autocast caches a lower-precision copy of each weight until its with block ends. No variable \
             holds these copies."
        }
        Evidence::SeparatePools { pools, largest_bytes } => &format!(
            "{pools} CUDA graphs or pools each keep their own free memory, where one shared pool would need \
             about {}.",
            size(*largest_bytes)
        ),
        Evidence::LeftFromEvaluation => {
            "These are a validation loop's outputs, and they stay while the training goes on."
        }
        Evidence::UnusedUntilLater => {
            "These are an earlier loop's outputs, which nothing reads until the running loop has ended."
        }
        Evidence::RepeatsLiveState => {
            "It came from a checkpoint, and duplicates state that is already live: the names and shapes are \
             the same."
        }
        Evidence::StayedForSteps(steps) => {
            &format!("It stayed allocated like this for at least {}.", count(*steps, "optimizer step"))
        }
        Evidence::StayedForIterations(iterations) => {
            &format!("It stayed allocated like this for at least {}.", count(*iterations, "iteration"))
        }
        Evidence::LiveAtFailure => "It was still there when memory ran out.",
        Evidence::AlsoInCycle => "It is also part of a reference cycle.",
        Evidence::SurvivedTest => "The test made it, and it was still live after the test's teardown.",
        Evidence::WorkspacePerStream { streams } => &format!(
            "PyTorch keeps a cuBLAS workspace for each stream, and {} have multiplied matrices.",
            count(*streams, "stream")
        ),
        Evidence::ReserveAboveLive { reserved_bytes, live_bytes } => &format!(
            "PyTorch reserved {}, although no more than {} was ever live: its cached blocks did not fit \
             later requests.",
            size(*reserved_bytes),
            size(*live_bytes)
        ),
        Evidence::LoadSetPeak { peak_bytes, loaded_bytes, otherwise_bytes } => &format!(
            "The peak of {} came while {} of a checkpoint were on the GPU; the rest of the job needs {}.",
            size(*peak_bytes),
            size(*loaded_bytes),
            size(*otherwise_bytes)
        ),
        Evidence::PeakAboveSameFloor => {
            "The peak is higher than in the good run, but the memory that stays live between peaks is not."
        }
        Evidence::WaitedForStream { blocks } => &format!(
            "{} had been freed, but could not be reused until another stream caught up.",
            count(*blocks, "block")
        ),
        Evidence::OnWrongDevice { own, allocations } => &format!(
            "The process works on cuda:{own}, but put {} on cuda:{} in {}. Its CUDA context there costs \
             memory too.",
            size(finding.bytes),
            finding.device,
            count(*allocations, "allocation")
        ),
        Evidence::NoRoom { requested_bytes, live_bytes } => {
            let live = live_bytes.map_or(String::new(), |live| format!(", with {} live", size(live)));
            &format!("There was no room for {}{live}.", size(*requested_bytes))
        }
        Evidence::NoFreePiece { requested_bytes, free_bytes, scatter: why } => &format!(
            "There was no room for {} although {} were reserved and free: {}.",
            size(*requested_bytes),
            size(*free_bytes),
            scatter(*why)
        ),
        Evidence::FailedIn { phase, is_in_loss, module } => &failed_in(*phase, *is_in_loss, module.as_ref()),
        Evidence::StateNeeds { bytes, limit_bytes } => {
            let limit = limit_bytes.map(|limit| {
                format!(", and only {} of the card is available to PyTorch", size_with_mib(limit))
            });
            &format!(
                "Weights, gradients and optimizer state need {} at any batch size{}.",
                size_with_mib(*bytes),
                limit.unwrap_or_default()
            )
        }
        Evidence::RequestLike(like) => {
            &format!("The request is as large as a live tensor of {}.", tensor(like))
        }
        Evidence::LiveParts { weights_bytes, training_state_bytes, other_bytes } => &format!(
            "Weights took {}, gradients and optimizer state {}, and activations and the rest {}.",
            size(*weights_bytes),
            size(*training_state_bytes),
            size(*other_bytes)
        ),
        Evidence::Survived { failures } => {
            &format!("The job went on after {}.", count(*failures, "out-of-memory error"))
        }
        Evidence::OnlyInRanks { ranks, rank_count } => {
            &format!("Of {rank_count} ranks, it is only in {}.", listed(ranks))
        }
        Evidence::WorstRank { rank, median_bytes } => &format!(
            "These figures are for rank {rank}; the median of the ranks with this finding is {}.",
            size(*median_bytes)
        ),
    };
    text.into()
}

fn uncertainty(uncertainty: Uncertainty) -> &'static str {
    match uncertainty {
        Uncertainty::ReplacesEarlierBlocks => {
            "Older blocks were freed at the same rate, so this may be a full queue."
        }
        Uncertainty::EmptiedInThinnedPart => {
            "It was freed in a part of the trace that was thinned out to stay under --max-size."
        }
        Uncertainty::FreesMayBeLost => {
            "The trace is missing events, so it may have been freed without gpuleak seeing it."
        }
        Uncertainty::MayHaveWaitedForStream => {
            "It was freed later, and may only have waited for another stream."
        }
        Uncertainty::PinnedCache => "It is PyTorch's cache of pinned memory, which pinned tensors fill.",
    }
}

fn scatter(scatter: Scatter) -> String {
    match scatter {
        Scatter::SmallPieces { largest_bytes } => {
            format!("the largest contiguous piece was {}", size(largest_bytes))
        }
        Scatter::PrivatePools => "most of it belongs to the private pools of CUDA graphs or MemPools".into(),
        Scatter::OtherStream => "the large pieces belong to another stream or pool".into(),
    }
}

fn failed_in(phase: Phase, is_in_loss: bool, module: Option<&ModuleName>) -> String {
    let module = module.map(|module| format!(", in {}", super::module(module)));
    format!("It failed in {}{}.", super::phase(phase, is_in_loss), module.unwrap_or_default())
}

/// "1.27 GiB (1,297 MiB)", as `nvidia-smi` counts in MiB.
fn size_with_mib(bytes: u64) -> String {
    match size(bytes) {
        text if text.ends_with("GiB") => format!("{text} ({} MiB)", grouped(bytes >> 20)),
        text => text,
    }
}
