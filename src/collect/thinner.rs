//! Keeps a trace under `--max-size`. Another thread writes a thinner copy, which then takes the file's place.

use std::fs::File;
use std::io::{self, Seek, SeekFrom};
use std::path::Path;
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow, ensure};
use gpuleak_trace::thin;
use tempfile::NamedTempFile;

use crate::system::priority;

pub struct Thinner {
    limit: u64,
    /// The size at which it next starts.
    threshold: u64,
    /// It gives the copy, and how many of the file's bytes that stands for.
    work: Option<JoinHandle<Result<(NamedTempFile, u64)>>>,
}

impl Thinner {
    pub fn new(limit: u64) -> Self {
        Self { limit, threshold: limit, work: None }
    }

    /// `file` ends with a whole chunk. An error leaves it as it was.
    pub fn tend(&mut self, path: &Path, file: &mut File, waits: bool) -> Result<()> {
        loop {
            if let Some(work) = self.work.take_if(|work| waits || work.is_finished()) {
                self.threshold = file.stream_position()?.saturating_mul(2);
                let (mut copy, copied) = work.join().map_err(|_| anyhow!("thinning failed"))??;
                let thinned = copy.stream_position()?;
                let mut original = File::open(path)?;
                original.seek(SeekFrom::Start(copied))?;
                io::copy(&mut original, &mut copy)?;
                copy.as_file().set_permissions(original.metadata()?.permissions())?;
                *file = copy.persist(path)?;
                self.threshold = self.limit.max(thinned + thinned / 4);
                ensure!(
                    thinned <= self.limit,
                    "its marks, stacks and live blocks alone are larger than that"
                );
            }
            if self.work.is_some() || file.stream_position()? <= self.threshold {
                return Ok(());
            }
            let path = path.to_owned();
            let limit = self.limit;
            self.work = Some(thread::spawn(move || {
                priority::lower();
                thin(&path, limit)
            }));
        }
    }
}
