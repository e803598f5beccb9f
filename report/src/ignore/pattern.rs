//! The patterns of `--ignore`, and whether one matches a finding.

use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use gpuleak_analysis::Kind;
use gpuleak_format::Frame;
use wildmatch::WildMatchPattern;

/// Every pair of cuts in a holder is tried, and the job decides how long a holder is.
const MOST_CUTS: usize = 200;

/// Only `*` is special, as holders have `?` and brackets in them.
type Wildcard = WildMatchPattern<'*', '\0'>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Subject {
    Kind,
    Site,
    Holder,
    Any,
}

#[derive(Clone, Debug)]
pub struct Pattern {
    /// As it was given.
    pub text: String,
    subject: Subject,
    body: String,
}

impl FromStr for Pattern {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let text = text.trim();
        let (prefix, rest) = text.split_once(':').unwrap_or(("", text));
        let (subject, body) = match prefix.trim().to_lowercase().as_str() {
            "kind" => (Subject::Kind, rest.trim()),
            "site" => (Subject::Site, rest.trim()),
            "holder" => (Subject::Holder, rest.trim()),
            _ => (Subject::Any, text),
        };
        ensure!(!body.is_empty(), "the pattern is empty; give a kind, a site or a holder, as in train.py:41");
        let kinds = Kind::ALL.map(Kind::name);
        ensure!(
            subject != Subject::Kind || kinds.iter().any(|kind| matches_kind(body, kind)),
            "there is no kind {body:?}; the kinds are {}",
            kinds.join(", ")
        );
        Ok(Self { text: text.into(), subject, body: body.into() })
    }
}

impl Pattern {
    /// One site or one holder is enough. Memory that is no finding has no kind.
    pub fn matches(&self, kind: Option<&str>, sites: &[&Frame], holders: &[&str]) -> bool {
        let is_about = |subject| self.subject == subject || self.subject == Subject::Any;
        is_about(Subject::Kind) && kind.is_some_and(|kind| matches_kind(&self.body, kind))
            || is_about(Subject::Site) && sites.iter().any(|site| matches_site(&self.body, site))
            || is_about(Subject::Holder) && holders.iter().any(|holder| matches_holder(&self.body, holder))
    }
}

fn matches_kind(pattern: &str, kind: &str) -> bool {
    Wildcard::new(&pattern.to_lowercase().replace(['_', ' '], "-")).matches(kind)
}

/// `train.py:41 in step`, as the report has it, or any part of that but the line alone.
fn matches_site(pattern: &str, site: &Frame) -> bool {
    let is_in_function = |(place, function)| matches_place(place, site) && matches_function(function, site);
    matches_place(pattern, site)
        || matches_function(pattern, site)
        || pattern.rsplit_once(" in ").is_some_and(is_in_function)
}

fn matches_place(pattern: &str, site: &Frame) -> bool {
    let is_at_line = |(file, line): (&str, &str)| {
        site.line.is_some_and(|number| Wildcard::new(line).matches(&number.to_string()))
            && matches_file(file, site)
    };
    matches_file(pattern, site) || pattern.rsplit_once(':').is_some_and(is_at_line)
}

fn matches_file(pattern: &str, site: &Frame) -> bool {
    // A bare name must not match the folders that the project happens to lie in.
    if !pattern.contains('/') {
        return Wildcard::new(pattern).matches(site.file.rsplit('/').next().unwrap_or_default());
    }
    let pattern = pattern.trim_start_matches("./").trim_end_matches('/');
    let as_file = Wildcard::new(pattern);
    let as_folder = Wildcard::new(&format!("{pattern}/*"));
    let mut endings = endings(&site.file, '/').chain(endings(&site.path, '/'));
    endings.any(|ending| as_file.matches(ending) || as_folder.matches(ending))
}

fn matches_function(pattern: &str, site: &Frame) -> bool {
    let wildcard = Wildcard::new(pattern.trim_end_matches("()"));
    endings(&site.function, '.').chain(endings(&site.function, ':')).any(|ending| wildcard.matches(ending))
}

/// The whole text, and what follows each separator.
fn endings(text: &str, separator: char) -> impl Iterator<Item = &str> {
    [text].into_iter().chain(text.match_indices(separator).map(|(at, _)| &text[at + 1..]))
}

/// Any stretch of the holder that cuts no word in two.
fn matches_holder(pattern: &str, holder: &str) -> bool {
    let is_in_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let cuts: Vec<_> = (0..=holder.len())
        .filter(|&at| holder.is_char_boundary(at))
        .filter(|&at| !(holder[..at].ends_with(is_in_word) && holder[at..].starts_with(is_in_word)))
        .take(MOST_CUTS)
        .collect();
    let wildcard = Wildcard::new(pattern);
    let matches_from =
        |index: usize| cuts[index + 1..].iter().any(|&end| wildcard.matches(&holder[cuts[index]..end]));
    wildcard.matches(holder) || (0..cuts.len()).any(matches_from)
}

#[cfg(test)]
mod tests {
    use gpuleak_format::Origin;

    use super::*;

    fn frame(file: &str, line: u32, function: &str) -> Frame {
        Frame::new(
            format!("/home/ann/project/{file}"),
            file.into(),
            Some(line),
            function.into(),
            Origin::User,
        )
    }

    fn matches(pattern: &str) -> bool {
        let sites = [&frame("train.py", 41, "step"), &frame("src/models/net.py", 7, "Net.forward")];
        let holders = ["history[*].grad_fn → saved tensors", "main() local model.cache['größe']"];
        pattern.parse::<Pattern>().unwrap().matches(Some("retained-graph"), &sites, &holders)
    }

    #[test]
    fn a_pattern_matches_by_kind_site_or_holder() {
        let kinds = ["retained-graph", "retained_graph", "Retained Graph", "KIND: retained*", " * "];
        let files =
            ["train.py", "train.py:41", "./train.py:4*", "site:net.py:7", "train.py:41 in step", "*.py"];
        let folders =
            ["src/models/*", "src/models", "models/", "/home/ann/project/train.py", "project/src/*.py:7"];
        let functions = ["step", "step()", "site:forward", "Net.forward", "train.py in step"];
        let holders =
            ["history", "history[*]", "model.cache", "*.cache", ".cache", "holder:cache", "hist*", "größe"];
        let pasted = ["history[*].grad_fn → saved tensors", "main() local model.cache['größe']"];
        for pattern in [&kinds[..], &files, &folders, &functions, &holders, &pasted].concat() {
            assert!(matches(pattern), "{pattern}");
        }
    }

    #[test]
    fn a_pattern_matches_no_part_of_a_name_and_no_other_subject() {
        let kinds = ["growth", "kind:growth", "graph", "holder:retained-graph"];
        let files =
            ["train.py:4", "train.py:7", "rain.py", "train", "41", "train.py:41 in forward", "train.p?"];
        let folders = ["project", "ann", "src/model", "odels/*", "tests/*"];
        let holders =
            ["story", "hist", "History", "model.cach", "*.cac", "other.cache", "grad", "gr", "history.*x"];
        let subjects = ["site:history", "holder:train.py", "holder:step", "ward"];
        for pattern in [&kinds[..], &files, &folders, &holders, &subjects].concat() {
            assert!(!matches(pattern), "{pattern}");
        }
    }

    #[test]
    fn a_bad_pattern_is_told_why() {
        for (pattern, reason) in
            [("", "empty"), (" ", "empty"), ("site:", "empty"), ("kind:grwth", "are growth, ")]
        {
            assert!(pattern.parse::<Pattern>().unwrap_err().to_string().contains(reason), "{pattern}");
        }
    }
}
