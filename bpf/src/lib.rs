//! Traces a process from outside, with uprobes, and gives the same records as the agent.

mod driver;
mod image;
mod kernel;
mod machine;
mod outbox;
mod process;
mod procfs;
mod python;
mod refusal;
mod space;
mod stacks;
mod threads;
mod tracer;

pub use machine::{check_privilege, kernel_release};
pub use outbox::Batch;
pub use process::Scope;
pub use procfs::{descendants, stat_fields};
pub use tracer::{News, Tracer};

mod shared {
    macro_rules! field_type {
        ($kind:ident) => {
            $kind
        };
        ($kind:ident $count:literal) => {
            [$kind; $count]
        };
    }

    macro_rules! shared {
        (
            constants { $($constant:ident = $value:literal;)* }
            structs { $($name:ident { $($field:ident: $kind:ident $([$count:literal])?),* })* }
        ) => {
            $(#[allow(dead_code)] pub const $constant: u32 = $value;)*
            $(
                // `Pod` refuses padding, so C can only agree on the layout.
                #[repr(C)]
                #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
                pub struct $name { $(pub $field: field_type!($kind $($count)?)),* }
            )*
        };
    }
    include!("shared.rs");
}
