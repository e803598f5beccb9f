//! LEB128 numbers.

#[inline]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    if let [byte @ ..0x80, rest @ ..] = *bytes {
        *bytes = rest;
        return Some((*byte).into());
    }
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate().take(10) {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *bytes = &bytes[index + 1..];
            return Some(value);
        }
    }
    None
}

/// Writes `value` as its zigzag-coded difference from `previous`, which it then replaces.
#[inline]
pub fn put_step(out: &mut Vec<u8>, previous: &mut u64, value: u64) {
    let step = value.wrapping_sub(*previous) as i64;
    put(out, ((step << 1) ^ (step >> 63)) as u64);
    *previous = value;
}

#[inline]
pub fn take_step(bytes: &mut &[u8], previous: &mut u64) -> Option<u64> {
    let zigzag = take(bytes)?;
    *previous = previous.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
    Some(*previous)
}
