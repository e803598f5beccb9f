//! What is worked out from a trace's events and notes. There is no I/O here, so a running job and a
//! finished file go through the same code.
#![forbid(unsafe_code)]

mod ledger;
mod marks;
mod process;
mod sites;
mod stacks;

pub use ledger::{DeviceLedger, Ledger};
pub use marks::MarkBook;
pub use process::Process;
pub use sites::{SiteUse, Usage};
pub use stacks::{FrameId, Stacks};
