//! What was live at a peak or a failure, by role and by module. The fields are the JSON format.

use gpuleak_analysis::{
    BlockGroup, Breakdown, Case, MergedModules, ModuleName, ModuleUse, Part, Phase, Process, Role, RoleBytes,
    ShapeOrigin, Work,
};
use gpuleak_format::Details;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::Site;
use crate::text::{self, grouped, inert};
use crate::wording;

const MOST_MODULES: usize = 1000;
const MOST_MERGED_MODULES: usize = 30;
const MOST_LAYERS: usize = 200;

/// Every role has a key, also one without bytes.
#[derive(Clone, Copy)]
pub struct Roles(pub RoleBytes);

#[derive(Serialize)]
pub struct BreakdownReport<'a> {
    pub roles: Roles,
    /// Before the allocator rounded them up.
    requested_roles: Roles,
    /// They rest on stacks and lifetimes alone.
    pub roles_inferred: bool,
    pub parts: Vec<PartReport>,
    /// These two have the largest first.
    modules: Vec<ModuleReport>,
    pub largest: Vec<GroupReport<'a>>,
    pub shape_origin: Option<OriginReport>,
    #[serde(skip)]
    pub merged_modules: Vec<LayersRow>,
}

/// The module that first made a tensor like the largest ones.
#[derive(Serialize)]
pub struct OriginReport {
    module: ModuleNameReport,
    tensor: String,
    #[serde(skip)]
    pub sentence: String,
}

#[derive(Serialize)]
pub struct PartReport {
    role: &'static str,
    part: &'static str,
    pub bytes: u64,
    #[serde(skip)]
    pub of: (Role, Part),
}

#[derive(Serialize)]
struct ModuleReport {
    #[serde(flatten)]
    module: ModuleNameReport,
    /// Without its children's.
    bytes: u64,
    roles: Roles,
}

#[derive(Clone, Serialize)]
pub struct ModuleNameReport {
    name: Option<String>,
    class: String,
    /// The class of the outermost module that it lies in.
    model: Option<String>,
}

/// Repeated layers as one row, and each of them.
#[derive(Clone)]
pub struct LayersRow {
    pub label: String,
    pub roles: RoleBytes,
    /// Empty for a single module.
    pub layers: Vec<LayersRow>,
}

/// What the job was doing.
#[derive(Serialize)]
pub struct WorkReport<'a> {
    phase: Option<&'static str>,
    step: Option<u64>,
    module: Option<ModuleNameReport>,
    /// The Python function or the autograd node that asked for the memory.
    pub operation: Option<String>,
    pub library_site: Option<Site<'a>>,
    pub tensor: Option<String>,
    #[serde(skip)]
    pub source: Work,
}

#[derive(Serialize)]
pub struct GroupReport<'a> {
    pub bytes: u64,
    pub blocks: u64,
    role: &'static str,
    part: Option<&'static str>,
    /// With `*` for the numbers of repeated layers.
    module: Option<ModuleNameReport>,
    layers: usize,
    /// These are of its largest block.
    phase: Option<&'static str>,
    operation: Option<String>,
    pub site: Option<Site<'a>>,
    library_site: Option<Site<'a>>,
    pub tensor: Option<String>,
    holder: Option<String>,
    /// The others hardly count beside its largest block.
    #[serde(skip)]
    is_one_tensor: bool,
    #[serde(skip)]
    pub of_role: Role,
    #[serde(skip)]
    pub role_text: String,
    /// Whose it is and what made it, as far as that tells it from the others.
    #[serde(skip)]
    pub description: String,
}

impl Serialize for Roles {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(Some(Role::ALL.len()))?;
        for (role, bytes) in self.0.iter() {
            map.serialize_entry(role.key(), &bytes)?;
        }
        map.end()
    }
}

impl From<&ModuleName> for ModuleNameReport {
    fn from(ModuleName { name, class, model }: &ModuleName) -> Self {
        Self {
            name: name.clone(),
            class: class.clone(),
            model: Some(model.clone()).filter(|model| !model.is_empty()),
        }
    }
}

fn operation(process: &Process, work: &Work) -> Option<String> {
    work.node
        .as_deref()
        .map(inert)
        .or(work.operation.map(|frame| text::qualified(process.stacks.frame(frame))))
}

impl<'a> BreakdownReport<'a> {
    /// `request` is of an allocation that failed then.
    pub fn of(case: &Case<'a>, breakdown: Breakdown, request: Option<Details>) -> Self {
        let part = |(&(role, part), &bytes): (&(Role, Part), &u64)| PartReport {
            role: role.key(),
            part: wording::part_names(part).0,
            bytes,
            of: (role, part),
        };
        let module = |used: &ModuleUse| ModuleReport {
            module: (&used.module).into(),
            bytes: used.roles.total(),
            roles: Roles(used.roles),
        };
        let merged = MergedModules::of(&breakdown.modules);
        let has_several_models = merged.iter().any(|row| {
            row.module.model != merged[0].module.model
                && row.module.name.as_ref().is_some_and(|name| !name.is_empty())
        });
        Self {
            roles: Roles(breakdown.roles),
            requested_roles: Roles(breakdown.requested),
            shape_origin: case.shape_origin(&breakdown, request).map(OriginReport::of),
            roles_inferred: case.infers_roles(),
            parts: breakdown.parts.iter().map(part).collect(),
            modules: breakdown.modules.iter().take(MOST_MODULES).map(module).collect(),
            merged_modules: merged
                .iter()
                .take(MOST_MERGED_MODULES)
                .map(|row| LayersRow::of(row, has_several_models))
                .collect(),
            largest: breakdown
                .largest
                .iter()
                .map(|group| GroupReport::of(case.process, group, has_several_models))
                .collect(),
        }
    }

    /// "1.60 GiB (KV cache 1.20 GiB)" for each role that has any bytes.
    pub fn role_sizes(&self) -> impl Iterator<Item = (Role, String)> {
        self.roles.0.iter().filter(|(_, bytes)| *bytes > 0).map(|(role, bytes)| {
            let is_notable = |part: &&PartReport| part.of.0 == role && part.bytes >= bytes / 20;
            let parts = self.parts.iter().filter(is_notable);
            let parts = Vec::from_iter(
                parts.map(|part| format!("{} {}", wording::part_names(part.of.1).1, text::size(part.bytes))),
            );
            let parts = if parts.is_empty() { String::new() } else { format!(" ({})", parts.join(", ")) };
            (role, text::size(bytes) + &parts)
        })
    }
}

impl OriginReport {
    fn of(origin: ShapeOrigin) -> Self {
        let tensor = wording::tensor(&origin.tensor);
        let blocks = text::count(origin.blocks, "live block");
        let subject = match (origin.has_request, origin.blocks) {
            (true, 0) => "the request has".into(),
            (true, _) => format!("the request and {blocks} have"),
            (false, 1) => format!("{blocks} has"),
            (false, _) => format!("{blocks} have"),
        };
        let sentence = format!(
            "{subject} as many elements as {}, which {} made first",
            inert(&tensor),
            wording::module(&origin.module)
        );
        Self { module: (&origin.module).into(), tensor, sentence }
    }
}

/// With its model's class in front, where that tells two models' layers apart.
fn module_label(module: &ModuleName, layers: usize, names_model: bool) -> String {
    let label = wording::layers(module, layers);
    let lacks_model =
        module.name.as_ref().is_some_and(|name| !name.is_empty() && !wording::starts_with_index(name));
    if names_model && lacks_model { format!("{}: {label}", inert(&module.model)) } else { label }
}

impl LayersRow {
    fn of(merged: &MergedModules, names_model: bool) -> Self {
        let single = |used: &&ModuleUse| Self {
            label: wording::module(&used.module),
            roles: used.roles,
            layers: Vec::new(),
        };
        let layers = merged.layers.iter().filter(|_| merged.layers.len() > 1).take(MOST_LAYERS);
        Self {
            label: module_label(&merged.module, merged.layers.len(), names_model),
            roles: merged.roles,
            layers: layers.map(single).collect(),
        }
    }

    /// "activations 96.0 MiB, weights 12.0 MiB": those that make up a tenth or more, the largest first.
    pub fn main_roles(&self) -> String {
        let mut roles =
            Vec::from_iter(self.roles.iter().filter(|(_, bytes)| *bytes >= (self.roles.total() / 10).max(1)));
        roles.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        match roles[..] {
            [(only, bytes)] if text::size(bytes) == text::size(self.roles.total()) => {
                wording::role_name(only).into()
            }
            _ => Vec::from_iter(
                roles
                    .iter()
                    .map(|&(role, bytes)| format!("{} {}", wording::role_name(role), text::size(bytes))),
            )
            .join(", "),
        }
    }
}

impl<'a> WorkReport<'a> {
    pub fn of(process: &'a Process, work: Work) -> Self {
        Self {
            phase: work.phase.map(Phase::name),
            step: work.step,
            module: work.module.as_ref().map(Into::into),
            operation: operation(process, &work),
            library_site: Site::of(process, work.library_site),
            tensor: work.tensor.as_ref().map(wording::tensor),
            source: work,
        }
    }

    /// "in the backward pass of step 2, in lm_head (Linear), by MmBackward0".
    pub fn place(&self) -> Option<String> {
        let work = &self.source;
        let step = work.step.map(|step| format!(" of step {}", grouped(step))).unwrap_or_default();
        let phase = work.phase.map(|phase| format!("in {}{step}", wording::phase(phase, work.is_in_loss)));
        let module = work.module.as_ref().map(|module| format!("in {}", wording::module(module)));
        let operation = self.operation.as_ref().filter(|name| tells_more(name, work) && work.phase.is_some());
        let parts =
            Vec::from_iter(phase.into_iter().chain(module).chain(operation.map(|name| format!("by {name}"))));
        (!parts.is_empty()).then(|| parts.join(", "))
    }
}

/// A module's own `forward` says nothing that its name does not.
fn tells_more(operation: &str, work: &Work) -> bool {
    let is_forward = matches!(operation.rsplit('.').next(), Some("forward" | "_conv_forward"));
    !(work.module.is_some() && is_forward) && (work.node.is_some() || work.operation != work.site)
}

impl<'a> GroupReport<'a> {
    fn of(process: &'a Process, group: &BlockGroup, names_model: bool) -> Self {
        let work = &group.work;
        let operation = operation(process, work);
        let site = Site::of(process, work.site);
        let holder = group.holder.as_ref().map(wording::path);
        let module = group.module.as_ref().map(|module| module_label(module, group.layers, names_model));
        let is_made = !Role::MODEL_STATE.contains(&group.role) && group.role != Role::Workspaces;
        let maker = operation.clone().filter(|name| is_made && tells_more(name, work));
        let maker = maker.map(|name| {
            if work.is_in_loss && work.node.is_none() { format!("the loss ({name})") } else { name }
        });
        let line = || text::site(site.map(|site| site.frame));
        let description = match (module, maker) {
            (Some(module), Some(maker)) => format!("{maker} in {module}"),
            (Some(module), None) => module,
            (None, _) if group.role == Role::Workspaces => {
                "scratch memory of cuBLAS, cuDNN or a kernel".into()
            }
            (None, Some(node)) if work.node.is_some() => node,
            (None, maker) => {
                let held =
                    holder.as_ref().filter(|_| group.role != Role::Activations || group.part.is_some());
                let held = held.map(|holder| format!(", held by {}", text::shortened(&inert(holder), 50)));
                maker.map_or_else(line, |maker| format!("{maker} at {}", line())) + &held.unwrap_or_default()
            }
        };
        Self {
            bytes: group.bytes,
            blocks: group.blocks,
            role: group.role.key(),
            part: group.part.map(|part| wording::part_names(part).0),
            module: group.module.as_ref().map(Into::into),
            layers: group.layers,
            phase: work.phase.map(Phase::name),
            operation,
            site,
            library_site: Site::of(process, work.library_site),
            tensor: work.tensor.as_ref().map(wording::tensor),
            holder,
            is_one_tensor: text::size(group.largest.size) == text::size(group.bytes),
            of_role: group.role,
            role_text: wording::role_with_part(group.role, group.part),
            description,
        }
    }

    /// "float32 [8, 512, 768]", or "24 blocks, up to float32 [8, 512, 768]".
    pub fn tensors(&self) -> String {
        match (&self.tensor, self.blocks) {
            (Some(tensor), _) if self.is_one_tensor => inert(tensor),
            (Some(tensor), blocks) => format!("{} blocks, up to {}", grouped(blocks), inert(tensor)),
            (None, blocks) => text::count(blocks, "block"),
        }
    }
}
