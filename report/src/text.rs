//! How sizes, places and processes are written.

use gpuleak_analysis::Process;
pub use gpuleak_analysis::units::{UNKNOWN, change, count, grouped, size, size_or_unknown};
use gpuleak_format::{Device, Frame, Mark, Origin, Remark};

pub const WIDTH: usize = 100;
pub const NO_STACK: &str = "(no Python stack)";

/// Writes as escapes the characters that would steer a terminal, reorder a line or break an XML file.
pub fn inert(text: &str) -> String {
    let is_active = |character: char| {
        character.is_control()
            || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
    };
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        if is_active(character) { safe.extend(character.escape_default()) } else { safe.push(character) }
    }
    safe
}

/// To the MiB, as one less can be too little.
pub fn card_size(bytes: u64) -> String {
    format!("{} MiB", grouped(bytes.div_ceil(1 << 20)))
}

/// In the largest unit of which there are two.
pub fn duration(seconds: f64) -> String {
    let units = [(86_400.0, "day"), (3600.0, "hour"), (60.0, "minute")];
    let (length, unit) =
        units.into_iter().find(|(length, _)| seconds >= 2.0 * length).unwrap_or((1.0, "second"));
    count((seconds / length).round().max(1.0) as u64, unit)
}

/// Keeps the start of `text`, in at most `longest` characters.
pub fn shortened(text: &str, longest: usize) -> String {
    if text.chars().count() <= longest {
        text.into()
    } else {
        text.chars().take(longest - 1).chain(['…']).collect()
    }
}

/// `text` in lines that fit the width, after `label` and then indented as far.
pub fn wrapped(label: &str, text: &str) -> String {
    let indent = " ".repeat(label.len());
    let options = textwrap::Options::new(WIDTH).initial_indent(label).subsequent_indent(&indent);
    textwrap::fill(text, options.break_words(false).word_splitter(textwrap::WordSplitter::NoHyphenation))
}

pub fn file_and_line(file: &str, line: Option<u32>) -> String {
    inert(&line.map_or(file.into(), |line| format!("{file}:{line}")))
}

/// A frame's function, or what a remark says.
pub fn function(frame: &Frame) -> &str {
    match frame.remark() {
        None => &frame.function,
        Some(Remark::UnwindingStopped) => "further native frames unknown",
        Some(Remark::TooDeep) => "outer frames left out",
        Some(Remark::SeveralCallers) => "one of several backward() calls",
        Some(Remark::Unreadable) => "unreadable Python frame",
        Some(Remark::OutsideLibraries) => "code outside any library",
        Some(Remark::BeforeHistory) => "from before the history",
        Some(Remark::BeforeTracking) => "from before track()",
        Some(Remark::BeforeAttach) => "from before the attach",
    }
}

/// "train.py:12 in step".
pub fn site(frame: Option<&Frame>) -> String {
    match frame {
        None => NO_STACK.into(),
        Some(frame) if frame.origin == Origin::Remark => format!("({})", inert(function(frame))),
        Some(frame) => format!("{} in {}", file_and_line(&frame.file, frame.line), inert(function(frame))),
    }
}

/// "GPT2MLP.forward".
pub fn qualified(frame: &Frame) -> String {
    inert(&frame.method().unwrap_or_else(|| function(frame).into()))
}

/// "step (train.py:12)", with no semicolon, which separates the frames of a folded stack.
pub fn frame_label(frame: &Frame, file: &str) -> String {
    fit_for_folding(&match frame.origin {
        Origin::Remark => site(Some(frame)),
        _ => format!("{} ({})", inert(function(frame)), file_and_line(file, frame.line)),
    })
}

/// A line that starts with "# " is a comment in a file of folded stacks.
pub fn fit_for_folding(label: &str) -> String {
    label.replace(';', "\u{ff1b}").trim_start_matches(['#', ' ']).into()
}

/// As it could be typed, with the program's folder left out.
pub fn command(words: &[String]) -> String {
    let program = words.first().map(|path| path.rsplit('/').next().unwrap_or(path));
    let words = program.into_iter().chain(words.iter().skip(1).map(String::as_str));
    let quoted: Vec<_> = words
        .map(inert)
        .map(|word| shlex::try_quote(&word).map(Into::into).unwrap_or(word.clone()))
        .collect();
    quoted.join(" ")
}

/// "step:3", or "user:1 warmed up".
pub fn mark_name(mark: &Mark) -> String {
    mark.name.as_ref().map_or(mark.to_string(), |name| format!("{mark} {}", shortened(&inert(name), 40)))
}

pub fn xml(text: &str) -> String {
    inert(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

/// A process's name goes into Markdown as it is, so it has no character that is markup there.
fn plain_file_name(name: &str) -> String {
    shortened(name, 40)
        .replace(|character: char| !character.is_alphanumeric() && !"._- …".contains(character), "?")
}

pub fn process_name(process: &Process) -> String {
    if process.is_imported {
        return match process.rank {
            Some(rank) => format!("rank {rank}, PyTorch snapshot"),
            None => format!("PyTorch snapshot {}", plain_file_name(&process.identity.command.concat())),
        };
    }
    let pid = process.identity.pid;
    process.rank.map_or(format!("pid {pid}"), |rank| format!("rank {rank}, pid {pid}"))
}

/// "cuda:0", marked if the device is not real.
pub fn device_name(process: &Process, device: Device) -> String {
    format!("cuda:{device}{}", if process.simulated() == Some(true) { " (simulated)" } else { "" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_become_escapes() {
        assert_eq!(inert("a\x1b[2J\n\u{202e}é\u{9b}"), r"a\u{1b}[2J\n\u{202e}é\u{9b}");
    }
}
