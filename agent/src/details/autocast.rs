//! Knows when autocast is making a copy in another type.
#![allow(unsafe_code)]

use std::sync::OnceLock;

use gpuleak_abi::torch::AUTOCAST;

use super::state;
use crate::got::Image;
use crate::loader::Library;

type Cast = unsafe extern "C-unwind" fn(usize, usize, usize, usize) -> usize;

static REAL: OnceLock<Cast> = OnceLock::new();

pub fn watch() -> Option<()> {
    // SAFETY: PyTorch is never unloaded. The name spells three arguments, which follow the place for the result.
    unsafe {
        let image = Image::find("libtorch_cpu.")?;
        REAL.set(Library::loaded(image.path)?.function(AUTOCAST)?).ok()?;
        image.redirect(AUTOCAST, cast as Cast as usize).then_some(())
    }
}

/// The cast ends with it, also if it throws.
struct Casting;

impl Drop for Casting {
    fn drop(&mut self) {
        state::get().is_casting.set(false);
    }
}

unsafe extern "C-unwind" fn cast(result: usize, dtype: usize, tensor: usize, device_type: usize) -> usize {
    state::get().is_casting.set(true);
    let _casting = Casting;
    // SAFETY: the original was stored first, and gets the arguments meant for it.
    unsafe { REAL.get().unwrap_unchecked()(result, dtype, tensor, device_type) }
}
