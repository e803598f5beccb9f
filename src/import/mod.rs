//! Opens a snapshot of PyTorch's as a trace, in a temporary file.

mod history;
mod snapshot;

use std::fs::File;
use std::io::{BufRead, BufReader, BufWriter, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use flate2::bufread::MultiGzDecoder;

use crate::pickle::Pickle;

const GZIP: &[u8] = b"\x1f\x8b";
const ZIP: &[u8] = b"PK\x03\x04";
const PICKLE: &[u8] = b"\x80";
const MOST_UNPACKED_BYTES: u64 = 8 << 30;

/// Any other file is given as it is.
pub fn as_trace(path: &Path) -> Result<File> {
    ensure!(path.metadata()?.is_file(), "not a file or a folder; save it to a file first");
    let mut input = BufReader::new(File::open(path)?);
    let pickle = match input.fill_buf()? {
        start if start.starts_with(PICKLE) => Pickle::read(input),
        start if start.starts_with(GZIP) => {
            let mut unpacked = BufReader::new(MultiGzDecoder::new(input).take(MOST_UNPACKED_BYTES));
            ensure!(
                unpacked.fill_buf().context("the gzipped file is cut short or damaged")?.starts_with(PICKLE),
                "it is gzipped, and is no PyTorch snapshot; if it is a gpuleak trace, unpack it first"
            );
            Pickle::read(unpacked)
        }
        start if start.starts_with(ZIP) => bail!(
            "it is a zip file, as torch.save writes; write a snapshot with torch.cuda.memory._dump_snapshot"
        ),
        _ => return Ok(File::open(path)?),
    }?;
    let mut file = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR")?;
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    history::write(snapshot::Contents::of(&pickle, &name)?, BufWriter::new(&file))?;
    file.rewind()?;
    Ok(file)
}
