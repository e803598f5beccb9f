//! Turns the probes' events into the agent's records.

use bytemuck::{Pod, try_pod_read_unaligned};
use gpuleak_abi::cpython::Anchors;
use gpuleak_format::wire::{self, Key, Message, NO_KEY, Record};
use gpuleak_format::{Device, MarkKind, Remark};

use super::probes::{
    BACKWARD_BEGIN, BACKWARD_END, EXIT, FIRST_DRIVER_FUNCTION, LIBRARIES_CHANGE, NEW_THREAD,
};
use super::{Followed, Scope};
use crate::driver::{self, Entered};
use crate::python::PythonFrame;
use crate::shared::*;
use crate::space::{NativeFrame, stack_word};
use crate::threads::{Caller, Parcel};

fn read<T: Pod>(bytes: &[u8]) -> Option<T> {
    try_pod_read_unaligned(bytes).ok()
}

impl Followed {
    #[inline]
    pub fn take(&mut self, header: Header, bytes: &[u8], has_return_probes: bool) -> Option<()> {
        match header.kind {
            BLOCK | OUT_OF_MEMORY => self.report(read(bytes)?),
            CALL => self.call(read(bytes)?, has_return_probes)?,
            RETURN => {
                let event: Return = read(bytes)?;
                self.out.time_ns = self.out.time_ns.max(event.time_ns);
                self.driver.take_return(&event, &mut self.out);
            }
            PIECE => self.threads.parcel(header.thread).add_piece(&read(bytes)?),
            FRAME => self.threads.parcel(header.thread).add_frame(read(bytes)?),
            CODE => {
                let parcel = self.threads.parcel(header.thread);
                self.python.as_mut()?.learn(&read(bytes)?, |part, length| parcel.take(part, length));
            }
            STACK => self.python_stack(read(bytes)?)?,
            _ => {}
        }
        Some(())
    }

    fn python_stack(&mut self, stack: Stack) -> Option<()> {
        let python = self.python.as_ref()?;
        let parcel = self.threads.parcel(stack.header.thread);
        parcel.frames.truncate(stack.header.detail as usize);
        parcel.end = Some(stack);
        let places = parcel.frames.iter().filter_map(|frame| python.place(frame));
        let places = places.chain((stack.goes_on != 0).then(|| PythonFrame::remark(Remark::TooDeep)));
        let frames = places.map(|place| self.stacks.frame(&place, &mut self.out)).collect();
        self.stacks.remember(stack.fingerprint, stack.deaths, frames);
        Some(())
    }

    /// The stack of the `backward()` call that the thread works for.
    #[inline]
    fn caller(&mut self, thread: u32) -> Key {
        match self.threads.caller(thread) {
            Caller::None => NO_KEY,
            Caller::Known(key) => key,
            Caller::Several => self.stacks.remark(Remark::SeveralCallers, &mut self.out),
        }
    }

    fn mark_exit(&mut self) {
        if self.scope == Scope::Whole && !std::mem::replace(&mut self.has_exited, true) {
            self.out.tell(
                &Message::Mark { kind: MarkKind::Exit, since: 0, counters: Vec::new(), name: None },
                NO_KEY,
            );
        }
    }

    #[inline]
    fn advance(&mut self, time_ns: u64, detail: u32) {
        self.out.time_ns = self.out.time_ns.max(time_ns);
        if detail & FINALIZING != 0 {
            self.mark_exit();
        }
    }

    #[inline]
    fn report(&mut self, event: Report) {
        let (Header { kind, thread, detail, .. }, size) = (event.header, event.size as i64);
        // A fork that was made before the attach can free its copies of tensors, and do nothing else.
        self.has_used_gpu |= size > 0;
        if !self.has_used_gpu {
            return;
        }
        self.advance(event.time_ns, detail);
        self.threads.collect(thread);
        let mut stack = NO_KEY;
        if size > 0 {
            let caller = self.caller(thread);
            stack = self.stacks.python(caller, event.stack, &mut self.out);
        }
        let time_ns = event.time_ns;
        let device = detail as Device;
        let address = event.address;
        self.driver.likely_device = device;
        let report = wire::Report {
            time_ns,
            device,
            address,
            size,
            total_live: event.live,
            total_reserved: event.reserved,
            stack,
        };
        self.out.send(&if kind == BLOCK {
            Record::Block(report, None)
        } else {
            Record::OutOfMemory(report, None)
        });
    }

    fn call(&mut self, call: Call, has_return_probes: bool) -> Option<()> {
        let Header { thread, detail: cookie, .. } = call.header;
        self.advance(call.time_ns, cookie);
        let mut parcel = self.threads.collect(thread).unwrap_or_default();
        let copy = parcel.take(PART_STACK, call.stack_bytes as usize);
        let natives = if cookie & WITH_STACK == 0 { Vec::new() } else { self.unwind(&call, &copy) };
        match cookie % WITH_STACK {
            NEW_THREAD => {}
            LIBRARIES_CHANGE => self.is_stale = true,
            BACKWARD_BEGIN => {
                let stack = self.stacks.python(NO_KEY, call.stack, &mut self.out);
                self.threads.begin_backward(thread, stack, call.stack_pointer);
            }
            BACKWARD_END => self.threads.end_backward(thread, call.stack_pointer),
            EXIT => self.mark_exit(),
            _ if self.driver.is_within_call(&call) => {}
            number => {
                let (name, function) = driver::functions().nth((number - FIRST_DRIVER_FUNCTION) as usize)?;
                let mut stack = NO_KEY;
                if cookie & WITH_STACK != 0 {
                    self.has_used_gpu = true;
                    stack = self.mixed_stack(name, &call, &natives, &parcel, &copy);
                }
                self.enter(Entered { function, call, stack, offset: self.out.offset() }, has_return_probes);
            }
        }
        Some(())
    }

    fn unwind(&mut self, call: &Call, copy: &[u8]) -> Vec<NativeFrame> {
        if self.is_stale {
            let _ = self.space.refresh();
        }
        let natives = self.space.unwind(call, copy);
        let mut addresses = natives.iter().filter_map(|frame| frame.address);
        if addresses.any(|address| self.autograd.iter().any(|function| function.contains(&address))) {
            self.threads.note_autograd(call.header.thread);
        }
        natives
    }

    fn mixed_stack(
        &mut self,
        name: &str,
        call: &Call,
        natives: &[NativeFrame],
        parcel: &Parcel,
        copy: &[u8],
    ) -> Key {
        let mut frames = Vec::new();
        if let Some((python, end)) =
            self.python.as_ref().zip(parcel.end.filter(|end| end.fingerprint == call.stack))
        {
            let mut anchors = Anchors::new(&python.layout, end.cframe as usize);
            let read = |address: usize| stack_word(call, copy, address as u64).unwrap_or(0) as usize;
            for frame in &parcel.frames {
                let key = python.place(frame).map(|place| self.stacks.frame(&place, &mut self.out));
                anchors.push(key, frame.address as usize, frame.owner as u8, frame.is_entry != 0, read);
            }
            frames = anchors.finish();
        }
        let caller = self.caller(call.header.thread);
        let interpreter = self.python.as_ref().map(|python| python.home);
        let keys = self.stacks.mixed(name, natives, frames, &self.space, interpreter, &mut self.out);
        self.stacks.stack(caller, &keys, &mut self.out)
    }

    fn enter(&mut self, entered: Entered, has_return_probes: bool) {
        let Call { header, return_address, time_ns, .. } = entered.call;
        let has_result = header.detail & WITH_RESULT != 0;
        let site = self.call_sites.get(&return_address);
        if has_result && (has_return_probes || site.is_some_and(|since| *since < time_ns)) {
            return self.driver.await_return(entered);
        }
        self.new_call_sites.extend((has_result && site.is_none()).then_some(return_address));
        self.driver.finish(&entered, None, &mut self.out);
    }
}
