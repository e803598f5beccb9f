//! Decides what a scan may read at this moment. `docs/architecture.md` lists the states that it keeps out of.

use std::time::{Duration, Instant};

use super::torch_calls;
use crate::python::{Heap, Object};
use crate::{backward, devices};

/// Nearly every operator ends within this time, and its thread then waits for the GIL.
const WAIT_FOR_OPERATORS: Duration = Duration::from_millis(1);
const POLL_INTERVAL: Duration = Duration::from_micros(50);

/// What other threads, and the callers of this one, are in the middle of. It holds while this one has the GIL.
#[derive(Clone, Copy)]
pub struct Access {
    in_collection: bool,
    in_destructor: bool,
    in_operator: bool,
    in_backward: bool,
    /// This thread is autograd's for the only device, so no other writes gradients there.
    is_only_worker: bool,
    /// gpuleak has been checked against this release of PyTorch.
    knows_torch: bool,
}

impl Access {
    pub fn now(scan_inputs: Object) -> Option<Self> {
        let in_collection = Heap::find(scan_inputs.entry(c"gc")?)?.is_being_collected();
        let in_operator = !operators_end();
        Some(Self {
            in_collection,
            in_operator,
            // After the wait, as an operator may have gone on into a destructor.
            in_destructor: torch_calls::is_any_interrupted(),
            in_backward: backward::is_running(),
            is_only_worker: backward::in_graph_task() && devices::used().count_ones() == 1,
            knows_torch: knows_torch(scan_inputs),
        })
    }

    /// Whether a scan a little later could read more.
    pub fn is_temporary(self) -> bool {
        self.in_collection || self.in_destructor || self.in_operator
    }

    /// The collector leaves the objects that it has cleared in its lists. No variable leads to them.
    pub fn may_list_objects(self) -> bool {
        !self.in_collection
    }

    /// The collector's own traversal of a tensor or a node reads its graph too.
    pub fn may_traverse_torch_objects(self) -> bool {
        !self.in_destructor && !self.in_operator
    }

    pub fn may_read_graphs(self) -> bool {
        self.knows_torch && self.may_traverse_torch_objects() && !self.in_backward
    }

    pub fn may_read_gradients(self) -> bool {
        !self.in_operator && (!self.in_backward || self.is_only_worker)
    }

    /// A storage's address is read at an offset.
    pub fn may_read_storages(self) -> bool {
        self.knows_torch
    }
}

pub fn knows_torch(scan_inputs: Object) -> bool {
    scan_inputs.entry(c"is_known_release").is_some_and(Object::is_true) && torch_calls::is_watching()
}

/// No new one can begin, as that takes the GIL.
fn operators_end() -> bool {
    let deadline = Instant::now() + WAIT_FOR_OPERATORS;
    while torch_calls::is_any_running() {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    true
}
