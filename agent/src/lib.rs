//! The library that runs inside a traced job.
//!
//! It reports events and leaves everything else to the gpuleak process. Its hooks run under the
//! allocator's lock or inside the driver, so they never take the GIL, call CUDA, wait without a bound or
//! let a panic out. It keeps no file open, and its two threads sleep until a scan or a pool needs them.

mod allocator;
mod backward;
mod backward_hook;
mod capture_mode;
mod channel;
mod cupti;
mod details;
mod device_info;
mod devices;
mod driver_layer;
mod dry_run;
mod event_clock;
mod exit;
mod exports;
mod got;
mod handover;
mod hash;
mod holders;
mod loader;
mod main_thread;
mod mixed_stacks;
mod native;
mod pools;
mod python;
mod sent_keys;
mod settings;
mod stacks;
mod steps;
mod threads;
