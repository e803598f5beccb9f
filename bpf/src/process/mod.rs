//! One followed process: the probes that it has, and the records that its events become.

mod events;
mod identity;
mod probes;

use std::ops::Range;

use gpuleak_format::{Fact, Losses};
use libbpf_rs::Link;
use rustc_hash::FxHashSet;

use crate::driver::Driver;
use crate::kernel::Kernel;
use crate::outbox::{Batch, Outbox};
use crate::python::Interpreter;
use crate::shared::{LOST_FULL_RING, LOST_STACKS, LOST_TOO_MANY_CALLS};
use crate::space::{Images, Space};
use crate::stacks::Stacks;
use crate::threads::Threads;

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Both layers, and the process's children.
    Whole,
    /// The driver layer, beside an agent. With `from_start`, it waits inside its first `cuInit`.
    Driver { from_start: bool },
    /// Only a probe that does nothing, on the allocator's report: the floor of what tracing can cost.
    Empty,
}

pub struct Followed {
    pub scope: Scope,
    /// It is a fork of a process that used the GPU, so it cannot use it, and gets no probes.
    pub is_dormant: bool,
    /// Its libraries may have changed.
    pub is_stale: bool,
    pub has_used_gpu: bool,
    pub is_absent: bool,
    space: Space,
    out: Outbox,
    stacks: Stacks,
    threads: Threads,
    driver: Driver,
    python: Option<Interpreter>,
    probes: probes::Probes,
    /// The functions that autograd's threads run in.
    autograd: Vec<Range<u64>>,
    /// The instructions after calls to the driver that have a probe, and since when.
    call_sites: rustc_hash::FxHashMap<u64, u64>,
    new_call_sites: FxHashSet<u64>,
    links: Vec<Link>,
    losses: Losses,
    has_exited: bool,
}

impl Followed {
    pub fn new(pid: u32, scope: Scope, images: Images) -> Self {
        let mut driver = Driver::default();
        driver.saw_all = scope == Scope::Driver { from_start: true };
        Self {
            scope,
            is_dormant: false,
            is_stale: true,
            has_used_gpu: false,
            is_absent: false,
            space: Space::new(pid, images),
            out: Outbox::default(),
            stacks: Stacks::default(),
            threads: Threads::default(),
            driver,
            python: None,
            probes: probes::Probes::default(),
            autograd: Vec::new(),
            call_sites: Default::default(),
            new_call_sites: FxHashSet::default(),
            links: Vec::new(),
            losses: Losses::default(),
            has_exited: false,
        }
    }

    /// Returns whether there are new ones.
    pub fn count_losses(&mut self, kernel: &Kernel) -> bool {
        let Some(lost) = kernel.losses(self.space.pid) else { return false };
        let [full_ring, too_many_calls, stacks] =
            [LOST_FULL_RING, LOST_TOO_MANY_CALLS, LOST_STACKS].map(|cause| lost[cause as usize]);
        let losses = Losses { full_ring, too_many_calls, stacks };
        let are_new = std::mem::replace(&mut self.losses, losses) != losses;
        if are_new {
            self.driver.forget_calls();
            self.out.state(Fact::Losses(losses));
        }
        are_new
    }

    /// Nothing is given of an attached process until it has used the GPU.
    pub fn take_records(&mut self) -> Option<Batch> {
        (self.has_used_gpu || self.scope != Scope::Whole).then(|| self.out.take()).flatten()
    }

    pub fn detach(&mut self, kernel: &mut Kernel) {
        kernel.detach(std::mem::take(&mut self.links));
    }
}
