//! The driver layer: CUPTI's callbacks for the calls that change memory.
#![allow(unsafe_code)]

mod captures;
mod detour;
mod find;
mod other_subscribers;
mod parameters;
mod site_packages;
#[cfg(test)]
mod tests;
pub mod watcher;

use std::ffi::{c_char, c_int, c_void};
use std::sync::OnceLock;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpuleak_abi::driver::{CALLS, Call, Effect, Observed, Shape};
use gpuleak_format::clock::now_ns;
use gpuleak_format::wire::{Action, DriverCall, NO_KEY, Record};
use gpuleak_format::{Device, Fact, Layer, Memory, Obstacle};
use parameters::Parameters;

use crate::channel::{Channel, guarded};
use crate::holders::scan_trigger;
use crate::loader::Library;
use crate::{allocator, devices, exit, mixed_stacks};

const DRIVER_DOMAIN: u32 = 1;
/// A domain and an id.
const CONTEXT_ENDING: (u32, u32) = (3, 2);
const FATAL_ERROR: (u32, u32) = (6, 1);
/// It moves no memory, and some libraries call it at every step.
const EXCHANGE_MODE: (u32, u32) = (DRIVER_DOMAIN, 541);
/// Calls with later ids came with CUDA 11 or after, so an old CUPTI may not know them.
const LAST_REQUIRED_ID: u32 = 379;
const AT_ENTRY: u32 = 0;
const SLOT_TAKEN: c_int = 39;

/// `CUpti_CallbackData`.
#[repr(C)]
struct CallData {
    site: u32,
    function_name: *const c_char,
    parameters: *const u64,
    result: *const c_int,
    symbol_name: *const c_char,
    context: *mut c_void,
    context_uid: u32,
    /// The subscriber's own word, kept from entry to exit.
    scratch: *mut u64,
    correlation_id: u32,
}

type Callback = unsafe extern "C" fn(usize, u32, u32, *const c_void);

struct Api {
    subscribe: extern "C" fn(&mut usize, Callback, usize) -> c_int,
    unsubscribe: extern "C" fn(usize) -> c_int,
    enable: extern "C" fn(u32, usize, u32, u32) -> c_int,
    device_of: unsafe extern "C" fn(*mut c_void, &mut u32) -> c_int,
}

static API: OnceLock<Api> = OnceLock::new();
static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);
static CALLED: AtomicBool = AtomicBool::new(true);
static RELEASED: AtomicBool = AtomicBool::new(false);
/// PyTorch's allocator is `cudaMallocAsync`, so a device's pool hands out its blocks.
pub static POOLS_MAKE_BLOCKS: AtomicBool = AtomicBool::new(false);

fn load(library: Library) -> Option<Api> {
    // SAFETY: `Api` has the signatures of cupti_callbacks.h and cupti_activity.h.
    unsafe {
        Some(Api {
            subscribe: library.function(c"cuptiSubscribe")?,
            unsubscribe: library.function(c"cuptiUnsubscribe")?,
            enable: library.function(c"cuptiEnableCallback")?,
            device_of: library.function(c"cuptiGetDeviceId")?,
        })
    }
}

/// Starts the callbacks, or says why it cannot.
pub fn subscribe() -> Result<(), Obstacle> {
    if RELEASED.load(SeqCst) {
        return Err(Obstacle::CuptiLeftToProfiler);
    }
    let library = find::cupti().ok_or(Obstacle::CuptiNotFound)?;
    let api = load(library).ok_or(Obstacle::CuptiNotFound)?;
    let api = API.get_or_init(|| api);
    let mut subscriber = 0;
    match (api.subscribe)(&mut subscriber, on_call, 0) {
        0 => SUBSCRIBER.store(subscriber, SeqCst),
        SLOT_TAKEN => return Err(Obstacle::CuptiTaken),
        error => return Err(failure("cuptiSubscribe", error)),
    }
    if other_subscribers::watch(library).is_none() {
        release();
        return Err(Obstacle::CuptiCannotGiveWay);
    }
    for call in CALLS {
        let error = (api.enable)(1, subscriber, DRIVER_DOMAIN, call.id);
        if error != 0 && call.id <= LAST_REQUIRED_ID {
            release();
            return Err(failure("cuptiEnableCallback", error));
        }
    }
    for (domain, id) in [CONTEXT_ENDING, FATAL_ERROR] {
        (api.enable)(1, subscriber, domain, id);
    }
    watcher::start();
    Ok(())
}

fn failure(function: &str, error: c_int) -> Obstacle {
    Obstacle::CuptiCallFailed { function: function.into(), error }
}

/// Leaves CUPTI to the job, and records that the driver layer is unknown from here on.
pub fn give_way() -> Option<()> {
    if release() {
        Channel::current()?
            .state(Fact::Sight { layer: Layer::Driver, blind: Some(Obstacle::CuptiLeftToProfiler) });
    }
    Some(())
}

fn is_subscribed() -> bool {
    SUBSCRIBER.load(SeqCst) != 0
}

/// Frees CUPTI's one subscriber slot for good, and says whether the agent held it.
fn release() -> bool {
    RELEASED.store(true, SeqCst);
    let subscriber = SUBSCRIBER.swap(0, SeqCst);
    if subscriber != 0
        && let Some(api) = API.get()
    {
        (api.unsubscribe)(subscriber);
    }
    subscriber != 0
}

/// Whether it is certain that no memory has come from the driver or gone back since the last time this was asked.
pub fn has_been_quiet() -> bool {
    is_subscribed() && !CALLED.swap(false, Relaxed)
}

/// The same, without counting as a question.
pub fn is_still_quiet() -> bool {
    is_subscribed() && !CALLED.load(Relaxed)
}

unsafe extern "C" fn on_call(_: usize, domain: u32, id: u32, data: *const c_void) {
    if (domain, id) != EXCHANGE_MODE {
        CALLED.store(true, Relaxed);
    }
    guarded(|| {
        let channel = Channel::current()?;
        // SAFETY: each domain has its type of data, which lasts for the callback. A resource's starts with
        // its context.
        unsafe {
            match (domain, id) {
                (DRIVER_DOMAIN, _) => on_driver_call(
                    channel,
                    CALLS.iter().find(|call| call.id == id)?,
                    data.cast::<CallData>().as_ref()?,
                )?,
                CONTEXT_ENDING => channel.send(&Record::Driver(DriverCall {
                    time_ns: now_ns(),
                    context: *data.cast::<u64>().as_ref()?,
                    ..DriverCall::of(Action::EndContext)
                })),
                FATAL_ERROR => {
                    SUBSCRIBER.store(0, SeqCst);
                    channel
                        .state(Fact::Sight { layer: Layer::Driver, blind: Some(Obstacle::CuptiTurnedOff) });
                }
                _ => {}
            }
        }
        Some(())
    });
}

/// # Safety
/// `data` is what CUPTI passed for `call`.
unsafe fn on_driver_call(channel: Channel, call: &Call, data: &CallData) -> Option<()> {
    // SAFETY: the caller promises it. `result` is set at exit.
    let (effect, entered_at, device) = unsafe {
        let mut parameters = Parameters::at(data.parameters)?;
        let scratch = data.scratch.as_mut()?;
        if data.site == AT_ENTRY {
            *scratch = channel.offset();
            parameters.before(call.shape);
            return None;
        }
        let mut device = 0;
        let device = (!data.context.is_null() && (API.get()?.device_of)(data.context, &mut device) == 0)
            .then_some(device);
        (parameters.after(call.shape, *data.result.as_ref()?, device)?, *scratch, device)
    };
    let Effect { action, address, size, handle, .. } = effect;
    let device = Device::try_from(effect.device.or(device).unwrap_or(0)).ok()?;
    let is_block = POOLS_MAKE_BLOCKS.load(Relaxed) && matches!(call.shape, Shape::Async | Shape::FreeAsync);
    let stack = match action {
        _ if !action.has_stack() => NO_KEY,
        _ if is_block => allocator::stack_of_block(channel),
        _ => mixed_stacks::current(channel, Some((call.id, call.name))),
    };
    exit::before_event(channel);
    let context = data.context as u64;
    channel.send(&Record::Driver(DriverCall {
        time_ns: now_ns(),
        device,
        action,
        address,
        size,
        handle,
        context,
        entered_at,
        stack,
    }));
    if action.has_stack() {
        devices::note_use(device);
        watcher::wake();
    }
    if is_block && action != Action::Refused(Memory::StreamOrdered) {
        scan_trigger::count(device, if action == Action::Free { -1 } else { 1 }, 0, 0);
    }
    Some(())
}
