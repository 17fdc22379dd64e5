//! The host's half of kernels/modal.cuh.
//!
//! From frame to frame the kernel moves the filters on by itself, and the host copies the few rows of their memory
//! that have changed. Whatever is rare, such as a start, a new law or a lost frame, the host does to its own copy with
//! the CPU engine's code. The kernel then loads that copy.
//!
//! A pseudo open loop has no memory in the kernel. Each of its frames ends with a load of the delayed command.

use std::time::Duration;

use super::doorbell::{ModalJob, Reply};
use super::{Card, GpuEngine, contents};
use crate::engine::modal::HISTORY;
use crate::engine::{Failure, Wait};
use crate::pipeline::Plan;

/// About how long the kernel works on a plan's modal law after each send.
pub fn work_time(plan: &Plan, card: &Card) -> Duration {
    /// The time for the verdict's way to the kernel, the blocks' meetings and the filters.
    const FIXED_US: usize = 15;
    /// How much of the memory's peak bandwidth the products reach.
    const BANDWIDTH_PERCENT: usize = 55;
    let Some(law) = &plan.modal else { return Duration::ZERO };
    // A card may not tell its bandwidth.
    let products_us =
        contents::basis_bytes(plan, law.basis.count).checked_div(card.bytes_per_us * BANDWIDTH_PERCENT / 100);
    Duration::from_micros((FIXED_US + products_us.unwrap_or(0)) as u64)
}

impl GpuEngine {
    /// Whether a frame must wait until the kernel has a new bias.
    pub(super) fn lacks_bias(&self) -> bool {
        !self.has_bias
            && self.inputs.closed
            && (self.filters.is_some() || self.open_loop_delay_frames.is_some())
    }

    /// Has the kernel make the next frame's bias from the host's copy of the memory, which is started if need be.
    pub(super) fn make_bias(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        if self.filters.as_ref().is_some_and(|filters| !filters.have_started(&self.state.modal)) {
            self.run_job(ModalJob::Measure, wait)?;
            if let Some(filters) = &mut self.filters {
                filters.start(&mut self.state.modal, self.memory.mapped.amounts.get());
            }
        }
        self.run_job(ModalJob::Load, wait)?;
        self.has_bias = true;
        Ok(())
    }

    /// Counts a step that has stood, and returns the job that follows it.
    pub(super) fn end_step(&mut self) -> ModalJob {
        self.has_bias = false;
        // A memory that has overflowed would never recover. The step itself adopts nothing that is not finite.
        if self.filters.is_some() && self.inputs.closed && self.memory.mapped.overflowed.get()[0] == 0 {
            self.state.modal.count_step();
            return ModalJob::Advance;
        }
        self.state.modal.interrupt();
        if self.lacks_bias() && self.filters.is_none() { ModalJob::Load } else { ModalJob::None }
    }

    /// Waits for the job that follows a step, and copies what it made of the memory.
    pub(super) fn finish_advance(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        if self.filters.is_none() {
            self.has_bias = self.await_job(wait)?;
            return Ok(());
        }
        while !self.await_job(wait)? {
            // The kernel that exited may have moved some of the filters on, so the new one starts from the host's copy.
            self.run_job(ModalJob::Load, wait)?;
            self.next_step(0, ModalJob::Advance);
        }
        let (state, from_kernel) = (&mut self.state.modal, self.memory.mapped.modal_memory.get());
        let (modes, cursor, sections) =
            (state.modes(), state.progress.cursor, self.settings.modal.sections as usize);
        for row in [cursor, HISTORY + cursor].into_iter().chain(2 * HISTORY..2 * (HISTORY + sections)) {
            state.row_mut(row).copy_from_slice(&from_kernel[row * modes..][..modes]);
        }
        state.move_cursor();
        self.has_bias = true;
        Ok(())
    }

    /// Writes what a job needs, before the doorbell asks for it.
    pub(super) fn write_job(&mut self, job: ModalJob) {
        let (state, law, mapped) = (&self.state.modal, self.settings.modal, &mut self.memory.mapped);
        if let Some(delay_frames) = self.open_loop_delay_frames.filter(|_| job == ModalJob::Load) {
            self.state.delayed(delay_frames, mapped.amounts.get_mut());
        } else if job == ModalJob::Load {
            let inputs = (1..law.taps as usize).map(|age| state.row_aged(age));
            let amounts = (1..=law.whole_delay as usize + 1).map(|age| HISTORY + state.row_aged(age));
            for row in inputs.chain(amounts).chain(2 * HISTORY..2 * (HISTORY + law.sections as usize)) {
                mapped.modal_memory.get_mut()[row * state.modes()..][..state.modes()]
                    .copy_from_slice(state.row(row));
            }
        }
        if matches!(job, ModalJob::Load | ModalJob::Advance) {
            mapped.overflowed.get_mut()[0] = 0;
        }
        self.bell.job = job;
        self.bell.cursor = state.progress.cursor;
    }

    fn run_job(&mut self, job: ModalJob, wait: &mut Wait) -> Result<(), Failure> {
        if !self.is_launched {
            self.relaunch(wait)?;
        }
        loop {
            self.next_step(0, job);
            if self.await_job(wait)? {
                return Ok(());
            }
        }
    }

    /// Waits for the doorbell's job. Returns false if the kernel had exited, and has been launched again without it.
    fn await_job(&mut self, wait: &mut Wait) -> Result<bool, Failure> {
        let (resident, step) = (&self.memory.resident, self.bell.step);
        let answered =
            wait.until(|| resident.read(Reply::JobDone) == step || resident.read(Reply::Exited) != 0);
        let is_done = resident.read(Reply::JobDone) == step;
        // Blocks that are in the middle of a job cannot be given another step, so only a new kernel can go on.
        self.is_launched &= is_done;
        self.bell.job = ModalJob::None;
        if !is_done {
            answered?;
            self.relaunch(wait)?;
        }
        Ok(is_done)
    }
}
