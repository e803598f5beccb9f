//! Opens a run's folder, one process's trace or a PyTorch snapshot, and finds moments in it. It prints nothing.

pub mod files;
mod import;
mod moment;
mod origin;
mod peaks;
mod progress;
mod set;
mod thinning;
mod timelines;
mod trace;
pub mod untraced;
mod what_if;

pub use import::SIMULATED_KEY;
pub use moment::{Moment, NamedPosition};
pub use origin::{classify, own_in_snapshots};
pub use progress::{NoProgress, Progress};
pub use set::{Listing, TraceSet};
pub use thinning::thin;
pub use trace::Trace;
