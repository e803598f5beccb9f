//! Learns which lines make tensors that a backward frees, and how long those wait for it.

use gpuleak_format::{Position, StackId};

#[derive(Default)]
pub struct SavedTensors {
    /// By stack, the most backward passes that began in the life of a block that the last of them freed.
    passes: Vec<u64>,
    is_in_backward: bool,
    /// Only another allocation of the pass shows that it had not ended when these went.
    just_freed: Vec<(StackId, Position)>,
}

impl SavedTensors {
    /// `backwards` are the starts of all passes so far.
    #[inline]
    pub(super) fn allocate(&mut self, is_in_backward: bool, backwards: &[Position]) {
        self.is_in_backward = is_in_backward;
        for (stack, born) in self.just_freed.drain(..).filter(|_| is_in_backward) {
            let passes = backwards.len() - backwards.partition_point(|&start| start <= born);
            let index = stack as usize;
            self.passes.resize(self.passes.len().max(index + 1), 0);
            self.passes[index] = self.passes[index].max(passes as u64);
        }
    }

    #[inline]
    pub(super) fn free(&mut self, stack: StackId, born: Position, backwards: &[Position]) {
        if self.is_in_backward && backwards.last().is_some_and(|&start| born < start) {
            self.just_freed.push((stack, born));
        }
    }

    /// 1 means that the next backward frees them. It is `None` if none has freed a block of this stack.
    pub(crate) fn passes_until_freed(&self, stack: StackId) -> Option<u64> {
        self.passes.get(stack as usize).copied().filter(|&passes| passes > 0)
    }
}
