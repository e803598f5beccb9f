//! Finds what holds each tensor, while the job runs.
//!
//! The allocator hook sets off the [`scan_trigger`], [`scan_request`] gets a thread with the GIL, and that runs a
//! [`scan`] if the [`plan`] has time for one.

mod access;
mod attribute_uses;
mod census;
mod changing;
mod explorer;
mod global_uses;
mod graph;
mod index;
mod kinds;
mod liveness;
mod modules;
mod names;
mod other_holders;
mod owners;
mod path_table;
mod paths;
mod plan;
mod reach;
mod roots;
mod routes;
mod running_module;
mod saved;
mod scan;
pub mod scan_request;
pub mod scan_trigger;
mod tensors;
mod torch_calls;
mod users_files;
mod why;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use access::Access;
use gpuleak_format::census::Census;
use gpuleak_format::clock::thread_time;
use gpuleak_format::wire::Message;
use gpuleak_format::{Fact, Scan};
pub use plan::Occasion;
use plan::{Plan, Unexplained};
use scan::Purpose;

use crate::backward;
use crate::channel::Channel;
use crate::python::{Gil, Lasting, Object};

/// The types and functions that the bootstrap has gathered, in a dict.
static SCAN_INPUTS: OnceLock<Lasting> = OnceLock::new();
/// `None` if holders are off. Only a thread with the GIL locks it.
static PLAN: Mutex<Option<Plan>> = Mutex::new(None);

const SCAN_FAILED: &str = "holders are unknown: the scan failed on this Python or PyTorch";
const UNKNOWN_TORCH: &str = "holders behind autograd graphs and storages are unknown: gpuleak does not know this \
    release of PyTorch; upgrade gpuleak";

/// A second call begins a new schedule.
pub fn start(scan_inputs: Object) -> Option<()> {
    SCAN_INPUTS.get_or_init(|| Lasting::new(scan_inputs));
    watch_torch(scan_inputs)?;
    scan_trigger::allow_census(true);
    if !access::knows_torch(scan_inputs) {
        Channel::current()?.state(Fact::Notice(UNKNOWN_TORCH.into()));
    }
    let plan = Plan::new();
    scan_trigger::restart();
    scan_trigger::set(|so_far| plan.gap(so_far));
    *PLAN.try_lock().ok()? = Some(plan);
    Some(())
}

fn watch_torch(scan_inputs: Object) -> Option<()> {
    torch_calls::watch();
    changing::watch(scan_inputs.entry(c"TensorBase")?);
    Some(())
}

/// After a checkpoint load, for example.
pub fn begin_phase() -> Option<()> {
    let plan = PLAN.try_lock().ok()?;
    let plan = plan.as_ref()?;
    scan_trigger::restart();
    scan_trigger::set(|so_far| plan.gap(so_far));
    Some(())
}

fn on_trigger(gil: Gil) -> Option<()> {
    if scan_trigger::take_census_due() {
        take_census(gil, None);
    }
    (scan_trigger::take_scan_due() && !backward::is_running()).then(|| look(gil, Occasion::Routine))?
}

/// Of the running models, and of an optimizer that has just made a step.
pub fn take_census<'a>(gil: Gil<'a>, optimizer: Option<Object<'a>>) -> Option<()> {
    let scan_inputs = SCAN_INPUTS.get()?.get(gil);
    let channel = Channel::current()?;
    let mut guard = PLAN.try_lock().ok()?;
    let plan = guard.as_mut()?;
    let began = thread_time();
    let census = plan
        .has_time_for_census()
        .then(|| census::take(scan_inputs, Access::now(scan_inputs)?, optimizer))?;
    if let Some(census) = census {
        channel.tell(&Message::Census(census));
    }
    plan.spend_on_census(thread_time().saturating_sub(began));
    // Otherwise the next scan lets the hook ask again.
    scan_trigger::allow_census(plan.has_time_for_census());
    Some(())
}

/// Whether a scan would read more if this thread first let go of the GIL for a moment.
pub fn should_wait(scan_inputs: Object) -> Option<bool> {
    watch_torch(scan_inputs)?;
    Some(Access::now(scan_inputs)?.is_temporary())
}

/// A quick scan, and a full one if that leaves much unexplained.
pub fn look(gil: Gil, occasion: Occasion) -> Option<()> {
    let scan_inputs = SCAN_INPUTS.get()?.get(gil);
    let channel = Channel::current()?;
    let mut guard = PLAN.try_lock().ok()?;
    let plan = guard.as_mut()?;
    if plan.time_for_scan(false, occasion).is_some() {
        match Access::now(scan_inputs) {
            // The scan stays due, so the next allocation asks again.
            Some(access) if access.is_temporary() && plan.postpone(occasion) => return Some(()),
            Some(access) => {
                // No tensor that it lists can be freed before this thread lets go of the GIL.
                if let Some(scan) = quick_or_full_scan(scan_inputs, plan, access, occasion, channel) {
                    channel.tell(&Message::Scan(Scan { is_final: occasion != Occasion::Routine, ..scan }));
                }
            }
            None => {
                channel.state(Fact::Notice(SCAN_FAILED.into()));
                *guard = None;
                scan_trigger::stop_scans();
                return None;
            }
        }
    }
    scan_trigger::set(|so_far| plan.gap(so_far));
    scan_trigger::allow_census(plan.has_time_for_census());
    Some(())
}

fn quick_or_full_scan(
    scan_inputs: Object,
    plan: &mut Plan,
    access: Access,
    occasion: Occasion,
    channel: Channel,
) -> Option<Scan> {
    let timed_scan = |plan: &mut Plan, full| {
        let limit = plan.time_for_scan(full, occasion)?;
        let began = thread_time();
        let purpose = Purpose::Holders { has_failed: occasion == Occasion::FailedAllocation };
        let scan = scan::scan(scan_inputs, &mut plan.modules, access, full, limit, purpose)
            .map(|found| send_census(channel, found));
        plan.spend(full, occasion, thread_time().saturating_sub(began));
        if scan.is_none() {
            channel.state(Fact::Notice(SCAN_FAILED.into()));
        }
        scan
    };
    let quick = timed_scan(plan, false)?;
    let (blocks, bytes) = scan_trigger::live();
    let unexplained = Unexplained::after(&quick, blocks, bytes);
    let Some(full) = plan.wants_full_scan(unexplained, occasion).then(|| timed_scan(plan, true)).flatten()
    else {
        return Some(quick);
    };
    plan.note_full_scan(unexplained);
    let found = |scan: &Scan| scan.holders.iter().map(|holder| holder.addresses.len()).sum::<usize>();
    let micros = quick.micros + full.micros;
    let better = if full.cut_short && found(&full) < found(&quick) { quick } else { full };
    Some(Scan { micros, ..better })
}

fn send_census(channel: Channel, (scan, census): (Scan, Option<Census>)) -> Scan {
    if let Some(census) = census.filter(|census| *census != Census::default()) {
        channel.tell(&Message::Census(census));
    }
    scan
}

pub fn look_everywhere(gil: Gil, limit: Duration) -> Option<()> {
    let scan_inputs = SCAN_INPUTS.get()?.get(gil);
    let mut plan = PLAN.try_lock().ok()?;
    let channel = Channel::current()?;
    let purpose = Purpose::Holders { has_failed: false };
    let found = scan::scan(
        scan_inputs,
        &mut plan.as_mut()?.modules,
        Access::now(scan_inputs)?,
        true,
        limit,
        purpose,
    )?;
    channel.tell(&Message::Scan(Scan { is_final: true, ..send_census(channel, found) }));
    Some(())
}

/// One path from each variable that leads to the block, or to the subject in `scan_inputs`.
pub fn paths_to(scan_inputs: Object, address: u64, limit: Duration) -> Option<Scan> {
    watch_torch(scan_inputs)?;
    let purpose = Purpose::Only(why::Subject::of(scan_inputs, address)?);
    let (scan, _) =
        scan::scan(scan_inputs, &mut Default::default(), Access::now(scan_inputs)?, true, limit, purpose)?;
    Some(scan)
}
