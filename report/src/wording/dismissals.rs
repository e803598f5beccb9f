//! Why something large is no finding, and why a run does not show enough.

use gpuleak_analysis::{Doubt, Reason};

use super::role;
use crate::text::{count, grouped, size};

pub fn reason(reason: Reason) -> String {
    let text = match reason {
        Reason::Emptied { times: ..=1 } => "it grew, and was freed again",
        Reason::Emptied { times } => &format!("it grew and was freed again, {times} times"),
        Reason::LevelledOff { rises, quiet_iterations } => &format!(
            "it grew {}, and then stayed level for {}",
            count(rises, "time"),
            count(quiet_iterations, "iteration")
        ),
        Reason::Bounded { entries: 0 } => "it is still growing, but its container has a size limit",
        Reason::Bounded { entries } => {
            &format!("it is still growing, but its container takes at most {} entries", grouped(entries))
        }
        Reason::Setup => "it was built once, as setup",
        Reason::Preparation => "it stopped growing when its loop ended, and later code may use it",
        Reason::Replacement => "it replaced older tensors, which were freed as it grew",
        Reason::EndsWithCall => "it is one call's working memory, and was freed when that call ended",
        Reason::OneGeneration => "it grows with each token while one sequence is generated",
        Reason::OneForward => "these are the activations of one forward pass",
        Reason::AwaitsBackward => {
            "it is a training step's autograd graph, whose backward pass had not run yet"
        }
        Reason::Occasional => "it grew only a few times, at irregular intervals, like lazy initialization",
        Reason::Temporary => "these are temporaries, which do not outlast their iteration",
        Reason::UsedByBackward => "the backward pass that followed used and freed these autograd graphs",
        Reason::LongerInputs => "only the latest tensor is kept; it grows because the inputs get longer",
        Reason::PrivatePool => "it is in the private pool of a CUDA graph or a MemPool",
        Reason::Bursts => {
            "a library's background thread allocated it in a few bursts, such as for new connections"
        }
        Reason::TooSmall => "it is too small, and grew too few times, to tell it from warm-up",
        Reason::Expected(found) => &format!("expected: {}", role(found)),
        Reason::InUse => "it does not grow, and the job can still read it",
        Reason::Recent => {
            "it was allocated just before memory ran out, and is not left over from an earlier iteration"
        }
        Reason::NoPythonPath => "it does not grow, and only C++ code holds it",
        Reason::HolderUnknown => "it does not grow; what holds it is unknown",
        Reason::CudaGraphMayRead => "no line reads it again, but a CUDA graph may",
        Reason::LeftFromTraining => "it is left over from training, which needed it",
        Reason::LeftFromLoop => "it is left over from the last iteration of an earlier loop",
        Reason::UnusedButMinor => "nothing reads it again, but freeing it would do little for the peak",
        Reason::Garbage => "nothing can reach it, and gc.collect() would free it",
        Reason::ReserveBesideFault => {
            "this much was reserved beyond the live peak, which fixing the finding above may change"
        }
        Reason::SecondDevice => "a second GPU is used on purpose",
    };
    text.into()
}

/// A note, which says what would settle it.
pub fn doubt(doubt: Doubt) -> String {
    let text = match doubt {
        Doubt::NoStacks => {
            "most allocations have no stack, so only steady growth from one optimizer step to the next can \
             be seen; gpuleak trace --native records native stacks for them"
        }
        Doubt::TooFewIterations => {
            "no loop of 3 iterations or more was found, so growth cannot be judged; trace more iterations"
        }
        Doubt::FailedEarly { iterations } => &format!(
            "the job ended with an error after {}, too early to judge growth; fix its error, and trace 8 \
             iterations or more",
            count(iterations, "iteration")
        ),
        Doubt::Imported => {
            "a snapshot does not say what holds each tensor, so holders, unused tensors and reference \
             cycles are unknown; they need gpuleak trace"
        }
        Doubt::Attached => {
            "gpuleak attach cannot see what holds each tensor, so holders, unused tensors and reference \
             cycles are unknown; they need gpuleak trace"
        }
        Doubt::NoScans => {
            "gpuleak did not scan for what holds each tensor, so holders, unused tensors and reference \
             cycles are unknown; they need gpuleak trace without --no-holders, on CPython 3.10 to 3.15"
        }
        Doubt::ScansCutShort => {
            "every scan for what holds the tensors was cut short, so some holders are unknown; a longer run \
             gives the scans more time"
        }
        Doubt::ScansTooSparse { bytes } => &format!(
            "{} stayed live for several iterations, but no scan for holders saw it; trace a run in which \
             that phase is longer",
            size(bytes)
        ),
        Doubt::UnexplainedRise { bytes } => &format!(
            "live memory rose by {} more than any holder or line accounts for; trace more iterations, or \
             compare two marks with gpuleak flamegraph --since",
            size(bytes)
        ),
        Doubt::UncertainGrowth => {
            "memory rose, but the trace cannot show whether it is freed; the info finding says what would \
             settle it"
        }
    };
    text.into()
}
