//! The view in a terminal. It reads no trace: it sends [`model::Request`]s and draws the [`model::Update`]s that
//! come back, so a frame costs the same however long the run is.

mod app;
mod input;
pub mod model;
mod pages;
mod screenshot;
mod session;
mod theme;

pub use app::{App, Choice, Control};
pub use ratatui::buffer::Buffer;
pub use ratatui::crossterm::event::KeyCode;
pub use session::{Session, check_terminal, terminal_size};
