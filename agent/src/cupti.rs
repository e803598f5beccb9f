//! The driver layer: CUPTI's callbacks for `cuMemAlloc` and `cuMemFree`.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};

use gpuleak_format::wire::Record;

use crate::channel::{Channel, guarded, now_ns};
use crate::got::Image;
use crate::symbols::Library;
use crate::{devices, exit, stacks};

const DRIVER_DOMAIN: u32 = 1;
const MEM_ALLOC: u32 = 243;
const MEM_FREE: u32 = 245;
const AT_ENTRY: u32 = 0;
const SLOT_TAKEN: c_int = 39;
pub const LEFT_TO_PROFILER: &str = "gpuleak left CUPTI to the job's profiler";

/// `CUpti_CallbackData`.
#[repr(C)]
struct Call {
    site: u32,
    function_name: *const c_char,
    parameters: *const c_void,
    result: *const c_int,
    symbol_name: *const c_char,
    context: *mut c_void,
    context_uid: u32,
    /// The subscriber's own word, kept from entry to exit.
    scratch: *mut u64,
    correlation_id: u32,
}

#[repr(C)]
struct AllocParameters {
    address: *const u64,
    size: usize,
}

type Callback = unsafe extern "C" fn(usize, u32, u32, *const Call);

struct Api {
    subscribe: extern "C" fn(&mut usize, Callback, usize) -> c_int,
    unsubscribe: extern "C" fn(usize) -> c_int,
    enable: extern "C" fn(u32, usize, u32, u32) -> c_int,
    device_of: unsafe extern "C" fn(*mut c_void, &mut u32) -> c_int,
}

static API: OnceLock<Api> = OnceLock::new();
static SUBSCRIBER: AtomicUsize = AtomicUsize::new(0);
static RELEASED: AtomicBool = AtomicBool::new(false);

fn load() -> Option<Api> {
    let library =
        match std::env::var_os("GPULEAK_CUPTI") {
            Some(path) => Library::load(&CString::new(path.into_vec()).ok()?),
            // SAFETY: the library is pinned straight away.
            None => unsafe { Image::find("libcupti") }.and_then(|image| Library::loaded(image.path)).or_else(
                || [c"libcupti.so.13", c"libcupti.so.12", c"libcupti.so"].into_iter().find_map(Library::load),
            ),
        }?;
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
pub fn subscribe() -> Result<(), String> {
    if RELEASED.load(SeqCst) {
        return Err(LEFT_TO_PROFILER.into());
    }
    let api = load().ok_or("CUPTI was not found; set GPULEAK_CUPTI to the path of libcupti.so")?;
    let api = API.get_or_init(|| api);
    let mut subscriber = 0;
    match (api.subscribe)(&mut subscriber, on_call, 0) {
        0 => SUBSCRIBER.store(subscriber, SeqCst),
        SLOT_TAKEN => return Err("another profiler or a debugger holds CUPTI".into()),
        error => return Err(format!("cuptiSubscribe failed with error {error}")),
    }
    for call in [MEM_ALLOC, MEM_FREE] {
        let error = (api.enable)(1, subscriber, DRIVER_DOMAIN, call);
        if error != 0 {
            release();
            return Err(format!("cuptiEnableCallback failed with error {error}"));
        }
    }
    Ok(())
}

/// Frees CUPTI's one subscriber slot for good, and says whether the agent held it.
pub fn release() -> bool {
    RELEASED.store(true, SeqCst);
    let subscriber = SUBSCRIBER.swap(0, SeqCst);
    subscriber != 0 && API.get().is_some_and(|api| (api.unsubscribe)(subscriber) == 0)
}

unsafe extern "C" fn on_call(_: usize, domain: u32, id: u32, call: *const Call) {
    guarded(|| {
        let channel = Channel::current().filter(|_| domain == DRIVER_DOMAIN)?;
        // SAFETY: in the driver domain CUPTI passes a `Call`. It and what it points to last for the
        // callback; `result` is set at exit, and the parameters are those of the function that `id` names.
        let record = unsafe {
            let call = call.as_ref()?;
            if call.site == AT_ENTRY {
                *call.scratch.as_mut()? = channel.offset();
                return None;
            }
            match (id, *call.result.as_ref()?) {
                (MEM_ALLOC, 0) => {
                    let parameters = call.parameters.cast::<AllocParameters>().as_ref()?;
                    let mut device = 0;
                    let known = (API.get()?.device_of)(call.context, &mut device) == 0;
                    allocation(channel, known.then_some(device)?, *parameters.address, parameters.size)?
                }
                (MEM_FREE, 0) => Record::DriverFree {
                    time_ns: now_ns(),
                    address: *call.parameters.cast::<u64>().as_ref()?,
                    entered_at: *call.scratch.as_ref()?,
                },
                _ => return None,
            }
        };
        exit::before_event(channel);
        channel.send(&record);
        Some(())
    });
}

fn allocation(channel: Channel, device: u32, address: u64, size: usize) -> Option<Record<'static>> {
    let device = device.try_into().ok()?;
    devices::note_use(device);
    Some(Record::DriverAlloc {
        time_ns: now_ns(),
        device,
        address,
        size: size as u64,
        stack: stacks::current(channel),
    })
}
