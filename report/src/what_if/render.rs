//! The answers of `gpuleak what-if` as text and as Markdown.

use super::{ScenarioReport, WhatIfReport};
use crate::fixes::FixReport;
use crate::markdown::MarkdownWriter;
use crate::text::{self, WIDTH, card_size, inert, size};

const SETTING_HEADS: [&str; 3] = ["Max reserved", "Smallest card", "Result"];
const CHANGE_HEADS: [&str; 3] = ["Saves", "Peak live", "Result"];
const CHANGES_TITLE: &str = "Changes to the job (estimates)";

impl ScenarioReport {
    fn cells(&self) -> [String; 3] {
        [
            size(self.peak_reserved_bytes),
            self.smallest_memory_bytes.map_or("none".into(), card_size),
            self.reach.text.into(),
        ]
    }
}

fn change_cells(fix: &FixReport) -> [String; 3] {
    let saved = if fix.saved_bytes > 0 { size(fix.saved_bytes as u64) } else { "-".into() };
    [saved, size(fix.peak_live_bytes), fix.reach.text.into()]
}

fn row(label: &str, width: usize, [first, second, result]: &[impl AsRef<str>; 3]) -> String {
    let options = textwrap::Options::new(width).subsequent_indent("  ").break_words(false);
    let lines = textwrap::wrap(label, options.word_splitter(textwrap::WordSplitter::NoHyphenation));
    let mut row =
        format!("{:width$}  {:>12}  {:>13}  {}", lines[0], first.as_ref(), second.as_ref(), result.as_ref());
    for line in &lines[1..] {
        row = format!("{row}\n{line}");
    }
    row
}

impl WhatIfReport<'_> {
    fn subject(&self) -> String {
        let card =
            self.memory_bytes.map_or(String::new(), |bytes| format!(", on a card of {}", card_size(bytes)));
        format!(
            "{} in {}{card}",
            text::device_name(self.process, self.device),
            text::process_name(self.process)
        )
    }

    fn opening(&self) -> Vec<String> {
        let recorded = size(self.recorded.peak_reserved_bytes);
        let failure = if self.recorded.out_of_memory { " and the out-of-memory error" } else { "" };
        let mut sentences = vec![match self.reproduced {
            true => format!(
                "The replay reproduced the job's reserved memory after every event, including its peak of \
                 {recorded}{failure}."
            ),
            false => format!(
                "The replay's reserved memory differs from the job's: it peaks at {}, and the job's at \
                 {recorded}.",
                size(self.recorded.replayed_peak_reserved_bytes)
            ),
        }];
        if self.estimate {
            sentences.push(format!(
                "The answers are estimates, because {}.",
                self.estimate_reasons.join(", and ")
            ));
        }
        sentences.extend(self.left_out.iter().map(|finding| format!("Without finding {finding}")));
        sentences
    }

    fn best(&self) -> Option<&ScenarioReport> {
        self.best.map(|index| &self.scenarios[index])
    }

    pub fn text(&self) -> String {
        let mut lines = vec![format!("What if: {}", self.subject())];
        lines.extend(self.opening().iter().map(|sentence| text::wrapped("", &inert(sentence))));
        let results =
            self.scenarios.iter().map(|found| &found.reach).chain(self.changes.iter().map(|fix| &fix.reach));
        let room = WIDTH - 31 - results.map(|reach| reach.text.len()).max().unwrap_or(0).max("Result".len());
        let labels =
            self.scenarios.iter().map(|found| &found.label).chain(self.changes.iter().map(|fix| &fix.text));
        let width =
            labels.map(|label| label.chars().count()).max().unwrap_or(0).clamp(CHANGES_TITLE.len(), room);
        lines.push(format!("\n{}", row("Allocator setting", width, &SETTING_HEADS)));
        lines.extend(self.scenarios.iter().map(|found| row(&inert(&found.label), width, &found.cells())));
        if let Some(best) = self.best() {
            lines.push(format!("\n  {}", best.line_to_paste));
            lines.extend(best.caveats.iter().map(|caveat| text::wrapped("  ", caveat)));
        }
        if !self.changes.is_empty() {
            lines.push(format!("\n{}", row(CHANGES_TITLE, width, &CHANGE_HEADS)));
            lines.push(row(
                "No change",
                width,
                &["-", &size(self.peak_live_bytes), self.scenarios[0].reach.text],
            ));
            lines.extend(self.changes.iter().map(|fix| row(&inert(&fix.text), width, &change_cells(fix))));
        }
        lines.extend((!self.notices.is_empty()).then(String::new));
        lines.extend(self.notices.iter().map(|notice| text::wrapped("note: ", notice)));
        lines.join("\n") + "\n"
    }

    pub fn markdown(&self) -> String {
        let mut page = MarkdownWriter::new(std::iter::once(self.process));
        page.line(format!("## gpuleak what-if: {}\n", self.subject()));
        page.environment(self.process);
        for sentence in self.opening() {
            page.line(format!("\n{}", page.prose(&inert(&sentence))));
        }
        let with_label = |label: String, [first, second, third]: [String; 3]| [label, first, second, third];
        let rows = self
            .scenarios
            .iter()
            .map(|found| with_label(page.code(&inert(&found.label)), found.cells()))
            .collect();
        page.table(["Allocator setting", SETTING_HEADS[0], SETTING_HEADS[1], SETTING_HEADS[2]], rows);
        if let Some(best) = self.best() {
            page.line(format!("\n{}", page.code(&best.line_to_paste)));
            for caveat in &best.caveats {
                page.line(format!("\n{}", page.prose(caveat)));
            }
        }
        let rows = self
            .changes
            .iter()
            .map(|fix| with_label(page.prose(&inert(&fix.text)), change_cells(fix)))
            .collect();
        page.table([CHANGES_TITLE, CHANGE_HEADS[0], CHANGE_HEADS[1], CHANGE_HEADS[2]], rows);
        for notice in &self.notices {
            page.line(format!("\nNote: {}", page.prose(notice)));
        }
        page.finish()
    }
}
