//! Python's pickles, as far as PyTorch's snapshots use them.

mod write;

pub use write::Pickler;
