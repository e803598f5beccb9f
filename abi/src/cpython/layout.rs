//! Where each CPython version keeps what stacks and variables are read from, in a 64-bit build with a GIL.
//!
//! `abi/tools/layout.c` prints these numbers from an interpreter's headers.

pub const OBJECT_TYPE: usize = 8;
pub const TYPE_BASIC_SIZE: usize = 32;
pub const TYPE_DEALLOC: usize = 48;
pub const TYPE_NAME: usize = 24;
pub const TYPE_FLAGS: usize = 168;
pub const TYPE_TRAVERSE: usize = 184;
pub const TYPE_DICT: usize = 264;
pub const TYPE_DESCRIPTOR_GET: usize = 272;
pub const TYPE_MRO: usize = 344;
pub const DESCRIPTOR_MEMBER: usize = 40;
pub const MEMBER_FLAGS: usize = 24;
pub const OBJECT_LENGTH: usize = 16;
pub const BYTES_DATA: usize = 32;
pub const TEXT_STATE: usize = 32;
pub const THREAD_NEXT: usize = 8;
/// The cyclic collector's two links lie before each object that it can track.
pub const GC_LINKS_SIZE: usize = 16;
pub const GC_GENERATIONS: usize = 3;
pub const GC_GENERATION_SIZE: usize = 24;
pub const GC_GENERATION_COUNT: usize = 20;
/// From 3.13 on, `_PyRuntime` starts with a table of offsets, which has those of a [`Runtime`] here.
pub const PUBLISHED_RUNTIME: Runtime = Runtime { finalizing: 32, first_interpreter: 40, first_thread: 72 };
/// These two from 3.11 on.
pub const FRAME_OBJECT_DATA: usize = 24;
pub const CODE_VARIABLES: usize = 96;
/// In 3.11 alone.
pub const FRAME_IS_ENTRY: usize = 68;
pub const OWNED_BY_GENERATOR: u8 = 1;
/// Frames with a later owner are the interpreter's own.
pub const OWNED_BY_FRAME_OBJECT: u8 = 2;

#[derive(Clone, Copy)]
pub struct Layout {
    /// In the thread state: the innermost frame, or before 3.13 a C frame that points to it.
    pub thread_frame: usize,
    pub cframe_frame: Option<usize>,
    /// Before 3.12: where the thread state has its innermost C frame, and each of those the one before.
    pub cframes: Option<(usize, usize)>,
    pub frame_caller: usize,
    pub frame_code: usize,
    /// An index in 3.10, then a pointer into the code object.
    pub frame_instruction: usize,
    pub frame_globals: usize,
    pub frame_variables: usize,
    pub code_first_line: usize,
    pub code_file: usize,
    pub code_name: usize,
    pub code_line_table: usize,
    /// The code type's `tp_basicsize`, by which a build with another layout is noticed.
    pub code_size: usize,
    pub inline: Option<InlineFrames>,
    /// In the collector's state: how far the flag for a running collection lies before `gc.garbage`.
    pub gc_collecting_before_garbage: usize,
    /// These three are for a reader outside the process, which can call no function.
    pub thread_id: usize,
    /// Where a string's characters start, if they are all ASCII and if not.
    pub text_data: (usize, usize),
    /// `None` if the interpreter publishes it.
    pub runtime: Option<Runtime>,
}

#[derive(Clone, Copy)]
pub struct Runtime {
    pub finalizing: usize,
    pub first_interpreter: usize,
    /// In an interpreter's state.
    pub first_thread: usize,
}

/// From 3.11 on, frames are no objects and the instructions are part of the code object.
#[derive(Clone, Copy)]
pub struct InlineFrames {
    pub frame_owner: usize,
    pub code_instructions: usize,
    pub code_first_traceable: usize,
    pub generator_frame: usize,
}

const V3_10: Layout = Layout {
    thread_frame: 24,
    cframe_frame: None,
    cframes: Some((48, 8)),
    frame_caller: 24,
    frame_code: 32,
    frame_instruction: 96,
    frame_globals: 48,
    frame_variables: 352,
    code_first_line: 40,
    code_file: 104,
    code_name: 112,
    code_line_table: 120,
    code_size: 176,
    inline: None,
    gc_collecting_before_garbage: 8,
    thread_id: 176,
    text_data: (48, 72),
    runtime: Some(Runtime { finalizing: 16, first_interpreter: 32, first_thread: 8 }),
};

const V3_11: Layout = Layout {
    thread_frame: 56,
    cframe_frame: Some(8),
    cframes: Some((56, 16)),
    frame_caller: 48,
    frame_code: 32,
    frame_instruction: 56,
    frame_globals: 8,
    frame_variables: 72,
    code_first_line: 72,
    code_file: 112,
    code_name: 120,
    code_line_table: 136,
    code_size: 184,
    inline: Some(InlineFrames {
        frame_owner: 69,
        code_instructions: 184,
        code_first_traceable: 168,
        generator_frame: 80,
    }),
    gc_collecting_before_garbage: 8,
    thread_id: 152,
    text_data: (48, 72),
    runtime: Some(Runtime { finalizing: 24, first_interpreter: 40, first_thread: 16 }),
};

const V3_12: Layout = Layout {
    cframe_frame: Some(0),
    cframes: None,
    frame_caller: 8,
    frame_code: 0,
    frame_globals: 24,
    code_first_line: 68,
    code_size: 192,
    inline: Some(InlineFrames {
        frame_owner: 70,
        code_instructions: 192,
        code_first_traceable: 176,
        generator_frame: 72,
    }),
    thread_id: 136,
    text_data: (40, 56),
    runtime: Some(Runtime { finalizing: 24, first_interpreter: 40, first_thread: 72 }),
    ..V3_11
};

const V3_13: Layout = Layout {
    thread_frame: 72,
    cframe_frame: None,
    code_size: 200,
    inline: Some(InlineFrames {
        frame_owner: 70,
        code_instructions: 200,
        code_first_traceable: 184,
        generator_frame: 72,
    }),
    thread_id: 152,
    runtime: None,
    ..V3_12
};

const V3_14: Layout = Layout {
    frame_variables: 80,
    code_size: 208,
    inline: Some(InlineFrames {
        frame_owner: 74,
        code_instructions: 208,
        code_first_traceable: 192,
        generator_frame: 72,
    }),
    ..V3_13
};

const V3_15: Layout = Layout { gc_collecting_before_garbage: 16, thread_id: 176, ..V3_14 };

impl Layout {
    /// `version` is what `Py_GetVersion` returns. Alphas and betas change their layout, so they get none.
    pub fn of(version: &str) -> Option<Self> {
        let (minor, patch) = version.split(' ').next()?.strip_prefix("3.")?.split_once('.')?;
        if patch.contains(['a', 'b']) || version.contains("free-threading") {
            return None;
        }
        match minor {
            "10" => Some(V3_10),
            "11" => Some(V3_11),
            "12" => Some(V3_12),
            "13" => Some(V3_13),
            "14" => Some(V3_14),
            "15" => Some(V3_15),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_builds_have_a_layout() {
        assert!(Layout::of("3.14.2 | packaged by conda-forge | (main, Oct 12 2026) [GCC 15.3.0]").is_some());
        for version in
            ["3.9.18 (main)", "3.16.0 (main)", "3.15.0b1 (main)", "3.14.0 free-threading build (main)", ""]
        {
            assert!(Layout::of(version).is_none(), "{version}");
        }
    }
}
