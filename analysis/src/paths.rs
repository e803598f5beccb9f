//! The path from a root to some blocks, and the part of it that a fix is about.

use std::hash::{Hash, Hasher};

use gpuleak_format::{Holder, Owner, Root, Step};
use gpuleak_libraries::{Class, LibraryFix, Purpose};

use crate::thresholds::{FEWEST_RISES, MOST};

/// Two are equal if their roots and steps are, whichever scans they come from.
#[derive(Clone, Debug)]
pub struct Path {
    pub root: Root,
    pub steps: Vec<Step>,
    /// The libraries' objects on the way, the outermost first.
    pub owners: Vec<Owner>,
}

/// A tensor's type and shape.
#[derive(Clone, Debug, PartialEq)]
pub struct Tensor {
    pub dtype: String,
    pub shape: Vec<u64>,
}

impl PartialEq for Path {
    fn eq(&self, other: &Self) -> bool {
        self.root == other.root && self.steps == other.steps
    }
}

impl Eq for Path {}

impl Hash for Path {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.root, &self.steps).hash(state);
    }
}

impl Tensor {
    pub(crate) fn largest_of<'a>(holders: impl IntoIterator<Item = &'a Holder>) -> Option<Self> {
        let largest = holders.into_iter().max_by_key(|holder| holder.tensor_bytes)?;
        Some(Self { dtype: largest.dtype.clone(), shape: largest.shape.clone() })
    }
}

fn leads_to_many(step: &Step) -> bool {
    matches!(step, Step::Item | Step::AsKey | Step::Inside(_) | Step::Onward)
}

impl Path {
    /// Without what changes from scan to scan.
    pub fn of(holder: &Holder) -> Self {
        let mut root = holder.root.clone();
        if let Root::Local { next_use, .. } | Root::Global { next_use, .. } = &mut root {
            *next_use = None;
        }
        Self { root, steps: holder.steps.clone(), owners: holder.owners.clone() }
    }

    /// Its first steps.
    pub fn up_to(&self, depth: usize) -> Self {
        Self {
            root: self.root.clone(),
            steps: self.steps.iter().take(depth).cloned().collect(),
            owners: self.owners.iter().filter(|owner| owner.depth <= depth).cloned().collect(),
        }
    }

    /// As far as the entries of the container that has one for each of `fillings`, or else up to its graph.
    pub(crate) fn container_of(holder: &Holder, fillings: u64) -> Self {
        let path = Self::of(holder);
        if matches!(holder.root, Root::Cycle { .. } | Root::Atexit) {
            return path.up_to(0);
        }
        let before_graph = path.steps.iter().take_while(|step| **step != Step::Graph).count();
        let candidates = || (0..before_graph).filter(|&depth| leads_to_many(&path.steps[depth]));
        let entries = |depth: usize| holder.entries.get(depth).map_or(u64::MAX, |&count| count.into());
        let has_enough = |&depth: &usize| {
            entries(depth) >= fillings.min(FEWEST_RISES) && MOST.is_reached(entries(depth), fillings)
        };
        let fullest = || candidates().rev().max_by_key(|&depth| entries(depth));
        let container = candidates()
            .find(has_enough)
            .or_else(|| fullest().filter(|&depth| entries(depth) > 1 || before_graph == path.steps.len()));
        path.up_to(container.map_or(before_graph, |depth| depth + 1))
    }

    /// The same path for `layer1` and `layer2`, and for all dead cycles.
    pub(crate) fn generalised(mut self) -> Self {
        if let Root::Cycle { .. } = self.root {
            return Self {
                root: Root::Cycle { head: String::new(), around: Vec::new() },
                steps: Vec::new(),
                owners: Vec::new(),
            };
        }
        for step in &mut self.steps {
            if let Step::Attribute(name) | Step::Key(name) = step {
                name.retain(|character| !character.is_ascii_digit());
            }
        }
        self
    }

    /// What all of `holders` with the first one's root have in common.
    pub fn shared_by<'a>(holders: impl IntoIterator<Item = &'a Holder>) -> Option<Self> {
        holders.into_iter().map(Self::of).reduce(|shared, other| {
            if shared.root != other.root {
                return shared;
            }
            let alike = shared.steps.iter().zip(&other.steps).take_while(|(one, other)| one == other);
            shared.up_to(alike.count())
        })
    }

    pub fn is_cycle(&self) -> bool {
        matches!(self.root, Root::Cycle { .. })
    }

    /// Whether it ends with the entries of a container.
    pub(crate) fn ends_in_entries(&self) -> bool {
        self.steps.last().is_some_and(leads_to_many)
    }

    /// Whether both end at attributes of one name, or at their entries.
    pub(crate) fn is_same_attribute(&self, other: &Self) -> bool {
        fn attribute(path: &Path) -> Option<&str> {
            match &path.steps[..] {
                [.., Step::Attribute(name)] | [.., Step::Attribute(name), Step::Item] => Some(name),
                _ => None,
            }
        }
        attribute(self).is_some() && attribute(self) == attribute(other)
    }

    pub fn has_graph(&self) -> bool {
        self.steps.contains(&Step::Graph)
    }

    /// Whether `other` is the same container, or one within its entries. All dead cycles count as one.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        let is_within =
            self.root == other.root && self.ends_in_entries() && other.steps.starts_with(&self.steps);
        self == other || is_within || self.is_cycle() && other.is_cycle()
    }
}

/// The holder's objects that the table of libraries has.
pub(crate) fn known_owners(holder: &Holder) -> impl DoubleEndedIterator<Item = (&Owner, &'static Class)> {
    holder.owners.iter().filter_map(|owner| Some((owner, Class::with_key(owner.known_as.as_deref()?)?)))
}

/// The path to the optimizer in whose state or parameter groups the holder's blocks lie.
pub(crate) fn optimizer_of(holder: &Holder) -> Option<Path> {
    let (owner, _) =
        known_owners(holder).rfind(|(_, class)| class.fix == Some(LibraryFix::ReuseOptimizer))?;
    Some(Path::of(holder).up_to(owner.depth))
}

pub(crate) fn serves_as(holder: &Holder, purpose: Purpose) -> bool {
    known_owners(holder).any(|(_, class)| class.purpose == Some(purpose))
}

pub(crate) fn is_in_graph(holder: &Holder) -> bool {
    holder.steps.contains(&Step::Graph)
}
