//! This process's ring: making it, writing to it, and giving it up after a panic or a fork.
#![allow(unsafe_code)]

use std::ffi::OsString;
use std::panic::{self, AssertUnwindSafe};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr};
use std::sync::{Mutex, Once};
use std::{env, ptr};

use gpuleak_format::Fact;
use gpuleak_format::clock::now_ns;
use gpuleak_format::ring::Producer;
use gpuleak_format::wire::{Key, Message, NO_KEY, Record, SOCKET_VARIABLE};

use crate::{backward, devices, handover, sent_keys, settings};

/// 16 MiB, or about 260,000 events.
const RING_WORDS: usize = 1 << 21;

static RING: AtomicPtr<Producer> = AtomicPtr::new(ptr::null_mut());
static OFF: AtomicBool = AtomicBool::new(false);
/// Another collector's than the environment names.
static SOCKET: Mutex<Option<OsString>> = Mutex::new(None);
static PANICKED: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Channel(&'static Producer);

/// Runs the agent's own code. A panic ends the tracing, never the job.
#[inline]
pub fn guarded<T>(work: impl FnOnce() -> Option<T>) -> Option<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| {
        if let Some(channel) = Channel::current() {
            channel.0.abandon();
        }
        PANICKED.store(true, Relaxed);
        turn_off();
        None
    })
}

fn turn_off() {
    OFF.store(true, Relaxed);
    RING.store(ptr::null_mut(), Release);
}

/// Leaves the present collector, for the one at `socket` or for none.
pub fn switch(socket: Option<OsString>) -> Option<Channel> {
    turn_off();
    *SOCKET.try_lock().ok()? = Some(socket.filter(|_| !PANICKED.load(Relaxed))?);
    OFF.store(false, Relaxed);
    Channel::open()
}

extern "C" fn in_forked_child() {
    RING.store(ptr::null_mut(), Release);
    backward::forget();
    // The child cannot use CUDA. All it can do is drop its copies of the parent's tensors.
    if devices::used() != 0 {
        turn_off();
    }
}

impl Channel {
    #[inline]
    pub fn current() -> Option<Self> {
        // SAFETY: the pointer is null or comes from a `Box` that is never freed.
        unsafe { RING.load(Acquire).as_ref() }.map(Self)
    }

    /// The channel, made if need be. Hooks use [`Self::current`] instead.
    pub fn open() -> Option<Self> {
        if Self::current().is_none() && !OFF.load(Relaxed) && connect().is_none() {
            turn_off();
        }
        Self::current()
    }

    pub fn warm_up(self) {
        self.0.warm_up();
    }

    pub fn is_answered(self) -> bool {
        self.0.is_answered()
    }

    pub fn offset(self) -> u64 {
        self.0.offset()
    }

    /// Sends a frame or a stack, which can be sent again if it does not fit now.
    pub fn define(self, record: &Record) -> bool {
        record.encode(|words| self.0.push(words))
    }

    pub fn send(self, record: &Record) {
        record.encode(|words| self.send_words([], words));
    }

    /// A record's, in two parts.
    #[inline(always)]
    pub fn send_words<const N: usize>(self, head: [u64; N], rest: &[u64]) {
        if !self.0.push_joined(head, rest) {
            self.0.count_dropped();
        }
    }

    pub fn send_json(self, stack: Key, json: &str) {
        self.send(&Record::Message { time_ns: now_ns(), stack, json: json.into() });
    }

    pub fn tell(self, message: &Message) {
        if let Ok(json) = serde_json::to_string(message) {
            self.send_json(NO_KEY, &json);
        }
    }

    pub fn state(self, fact: Fact) {
        self.tell(&Message::Fact(fact));
    }
}

fn connect() -> Option<()> {
    static PREPARE: Once = Once::new();
    PREPARE.call_once(|| {
        // The job's standard error is not the agent's to write to.
        panic::set_hook(Box::new(|_| {}));
        // SAFETY: the handler only stores to atomics, and the agent is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_forked_child)) };
    });
    let socket = SOCKET
        .try_lock()
        .ok()
        .and_then(|socket| socket.clone())
        .or_else(|| settings::variable(SOCKET_VARIABLE))?;
    let Ok((ring, file)) = Producer::create(RING_WORDS) else {
        let _ = handover::send(socket.as_ref(), None);
        return None;
    };
    let ring: &'static Producer = Box::leak(Box::new(ring));
    Channel(ring).tell(&hello());
    sent_keys::forget();
    if RING.compare_exchange(ptr::null_mut(), ptr::from_ref(ring).cast_mut(), AcqRel, Acquire).is_ok() {
        handover::send(socket.as_ref(), Some(&file)).ok()?;
    }
    Some(())
}

fn hello() -> Message {
    let line = std::fs::read("/proc/self/cmdline").unwrap_or_default();
    Message::Hello {
        command: String::from_utf8_lossy(&line).split_terminator('\0').map(Into::into).collect(),
        folder: env::current_dir().unwrap_or_default().to_string_lossy().into(),
        home: None,
    }
}

#[cfg(test)]
mod tests {
    use gpuleak_format::ring::Consumer;

    use super::*;

    #[test]
    fn a_panic_turns_tracing_off_for_good_and_tells_the_collector() {
        let (ring, file) = Producer::create(1 << 12).unwrap();
        RING.store(Box::leak(Box::new(ring)), Release);
        assert_eq!(guarded(|| Channel::current().map(|_| 1)), Some(1));
        assert_eq!(guarded::<u8>(|| panic!("a bug in the agent")), None);
        assert!(Consumer::open(&file).unwrap().abandoned());
        assert!(Channel::open().is_none() && switch(Some("elsewhere".into())).is_none());
    }
}
