//! Follows processes and their children, and hands over what their probes have seen.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuleak_format::clock::now_ns;
use libbpf_rs::RingBuffer;
use rustc_hash::FxHashMap;

use crate::kernel::Kernel;
use crate::outbox::Batch;
use crate::process::{Followed, Scope};
use crate::procfs::{descendants, is_running};
use crate::shared::{ENDED, EXECUTED, FORKED, Header};
use crate::space::Images;

const EVENTS_PER_POLL: usize = 1 << 16;
/// How often the list of processes is held against the kernel's, in case an event of theirs was lost.
const ROLL_CALL: Duration = Duration::from_secs(1);

pub enum News {
    Records(u32, Batch),
    /// It has ended, or runs another program now.
    Ended(u32),
    /// Some of its probes could not be attached.
    Failed(u32, String),
    /// Every event before this time has been given.
    UpTo(u64),
}

pub struct Tracer {
    ring: RingBuffer<'static>,
    state: Rc<RefCell<State>>,
    last_roll_call: Instant,
}

struct State {
    kernel: Kernel,
    processes: FxHashMap<u32, Followed>,
    images: Images,
    news: Vec<News>,
}

impl Tracer {
    /// The error names what is missing, and the cure.
    pub fn load() -> Result<Self> {
        let kernel = Kernel::load()?;
        let state = Rc::new(RefCell::new(State {
            kernel,
            processes: FxHashMap::default(),
            images: Images::default(),
            news: Vec::new(),
        }));
        let shared = state.clone();
        let ring = state.borrow().kernel.ring(move |event| _ = shared.borrow_mut().take(event))?;
        Ok(Self { ring, state, last_roll_call: Instant::now() })
    }

    /// Its probes are in place when this returns. It says whether there was anything to probe yet.
    pub fn follow(&mut self, pid: u32, scope: Scope) -> Result<bool> {
        // The id may have run `exec` since the last poll.
        self.ring.consume_raw();
        let state = &mut *self.state.borrow_mut();
        state.retire(pid);
        state.admit(pid, scope);
        let process = state.processes.get_mut(&pid).context("it has ended")?;
        process.attach_new(&state.kernel).with_context(|| format!("cannot attach to process {pid}"))?;
        ensure!(scope == Scope::Whole || process.has_probes(), "process {pid} has not mapped libcuda.so");
        if scope == Scope::Whole {
            for child in descendants(pid) {
                state.admit(child, scope);
            }
            state.tend();
        }
        Ok(state.processes.values().any(Followed::has_probes))
    }

    /// Returns the news, and whether more events are waiting.
    pub fn poll(&mut self) -> (Vec<News>, bool) {
        let began = now_ns();
        let is_behind = self.ring.consume_raw_n(EVENTS_PER_POLL) >= EVENTS_PER_POLL as i32;
        let state = &mut *self.state.borrow_mut();
        if !is_behind && self.last_roll_call.elapsed() > ROLL_CALL {
            self.last_roll_call = Instant::now();
            state.call_roll();
        }
        state.tend();
        state.news.extend((!is_behind).then_some(News::UpTo(began)));
        (std::mem::take(&mut state.news), is_behind)
    }
}

impl Drop for State {
    fn drop(&mut self) {
        for process in self.processes.values_mut() {
            process.detach(&mut self.kernel);
        }
    }
}

impl State {
    #[inline]
    fn take(&mut self, event: &[u8]) -> Option<()> {
        let header: Header = bytemuck::pod_read_unaligned(event.get(..size_of::<Header>())?);
        let pid = header.pid;
        let process = self.processes.get_mut(&header.pid)?;
        match (header.kind, process.scope) {
            (FORKED, Scope::Whole) => {
                let is_dormant = process.has_used_gpu || process.is_dormant;
                self.admit(header.detail, Scope::Whole);
                self.processes.get_mut(&header.detail)?.is_dormant = is_dormant;
            }
            // A child's own agent asks for it.
            (FORKED, _) if !self.processes.contains_key(&header.detail) => self.kernel.forget(header.detail),
            (EXECUTED, Scope::Whole) => {
                self.retire(pid);
                self.admit(pid, Scope::Whole);
            }
            (EXECUTED | ENDED, _) => self.dismiss(pid),
            _ => self.processes.get_mut(&pid)?.take(header, event, self.kernel.has_return_probes)?,
        }
        Some(())
    }

    fn admit(&mut self, pid: u32, scope: Scope) {
        // gpuleak may be a descendant of what it was asked to follow.
        if pid != std::process::id() {
            self.kernel.follow(pid);
            self.processes.entry(pid).or_insert_with(|| Followed::new(pid, scope, self.images.clone()));
        }
    }

    fn retire(&mut self, pid: u32) {
        let Some(mut process) = self.processes.remove(&pid) else { return };
        process.count_losses(&self.kernel);
        self.news.extend(process.take_records().map(|batch| News::Records(pid, batch)));
        self.news.extend((process.scope == Scope::Whole).then_some(News::Ended(pid)));
        process.detach(&mut self.kernel);
    }

    fn dismiss(&mut self, pid: u32) {
        self.retire(pid);
        self.kernel.forget(pid);
    }

    fn tend(&mut self) {
        for (&pid, process) in self.processes.iter_mut().filter(|(_, process)| !process.is_dormant) {
            let attached = if process.is_stale { process.attach_new(&self.kernel) } else { Ok(()) };
            if let Err(error) = attached.and_then(|()| process.probe_call_sites(&self.kernel))
                && is_running(pid)
            {
                self.news.push(News::Failed(pid, format!("{error:#}")));
            }
            if process.has_probes() {
                process.count_losses(&self.kernel);
            }
            self.news.extend(process.take_records().map(|batch| News::Records(pid, batch)));
        }
    }

    /// A process is dismissed at its second absence, by when its last events have been read.
    fn call_roll(&mut self) {
        let follows_children = self.processes.values().any(|process| process.scope == Scope::Whole);
        for pid in self.kernel.followed() {
            match self.processes.get_mut(&pid) {
                Some(process) if process.is_absent => self.dismiss(pid),
                Some(process) => process.is_absent = !is_running(pid),
                None if follows_children && is_running(pid) => self.admit(pid, Scope::Whole),
                None => self.kernel.forget(pid),
            }
        }
    }
}
