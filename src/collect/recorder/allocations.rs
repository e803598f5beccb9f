//! Records blocks, driver calls, pools' reserves and failed allocations.

use std::ops::Range;

use gpuleak_format::wire::{Action, DriverCall, Key, Report, Request, Reserves};
use gpuleak_format::{Block, Change, Details, Fact, FailedRequest, Layer, MarkKind, Memory, NO_STACK};

use super::Recorder;
use crate::collect::live_output::LiveOutput;

impl Recorder {
    #[inline]
    fn details_of(&mut self, request: Option<Request>) -> Details {
        let Some(request) = request else { return Details::default() };
        self.details.of(&request, self.modules.id(request.module), &mut self.journal)
    }

    #[inline]
    pub(super) fn block(&mut self, offset: u64, report: &Report, request: Option<Request>) {
        let Report { device, address, size, total_live, total_reserved, .. } = *report;
        self.check(offset, report, total_live.saturating_add_signed(size.saturating_neg()));
        if size > 0 {
            let details = self.details_of(request);
            let stack = self.stacks.id(report.stack);
            self.record(device, Change::Alloc { address, size: size as u64, stack, details });
        } else if size < 0 {
            let known = self.journal.record(self.time_us, device, Change::Free { address }).is_some();
            self.mismatches += u64::from(!self.align(device, total_live, total_reserved) && known);
        }
    }

    pub(super) fn out_of_memory(
        &mut self,
        offset: u64,
        report: &Report,
        request: Option<Request>,
        output: &mut LiveOutput,
    ) {
        self.check(offset, report, report.total_live);
        let details = self.details_of(request);
        self.refusal(
            FailedRequest { device: report.device, bytes: report.size.unsigned_abs(), details },
            report.stack,
            output,
        );
    }

    fn refusal(&mut self, request: FailedRequest, stack: Key, output: &mut LiveOutput) {
        self.journal.open();
        let stack = self.stacks.id(stack);
        let mark = self.journal.mark(
            MarkKind::Oom,
            self.time_us,
            stack,
            [request.device].into_iter(),
            Some(request),
            None,
        );
        output.show_mark(&mut self.so_far, &self.journal, &mark);
    }

    pub(super) fn driver_call(&mut self, offset: u64, call: &DriverCall, output: &mut LiveOutput) {
        self.advance(call.time_ns);
        let stack = self.stacks.id(call.stack);
        let process = &self.journal.process;
        // PyTorch answers a refusal by emptying its cache, and reports itself if that does not help.
        if matches!(call.action, Action::Refused(_))
            && !(process.is_segment(stack) && process.sees(Layer::Live) && !process.pools_make_blocks())
        {
            return self.refusal(
                FailedRequest { device: call.device, bytes: call.size, details: Details::default() },
                call.stack,
                output,
            );
        }
        let pools_make_blocks = process.pools_make_blocks();
        if call.action == Action::Unmap {
            self.note_unmapping(call.address..call.address.saturating_add(call.size));
        }
        for (device, change) in self.driver.apply(call, offset, stack, pools_make_blocks) {
            self.record(device, change);
            let totals = self.journal.ledger.totals(device);
            // A pool has at least what it has handed out, whatever the last poll said.
            if matches!(change, Change::Alloc { .. }) && totals.live > totals.reserved {
                self.record(device, Change::Reserved { bytes: totals.live });
            }
        }
    }

    /// PyTorch itself unmaps only what is free.
    fn note_unmapping(&mut self, range: Range<u64>) {
        let is_within = |block: &Block| range.contains(&block.address);
        if !self.journal.ledger.devices().any(|(_, ledger)| ledger.blocks().any(is_within)) {
            return;
        }
        self.driver.note_unmapping_of_blocks(range);
        if !self.journal.process.unmaps_segments {
            self.journal.state(Fact::SegmentsUnmapped);
        }
    }

    pub(super) fn reserves(&mut self, Reserves { device, default_pool, other_pools, graphs }: Reserves) {
        let pools = default_pool.saturating_add(other_pools);
        for (memory, size) in [(Memory::PoolReserve, pools), (Memory::GraphReserve, graphs)] {
            self.record(
                device,
                Change::DriverAlloc { address: memory as u64, size, stack: NO_STACK, memory },
            );
        }
        if self.journal.process.pools_make_blocks() {
            self.record(
                device,
                Change::Reserved { bytes: default_pool.max(self.journal.ledger.totals(device).live) },
            );
        }
    }
}
