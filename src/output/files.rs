//! Where a command's result goes.

use std::fs::{self, Permissions};
use std::io::{self, BufWriter, ErrorKind, StdoutLock, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use gpuleak_trace::files::is_named_as_trace;
use serde::Serialize;
use tempfile::NamedTempFile;

const OTHER_PICTURES: [&str; 13] =
    ["png", "jpg", "jpeg", "gif", "webp", "avif", "heic", "bmp", "tif", "tiff", "pdf", "eps", "ps"];

pub fn print(text: &str) -> Result<()> {
    print_with(|out| out.write_all(text.as_bytes()))
}

/// As it is written, since a long run's is larger than all that it is made from.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_with(|out| {
        serde_json::to_writer_pretty(&mut *out, value)?;
        writeln!(out)
    })
}

fn print_with(write: impl FnOnce(&mut BufWriter<StdoutLock>) -> io::Result<()>) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match write(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error).context("cannot write the report"),
        _ => Ok(()),
    }
}

/// The name's extension, if it is that of a picture that is no SVG.
fn other_picture_format(output: &Path) -> Option<String> {
    let extension = output.extension()?.to_str()?.to_lowercase();
    OTHER_PICTURES.contains(&extension.as_str()).then_some(extension)
}

/// No program would open an SVG under the name of another format.
pub fn check_svg_name(output: &Path) -> Result<()> {
    let svg = output.with_extension("svg");
    if let Some(extension) = other_picture_format(output) {
        bail!(
            "{}: gpuleak draws only SVG, not {}; use -o {}, and open that in a browser or convert it",
            output.display(),
            extension.to_uppercase(),
            svg.display()
        );
    }
    Ok(())
}

pub fn check_export_name(output: &Path) -> Result<()> {
    ensure!(
        other_picture_format(output).is_none(),
        "{}: export writes data, not a picture; gpuleak flamegraph draws one, as SVG",
        output.display()
    );
    Ok(())
}

/// One that exists was meant as a folder.
pub fn check_folder_name(output: &Path) -> Result<()> {
    ensure!(
        output.is_dir() || other_picture_format(output).is_none(),
        "{}: -o names the run's folder, not a picture; the pictures are written into it, as SVG",
        output.display()
    );
    Ok(())
}

pub fn check_output<'a>(output: &Path, inputs: impl IntoIterator<Item = &'a Path>) -> Result<()> {
    let is_output = |input: &Path| {
        input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|output| input == output))
    };
    ensure!(
        !inputs.into_iter().any(is_output) && !is_named_as_trace(output),
        "{}: will not write over a trace",
        output.display()
    );
    Ok(())
}

/// It goes when it is dropped, unless it has been given a name. It has the permissions of any new file.
pub fn hidden_file_in(folder: &Path, content: &[u8]) -> io::Result<NamedTempFile> {
    let mut file = tempfile::Builder::new()
        .prefix(".gpuleak")
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder)?;
    file.write_all(content)?;
    Ok(file)
}

/// In one step, so that a reader never finds a part.
pub fn replace_file(path: &Path, content: &[u8]) -> Result<()> {
    let replace =
        || hidden_file_in(path.parent().unwrap_or(path), content)?.persist(path).map_err(io::Error::from);
    replace().map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write_file(output: &Path, content: &[u8]) -> Result<()> {
    fs::write(output, content).with_context(|| format!("cannot write {}", output.display()))
}
