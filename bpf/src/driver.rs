//! Makes the agent's driver records from the entries and returns of the driver's functions.

use gpuleak_abi::driver::{CALLS, Effect, LAST_DEFAULT_STREAM, Observed, Plain, RELAXED_CAPTURE, Shape};
use gpuleak_format::wire::{Action, DriverCall, Key, Record};
use gpuleak_format::{Device, Fact};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::outbox::Outbox;
use crate::shared::{Call, Return, WITH_INPUT, WITH_POINTER, WITH_RESULT, WITH_STACK};

/// What a later parameter points to is the call's `input`.
const POINTERS_READ_AT_RETURN: usize = 3;
const NO_RESERVES: &str = "eBPF probes cannot read how much a memory pool or a CUDA graph has reserved";

/// CUPTI names each call's context. Here it follows from these calls.
#[derive(Clone, Copy, PartialEq)]
pub enum ContextCall {
    Set,
    Push,
    Pop,
    /// With the index of the parameter that is the device.
    Create(usize),
    Destroy,
    RetainPrimary,
    ReleasePrimary,
    ResetPrimary,
}

const CONTEXT_CALLS: [(&str, ContextCall); 16] = [
    ("cuCtxSetCurrent", ContextCall::Set),
    ("cuCtxPushCurrent", ContextCall::Push),
    ("cuCtxPopCurrent", ContextCall::Pop),
    ("cuCtxCreate", ContextCall::Create(2)),
    ("cuCtxDestroy", ContextCall::Destroy),
    ("cuCtxPushCurrent_v2", ContextCall::Push),
    ("cuCtxPopCurrent_v2", ContextCall::Pop),
    ("cuCtxCreate_v2", ContextCall::Create(2)),
    ("cuCtxCreate_v3", ContextCall::Create(4)),
    ("cuCtxCreate_v4", ContextCall::Create(3)),
    ("cuCtxDestroy_v2", ContextCall::Destroy),
    ("cuDevicePrimaryCtxRetain", ContextCall::RetainPrimary),
    ("cuDevicePrimaryCtxRelease", ContextCall::ReleasePrimary),
    ("cuDevicePrimaryCtxRelease_v2", ContextCall::ReleasePrimary),
    ("cuDevicePrimaryCtxReset", ContextCall::ResetPrimary),
    ("cuDevicePrimaryCtxReset_v2", ContextCall::ResetPrimary),
];

#[derive(Clone, Copy)]
pub enum Function {
    Memory(Shape),
    Context(ContextCall),
}

/// The driver's functions that are probed.
pub fn functions() -> impl Iterator<Item = (&'static str, Function)> {
    let of_memory = CALLS.iter().map(|call| (call.name, Function::Memory(call.shape)));
    CONTEXT_CALLS.into_iter().map(|(name, call)| (name, Function::Context(call))).chain(of_memory)
}

impl Function {
    /// The flags of its cookie.
    pub fn flags(self) -> u32 {
        use ContextCall::{Create, Pop, Push, RetainPrimary, Set};
        let pointers =
            |indexes: &[u32]| indexes.iter().fold(WITH_RESULT, |flags, index| flags | WITH_POINTER << index);
        let input = |index: u32| WITH_RESULT | (WITH_INPUT * (index + 1));
        match self {
            Self::Context(Set | Push | Pop) => 0,
            Self::Context(Create(_) | RetainPrimary) | Self::Memory(Shape::Retain | Shape::DevicePool) => {
                pointers(&[0])
            }
            Self::Memory(Shape::NewPool | Shape::PoolAtLocation) => pointers(&[0, 1]),
            Self::Memory(Shape::ExchangeMode) => input(0),
            Self::Memory(Shape::AllocationNode) => input(4),
            Self::Memory(Shape::GraphNode(index)) => input(index as u32),
            Self::Memory(Shape::Register) => WITH_STACK | WITH_RESULT,
            Self::Memory(Shape::Alloc(_) | Shape::Async | Shape::FromPool | Shape::Import) => {
                WITH_STACK | pointers(&[0])
            }
            Self::Memory(Shape::Pitched | Shape::Array | Shape::Array3d | Shape::Mipmapped) => {
                WITH_STACK | pointers(&[0, 1])
            }
            Self::Memory(Shape::Create) => WITH_STACK | pointers(&[0, 2]),
            _ => WITH_RESULT,
        }
    }
}

pub struct Entered {
    pub function: Function,
    pub call: Call,
    pub stack: Key,
    pub offset: u64,
}

#[derive(Default)]
pub struct Driver {
    /// Whether every call since `cuInit` has been seen, so that references can be counted.
    pub saw_all: bool,
    /// The device of the last block. It stands in for a context from before the attach.
    pub likely_device: Device,
    entered: FxHashMap<u32, Entered>,
    /// Each thread's stack of contexts.
    current: FxHashMap<u32, Vec<u64>>,
    devices: FxHashMap<u64, u32>,
    /// Each device's primary context, and its references.
    primaries: FxHashMap<u32, (u64, u64)>,
    pools: FxHashMap<u64, Option<u32>>,
    captures: FxHashSet<(u64, u32)>,
    /// The stream that a thread captures in a mode which forbids it to allocate outside the capture.
    strict: FxHashMap<u32, (u64, u32)>,
    /// The threads that have lifted that ban for themselves.
    relaxed: FxHashSet<u32>,
    uses_reserves: bool,
}

impl Driver {
    /// Whether one of the driver's functions has called another.
    pub fn is_within_call(&self, call: &Call) -> bool {
        self.entered
            .get(&call.header.thread)
            .is_some_and(|outer| call.stack_pointer <= outer.call.stack_pointer)
    }

    pub fn await_return(&mut self, entered: Entered) {
        self.entered.insert(entered.call.header.thread, entered);
    }

    /// After a loss, their returns may never come.
    pub fn forget_calls(&mut self) {
        self.entered.clear();
    }

    pub fn take_return(&mut self, event: &Return, out: &mut Outbox) {
        let thread = event.header.thread;
        if self.entered.get(&thread).is_some_and(|entered| entered.call.stack_pointer == event.stack_pointer)
            && let Some(entered) = self.entered.remove(&thread)
        {
            self.finish(&entered, Some(event), out);
        }
    }

    /// Without its return, a call counts as a success that handed nothing back.
    pub fn finish(&mut self, entered: &Entered, returned: Option<&Return>, out: &mut Outbox) {
        let call = &entered.call;
        let result = returned.map_or(0, |event| event.header.detail as i32);
        let shape = match entered.function {
            Function::Memory(shape) => shape,
            Function::Context(kind) => {
                if result == 0
                    && let Some(context) =
                        self.change_context(kind, call, returned.map(|event| event.behind[0]))
                {
                    let ending =
                        DriverCall { time_ns: out.time_ns, context, ..DriverCall::of(Action::EndContext) };
                    out.send(&Record::Driver(ending));
                }
                return;
            }
        };
        let context =
            self.current.get(&call.header.thread).and_then(|stack| stack.last()).copied().unwrap_or(0);
        let known = self.devices.get(&context).copied();
        let likely = self.likely_device;
        let used_reserves = self.uses_reserves;
        if shape == Shape::DestroyPool && result == 0 {
            self.pools.remove(&call.arguments[0]);
        }
        let effect =
            Seen { driver: self, call, returned }.after(shape, result, Some(known.unwrap_or(likely.into())));
        if self.uses_reserves && !used_reserves {
            out.state(Fact::DriverPartial(NO_RESERVES.into()));
        }
        let Some(Effect { action, address, size, handle, device }) = effect else { return };
        out.send(&Record::Driver(DriverCall {
            time_ns: out.time_ns,
            device: device.or(known).and_then(|device| device.try_into().ok()).unwrap_or(likely),
            action,
            address,
            size,
            handle,
            context,
            entered_at: entered.offset,
            stack: entered.stack,
        }));
    }

    /// Returns the context that has ended, if any.
    fn change_context(&mut self, kind: ContextCall, call: &Call, made: Option<u64>) -> Option<u64> {
        let stack = self.current.entry(call.header.thread).or_default();
        let first = call.arguments[0];
        match kind {
            ContextCall::Set => {
                stack.pop();
                stack.extend((first != 0).then_some(first));
            }
            ContextCall::Push => stack.push(first),
            ContextCall::Pop => _ = stack.pop(),
            ContextCall::Create(device) => {
                stack.push(made?);
                self.devices.insert(made?, call.arguments[device] as u32);
            }
            ContextCall::Destroy => {
                stack.pop_if(|top| *top == first);
                return Some(first);
            }
            ContextCall::RetainPrimary => {
                let context = made?;
                let device = call.arguments[1] as u32;
                self.devices.insert(context, device);
                let references = self.primaries.get(&device).map_or(0, |primary| primary.1);
                self.primaries.insert(device, (context, references + 1));
            }
            ContextCall::ReleasePrimary => {
                let (context, references) = self.primaries.get_mut(&(first as u32))?;
                *references = references.saturating_sub(1);
                return (*references == 0 && self.saw_all).then_some(*context);
            }
            // What had no known context is taken to be the primary one's.
            ContextCall::ResetPrimary => {
                return Some(self.primaries.get(&(first as u32)).map_or(0, |primary| primary.0));
            }
        }
        None
    }
}

struct Seen<'a> {
    driver: &'a mut Driver,
    call: &'a Call,
    returned: Option<&'a Return>,
}

impl Seen<'_> {
    fn stream(&self, handle: u64) -> (u64, u32) {
        if handle > LAST_DEFAULT_STREAM { (handle, 0) } else { (0, self.call.header.thread) }
    }
}

impl Observed for Seen<'_> {
    fn word(&self, index: usize) -> u64 {
        self.call.arguments[index]
    }

    fn half_word(&self, index: usize) -> u32 {
        self.word(index) as u32
    }

    fn behind<T: Plain>(&self, index: usize) -> Option<T> {
        if self.word(index) == 0 {
            return None;
        }
        if index >= POINTERS_READ_AT_RETURN {
            let half = |index| self.call.input.get(index).copied().map_or(0, u64::from);
            return Some(T::from_words(&std::array::from_fn(|word| {
                half(2 * word) | half(2 * word + 1) << 32
            })));
        }
        self.returned?.behind.as_chunks().0.get(index).map(T::from_words)
    }

    fn note_pool(&mut self, pool: u64, device: Option<u32>) -> Option<()> {
        self.driver.pools.insert(pool, device).map(drop)
    }

    fn device_of_pool(&self, pool: u64) -> Option<Option<u32>> {
        self.driver.pools.get(&pool).copied()
    }

    fn note_pool_use(&mut self, _: u32) {
        self.driver.uses_reserves = true;
    }

    fn note_graph(&mut self, _: u32) -> Option<()> {
        self.driver.uses_reserves = true;
        Some(())
    }

    fn begin_capture(&mut self, stream: u64, mode: u32) -> Option<()> {
        let stream = self.stream(stream);
        self.driver.captures.insert(stream);
        (mode != RELAXED_CAPTURE).then(|| _ = self.driver.strict.insert(self.call.header.thread, stream))
    }

    fn end_capture(&mut self, stream: u64) {
        let stream = self.stream(stream);
        self.driver.captures.remove(&stream);
        self.driver.strict.retain(|_, captured| *captured != stream);
    }

    fn exchange_mode(&mut self) {
        if self.call.input[0] == RELAXED_CAPTURE {
            self.driver.relaxed.insert(self.call.header.thread);
        } else {
            self.driver.relaxed.remove(&self.call.header.thread);
        }
    }

    fn is_captured(&self, stream: u64) -> bool {
        let thread = self.call.header.thread;
        let is_strict = self.driver.strict.contains_key(&thread) && !self.driver.relaxed.contains(&thread);
        is_strict || self.driver.captures.contains(&self.stream(stream))
    }
}
