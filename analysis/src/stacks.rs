//! The tree of a trace's stacks, and the site of each.

use gpuleak_format::{Frame, NO_STACK, Origin, Remark, StackId};
use gpuleak_libraries::{ALLOCATOR_LIBRARY, Activity, PINNED_CACHE_CLASS, Part, is_decorator, is_wrapper};
use rustc_hash::FxHashMap;

use crate::purpose::Purpose;

pub type FrameId = u32;

const DEEPEST: u16 = 50_000;

#[derive(Clone, Copy, Debug)]
struct Node {
    caller: StackId,
    frame: FrameId,
    site: FrameId,
    depth: u16,
    /// One bit for each [`Activity`] of any of its frames.
    activities: u16,
    /// The same, of the frames below the user's innermost.
    library_activities: u16,
    is_in_allocator: bool,
    lane: u32,
    purpose: Purpose,
}

#[derive(Clone, Debug, Default)]
pub struct Stacks {
    frames: Vec<Frame>,
    /// Stack `n` is at `n - 1`.
    nodes: Vec<Node>,
    /// By file and function. See [`Self::lane`].
    lanes: FxHashMap<(String, String), u32>,
    pub(crate) knows_branches: bool,
}

/// A stack's site is its innermost frame of the highest standing.
fn standing(frame: &Frame) -> u8 {
    match frame.origin {
        Origin::User => 3,
        // Rust's runtime stands above every `main`, and its closures and iterators between any two frames.
        Origin::Standard if frame.native.is_some() => 1,
        Origin::Library | Origin::Standard | Origin::Generated => 2,
        Origin::Framework => 1,
        Origin::Remark => 0,
    }
}

fn bit(activity: Activity) -> u16 {
    1 << activity as u16
}

impl Stacks {
    pub fn add_frame(&mut self, frame: Frame) {
        self.frames.push(frame);
    }

    /// Does nothing, and returns false, unless both the caller and the frame exist and it is not too deep.
    pub fn add_stack(&mut self, caller: StackId, frame: FrameId) -> bool {
        let depth = self.node(caller).map_or(1, |node| node.depth + 1);
        let sound = self.has_room_below(caller)
            && caller as usize <= self.nodes.len()
            && (frame as usize) < self.frames.len();
        if sound {
            let outer =
                self.site(caller).filter(|&site| standing(self.frame(site)) > standing(self.frame(frame)));
            let lane = self.lane_below(caller, frame);
            let Frame { file, function, native, .. } = self.frame(frame);
            let own = Activity::of(file, function).map_or(0, bit);
            let is_users = self.frame(frame).origin == Origin::User;
            self.nodes.push(Node {
                caller,
                frame,
                site: outer.unwrap_or(frame),
                depth,
                lane,
                purpose: self.purpose(caller).inside(self.frame(frame)),
                activities: self.node(caller).map_or(0, |node| node.activities) | own,
                library_activities: self
                    .node(caller)
                    .filter(|_| !is_users)
                    .map_or(0, |node| node.library_activities)
                    | own,
                is_in_allocator: self.node(caller).is_some_and(|node| node.is_in_allocator)
                    || native.as_ref().is_some_and(|native| native.library.starts_with(ALLOCATOR_LIBRARY))
                    || self.frame(frame).remark() == Some(Remark::UnwindingStopped),
            });
        }
        sound
    }

    fn lane_below(&mut self, caller: StackId, frame: FrameId) -> u32 {
        let frame = &self.frames[frame as usize];
        let starts_python_thread = self.is_in(caller, Activity::Thread) && frame.origin != Origin::Standard;
        let starts_native_thread = caller == NO_STACK && frame.native.is_some();
        if self.lane(caller) != 0 || !(starts_python_thread || starts_native_thread) {
            return self.lane(caller) as u32;
        }
        let next = self.lanes.len() as u32 + 1;
        *self.lanes.entry((frame.file.clone(), frame.function.clone())).or_insert(next)
    }

    /// Threads interleave at random, so each function that one runs has its own stream of allocations. Python's
    /// main thread's is 0.
    #[inline]
    pub fn lane(&self, stack: StackId) -> usize {
        self.node(stack).map_or(0, |node| node.lane as usize)
    }

    pub fn lane_count(&self) -> usize {
        self.lanes.len() + 1
    }

    pub fn has_room_below(&self, stack: StackId) -> bool {
        self.node(stack).is_none_or(|node| node.depth < DEEPEST)
    }

    #[inline]
    fn node(&self, stack: StackId) -> Option<&Node> {
        if stack == NO_STACK { None } else { self.nodes.get(stack as usize - 1) }
    }

    pub fn frame(&self, frame: FrameId) -> &Frame {
        &self.frames[frame as usize]
    }

    pub fn site(&self, stack: StackId) -> Option<FrameId> {
        self.node(stack).map(|node| node.site)
    }

    pub fn id_of(&self, frame: &Frame) -> Option<FrameId> {
        self.frames.iter().position(|known| known == frame).map(|id| id as FrameId)
    }

    /// With the empty one.
    pub fn count(&self) -> usize {
        self.nodes.len() + 1
    }

    pub fn caller(&self, stack: StackId) -> StackId {
        self.node(stack).map_or(NO_STACK, |node| node.caller)
    }

    #[inline]
    pub fn is_in(&self, stack: StackId, activity: Activity) -> bool {
        self.node(stack).is_some_and(|node| node.activities & bit(activity) != 0)
    }

    #[inline]
    pub(crate) fn purpose(&self, stack: StackId) -> Purpose {
        self.node(stack).map(|node| node.purpose).unwrap_or_default()
    }

    pub fn gathers_weights(&self, stack: StackId) -> bool {
        self.purpose(stack).part() == Some(Part::GatheredWeights)
    }

    /// With none of the user's code in between. Under Lightning, the user's whole step runs inside the optimizer's.
    pub fn is_directly_in(&self, stack: StackId, activity: Activity) -> bool {
        self.node(stack).is_some_and(|node| node.library_activities & bit(activity) != 0)
    }

    /// Whether its innermost frame is of a function of the user's that a server, a thread or an event loop has called.
    /// Its calls can be counted only if its source shows which lines always run.
    pub(crate) fn is_handler(&self, stack: StackId) -> bool {
        let has_source = self.innermost_frame(stack).is_some_and(|frame| frame.source.is_some());
        if !has_source || !self.knows_branches || self.is_in_network(stack) {
            return false;
        }
        let caller = self.outwards(self.caller(stack)).find(|&caller| !self.is_decorator(caller));
        let is_called_by = |activity| caller.is_some_and(|caller| self.is_directly_in(caller, activity));
        [Activity::Server, Activity::Thread, Activity::Task].into_iter().any(is_called_by)
    }

    /// Whether its innermost frame is of one of the user's, which may stand around several handlers.
    pub(crate) fn is_decorator(&self, stack: StackId) -> bool {
        let frame = self.innermost_frame(stack).filter(|frame| frame.origin == Origin::User);
        frame.is_some_and(|frame| is_decorator(&frame.function, frame.source.as_deref().unwrap_or_default()))
    }

    /// Whether others may run the same code in between.
    pub(crate) fn is_concurrent(&self, stack: StackId) -> bool {
        self.is_in(stack, Activity::Thread) || self.is_in(stack, Activity::Task)
    }

    /// Inside a walk over a network's layers: a forward, or a move to the device.
    pub fn is_in_network(&self, stack: StackId) -> bool {
        self.is_in(stack, Activity::Forward) || self.is_in(stack, Activity::Move)
    }

    /// The stack itself, and then each of its callers'.
    pub fn outwards(&self, stack: StackId) -> impl Iterator<Item = StackId> {
        std::iter::successors(Some(stack), |&stack| Some(self.caller(stack)))
            .take_while(|&stack| stack != NO_STACK)
    }

    /// The innermost frame below the site that is not PyTorch's, or else the innermost that is Python's.
    pub fn library_site(&self, stack: StackId) -> Option<FrameId> {
        let site = self.site(stack)?;
        let below = || self.frame_ids(stack).take_while(move |&frame| frame != site);
        let with_origin =
            |origin| below().find(|&id| self.frame(id).origin == origin && self.frame(id).native.is_none());
        with_origin(Origin::Library).or_else(|| with_origin(Origin::Framework))
    }

    /// The innermost Python frame that does more than pass a call on.
    pub fn operation(&self, stack: StackId) -> Option<FrameId> {
        self.frame_ids(stack).find(|&id| {
            let frame = self.frame(id);
            frame.native.is_none()
                && frame.origin != Origin::Remark
                && (frame.origin == Origin::User || !is_wrapper(&frame.function))
        })
    }

    pub fn is_below(&self, caller: StackId, stack: StackId) -> bool {
        std::iter::successors(Some(stack), |&stack| Some(self.caller(stack))).find(|&stack| stack <= caller)
            == Some(caller)
    }

    /// Whether the frames from `caller` down to `stack` are all someone else's than the user's.
    pub fn is_librarys_from(&self, caller: StackId, stack: StackId) -> bool {
        let chain = std::iter::successors(Some(stack), |&stack| Some(self.caller(stack)));
        let mut nodes =
            chain.take_while(|&stack| stack >= caller.max(1)).filter_map(|stack| self.node(stack));
        nodes.all(|node| self.frame(node.frame).origin != Origin::User)
    }

    /// Whether a driver call came from PyTorch's allocator, or has too few native frames to rule that out.
    #[inline]
    pub fn may_be_in_allocator(&self, stack: StackId) -> bool {
        self.node(stack).is_none_or(|node| node.is_in_allocator || self.frame(node.frame).native.is_none())
    }

    pub fn is_in_pinned_cache(&self, stack: StackId) -> bool {
        self.innermost_first(stack).any(|frame| frame.function.contains(PINNED_CACHE_CLASS))
    }

    /// Innermost first.
    pub fn frame_ids(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        std::iter::successors(self.node(stack), |node| self.node(node.caller)).map(|node| node.frame)
    }

    pub fn innermost_frame(&self, stack: StackId) -> Option<&Frame> {
        self.innermost_first(stack).next()
    }

    pub fn innermost_first(&self, stack: StackId) -> impl Iterator<Item = &Frame> {
        self.frame_ids(stack).map(|frame| self.frame(frame))
    }

    pub fn outermost_first(&self, stack: StackId) -> Vec<&Frame> {
        let mut frames: Vec<_> = self.innermost_first(stack).collect();
        frames.reverse();
        frames
    }
}

#[cfg(test)]
mod tests {
    use Origin::*;

    use super::*;

    fn site_among(origins: &[Origin]) -> Option<FrameId> {
        let mut stacks = Stacks::default();
        for (depth, &origin) in (0..).zip(origins) {
            let text = String::new;
            stacks.add_frame(Frame::new(text(), text(), None, text(), origin));
            assert!(stacks.add_stack(depth, depth));
        }
        stacks.site(origins.len() as StackId)
    }

    #[test]
    fn a_site_is_the_users_frame_then_one_outside_the_framework_then_the_innermost() {
        assert_eq!(site_among(&[User, Framework, User, Library, Generated, Framework]), Some(2));
        assert_eq!(site_among(&[Standard, Library, Framework]), Some(1));
        assert_eq!(site_among(&[Remark, Framework, Framework]), Some(2));
        assert_eq!(site_among(&[]), None);
    }
}
