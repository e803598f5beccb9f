//! Follows findings from one interim report to the next.
//!
//! One moment can mislead, as when a burst of requests is in flight. So a finding is established only once two
//! reports in a row have it, and is withdrawn once two in a row do not.

use std::collections::{BTreeMap, VecDeque};

use gpuleak_format::Device;

use super::findings::{FindingSummary, Share};

/// A leak that has grown for this long needs no second report, which in a long run comes late.
const CONVINCING_SECONDS: f64 = 60.0;
/// A rate is that of the reports in this time, so it falls to 0 while a server is idle.
const RATE_SECONDS: f64 = 600.0;

pub enum News {
    Established(FindingSummary),
    Withdrawn(FindingSummary),
}

struct Followed {
    latest: FindingSummary,
    is_established: bool,
    was_missing: bool,
    /// By process and device: seconds and bytes, the oldest first.
    sizes: BTreeMap<(u32, Device), VecDeque<(f64, f64)>>,
}

#[derive(Default)]
pub struct Established {
    followed: Vec<Followed>,
}

impl Established {
    /// `findings` are those of a report that was begun at `seconds`.
    pub fn update(&mut self, findings: &[FindingSummary], seconds: f64) -> Vec<News> {
        let mut news = Vec::new();
        let mut earlier = std::mem::take(&mut self.followed);
        for finding in findings {
            let known = earlier.iter().position(|known| known.latest.is_same_as(finding));
            let known = known.map(|index| earlier.swap_remove(index));
            let was_established = known.as_ref().is_some_and(|known| known.is_established);
            // A loop that may only have loaded something has to go on.
            let is_confirmed = known
                .as_ref()
                .is_some_and(|known| !finding.may_be_setup || finding.bytes() > known.latest.bytes());
            let is_established = was_established || is_confirmed || is_convincing(finding);
            if is_established && !was_established {
                news.push(News::Established(finding.clone()));
            }
            let mut sizes = known.map(|known| known.sizes).unwrap_or_default();
            for share in &finding.shares {
                note_size(sizes.entry((share.pid, share.device)).or_default(), share, seconds);
            }
            self.followed.push(Followed {
                latest: finding.clone(),
                is_established,
                was_missing: false,
                sizes,
            });
        }
        for missing in earlier.into_iter().filter(|missing| missing.is_established) {
            match missing.was_missing {
                true => news.push(News::Withdrawn(missing.latest)),
                false => self.followed.push(Followed { was_missing: true, ..missing }),
            }
        }
        news
    }

    /// With their recent rates.
    pub fn findings(&self) -> Vec<FindingSummary> {
        let with_recent_rates = |followed: &Followed| {
            let mut finding = followed.latest.clone();
            for share in &mut finding.shares {
                let recent = rate(&followed.sizes[&(share.pid, share.device)]);
                share.bytes_per_second = share.bytes_per_second.map(|average| recent.unwrap_or(average));
            }
            finding
        };
        self.followed.iter().filter(|followed| followed.is_established).map(with_recent_rates).collect()
    }
}

fn seconds_of_growth(share: &Share) -> Option<f64> {
    share.bytes_per_second.filter(|&rate| rate > 0.0).map(|rate| share.bytes as f64 / rate)
}

fn is_convincing(finding: &FindingSummary) -> bool {
    let mut lengths = finding.shares.iter().filter_map(seconds_of_growth);
    !finding.may_be_setup && lengths.any(|seconds| seconds >= CONVINCING_SECONDS)
}

fn note_size(sizes: &mut VecDeque<(f64, f64)>, share: &Share, seconds: f64) {
    if sizes.is_empty() {
        sizes.extend(seconds_of_growth(share).map(|length| (seconds - length, 0.0)));
    }
    sizes.push_back((seconds, share.bytes as f64));
    while sizes.get(1).is_some_and(|&(then, _)| seconds - then >= RATE_SECONDS) {
        sizes.pop_front();
    }
}

fn rate(sizes: &VecDeque<(f64, f64)>) -> Option<f64> {
    let (then, before) = sizes.front()?;
    let (now, after) = sizes.back()?;
    (now > then).then(|| (after - before).max(0.0) / (now - then))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It has grown by 100 bytes a second.
    fn leak(bytes: u64) -> FindingSummary {
        let shares = vec![Share { bytes, bytes_per_second: Some(100.0), ..Share::default() }];
        FindingSummary { is_leak: true, site: "serve.py:9".into(), shares, ..FindingSummary::default() }
    }

    /// For each report, 3 s apart: `+` for a finding that is established, and `-` for one that is withdrawn.
    fn told(reports: &[Option<FindingSummary>]) -> String {
        let mut established = Established::default();
        let sign = |(index, finding): (usize, &Option<FindingSummary>)| match established
            .update(finding.as_slice(), index as f64 * 3.0)[..]
        {
            [] => '.',
            [News::Established(_)] => '+',
            [News::Withdrawn(_)] => '-',
            _ => '?',
        };
        reports.iter().enumerate().map(sign).collect()
    }

    #[test]
    fn it_takes_two_reports_in_a_row_to_tell_of_a_finding_or_to_withdraw_it() {
        let seen = || Some(leak(300));
        assert_eq!(
            told(&[seen(), None, seen(), seen(), seen(), None, seen(), None, None, None]),
            "...+....-."
        );
    }

    #[test]
    fn a_long_leak_is_told_at_once_and_a_finished_load_never() {
        assert_eq!(told(&[Some(leak(6000))]), "+");
        let load = |bytes| Some(FindingSummary { may_be_setup: true, ..leak(bytes) });
        assert_eq!(told(&[load(6000), load(6000), load(6000)]), "...");
        assert_eq!(told(&[load(300), load(600)]), ".+");
    }

    #[test]
    fn learning_the_holder_makes_no_new_finding() {
        let held = |site: &str| {
            Some(FindingSummary { holder: Some("log[*]".into()), site: site.into(), ..leak(900) })
        };
        assert_eq!(
            told(&[
                Some(leak(300)),
                Some(leak(600)),
                held("serve.py:9"),
                held("serve.py:8"),
                held("serve.py:8")
            ]),
            ".+..."
        );
    }

    #[test]
    fn the_rate_falls_to_nothing_in_an_idle_server() {
        let mut established = Established::default();
        let mut rate_after = |seconds: f64, bytes| {
            established.update(&[leak(bytes)], seconds);
            established.findings()[0].shares[0].bytes_per_second
        };
        assert_eq!(rate_after(100.0, 10_000), Some(100.0));
        assert_eq!(rate_after(200.0, 20_000), Some(100.0));
        assert_eq!(rate_after(400.0, 20_000), Some(50.0));
        assert_eq!(rate_after(800.0, 20_000), Some(0.0));
    }
}
