//! The engine that needs no GPU.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod modal;
mod reconstruct;
mod sense;
mod simd;
pub mod vectors;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use modal::{ModalWork, modal_work_time};
pub use reconstruct::SmallMatrix;
use reconstruct::{MatrixRows, Product};
use sense::{GroupLines, Unfetched, Workspace};
use simd::Lanes;
pub use simd::{LINE_BYTES, Simd, prefetch, prefetch_all};
use strehl_hw::{FrameRing, Watch, clock};
use workers::{WorkerShared, Workers};

use super::law::{Provisional, absorb, integrate};
use super::limit::limit;
use super::tables::Tables;
use super::{
    Built, Description, Engine, Failure, LawInputs, LawState, Measurement, PinnedThread, Staged, Stager,
    StepPart, Verdict, Wait, Warmer,
};
use crate::error::Result;
use crate::pipeline::Plan;

#[derive(Clone)]
struct Prepared {
    /// The plan as it is [before the send](Plan::before_the_send).
    plan: Plan,
    tables: Arc<Tables>,
    lines: Arc<GroupLines>,
    /// The rows of the matrix, in one part for each worker. Without workers, one part has them all.
    matrix_parts: Arc<[MatrixRows]>,
}

/// What the stager hands to the engine.
struct StagedPlan {
    prepared: Prepared,
    modal: Option<Box<ModalWork>>,
}

fn matrix_parts(plan: &Plan, workers: usize) -> Result<Arc<[MatrixRows]>> {
    workers::shares(plan, workers).into_iter().map(|rows| MatrixRows::new(plan, rows)).collect()
}

struct CpuEngine {
    simd: Simd,
    ring: FrameRing,
    prepared: Prepared,
    workspace: Workspace,
    product: Product,
    modal: Option<Box<ModalWork>>,
    workers: Option<Workers>,
    warmer: Warmer,
    state: LawState,
    inputs: LawInputs,
    /// How many groups of sites have been sensed in this step.
    sensed: usize,
    /// Whether this step has given its command. Until the verdict, the GPU engine can take no other call, and
    /// this engine holds its callers to the same order.
    awaits_verdict: bool,
    /// The signal and the flux, with the sites in the order of their ranks.
    signal: Vec<Lanes>,
    ranked_flux: Vec<f32>,
    mean_flux: f32,
    slopes: Vec<f32>,
    flux: Vec<f32>,
    totals: Vec<f32>,
    command: Vec<f32>,
    integrator: Vec<f32>,
    stamps_ns: [u64; 4],
}

/// Builds a CPU engine. `workers` has an entry for each thread that shares the work, which is its core if it
/// is to be pinned. Without workers, the caller's thread does all the work.
pub fn build(plan: &Plan, ring: &FrameRing, simd: Simd, workers: &[Option<usize>]) -> Result<Built> {
    let plan = &plan.before_the_send();
    let prepared = Prepared {
        plan: plan.clone(),
        tables: Arc::new(Tables::new(plan)),
        lines: Arc::new(GroupLines::of(plan.sensor())),
        matrix_parts: matrix_parts(plan, workers.len())?,
    };
    let workers =
        (!workers.is_empty()).then(|| Workers::start(&prepared, ring, simd, workers)).transpose()?;
    let stager =
        CpuStager { simd, last: prepared.clone(), next: None, shared: workers.as_ref().map(Workers::shared) };
    let (per_actuator, per_site) =
        (vec![0.0; plan.actuators()], vec![0.0; plan.sensor().geometry.site_count()]);
    let mut engine = CpuEngine {
        simd,
        modal: ModalWork::new(plan, None, simd),
        ring: ring.clone(),
        prepared,
        workspace: Workspace::for_sensor(plan.sensor()),
        product: Product::new(simd, if workers.is_none() { plan.actuators() } else { 0 }),
        workers,
        warmer: Warmer::default(),
        state: LawState::at(&plan.mirror().limits.flat),
        inputs: LawInputs::at(&plan.mirror().limits.flat, false),
        sensed: 0,
        awaits_verdict: false,
        signal: vec![Lanes::default(); reconstruct::groups(plan)],
        ranked_flux: per_site.clone(),
        mean_flux: 1.0,
        slopes: vec![0.0; plan.slopes()],
        flux: per_site,
        totals: per_actuator.clone(),
        command: per_actuator.clone(),
        integrator: per_actuator,
        stamps_ns: [0; 4],
    };
    if let Some(modal) = &mut engine.modal {
        modal.filters.take_over(&mut engine.state.modal);
    }
    engine.name_warm_arrays();
    Ok((Box::new(engine), Box::new(stager)))
}

impl CpuEngine {
    fn name_warm_arrays(&self) {
        if self.workers.is_none() {
            let [dark, flat_field, weights] =
                self.prepared.plan.sensor().pixel_maps().map(bytemuck::cast_slice);
            self.warmer.set([self.prepared.matrix_parts[0].bytes(), dark, flat_field, weights]);
        }
    }

    fn make_bias(&mut self) {
        if let Some(modal) = self.modal.as_mut().filter(|_| self.inputs.closed) {
            modal.prepare(&mut self.state);
        }
    }

    fn forget_bias(&mut self) {
        if let Some(modal) = &mut self.modal {
            modal.forget_bias();
        }
    }

    fn is_normalised(&self) -> bool {
        self.prepared.plan.sensor().flux_shares().is_some()
    }

    fn multiply(&mut self) {
        self.stamps_ns[1] = clock::now_ns();
        self.product.advance(&self.prepared.matrix_parts[0], &self.signal, self.sensed);
    }

    fn gather(&mut self) {
        let flux = self.ranked_flux.chunks_mut(sense::group_sites(&self.prepared.plan.sensor().geometry));
        if let Some(workers) = &self.workers {
            workers.gather(self.signal.iter_mut().zip(flux));
        }
    }

    #[inline(always)]
    fn drive(&mut self) {
        let (tables, state, n) = (&*self.prepared.tables, &self.state, self.command.len());
        let law = state.modal.faded(self.prepared.plan.law).when(self.inputs.closed);
        let (normalised, mean) = (self.is_normalised(), self.mean_flux);
        let errors = &mut self.totals[..n];
        for ((error, weight), bias) in errors.iter_mut().zip(&tables.weight).zip(&tables.bias) {
            *error *= weight;
            if normalised {
                *error = if mean > 0.0 { *error / mean - bias } else { 0.0 };
            }
        }
        if let Some(modal) = &self.modal {
            errors.iter_mut().zip(modal.bias()).for_each(|(error, bias)| *error -= bias);
        }
        let (before, base, last) = (&state.integrator[..n], &self.inputs.base[..n], &state.sent[..n]);
        let (min, max, slew) = (&tables.min[..n], &tables.max[..n], &tables.slew[..n]);
        let (command, integrator) = (&mut self.command[..n], &mut self.integrator[..n]);
        for i in 0..n {
            let free = integrate(law, before[i], errors[i]);
            command[i] = limit(base[i] + free, last[i], min[i], max[i], slew[i]);
            integrator[i] = absorb(before[i], free, base[i], command[i]);
        }
    }
}

impl Engine for CpuEngine {
    fn describe(&self) -> Description {
        let workers =
            self.workers.as_ref().map_or(String::new(), |workers| format!(", {} workers", workers.count()));
        Description {
            kind: "cpu".into(),
            detail: format!("{}{workers}", self.simd.name()),
            on_host_thread: self.workers.is_none(),
        }
    }

    fn prepare(&mut self, _: Duration) {
        self.make_bias();
    }

    fn lose_frames(&mut self, frames: u64) {
        debug_assert!(!self.awaits_verdict);
        if let Some(modal) = self.modal.as_mut().filter(|_| self.inputs.closed) {
            modal.forget_bias();
            modal.filters.lose_frames(&mut self.state.modal, frames);
        }
    }

    fn ring(&mut self, slot: usize, rows: usize) {
        self.stamps_ns[0] = clock::now_ns();
        self.make_bias();
        let (Prepared { plan, tables, lines, .. }, frame) = (&self.prepared, self.ring.view(slot));
        let ready = sense::groups_ready(&plan.sensor().geometry, rows);
        if let Some(workers) = &mut self.workers {
            return workers.ring(slot, ready);
        }
        let places = self
            .signal
            .iter_mut()
            .zip(self.ranked_flux.chunks_mut(sense::group_sites(&plan.sensor().geometry)))
            .enumerate();
        let mut unfetched = self.sensed..ready;
        unfetched
            .by_ref()
            .take(sense::GROUPS_AHEAD)
            .for_each(|group| lines.of_group(frame, group).fetch_all());
        for (number, (signal, flux)) in places.take(ready).skip(self.sensed) {
            let ahead = unfetched.next().map_or(Unfetched::NONE, |group| lines.of_group(frame, group));
            let group =
                sense::measure(self.simd, plan, &tables.zero, frame, number, ahead, &mut self.workspace);
            *signal = group.signal;
            flux.copy_from_slice(&group.flux[..flux.len()]);
        }
        self.sensed = ready;
        self.multiply();
    }

    fn ring_slopes(&mut self, slopes: &[f32], flux: &[f32]) -> bool {
        if self.workers.is_some() {
            return false;
        }
        self.stamps_ns[0] = clock::now_ns();
        self.make_bias();
        let (normalised, Prepared { plan, tables, .. }) = (self.is_normalised(), &self.prepared);
        self.ranked_flux
            .iter_mut()
            .zip(&plan.sensor().geometry.order)
            .for_each(|(ranked, &site)| *ranked = flux[site as usize]);
        let (mean, signal) =
            (sense::mean_flux(plan.sensor(), &self.ranked_flux), bytemuck::cast_slice_mut(&mut self.signal));
        for ((slope, signal), zero) in plan.sensor().geometry.column_slopes().zip(signal).zip(&tables.zero) {
            *signal = if normalised { (slopes[slope] + zero) * mean } else { slopes[slope] };
        }
        self.sensed = self.signal.len();
        self.multiply();
        true
    }

    fn has_answer(&self, part: StepPart) -> bool {
        part != StepPart::Command || self.workers.as_ref().is_none_or(Workers::have_finished)
    }

    fn watch(&self) -> Option<Watch> {
        self.workers.as_ref().map(Workers::watch)
    }

    fn warmer(&self) -> Warmer {
        self.warmer.clone()
    }

    fn pinned_threads(&self) -> &[PinnedThread] {
        self.workers.as_ref().map_or(&[], |workers| &workers.pinned)
    }

    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure> {
        match &mut self.workers {
            Some(workers) => self.stamps_ns[1] = workers.collect(&mut self.totals, wait)?,
            None => self.totals.copy_from_slice(&self.product.totals()[..self.command.len()]),
        }
        if self.is_normalised() {
            self.gather();
            self.mean_flux = sense::mean_flux(self.prepared.plan.sensor(), &self.ranked_flux);
        }
        self.stamps_ns[2] = clock::now_ns();
        self.simd.run(
            #[inline(always)]
            || self.drive(),
        );
        self.stamps_ns[3] = clock::now_ns();
        self.awaits_verdict = true;
        Ok(&self.command)
    }

    fn measurement(&mut self, _: &mut Wait) -> Result<Measurement<'_>, Failure> {
        if !self.is_normalised() {
            self.gather();
        }
        let (normalised, mean, Prepared { plan, tables, .. }) =
            (self.is_normalised(), self.mean_flux, &self.prepared);
        plan.sensor()
            .geometry
            .order
            .iter()
            .zip(&self.ranked_flux)
            .for_each(|(&site, &flux)| self.flux[site as usize] = flux);
        let signal: &[f32] = bytemuck::cast_slice(&self.signal);
        for ((slope, &signal), zero) in plan.sensor().geometry.column_slopes().zip(signal).zip(&tables.zero) {
            self.slopes[slope] = match normalised {
                false => signal,
                true if mean > 0.0 => signal / mean - zero,
                true => 0.0,
            };
        }
        let stages_ns = std::array::from_fn(|stage| {
            self.stamps_ns[stage + 1].saturating_sub(self.stamps_ns[stage].max(self.stamps_ns[0])) as u32
        });
        Ok(Measurement { slopes: &self.slopes, flux: &self.flux, stages_ns })
    }

    fn settle(&mut self, verdict: Verdict) {
        let step = Provisional { integrator: &self.integrator, command: &self.command };
        self.simd.run(
            #[inline(always)]
            || self.state.settle(verdict, step, &self.inputs.base, |_, _| ()),
        );
        match (&mut self.modal, verdict) {
            (_, Verdict::Discarded) => {}
            (Some(modal), _) if self.inputs.closed => modal.settle(&mut self.state, &self.slopes),
            _ => self.state.modal.interrupt(),
        }
        self.sensed = 0;
        self.awaits_verdict = false;
        self.product.clear();
    }

    fn state(&self) -> &LawState {
        &self.state
    }

    fn restore(&mut self, state: &LawState) {
        debug_assert!(!self.awaits_verdict);
        self.state.copy_from(state);
        self.forget_bias();
    }

    fn set_inputs(&mut self, inputs: &LawInputs) {
        debug_assert!(!self.awaits_verdict);
        if self.inputs.closed && !inputs.closed {
            self.state.modal.interrupt();
            self.forget_bias();
        }
        self.inputs.copy_from(inputs);
    }

    fn adopt(&mut self, staged: &mut Staged) {
        debug_assert!(!self.awaits_verdict);
        let StagedPlan { prepared, modal } = staged.downcast_mut().expect("staged for this engine");
        std::mem::swap(&mut self.prepared, prepared);
        std::mem::swap(&mut self.modal, modal);
        match (&mut self.modal, modal) {
            (Some(new), _) => new.filters.take_over(&mut self.state.modal),
            (None, Some(_)) => self.state.modal.interrupt(),
            (None, None) => {}
        }
        self.name_warm_arrays();
        if let Some(workers) = &mut self.workers {
            workers.swap();
        }
    }

    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        if let Some(workers) = &mut self.workers {
            workers.drain(&mut self.totals, wait)?;
        }
        self.settle(Verdict::Discarded);
        Ok(())
    }
}

struct CpuStager {
    simd: Simd,
    last: Prepared,
    next: Option<Prepared>,
    shared: Option<Arc<WorkerShared>>,
}

impl Stager for CpuStager {
    fn stage(&mut self, plan: &Plan) -> Result<Staged> {
        let plan = &plan.before_the_send();
        let mut next = Prepared { plan: plan.clone(), ..self.last.clone() };
        // Sites that have moved may be complete in another order, which is the order of the stored columns.
        let has_moved = !Arc::ptr_eq(&plan.sensor().geometry, &self.last.plan.sensor().geometry);
        if has_moved {
            next.lines = Arc::new(GroupLines::of(plan.sensor()));
        }
        if has_moved || !Tables::same(plan, &self.last.plan) {
            next.tables = Arc::new(Tables::new(plan));
        }
        if has_moved || !Arc::ptr_eq(&plan.matrix, &self.last.plan.matrix) {
            next.matrix_parts = matrix_parts(plan, next.matrix_parts.len())?;
        }
        if let Some(shared) = &self.shared {
            shared.stage(next.clone());
        }
        self.next = Some(next.clone());
        let modal = ModalWork::new(plan, self.last.plan.modal.as_deref(), self.simd);
        Ok(Box::new(StagedPlan { prepared: next, modal }))
    }

    fn modal_work_time(&self, plan: &Plan) -> Duration {
        modal_work_time(plan)
    }

    fn adopted(&mut self) {
        self.last = self.next.take().expect("a plan was staged");
    }
}
