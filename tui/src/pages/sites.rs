//! The table of sites, and the chosen one's details.

use gpuleak_analysis::units::{change, grouped, size};
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{Canvas, below, details, duration, fitted, row_of};
use crate::app::{App, ClickTarget, Order};
use crate::model::Site;
use crate::theme::{ALARM, QUIET, STRONG};

const WIDTHS: [usize; 4] = [11, 11, 8, 9];

fn line(site: &Site, width: usize) -> Line<'static> {
    let bytes = site.bytes_before.map_or(size(site.bytes), |before| change(before, site.bytes));
    let growth = site.growth.map_or(String::new(), |bytes| format!("+{}", size(bytes)));
    let cells = [bytes, growth, grouped(site.blocks), site.age_us.map_or(String::new(), duration)];
    let [bytes, growth, blocks, age] =
        std::array::from_fn(|index| format!("{:>1$}", cells[index], WIDTHS[index]));
    let room = width.saturating_sub(WIDTHS.iter().sum::<usize>() + 2);
    let place_room = if room > 70 { room * 2 / 5 } else { room };
    let place = if site.place.chars().count() < place_room { &site.place } else { &site.short_place };
    let holder = fitted(site.holder.as_deref().unwrap_or_default(), room - place_room);
    vec![
        bytes.into(),
        Span::styled(growth, ALARM),
        blocks.into(),
        age.into(),
        format!("  {}", fitted(place, place_room)).into(),
        Span::styled(holder, QUIET),
    ]
    .into()
}

impl App {
    /// Its rows are those of the page from `first` on.
    pub(super) fn draw_site_table(&self, canvas: &mut Canvas, area: Rect, first: usize) {
        let is_compared = self.picture.as_ref().is_some_and(|picture| picture.compared_with.is_some());
        let heads = [
            (Order::Bytes, if is_compared { "change" } else { "live" }),
            (Order::Growth, "per iter."),
            (Order::Blocks, "blocks"),
            (Order::Age, "age"),
            (Order::Place, "site"),
        ];
        let mut rest = row_of(area, 0);
        for ((order, name), width) in heads.into_iter().zip(WIDTHS.into_iter().chain([7])) {
            let head = if order == self.order { format!("▾{name}") } else { name.into() };
            let width = (width as u16).min(rest.width);
            let head =
                if order == Order::Place { format!("  {head}") } else { format!("{head:>0$}", width.into()) };
            canvas.line(rest, 0, Span::styled(head, if order == self.order { STRONG } else { QUIET }));
            canvas.click_targets.push((Rect { width, ..rest }, ClickTarget::Heading(order)));
            rest = Rect { x: rest.x + width, width: rest.width - width, ..rest };
        }
        let sites = self.sites();
        if sites.is_empty() {
            let why = if self.search.is_empty() {
                "Nothing is live here; p goes to the peak."
            } else {
                "No site matches; Esc clears the search."
            };
            canvas.line(area, 1, Span::styled(format!("  {why}"), QUIET));
        }
        canvas.list(below(area, 1), 1, first..first + sites.len(), self.row(), |row| {
            vec![line(sites[row - first], area.width.into())]
        });
    }

    pub(super) fn draw_sites(&self, canvas: &mut Canvas, area: Rect) {
        let sites = self.sites();
        let height = (sites.len() + 2).min(usize::from(area.height) / 2);
        self.draw_site_table(canvas, Rect { height: height as u16, ..area }, 0);
        let Some(site) = sites.get(self.row()) else { return };
        let area = below(area, height);
        canvas.rule(area, "Chosen site", STRONG);
        let lines = details::of_site(site, &[], area.width.into(), self.is_unfolded);
        for (row, line) in lines.into_iter().enumerate() {
            canvas.line(area, row + 1, line);
        }
    }
}
