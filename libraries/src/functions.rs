//! Libraries' functions that say what a stack is doing.

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// A call of an `nn.Module`.
    Forward,
    Backward,
    /// Moving or converting a module's tensors.
    Move,
    /// Reading a checkpoint.
    Load,
    /// An optimizer's step, or the loading of its state.
    Optimizer,
    /// The part of those that makes the optimizer's state.
    OptimizerState,
    Loss,
    /// One generation, token by token.
    Generation,
    /// A trainer's validation or test loop.
    Evaluation,
    CustomFunction,
    Collective,
    /// Any thread but the main one.
    Thread,
    /// An event loop or a greenlet, whose tasks interleave as threads do.
    Task,
    /// A web or RPC framework, which calls the user's function for each request.
    Server,
}

/// The start of a file's short name, a function or any, and what it does.
const FUNCTIONS: &[(&str, Option<&str>, Activity)] = &[
    ("torch/nn/modules/module.py", Some("_call_impl"), Activity::Forward),
    ("torch/nn/modules/module.py", Some("_apply"), Activity::Move),
    ("torch/autograd/__init__.py", Some("backward"), Activity::Backward),
    ("torch/autograd/__init__.py", Some("grad"), Activity::Backward),
    ("torch/autograd/function.py", None, Activity::CustomFunction),
    ("torch/serialization.py", Some("load"), Activity::Load),
    ("safetensors/torch.py", Some("load_file"), Activity::Load),
    ("torch/optim/", Some("_init_group"), Activity::OptimizerState),
    ("torch/optim/", Some("load_state_dict"), Activity::OptimizerState),
    ("torch/optim/", None, Activity::Optimizer),
    ("torch/nn/functional.py", Some("cross_entropy"), Activity::Loss),
    ("torch/nn/modules/loss.py", None, Activity::Loss),
    ("transformers/loss/", None, Activity::Loss),
    ("transformers/generation/", Some("generate"), Activity::Generation),
    ("lightning/pytorch/loops/evaluation_loop.py", None, Activity::Evaluation),
    ("pytorch_lightning/loops/evaluation_loop.py", None, Activity::Evaluation),
    ("transformers/trainer.py", Some("evaluation_loop"), Activity::Evaluation),
    ("torch/distributed/", None, Activity::Collective),
    ("threading.py", Some("_bootstrap"), Activity::Thread),
    ("asyncio/", None, Activity::Task),
    ("uvloop/", None, Activity::Task),
    ("trio/", None, Activity::Task),
    ("gevent/", None, Activity::Task),
    ("http/server.py", None, Activity::Server),
    ("starlette/", None, Activity::Server),
    ("fastapi/", None, Activity::Server),
    ("flask/", None, Activity::Server),
    ("django/", None, Activity::Server),
    ("aiohttp/", None, Activity::Server),
    ("tornado/", None, Activity::Server),
    ("grpc/", None, Activity::Server),
];

/// Library functions that only pass a call on.
const WRAPPERS: [&str; 17] = [
    "_call_impl",
    "_wrapped_call_impl",
    "__call__",
    "__torch_function__",
    "handle_torch_function",
    "_engine_run_backward",
    "_call_with_frames_removed",
    "_use_grad",
    "_fn",
    "inner",
    "decorate_context",
    "decorate_autocast",
    "_decorator",
    "decorator",
    "_call_and_handle_interrupt",
    "_call_strategy_hook",
    "_call_lightning_module_hook",
];

/// In the names of native frames.
pub const ALLOCATOR_LIBRARY: &str = "libc10_cuda";
pub const PINNED_CACHE_CLASS: &str = "CachingHostAllocator";
/// The driver and its runtime.
pub const DRIVER_LIBRARIES: &str = "libcuda";

/// The file in which cuDNN makes the state of its dropout, once.
pub const CUDNN_DROPOUT_STATE: &str = "torch/nn/modules/rnn.py";
/// The attribute in which pytest keeps a fixture's value.
pub const FIXTURE_RESULT: &str = "cached_result";

/// cuBLAS's, before Hopper and from it on, and cuBLASLt's. PyTorch keeps one for each thread and stream.
pub const WORKSPACE_SIZES: [u64; 3] = [8_519_680, 32 << 20, 1 << 20];

impl Activity {
    pub fn of(file: &str, function: &str) -> Option<Self> {
        let matches = |(start, name, _): &&(&str, Option<&str>, Self)| {
            file.starts_with(start) && name.is_none_or(|name| name == function)
        };
        FUNCTIONS.iter().find(matches).map(|(_, _, activity)| *activity)
    }
}

/// For a line of the user's. A decorator's inner function passes on whatever arguments it was given. One with fixed
/// arguments is known only by the names that people give such a function.
pub fn is_decorator(function: &str, source: &str) -> bool {
    let mut arguments = source.split(['(', ',']).skip(1).map(str::trim_start);
    let unpacks_positional =
        arguments.any(|argument| argument.starts_with('*') && !argument.starts_with("**"));
    let passes_all_on = unpacks_positional && arguments.any(|argument| argument.starts_with("**"));
    passes_all_on || ["wrap", "inner", "decorat"].iter().any(|part| function.contains(part))
}

/// For a library's function.
pub fn is_wrapper(function: &str) -> bool {
    WRAPPERS.contains(&function) || function.contains("wrap")
}
