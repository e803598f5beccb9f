//! Opens a snapshot of PyTorch's as a trace, in a temporary file.

mod first_segments;
mod history;
mod other_files;
mod pickle;
mod skipped_actions;
mod snapshot;
mod values;

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use encoding_rs_io::DecodeReaderBytes;
use flate2::bufread::MultiGzDecoder;
pub use other_files::OtherFile;
pub use snapshot::SIMULATED_KEY;
use values::{Budget, Document, json};

const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03\x04";
const PICKLE: &[u8] = b"\x80";
/// Enough to tell what a text is.
const START_BYTES: u64 = 4096;

pub struct Opened {
    pub trace: File,
    /// For a snapshot. It is the same for equal ones, however they are saved.
    pub fingerprint: Option<u64>,
}

/// A file that is not known to be something else is given as it is.
pub fn as_trace(path: &Path) -> Result<Opened> {
    let metadata = path.metadata()?;
    ensure!(metadata.is_file(), "not a file or a folder; save it to a file first");
    let budget = Budget::for_file(metadata.len());
    let mut input = BufReader::new(File::open(path)?);
    let document = if input.fill_buf()?.starts_with(GZIP) {
        let mut unpacked = BufReader::new(budget.counting(MultiGzDecoder::new(input)));
        unpacked.fill_buf().context("the gzipped file is cut short or damaged")?;
        read(unpacked, &budget)?.ok_or(OtherFile::new(
            "it is gzipped, and is not a PyTorch snapshot; if it is a gpuleak trace, unpack it first",
        ))?
    } else if let Some(document) = read(BufReader::new(budget.counting(input)), &budget)? {
        document
    } else {
        return Ok(Opened { trace: File::open(path)?, fingerprint: None });
    };
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let contents = snapshot::Contents::of(&document, &name)?;
    drop(document);
    let fingerprint = Some(contents.fingerprint());
    let mut trace = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    history::write(contents, BufWriter::new(&trace))?;
    trace.rewind()?;
    Ok(Opened { trace, fingerprint })
}

pub fn starts_as_pickle(path: &Path) -> bool {
    let mut start = [0; 2];
    File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start.starts_with(PICKLE)
        && (2..=5).contains(&start[1])
}

/// `None` is neither a pickle nor JSON, nor anything else that is known.
fn read<'a>(mut input: impl BufRead, budget: &'a Budget) -> Result<Option<Document<'a>>> {
    match input.fill_buf()? {
        start if start.starts_with(PICKLE) => return pickle::read(input, budget).map(Some),
        start if start.starts_with(ZIP) => bail!(OtherFile::zip()),
        _ => {}
    }
    let mut text = DecodeReaderBytes::new(input);
    let mut start = Vec::new();
    text.by_ref().take(START_BYTES).read_to_end(&mut start).context("the file is cut short or damaged")?;
    let first_words = String::from_utf8_lossy(start.trim_ascii_start());
    if let Some(other) = OtherFile::of_text(&first_words) {
        bail!(other);
    }
    if !first_words.starts_with(['{', '[']) {
        return Ok(None);
    }
    let document = json::read(start.as_slice().chain(text), budget)?;
    match OtherFile::of_json(document.root()) {
        Some(other) => bail!(other),
        None => Ok(Some(document)),
    }
}
