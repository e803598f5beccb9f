//! What a holder scan found: for each tensor's block, a path to it from a root.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Scan {
    /// It visited every Python object, not only those that the user's own code can reach.
    pub full: bool,
    /// It followed a failed allocation, or came at the exit.
    pub is_final: bool,
    /// It ran out of time or room.
    pub cut_short: bool,
    /// CUDA tensors whose memory could not be asked for, such as sparse ones.
    pub opaque_tensors: u64,
    /// A CUDA graph reads its inputs without any line naming them.
    pub met_cuda_graph: bool,
    pub in_autocast: bool,
    /// Then autograd's graphs change without the GIL, and are left out.
    pub in_backward: bool,
    /// They were left out for any reason: that one, another thread's work, or an unknown release of PyTorch.
    pub without_graphs: bool,
    pub objects: u64,
    pub micros: u64,
    pub holders: Vec<Holder>,
}

impl Scan {
    /// Whether a block that it does not list has no Python path.
    pub fn is_exhaustive(&self) -> bool {
        self.full && !self.cut_short && !self.in_backward && !self.without_graphs && self.opaque_tensors == 0
    }
}

/// The blocks that one path leads to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Holder {
    pub root: Root,
    pub steps: Vec<Step>,
    #[serde(flatten)]
    pub traits: Traits,
    /// Of the largest tensor.
    pub shape: Vec<u64>,
    pub dtype: String,
    /// What that tensor shows of its block.
    pub tensor_bytes: u64,
    pub addresses: Vec<u64>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Traits {
    pub role: Option<Role>,
    /// Why nothing will use the blocks. It holds for every path to them, not only for this one.
    pub unused: Option<Unused>,
    /// The path goes through a container with a fixed limit.
    pub bounded: bool,
    /// It goes through a metric of torchmetrics'.
    pub in_metric: bool,
    /// Each has the name and shape of some live module's or optimizer's state, and was never written to.
    pub repeats_state: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Root {
    /// `next_use` is unknown for a library's variables.
    Local {
        function: String,
        name: String,
        next_use: Option<NextUse>,
    },
    Global {
        module: String,
        name: String,
        next_use: Option<NextUse>,
    },
    Atexit,
    /// An object of this type, which a running expression or native code refers to.
    Hidden(String),
    /// A tensor or an autograd node that only PyTorch's C++ refers to.
    Native,
    /// A dead cycle: an object of this type, and the way from it back to itself.
    Cycle {
        head: String,
        around: Vec<Step>,
    },
}

/// What the rest of a frame's code does with a variable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum NextUse {
    Never,
    /// The running loop assigns it before anything reads it.
    Replaced,
    AfterLoop,
    /// The running loop reads it, or gpuleak cannot rule that out.
    Soon,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Attribute(String),
    Key(String),
    /// In a short tuple.
    Index(usize),
    /// Any of a container's items.
    Item,
    /// Any of a mapping's keys.
    AsKey,
    /// A variable of a suspended or finished frame.
    Local {
        function: String,
        name: String,
    },
    Closure(String),
    /// A reference that has no name, from an object of this type.
    Inside(String),
    /// Any number of edges of an autograd graph.
    Graph,
    /// More of the same.
    Onward,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    Weight,
    Buffer,
    Gradient,
    OptimizerState,
    /// Of cuBLAS. No scan says this: it is known by its size, and by having no path.
    Workspace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unused {
    /// Only variables that nothing reads again hold it.
    DeadVariable,
    Traceback,
    Atexit,
    FinishedTrainer,
}
