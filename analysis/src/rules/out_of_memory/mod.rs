//! Why an allocation failed: another finding, a graph that no backward will use, `fragmentation`, or a plain `oom`.

mod causes;

use gpuleak_format::{Holder, RunningModule};
use gpuleak_libraries::Activity;

use super::Accounts;
use crate::failure::{Cache, Failure};
use crate::findings::FailureOutcome;
use crate::paths::{Tensor, is_in_graph};
use crate::scans::ScannedBlock;
use crate::thresholds::{DOMINANT, FRAGMENTED, MOST, SIGNIFICANT};
use crate::{Case, Evidence, Finding, Fix, Kind, Phase, ReserveSetting, Role, Scatter, Severity, total};

const MOST_PINNING_HOLDERS: usize = 4;

pub fn account(case: &Case, failure: &Failure, accounts: &mut Accounts) {
    let diagnosis = Diagnosis { case, failure };
    if failure.is_fatal {
        let found = diagnosis.unused_graph(accounts).or_else(|| diagnosis.autocast_cache(accounts));
        if let Some(cause) = found {
            cause.add_to(accounts);
        }
    }
    if diagnosis.mark_causes(&mut accounts.findings).is_none() {
        let state = diagnosis
            .earlier_model(accounts)
            .or_else(|| diagnosis.training_state(accounts))
            .or_else(|| diagnosis.gathered(accounts));
        if let Some(cause) = state {
            cause.add_to(accounts);
        }
    }
    let cause = diagnosis.mark_causes(&mut accounts.findings);
    let severity = Severity::waste_if(failure.is_fatal && cause.is_none());
    let mut finding =
        match failure.cache.as_ref().filter(|cache| cause.is_none() && diagnosis.would_have_served(cache)) {
            Some(cache) => diagnosis.fragmentation(cache, severity),
            None => diagnosis.plain(cause, severity),
        };
    let work = &failure.work;
    let failed_in =
        |phase| Evidence::FailedIn { phase, is_in_loss: work.is_in_loss, module: work.module.clone() };
    finding.evidence.extend(work.phase.map(failed_in));
    finding.module = work.module.as_ref().and_then(|module| module.name.clone());
    if failure.is_fatal {
        finding.failure = Some(FailureOutcome::Fatal);
    } else {
        finding.failure = Some(FailureOutcome::Survived);
        finding.evidence.push(Evidence::Survived { failures: failure.count as u64 });
    }
    accounts.findings.push(finding);
}

struct Diagnosis<'a> {
    case: &'a Case<'a>,
    failure: &'a Failure<'a>,
}

impl Diagnosis<'_> {
    fn phase(&self) -> Option<Phase> {
        self.failure.work.phase
    }

    /// With or without gradients.
    fn is_in_forward(&self) -> bool {
        matches!(self.phase(), Some(Phase::Forward | Phase::Evaluation))
    }

    fn module(&self) -> Option<&RunningModule> {
        let is_in_module = self.case.process.stacks.is_in(self.failure.mark.stack, Activity::Forward);
        self.failure.scan?.scan.running_module.as_ref().filter(|_| is_in_module)
    }

    fn live_bytes(&self) -> u64 {
        self.failure.live_bytes.unwrap_or(0)
    }

    fn blocks_where(&self, wanted: impl Fn(&ScannedBlock, Option<&Holder>) -> bool) -> Vec<&ScannedBlock> {
        let scan = self.failure.scan.into_iter();
        scan.flat_map(|scan| {
            scan.on(self.failure.device).filter(|scanned| wanted(scanned, scan.holder(scanned)))
        })
        .collect()
    }

    fn bytes_with(&self, roles: &[Role]) -> u64 {
        self.failure.breakdown.as_ref().map_or(0, |breakdown| breakdown.roles.sum_of(roles))
    }

    /// Returns the largest's kind, and the bytes of all.
    fn mark_causes(&self, findings: &mut [Finding]) -> Option<(Kind, u64)> {
        let failure = self.failure;
        let took_room = |finding: &&mut Finding| {
            finding.device == failure.device
                && finding.severity != Severity::Info
                && finding.kind != Kind::PeakShift
        };
        let mut faults = Vec::from_iter(findings.iter_mut().filter(took_room));
        faults.sort_by_key(|finding| std::cmp::Reverse(finding.bytes));
        let bytes = total(faults.iter().map(|finding| finding.bytes));
        let free = failure.cache.as_ref().map_or(0, |cache| cache.free_bytes);
        // A tensor that grows needs room for itself and its successor, and an unused graph needs the request too.
        let is_enough = MOST
            .is_reached(bytes.saturating_add(self.failure.unreserved_bytes), failure.requested_bytes)
            && bytes >= MOST.of(free);
        let kind = faults.first().filter(|_| is_enough && failure.is_fatal)?.kind;
        for finding in faults.into_iter().filter(|finding| SIGNIFICANT.is_reached(finding.bytes, bytes)) {
            finding.caused_failure = true;
        }
        Some((kind, bytes))
    }

    /// Whether the free pieces, joined, would have let the job go on.
    fn would_have_served(&self, cache: &Cache) -> bool {
        let request = self.failure.requested_bytes;
        let usable = cache.usable_bytes.saturating_add(self.failure.unreserved_bytes);
        let stacks = &self.case.process.stacks;
        let stack = self.failure.mark.stack;
        // The rest of the weights or of the optimizer's state is still to come.
        let is_one_of_many =
            stacks.is_in(stack, Activity::Move) || stacks.is_directly_in(stack, Activity::OptimizerState);
        let is_the_need = !is_one_of_many
            && (cache.usable_bytes >= request || SIGNIFICANT.is_reached(request, self.live_bytes()))
            && DOMINANT.is_reached(request, usable);
        usable >= request
            && !self.failure.never_fits()
            && DOMINANT.is_reached(cache.usable_bytes, request)
            && (is_the_need || FRAGMENTED.is_reached(cache.usable_bytes, self.live_bytes()))
    }

    fn fragmentation(&self, cache: &Cache, severity: Severity) -> Finding {
        let failure = self.failure;
        let is_private = MOST.is_reached(cache.private_free_bytes, cache.free_bytes);
        let scatter = match () {
            () if cache.largest_free_bytes < failure.requested_bytes => {
                Scatter::SmallPieces { largest_bytes: cache.largest_free_bytes }
            }
            () if is_private => Scatter::PrivatePools,
            () => Scatter::OtherStream,
        };
        let setting = match () {
            () if is_private => ReserveSetting::SharePool,
            () if cache.is_expandable => ReserveSetting::AlreadyExpandable,
            () => ReserveSetting::BestByReplay,
        };
        let mut finding = Finding::new(Kind::Fragmentation, severity, failure.device, cache.free_bytes)
            .made_at(self.case, [(failure.mark.stack, failure.requested_bytes)]);
        let pinned = cache
            .pinned
            .iter()
            .filter(|segment| SIGNIFICANT.is_reached(segment.free_bytes, cache.pinned[0].free_bytes));
        for pin in pinned.filter_map(|segment| segment.pins.first()) {
            if !finding.sites.iter().any(|(site, _)| *site == pin.site) {
                finding.sites.push((pin.site, pin.bytes));
            }
            if let Some(holder) = pin.holder.as_ref().filter(|holder| !finding.holders.contains(holder)) {
                finding.holders.push(holder.clone());
                finding.tensor = finding.tensor.or(pin.tensor.clone());
            }
        }
        finding.holders.truncate(MOST_PINNING_HOLDERS);
        finding.evidence.push(Evidence::NoFreePiece {
            requested_bytes: failure.requested_bytes,
            free_bytes: cache.free_bytes,
            scatter,
        });
        finding.fixes.push(Fix::Allocator(setting));
        finding
    }

    fn plain(&self, cause: Option<(Kind, u64)>, severity: Severity) -> Finding {
        let failure = self.failure;
        let requested_bytes = failure.requested_bytes;
        let mut finding = Finding::new(Kind::Oom, severity, failure.device, requested_bytes)
            .made_at(self.case, [(failure.mark.stack, requested_bytes)]);
        finding.evidence.push(Evidence::NoRoom { requested_bytes, live_bytes: failure.live_bytes });
        let weights_bytes = self.bytes_with(&[Role::Weights]);
        let training_state_bytes = self.bytes_with(&[Role::Gradients, Role::OptimizerState]);
        let other_bytes =
            self.live_bytes().saturating_sub(weights_bytes).saturating_sub(training_state_bytes);
        if severity != Severity::Info && weights_bytes > 0 {
            finding.evidence.push(Evidence::LiveParts { weights_bytes, training_state_bytes, other_bytes });
        }
        let holders = failure.scan.into_iter().flat_map(|scan| &scan.scan.holders);
        let is_alike = |holder: &&Holder| {
            holder.traits.role.is_none()
                && requested_bytes.abs_diff(holder.tensor_bytes) <= SIGNIFICANT.of(requested_bytes) / 4
        };
        if severity != Severity::Info {
            let like = Tensor::largest_of(holders.filter(is_alike)).filter(|_| failure.work.tensor.is_none());
            finding.evidence.extend(like.clone().map(Evidence::RequestLike));
            finding.tensor = failure.work.tensor.clone().or(like);
        }
        let fix = match cause {
            _ if !failure.is_fatal => Fix::NothingIfExpected,
            Some((kind, bytes)) => Fix::FixCauseFirst { kind, bytes },
            None => self.what_to_shrink(weights_bytes, training_state_bytes, other_bytes),
        };
        if fix == Fix::ShrinkOptimizerState
            && failure.to_come.as_ref().is_some_and(|more| more.state_bytes.is_some())
        {
            let needs = |bytes| Evidence::StateNeeds { bytes, limit_bytes: failure.limit_bytes };
            finding.evidence.extend(failure.state_bytes().map(needs));
        }
        finding.fixes.push(fix);
        finding
    }

    /// The largest part of what the job needed.
    fn what_to_shrink(&self, weights_bytes: u64, training_state_bytes: u64, other_bytes: u64) -> Fix {
        let request = self.failure.requested_bytes;
        let state_bytes = weights_bytes.saturating_add(training_state_bytes);
        let phase = self.phase();
        let is_making_weights = matches!(phase, Some(Phase::Building | Phase::Loading));
        let is_about_state = is_making_weights
            || phase == Some(Phase::Optimizer)
            || !DOMINANT.is_reached(other_bytes.saturating_add(request), state_bytes);
        // Checkpointing helps with many layers' activations, and not with a few copies of one huge tensor.
        let has_few_huge = DOMINANT.is_reached(request, other_bytes);
        let has_graph = phase == Some(Phase::Backward)
            || !self.blocks_where(|_, holder| holder.is_some_and(is_in_graph)).is_empty();
        match () {
            () if self.failure.never_fits() && self.failure.to_come.is_some() => Fix::ShrinkOptimizerState,
            () if is_about_state && (training_state_bytes > 0 || phase == Some(Phase::Optimizer)) => {
                Fix::ShrinkOptimizerState
            }
            () if is_about_state => Fix::ShrinkWeights,
            () if has_few_huge && self.failure.work.is_in_loss => Fix::ShrinkLogits,
            () if has_few_huge => Fix::ShrinkRequest,
            () if has_graph => Fix::ShrinkActivations,
            () => Fix::ShrinkBatch,
        }
    }
}
