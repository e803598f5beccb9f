//! What the calls' parameters point to.

const ON_DEVICE: u32 = 1;
/// The type of a pool of managed memory.
pub const MANAGED: u32 = 2;
pub const ALLOCATION_NODE: u32 = 10;
const LAYERED_OR_CUBE: u32 = 0x01 | 0x04;
/// Such an array has no memory of its own.
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Location {
    pub kind: u32,
    pub id: u32,
}

/// How both `CUmemAllocationProp` and `CUmemPoolProps` start.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    pub kind: u32,
    pub handle_types: u32,
    pub location: Location,
}

/// How `CUgraphNodeParams` starts. `pool` has a meaning only in an allocation node.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Node {
    pub kind: u32,
    reserved: [u32; 3],
    pub pool: Properties,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FlatArray {
    pub width: u64,
    pub height: u64,
    pub format: u32,
    pub channels: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

impl Properties {
    fn from_pair(first: u64, second: u64) -> Self {
        let (kind, handle_types) = halves(first);
        Self { kind, handle_types, location: Location::from_word(second) }
    }
}

impl Location {
    fn from_word(word: u64) -> Self {
        let (kind, id) = halves(word);
        Self { kind, id }
    }

    /// `None` is the host.
    pub fn device(self) -> Option<u32> {
        (self.kind == ON_DEVICE).then_some(self.id)
    }

    /// Managed memory that prefers no device counts on the context's, as other managed memory does.
    pub fn device_of_pool(self, pool_kind: u32, of_context: Option<u32>) -> Option<u32> {
        self.device().or((pool_kind == MANAGED).then_some(of_context.unwrap_or(0)))
    }
}

impl Array {
    /// What its elements take, without the driver's padding. A packed format counts a byte a channel.
    pub fn bytes(self, levels: u32) -> u64 {
        let channel = match self.format {
            0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => 1,
        };
        let largest =
            self.width.max(self.height).max(if self.flags & LAYERED_OR_CUBE == 0 { self.depth } else { 0 });
        let level = |level: u32| {
            let depth = if self.flags & LAYERED_OR_CUBE == 0 { self.depth >> level } else { self.depth };
            [self.width >> level, self.height >> level, depth]
                .iter()
                .fold(1u64, |count, side| count.saturating_mul(*side.max(&1)))
        };
        let elements =
            (0..levels.clamp(1, largest.max(1).ilog2() + 1)).map(level).fold(0, u64::saturating_add);
        if self.flags & SPARSE_OR_DEFERRED == 0 {
            elements.saturating_mul(channel * u64::from(self.channels))
        } else {
            0
        }
    }
}

/// A type that any bytes are a value of.
pub trait Plain: Copy {
    fn from_words(words: &[u64; 5]) -> Self;
}

impl Plain for u64 {
    fn from_words(words: &[u64; 5]) -> Self {
        words[0]
    }
}

fn halves(word: u64) -> (u32, u32) {
    (word as u32, (word >> 32) as u32)
}

impl Plain for Properties {
    fn from_words(words: &[u64; 5]) -> Self {
        Self::from_pair(words[0], words[1])
    }
}

impl Plain for Location {
    fn from_words(words: &[u64; 5]) -> Self {
        Self::from_word(words[0])
    }
}

impl Plain for Node {
    fn from_words(words: &[u64; 5]) -> Self {
        Self { kind: words[0] as u32, reserved: [0; 3], pool: Properties::from_pair(words[2], words[3]) }
    }
}

impl Plain for FlatArray {
    fn from_words(words: &[u64; 5]) -> Self {
        let (format, channels) = halves(words[2]);
        Self { width: words[0], height: words[1], format, channels }
    }
}

impl Plain for Array {
    fn from_words(words: &[u64; 5]) -> Self {
        let (format, channels) = halves(words[3]);
        Self { width: words[0], height: words[1], depth: words[2], format, channels, flags: words[4] as u32 }
    }
}
