//! Bounds the memory that reading a snapshot may take, by the size of its file.

use std::cell::Cell;
use std::io::{self, Read};

use anyhow::{Result, bail};
use gpuleak_analysis::units::size;

const BASE_BYTES: u64 = 64 << 20;
/// `docs/pytorch-recorder.md` has what real snapshots take.
const PER_PARSED_BYTE: u64 = 8;
/// A frame that takes two bytes in a pickle can start a new stack, which takes hundreds.
const PER_CONVERTED_BYTE: u64 = 100;
const PER_FILE_BYTE: u64 = 1000;
const MOST_BYTES: u64 = 8 << 30;

pub struct Budget {
    file_bytes: u64,
    unpacked_bytes: Cell<u64>,
    per_unpacked_byte: Cell<u64>,
    spent_bytes: Cell<u64>,
}

/// A reader that tells the budget how much has come through it.
pub struct Counted<'a, R> {
    input: R,
    budget: &'a Budget,
}

impl Budget {
    pub fn for_file(file_bytes: u64) -> Self {
        Self {
            file_bytes,
            unpacked_bytes: Cell::new(0),
            per_unpacked_byte: Cell::new(PER_PARSED_BYTE),
            spent_bytes: Cell::new(0),
        }
    }

    pub fn counting<R>(&self, input: R) -> Counted<'_, R> {
        Counted { input, budget: self }
    }

    /// The file has the shape of plain data, and is now made into a trace.
    pub fn end_parsing(&self) {
        self.per_unpacked_byte.set(PER_CONVERTED_BYTE);
    }

    fn unpacked_bytes(&self) -> u64 {
        self.unpacked_bytes.get()
    }

    #[inline]
    pub fn spend(&self, bytes: usize) -> Result<()> {
        let spent = self.spent_bytes.get() + bytes as u64;
        self.spent_bytes.set(spent);
        if spent > BASE_BYTES && spent > self.limit() { self.refuse() } else { Ok(()) }
    }

    fn by_content(&self) -> u64 {
        self.unpacked_bytes().saturating_mul(self.per_unpacked_byte.get())
    }

    fn by_file(&self) -> u64 {
        self.file_bytes.saturating_mul(PER_FILE_BYTE)
    }

    fn limit(&self) -> u64 {
        self.by_content().min(self.by_file()).saturating_add(BASE_BYTES).min(MOST_BYTES)
    }

    #[cold]
    fn refuse(&self) -> Result<()> {
        let base = size(BASE_BYTES);
        let reason = if self.limit() == MOST_BYTES {
            "record it with a lower max_entries".into()
        } else if self.by_file() < self.by_content() {
            format!(
                "the limit is {base} plus {PER_FILE_BYTE} times the file's size, so if it is a PyTorch \
                 snapshot, unpack it first"
            )
        } else {
            format!(
                "the limit is {base} plus {} times what was read, which is more than a PyTorch snapshot \
                 needs",
                self.per_unpacked_byte.get()
            )
        };
        bail!("reading it needs more memory than the limit of {}; {reason}", size(self.limit()))
    }
}

impl<R: Read> Read for Counted<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(buffer)?;
        self.budget.unpacked_bytes.set(self.budget.unpacked_bytes() + length as u64);
        Ok(length)
    }
}
