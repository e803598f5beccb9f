//! The hook on PyTorch's caching allocator: the two reports that it makes to the profiler.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use gpuleak_abi::torch::{REPORT_BLOCK, REPORT_OUT_OF_MEMORY};
use gpuleak_format::Obstacle;
use gpuleak_format::wire::{Key, NATIVE_VARIABLE, NO_KEY, Report};

use crate::channel::{Channel, guarded};
use crate::details::state;
use crate::got::Image;
use crate::holders::scan_trigger;
use crate::loader::Library;
use crate::python::RunningModules;
use crate::{details, devices, exit, mixed_stacks, settings, stacks};

const DEVICE_TYPE_CUDA: i8 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
struct TorchDevice {
    kind: i8,
    index: u8,
}

// The real functions are C++ and may throw, which has to pass through.
type ReportBlock = extern "C-unwind" fn(usize, i64, usize, usize, TorchDevice);
type ReportOutOfMemory = extern "C-unwind" fn(i64, usize, usize, TorchDevice);

static REAL_BLOCK: OnceLock<ReportBlock> = OnceLock::new();
static REAL_OUT_OF_MEMORY: OnceLock<ReportOutOfMemory> = OnceLock::new();
static NATIVE: AtomicBool = AtomicBool::new(false);

#[inline]
pub fn stack_of_block(channel: Channel) -> Key {
    if NATIVE.load(Relaxed) { mixed_stacks::current(channel, None) } else { stacks::current(channel) }
}

/// Hooks the allocator, or says why it cannot. Calling it again does no harm.
pub fn hook() -> Result<(), Obstacle> {
    NATIVE.store(settings::variable(NATIVE_VARIABLE).is_some(), Relaxed);
    // SAFETY: `Library::loaded` pins the library straight away, and PyTorch is never unloaded.
    let image = unsafe { Image::find("libc10_cuda") }.ok_or(Obstacle::NoPytorch)?;
    let library = Library::loaded(image.path).ok_or(Obstacle::NoPytorch)?;
    // SAFETY: the mangled names spell these signatures, and each replacement has its original's.
    unsafe {
        // In the loader's order, so that a preloaded hook of someone else's is still called.
        let real = Library::GLOBAL.function(REPORT_BLOCK).or_else(|| library.function(REPORT_BLOCK));
        let _ = REAL_BLOCK.set(real.ok_or(Obstacle::SilentPytorch)?);
        let real =
            Library::GLOBAL.function(REPORT_OUT_OF_MEMORY).or_else(|| library.function(REPORT_OUT_OF_MEMORY));
        if let Some(real) = real {
            let _ = REAL_OUT_OF_MEMORY.set(real);
            image.redirect(REPORT_OUT_OF_MEMORY, on_out_of_memory as ReportOutOfMemory as usize);
        }
        image
            .redirect(REPORT_BLOCK, on_block as ReportBlock as usize)
            .then_some(())
            .ok_or(Obstacle::SilentPytorch)
    }
}

extern "C-unwind" fn on_block(address: usize, size: i64, live: usize, reserved: usize, device: TorchDevice) {
    guarded(|| {
        let (channel, report) = begin_report(address, size, live, reserved, device)?;
        if size > 0 {
            send_request(channel, report, false);
        } else {
            channel.send_words(
                Report { time_ns: state::get().clock.roughly_now_ns(), ..report }.words(false),
                &[],
            );
        }
        scan_trigger::count(device.index, size, live as u64, reserved as u64);
        Some(())
    });
    if let Some(real) = REAL_BLOCK.get() {
        real(address, size, live, reserved, device);
    }
}

extern "C-unwind" fn on_out_of_memory(size: i64, live: usize, reserved: usize, device: TorchDevice) {
    guarded(|| {
        begin_report(0, size, live, reserved, device)
            .map(|(channel, report)| send_request(channel, report, true))
    });
    if let Some(real) = REAL_OUT_OF_MEMORY.get() {
        real(size, live, reserved, device);
    }
}

/// The report lacks its time and its stack.
#[inline(always)]
fn begin_report(
    address: usize,
    size: i64,
    live: usize,
    reserved: usize,
    device: TorchDevice,
) -> Option<(Channel, Report)> {
    let channel = Channel::current().filter(|_| device.kind == DEVICE_TYPE_CUDA)?;
    devices::note_use(device.index);
    exit::before_event(channel);
    let report = Report {
        time_ns: 0,
        device: device.index,
        address: address as u64,
        size,
        total_live: live as u64,
        total_reserved: reserved as u64,
        stack: NO_KEY,
    };
    Some((channel, report))
}

#[inline(always)]
fn send_request(channel: Channel, report: Report, has_failed: bool) {
    let state = state::get();
    let time_ns = state.clock.now_ns();
    let module_key =
        |running: RunningModules| details::modules::key_of(channel, running, scan_trigger::ask_for_census);
    let (stack, module) = stacks::current_with(channel, module_key);
    let stack = if NATIVE.load(Relaxed) { mixed_stacks::current(channel, None) } else { stack };
    details::send(channel, state, Report { time_ns, stack, ..report }, module, has_failed);
}
