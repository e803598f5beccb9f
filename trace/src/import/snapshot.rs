//! Takes a snapshot's segments, history and stacks from the forms that PyTorch's versions write.

use std::hash::{DefaultHasher, Hash, Hasher};

use anyhow::{Result, ensure};
use gpuleak_analysis::{FrameId, Process};
use gpuleak_format::{
    Allocator, BlockState, Context, ContextId, Details, Device, Fact, Frame, Identity, Layer, NO_STACK, Note,
    Obstacle, Origin, Remark, Segment, Snapshot, StackId,
};
use gpuleak_libraries::ownership::{Job, Ownership};
use rustc_hash::FxHashMap;

use super::{OtherFile, skipped_actions};
use crate::import::values::{Budget, Data, Document};
use crate::origin::{OWN_IN_SNAPSHOTS, classify};

/// gpuleak adds it to a snapshot that it exports from a simulated GPU.
pub const SIMULATED_KEY: &str = "gpuleak_simulated";
const MOST_FRAMES: usize = 2048;
const LARGEST_SIZE: u64 = 1 << 48;
const NATIVE_SOURCES: [&str; 9] = [".c", ".cc", ".cpp", ".cxx", ".cu", ".h", ".hpp", ".S", ".so"];

/// What each of these takes in memory, here and in the trace that is made of them.
const BLOCK_BYTES: usize = 128;
const EVENT_BYTES: usize = 64;
const MARK_BYTES: usize = 2048;
const STACK_BYTES: usize = 320;
const FRAME_BYTES: usize = 1024;
const COPIES_OF_FRAME_TEXT: usize = 6;

#[derive(Clone, Copy, PartialEq, Hash)]
pub enum Action {
    Alloc,
    Free,
    /// The block can be used again. That comes later if another stream used it.
    FreeCompleted,
    Reserve,
    Release,
    Fail,
    Step,
}

#[derive(Clone, Copy, Hash)]
pub struct Entry {
    pub action: Action,
    pub device: Device,
    pub address: u64,
    pub size: u64,
    pub stack: StackId,
    pub details: Details,
    pub time_us: Option<u64>,
    /// It maps or unmaps pages of an expandable segment.
    pub is_mapping: bool,
}

impl Entry {
    pub fn block(&self) -> (Device, u64) {
        (self.device, self.address)
    }

    pub fn is_of_block(&self) -> bool {
        matches!(self.action, Action::Alloc | Action::Free)
    }
}

#[derive(Default)]
pub struct Contents {
    pub process: Process,
    pub notes: Vec<Note>,
    pub segments: Snapshot,
    /// The size, stack and details of each block that is live in the segments.
    pub live: FxHashMap<(Device, u64), (u64, StackId, Details)>,
    pub history: Vec<Entry>,
    pub has_segment_with_frames: bool,
    /// What the driver had left at the last failure, if that is why it failed.
    pub free_at_failure: Option<u64>,
    ownership: Option<Ownership>,
    frames: FxHashMap<(String, Option<u32>, String), FrameId>,
    stacks: FxHashMap<(StackId, FrameId), StackId>,
    by_list: FxHashMap<u32, StackId>,
    /// By stream.
    contexts: FxHashMap<u64, ContextId>,
    /// A real snapshot writes each block and event out, so it has more values than those.
    room: usize,
    /// Taken since the budget was last told.
    unpaid_bytes: usize,
}

fn no_snapshot() -> OtherFile {
    OtherFile::new("it is not a PyTorch memory snapshot, as torch.cuda.memory._dump_snapshot writes")
}

/// Without a C++ function's parameters.
fn name_of<'a>(frame: &Data<'a>) -> &'a str {
    let name = frame.text_at("name").unwrap_or_default();
    let end = name.match_indices('(').find(|(at, _)| *at > 0 && !name[*at..].starts_with("(anonymous"));
    end.map_or(name, |(at, _)| &name[..at])
}

fn is_python(frame: &Data) -> bool {
    let file = frame.text_at("filename").unwrap_or_default();
    frame.number_at("line").is_some_and(|line| line > 0)
        && !matches!(file, "" | "??")
        && !NATIVE_SOURCES.iter().any(|end| file.ends_with(end))
}

impl Contents {
    pub fn of(document: &Document, name: &str) -> Result<Self> {
        let root = document.root();
        let budget = document.values.budget;
        budget.end_parsing();
        let mut contents = Self { room: document.written_values, ..Self::default() };
        // `memory_snapshot()` gives the segments alone.
        let segments = root.get("segments").unwrap_or(root);
        ensure!(segments.list_id().is_some(), no_snapshot());
        let settings = root.get("allocator_settings").and_then(|all| all.text_at("PYTORCH_CUDA_ALLOC_CONF"));
        let facts = [
            Fact::Started(Identity {
                command: vec![name.into()],
                gpuleak: env!("CARGO_PKG_VERSION").into(),
                ..Identity::default()
            }),
            Fact::Imported,
            Fact::Allocator(Allocator {
                backend: "native".into(),
                settings: settings.unwrap_or_default().into(),
            }),
            Fact::Sight { layer: Layer::Live, blind: None },
            Fact::Sight { layer: Layer::Driver, blind: Some(Obstacle::Snapshot) },
            Fact::Unmeasured("a snapshot does not have it".into()),
        ];
        for fact in facts {
            contents.add_fact(fact);
        }
        if root.number_at(SIMULATED_KEY) == Some(1) {
            contents.add_fact(Fact::Simulated);
        }
        let earlier = contents.below(NO_STACK, "", None, Remark::BeforeHistory.code(), true);
        contents.add_fact(Fact::Attached(earlier));
        for segment in segments.items() {
            contents.segment(segment, budget)?;
        }
        for (device, entries) in (0..=Device::MAX).zip(root.items_at("device_traces")) {
            for entry in entries.items() {
                contents.entry(device, entry).ok_or_else(no_snapshot)?;
                contents.pay(budget)?;
            }
        }
        let times = contents.history.iter().map(|entry| entry.time_us).collect::<Option<Vec<_>>>();
        if let Some(first) = times.and_then(|times| times.into_iter().min()) {
            contents.add_steps(root, first, budget)?;
            contents.sort_by_time();
        } else {
            for entry in &mut contents.history {
                entry.time_us = None;
            }
        }
        skipped_actions::repair(&mut contents);
        Ok(contents)
    }

    /// The optimizer's steps since the history began.
    fn add_steps(&mut self, root: Data, first: u64, budget: &Budget) -> Result<()> {
        let is_step = |note: &Data| {
            note.text_at("stage") == Some("END")
                && note.text_at("name").is_some_and(|name| name.starts_with("Optimizer.step#"))
        };
        let steps = root
            .items_at("external_annotations")
            .filter(is_step)
            .filter_map(|note| note.number_at("time_us"))
            .filter(|time| *time >= first);
        for time in steps {
            budget.spend(MARK_BYTES)?;
            self.history.push(Entry {
                action: Action::Step,
                device: 0,
                address: 0,
                size: 0,
                stack: NO_STACK,
                details: Details::default(),
                time_us: Some(time),
                is_mapping: false,
            });
        }
        Ok(())
    }

    fn sort_by_time(&mut self) {
        // Within a device, the order of the list holds even if the clock went back.
        let mut latest = [0; 256];
        for entry in self.history.iter_mut().filter(|entry| entry.action != Action::Step) {
            let latest = &mut latest[usize::from(entry.device)];
            *latest = entry.time_us.unwrap_or(0).max(*latest);
            entry.time_us = Some(*latest);
        }
        self.history.sort_by_key(|entry| entry.time_us);
    }

    pub fn fingerprint(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        self.history.hash(&mut hasher);
        for segment in &self.segments.segments {
            (segment.device, segment.address, segment.size()).hash(&mut hasher);
            for (address, size) in segment.pieces(BlockState::Live) {
                (address, size, self.live.get(&(segment.device, address))).hash(&mut hasher);
            }
        }
        for note in &self.notes {
            if let Note::Frame(frame) = note {
                frame.hash(&mut hasher);
            }
        }
        hasher.finish()
    }

    pub fn add_fact(&mut self, fact: Fact) {
        self.note(Note::Fact(fact));
    }

    fn note(&mut self, note: Note) {
        self.process.learn(note.clone());
        self.notes.push(note);
    }

    fn pay(&mut self, budget: &Budget) -> Result<()> {
        budget.spend(std::mem::take(&mut self.unpaid_bytes))
    }

    fn take_room(&mut self) -> Option<()> {
        self.room.checked_sub(1).map(|room| self.room = room)
    }

    fn segment(&mut self, found: Data, budget: &Budget) -> Result<()> {
        let mut segment = self.empty_segment(found).ok_or_else(no_snapshot)?;
        self.has_segment_with_frames |= found.items_at("frames").next().is_some();
        let mut address = segment.address;
        for block in found.get("blocks").ok_or_else(no_snapshot)?.items() {
            address = self.block(block, address, &mut segment).ok_or_else(no_snapshot)?;
            self.pay(budget)?;
        }
        self.segments.segments.push(segment);
        budget.spend(size_of::<Segment>() + BLOCK_BYTES)
    }

    fn empty_segment(&mut self, found: Data) -> Option<Segment> {
        self.take_room()?;
        let mut pool = found.items_at("segment_pool_id").map(|half| half.number().unwrap_or(0));
        Some(Segment {
            device: found.number_at("device").unwrap_or(0).try_into().ok()?,
            address: found.number_at("address")?,
            stream: found.number_at("stream").unwrap_or(0),
            pool: (pool.next().unwrap_or(0), pool.next().unwrap_or(0)),
            small: found.text_at("segment_type") == Some("small"),
            expandable: found.number_at("is_expandable") == Some(1),
            blocks: Vec::new(),
        })
    }

    /// Returns the address of the next.
    fn block(&mut self, block: Data, address: u64, segment: &mut Segment) -> Option<u64> {
        self.take_room()?;
        self.unpaid_bytes += BLOCK_BYTES;
        let size = block.number_at("size").filter(|size| *size < LARGEST_SIZE)?;
        let state = match block.text_at("state")? {
            "active_allocated" => BlockState::Live,
            "inactive" => BlockState::Free,
            _ => BlockState::Deferred,
        };
        if state == BlockState::Live {
            // Up to 2.0, a block has a history of its own.
            let stack = self.stack(block.items_at("history").next().unwrap_or(block));
            let details = self.details(block.number_at("requested_size"), Some(segment.stream));
            self.live.insert((segment.device, address), (size, stack, details));
        }
        segment.blocks.push((size, state));
        address.checked_add(size)
    }

    fn entry(&mut self, device: Device, entry: Data) -> Option<()> {
        self.take_room()?;
        let name = entry.text_at("action")?;
        let action = match name {
            "alloc" => Action::Alloc,
            "free_requested" => Action::Free,
            "free_completed" => Action::FreeCompleted,
            "segment_alloc" | "segment_map" => Action::Reserve,
            "segment_free" | "segment_unmap" => Action::Release,
            "oom" => Action::Fail,
            _ => return Some(()),
        };
        self.unpaid_bytes += if action == Action::Fail { MARK_BYTES } else { EVENT_BYTES };
        let stack = if matches!(action, Action::Alloc | Action::Fail) { self.stack(entry) } else { NO_STACK };
        let address = entry.number_at("addr").unwrap_or(0);
        let size = entry.number_at("size")?.min(LARGEST_SIZE);
        if action == Action::Fail {
            self.free_at_failure = entry.number_at("device_free").filter(|free| *free < size);
        }
        let details = self.details(Some(size), entry.number_at("stream"));
        self.history.push(Entry {
            action,
            device,
            address,
            size,
            stack,
            details,
            time_us: entry.number_at("time_us").filter(|time| *time > 0),
            is_mapping: name.ends_with("map"),
        });
        Some(())
    }

    fn details(&mut self, requested: Option<u64>, stream: Option<u64>) -> Details {
        let context = stream.map_or(0, |stream| {
            let next = self.contexts.len() as ContextId + 1;
            let id = *self.contexts.entry(stream).or_insert(next);
            if id == next {
                self.unpaid_bytes += FRAME_BYTES;
                self.note(Note::Context(Context { stream, ..Context::default() }));
            }
            id
        });
        Details { requested: requested.unwrap_or(0), context, shape: 0 }
    }

    /// Its Python frames, or if it has none, its native ones.
    fn stack(&mut self, owner: Data) -> StackId {
        let Some((frames, id)) = owner.get("frames").and_then(|frames| Some((frames, frames.list_id()?)))
        else {
            return NO_STACK;
        };
        if let Some(&stack) = self.by_list.get(&id) {
            return stack;
        }
        let mut frames: Vec<_> = frames.items().take(MOST_FRAMES).collect();
        let has_python = frames.iter().any(is_python);
        frames.retain(|frame| if has_python { is_python(frame) } else { !name_of(frame).is_empty() });
        if !has_python {
            // The autograd node says most, and the allocator's own frames nothing.
            let node = frames
                .iter()
                .position(|frame| name_of(frame).contains("Backward") && name_of(frame).contains("::apply"));
            let allocator = frames.iter().rposition(|frame| name_of(frame).contains("CUDACachingAllocator"));
            frames.drain(..node.or(allocator.map(|last| last + 1)).unwrap_or(0));
        }
        let stack = frames.iter().rev().fold(NO_STACK, |caller, frame| {
            let line = frame.number_at("line").and_then(|line| line.try_into().ok()).filter(|line| *line > 0);
            self.below(
                caller,
                frame.text_at("filename").unwrap_or_default(),
                line,
                name_of(frame),
                has_python,
            )
        });
        *self.by_list.entry(id).or_insert(stack)
    }

    fn below(
        &mut self,
        caller: StackId,
        path: &str,
        line: Option<u32>,
        function: &str,
        is_python: bool,
    ) -> StackId {
        let next = self.frames.len() as FrameId;
        let frame = *self.frames.entry((path.into(), line, function.into())).or_insert(next);
        if frame == next {
            self.unpaid_bytes += FRAME_BYTES + COPIES_OF_FRAME_TEXT * (path.len() + function.len());
            let (origin, file) = if is_python {
                let ownership = self.ownership.get_or_insert_with(|| {
                    Ownership::new(Job {
                        own: OWN_IN_SNAPSHOTS.get().cloned().unwrap_or_default(),
                        ..Job::default()
                    })
                });
                classify(path, &self.process, ownership)
            } else {
                (Origin::Framework, if matches!(path, "" | "??") { "C++" } else { path }.into())
            };
            self.note(Note::Frame(Frame::new(path.into(), file, line, function.into(), origin)));
        }
        let next = self.stacks.len() as StackId + 1;
        let stack = *self.stacks.entry((caller, frame)).or_insert(next);
        if stack == next {
            self.unpaid_bytes += STACK_BYTES;
            self.note(Note::Stack(caller, frame));
        }
        stack
    }
}
