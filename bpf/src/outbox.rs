//! One process's records on their way to the collector.

use gpuleak_format::Fact;
use gpuleak_format::wire::{Key, Message, NO_KEY, Record};

/// Records, each after its length and its time.
#[derive(Default)]
pub struct Batch {
    words: Vec<u64>,
    read: usize,
    /// The offset of its first word, among all of the process's.
    start: u64,
}

impl Batch {
    /// When the next record's event happened.
    pub fn next_time_ns(&self) -> Option<u64> {
        self.words.get(self.read + 1).copied()
    }

    /// The next record's offset and words.
    pub fn pop(&mut self) -> Option<(u64, &[u64])> {
        let at = self.read;
        let length = *self.words.get(self.read)? as usize;
        self.read += 2 + length;
        Some((self.start + at as u64, &self.words[at + 2..self.read]))
    }
}

#[derive(Default)]
pub struct Outbox {
    batch: Batch,
    /// Of the latest event.
    pub time_ns: u64,
}

impl Outbox {
    /// Where the next record will go.
    pub fn offset(&self) -> u64 {
        self.batch.start + self.batch.words.len() as u64
    }

    #[inline]
    pub fn send(&mut self, record: &Record) {
        record.encode(|words| {
            self.batch.words.extend([words.len() as u64, self.time_ns]);
            self.batch.words.extend(words);
        });
    }

    pub fn tell(&mut self, message: &Message, stack: Key) {
        if let Ok(json) = serde_json::to_string(message) {
            self.send(&Record::Message { time_ns: self.time_ns, stack, json: json.into() });
        }
    }

    pub fn state(&mut self, fact: Fact) {
        self.tell(&Message::Fact(fact), NO_KEY);
    }

    pub fn take(&mut self) -> Option<Batch> {
        let next = Batch { start: self.offset(), ..Batch::default() };
        (!self.batch.words.is_empty()).then(|| std::mem::replace(&mut self.batch, next))
    }
}
