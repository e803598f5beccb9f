//! One sentence for each piece of evidence.

use gpuleak_analysis::{Evidence, Finding, ModuleName, Phase, Scatter, Uncertainty};
use gpuleak_format::{Memory, Unused};

use super::tensor;
use crate::ranks::listed;
use crate::text::{count, grouped, size};

pub fn evidence(evidence: &Evidence, finding: &Finding) -> String {
    match evidence {
        Evidence::Rose { rises, iterations } => {
            format!("It reached a new high in {} of {}.", grouped(*rises), count(*iterations, "iteration"))
        }
        Evidence::DriverRose { call, rises, iterations } => {
            let call = call.as_deref().unwrap_or("The driver");
            let by =
                finding.library.as_ref().map_or(String::new(), |library| format!(", called by {library},"));
            let memory = if finding.memory == Some(Memory::Pinned) { "pinned host memory" } else { "memory" };
            format!(
                "{call}{by} left more {memory} in {} of {}.",
                grouped(*rises),
                count(*iterations, "iteration")
            )
        }
        Evidence::Enlarged => "Each time, one tensor is replaced by a longer one.".into(),
        Evidence::FillsCard { capacity_bytes, iterations } => {
            format!(
                "At this rate the card's {} are full within {} more.",
                size(*capacity_bytes),
                count(*iterations, "iteration")
            )
        }
        Evidence::LimitExceedsCard { entries, bytes } => {
            format!(
                "Its limit of {} entries would take {}, which does not fit on the card.",
                grouped(*entries),
                size(*bytes)
            )
        }
        Evidence::HolderNeedsTrace => "What holds it is unknown: holders need gpuleak trace.".into(),
        Evidence::HolderNotSeen => "No holder scan saw enough of these blocks to name a holder.".into(),
        Evidence::Uncertain(why) => uncertainty(*why).into(),
        Evidence::OnlyScalars => "Each block is as small as a scalar's.".into(),
        Evidence::EndsWithCall => {
            "It piles up through one call and goes when that returns, but it sets the job's peak.".into()
        }
        Evidence::GraphsWithoutBackward => {
            "The graphs of several iterations stayed together, and no backward used them.".into()
        }
        Evidence::GraphOutlivedIteration => {
            "The graph outlived its iteration, and no backward freed it.".into()
        }
        Evidence::GraphNeverUsed { is_eval: true } => {
            "The model is in eval mode but autograd is on, so it saves activations for a backward.".into()
        }
        Evidence::GraphNeverUsed { is_eval: false } => {
            "Autograd is on and saves activations, but no backward followed this line's earlier calls.".into()
        }
        Evidence::WaitedForCollector => {
            "Nothing can reach it, and it waited for Python's cyclic collector.".into()
        }
        Evidence::Unused(Unused::DeadVariable) => match finding.holders.len() {
            1 => "No line that can still run reads its only holder.".into(),
            _ => "No line that can still run reads any of its holders.".into(),
        },
        Evidence::Unused(Unused::DeadAttribute) => {
            "An earlier phase left it in an attribute, and no function of the script that can still run reads what is there now.".into()
        }
        Evidence::Unused(Unused::Traceback) => {
            "Only the frames of an exception that was already caught hold it.".into()
        }
        Evidence::Unused(Unused::Atexit) => "Only an atexit entry holds it.".into(),
        Evidence::Unused(Unused::FinishedTrainer) => {
            "Only a Trainer that has finished holds it, while another runs.".into()
        }
        Evidence::GradientsAlreadyApplied => "The optimizer has stepped with these gradients, and the work that failed needs none.".into(),
        Evidence::EarlierModel => "The same call made this model before, and failed while making the next.".into(),
        Evidence::OptimizerWithoutModel => "Only an optimizer holds these weights and their state, and it never steps again.".into(),
        Evidence::ModelUnusedUntilLater => "Nothing reads this model until the work that failed has ended.".into(),
        Evidence::Gathered { blocks } => format!("The line that failed had put {blocks} tensors there."),
        Evidence::TrainingIsOver => "The training loop has ended, and the work that failed needs no optimizer state.".into(),
        Evidence::CastsOfEveryWeight => "Under autocast, a cast of each weight stays until the with block ends, and no variable holds these.".into(),
        Evidence::SeparatePools { pools, largest_bytes } => {
            format!("{pools} CUDA graphs or pools each keep their own free memory, where one shared pool would need about {}.", size(*largest_bytes))
        }
        Evidence::LeftFromEvaluation => "These are a validation loop's outputs, and they stay while the training goes on.".into(),
        Evidence::UnusedUntilLater => {
            "These are an earlier loop's outputs, which nothing reads until the running loop has ended."
                .into()
        }
        Evidence::RepeatsLiveState => {
            "It came from a checkpoint, and repeats live state name for name and shape for shape.".into()
        }
        Evidence::StayedForSteps(steps) => {
            format!("It stayed so for at least {}.", count(*steps, "optimizer step"))
        }
        Evidence::StayedForIterations(iterations) => {
            format!("It stayed so for at least {}.", count(*iterations, "iteration"))
        }
        Evidence::LiveAtFailure => "It was still there when memory ran out.".into(),
        Evidence::AlsoInCycle => "It is also part of a reference cycle.".into(),
        Evidence::SurvivedTest => "The test made it, and it was still live after the test's teardown.".into(),
        Evidence::WorkspacePerStream { streams } => {
            format!(
                "PyTorch keeps a cuBLAS workspace for each stream, and {} have multiplied matrices.",
                count(*streams, "stream")
            )
        }
        Evidence::ReserveAboveLive { reserved_bytes, live_bytes } => format!(
            "PyTorch reserved {}, although no more than {} was ever live: its cached blocks did not fit later requests.",
            size(*reserved_bytes),
            size(*live_bytes)
        ),
        Evidence::LoadSetPeak { peak_bytes, loaded_bytes, otherwise_bytes } => format!(
            "The peak of {} came while {} of a checkpoint were on the GPU; the rest of the job needs {}.",
            size(*peak_bytes),
            size(*loaded_bytes),
            size(*otherwise_bytes)
        ),
        Evidence::PeakAboveSameFloor => {
            "The peak is higher than the good run's, and what stays live between peaks is not.".into()
        }
        Evidence::WaitedForStream { blocks } => {
            format!("{} had been freed, and waited at once for another stream.", count(*blocks, "block"))
        }
        Evidence::Strayed { own, allocations } => format!(
            "The process works on cuda:{own}, but put {} on cuda:{} in {}. Its CUDA context there costs memory too.",
            size(finding.bytes),
            finding.device,
            count(*allocations, "allocation")
        ),
        Evidence::NoRoom { requested_bytes, live_bytes } => {
            let live = live_bytes.map_or(String::new(), |live| format!(", with {} live", size(live)));
            format!("There was no room for {}{live}.", size(*requested_bytes))
        }
        Evidence::NoPiece { requested_bytes, free_bytes, scatter: why } => format!(
            "There was no room for {} although {} were reserved and free: {}.",
            size(*requested_bytes),
            size(*free_bytes),
            scatter(*why)
        ),
        Evidence::FailedIn { phase, is_in_loss, module } => failed_in(*phase, *is_in_loss, module.as_ref()),
        Evidence::StateNeeds { bytes, limit_bytes } => {
            let limit = limit_bytes.map(|limit| format!(", and PyTorch could have {} of the card", size_with_mib(limit)));
            format!("Weights, gradients and optimizer state need {} whatever the batch{}.", size_with_mib(*bytes), limit.unwrap_or_default())
        }
        Evidence::RequestLike(like) => {
            format!("The request is as large as a live tensor of {}.", tensor(like))
        }
        Evidence::LiveParts { weights_bytes, training_state_bytes, other_bytes } => format!(
            "Weights took {}, gradients and optimizer state {}, and activations and the rest {}.",
            size(*weights_bytes),
            size(*training_state_bytes),
            size(*other_bytes)
        ),
        Evidence::Survived { failures } => format!("The job survived {}.", count(*failures, "such error")),
        Evidence::OnlyInRanks { ranks, rank_count } => {
            format!("Of {rank_count} ranks, it is only in {}.", listed(ranks))
        }
        Evidence::WorstRank { rank, median_bytes } => {
            format!(
                "These figures are rank {rank}'s; the median of those that have it is {}.",
                size(*median_bytes)
            )
        }
    }
}

fn uncertainty(uncertainty: Uncertainty) -> &'static str {
    match uncertainty {
        Uncertainty::ReplacesEarlierBlocks => {
            "Older blocks were freed at the same rate, so this may be a full queue."
        }
        Uncertainty::EmptiedInThinnedPart => "It was emptied in the part of the trace that was thinned out.",
        Uncertainty::FreesMayBeLost => "Its frees may lie in a gap of the trace.",
        Uncertainty::MayHaveWaitedForStream => {
            "It was freed later, and may only have waited for another stream."
        }
        Uncertainty::PinnedCache => "It is PyTorch's cache of pinned memory, which pinned tensors fill.",
    }
}

fn scatter(scatter: Scatter) -> String {
    match scatter {
        Scatter::SmallPieces { largest_bytes } => format!("the largest piece was {}", size(largest_bytes)),
        Scatter::PrivatePools => "most of it belongs to private pools".into(),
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
