//! Where Python frames stand among native ones. For each of its calls, the interpreter keeps something on the
//! C stack.

use super::layout::{Layout, OWNED_BY_FRAME_OBJECT};

pub struct Anchors<'a, T> {
    layout: &'a Layout,
    cframe: usize,
    frames: Vec<(T, usize)>,
    anchored: usize,
}

impl<'a, T> Anchors<'a, T> {
    /// `cframe` is the thread's innermost C frame, in a version that chains them.
    pub fn new(layout: &'a Layout, cframe: usize) -> Self {
        Self { layout, cframe, frames: Vec::new(), anchored: 0 }
    }

    /// Takes the next frame outwards, which is `shown` unless it is the interpreter's own or has not started.
    /// `read` gives a word of the C stack.
    pub fn push(
        &mut self,
        shown: Option<T>,
        address: usize,
        owner: u8,
        is_entry: bool,
        read: impl Fn(usize) -> usize,
    ) {
        self.frames.extend(shown.map(|frame| (frame, usize::MAX)));
        let anchor = match self.layout.cframes {
            // From 3.12 on, each call starts with a frame of the interpreter's own.
            None if owner > OWNED_BY_FRAME_OBJECT => address,
            Some((_, previous)) if self.cframe != 0 && (is_entry || self.layout.inline.is_none()) => {
                let outer = read(self.cframe.wrapping_add(previous));
                std::mem::replace(&mut self.cframe, outer)
            }
            _ => return,
        };
        self.frames[self.anchored..].iter_mut().for_each(|(_, slot)| *slot = anchor);
        self.anchored = self.frames.len();
    }

    /// Each frame, with an address in the C frame of the call that runs it.
    pub fn finish(self) -> Vec<(T, usize)> {
        self.frames
    }
}
