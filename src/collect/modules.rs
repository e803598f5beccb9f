//! Gives the job's modules their numbers and names in the trace.

use gpuleak_format::census::ListedModule;
use gpuleak_format::wire::Key;
use gpuleak_format::{Fact, Module, ModuleId, NO_MODULE, Position};
use rustc_hash::FxHashMap;

use super::journal::Journal;

/// Further ones are unknown, so that a job which makes modules without end needs bounded memory.
const MOST_MODULES: ModuleId = 200_000;

#[derive(Default)]
pub struct ModuleNames {
    /// These two give indices of slots.
    by_key: FxHashMap<Key, usize>,
    by_address_and_class: FxHashMap<(u64, String), usize>,
    slots: Vec<Slot>,
    count: ModuleId,
    /// Those that the latest census found, by the new module's number.
    replacements: FxHashMap<ModuleId, Replaced>,
}

/// A module whose address a new one has taken. The hook cannot tell them apart under a caller that it knows.
#[derive(Clone, Copy)]
struct Replaced {
    id: ModuleId,
    last_met: Position,
}

/// The latest module of one class at one address.
#[derive(Default)]
struct Slot {
    id: ModuleId,
    /// `None` until a census has met it.
    identity: Option<u64>,
    last_met: Position,
    /// Calls that the last census did not foresee. A new module may have taken the address, so until the next
    /// census they have a number of their own, and no name.
    doubted_keys: Vec<Key>,
    doubted_id: ModuleId,
}

impl ModuleNames {
    #[inline]
    pub fn id(&self, key: Key) -> ModuleId {
        match self.by_key.get(&key).map(|&index| &self.slots[index]) {
            Some(slot) if slot.doubted_keys.contains(&key) => slot.doubted_id,
            Some(slot) => slot.id,
            None => NO_MODULE,
        }
    }

    /// The hook has seen it run.
    pub fn define(&mut self, key: Key, address: u64, class: &str, is_listed: bool, journal: &mut Journal) {
        let Some(index) = self.slot(address, class) else { return };
        self.by_key.insert(key, index);
        if !is_listed && self.slots[index].identity.is_some() {
            if self.slots[index].doubted_keys.is_empty() {
                self.slots[index].doubted_id = self.next_id();
            }
            self.slots[index].doubted_keys.push(key);
        }
        let id = self.id(key);
        if id != NO_MODULE && journal.process.catalog.module(id).is_none() {
            journal.state(Fact::Module(Module { id, class: class.into(), ..Module::default() }));
        }
    }

    fn next_id(&mut self) -> ModuleId {
        if self.count >= MOST_MODULES {
            return NO_MODULE;
        }
        self.count += 1;
        self.count
    }

    fn slot(&mut self, address: u64, class: &str) -> Option<usize> {
        let place = (address, class.to_owned());
        if let Some(&index) = self.by_address_and_class.get(&place) {
            return Some(index);
        }
        let id = Some(self.next_id()).filter(|&id| id != NO_MODULE)?;
        self.by_address_and_class.insert(place, self.slots.len());
        self.slots.push(Slot { id, ..Slot::default() });
        Some(self.slots.len() - 1)
    }

    /// Returns its number, and another that its latest calls have had.
    fn identify(&mut self, listed: &ListedModule, position: Position) -> (ModuleId, Option<ModuleId>) {
        let Some(index) = self.slot(listed.address, &listed.class) else { return (NO_MODULE, None) };
        let known = std::mem::take(&mut self.slots[index]);
        let doubted_id = (!known.doubted_keys.is_empty()).then_some(known.doubted_id);
        let is_same = known.identity.is_none_or(|identity| identity == listed.identity);
        let id = if is_same { known.id } else { doubted_id.unwrap_or_else(|| self.next_id()) };
        if !is_same {
            self.replacements.insert(id, Replaced { id: known.id, last_met: known.last_met });
        }
        self.slots[index] =
            Slot { id, identity: Some(listed.identity), last_met: position, ..Slot::default() };
        (id, doubted_id.filter(|_| is_same))
    }

    /// Returns their numbers. A name changes only for a deeper one, as a census may start inside a model.
    pub fn name(&mut self, listed: &[ListedModule], journal: &mut Journal) -> Vec<ModuleId> {
        let mut ids: Vec<ModuleId> = Vec::with_capacity(listed.len());
        self.replacements.clear();
        for module in listed {
            let (id, other_id) = self.identify(module, journal.ledger.position());
            let catalog = &journal.process.catalog;
            let parent = module
                .parent
                .as_ref()
                .and_then(|(index, name)| Some((catalog.module(*ids.get(*index)?)?, name)));
            let name = match parent {
                Some((Module { name: Some(outer), .. }, own)) if !outer.is_empty() => {
                    format!("{outer}.{own}")
                }
                Some((_, own)) => own.clone(),
                None => String::new(),
            };
            let parent = parent.map_or(NO_MODULE, |(parent, _)| parent.id);
            let is_news = catalog.module(id).is_none_or(|known| match &known.name {
                Some(old) => depth(&name) > depth(old) || known.parent == parent && *old != name,
                None => true,
            });
            if is_news && id != NO_MODULE {
                journal.state(Fact::Module(Module {
                    id,
                    class: module.class.clone(),
                    name: Some(name),
                    parent,
                }));
            }
            if let Some(other_id) = other_id.filter(|&other_id| other_id != NO_MODULE) {
                journal.state(Fact::ModuleAlias { id: other_id, same_as: id });
            }
            ids.push(id);
        }
        ids
    }

    /// Give it the weights of the latest census, the oldest first. A module is older than its own weights, so
    /// from then on the calls at its address were its own.
    pub fn note_weight(&mut self, module: ModuleId, born: Position, journal: &mut Journal) {
        if let Some(old) = self.replacements.remove(&module).filter(|old| born >= old.last_met) {
            journal.state(Fact::ModuleReplaced { id: old.id, by: module, from: born });
        }
    }
}

fn depth(name: &str) -> usize {
    name.split_terminator('.').count()
}
