//! The driver calls that change memory, and what their parameters mean.
#![allow(unsafe_code)]

use std::ffi::c_int;

use gpuleak_format::Memory;
use gpuleak_format::wire::Action;

use super::{captures, pools};

const OUT_OF_MEMORY: c_int = 2;
const ON_DEVICE: u32 = 1;
const LAYERED_OR_CUBE: u32 = 0x01 | 0x04;
/// Such an array has no memory of its own.
const SPARSE_OR_DEFERRED: u32 = 0x40 | 0x80;

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Alloc(Memory),
    Register,
    Pitched,
    Free,
    Async,
    FromPool,
    FreeAsync,
    Array,
    Array3d,
    Mipmapped,
    FreeArray,
    Create,
    Retain,
    Release,
    Map,
    Unmap,
    Import,
    NewPool,
    DevicePool,
    DestroyPool,
    BeginCapture,
    EndCapture,
    GraphNode,
}

pub struct Call {
    pub id: u32,
    pub name: &'static str,
    pub shape: Shape,
    /// The parameters that are read, each of which takes a word. A test checks them against the headers.
    #[cfg(test)]
    pub fields: &'static str,
}

macro_rules! calls {
    ($($id:literal $name:ident $fields:literal $shape:expr;)*) => {
        pub const CALLS: &[Call] =
            &[$(Call { id: $id, name: stringify!($name), shape: { use Shape::*; $shape }, #[cfg(test)] fields: $fields },)*];
    };
}

calls! {
    243 cuMemAlloc_v2 "dptr bytesize" Alloc(Memory::Device);
    244 cuMemAllocPitch_v2 "dptr pPitch WidthInBytes Height" Pitched;
    371 cuMemAllocManaged "dptr bytesize" Alloc(Memory::Managed);
    245 cuMemFree_v2 "dptr" Free;
    598 cuMemAllocAsync "dptr bytesize hStream" Async;
    599 cuMemAllocAsync_ptsz "dptr bytesize hStream" Async;
    611 cuMemAllocFromPoolAsync "dptr bytesize pool hStream" FromPool;
    612 cuMemAllocFromPoolAsync_ptsz "dptr bytesize pool hStream" FromPool;
    600 cuMemFreeAsync "dptr hStream" FreeAsync;
    601 cuMemFreeAsync_ptsz "dptr hStream" FreeAsync;
    607 cuMemPoolCreate "pool poolProps" NewPool;
    606 cuDeviceGetDefaultMemPool "pool_out dev" DevicePool;
    610 cuDeviceGetMemPool "pool dev" DevicePool;
    608 cuMemPoolDestroy "pool" DestroyPool;
    616 cuMemPoolImportPointer "ptr_out" Import;
    549 cuMemCreate "handle size prop" Create;
    565 cuMemRetainAllocationHandle "handle" Retain;
    555 cuMemImportFromShareableHandle "handle" Retain;
    550 cuMemRelease "handle" Release;
    551 cuMemMap "ptr size offset handle" Map;
    552 cuMemUnmap "ptr size" Unmap;
    39 cuMemHostAlloc "pp bytesize" Alloc(Memory::Pinned);
    294 cuMemAllocHost_v2 "pp bytesize" Alloc(Memory::Pinned);
    38 cuMemFreeHost "p" Free;
    301 cuMemHostRegister "p bytesize" Register;
    379 cuMemHostRegister_v2 "p bytesize" Register;
    302 cuMemHostUnregister "p" Free;
    329 cuIpcOpenMemHandle "pdptr" Import;
    567 cuIpcOpenMemHandle_v2 "pdptr" Import;
    330 cuIpcCloseMemHandle "dptr" Free;
    272 cuArrayCreate_v2 "pHandle pAllocateArray" Array;
    274 cuArray3DCreate_v2 "pHandle pAllocateArray" Array3d;
    347 cuMipmappedArrayCreate "pHandle pMipmappedArrayDesc numMipmapLevels" Mipmapped;
    89 cuArrayDestroy "hArray" FreeArray;
    349 cuMipmappedArrayDestroy "hMipmappedArray" FreeArray;
    539 cuStreamBeginCapture_v2 "hStream mode" BeginCapture;
    540 cuStreamBeginCapture_v2_ptsz "hStream mode" BeginCapture;
    497 cuStreamEndCapture "hStream" EndCapture;
    498 cuStreamEndCapture_ptsz "hStream" EndCapture;
    638 cuGraphAddMemAllocNode "phGraphNode" GraphNode;
}

/// How both `CUmemAllocationProp` and `CUmemPoolProps` start.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct Properties {
    pub kind: u32,
    pub handle_types: u32,
    pub location_type: u32,
    pub location: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct FlatArray {
    pub width: u64,
    pub height: u64,
    pub format: u32,
    pub channels: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Array {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
    pub format: u32,
    pub channels: u32,
    pub flags: u32,
}

impl Properties {
    /// `None` is the host.
    fn device(self) -> Option<u32> {
        (self.location_type == ON_DEVICE).then_some(self.location)
    }
}

impl Array {
    /// What its elements take, without the driver's padding. A packed format counts a byte a channel.
    fn bytes(self, levels: u32) -> u64 {
        let channel = match self.format {
            0x02 | 0x09 | 0x10 | 0xc3..=0xc5 | 0xc9..=0xcb => 2,
            0x03 | 0x0a | 0x20 => 4,
            _ => 1,
        };
        let largest =
            self.width.max(self.height).max(if self.flags & LAYERED_OR_CUBE == 0 { self.depth } else { 0 });
        let level = |level: u32| {
            let depth = if self.flags & LAYERED_OR_CUBE == 0 { self.depth >> level } else { self.depth };
            [self.width >> level, self.height >> level, depth]
                .iter()
                .fold(1u64, |count, side| count.saturating_mul(*side.max(&1)))
        };
        let elements =
            (0..levels.clamp(1, largest.max(1).ilog2() + 1)).map(level).fold(0, u64::saturating_add);
        if self.flags & SPARSE_OR_DEFERRED == 0 {
            elements.saturating_mul(channel * u64::from(self.channels))
        } else {
            0
        }
    }
}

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

/// A call's parameters, as CUPTI shows them during its callback.
#[derive(Clone, Copy)]
pub struct Parameters(*const u64);

impl Parameters {
    /// # Safety
    /// They belong to the call whose shape is passed to the methods, and outlive this value.
    pub unsafe fn at(address: *const u64) -> Option<Self> {
        (!address.is_null()).then_some(Self(address))
    }

    fn word(self, index: usize) -> u64 {
        // SAFETY: each shape reads only the fields that its calls list.
        unsafe { self.0.add(index).read() }
    }

    fn half_word(self, index: usize) -> u32 {
        // SAFETY: as in `word`.
        unsafe { self.0.add(index).cast::<u32>().read() }
    }

    fn behind<T: Copy>(self, index: usize) -> Option<T> {
        // SAFETY: it is read only after the call has succeeded, so the driver has followed the same pointer.
        unsafe { (self.word(index) as *const T).as_ref().copied() }
    }

    pub fn before(self, shape: Shape) {
        if shape == Shape::DestroyPool {
            pools::forget(self.word(0));
        }
    }

    /// `device` is that of the call's context.
    pub fn after(self, shape: Shape, result: c_int, device: Option<u32>) -> Option<Effect> {
        // A capture ends even if it was spoilt.
        if shape == Shape::EndCapture {
            captures::end(self.word(0));
        }
        match result {
            0 => self.effect(shape, device),
            OUT_OF_MEMORY => self.refusal(shape),
            _ => None,
        }
    }

    fn refusal(self, shape: Shape) -> Option<Effect> {
        let (memory, size) = match shape {
            Shape::Alloc(memory) if memory != Memory::Pinned => (memory, self.word(1)),
            Shape::Async | Shape::FromPool => (Memory::StreamOrdered, self.word(1)),
            Shape::Create => (Memory::Virtual, self.word(1)),
            Shape::Pitched => (Memory::Device, self.word(2).saturating_mul(self.word(3))),
            _ => return None,
        };
        Some(Effect::new(Action::Refused(memory), 0, size))
    }

    fn effect(self, shape: Shape, device: Option<u32>) -> Option<Effect> {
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
                let device = self.behind::<Properties>(2)?.device();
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
            Shape::FreeAsync => plain(Action::Free).filter(|_| !captures::includes(self.word(1))),
            Shape::FreeArray => plain(Action::FreeArray),
            Shape::Release => plain(Action::Release),
            Shape::Retain => Some(Effect::new(Action::Retain, self.behind(0)?, 0)),
            Shape::Map => {
                Some(Effect { handle: self.word(3), ..Effect::new(Action::Map, self.word(0), self.word(1)) })
            }
            Shape::Unmap => Some(Effect::new(Action::Unmap, self.word(0), self.word(1))),
            Shape::NewPool => pools::note(self.behind(0)?, self.behind::<Properties>(1)?.device()).and(None),
            Shape::DevicePool => pools::note(self.behind(0)?, Some(self.half_word(1))).and(None),
            Shape::BeginCapture => captures::begin(self.word(0), self.half_word(1)).and(None),
            Shape::GraphNode => pools::note_graph(device?).and(None),
            Shape::DestroyPool | Shape::EndCapture => None,
        }
    }

    fn stream_ordered(self, shape: Shape, device: u32) -> Option<Effect> {
        let (pool, stream) =
            if shape == Shape::Async { (None, self.word(2)) } else { (Some(self.word(2)), self.word(3)) };
        // It becomes a node of the graph, and takes memory only at a launch, which no callback shows.
        if captures::includes(stream) {
            return pools::note_graph(device).and(None);
        }
        let device = pool.and_then(pools::device_of).unwrap_or(Some(device));
        device.into_iter().for_each(pools::note_use);
        let action = match (device, pool) {
            (None, _) => Action::HostPoolAlloc,
            (_, None) => Action::DevicePoolAlloc,
            (_, Some(_)) => Action::Alloc(Memory::StreamOrdered),
        };
        Some(Effect::new(action, self.behind(0)?, self.word(1)).on(device))
            .filter(|effect| effect.address != 0)
    }
}
