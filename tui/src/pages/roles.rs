//! What is live by role, its largest holdings, and its modules, whose repeated layers open.

use gpuleak_analysis::RoleBytes;
use gpuleak_analysis::units::size;
use gpuleak_report::wording::role_name;
use ratatui::layout::Rect;
use ratatui::text::{Line, Span};

use super::{Canvas, below, fitted};
use crate::app::App;
use crate::model::Picture;
use crate::theme::{self, QUIET, STRONG};

const MODULE_BAR: usize = 14;

impl App {
    /// `width` cells stand for `whole` bytes.
    fn role_bar(&self, roles: &RoleBytes, whole: u64, width: usize) -> Vec<Span<'static>> {
        let mut spans = Vec::new();
        let mut sum = 0.0;
        let mut drawn = 0;
        for (role, bytes) in roles.iter() {
            sum += bytes as f64;
            let end = ((sum / whole.max(1) as f64 * width as f64).round() as usize).clamp(drawn, width);
            spans.push(Span::styled(
                self.role_sign(role).to_string().repeat(end - drawn),
                theme::of_role(role),
            ));
            drawn = end;
        }
        spans.push(" ".repeat(width - drawn).into());
        spans
    }

    pub(super) fn draw_roles(&self, canvas: &mut Canvas, area: Rect, picture: &Picture) {
        let width = usize::from(area.width);
        if picture.roles.total() == 0 {
            return canvas.line(area, 1, Span::styled(" No tensor is live here; p goes to the peak.", QUIET));
        }
        canvas.line(area, 0, self.role_bar(&picture.roles, picture.roles.total(), width));
        canvas.line(area, 1, self.role_legend(&picture.roles, area.width));
        let inferred = if picture.are_roles_inferred { " (roles are inferred from stacks)" } else { "" };
        canvas.rule(below(area, 2), &format!("Largest{inferred}"), STRONG);
        let largest = &picture.largest[..picture.largest.len().min(usize::from(area.height) / 4)];
        for (row, group) in largest.iter().enumerate() {
            let sign = Span::styled(self.role_sign(group.role).to_string(), theme::of_role(group.role));
            let text = fitted(&format!(" {}: {}", role_name(group.role), group.text), width - 12);
            canvas.line(area, 3 + row, vec![format!("{:>10} ", size(group.bytes)).into(), sign, text.into()]);
        }
        let area = below(area, 3 + largest.len());
        canvas.rule(area, "Modules, each without its children", STRONG);
        let rows = self.module_rows();
        let Some(widest) = rows.first().map(|(row, _)| row.roles.total()) else {
            return canvas.line(
                area,
                1,
                Span::styled(" None of this memory is known to belong to an nn.Module.", QUIET),
            );
        };
        let list = below(area, 1);
        canvas.list(list, 1, 0..rows.len(), self.row(), |index| {
            let (row, is_layer) = rows[index];
            let sign = match () {
                () if is_layer => "    ",
                () if row.layers.is_empty() => "  ",
                () if self.opened_layers.contains(&row.label) => "▾ ",
                () => "▸ ",
            };
            let label = fitted(
                &format!("{:>10} {sign}{}", size(row.roles.total()), row.label),
                width - MODULE_BAR - 1,
            );
            let bar = self.role_bar(&row.roles, widest, MODULE_BAR);
            vec![Line::from_iter([Span::raw(label + " ")].into_iter().chain(bar))]
        });
        // Reversed, the chosen row's bar would vanish.
        let bars = Rect { x: list.right() - MODULE_BAR as u16, width: MODULE_BAR as u16, ..list };
        canvas.buffer.set_style(bars, ratatui::style::Style::new().not_reversed());
    }
}
