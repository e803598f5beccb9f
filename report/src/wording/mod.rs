//! The words for what the analysis returns as typed values.

mod dismissals;
mod evidence;
mod fixes;
mod holders;
pub mod replays;
mod roles;

pub use dismissals::{doubt, reason};
pub use evidence::evidence;
pub use fixes::advice;
pub use holders::{held_by, holding, path, role, tensor};
pub use roles::{
    iteration, layers, module, part_names, phase, role_letter, role_name, role_with_part, starts_with_index,
};
