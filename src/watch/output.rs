//! The job's output as lines of text. A terminal emulator takes its escape codes, so progress bars redraw in place.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::num::NonZeroU16;
use std::path::PathBuf;

use gpuleak_report::text::inert;

const LINES: NonZeroU16 = NonZeroU16::new(1000).unwrap();
const NARROWEST: NonZeroU16 = NonZeroU16::new(40).unwrap();
/// What is older than this, and has not been read, is passed over.
const MOST_BYTES: u64 = 2 << 20;

pub struct Output {
    path: PathBuf,
    offset: u64,
    columns: NonZeroU16,
    screen: vt100::Parser,
}

impl Output {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0, columns: NARROWEST, screen: vt100::Parser::new(LINES, NARROWEST, 0) }
    }

    pub fn resize(&mut self, columns: u16) {
        self.columns = NonZeroU16::new(columns).unwrap_or(NARROWEST).max(NARROWEST);
        self.offset = 0;
        self.screen = vt100::Parser::new(LINES, self.columns, 0);
    }

    fn unread(&mut self, most_bytes: u64) -> io::Result<Vec<u8>> {
        let mut file = File::open(&self.path)?;
        let mut bytes = Vec::new();
        self.offset =
            file.seek(SeekFrom::Start(self.offset.max(file.metadata()?.len().saturating_sub(most_bytes))))?;
        self.offset += file.take(MOST_BYTES).read_to_end(&mut bytes)? as u64;
        Ok(bytes)
    }

    /// All lines, if any has changed.
    pub fn read_on(&mut self) -> Option<Vec<String>> {
        let bytes = self.unread(MOST_BYTES).ok().filter(|bytes| !bytes.is_empty())?;
        self.screen.process(&bytes);
        let mut lines: Vec<_> =
            self.screen.screen().rows(0, self.columns.get()).map(|line| inert(line.trim_end())).collect();
        lines.truncate(lines.iter().rposition(|line| !line.is_empty()).map_or(0, |last| last + 1));
        Some(lines)
    }

    /// Unchanged, as the job would have written it without the view.
    pub fn copy_on(&mut self, out: &mut impl Write) {
        while let Some(bytes) = self.unread(u64::MAX).ok().filter(|bytes| !bytes.is_empty()) {
            let _ = out.write_all(&bytes).and_then(|()| out.flush());
        }
    }
}
