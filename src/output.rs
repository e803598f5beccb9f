//! Where a command's result goes.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::trace::is_named_as_trace;

pub fn print(text: &str) -> Result<()> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the report"),
        _ => Ok(()),
    }
}

pub fn check_output(output: &Path, inputs: &[&Path]) -> Result<()> {
    let is_output = |input: &&Path| {
        input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output))
    };
    ensure!(
        !inputs.iter().any(is_output) && !is_named_as_trace(output),
        "{}: will not write over a trace",
        output.display()
    );
    Ok(())
}

pub fn write_file(output: &Path, content: &[u8]) -> Result<()> {
    fs::write(output, content).with_context(|| format!("cannot write {}", output.display()))
}
