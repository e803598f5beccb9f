// The one definition of what the probes and their loader share. build.rs includes this file too, with a
// `shared!` that writes it as C.

shared! {
    constants {
        // The kinds of event.
        BLOCK = 1;
        OUT_OF_MEMORY = 2;
        CALL = 3;
        RETURN = 4;
        FRAME = 5;
        CODE = 6;
        PIECE = 7;
        STACK = 8;
        FORKED = 9;
        EXECUTED = 10;
        ENDED = 11;

        // What a piece is of.
        PART_PATH = 0;
        PART_NAME = 1;
        PART_LINES = 2;
        PART_STACK = 3;
        PIECE_BYTES = 1024;

        // The causes of a loss.
        LOST_FULL_RING = 0;
        LOST_TOO_MANY_CALLS = 1;
        LOST_STACKS = 2;

        // A probe's cookie is these flags and the loader's number for the function. Without a number, the
        // call is only a look at a new thread's stack.
        WITH_STACK = 0x1_0000;
        WITH_RESULT = 0x2_0000;
        // Shifted by an argument's index: what it points to is read at the return.
        WITH_POINTER = 0x4_0000;
        // Times one more than an argument's index: what it points to is read at the entry.
        WITH_INPUT = 0x20_0000;

        // Beside a report's device or a call's cookie: the interpreter is freeing everything.
        FINALIZING = 0x100_0000;
    }

    structs {
        // `pid` is as gpuleak's namespace has it. `thread` is only a key.
        Header { kind: u32, pid: u32, thread: u32, detail: u32 }

        // `detail` is the device. `stack` is a fingerprint.
        Report { header: Header, time_ns: u64, address: u64, size: u64, live: u64, reserved: u64, stack: u64 }

        // `detail` is the cookie. Its stacks have come before it.
        Call {
            header: Header, time_ns: u64, arguments: u64[6], input: u32[8], instruction: u64,
            stack_pointer: u64, frame_pointer: u64, return_address: u64, stack: u64, stack_bytes: u64
        }

        // `detail` is the result. `behind` has what the first three arguments point to.
        Return { header: Header, time_ns: u64, stack_pointer: u64, behind: u64[15] }

        // `detail` counts from the innermost frame.
        Frame { header: Header, address: u64, code: u64, instruction: u64, owner: u32, is_entry: u32 }

        // Its parts have come before it. A width is the bytes of one character.
        Code { header: Header, address: u64, first_line: u32, first_traceable: u32, bytes: u32[3], widths: u32[3] }

        // `detail` is the part.
        Piece { header: Header, offset: u32, length: u32, bytes: u8[1024] }

        // Ends a row of `detail` frames.
        Stack { header: Header, fingerprint: u64, deaths: u64, cframe: u64, goes_on: u64 }

        // Only the probes write to it. `epoch` is new with each program that the id runs.
        Process { epoch: u64, deaths: u64, lost: u64[3] }

        // Addresses in one process, and its version's offsets. One that the version lacks is 0.
        Python {
            first_interpreter: u64, finalizing: u64, code_type: u64,
            first_thread: u32, thread_next: u32, thread_id: u32, thread_frame: u32, thread_cframe: u32,
            is_frame_in_cframe: u32, cframe_frame: u32,
            frame_caller: u32, frame_code: u32, frame_instruction: u32, frame_owner: u32, frame_is_entry: u32,
            last_shown_owner: u32,
            // The words that a fingerprint is made of: where they start, and which is which.
            span_start: u32, span_bytes: u32, caller_word: u32, place_word: u32, code_word: u32,
            object_type: u32, object_length: u32, bytes_data: u32, text_state: u32, ascii_data: u32,
            wide_data: u32,
            code_path: u32, code_name: u32, code_lines: u32, code_first_line: u32, code_first_traceable: u32,
            has_entry_frames: u32
        }
    }
}
