//! The roles of what is live now, with none of the run's history.

use std::convert::Infallible;
use std::sync::LazyLock;

use gpuleak_format::{Block, Device};

use super::{Role, RoleBytes};
use crate::{Case, Ledger, Process, Records, Survey};

static NO_HISTORY: LazyLock<Survey> = LazyLock::new(|| {
    let process = Process::default();
    let records =
        Records { process: &process, marks: &[], gaps: Vec::new(), scans: Vec::new(), snapshots: Vec::new() };
    let Ok(survey) = Survey::take(records, |_| Ok::<(), Infallible>(()));
    survey
});

impl RoleBytes {
    /// They add up to the live bytes. What only a lifetime or a scan would explain is [`Role::Other`].
    pub fn at_present(process: &Process, ledger: &Ledger, device: Device) -> Self {
        let mut roles = Self::default();
        let Some(on_device) = ledger.device(device) else { return roles };
        let case = Case { process, marks: &[], survey: &NO_HISTORY };
        let is_from_backward = |block: &Block| NO_HISTORY.backward_results.is_from_backward(block, process);
        let has_backward_ended =
            !on_device.blocks().max_by_key(|block| block.born).is_some_and(is_from_backward);
        // Autograd announces most gradients, unless the job was attached to.
        let are_gradients = has_backward_ended || case.infers_roles();
        for block in on_device.blocks() {
            let role = match case.role_of(block) {
                (Role::Temporaries, None) if are_gradients && is_from_backward(block) => Role::Gradients,
                (role, _) => role,
            };
            roles.add(role, block.size);
        }
        roles.add(Role::Other, on_device.untracked_bytes());
        roles
    }
}
