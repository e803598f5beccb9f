//! The account of a failure or a peak, as the page's template takes it.

use gpuleak_analysis::RoleBytes;
use serde_json::{Value, json};

use crate::account::{Account, Band, BandKind};
use crate::colours::{self, hex};
use crate::model::LayersRow;
use crate::text::size;
use crate::wording;

const MOST_MODULES: usize = 15;

pub fn fields(account: &Account, whose: Option<String>) -> Value {
    let (on_card, beyond): (Vec<_>, Vec<_>) = account.bands.iter().partition(|band| band.kind.is_on_card());
    let bytes = |bands: &[&Band]| bands.iter().map(|band| band.bytes as f64).sum::<f64>();
    let largest = account.largest.iter().map(|group| {
        json!({"size": size(group.bytes), "role": group.role_text, "of": group.description, "tensors": group.tensors()})
    });
    let widest = account.modules.first().map_or(1, |row| row.roles.total());
    json!({
        "whose": whose,
        "headline": account.headline,
        "place": account.place,
        "sites": account.sites,
        "on_card": Vec::from_iter(on_card.iter().copied().map(band)),
        "card_percent": 100.0 * bytes(&on_card) / (bytes(&on_card) + bytes(&beyond)).max(1.0),
        "beyond": Vec::from_iter(beyond.iter().copied().map(band)),
        "scale": account.scale,
        "largest": Vec::from_iter(largest),
        "origin": account.origin,
        "to_come": account.to_come,
        "note": account.note,
        "modules": Vec::from_iter(account.modules.iter().take(MOST_MODULES).map(|row| module(row, widest))),
    })
}

fn band(band: &Band) -> Value {
    let colour = match band.kind {
        BandKind::Role(role) => hex(colours::of_role(role)),
        BandKind::Cached => hex(colours::CACHED),
        BandKind::Outside => "#555".into(),
        BandKind::Free => "transparent".into(),
        BandKind::Request => hex(colours::ALARM),
        BandKind::ToCome => "#eba5a5".into(),
    };
    json!({"label": band.label, "bytes": band.bytes, "colour": colour})
}

fn module(row: &LayersRow, widest: u64) -> Value {
    json!({
        "label": row.label,
        "size": size(row.roles.total()),
        "percent": 100.0 * row.roles.total() as f64 / widest.max(1) as f64,
        "bands": role_bands(&row.roles),
        "layers": Vec::from_iter(row.layers.iter().map(|layer| module(layer, widest))),
    })
}

fn role_bands(roles: &RoleBytes) -> Vec<Value> {
    let with_bytes = roles.iter().filter(|(_, bytes)| *bytes > 0);
    let label = |role, bytes| format!("{} {}", wording::role_name(role), size(bytes));
    with_bytes
        .map(|(role, bytes)| band(&Band { kind: BandKind::Role(role), bytes, label: label(role, bytes) }))
        .collect()
}
