//! Tells of a job while it runs: the report in its folder, each finding once it is established, and the metrics.
//!
//! It takes only the collector's status and the run's files, so nothing here can fill a ring.

mod established;
mod findings;
pub mod interim;
mod metrics;
mod reporter;

pub use metrics::Metrics;
pub use reporter::Reporter;
