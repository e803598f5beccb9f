//! Finds what holds each tensor, while the job runs.
//!
//! The allocator hook sounds an [`alarm`], [`summons`] gets a thread with the GIL, and that runs a
//! [`scan`] if the [`plan`] has time for one.

pub mod alarm;
mod changing;
mod graph;
mod index;
mod kinds;
mod liveness;
mod modules;
mod names;
mod paths;
mod plan;
mod reach;
mod roots;
mod routes;
mod saved;
mod scan;
pub mod summons;
mod tensors;

use std::sync::{Mutex, OnceLock};
use std::time::Duration;

use gpuleak_format::clock::thread_time;
use gpuleak_format::wire::Message;
use gpuleak_format::{Fact, Scan};
use plan::{Mystery, Plan};

use crate::backward;
use crate::channel::Channel;
use crate::python::{Gil, Lasting, Object, Paused};

/// The types and functions that the bootstrap has gathered, in a dict.
static KIT: OnceLock<Lasting> = OnceLock::new();
/// `None` if holders are off. Only a thread with the GIL locks it.
static PLAN: Mutex<Option<Plan>> = Mutex::new(None);

/// For a scan that the user waits for.
const PATIENCE: Duration = Duration::from_secs(30);

/// A second call begins a new schedule.
pub fn start(kit: Object, scans: bool) -> Option<()> {
    if KIT.get().is_none() {
        KIT.set(Lasting::new(kit)).ok()?;
        summons::start()?;
    }
    Paused::prepare(kit.entry(c"gc")?)?;
    if scans {
        changing::watch(kit.entry(c"TensorBase")?);
        let plan = Plan::new();
        alarm::restart();
        alarm::set(|so_far| plan.gap(so_far));
        *PLAN.try_lock().ok()? = Some(plan);
    }
    Some(())
}

/// After a checkpoint load, for example.
pub fn begin_phase() -> Option<()> {
    let plan = PLAN.try_lock().ok()?;
    let plan = plan.as_ref()?;
    alarm::restart();
    alarm::set(|so_far| plan.gap(so_far));
    Some(())
}

/// Returns the address of the Python function to call next, if the segments are wanted too.
fn on_alarm(gil: Gil) -> Option<usize> {
    if alarm::take_wish_for_scan() && !backward::is_running() {
        look(gil, false);
    }
    let callback = KIT.get()?.get(gil).entry(c"send_segments")?;
    alarm::take_wish_for_segments().then_some(callback.address())
}

/// A quick scan, and a full one if that leaves much unexplained. A final look has a budget of its own.
pub fn look(gil: Gil, is_final: bool) -> Option<()> {
    let (kit, channel) = (KIT.get()?.get(gil), Channel::current()?);
    let mut guard = PLAN.try_lock().ok()?;
    let plan = guard.as_mut()?;
    if let Some(mut scan) = timed_scan(kit, plan, false, is_final, channel) {
        let (blocks, bytes) = alarm::live();
        let mystery = Mystery::after(&scan, blocks, bytes);
        if plan.wants_full_scan(mystery, is_final)
            && let Some(full) = timed_scan(kit, plan, true, is_final, channel)
        {
            plan.note_full_scan(mystery);
            let found = |scan: &Scan| scan.holders.iter().map(|holder| holder.addresses.len()).sum::<usize>();
            let micros = scan.micros + full.micros;
            scan = Scan { micros, ..if full.cut_short && found(&full) < found(&scan) { scan } else { full } };
        }
        // No tensor that it lists can be freed before this thread lets go of the GIL.
        channel.tell(&Message::Scan(Scan { is_final, ..scan }));
    }
    alarm::set(|so_far| plan.gap(so_far));
    Some(())
}

pub fn look_everywhere(gil: Gil) -> Option<()> {
    let scan =
        scan::scan(KIT.get()?.get(gil), &mut PLAN.try_lock().ok()?.as_mut()?.modules, true, PATIENCE, None)?;
    Channel::current().map(|channel| channel.tell(&Message::Scan(Scan { is_final: true, ..scan })))
}

/// One path from each variable that leads to the block.
pub fn paths_to(kit: Object, address: u64) -> Option<Scan> {
    Paused::prepare(kit.entry(c"gc")?)?;
    changing::watch(kit.entry(c"TensorBase")?);
    scan::scan(kit, &mut Default::default(), true, PATIENCE, Some(address))
}

fn timed_scan(kit: Object, plan: &mut Plan, full: bool, is_final: bool, channel: Channel) -> Option<Scan> {
    let (limit, began) = (plan.room(full, is_final)?, thread_time());
    let scan = scan::scan(kit, &mut plan.modules, full, limit, None);
    plan.spend(full, is_final, thread_time().saturating_sub(began));
    if scan.is_none() {
        channel.state(Fact::Notice("holders are unknown: the scan failed on this Python or PyTorch".into()));
    }
    scan
}
