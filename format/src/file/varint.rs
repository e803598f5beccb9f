//! LEB128 numbers.

#[inline]
pub fn put(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Training repeats itself, so the processor predicts each length, and need not wait for it to read the next number.
#[inline(always)]
pub fn take(bytes: &mut &[u8]) -> Option<u64> {
    let low = |byte: u8, place: u32| u64::from(byte & 0x7f) << (7 * place);
    let (value, rest) = match **bytes {
        [first @ ..0x80, ref rest @ ..] => (first.into(), rest),
        [first, second @ ..0x80, ref rest @ ..] => (low(first, 0) | low(second, 1), rest),
        [first, second, third @ ..0x80, ref rest @ ..] => {
            (low(first, 0) | low(second, 1) | low(third, 2), rest)
        }
        _ => take_long(bytes)?,
    };
    *bytes = rest;
    Some(value)
}

/// Up to eight bytes are taken without a branch.
#[inline(always)]
fn take_long(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let word = bytes.first_chunk().map(|chunk| u64::from_le_bytes(*chunk));
    let Some((word, ends @ 1..)) = word.map(|word| (word, !word & 0x8080_8080_8080_8080)) else {
        return take_slowly(bytes);
    };
    let sevens = word & (ends ^ (ends - 1)) & 0x7f7f_7f7f_7f7f_7f7f;
    let fourteens = sevens & 0x007f_007f_007f_007f | (sevens & 0x7f00_7f00_7f00_7f00) >> 1;
    let halves = fourteens & 0x0000_3fff_0000_3fff | (fourteens & 0x3fff_0000_3fff_0000) >> 2;
    Some((halves & 0x0fff_ffff | halves >> 32 << 28, &bytes[ends.trailing_zeros() as usize / 8 + 1..]))
}

#[cold]
fn take_slowly(bytes: &[u8]) -> Option<(u64, &[u8])> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    let (number, rest) = bytes.split_at(length);
    Some((number.iter().rev().fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)), rest))
}

/// Writes `value` as its zigzag-coded difference from `previous`, which it then replaces.
#[inline]
pub fn put_step(out: &mut Vec<u8>, previous: &mut u64, value: u64) {
    let step = value.wrapping_sub(*previous) as i64;
    put(out, ((step << 1) ^ (step >> 63)) as u64);
    *previous = value;
}

#[inline(always)]
pub fn take_step(bytes: &mut &[u8], previous: &mut u64) -> Option<u64> {
    let zigzag = take(bytes)?;
    *previous = previous.wrapping_add((zigzag >> 1) ^ (zigzag & 1).wrapping_neg());
    Some(*previous)
}
