//! Why something large is no finding, and why a run does not show enough.

use gpuleak_analysis::{Doubt, Reason};

use super::role;
use crate::text::{count, grouped, size};

pub fn reason(reason: Reason) -> String {
    match reason {
        Reason::Emptied { times: ..=1 } => "it rose, and was emptied again".into(),
        Reason::Emptied { times } => format!("it filled and was emptied again, {times} times"),
        Reason::LevelledOff { rises, quiet_iterations } => {
            format!(
                "it rose {}, and then stayed level for {}",
                count(rises, "time"),
                count(quiet_iterations, "iteration")
            )
        }
        Reason::Bounded { entries: 0 } => "it is still filling, but its container has a limit".into(),
        Reason::Bounded { entries } => {
            format!("it is still filling, but takes at most {} entries", grouped(entries))
        }
        Reason::Setup => "it was built once, as setup".into(),
        Reason::Preparation => "it stopped rising when its loop ended, and later work may use it".into(),
        Reason::Replacement => "it took the place of older tensors, which went as it came".into(),
        Reason::EndsWithCall => "it is one call's working memory, and went with that call".into(),
        Reason::OneGeneration => "it grows with the tokens of one generation".into(),
        Reason::OneForward => "these are the activations of one forward".into(),
        Reason::AwaitsBackward => "it is a training step's graph, whose backward was still to come".into(),
        Reason::Occasional => "it rose only a few times, at odd moments, as late setup does".into(),
        Reason::UsedByBackward => "these graphs were used and freed by the backward that followed".into(),
        Reason::LongerInputs => "only the latest is kept, and the inputs get longer".into(),
        Reason::PrivatePool => "it lies in the private pool of a CUDA graph or a MemPool".into(),
        Reason::Bursts => "a library's own thread took it in a few bursts, as for new connections".into(),
        Reason::TooSmall => "it is too small, and rose too seldom, to tell it from warm-up".into(),
        Reason::Expected(found) => format!("expected: {}", role(found)),
        Reason::InUse => "it does not grow, and the job can still read it".into(),
        Reason::Recent => "it is from just before the failure, and no earlier iteration left it".into(),
        Reason::NoPythonPath => "it does not grow, and only C++ code holds it".into(),
        Reason::HolderUnknown => "it does not grow; no scan found its holder".into(),
        Reason::CudaGraphMayRead => "no line reads it again, but a CUDA graph may".into(),
        Reason::LeftFromTraining => "it is left from the training, which needed it".into(),
        Reason::LeftFromLoop => "it is what an earlier loop's last iteration left".into(),
        Reason::UnusedButMinor => {
            "nothing reads it again, but freeing it would do little for the peak".into()
        }
        Reason::Garbage => "nothing can reach it, and gc.collect() would free it".into(),
        Reason::ReserveBesideFault => {
            "this much was reserved beyond the live peak, which fixing the finding above may change".into()
        }
        Reason::SecondDevice => "a second GPU is used on purpose".into(),
    }
}

/// A note, which says what would settle it.
pub fn doubt(doubt: Doubt) -> String {
    match doubt {
        Doubt::NoStacks => {
            "most allocations have no stack, so only steady growth from one optimizer step to the next can be seen; gpuleak trace --native gives them stacks".into()
        }
        Doubt::TooFewIterations => "no loop of 3 iterations or more was found, so growth cannot be judged; trace more iterations".into(),
        Doubt::FailedEarly { iterations } => format!(
            "the job ended with an error after {}, too early to judge growth; fix its error, and trace 8 iterations or more",
            count(iterations, "iteration")
        ),
        Doubt::Imported => "a snapshot has no holders, so those, stale tensors and cycles are unknown; they need gpuleak trace".into(),
        Doubt::Attached => "holders, stale tensors and cycles are unknown after an attach; they need gpuleak trace".into(),
        Doubt::NoScans => {
            "no holder scan ran, so holders, stale tensors and cycles are unknown; they need gpuleak trace without --no-holders, on CPython 3.10 to 3.15".into()
        }
        Doubt::ScansCutShort => "every holder scan was cut short, so some holders are unknown; a longer run gives them more time".into(),
        Doubt::ScansTooSparse { bytes } => {
            format!("no holder scan saw {} that stayed for several iterations; trace a run in which that phase is longer", size(bytes))
        }
        Doubt::UnexplainedRise { bytes } => format!(
            "live memory rose by {} more than any holder or line accounts for; trace more iterations, or compare two marks with gpuleak flamegraph --since",
            size(bytes)
        ),
        Doubt::UncertainGrowth => "memory rose, but the trace cannot show whether it is freed; the info finding says what would settle it".into(),
    }
}
