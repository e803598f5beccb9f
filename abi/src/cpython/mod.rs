//! CPython's frames and code objects.

mod anchors;
pub mod layout;
mod lines;

pub use anchors::Anchors;
pub use layout::Layout;

/// A stack keeps this many of its innermost frames.
pub const MAX_DEPTH: usize = 16_384;
/// What the report says of an interpreter that has no [`Layout`].
pub fn unsupported(version: &str) -> String {
    format!(
        "stacks have no Python frames: gpuleak reads CPython 3.10 to 3.15 with a GIL, and this is {version}"
    )
}

impl Layout {
    /// The line of the instruction that is `offset` bytes into a code object's bytecode.
    pub fn line(&self, table: &[u8], first_line: i32, offset: usize) -> Option<u32> {
        let find = if self.inline.is_some() { lines::in_locations } else { lines::in_pairs };
        find(table, first_line, offset)
    }
}
