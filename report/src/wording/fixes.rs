//! What to change, in the words that a PyTorch user has.

use gpuleak_analysis::{Fix, HolderPath, NativeOwner, ReserveSetting};
use gpuleak_libraries::LibraryFix;

use super::holders::expression;
use crate::text::size;

const SAVE_FOR_BACKWARD: &str = "Keep tensors with ctx.save_for_backward, not as attributes of ctx.";

/// Like fixes for several holders are one sentence.
pub fn advice(fixes: &[Fix]) -> String {
    let mut sentences: Vec<(&Fix, Vec<&HolderPath>)> = Vec::new();
    for fix in fixes {
        let is_alike = |other: &Fix| match (fix, other) {
            (Fix::Library(ours, _), Fix::Library(theirs, _)) => ours == theirs,
            _ => subject(fix).is_some() && std::mem::discriminant(fix) == std::mem::discriminant(other),
        };
        match sentences.iter_mut().find(|(known, _)| is_alike(known)) {
            Some((_, subjects)) => subjects.extend(subject(fix)),
            None => sentences.push((fix, Vec::from_iter(subject(fix)))),
        }
    }
    Vec::from_iter(sentences.into_iter().map(|(fix, subjects)| sentence(fix, &names(subjects)))).join(" ")
}

fn subject(fix: &Fix) -> Option<&HolderPath> {
    match fix {
        Fix::StoreOnCpu(path)
        | Fix::CloneViews(path)
        | Fix::DropModels(path)
        | Fix::Truncate(path)
        | Fix::Detach(path)
        | Fix::LowerLimit(path)
        | Fix::Library(_, path)
        | Fix::ReleaseLibraryObject { object: path, .. }
        | Fix::ClearAttribute(path)
        | Fix::DropOptimizerState(path)
        | Fix::MoveModelToCpu(path)
        | Fix::DropOptimizer(path)
        | Fix::ClearAfterEvaluation(path)
        | Fix::DeleteFinishedTrainer(path)
        | Fix::MoveToCpuUntilNeeded(path)
        | Fix::ClearAfterTest(path) => Some(path),
        _ => None,
    }
}

fn names<'a>(paths: impl IntoIterator<Item = &'a HolderPath>) -> Vec<String> {
    let mut names = Vec::new();
    for name in paths.into_iter().map(expression) {
        if !names.contains(&name) {
            names.push(name);
        }
    }
    names
}

/// "a, b and c". The finding lists them all.
fn joined(names: &[String]) -> String {
    match names {
        [first, second, _, _, ..] => format!("{first}, {second} and the other holders"),
        [others @ .., last] if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

fn sentence(fix: &Fix, subjects: &[String]) -> String {
    let name = joined(subjects);
    let text = match fix {
        Fix::StoreOnCpu(_) => &format!(
            "Store .detach().cpu() or .item() in {name}, or clear, pop or limit the entries when you no \
             longer need their tensors."
        ),
        Fix::StoreNumbers => {
            "Keep numbers with .item(), not as tensors, if the job runs for millions of steps."
        }
        Fix::CloneViews(_) => &format!(
            "These are small views, and each keeps its whole base tensor alive: store a .clone() or .cpu() \
             of each in {name}."
        ),
        Fix::DropModels(_) => &format!(
            "Move each model to the CPU with .cpu() before it goes into {name}, and drop its optimizer; or \
             keep only its score."
        ),
        Fix::Truncate(_) => {
            &format!("Reset or truncate {name} now and then, or gather it on the CPU with .cpu().")
        }
        Fix::Detach(_) => &format!(
            "Detach what goes into {name}, with .detach() or .item(), or compute it under torch.no_grad()."
        ),
        Fix::DisableGrad => {
            "If no backward pass follows, run the model under torch.no_grad() or torch.inference_mode(); \
             model.eval() does not turn autograd off."
        }
        Fix::NoMutableDefault => {
            "A default argument is shared by all calls: default to None, and make the container inside."
        }
        Fix::UnregisterAtexit => {
            "Call atexit.unregister for each object that you no longer need, or register through a weak \
             reference."
        }
        Fix::LowerLimit(_) => &format!("Lower the limit of {name}, or store .detach().cpu() in it."),
        Fix::Library(fix, _) => &library_sentence(*fix, &name),
        Fix::ReleaseLibraryObject { class: Some(class), package, .. } => {
            let of = if package.is_empty() { String::new() } else { format!("{package}'s ") };
            &format!(
                "{name} ({of}{class}) keeps these tensors: reset it with its own methods, or make a new one \
                 now and then, or give it .detach().cpu() tensors."
            )
        }
        Fix::ReleaseLibraryObject { class: None, package, .. } => {
            let who = if package.is_empty() { "A library's call" } else { package };
            &format!(
                "{who} keeps these tensors in {name}: pass it less data at a time, or CPU tensors, or look \
                 for its own way to clear them. If this is your own package, name it with --own, so \
                 that gpuleak reports its lines."
            )
        }
        Fix::BreakCycle { link: Some(link) } => &format!(
            "Break the cycle at {link}, with a weakref or by setting it to None, or call gc.collect() after \
             each iteration."
        ),
        Fix::BreakCycle { link: None } => {
            "Call gc.collect() once the objects are no longer needed, or break the cycle with a weakref."
        }
        Fix::CollectCycle { class, package } => &format!(
            "Call gc.collect() once the {class} is no longer needed: the cycle is inside {package}, so del \
             alone does not free it."
        ),
        Fix::SaveForBackward => SAVE_FOR_BACKWARD,
        Fix::Native(owner) => native(*owner),
        Fix::Delete { variables, then_collect } => {
            let collect = if *then_collect { " and call gc.collect()" } else { "" };
            &format!(
                "After its last use, del {}{collect}, or move that work into a function of its own.",
                names(variables).join(", ")
            )
        }
        Fix::LoadOnCpu { holders } if holders.is_empty() => {
            "Load with map_location=\"cpu\": load_state_dict then copies each tensor into place."
        }
        Fix::LoadOnCpu { holders } => &format!(
            "Load with map_location=\"cpu\", or del {} after load_state_dict.",
            names(holders).join(", ")
        ),
        Fix::LeaveExceptBlock => {
            "Keep str(error), not the exception, and go on outside the except block; or call \
             traceback.clear_frames."
        }
        Fix::ClearAttribute(_) => {
            &format!("After their last use, set {name} to None, or store .cpu() tensors there.")
        }
        Fix::ClearAfterEvaluation(_) => {
            &format!("Clear {name} as soon as the validation has ended, or store .cpu() tensors in it.")
        }
        Fix::DropOptimizerState(_) => &format!(
            "When the training is over, del the optimizer, or free its state with {name}.state.clear()."
        ),
        Fix::DropEarlierModel => {
            "Before the next model is made, set the earlier one and its optimizer to None, or move it to \
             the CPU."
        }
        Fix::DropOptimizer(_) => &format!(
            "When you delete the model, del {name} too, and any learning-rate scheduler that refers to it."
        ),
        Fix::MoveModelToCpu(_) => &format!("Move {name} to the CPU with .cpu() until it is needed."),
        Fix::ClearGradients => {
            "Call optimizer.zero_grad(set_to_none=True) after the last step, before the code that ran out \
             of memory."
        }
        Fix::DisableAutocastCache => {
            "Pass cache_enabled=False to autocast, or convert the weights to half precision."
        }
        Fix::DeleteFinishedTrainer(_) => {
            &format!("Before the next Trainer starts, del {name} and call gc.collect().")
        }
        Fix::MoveToCpuUntilNeeded(_) => {
            &format!("Store .detach().cpu() in {name}, or use it and del it before the next phase starts.")
        }
        Fix::ClearAfterTest(_) => {
            &format!("Clear {name} at the end of the test, or keep .cpu() tensors in it.")
        }
        Fix::FindHolder => {
            "Find what keeps this line's tensors after their iteration, and store .detach().cpu() there; a \
             longer run under gpuleak trace may name it."
        }
        Fix::TraceLonger => "Trace for longer, until it is clear whether it levels off.",
        Fix::TraceAgain => "Trace it again, and see the notes for why events were lost.",
        Fix::RecordRequestedFrees => "Record it again with free_requested events, or use gpuleak trace.",
        Fix::RaiseMaxSize => {
            "Nothing to change if it is emptied regularly; a larger --max-size would show that."
        }
        Fix::ReuseStream => "Make one stream outside the loop, and reuse that same stream.",
        Fix::ReusePinnedBuffers => {
            "Reuse a few pinned buffers, and keep long-lived data in ordinary CPU tensors, without \
             pin_memory or non_blocking."
        }
        Fix::FreeInOwnCode => {
            "Free it before the iteration ends, on every code path, or allocate it once outside the loop."
        }
        Fix::ReleaseFromLibrary(library) => &format!(
            "Release or destroy what this line gets from {}, or make it once outside the loop.",
            library.as_deref().unwrap_or("its library")
        ),
        Fix::WaitForStream => {
            "Make the allocating stream wait for the other one with wait_stream, in place of record_stream."
        }
        Fix::LoadOnOwnDevice(own) => &format!(
            "Load with map_location=\"cpu\" or \"cuda:{own}\": without it, tensors go back to the GPU that \
             saved them."
        ),
        Fix::SetDeviceFirst { own, in_thread: true } => &format!(
            "Each thread starts on GPU 0: call torch.cuda.set_device({own}) in this one too, or name the \
             device as \"cuda:{own}\"."
        ),
        Fix::SetDeviceFirst { in_thread: false, .. } => {
            "Call torch.cuda.set_device(local_rank) before the first use of CUDA, and do not refer to any \
             other GPU."
        }
        Fix::LargestBatchFirst => "Run the largest batch first, or pad batches to a few sizes.",
        Fix::Allocator(setting) => allocator(*setting),
        Fix::Setting { .. } => "In a replay of the trace, this allocator setting helps most:",
        Fix::DelayOptimizerState => {
            "Keep the optimizer's state on the CPU until the first step, or lower the first step's peak."
        }
        Fix::FreeBeforePeak => "Free this line's tensors before the peak, or make them on the CPU.",
        Fix::NotReplayed => {
            "gpuleak's replay of the trace did not run out of memory as the job did, so whether that is \
             enough is unknown."
        }
        Fix::NothingIfExpected => "Nothing to change, if the job expects this error.",
        Fix::FixCauseFirst { kind, bytes } => {
            &format!("Fix the {} finding first: its {} filled the memory.", kind.name(), size(*bytes))
        }
        Fix::ShrinkRequest => {
            "Make this one tensor smaller: work on it in chunks, or use a smaller batch or a shorter input."
        }
        Fix::ShrinkWeights => {
            "The weights fill the memory at any batch size: load them in half precision (bfloat16), \
             quantize them, or split or offload the model."
        }
        Fix::ShrinkOptimizerState => {
            "Weights, gradients and optimizer state fill the memory at any batch size: use an optimizer \
             with less state (SGD, Adafactor, 8-bit Adam), pass it foreach=False, train fewer weights \
             (LoRA), or shard them (FSDP)."
        }
        Fix::ShrinkLogits => {
            "The logits and the loss's copies of them fill the memory: use a smaller batch with gradient \
             accumulation, or shorter sequences, or compute the loss in chunks."
        }
        Fix::ShrinkActivations => {
            "Activations fill the memory: use a smaller batch with gradient accumulation, mixed precision, \
             or activation checkpointing."
        }
        Fix::ShrinkBatch => {
            "The live tensors do not fit: use a smaller batch, work in chunks, or use half precision."
        }
    };
    text.into()
}

fn library_sentence(fix: LibraryFix, name: &str) -> String {
    let text = match fix {
        LibraryFix::FreeAccelerator => &format!(
            "An Accelerator keeps all that it has prepared: call {name}.free_memory() when a model is done."
        ),
        LibraryFix::AccumulateEvaluationOnCpu => {
            "The Trainer gathers every batch's predictions on the GPU: set eval_accumulation_steps, or pass \
             a preprocess_logits_for_metrics that keeps only what you need."
        }
        LibraryFix::StartNewKeyValueCache => {
            &format!("Start each request with a new cache in place of {name}, or crop() it.")
        }
        LibraryFix::KeepPartOfModelOutput => &format!(
            "A model's output also holds its scores, hidden states and cache: store only the field that you \
             need in {name}, with .detach().cpu()."
        ),
        LibraryFix::DeleteAdapter => {
            "Call delete_adapter(name) on the PEFT model when an adapter is done, or unload() it."
        }
        LibraryFix::ResetMetric => &format!(
            "A metric keeps every update until it is reset: call {name}.reset() after each compute(), and \
             update it with .detach() tensors."
        ),
        LibraryFix::DetachLoggedValue => {
            "Pass self.log a number or a .detach() tensor, and use the same names in every step."
        }
        LibraryFix::WritePredictionsPerBatch => {
            "Call predict with return_predictions=False and a BasePredictionWriter, or return .cpu() \
             tensors from predict_step."
        }
        LibraryFix::RemoveHook => {
            "Call handle.remove() when you no longer need the hook, or register it only once."
        }
        LibraryFix::ReuseOptimizer => &format!(
            "{name} keeps every parameter that it was given, with its state: make a new optimizer when \
             parameters are replaced, or update them in place."
        ),
        LibraryFix::ClearLruCache => &format!(
            "The lru_cache of {name} keeps its arguments, self too, and its results: remove it, cache by \
             plain values with a small maxsize, or call cache_clear()."
        ),
        LibraryFix::RepeatLoaderWithoutCycle => {
            "itertools.cycle saves every batch that it has yielded: use a generator with `while True: yield \
             from loader` in its place."
        }
        LibraryFix::AdvanceTeesTogether => {
            "itertools.tee saves what one copy has read and another has not: read them together, or del the \
             unused one."
        }
        LibraryFix::DropFinishedFuture => &format!(
            "A finished future or task keeps its result: return .cpu() tensors from it, or remove (discard, \
             pop) it from {name} when it is done."
        ),
        LibraryFix::BoundQueue => &format!(
            "Give {name} a maxsize and make sure that it is drained, or put .detach().cpu() tensors into it."
        ),
        LibraryFix::CloseGenerator => &format!(
            "A suspended generator keeps its variables: close() those in {name} that are done, or remove \
             them."
        ),
        LibraryFix::KeepErrorText => &format!(
            "An exception keeps the local variables in its traceback: store str(error) in {name}, or call \
             traceback.clear_frames on it."
        ),
        LibraryFix::LogPlainValues => {
            "A log record keeps its arguments: log .item() or str() of a tensor, and not the tensor or an \
             exception."
        }
        LibraryFix::ResetMock => &format!(
            "A mock keeps the arguments of every call: call {name}.reset_mock(), or use a plain function."
        ),
        LibraryFix::DetachFinalizer => {
            "weakref.finalize keeps its callback and arguments: make sure that those do not refer to the \
             object, or call its detach()."
        }
    };
    text.into()
}

fn native(owner: NativeOwner) -> &'static str {
    match owner {
        NativeOwner::CustomFunction => SAVE_FOR_BACKWARD,
        NativeOwner::GradientCycle => {
            "Use torch.autograd.grad for create_graph=True, or set each .grad to None after use."
        }
        NativeOwner::AutocastCache => {
            "Enter autocast inside the loop, not around it, or pass cache_enabled=False."
        }
        NativeOwner::ProcessGroup => {
            "Call wait() on each asynchronous collective, and destroy the groups that are done."
        }
        NativeOwner::Unknown | NativeOwner::Workspaces | NativeOwner::GraphOrExtension => {
            "Check what the line's call keeps in C++: remove a hook on a tensor that refers to that tensor, \
             or clear an extension's cache."
        }
    }
}

fn allocator(setting: ReserveSetting) -> &'static str {
    match setting {
        ReserveSetting::BestByReplay => {
            "Try adding expandable_segments:True to PYTORCH_CUDA_ALLOC_CONF, on PyTorch 2.1 or later."
        }
        ReserveSetting::AlreadyExpandable => {
            "expandable_segments is on already: allocate long-lived tensors first, and on one stream."
        }
        ReserveSetting::SharePool => {
            "Share one pool among the CUDA graphs with pool=, or delete the graphs and pools that are done."
        }
    }
}
