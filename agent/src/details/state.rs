//! What one thread's wrappers have seen. It has no destructor, so it can be used while the thread ends.
#![allow(unsafe_code)]

use std::cell::Cell;

use gpuleak_format::wire::{Key, MOST_DIMENSIONS, NO_KEY};

use crate::event_clock::EventClock;
use crate::main_thread::PerThread;

/// A weight is getting its first gradient, which will be either the incoming one or a copy of it.
#[derive(Clone, Copy)]
pub struct Accumulation {
    pub incoming: u64,
    pub weight: u64,
    /// Where the weight keeps its `.grad`. It is 0 until autograd has asked for that.
    pub slot: usize,
}

pub struct State {
    pub clock: EventClock,
    /// Of the request that the allocator is serving, or 0.
    pub requested_bytes: Cell<u64>,
    /// If the request names one, or the allocator has been told that it is the default stream.
    pub stream: Cell<Option<u64>>,
    pub awaits_stream: Cell<bool>,
    pub is_scratch: Cell<bool>,
    /// Of the tensor that is being made.
    pub dtype: Cell<u8>,
    pub dimensions: Cell<usize>,
    pub sizes: [Cell<u64>; MOST_DIMENSIONS],
    /// The next request will be for that tensor, and the present one is.
    pub expects_tensor: Cell<bool>,
    pub is_for_tensor: Cell<bool>,
    /// If `resize_` makes the next request, and for this many bytes, that is for the tensor too.
    pub resized_bytes: Cell<u64>,
    pub is_casting: Cell<bool>,
    /// The number of the thread's next autograd node, at its last allocation.
    pub next_node_number: Cell<u64>,
    /// The vtable of the node that the thread runs or ran last, and the module that made the node.
    pub node: Cell<(usize, Key)>,
    pub accumulation: Cell<Option<Accumulation>>,
}

thread_local! {
    static STATE: State = const {
        State {
            clock: EventClock::new(),
            requested_bytes: Cell::new(0),
            stream: Cell::new(None),
            awaits_stream: Cell::new(false),
            is_scratch: Cell::new(false),
            dtype: Cell::new(0),
            dimensions: Cell::new(0),
            sizes: [const { Cell::new(0) }; MOST_DIMENSIONS],
            expects_tensor: Cell::new(false),
            is_for_tensor: Cell::new(false),
            resized_bytes: Cell::new(0),
            is_casting: Cell::new(false),
            next_node_number: Cell::new(0),
            node: Cell::new((0, NO_KEY)),
            accumulation: Cell::new(None),
        }
    };
}

#[inline(always)]
pub fn get() -> &'static State {
    static OF_THREAD: PerThread<State> = PerThread::new(&STATE);
    OF_THREAD.get()
}

impl State {
    /// The type and the sizes of the tensor that the present request is for.
    ///
    /// # Safety
    /// This thread makes no tensor while it has the result.
    #[inline(always)]
    pub unsafe fn tensor(&self) -> Option<(u8, &[u64])> {
        // SAFETY: cells are laid out as what they hold, and only the making of a tensor on this thread writes these.
        let sizes = unsafe { &*self.sizes.as_ptr().cast::<[u64; MOST_DIMENSIONS]>() };
        let sizes = sizes.get(..self.dimensions.get()).filter(|_| self.is_for_tensor.get());
        sizes.map(|sizes| (self.dtype.get(), sizes))
    }
}
