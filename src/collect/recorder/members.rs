//! Turns what the agent says of weights, gradients and optimizer state into facts about blocks.

use std::collections::BTreeMap;

use gpuleak_format::census::{Census, Lacking, ListedTensor, TensorOwner};
use gpuleak_format::{
    Block, Change, Device, Fact, Member, Membership, ModuleId, NO_MODULE, Position, Unallocated,
};

use super::Recorder;

impl Recorder {
    /// No two devices share an address.
    fn block_at(&self, address: u64) -> Option<(Device, Block)> {
        self.journal.ledger.devices().find_map(|(device, ledger)| Some((device, *ledger.block_at(address)?)))
    }

    pub(super) fn gradient(&mut self, address: u64, weight: u64) -> Option<()> {
        let (device, block) = self.block_at(address)?;
        let process = &self.journal.process;
        let weight = self.block_at(weight).map(|(_, weight)| weight);
        // The gradient of a gathered copy lasts only until it is reduced into the shard's.
        let is_of_copy = weight.is_some_and(|weight| process.stacks.gathers_weights(weight.stack));
        if is_of_copy || process.catalog.flags(block.details).is_gradient {
            return None;
        }
        let member = weight.and_then(|weight| process.catalog.membership(weight.born));
        let maker = process.catalog.maker_of(block.details)?;
        // One flat block can have the weights of many modules, and then the maker says more.
        let module = match member.map_or(NO_MODULE, |member| member.module) {
            NO_MODULE => maker,
            owner if process.catalog.common_module(owner, maker) == owner => maker,
            owner => owner,
        };
        let context = self.details.of_gradient(&block, module, &mut self.journal)?;
        self.record(device, Change::Relabel { address, context });
        Some(())
    }

    pub(super) fn census(&mut self, census: &Census) {
        let ids = self.modules.name(&census.modules, &mut self.journal);
        let mut members: BTreeMap<Position, Membership> = BTreeMap::new();
        for tensor in &census.tensors {
            let Some(found) = self.membership(tensor, &ids, &members) else { continue };
            let known = members.entry(found.born).or_insert(found);
            if found.member < known.member {
                *known = found;
            } else if found.member == known.member {
                known.module = self.journal.process.catalog.common_module(known.module, found.module);
            }
        }
        for weight in members.values().filter(|found| found.member == Member::Weight) {
            self.modules.note_weight(weight.module, weight.born, &mut self.journal);
        }
        let catalog = &self.journal.process.catalog;
        let is_news = |found: &Membership| {
            catalog.membership(found.born).is_none_or(|known| {
                found.member < known.member
                    || found.member == known.member && ![NO_MODULE, known.module].contains(&found.module)
            })
        };
        let news = Vec::from_iter(members.into_values().filter(is_news));
        if !news.is_empty() {
            self.journal.state(Fact::Members(news));
        }
        self.unallocated(&census.lacking);
    }

    fn membership(
        &self,
        tensor: &ListedTensor,
        ids: &[ModuleId],
        so_far: &BTreeMap<Position, Membership>,
    ) -> Option<Membership> {
        let (_, block) = self.block_at(tensor.address)?;
        let catalog = &self.journal.process.catalog;
        // Autograd has said so already, and a batch that is a slice of the dataset does not make that an input.
        let is_labelled = tensor.member == Member::Gradient && catalog.flags(block.details).is_gradient;
        let is_slice = tensor.member == Member::Input
            && tensor.bytes < block.details.requested_bytes().unwrap_or(block.size) / 2;
        if is_labelled || is_slice {
            return None;
        }
        let module = match tensor.owner {
            TensorOwner::None => None,
            TensorOwner::Module(index) => ids.get(index).copied(),
            TensorOwner::Weight(address) => self.block_at(address).and_then(|(_, weight)| {
                Some(so_far.get(&weight.born).or(catalog.membership(weight.born))?.module)
            }),
        };
        Some(Membership { born: block.born, member: tensor.member, module: module.unwrap_or(NO_MODULE) })
    }

    fn unallocated(&mut self, lacking: &[Lacking]) {
        let position = self.journal.ledger.position();
        let mut sums: BTreeMap<Device, Unallocated> = BTreeMap::new();
        for weight in lacking {
            let Some((device, _)) = self.block_at(weight.weight) else { continue };
            let empty = || Unallocated { position, device, state_bytes: Some(0), ..Unallocated::default() };
            let sum = sums.entry(device).or_insert_with(empty);
            sum.gradient_bytes = sum.gradient_bytes.saturating_add(weight.gradient_bytes);
            sum.step_bytes = sum.step_bytes.saturating_add(weight.step_bytes);
            sum.state_bytes =
                sum.state_bytes.zip(weight.state_bytes).map(|(sum, more)| sum.saturating_add(more));
            if !sum.optimizers.contains(&weight.optimizer) {
                sum.optimizers.push(weight.optimizer.clone());
            }
        }
        for mut sum in sums.into_values() {
            sum.optimizers.sort();
            self.journal.state(Fact::Unallocated(sum));
        }
    }
}
