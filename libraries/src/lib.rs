//! The one table of libraries, and the one rule for whose code a file is.
//!
//! The agent links this crate into the job, so it stays small and has no heavy dependencies.

mod application;
mod classes;
mod functions;
mod installed;
pub mod ownership;
pub mod packages;
pub mod phases;
pub mod training;

pub use classes::{Class, LibraryFix, Purpose};
pub use functions::{
    ALLOCATOR_LIBRARY, Activity, CUDNN_DROPOUT_STATE, DRIVER_LIBRARIES, FIXTURE_RESULT, PINNED_CACHE_CLASS,
    WORKSPACE_SIZES, is_decorator, is_wrapper,
};
pub use phases::{Part, Phase};
