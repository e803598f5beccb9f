//! The trace file: a header and a row of compressed, checksummed chunks. `docs/format.md` has the layout.

mod chunk;
mod details;
mod events;
mod keyframe;
mod migration;
mod notes;
mod reader;
mod thinning;
mod varint;
mod writer;

pub use reader::Reader;
pub use thinning::Cut;
pub use writer::Writer;

pub const EXTENSION: &str = "gpuleak";
pub const VERSION: u32 = 2;
const HEADER_BYTES: u64 = 12;
const MAGIC: [u8; 8] = *b"\x89gpuleak";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("not a gpuleak trace")]
    NotATrace,
    #[error("the trace has format version {0}, and this gpuleak reads up to {VERSION}: upgrade gpuleak")]
    Newer(u32),
    #[error("the trace is {what} at byte {offset}")]
    Damaged { offset: u64, what: &'static str },
    #[error("the events before that moment were thinned out")]
    Thinned,
    #[error(transparent)]
    Io(#[from] std::io::Error),
}

#[cfg(test)]
mod tests;
