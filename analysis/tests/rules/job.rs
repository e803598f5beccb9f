//! Makes up a job: its stacks, events, marks and scans, as a trace would have them.

use std::collections::BTreeMap;
use std::convert::Infallible;

use gpuleak_analysis::{Case, Finding, Judgement, Outcome, Process, Records, Scope, Severity, Survey};
use gpuleak_format::{
    BlockState, Change, Device, DeviceInfo, Ending, Event, Fact, FailedRequest, Figures, Frame, Holder,
    Layer, Mark, MarkKind, NO_STACK, NextUse, Note, Origin, Position, Role, Room, Root, Scan, Segment,
    Snapshot, StackId, Step, Stretch, Traits, Unused,
};
use rustc_hash::FxHashMap;

pub const MIB: u64 = 1 << 20;
const CARD_BYTES: u64 = 80 << 30;
const SCRIPT: &str = "train.py";

/// A block, by its address.
pub type Tensor = u64;

/// What a scan finds to hold a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Held {
    /// By a variable that is read again.
    Variable(&'static str),
    DeadVariable(&'static str),
    List(&'static str),
    /// Saved in the graphs of a list's tensors.
    Graphs(&'static str),
    Deque(&'static str, u64),
    State(&'static str, Role),
    DeadOptimizer,
    /// By a list that is a library's global.
    Library(&'static str),
    Garbage,
    /// It has a Python object, which only C++ refers to.
    NativeReference,
    /// It has no Python object.
    NoPath,
}

/// How far a scan gets.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Depth {
    /// Through the user's variables.
    Quick,
    /// It also lists the other tensors, and runs out of time before it finds their holders.
    CutShort,
    #[default]
    Whole,
}

impl Depth {
    /// `None` if such a scan does not list the block.
    fn sees(self, held: Held) -> Option<Held> {
        let is_beyond_variables = matches!(held, Held::Library(_) | Held::Garbage | Held::NativeReference);
        match self {
            _ if held == Held::NoPath => None,
            Self::Quick if is_beyond_variables => None,
            Self::CutShort if is_beyond_variables => Some(Held::NativeReference),
            _ => Some(held),
        }
    }
}

struct Live {
    device: Device,
    size: u64,
    held: Held,
}

#[derive(Default)]
pub struct Job {
    pub device: Device,
    /// There is a scan whenever the number of iterations has doubled, and at the end.
    pub has_scans: bool,
    /// Of the scans from now on.
    pub depth: Depth,
    process: Process,
    events: Vec<Event>,
    marks: Vec<Mark>,
    scans: Vec<(Position, Scan)>,
    snapshots: Vec<(Position, Snapshot)>,
    live: BTreeMap<Tensor, Live>,
    stacks: FxHashMap<(StackId, Frame), StackId>,
    frames: FxHashMap<Frame, u32>,
    caller: StackId,
    function: &'static str,
    loop_line: Option<u32>,
    iterations: u64,
    next_address: u64,
}

pub struct Judged {
    pub outcome: Outcome,
    pub judgement: Judgement,
    process: Process,
}

impl Job {
    pub fn new() -> Self {
        let mut job = Self { has_scans: true, function: "<module>", next_address: MIB, ..Self::default() };
        job.state(Fact::Sight { layer: Layer::Live, blind: None });
        job.state(Fact::Ended(Ending::Status(0)));
        job.state(Fact::Device(DeviceInfo {
            device: 0,
            name: "card".into(),
            total_bytes: CARD_BYTES,
            uuid: None,
        }));
        job
    }

    pub fn state(&mut self, fact: Fact) {
        self.process.learn(Note::Fact(fact));
    }

    fn stack(&mut self, caller: StackId, frame: Frame) -> StackId {
        let (next_frame, next_stack) = (self.frames.len() as u32, self.stacks.len() as StackId + 1);
        let id = *self.frames.entry(frame.clone()).or_insert(next_frame);
        if id == next_frame {
            self.process.learn(Note::Frame(frame.clone()));
        }
        let stack = *self.stacks.entry((caller, frame)).or_insert(next_stack);
        if stack == next_stack {
            assert!(self.process.learn(Note::Stack(caller, id)));
        }
        stack
    }

    fn at(&mut self, line: u32) -> StackId {
        let frame = Frame { loop_line: self.loop_line, ..frame(SCRIPT, self.function, line, Origin::User) };
        self.stack(self.caller, frame)
    }

    fn enter<T>(&mut self, caller: StackId, function: &'static str, body: impl FnOnce(&mut Self) -> T) -> T {
        let outer = (self.caller, self.function, self.loop_line);
        (self.caller, self.function, self.loop_line) = (caller, function, None);
        let result = body(self);
        (self.caller, self.function, self.loop_line) = outer;
        result
    }

    /// The line calls one of the script's functions.
    pub fn call<T>(&mut self, line: u32, function: &'static str, body: impl FnOnce(&mut Self) -> T) -> T {
        let caller = self.at(line);
        self.enter(caller, function, body)
    }

    /// The line calls a module.
    pub fn forward<T>(&mut self, line: u32, body: impl FnOnce(&mut Self) -> T) -> T {
        let site = self.at(line);
        let caller =
            self.stack(site, frame("torch/nn/modules/module.py", "_call_impl", 1, Origin::Framework));
        self.enter(caller, "forward", body)
    }

    /// A `for` statement.
    pub fn repeat(&mut self, line: u32, times: u64, mut body: impl FnMut(&mut Self, u64)) {
        let outer = self.loop_line.replace(line);
        for turn in 0..times {
            body(self, turn);
            self.iterations += 1;
            if self.iterations.is_power_of_two() {
                self.scan(false);
            }
        }
        self.loop_line = outer;
    }

    fn record(&mut self, device: Device, change: Change) {
        self.events.push(Event { time_us: self.position() * 100, device, change });
    }

    fn position(&self) -> Position {
        self.events.len() as Position
    }

    fn alloc_at(&mut self, stack: StackId, size: u64, held: Held) -> Tensor {
        let address = self.next_address;
        self.next_address += size;
        self.record(self.device, Change::Alloc { address, size, stack, details: Default::default() });
        self.live.insert(address, Live { device: self.device, size, held });
        address
    }

    pub fn alloc(&mut self, line: u32, size: u64, held: Held) -> Tensor {
        let stack = self.at(line);
        self.alloc_at(stack, size, held)
    }

    /// The line calls a function of PyTorch's, which allocates.
    pub fn alloc_in(&mut self, line: u32, (file, function): (&str, &str), size: u64, held: Held) -> Tensor {
        let site = self.at(line);
        let stack = self.stack(site, frame(file, function, 1, Origin::Framework));
        self.alloc_at(stack, size, held)
    }

    pub fn free(&mut self, tensors: impl IntoIterator<Item = Tensor>) {
        for address in tensors {
            let live = self.live.remove(&address).expect("it is freed once");
            self.record(live.device, Change::Free { address });
        }
    }

    pub fn hold(&mut self, tensors: &[Tensor], held: Held) {
        for address in tensors {
            self.live.get_mut(address).expect("it is live").held = held;
        }
    }

    pub fn reserve(&mut self, bytes: u64) {
        self.record(self.device, Change::Reserved { bytes });
    }

    fn live_bytes(&self) -> u64 {
        self.live.values().filter(|live| live.device == self.device).map(|live| live.size).sum()
    }

    pub fn mark(&mut self, kind: MarkKind) -> &mut Mark {
        let index = self.marks.iter().rfind(|mark| mark.kind == kind).map_or(1, |last| last.index + 1);
        let figures =
            Figures { device: self.device, live_bytes: Some(self.live_bytes()), ..Figures::default() };
        let position = self.position();
        self.marks.push(Mark {
            kind,
            index,
            position,
            time_us: position * 100,
            stack: NO_STACK,
            devices: vec![figures].into(),
            request: None,
            name: None,
        });
        self.marks.last_mut().expect("it was just added")
    }

    /// The job dies of this request, with all of its live blocks in one segment and `gap` bytes free after each.
    pub fn fail(&mut self, line: u32, bytes: u64, gap: u64) {
        let (stack, device) = (self.at(line), self.device);
        let blocks =
            self.live.values().flat_map(|live| [(live.size, BlockState::Live), (gap, BlockState::Free)]);
        let segment = Segment {
            device,
            address: MIB,
            stream: 0,
            pool: (0, 0),
            small: false,
            expandable: false,
            blocks: blocks.collect(),
        };
        let reserved_bytes = segment.size();
        let mark = self.mark(MarkKind::Oom);
        (mark.stack, mark.request) =
            (stack, Some(FailedRequest { device, bytes, details: Default::default() }));
        let with_reserve = |figures| Figures { reserved_bytes: Some(reserved_bytes), ..figures };
        mark.devices = Vec::from_iter(mark.devices.iter().map(with_reserve)).into();
        let room = Some(Room { limit_bytes: reserved_bytes, free_bytes: 0 });
        self.snapshots
            .push((self.position(), Snapshot { mark: Some(MarkKind::Oom), segments: vec![segment], room }));
        self.scan(true);
        self.state(Fact::Ended(Ending::Status(1)));
    }

    pub fn scan(&mut self, is_final: bool) {
        let mut holders: BTreeMap<Held, Vec<(Tensor, u64)>> = BTreeMap::new();
        for (&address, live) in &self.live {
            if let Some(held) = self.depth.sees(live.held) {
                holders.entry(held).or_default().push((address, live.size));
            }
        }
        let scan = Scan {
            full: self.depth != Depth::Quick,
            cut_short: self.depth == Depth::CutShort,
            saw_all_variables: true,
            saw_all_tensors: self.depth != Depth::Quick,
            is_final,
            holders: holders.into_iter().map(|(held, blocks)| holder(held, &blocks)).collect(),
            ..Scan::default()
        };
        if self.has_scans {
            self.scans.push((self.position(), scan));
        }
    }

    pub fn judge(mut self) -> Judged {
        self.mark(MarkKind::Exit);
        self.scan(true);
        let Self { process, events, marks, scans, snapshots, .. } = self;
        let records = Records { process: &process, marks: &marks, gaps: Vec::new(), scans, snapshots };
        let Ok(survey) = Survey::take(records, |visit| {
            visit(Stretch::Events(&events));
            Ok::<_, Infallible>(())
        });
        let judgement =
            Judgement::of(&[Case { process: &process, marks: &marks, survey: &survey }], &Scope::Job, true);
        let outcome = judgement.outcome(judgement.findings.iter().map(|shared| shared.finding.severity));
        Judged { outcome, judgement, process }
    }
}

impl Judged {
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.judgement.findings.iter().map(|shared| &shared.finding)
    }

    pub fn faults(&self) -> Vec<&Finding> {
        self.findings().filter(|finding| finding.severity != Severity::Info).collect()
    }

    pub fn line(&self, site: Option<u32>) -> Option<u32> {
        self.process.stacks.frame(site?).line
    }
}

fn frame(file: &str, function: &str, line: u32, origin: Origin) -> Frame {
    Frame::new(file.into(), file.into(), Some(line), function.into(), origin)
}

fn holder(held: Held, blocks: &[(Tensor, u64)]) -> Holder {
    let local = |name: &str, next_use| Root::Local {
        function: "main".into(),
        name: name.into(),
        next_use: Some(next_use),
    };
    let state = || vec![Step::Attribute("state".into()), Step::Item];
    let mut traits = Traits::default();
    let mut capacity = None;
    let (root, steps) = match held {
        Held::Variable(name) => (local(name, NextUse::Soon), Vec::new()),
        Held::DeadVariable(name) => {
            traits.unused = Some(Unused::DeadVariable);
            (local(name, NextUse::Never), Vec::new())
        }
        Held::List(name) => (local(name, NextUse::Soon), vec![Step::Item]),
        Held::Graphs(name) => (local(name, NextUse::Soon), vec![Step::Item, Step::Graph]),
        Held::Deque(name, limit) => {
            (traits.bounded, capacity) = (true, Some(limit));
            (local(name, NextUse::Soon), vec![Step::Item])
        }
        Held::State(name, role) => {
            traits.role = Some(role);
            (
                local(name, NextUse::Soon),
                if role == Role::OptimizerState { state() } else { vec![Step::Layer] },
            )
        }
        Held::DeadOptimizer => {
            (traits.role, traits.unused) = (Some(Role::OptimizerState), Some(Unused::DeadVariable));
            (local("optimizer", NextUse::Never), state())
        }
        Held::Library(name) => {
            (Root::Global { module: "library".into(), name: name.into(), next_use: None }, vec![Step::Item])
        }
        Held::Garbage => {
            (Root::Cycle { head: "Node".into(), around: vec![Step::Attribute("parent".into())] }, Vec::new())
        }
        Held::NativeReference | Held::NoPath => (Root::Native, Vec::new()),
    };
    let tensor_bytes = blocks.iter().map(|(_, size)| *size).max().unwrap_or(0);
    Holder {
        root,
        entries: vec![blocks.len() as u32; steps.len()],
        steps,
        owners: Vec::new(),
        capacity,
        traits,
        shape: vec![tensor_bytes],
        dtype: "uint8".into(),
        tensor_bytes,
        addresses: blocks.iter().map(|(address, _)| *address).collect(),
    }
}
