//! Colours of middle brightness, which read on light and on dark. Nothing is told by colour alone.

use gpuleak_analysis::Role;
use ratatui::buffer::Buffer;
use ratatui::style::{Color, Style};

pub const LIVE: Style = Style::new().fg(Color::Indexed(32));
pub const CACHED: Style = Style::new().fg(Color::Indexed(67));
pub const USED: Style = Style::new().fg(Color::Indexed(133));
pub const USERS: Style = Style::new().fg(Color::Indexed(166));
pub const ALARM: Style = Style::new().fg(Color::Indexed(167)).bold();
pub const GOOD: Style = Style::new().fg(Color::Indexed(29));
pub const QUIET: Style = Style::new().fg(Color::Indexed(244));
pub const STRONG: Style = Style::new().bold();
pub const CHOSEN: Style = Style::new().reversed();
pub const USERS_BAR: Style = Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(215));
pub const OTHER_BAR: Style = Style::new().fg(Color::Indexed(16)).bg(Color::Indexed(153));

/// The nearest to those of the pictures.
pub fn of_role(role: Role) -> Style {
    Style::new().fg(Color::Indexed(match role {
        Role::Weights => 32,
        Role::Gradients => 72,
        Role::OptimizerState => 140,
        Role::Activations => 208,
        Role::Temporaries => 178,
        Role::Workspaces => 137,
        Role::Other => 245,
    }))
}

pub fn take_colours_out(buffer: &mut Buffer) {
    for cell in &mut buffer.content {
        cell.fg = Color::Reset;
        cell.bg = Color::Reset;
    }
}

/// As xterm has it.
pub fn rgb(colour: Color) -> Option<[u8; 3]> {
    match colour {
        Color::Indexed(index @ 232..) => Some([8 + (index - 232) * 10; 3]),
        Color::Indexed(index @ 16..) => Some(
            [36, 6, 1]
                .map(|weight| (index - 16) / weight % 6)
                .map(|level| if level == 0 { 0 } else { 55 + level * 40 }),
        ),
        _ => None,
    }
}
