//! A live set as a tree of modules, or of the paths that hold its blocks.

use std::collections::BTreeMap;

use gpuleak_analysis::{Case, HolderPath, Ledger, Role, RoleBytes};
use gpuleak_format::{Block, ModuleId, NO_MODULE, Origin};
use rustc_hash::FxHashMap;

use super::Flame;
use crate::live_set::LiveSet;
use crate::{text, wording};

const NO_MODULE_LABEL: &str = "(in no module)";
const NO_HOLDER_LABEL: &str = "(no holder seen)";
const OUTSIDE_LABEL: &str = "(outside PyTorch)";
const UNKNOWN_LABEL: &str = "(no record of its blocks)";

#[derive(Clone, Copy, PartialEq)]
pub enum Grouping {
    Module,
    Holder,
}

#[derive(Default)]
struct Branch {
    roles: RoleBytes,
    branches: BTreeMap<String, Branch>,
}

impl Branch {
    fn add(&mut self, labels: Vec<String>, role: Role, bytes: u64) {
        self.roles.add(role, bytes);
        let mut branch = self;
        for label in labels {
            branch = branch.branches.entry(text::fit_for_folding(&label)).or_default();
            branch.roles.add(role, bytes);
        }
    }

    fn into_flame(self, label: String) -> Flame {
        let mut callees =
            Vec::from_iter(self.branches.into_iter().map(|(label, branch)| branch.into_flame(label)));
        callees.sort_by_key(|callee| std::cmp::Reverse(callee.bytes));
        let role = self.roles.iter().max_by_key(|(_, bytes)| *bytes).map(|(role, _)| role);
        Flame { label, origin: Origin::Remark, role, bytes: self.roles.total(), bytes_before: None, callees }
    }
}

impl Flame {
    /// `ledger` is the one that `live_set` was taken from.
    pub fn grouped(grouping: Grouping, case: &Case, ledger: &Ledger, live_set: &LiveSet) -> Self {
        let blocks = live_set.blocks_in(ledger);
        let modules = ModuleLabels::of(case, &blocks);
        let stacks = &case.process.stacks;
        let site = |stack| text::site(stacks.site(stack).map(|site| stacks.frame(site)));
        let mut root = Branch::default();
        for block in &blocks {
            let (role, part) = case.role_of(block);
            let role_label = wording::role_with_part(role, part);
            let module = case.owner_of(block, role);
            let labels = match grouping {
                Grouping::Module => {
                    let (mut labels, layer) = modules.path(case, module);
                    labels.push(role_label);
                    labels.extend(layer);
                    labels.extend(
                        maker(case, block, role).or_else(|| (module == NO_MODULE).then(|| site(block.stack))),
                    );
                    labels
                }
                Grouping::Holder => match case.holder_near(block, ledger.position()) {
                    Some(holder) => [steps_of(&HolderPath::of(holder)), vec![role_label]].concat(),
                    None => [NO_HOLDER_LABEL.into(), role_label]
                        .into_iter()
                        .chain(maker(case, block, role))
                        .collect(),
                },
            };
            root.add(labels, role, block.size);
        }
        for block in live_set.driver_allocations_in(ledger) {
            root.add(vec![OUTSIDE_LABEL.into(), site(block.stack)], Role::Other, block.size);
        }
        if let untracked @ 1.. = live_set.usage.bytes().saturating_sub(root.roles.total()) {
            root.add(vec![UNKNOWN_LABEL.into()], Role::Other, untracked);
        }
        root.into_flame("all".into())
    }
}

/// "cross_entropy: float32 [4096, 50257]", for what an operation has made.
fn maker(case: &Case, block: &Block, role: Role) -> Option<String> {
    let is_made = matches!(role, Role::Activations | Role::Temporaries);
    let stacks = &case.process.stacks;
    let (operation, node) = case.operation_of(block.stack, block.details);
    let name = node
        .map(text::inert)
        .or(operation.map(|frame| text::qualified(stacks.frame(frame))))
        .filter(|_| is_made)?;
    let tensor = case
        .tensor_of(block.stack, block.details)
        .map(|tensor| format!(": {}", text::inert(&wording::tensor(&tensor))));
    Some(name + &tensor.unwrap_or_default())
}

/// The variable, and then what each step adds to the path's text.
fn steps_of(path: &HolderPath) -> Vec<String> {
    let mut before = String::new();
    let mut labels = Vec::new();
    for length in 0..=path.steps.len() {
        let spelled = text::inert(&wording::path(&path.up_to(length)));
        labels.push(spelled.strip_prefix(&before).unwrap_or(&spelled).trim_start().to_owned());
        before = spelled;
    }
    labels
}

/// Numbered siblings of one class share a frame.
struct ModuleLabels {
    /// By parent and class, the numbered modules that have any of the bytes.
    siblings: FxHashMap<(ModuleId, String), Vec<ModuleId>>,
}

fn own_name(module: &gpuleak_format::Module) -> &str {
    module.name.as_deref().and_then(|name| name.rsplit('.').next()).unwrap_or_default()
}

impl ModuleLabels {
    fn of(case: &Case, blocks: &[&Block]) -> Self {
        let catalog = &case.process.catalog;
        let mut ids = Vec::from_iter(blocks.iter().map(|block| catalog.module_of(block)));
        ids.sort_unstable();
        ids.dedup();
        let mut siblings: FxHashMap<_, Vec<ModuleId>> = FxHashMap::default();
        for module in ids.into_iter().flat_map(|id| catalog.modules_outwards(id)) {
            if own_name(module).parse::<u64>().is_ok() {
                let list = siblings.entry((module.parent, module.class.clone())).or_default();
                if !list.contains(&module.id) {
                    list.push(module.id);
                }
            }
        }
        Self { siblings }
    }

    /// From the outermost module down. With repeated layers on the way, also the name of this one.
    fn path(&self, case: &Case, id: ModuleId) -> (Vec<String>, Option<String>) {
        let mut labels = Vec::new();
        let mut is_merged = false;
        for module in case.process.catalog.modules_outwards(id) {
            let alike = self
                .siblings
                .get(&(module.parent, module.class.clone()))
                .filter(|list| list.contains(&module.id));
            let class = text::inert(&module.class);
            labels.push(match (own_name(module), alike.map_or(0, Vec::len)) {
                ("", _) => class,
                (_, 2..) => format!("* ({class})"),
                (name, _) => format!("{} ({class})", text::inert(name)),
            });
            is_merged |= alike.is_some_and(|list| list.len() > 1);
        }
        labels.reverse();
        if labels.is_empty() {
            labels.push(NO_MODULE_LABEL.into());
        }
        let name = case.process.catalog.module(id).and_then(|module| module.name.as_deref());
        (labels, name.filter(|_| is_merged).map(text::inert))
    }
}
