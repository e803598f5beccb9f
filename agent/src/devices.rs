//! Which devices the process has used, and what the driver calls them.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gpuleak_format::{Device, DeviceInfo, Fact};

use crate::channel::Channel;
use crate::symbols::Library;

static USED: AtomicU64 = AtomicU64::new(0);

/// A bit for each of the first 64 devices.
pub fn used() -> u64 {
    USED.load(Relaxed)
}

#[inline]
pub fn note_use(device: Device) {
    let bit = 1u64.checked_shl(device.into()).unwrap_or(0);
    if used() & bit != bit {
        USED.fetch_or(bit, Relaxed);
    }
}

/// Sends each device's name and size. It calls CUDA, so no hook may call it; it makes no context.
pub fn describe(channel: Channel) -> Option<()> {
    let driver = Library::loaded(c"libcuda.so.1")?;
    // SAFETY: these are the signatures in cuda.h.
    let (get, get_name, get_size) = unsafe {
        (
            driver.function::<extern "C" fn(&mut c_int, c_int) -> c_int>(c"cuDeviceGet")?,
            driver.function::<extern "C" fn(&mut [u8; 256], c_int, c_int) -> c_int>(c"cuDeviceGetName")?,
            driver.function::<extern "C" fn(&mut usize, c_int) -> c_int>(c"cuDeviceTotalMem_v2")?,
        )
    };
    for device in 0..=Device::MAX {
        let (mut handle, mut name, mut size) = (0, [0; 256], 0);
        if get(&mut handle, device.into()) != 0
            || get_name(&mut name, 255, handle) != 0
            || get_size(&mut size, handle) != 0
        {
            break;
        }
        let name = CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into();
        channel.state(Fact::Device(DeviceInfo { device, name, total_bytes: size as u64 }));
    }
    Some(())
}
