//! A queue of records in shared memory, from any thread of a job to one collector.
//!
//! A writer claims words by moving `HEAD`, fills them, and then sets the `DONE` bit of the first.
//! The reader zeroes what it has read and moves `TAIL`. There is no lock, so a thread that dies or a
//! `fork` in mid-write blocks no other writer.

mod memory;

use std::fs::File;
use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU64, fence};
use std::time::{Duration, Instant};

use memory::SharedWords;

// Control words, a pair of cache lines apart.
const HEAD: usize = 0;
const TAIL: usize = 16;
const DROPPED: usize = 32;
const ABANDONED: usize = 33;
const ANSWERED: usize = 34;
const CONTROL_WORDS: usize = 64;

/// A ring that had to shrink below this many words would lose more than it carried.
const SMALLEST_SHRUNK: usize = 1 << 12;

/// In a record's first word, below its length.
const DONE: u64 = 1;

/// How long a writer waits for a reader that does not move. A busy disk or machine can hold one up for a second.
const PATIENCE: Duration = Duration::from_secs(2);

struct Ring {
    words: SharedWords,
    capacity: u64,
}

impl Ring {
    fn new(words: SharedWords) -> io::Result<Self> {
        let capacity = words.len().saturating_sub(CONTROL_WORDS) as u64;
        if !capacity.is_power_of_two() {
            return Err(io::Error::other("the shared memory is not a ring"));
        }
        Ok(Self { words, capacity })
    }

    /// `length` slots from `offset` on, in two parts if they pass the end.
    #[inline]
    fn stretch(&self, offset: u64, length: u64) -> (&[AtomicU64], &[AtomicU64]) {
        let (front, back) = self.words[CONTROL_WORDS..].split_at((offset & (self.capacity - 1)) as usize);
        let before_wrap = back.len().min(length as usize);
        (&back[..before_wrap], &front[..length as usize - before_wrap])
    }

    /// Up to the end of the memory.
    #[inline(always)]
    fn slots_from(&self, offset: u64) -> &[AtomicU64] {
        &self.words[CONTROL_WORDS + (offset & (self.capacity - 1)) as usize..]
    }

    #[inline]
    fn slot(&self, offset: u64) -> &AtomicU64 {
        &self.words[CONTROL_WORDS + (offset & (self.capacity - 1)) as usize]
    }
}

pub struct Producer {
    ring: Ring,
    /// The tail at which a wait last ran out. Nobody waits again until the reader has moved.
    stalled_at: AtomicU64,
}

impl Producer {
    /// `capacity` counts words, and is a power of two. The ring is smaller if `ulimit -f` demands it.
    pub fn create(mut capacity: usize) -> io::Result<(Self, File)> {
        while CONTROL_WORDS + capacity > SharedWords::most_words() {
            capacity /= 2;
            if capacity < SMALLEST_SHRUNK {
                return Err(io::ErrorKind::FileTooLarge.into());
            }
        }
        let (words, file) = SharedWords::create(CONTROL_WORDS + capacity)?;
        Ok((Self { ring: Ring::new(words)?, stalled_at: AtomicU64::new(u64::MAX) }, file))
    }

    /// Where the next record will go. Records written earlier have smaller offsets.
    pub fn offset(&self) -> u64 {
        self.ring.words[HEAD].load(Acquire)
    }

    /// Writes one record, or gives up after a bounded wait for room.
    pub fn push(&self, record: &[u64]) -> bool {
        self.push_joined([], record)
    }

    /// The same for a record in two parts. The first has a fixed length, so it is written without a loop.
    #[inline(always)]
    pub fn push_joined<const N: usize>(&self, head: [u64; N], rest: &[u64]) -> bool {
        let length = 1 + N + rest.len();
        let Some(start) = self.claim(length as u64) else { return false };
        let from_start = self.ring.slots_from(start);
        // The length goes first, so that the reader can step over a record whose writer was killed.
        from_start[0].store((length as u64) << 1, Relaxed);
        fence(Release);
        match from_start.get(1..length) {
            Some(slots) => {
                for (slot, word) in slots[..N].iter().zip(head) {
                    slot.store(word, Relaxed);
                }
                for (slot, &word) in slots[N..].iter().zip(rest) {
                    slot.store(word, Relaxed);
                }
            }
            None => self.write_around_end(start + 1, &{ head }, rest),
        }
        from_start[0].store((length as u64) << 1 | DONE, Release);
        // The reader had the next lines last. Unless they are fetched early, the job's next lock waits for them.
        memory::prefetch_after(&from_start[0]);
        true
    }

    #[cold]
    fn write_around_end(&self, start: u64, head: &[u64], rest: &[u64]) {
        for (offset, &word) in (start..).zip(head.iter().chain(rest)) {
            self.ring.slot(offset).store(word, Relaxed);
        }
    }

    /// For a process that is about to write a lot.
    pub fn warm_up(&self) {
        self.ring.words.populate();
    }

    pub fn count_dropped(&self) {
        self.ring.words[DROPPED].fetch_add(1, Relaxed);
    }

    /// Tells the reader that the job goes on untraced.
    pub fn abandon(&self) {
        self.ring.words[ABANDONED].store(1, Relaxed);
    }

    pub fn is_answered(&self) -> bool {
        self.ring.words[ANSWERED].load(Acquire) != 0
    }

    #[inline(always)]
    fn claim(&self, length: u64) -> Option<u64> {
        let control = &self.ring.words[..CONTROL_WORDS];
        let tail = control[TAIL].load(Acquire);
        let head = control[HEAD].load(Relaxed);
        let is_claimed = head + length <= tail + self.ring.capacity
            && control[HEAD].compare_exchange_weak(head, head + length, Release, Relaxed).is_ok();
        if is_claimed { Some(head) } else { self.claim_slowly(length) }
    }

    #[cold]
    #[inline(never)]
    fn claim_slowly(&self, length: u64) -> Option<u64> {
        let mut deadline = None;
        loop {
            let tail = self.ring.words[TAIL].load(Acquire);
            let head = self.ring.words[HEAD].load(Relaxed);
            if head + length > tail + self.ring.capacity {
                if length > self.ring.capacity || !self.wait(tail, &mut deadline) {
                    return None;
                }
            } else if self.ring.words[HEAD]
                .compare_exchange_weak(head, head + length, Release, Relaxed)
                .is_ok()
            {
                return Some(head);
            }
        }
    }

    #[cold]
    fn wait(&self, tail: u64, deadline: &mut Option<Instant>) -> bool {
        if self.stalled_at.load(Relaxed) == tail {
            return false;
        }
        let now = Instant::now();
        if now > *deadline.get_or_insert(now + PATIENCE) {
            self.stalled_at.store(tail, Relaxed);
            return false;
        }
        std::thread::sleep(Duration::from_micros(100));
        true
    }
}

pub struct Consumer {
    ring: Ring,
    tail: u64,
    /// Records that a dead writer left unfinished.
    torn: u64,
    record: Vec<u64>,
}

impl Consumer {
    pub fn open(file: &File) -> io::Result<Self> {
        Ok(Self { ring: Ring::new(SharedWords::map(file)?)?, tail: 0, torn: 0, record: Vec::new() })
    }

    pub fn lost(&self) -> u64 {
        self.ring.words[DROPPED].load(Relaxed).saturating_add(self.torn)
    }

    pub fn abandoned(&self) -> bool {
        self.ring.words[ABANDONED].load(Relaxed) != 0
    }

    /// For a ring that its process has left, and may keep mapped.
    pub fn discard(&self) {
        self.ring.words.discard();
    }

    /// Lets a writer go on that has asked for something.
    pub fn answer(&self) {
        self.ring.words[ANSWERED].store(1, Release);
    }

    /// Hands over the finished records that are there now, with their offsets, and returns their
    /// number. With `writers_gone`, it steps over unfinished ones instead of stopping at the first.
    pub fn drain(&mut self, writers_gone: bool, mut take: impl FnMut(u64, &[u64])) -> usize {
        // The job can scribble on its ring, so neither the head nor a length is trusted.
        let head = self.ring.words[HEAD].load(Acquire).min(self.tail + self.ring.capacity);
        let mut count = 0;
        while self.tail < head {
            let first = self.ring.slot(self.tail).load(Acquire);
            let length = (first >> 1).clamp(1, head - self.tail);
            let done = first & DONE != 0;
            if !done && !writers_gone {
                break;
            }
            self.record.clear();
            for part in <[_; 2]>::from(self.ring.stretch(self.tail, length)) {
                self.record.extend(part.iter().map(|slot| slot.load(Relaxed)));
                for slot in part.iter() {
                    slot.store(0, Relaxed);
                }
            }
            if done {
                take(self.tail, &self.record[1..]);
                count += 1;
            } else if first != 0 {
                self.torn += 1;
            }
            self.tail += length;
            if count % 1024 == 0 {
                self.ring.words[TAIL].store(self.tail, Release);
            }
        }
        self.ring.words[TAIL].store(self.tail, Release);
        count
    }
}

#[cfg(test)]
mod tests;
