//! Names native frames, on a thread of its own: reading a large library takes longer than a ring lasts.

mod debug_files;
mod names;

use std::thread;

use addr2line::Loader;
use crossbeam_channel::{Receiver, Sender};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Library {
    pub path: String,
    /// In hexadecimal, or empty.
    pub build_id: String,
}

/// A function at an address. With inlining there are several.
#[derive(Clone, Debug, Default)]
pub struct Symbol {
    pub function: Option<String>,
    pub place: Option<(String, u32)>,
}

/// Innermost first. It is empty if nothing is known.
pub type Answer = Receiver<Vec<Symbol>>;

struct Question {
    library: Library,
    pid: u32,
    offset: u64,
    answer: Sender<Vec<Symbol>>,
}

#[derive(Clone)]
pub struct Symbolizer(Sender<Question>);

impl Symbolizer {
    pub fn start() -> Self {
        let (questions, queue) = crossbeam_channel::unbounded::<Question>();
        thread::spawn(move || {
            let mut loaders = FxHashMap::default();
            for Question { library, pid, offset, answer } in queue {
                let loaders =
                    loaders.entry(library).or_insert_with_key(|library| debug_files::open(library, pid));
                let mut found = loaders.iter().map(|loader| look_up(loader, offset));
                let _ = answer.send(found.find(|symbols| !symbols.is_empty()).unwrap_or_default());
            }
        });
        Self(questions)
    }

    pub fn ask(&self, library: &Library, pid: u32, offset: u64) -> Answer {
        let (answer, receiver) = crossbeam_channel::bounded(1);
        let _ = self.0.send(Question { library: library.clone(), pid, offset, answer });
        receiver
    }
}

fn look_up(loader: &Loader, offset: u64) -> Vec<Symbol> {
    let mut symbols = Vec::new();
    if let Ok(mut frames) = loader.find_frames(offset) {
        while let Ok(Some(frame)) = frames.next() {
            symbols.push(Symbol {
                function: frame
                    .function
                    .and_then(|function| Some(names::readable(&function.raw_name().ok()?))),
                place: frame.location.and_then(|location| Some((location.file?.into(), location.line?))),
            });
        }
    }
    // The symbol table has the full name also where the debug information has only lines.
    if let Some(name) = loader.find_symbol(offset).map(names::readable) {
        match symbols.last_mut() {
            Some(outermost) if outermost.function.as_ref().is_some_and(|known| known.contains("::")) => {}
            Some(outermost) => outermost.function = Some(name),
            None => symbols.push(Symbol { function: Some(name), place: None }),
        }
    }
    symbols
}
