//! Python's pickles, as far as PyTorch's snapshots use them.

mod read;
mod write;

pub use read::read;
pub use write::Pickler;
