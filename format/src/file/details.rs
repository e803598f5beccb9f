//! A block's details, as events and keyframes store them.

use super::varint;
use crate::Details;

/// The request is stored as what the allocator added to it, which is mostly 0.
#[inline]
pub fn put(out: &mut Vec<u8>, details: Details, size: u64) {
    varint::put(out, size.wrapping_sub(details.requested));
    varint::put(out, details.context.into());
    varint::put(out, details.shape.into());
}

#[inline(always)]
pub fn take(bytes: &mut &[u8], size: u64) -> Option<Details> {
    Some(Details {
        requested: size.wrapping_sub(varint::take(bytes)?),
        context: varint::take(bytes)?.try_into().ok()?,
        shape: varint::take(bytes)?.try_into().ok()?,
    })
}
