//! Learns what each allocation is for: its requested size, stream, shape, module and autograd node.
//!
//! Wrappers around a few of PyTorch's functions leave what they see in the calling thread's [`state`]. The allocator
//! hook, which runs below them on the same thread, takes it from there.
#![allow(unsafe_code)]

mod autocast;
mod autograd;
mod gradients;
pub mod modules;
mod requests;
mod rtti;
pub mod state;

use gpuleak_format::Flags;
use gpuleak_format::wire::{Key, NO_KEY, Report, Request};

use self::state::State;
use crate::channel::Channel;

/// Only for a release of PyTorch that gpuleak knows. Each part works without the others.
pub fn watch() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        requests::watch();
        autocast::watch();
        autograd::watch();
        gradients::watch();
    });
}

/// Sends the report with what is known of the request that this thread is in. `called` is the running module's key.
#[inline(always)]
pub fn send(channel: Channel, state: &State, report: Report, called: Key, has_failed: bool) {
    let bytes = state.requested_bytes.replace(0);
    if bytes == 0 {
        return channel.send_words(report.words(has_failed), &[]);
    }
    let (node, module_of_node) = autograd::running_node(channel, state);
    let flags = Flags {
        is_scratch: state.is_scratch.get(),
        is_autocast_copy: state.is_casting.get(),
        is_differentiable: autograd::note_new_node(state, called),
        is_grad_disabled: called != NO_KEY && !autograd::is_grad_enabled(),
        is_gradient: false,
    };
    let stream = state.stream.get().unwrap_or_else(|| requests::current_stream(report.device));
    let module = if called == NO_KEY { module_of_node } else { called };
    // SAFETY: nothing of PyTorch's is called before the words are sent.
    let tensor = unsafe { state.tensor() };
    let (words, sizes) =
        report.words_with(has_failed, &Request { bytes, stream, module, node, flags, tensor });
    channel.send_words(words, sizes);
    gradients::note_allocation(channel, state, report.address);
}
