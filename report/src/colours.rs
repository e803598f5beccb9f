//! The colours of roles, the same in every picture. Black text reads on each, and neighbours differ in lightness.

use gpuleak_analysis::Role;

pub type Rgb = [u8; 3];

pub const CACHED: Rgb = [0xe3, 0xe8, 0xee];
pub const ALARM: Rgb = [0xc6, 0x28, 0x28];

pub fn of_role(role: Role) -> Rgb {
    match role {
        Role::Weights => [0x4f, 0x94, 0xd4],
        Role::Gradients => [0x8f, 0xd6, 0xc0],
        Role::OptimizerState => [0xa9, 0x8a, 0xd6],
        Role::Activations => [0xff, 0xad, 0x4d],
        Role::Temporaries => [0xf5, 0xe0, 0x6b],
        Role::Workspaces => [0xa8, 0x8a, 0x72],
        Role::Other => [0xa6, 0xa6, 0xa6],
    }
}

pub fn hex([red, green, blue]: Rgb) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}
