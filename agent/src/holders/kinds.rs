//! Sorts objects by their types, and code by whose it is.

use std::ffi::CStr;

use gpuleak_libraries::{Class, Purpose};
use rustc_hash::FxHashMap;

use super::modules::OWN_MODULES;
use super::users_files::UsersFiles;
use crate::python::Object;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Tensor,
    Parameter,
    /// A subclass with a `__torch_dispatch__`, of which nothing can be asked without running it.
    WrapperTensor,
    Storage,
    AutogradNode,
    NnModule,
    /// A `ModuleDict` or a `ParameterDict`.
    NnModuleDict,
    Optimizer,
    Trainer,
    /// IPython's, which refers to all that a notebook has.
    Shell,
    CudaGraph,
    Module,
    Function,
    BoundMethod,
    Traceback,
    Frame,
    ThreadLocal,
    Deque,
    Queue,
    /// One of the bootstrap's, such as a hook. It holds nothing for the job.
    Gpuleak,
    Other,
}

impl Kind {
    /// It has a C++ half, which can keep it alive.
    pub fn belongs_to_torch(self) -> bool {
        matches!(self, Self::Tensor | Self::Parameter | Self::Storage | Self::AutogradNode)
    }

    pub fn is_nn_module(self) -> bool {
        matches!(self, Self::NnModule | Self::NnModuleDict)
    }

    pub fn has_graph(self) -> bool {
        matches!(self, Self::Tensor | Self::Parameter | Self::WrapperTensor | Self::AutogradNode)
    }
}

/// By their names in the scan's inputs, which `python/bootstrap/_gpuleak/holders.py` fills. The first match counts.
const BASES: [(&CStr, Kind); 15] = [
    (c"Parameter", Kind::Parameter),
    (c"TensorBase", Kind::Tensor),
    (c"StorageBase", Kind::Storage),
    (c"FunctionBase", Kind::AutogradNode),
    (c"ModuleDict", Kind::NnModuleDict),
    (c"ParameterDict", Kind::NnModuleDict),
    (c"Network", Kind::NnModule),
    (c"Optimizer", Kind::Optimizer),
    (c"CUDAGraph", Kind::CudaGraph),
    (c"Module", Kind::Module),
    (c"Function", Kind::Function),
    (c"BoundMethod", Kind::BoundMethod),
    (c"Traceback", Kind::Traceback),
    (c"Frame", Kind::Frame),
    (c"Deque", Kind::Deque),
];

pub struct Kinds<'a> {
    scan_inputs: Object<'a>,
    bases: Vec<(Object<'a>, Kind)>,
    by_class: FxHashMap<usize, Kind>,
    users_files: UsersFiles,
}

impl<'a> Kinds<'a> {
    pub fn new(scan_inputs: Object<'a>) -> Option<Self> {
        Some(Self {
            scan_inputs,
            bases: BASES.iter().filter_map(|&(name, kind)| Some((scan_inputs.entry(name)?, kind))).collect(),
            by_class: FxHashMap::default(),
            users_files: UsersFiles::new(scan_inputs)?,
        })
    }

    #[inline]
    pub fn of(&mut self, object: Object<'a>) -> Kind {
        let class = object.class();
        if let Some(&kind) = self.by_class.get(&class.address()) {
            return kind;
        }
        let kind = self.classify(class);
        self.by_class.insert(class.address(), kind);
        kind
    }

    fn classify(&self, class: Object<'a>) -> Kind {
        let found = self.bases.iter().find(|(base, _)| class.lineage().any(|ancestor| ancestor == *base));
        match found.map(|(_, kind)| *kind) {
            Some(Kind::Tensor | Kind::Parameter) if self.dispatches(class) => Kind::WrapperTensor,
            Some(kind) => kind,
            // By its name, as gevent replaces it in its module.
            None if is_from(class, &["_thread"]) && class.lineage().any(|base| base.name() == "_local") => {
                Kind::ThreadLocal
            }
            None if module_of(class).is_some_and(|module| module.starts_with(OWN_MODULES)) => Kind::Gpuleak,
            None if purpose_of(class) == Some(Purpose::Trainer) => Kind::Trainer,
            None if purpose_of(class) == Some(Purpose::Queue) => Kind::Queue,
            None if purpose_of(class) == Some(Purpose::Shell) => Kind::Shell,
            None if class.class_dict().is_some_and(|dict| dict.entry(c"next_functions").is_some())
                && class.class_dict().is_some_and(|dict| dict.entry(c"_register_hook_dict").is_some()) =>
            {
                Kind::AutogradNode
            }
            None => Kind::Other,
        }
    }

    fn dispatches(&self, class: Object<'a>) -> bool {
        let method = class.lineage().find_map(|base| base.class_dict()?.entry(c"__torch_dispatch__"));
        method.is_some_and(|method| Some(method) != self.scan_inputs.entry(c"no_dispatch"))
    }

    pub fn is_users_file(&self, path: &str) -> bool {
        self.users_files.contains(path)
    }
}

/// Whether it or a base was defined in one of `modules`.
fn is_from(class: Object, modules: &[&str]) -> bool {
    class.lineage().filter_map(module_of).any(|module| modules.contains(&module))
}

/// The nearest of its bases that the table of libraries has. A mixin says more than `nn.Module`, which may come first.
pub fn known_class(class: Object) -> Option<&'static Class> {
    let known =
        class.lineage().filter_map(|base| Class::find(module_of(base).unwrap_or_default(), &base.name()));
    known.min_by_key(|known| !known.covers(None))
}

fn purpose_of(class: Object) -> Option<Purpose> {
    known_class(class)?.purpose
}

pub fn module_of(class: Object<'_>) -> Option<&str> {
    class.class_dict()?.entry(c"__module__")?.text()
}

/// "running" or "finished", for example.
pub fn trainer_status<'a>(trainer: Object<'a>) -> Option<&'a str> {
    trainer.namespace()?.entry(c"state")?.namespace()?.entry(c"status")?.text()
}
