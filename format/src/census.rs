//! What the agent finds in a job's models and optimizers. The collector turns it into facts about blocks.

use serde::{Deserialize, Serialize};

use crate::Member;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Census {
    /// Each comes after its parent.
    pub modules: Vec<ListedModule>,
    pub tensors: Vec<ListedTensor>,
    /// Only after a failed allocation.
    pub lacking: Vec<Lacking>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedModule {
    pub address: u64,
    /// It differs for another module that is later given the same address.
    pub identity: u64,
    pub class: String,
    /// An index among the modules, and the name that it has there.
    pub parent: Option<(usize, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ListedTensor {
    /// Of its storage.
    pub address: u64,
    /// What it shows of that.
    pub bytes: u64,
    pub member: Member,
    pub owner: TensorOwner,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum TensorOwner {
    None,
    /// An index among the modules.
    Module(usize),
    /// Whichever module has the weight at this address.
    Weight(u64),
}

/// What one of an optimizer's weights has yet to get.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lacking {
    pub weight: u64,
    pub optimizer: String,
    pub gradient_bytes: u64,
    pub state_bytes: Option<u64>,
    pub step_bytes: u64,
}
