//! Markdown's syntax, and the escaping of text that comes from the traced program.

use gpuleak_analysis::Process;

use crate::model::Site;
use crate::privacy::Privacy;
use crate::text;

/// Everything from the traced program goes through [`Self::code`] or [`Self::prose`].
pub struct MarkdownWriter {
    lines: Vec<String>,
    pub(super) privacy: Privacy,
}

impl MarkdownWriter {
    pub fn new<'a>(processes: impl Iterator<Item = &'a Process>) -> Self {
        Self { lines: Vec::new(), privacy: Privacy::new(processes) }
    }

    /// A code span, which is also safe in a table's cell.
    pub fn code(&self, text: &str) -> String {
        let text = self.privacy.scrubbed(text).replace('|', "\u{2223}");
        let longest_run = text.split(|character| character != '`').map(str::len).max().unwrap_or(0);
        let fence = "`".repeat(longest_run + 1);
        let gap = if longest_run > 0 || text.is_empty() { " " } else { "" };
        format!("{fence}{gap}{text}{gap}{fence}")
    }

    /// A sentence that may name the program's variables. Each word that is more than a word becomes code.
    pub fn prose(&self, text: &str) -> String {
        let word = |word: &str| {
            let core = word.trim_end_matches(['.', ',', ':', ';', ')']).trim_start_matches('(');
            let is_plain =
                core.chars().all(|character| character.is_alphabetic() || "'-".contains(character))
                    || core.chars().all(|character| character.is_ascii_digit() || ".,%".contains(character));
            let end = word.trim_end_matches(['.', ',', ':', ';']).len();
            if is_plain { word.into() } else { self.code(&word[..end]) + &word[end..] }
        };
        self.privacy.scrubbed(text).split(' ').map(word).collect::<Vec<String>>().join(" ")
    }

    /// Prose in which a shape such as `[8, 512]` stays one piece of code.
    pub(super) fn sentence_with_shapes(&self, text: &str) -> String {
        let shape = text.split_once(" [").and_then(|(before, rest)| Some((before, rest.split_once(']')?)));
        match shape {
            Some((before, (sizes, after))) => {
                let (before, dtype) = before.rsplit_once(' ').unwrap_or(("", before));
                format!(
                    "{} {}{}",
                    self.prose(before),
                    self.code(&format!("{dtype} [{sizes}]")),
                    self.prose(after)
                )
            }
            None => self.prose(text),
        }
    }

    pub fn site(&self, site: Option<Site>) -> String {
        self.code(&text::site(site.map(|site| site.frame)))
    }

    pub fn line(&mut self, line: impl Into<String>) {
        self.lines.push(line.into());
    }

    pub fn table<const N: usize>(&mut self, heads: [&str; N], rows: Vec<[String; N]>) {
        if !rows.is_empty() {
            self.line(format!("\n| {} |\n{}|", heads.join(" | "), "|---".repeat(N)));
            self.lines.extend(rows.iter().map(|row| format!("| {} |", row.join(" | "))));
        }
    }

    pub fn finish(self) -> String {
        self.lines.join("\n") + "\n"
    }
}
