//! The uprobes' thread. Reading a library's symbols takes longer than an agent's ring lasts.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError, Sender};
use gpuleak_bpf::{News, Scope, Tracer};

const PAUSE: Duration = Duration::from_millis(2);
const IDLE_PAUSE: Duration = Duration::from_millis(16);
/// Beyond this, the kernel's ring takes up the slack.
const MOST_WAITING: usize = 64;

pub enum Update {
    News(News),
    /// The answer to [`Probes::follow`]: whether there was anything to probe.
    Followed(u32, Result<bool>),
}

pub struct Probes {
    pub updates: Receiver<Update>,
    requests: Sender<(u32, Scope)>,
    thread: JoinHandle<()>,
}

impl Probes {
    pub fn start() -> Self {
        let (requests, asked) = crossbeam_channel::unbounded();
        let (tell, updates) = crossbeam_channel::bounded(MOST_WAITING);
        let thread = thread::spawn(move || match Tracer::load() {
            Ok(tracer) => _ = serve(tracer, &asked, &tell),
            Err(error) => {
                for (pid, _) in &asked {
                    let _ = tell.send(Update::Followed(pid, Err(anyhow::anyhow!("{error:#}"))));
                }
            }
        });
        Self { updates, requests, thread }
    }

    pub fn follow(&self, pid: u32, scope: Scope) {
        let _ = self.requests.send((pid, scope));
    }

    /// Returns when the kernel has none of them any more.
    pub fn remove(self) {
        drop((self.updates, self.requests));
        let _ = self.thread.join();
    }
}

fn serve(mut tracer: Tracer, asked: &Receiver<(u32, Scope)>, tell: &Sender<Update>) -> Option<()> {
    let mut pause = IDLE_PAUSE;
    loop {
        match asked.recv_timeout(pause) {
            Ok((pid, scope)) => tell.send(Update::Followed(pid, tracer.follow(pid, scope))).ok()?,
            Err(RecvTimeoutError::Disconnected) => return None,
            Err(RecvTimeoutError::Timeout) => {}
        }
        let (news, is_behind) = tracer.poll();
        pause = match news.len() {
            _ if is_behind => Duration::ZERO,
            0 | 1 => (pause * 2).clamp(PAUSE, IDLE_PAUSE),
            _ => PAUSE,
        };
        news.into_iter().try_for_each(|news| tell.send(Update::News(news)).ok())?;
    }
}
