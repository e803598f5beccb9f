//! What a driver call did, going by its parameters.

use gpuleak_format::Memory;
use gpuleak_format::wire::Action;

use super::{ALLOCATION_NODE, Array, FlatArray, Location, Node, Plain, Properties, Shape};

const OUT_OF_MEMORY: i32 = 2;

/// What a call did.
pub struct Effect {
    pub action: Action,
    pub address: u64,
    pub size: u64,
    /// For a mapping.
    pub handle: u64,
    /// If it is not that of the call's context.
    pub device: Option<u32>,
}

impl Effect {
    fn new(action: Action, address: u64, size: u64) -> Self {
        Self { action, address, size, handle: 0, device: None }
    }

    fn on(self, device: Option<u32>) -> Self {
        Self { device, ..self }
    }
}

/// A call that has returned, and what its observer keeps in mind between calls. A device of `None` is the host.
pub trait Observed {
    fn word(&self, index: usize) -> u64;
    fn half_word(&self, index: usize) -> u32;
    /// What a parameter points to. It is asked only of a call that succeeded.
    fn behind<T: Plain>(&self, index: usize) -> Option<T>;

    fn note_pool(&mut self, pool: u64, device: Option<u32>) -> Option<()>;
    fn device_of_pool(&self, pool: u64) -> Option<Option<u32>>;
    fn note_pool_use(&mut self, device: u32);
    fn note_graph(&mut self, device: u32) -> Option<()>;
    fn begin_capture(&mut self, stream: u64, mode: u32) -> Option<()>;
    fn end_capture(&mut self, stream: u64);
    /// The thread now has the mode that the call's parameter pointed to at its entry.
    fn exchange_mode(&mut self);
    fn is_captured(&self, stream: u64) -> bool;

    /// `device` is that of the call's context.
    fn after(&mut self, shape: Shape, result: i32, device: Option<u32>) -> Option<Effect> {
        // A capture ends even if it was spoilt.
        if shape == Shape::EndCapture {
            self.end_capture(self.word(0));
        }
        match result {
            0 => self.effect(shape, device),
            OUT_OF_MEMORY => self.refusal(shape),
            _ => None,
        }
    }

    fn refusal(&mut self, shape: Shape) -> Option<Effect> {
        let (memory, size) = match shape {
            Shape::Alloc(memory) if memory != Memory::Pinned => (memory, self.word(1)),
            Shape::Async | Shape::FromPool => (Memory::StreamOrdered, self.word(1)),
            Shape::Create => (Memory::Virtual, self.word(1)),
            Shape::Pitched => (Memory::Device, self.word(2).saturating_mul(self.word(3))),
            _ => return None,
        };
        Some(Effect::new(Action::Refused(memory), 0, size))
    }

    fn effect(&mut self, shape: Shape, device: Option<u32>) -> Option<Effect> {
        let made = |memory, size| Some(Effect::new(Action::Alloc(memory), self.behind(0)?, size));
        let plain = |action| Some(Effect::new(action, self.word(0), 0));
        match shape {
            Shape::Alloc(memory) => made(memory, self.word(1)),
            Shape::Register => Some(Effect::new(Action::Alloc(Memory::Pinned), self.word(0), self.word(1))),
            Shape::Pitched => made(Memory::Device, self.behind::<u64>(1)?.saturating_mul(self.word(3))),
            Shape::Import => made(Memory::Imported, 0),
            Shape::Array => {
                let FlatArray { width, height, format, channels } = self.behind(1)?;
                made(Memory::Array, Array { width, height, depth: 0, format, channels, flags: 0 }.bytes(1))
            }
            Shape::Array3d => made(Memory::Array, self.behind::<Array>(1)?.bytes(1)),
            Shape::Mipmapped => made(Memory::Array, self.behind::<Array>(1)?.bytes(self.half_word(2))),
            Shape::Async | Shape::FromPool => self.stream_ordered(shape, device?),
            Shape::Create => {
                let device = self.behind::<Properties>(2)?.location.device();
                Some(
                    Effect::new(
                        Action::Create(device.map_or(Memory::Pinned, |_| Memory::Virtual)),
                        self.behind(0)?,
                        self.word(1),
                    )
                    .on(device),
                )
            }
            Shape::Free => plain(Action::Free),
            Shape::FreeAsync => plain(Action::Free).filter(|_| !self.is_captured(self.word(1))),
            Shape::FreeArray => plain(Action::FreeArray),
            Shape::Release => plain(Action::Release),
            Shape::Retain => Some(Effect::new(Action::Retain, self.behind(0)?, 0)),
            Shape::Map => {
                Some(Effect { handle: self.word(3), ..Effect::new(Action::Map, self.word(0), self.word(1)) })
            }
            Shape::Unmap => Some(Effect::new(Action::Unmap, self.word(0), self.word(1))),
            Shape::NewPool => {
                let Properties { kind, location, .. } = self.behind(1)?;
                self.note_pool(self.behind(0)?, location.device_of_pool(kind, device)).and(None)
            }
            Shape::PoolAtLocation => {
                let device = self.behind::<Location>(1)?.device_of_pool(self.half_word(2), device);
                self.note_pool(self.behind(0)?, device).and(None)
            }
            Shape::DevicePool => self.note_pool(self.behind(0)?, Some(self.half_word(1))).and(None),
            Shape::BeginCapture(mode) => self.begin_capture(self.word(0), self.half_word(mode)).and(None),
            Shape::ExchangeMode => {
                self.exchange_mode();
                None
            }
            Shape::AllocationNode => {
                self.note_graph(self.behind::<Properties>(4)?.location.device()?).and(None)
            }
            Shape::GraphNode(index) => {
                let node = self.behind::<Node>(index).filter(|node| node.kind == ALLOCATION_NODE)?;
                self.note_graph(node.pool.location.device()?).and(None)
            }
            Shape::DestroyPool | Shape::EndCapture => None,
        }
    }

    fn stream_ordered(&mut self, shape: Shape, device: u32) -> Option<Effect> {
        let (pool, stream) =
            if shape == Shape::Async { (None, self.word(2)) } else { (Some(self.word(2)), self.word(3)) };
        let device = pool.and_then(|pool| self.device_of_pool(pool)).unwrap_or(Some(device));
        // It becomes a node of the graph, and takes memory only at a launch, which no callback shows.
        if self.is_captured(stream) {
            return self.note_graph(device?).and(None);
        }
        device.into_iter().for_each(|device| self.note_pool_use(device));
        let action = match (device, pool) {
            (None, _) => Action::HostPoolAlloc,
            (_, None) => Action::DevicePoolAlloc,
            (_, Some(_)) => Action::Alloc(Memory::StreamOrdered),
        };
        Some(Effect::new(action, self.behind(0)?, self.word(1)).on(device))
            .filter(|effect| effect.address != 0)
    }
}
