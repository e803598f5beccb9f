//! Libraries' classes that keep tensors, and what each library offers against that.

/// What a library offers to make one of its objects let go. `gpuleak-report` has the words for each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum LibraryFix {
    FreeAccelerator,
    AccumulateEvaluationOnCpu,
    StartNewKeyValueCache,
    KeepPartOfModelOutput,
    DeleteAdapter,
    ResetMetric,
    DetachLoggedValue,
    WritePredictionsPerBatch,
    RemoveHook,
    ReuseOptimizer,
    ClearLruCache,
    RepeatLoaderWithoutCycle,
    AdvanceTeesTogether,
    DropFinishedFuture,
    BoundQueue,
    CloseGenerator,
    KeepErrorText,
    LogPlainValues,
    ResetMock,
    DetachFinalizer,
}

impl LibraryFix {
    /// It is for an object that lies in someone else's container, and not for one with a container of its own.
    pub fn is_for_entries(self) -> bool {
        matches!(
            self,
            Self::KeepPartOfModelOutput
                | Self::DropFinishedFuture
                | Self::CloseGenerator
                | Self::KeepErrorText
                | Self::LogPlainValues
                | Self::DetachFinalizer
        )
    }
}

/// What the holder scan or the rules make of a class, besides its fix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Its `state.status` says whether it is running or has finished.
    Trainer,
    /// It refers to all that a notebook has.
    Shell,
    /// Its `maxsize` is its limit.
    Queue,
    /// It grows with each token of one generation, by design.
    KeyValueCache,
    /// It gathers the results of one call on the GPU, and the library can be told not to.
    ResultBuffer,
}

pub struct Class {
    /// The start of its module's name. A class that is written in C has none that a scan can read.
    module: &'static str,
    name: &'static str,
    /// The fix is for these attributes of it. With none, it is for all.
    attributes: &'static [&'static str],
    pub fix: Option<LibraryFix>,
    pub purpose: Option<Purpose>,
}

const fn class(module: &'static str, name: &'static str) -> Class {
    Class { module, name, attributes: &[], fix: None, purpose: None }
}

const MODULE_HOOKS: &[&str] =
    &["_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"];
const ACCELERATOR_LISTS: &[&str] = &["_models", "_optimizers", "_schedulers", "_dataloaders"];

const CLASSES: &[Class] = &[
    class("accelerate", "Accelerator").fixed_by(LibraryFix::FreeAccelerator).within(ACCELERATOR_LISTS),
    class("transformers", "EvalLoopContainer")
        .fixed_by(LibraryFix::AccumulateEvaluationOnCpu)
        .serving_as(Purpose::ResultBuffer),
    class("transformers", "Cache")
        .fixed_by(LibraryFix::StartNewKeyValueCache)
        .serving_as(Purpose::KeyValueCache),
    class("transformers", "ModelOutput").fixed_by(LibraryFix::KeepPartOfModelOutput),
    class("peft", "BaseTunerLayer").fixed_by(LibraryFix::DeleteAdapter),
    class("torchmetrics", "Metric").fixed_by(LibraryFix::ResetMetric),
    class("torcheval", "Metric").fixed_by(LibraryFix::ResetMetric),
    class("ignite", "Metric").fixed_by(LibraryFix::ResetMetric),
    class("lightning", "Trainer").serving_as(Purpose::Trainer),
    class("pytorch_lightning", "Trainer").serving_as(Purpose::Trainer),
    class("lightning", "_ResultCollection").fixed_by(LibraryFix::DetachLoggedValue),
    class("pytorch_lightning", "_ResultCollection").fixed_by(LibraryFix::DetachLoggedValue),
    class("lightning", "_PredictionLoop").fixed_by(LibraryFix::WritePredictionsPerBatch),
    class("pytorch_lightning", "_PredictionLoop").fixed_by(LibraryFix::WritePredictionsPerBatch),
    class("torch.nn", "Module").fixed_by(LibraryFix::RemoveHook).within(MODULE_HOOKS),
    class("torch", "Tensor").fixed_by(LibraryFix::RemoveHook).within(&["_backward_hooks"]),
    class("torch.optim", "Optimizer").fixed_by(LibraryFix::ReuseOptimizer).within(&["state", "param_groups"]),
    class("IPython", "InteractiveShell").serving_as(Purpose::Shell),
    class("IPython", "ExecutionResult").serving_as(Purpose::Shell),
    class("", "_lru_cache_wrapper").fixed_by(LibraryFix::ClearLruCache),
    class("", "cycle").fixed_by(LibraryFix::RepeatLoaderWithoutCycle),
    class("", "_tee").fixed_by(LibraryFix::AdvanceTeesTogether),
    class("concurrent.futures", "Future").fixed_by(LibraryFix::DropFinishedFuture),
    class("", "Future").fixed_by(LibraryFix::DropFinishedFuture),
    class("queue", "Queue").fixed_by(LibraryFix::BoundQueue).within(&["queue"]).serving_as(Purpose::Queue),
    class("asyncio", "Queue").fixed_by(LibraryFix::BoundQueue).within(&["_queue"]).serving_as(Purpose::Queue),
    class("", "SimpleQueue").fixed_by(LibraryFix::BoundQueue),
    class("", "generator").fixed_by(LibraryFix::CloseGenerator),
    class("", "async_generator").fixed_by(LibraryFix::CloseGenerator),
    class("", "BaseException").fixed_by(LibraryFix::KeepErrorText),
    class("", "traceback").fixed_by(LibraryFix::KeepErrorText),
    class("logging", "LogRecord").fixed_by(LibraryFix::LogPlainValues),
    class("unittest.mock", "NonCallableMock").fixed_by(LibraryFix::ResetMock),
    class("weakref", "_Info").fixed_by(LibraryFix::DetachFinalizer),
];

/// Depending on the release of CPython, a class that is written in C names one of these as its module, or none.
const BUILT_IN_MODULES: [&str; 6] = ["", "builtins", "functools", "itertools", "_asyncio", "_queue"];

impl Class {
    const fn fixed_by(self, fix: LibraryFix) -> Self {
        Self { fix: Some(fix), ..self }
    }

    const fn within(self, attributes: &'static [&'static str]) -> Self {
        Self { attributes, ..self }
    }

    const fn serving_as(self, purpose: Purpose) -> Self {
        Self { purpose: Some(purpose), ..self }
    }

    pub fn find(module: &str, name: &str) -> Option<&'static Self> {
        let is_in = |wanted: &str| match wanted {
            "" => BUILT_IN_MODULES.contains(&module),
            _ => module.strip_prefix(wanted).is_some_and(|rest| rest.is_empty() || rest.starts_with('.')),
        };
        CLASSES.iter().find(|class| class.name == name && is_in(class.module))
    }

    /// How a trace names it.
    pub fn key(&self) -> String {
        format!("{}.{}", self.module, self.name)
    }

    pub fn with_key(key: &str) -> Option<&'static Self> {
        let (module, name) = key.rsplit_once('.')?;
        Self::find(module, name)
    }

    /// Whether its fix reaches what lies behind this attribute.
    pub fn covers(&self, attribute: Option<&str>) -> bool {
        self.attributes.is_empty() || attribute.is_some_and(|name| self.attributes.contains(&name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_class_is_known_by_its_package_and_its_name() {
        let fix = |module, name| Class::find(module, name).and_then(|class| class.fix);
        assert_eq!(fix("torchmetrics.metric", "Metric"), Some(LibraryFix::ResetMetric));
        assert_eq!(fix("itertools", "cycle"), Some(LibraryFix::RepeatLoaderWithoutCycle));
        assert_eq!([fix("torchmetrics_extra", "Metric"), fix("__main__", "cycle")], [None, None]);
    }

    #[test]
    fn every_class_is_found_again_by_its_key() {
        for class in CLASSES {
            assert_eq!(Class::with_key(&class.key()).map(Class::key), Some(class.key()));
        }
    }
}
