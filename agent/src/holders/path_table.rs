//! The paths of one scan. Those that share a start share its entries.

use gpuleak_format::{Holder, Owner, Root, Step, Traits};
use rustc_hash::FxHashMap;

use super::owners::is_relevant;

const MOST_STEPS: usize = 24;

pub type PathId = u32;

/// How a path ends.
#[derive(Clone, PartialEq, Eq, Hash)]
enum End {
    Root(Root),
    Step(PathId, Step),
}

struct Entry {
    end: End,
    length: usize,
    /// How many objects have this path.
    objects: u32,
    /// The first of them that is a library's.
    owner: Option<Owner>,
}

#[derive(Default)]
pub struct PathTable {
    entries: Vec<Entry>,
    ids: FxHashMap<End, PathId>,
}

impl PathTable {
    fn intern(&mut self, end: End, length: usize) -> PathId {
        let id = *self.ids.entry(end).or_insert_with_key(|end| {
            self.entries.push(Entry { end: end.clone(), length, objects: 0, owner: None });
            self.entries.len() as PathId - 1
        });
        self.entries[id as usize].objects += 1;
        id
    }

    pub fn start(&mut self, root: Root) -> PathId {
        self.intern(End::Root(root), 0)
    }

    fn last(&self, path: PathId) -> Option<(PathId, &Step)> {
        match &self.entries[path as usize].end {
            End::Step(before, step) => Some((*before, step)),
            End::Root(_) => None,
        }
    }

    /// A graph or a linked list is as long as the job is old, so its steps fold into one.
    pub fn extend(&mut self, path: PathId, mut step: Step) -> PathId {
        let length = self.entries[path as usize].length;
        let is_chain = |previous: &Step| *previous == step && matches!(step, Step::Attribute(_));
        match self.last(path) {
            Some((_, Step::Graph)) if step == Step::Graph => return path,
            Some((before, Step::Onward))
                if length > MOST_STEPS || self.last(before).is_some_and(|(_, step)| is_chain(step)) =>
            {
                return path;
            }
            Some((before, previous))
                if length >= MOST_STEPS
                    || is_chain(previous) && self.last(before).is_some_and(|(_, step)| is_chain(step)) =>
            {
                step = Step::Onward;
            }
            _ => {}
        }
        self.intern(End::Step(path, step), length + 1)
    }

    pub fn note_owner(&mut self, path: PathId, owner: &Owner) {
        let entry = &mut self.entries[path as usize];
        entry.owner.get_or_insert_with(|| Owner { depth: entry.length, ..owner.clone() });
    }

    pub fn root(&self, mut path: PathId) -> &Root {
        loop {
            match &self.entries[path as usize].end {
                End::Step(before, _) => path = *before,
                End::Root(root) => return root,
            }
        }
    }

    /// A holder with this path, and no blocks yet.
    pub fn spell(&self, path: PathId) -> Holder {
        let back = std::iter::successors(Some(path), |&path| Some(self.last(path)?.0));
        let mut along: Vec<_> = back.map(|path| &self.entries[path as usize]).collect();
        along.reverse();
        let step = |entry: &&Entry| match &entry.end {
            End::Step(_, step) => Some(step.clone()),
            End::Root(_) => None,
        };
        let steps: Vec<_> = along.iter().filter_map(step).collect();
        let owners = along.iter().filter_map(|entry| entry.owner.as_ref());
        Holder {
            root: self.root(path).clone(),
            entries: along.iter().skip(1).map(|entry| entry.objects).collect(),
            owners: owners.filter(|owner| is_relevant(owner, steps.get(owner.depth))).cloned().collect(),
            steps,
            capacity: None,
            traits: Traits::default(),
            shape: Vec::new(),
            dtype: String::new(),
            tensor_bytes: 0,
            addresses: Vec::new(),
        }
    }
}
