//! The account of a failure or a peak, as text.

use crate::account::Account;
use crate::text::{WIDTH, size};

const MARGIN: usize = 11;
const BAR_WIDTH: usize = 58;
const MODULES: usize = 5;

fn labelled(label: &str, rows: impl IntoIterator<Item = String>, lines: &mut Vec<String>) {
    let labels = std::iter::once(label).chain(std::iter::repeat(""));
    lines.extend(
        labels.zip(rows).map(|(label, row)| format!("   {label:0$}{row}", MARGIN - 3).trim_end().to_owned()),
    );
}

/// As many items on a line as fit, with none cut in two.
fn flowed(items: impl Iterator<Item = String>, gap: &str) -> Vec<String> {
    let mut rows: Vec<String> = Vec::new();
    for item in items {
        match rows
            .last_mut()
            .filter(|row| MARGIN + row.chars().count() + gap.len() + item.chars().count() <= WIDTH)
        {
            Some(row) => *row += &format!("{gap}{item}"),
            None => rows.push(item),
        }
    }
    rows
}

pub fn describe(account: &Account, lines: &mut Vec<String>) {
    labelled("when", account.place.clone(), lines);
    let sites = account
        .sites
        .iter()
        .enumerate()
        .map(|(index, site)| if index == 0 { site.clone() } else { format!("→ {site}") });
    labelled("at", flowed(sites, " "), lines);
    let legend =
        flowed(account.bands.iter().map(|band| format!("{} {}", band.kind.sign(), band.label)), "   ");
    let bar = format!("{}  {}", account.bar(BAR_WIDTH), account.scale);
    labelled("roles", [bar].into_iter().chain(legend).chain(account.note.map(Into::into)), lines);
    let role_width = account.largest.iter().map(|group| group.role_text.chars().count()).max().unwrap_or(0);
    let largest = account.largest.iter().map(|group| {
        format!(
            "{:>10}  {:role_width$}  {}: {}",
            size(group.bytes),
            group.role_text,
            group.description,
            group.tensors()
        )
    });
    labelled("largest", largest, lines);
    labelled("shape", account.origin.map(Into::into), lines);
    labelled("to come", account.to_come.clone(), lines);
}

pub fn modules(account: &Account, lines: &mut Vec<String>) {
    let shown = || account.modules.iter().take(MODULES);
    let width = shown().map(|row| row.label.chars().count()).max().unwrap_or(0).min(60);
    let rows = shown()
        .map(|row| format!("{:>10}  {:width$}  {}", size(row.roles.total()), row.label, row.main_roles()));
    labelled("modules", rows, lines);
}
