//! The few lines that are printed at a mark while the job runs.

use gpuleak_analysis::{Process, SiteUse};
use gpuleak_format::{Figures, Mark};

use super::text;

const SITES: usize = 3;

/// One device at a mark that was shown.
pub struct DeviceAtMark {
    pub mark: String,
    pub figures: Figures,
    pub sites: Vec<SiteUse>,
    /// If the first has nearly everything: its bytes by the library's frame below it.
    pub below_first: Vec<SiteUse>,
}

pub fn render(
    process: &Process,
    whose: Option<String>,
    mark: &Mark,
    now: &DeviceAtMark,
    before: Option<&DeviceAtMark>,
) -> String {
    let whose = whose.map_or(String::new(), |name| format!(", {name}"));
    let against = before.map_or(String::new(), |before| format!(", changes since {}", before.mark));
    let mut lines = vec![format!(
        "gpuleak: {} on {}{whose}{against}",
        text::mark_name(mark),
        text::device_name(process, now.figures.device)
    )];

    let site = |site: Option<_>| text::site(site.map(|frame| process.stacks.frame(frame)));
    if let Some(request) = mark.request {
        lines.push(format!(
            "  no room for {} at {}",
            text::size(request.bytes),
            site(process.stacks.site(mark.stack))
        ));
    }
    let figure = |name: &str, pick: fn(&Figures) -> Option<u64>| {
        let bytes = pick(&now.figures);
        let change = before.and_then(|before| pick(&before.figures)).zip(bytes);
        let change =
            change.map_or(String::new(), |(before, now)| format!(" ({})", text::change(before, now)));
        format!("{name} {}{change}", text::size_or_unknown(bytes))
    };
    lines.push(format!(
        "  {}, {}, {}",
        figure("live", |figures| figures.live_bytes),
        figure("peak", |figures| figures.peak_live_bytes),
        figure("reserved", |figures| figures.reserved_bytes)
    ));

    let grown = before.map_or(Vec::new(), |before| SiteUse::growth(&before.sites, &now.sites));
    let holds = if now.below_first.is_empty() { &now.sites } else { &now.below_first };
    if let Some(first) = now.sites.first().filter(|_| !now.below_first.is_empty()) {
        lines.push(format!("  under {:>11}  {}", text::size(first.bytes), site(first.site)));
    }
    for (heading, sign, sites) in [("holds", "", holds), ("grew", "+", &grown)] {
        for (heading, found) in [heading].into_iter().chain([""; SITES - 1]).zip(sites) {
            lines.push(format!(
                "  {heading:5} {:>11}  {}",
                format!("{sign}{}", text::size(found.bytes)),
                site(found.site)
            ));
        }
    }
    lines.join("\n") + "\n"
}
