//! Live blocks, added up by site and holder.

use std::cmp::Reverse;

use gpuleak_format::{Device, Holder, Role};
use rustc_hash::FxHashMap;

use crate::paths::{Path, role_name, tensor_text};
use crate::sighting::{Hold, Seen, Sighting};
use crate::{FrameId, Stacks};

pub const NO_PATH: &str = "no Python path";
const SAVED: &str = "likely saved for the running backward";

#[derive(Clone, Debug)]
pub struct Holding {
    pub site: Option<FrameId>,
    /// Of one of its blocks.
    pub innermost: Option<FrameId>,
    /// `None` if the scan could not tell.
    pub holder: Option<String>,
    pub tensor: Option<String>,
    pub role: Option<Role>,
    pub bytes: u64,
    pub blocks: u64,
}

impl Holding {
    /// "weights: model".
    pub fn holder_with_role(&self) -> Option<String> {
        match (self.role, &self.holder) {
            (Some(Role::Workspace), _) => Some("cuBLAS workspace, by its size".into()),
            (Some(role), Some(holder)) => Some(format!("{}: {holder}", role_name(role))),
            (_, holder) => holder.clone(),
        }
    }
}

impl Sighting {
    /// The largest first.
    pub fn holdings(&self, device: Device, stacks: &Stacks, wanted: impl Fn(&Seen) -> bool) -> Vec<Holding> {
        let mut rows: FxHashMap<_, (Holding, Vec<&Holder>)> = FxHashMap::default();
        for seen in self.blocks.iter().filter(|seen| seen.device == device && wanted(seen)) {
            let (site, role, hold) = (stacks.site(seen.block.stack), self.role(seen), self.hold(seen));
            let holder = if let Hold::Path(holder) = hold { Some(holder) } else { None };
            // A network's weights are one row, however many layers they are in.
            let container = holder.map(Path::of).map(|path| match role {
                Some(_) => Path { steps: Vec::new(), ..path },
                None => path.container(),
            });
            let (row, holders) = rows.entry((site, role, container)).or_insert_with(|| {
                let is_saved = self.scan.in_backward && stacks.is_in_forward(seen.block.stack);
                let holder = matches!(hold, Hold::Native)
                    .then_some(NO_PATH)
                    .or(is_saved.then_some(SAVED))
                    .map(Into::into);
                (
                    Holding {
                        site,
                        innermost: stacks.frame_ids(seen.block.stack).next(),
                        holder,
                        tensor: None,
                        role,
                        bytes: 0,
                        blocks: 0,
                    },
                    Vec::new(),
                )
            });
            (row.bytes, row.blocks) = (row.bytes.saturating_add(seen.block.size), row.blocks + 1);
            holders.extend(holder);
        }
        let finish = |(row, holders): (Holding, Vec<&Holder>)| Holding {
            tensor: holders.iter().max_by_key(|holder| holder.tensor_bytes).map(|holder| tensor_text(holder)),
            holder: Path::shared_by(holders).map(|path| path.text()).or(row.holder),
            ..row
        };
        let mut rows: Vec<_> = rows.into_values().map(finish).collect();
        rows.sort_by_cached_key(|row| (Reverse(row.bytes), row.site, row.holder.clone()));
        rows
    }
}
