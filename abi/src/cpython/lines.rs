//! Finds an instruction's line in a code object's line table. `offset` counts bytes of bytecode.

/// CPython 3.10: pairs of a length in bytes and a change of line.
pub fn in_pairs(table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut end, mut line) = (0, i64::from(first_line));
    for pair in table.chunks_exact(2) {
        let change = Some(pair[1] as i8).filter(|&change| change != NO_LINE);
        line += i64::from(change.unwrap_or(0));
        end += usize::from(pair[0]);
        if offset < end {
            return change.and(line.try_into().ok());
        }
    }
    None
}

/// CPython 3.11 and later: an entry starts at each byte with the top bit set, which also holds the
/// entry's form and the number of instructions that it covers.
pub fn in_locations(table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
    let (mut end, mut line) = (0, i64::from(first_line));
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        let change = match (entry[0] >> 3) & 15 {
            15 => None,
            13 | 14 => Some(signed_varint(&entry[1..])),
            form @ 10..=12 => Some(i64::from(form - 10)),
            _ => Some(0),
        };
        line += change.unwrap_or(0);
        end += 2 * (usize::from(entry[0] & 7) + 1);
        if offset < end {
            return change.and(line.try_into().ok());
        }
    }
    None
}

/// Six bits a byte, the lowest first, with the sign in the lowest bit.
fn signed_varint(bytes: &[u8]) -> i64 {
    let mut value = 0;
    for (index, byte) in bytes.iter().take(6).enumerate() {
        value |= i64::from(byte & 63) << (6 * index);
        if byte & 64 == 0 {
            break;
        }
    }
    if value & 1 == 0 { value >> 1 } else { -(value >> 1) }
}
