//! The CUDA driver's calls.

mod calls;
mod effects;
mod structs;

pub use calls::{CALLS, Call, Shape};
pub use effects::{Effect, Observed};
pub use structs::{ALLOCATION_NODE, Array, FlatArray, Location, MANAGED, Node, Plain, Properties};

/// A thread that captures may allocate outside the graph only if the capture or the thread has this mode.
pub const RELAXED_CAPTURE: u32 = 2;
/// Handles up to this one are the default streams. The one that can be captured is each thread's own.
pub const LAST_DEFAULT_STREAM: u64 = 2;
