//! Writes the traces of a made-up training run, for tests and benchmarks that need a large one.
//!
//! Usage: generate_run FOLDER RANKS STEPS KEPT_PER_STEP
//!
//! A step has 2,000 events besides what it keeps. Every rank keeps blocks of 4 KiB at train.py:30, and rank 3 also
//! keeps 8 MiB at train.py:31.

use std::fs::File;
use std::io::{BufWriter, Result, Write};
use std::path::Path;

use gpuleak_analysis::{Ledger, MarkBook, Process};
use gpuleak_format::file::Writer;
use gpuleak_format::{
    Allocator, Change, DeviceInfo, Ending, Event, Fact, Frame, Identity, Layer, Mark, MarkKind, Note, Origin,
    StackId,
};

const ACTIVATIONS: u64 = 1000;
const LAYERS: u32 = 20;
const ODD_RANK: u32 = 3;

struct Rank {
    writer: Writer<BufWriter<File>>,
    process: Process,
    ledger: Ledger,
    book: MarkBook,
    next_keyframe: u64,
}

impl Rank {
    fn note(&mut self, note: Note) -> Result<()> {
        self.process.learn(note.clone());
        self.writer.note(&note)
    }

    fn stack(&mut self, caller: StackId, function: &str, line: u32) -> Result<StackId> {
        let (file, id) = (String::from("train.py"), self.process.stacks.count() as StackId);
        let frame = Frame::new(file.clone(), file, Some(line), function.into(), Origin::User);
        self.note(Note::Frame(frame))?;
        self.note(Note::Stack(caller, id - 1)).map(|()| id)
    }

    fn change(&mut self, change: Change) -> Result<()> {
        let event = Event { time_us: self.ledger.position() * 5, device: 0, change };
        self.ledger.apply(&event);
        self.book.note_live(0, self.ledger.totals(0).live);
        self.writer.event(&event)?;
        if self.ledger.position() >= self.next_keyframe {
            self.next_keyframe += (self.ledger.block_count() as u64 * 64).max(1 << 18);
            self.writer.keyframe(&self.ledger.keyframe())?;
        }
        Ok(())
    }

    fn mark(&mut self, kind: MarkKind) -> Result<()> {
        let (index, devices) = self.book.next(kind, &self.process, &self.ledger, std::iter::empty());
        let (position, time_us) = (self.ledger.position(), self.ledger.time_us());
        self.note(Note::Mark(Mark {
            kind,
            index,
            position,
            time_us,
            stack: 0,
            devices,
            request: None,
            name: None,
        }))
    }
}

fn write(folder: &Path, rank: u32, steps: u64, kept_per_step: u64) -> Result<()> {
    let writer =
        Writer::new(BufWriter::new(File::create_new(folder.join(format!("process-{rank}.gpuleak")))?))?;
    let mut out = Rank {
        writer,
        process: Process::default(),
        ledger: Ledger::default(),
        book: MarkBook::default(),
        next_keyframe: 1 << 18,
    };
    for fact in [
        Fact::Started(Identity {
            pid: 1000 + rank,
            host: format!("node{}", rank / 8),
            command: vec!["generate_run".into()],
            ..Identity::default()
        }),
        Fact::Rank(rank),
        Fact::Simulated,
        Fact::Device(DeviceInfo { device: 0, name: "made up".into(), total_bytes: 80 << 30, uuid: None }),
        Fact::Allocator(Allocator { backend: "native".into(), settings: String::new() }),
        Fact::Sight { layer: Layer::Live, blind: None },
    ] {
        out.note(Note::Fact(fact))?;
    }
    let (forward, history, samples) =
        (out.stack(0, "main", 20)?, out.stack(0, "main", 30)?, out.stack(0, "main", 31)?);
    let layers =
        (0..LAYERS).map(|layer| out.stack(forward, "forward", 100 + layer)).collect::<Result<Vec<_>>>()?;
    out.change(Change::Reserved { bytes: 64 << 30 })?;
    let mut next_kept = 1 << 40;
    for _ in 0..steps {
        for index in 0..ACTIVATIONS {
            let stack = layers[(index * u64::from(LAYERS) / ACTIVATIONS) as usize];
            out.change(Change::Alloc {
                address: index << 20,
                size: (1 + index % 7) << 13,
                stack,
                details: Default::default(),
            })?;
        }
        for (size, stack) in (0..kept_per_step)
            .map(|_| (4096, history))
            .chain((rank == ODD_RANK).then_some((8 << 20, samples)))
        {
            out.change(Change::Alloc { address: next_kept, size, stack, details: Default::default() })?;
            next_kept += size;
        }
        (0..ACTIVATIONS).rev().try_for_each(|index| out.change(Change::Free { address: index << 20 }))?;
        out.mark(MarkKind::Step)?;
    }
    out.mark(MarkKind::Exit)?;
    out.writer.keyframe(&out.ledger.keyframe())?;
    out.note(Note::Fact(Fact::Ended(Ending::Status(0))))?;
    out.writer.flush()?;
    out.writer.output().flush()
}

fn main() -> Result<()> {
    let words: Vec<_> = std::env::args().collect();
    let number = |index: usize| {
        words[index].parse::<u64>().expect("usage: generate_run FOLDER RANKS STEPS KEPT_PER_STEP")
    };
    std::fs::create_dir_all(&words[1])?;
    (0..number(2) as u32).try_for_each(|rank| write(words[1].as_ref(), rank, number(3), number(4)))
}
