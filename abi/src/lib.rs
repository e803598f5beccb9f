//! The binary interfaces that both the agent and the uprobes read.

pub mod cpython;
pub mod driver;
pub mod torch;
