//! The account of a failure or a peak, which the text, the Markdown and the HTML all show.

use gpuleak_analysis::{Phase, Process, Role};

use crate::model::{BreakdownReport, DeviceReport, FailureReport, GroupReport, LayersRow, PeakReport};
use crate::text::{self, inert, size};
use crate::wording;

const LARGEST: usize = 5;
/// A peak below this part of the card is drawn to its own scale.
const SMALLEST_PART_OF_CARD: u64 = 4;
/// A peak is another story than the failure if some role differs by more than this part of it.
const OTHER_PEAK: u64 = 10;
const INFERRED: &str =
    "Roles are inferred from stacks and lifetimes: this trace has no record of the job's models.";

pub struct Account<'a> {
    pub headline: String,
    /// The phase, the module and the operation.
    pub place: Option<String>,
    /// The user's line, and the library's frame below it.
    pub sites: Vec<String>,
    /// What lies on the card, and then what found no room.
    pub bands: Vec<Band>,
    /// What the bands that fit add up to: "the card: 2.00 GiB".
    pub scale: String,
    pub largest: &'a [GroupReport<'a>],
    pub modules: &'a [LayersRow],
    /// Where the largest tensors get their shape from.
    pub origin: Option<&'a str>,
    pub to_come: Option<String>,
    pub note: Option<&'static str>,
}

pub struct Band {
    pub kind: BandKind,
    pub bytes: u64,
    /// With its size.
    pub label: String,
}

#[derive(Clone, Copy, PartialEq)]
pub enum BandKind {
    Role(Role),
    Cached,
    Outside,
    Free,
    Request,
    ToCome,
}

impl BandKind {
    pub fn sign(self) -> char {
        match self {
            Self::Role(role) => wording::role_letter(role),
            Self::Cached => '-',
            Self::Outside => 'x',
            Self::Free => '.',
            Self::Request => '!',
            Self::ToCome => '+',
        }
    }

    pub fn is_on_card(self) -> bool {
        !matches!(self, Self::Request | Self::ToCome)
    }
}

fn band(kind: BandKind, name: &str, bytes: u64) -> Option<Band> {
    (bytes > 0).then(|| Band { kind, bytes, label: format!("{name} {}", size(bytes)) })
}

fn role_bands(breakdown: &BreakdownReport) -> Vec<Band> {
    let band = |(role, sizes)| Band {
        kind: BandKind::Role(role),
        bytes: breakdown.roles.0[role],
        label: format!("{} {sizes}", wording::role_name(role)),
    };
    breakdown.role_sizes().map(band).collect()
}

impl<'a> Account<'a> {
    /// The failure that ended the job, or else the peak.
    pub fn of(process: &Process, device: &'a DeviceReport<'a>) -> Option<Self> {
        let failure = device.out_of_memory.as_ref().filter(|failure| failure.fatal);
        let of_failure = failure.and_then(|failure| Self::of_failure(process, device, failure));
        of_failure.or_else(|| Self::of_peak(device, device.peak.as_ref()?))
    }

    /// The peak of a job that ran out of memory at another moment, with something else live.
    pub fn of_other_peak(device: &'a DeviceReport<'a>) -> Option<Self> {
        let at_failure = device.out_of_memory.as_ref().filter(|failure| failure.fatal)?.breakdown.as_ref()?;
        let peak = device.peak.as_ref()?;
        let differs = |(role, bytes): (Role, u64)| {
            bytes.abs_diff(at_failure.roles.0[role]) > peak.usage.live_bytes / OTHER_PEAK
        };
        peak.breakdown.roles.0.iter().any(differs).then(|| Self::of_peak(device, peak))?
    }

    fn new(headline: String, breakdown: &'a BreakdownReport<'a>) -> Self {
        Self {
            headline,
            place: None,
            sites: Vec::new(),
            bands: role_bands(breakdown),
            scale: String::new(),
            largest: &breakdown.largest[..breakdown.largest.len().min(LARGEST)],
            modules: &breakdown.merged_modules,
            origin: breakdown.shape_origin.as_ref().map(|origin| origin.sentence.as_str()),
            to_come: None,
            note: breakdown.roles_inferred.then_some(INFERRED),
        }
    }

    fn of_peak(device: &DeviceReport, peak: &'a PeakReport<'a>) -> Option<Self> {
        let live = Some(peak.usage.live_bytes).filter(|&live| live > 0)?;
        let mut account = Self::new(format!("Peak: {} live", size(live)), &peak.breakdown);
        account.place = peak.work.as_ref().and_then(|work| work.place());
        let reserved = peak.reserved_bytes.max(live);
        account.bands.extend(band(BandKind::Cached, "cached", reserved - live));
        account.scale = match device.total_bytes {
            Some(card) if card >= reserved && reserved >= card / SMALLEST_PART_OF_CARD => {
                account.bands.extend(band(BandKind::Free, "the rest of the card", card - reserved));
                format!("the card: {}", size(card))
            }
            Some(card) => format!("{} reserved, of {}", size(reserved), size(card)),
            None => format!("{} reserved", size(reserved)),
        };
        Some(account)
    }

    fn of_failure(process: &Process, device: &DeviceReport, failure: &'a FailureReport<'a>) -> Option<Self> {
        let breakdown = failure.breakdown.as_ref()?;
        let tensor =
            failure.work.tensor.as_ref().map(|tensor| format!(", {}", inert(tensor))).unwrap_or_default();
        let name = text::device_name(process, device.device);
        let live = breakdown.roles.0.total();
        let headline =
            format!("Out of memory on {name}: no room for {}{tensor}", size(failure.requested_bytes));
        let mut account = Self::new(headline, breakdown);
        account.place = failure.work.place();
        let sites = failure.site.into_iter().chain(failure.work.library_site);
        account.sites = sites.map(|site| text::site(Some(site.frame))).collect();

        let cached =
            failure.cache.as_ref().map_or(0, |cache| cache.free_bytes.saturating_add(cache.deferred_bytes));
        let reserved = live.saturating_add(cached);
        account.bands.extend(band(BandKind::Cached, "cached", cached));
        account.scale = format!("{} live", size(live));
        if let Some((limit, card)) = failure.limit_bytes.zip(device.total_bytes) {
            account.bands.extend(band(
                BandKind::Outside,
                "unavailable to PyTorch",
                card.saturating_sub(limit),
            ));
            account.bands.extend(band(BandKind::Free, "free", limit.saturating_sub(reserved)));
            account.scale = format!("the card: {}", size(card));
        } else if let Some(card) = device.total_bytes {
            account.bands.extend(band(BandKind::Free, "the rest of the card", card.saturating_sub(reserved)));
            account.scale = format!("the card: {}", size(card));
        }
        account.bands.extend(band(BandKind::Request, "the failed request", failure.requested_bytes));
        if let Some(more) = &failure.still_to_come {
            let state = more.optimizer_state_bytes;
            let all = more.gradient_bytes.saturating_add(state.unwrap_or(0));
            // A request in the optimizer is for some of that state.
            let is_request = failure.work.source.phase == Some(Phase::Optimizer);
            let beyond = all.saturating_sub(if is_request { failure.requested_bytes } else { 0 });
            account.bands.extend(band(
                BandKind::ToCome,
                if is_request { "more to come" } else { "to come" },
                beyond,
            ));
            let whose = inert(&more.optimizers.join(" and "));
            let gradients =
                (more.gradient_bytes > 0).then(|| format!("{} of gradients", size(more.gradient_bytes)));
            let state = match state {
                Some(0) => None,
                Some(bytes) => Some(format!("{} of {whose}'s state", size(bytes))),
                None => Some(format!("{whose}'s state, whose size gpuleak does not know")),
            };
            account.to_come = Some(format!(
                "{} had not been allocated yet",
                Vec::from_iter(gradients.into_iter().chain(state)).join(" and ")
            ));
        }
        Some(account)
    }

    /// `[WWWAAAAAAAA--..]!!!!`, in about `width` characters.
    pub fn bar(&self, width: usize) -> String {
        let total = self.bands.iter().map(|band| band.bytes as f64).sum::<f64>().max(1.0);
        let mut bar = String::new();
        let mut beyond = String::new();
        let mut sum = 0.0;
        let mut drawn = 0;
        for band in &self.bands {
            sum += band.bytes as f64;
            let end = (sum / total * width as f64).round() as usize;
            // However small the request was, it is the point.
            let cells = end.saturating_sub(drawn).max(usize::from(band.kind == BandKind::Request));
            drawn += cells;
            let side = if band.kind.is_on_card() { &mut bar } else { &mut beyond };
            side.extend(std::iter::repeat_n(band.kind.sign(), cells));
        }
        format!("[{bar}]{beyond}")
    }
}
