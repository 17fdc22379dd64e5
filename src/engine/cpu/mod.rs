//! The engine that needs no GPU.

#[cfg(target_arch = "x86_64")]
mod avx512;
mod modal;
mod open_loop;
mod reconstruct;
mod sense;
mod sensing;
mod simd;
pub mod vectors;
mod workers;

use std::sync::Arc;
use std::time::Duration;

use modal::{ModalWork, modal_work_time};
use open_loop::OpenLoopWork;
pub use reconstruct::SmallMatrix;
use reconstruct::{MatrixRows, Product};
use sense::{GroupLines, Unfetched};
use sensing::Sensing;
use simd::Lanes;
pub use simd::{LINE_BYTES, Simd, prefetch, prefetch_all};
use strehl_hw::{FrameRing, Watch, clock};
use workers::{WorkerShared, Workers};

use super::columns::{Columns, group_count, have_same_sites};
use super::law::{Provisional, absorb, integrate};
use super::limit::limit;
use super::tables::{LANES, Tables};
use super::{
    Built, Description, Engine, Failure, LawInputs, LawState, Measurement, PinnedThread, Sources, Staged,
    Stager, StepPart, Verdict, Wait, Warmer,
};
use crate::error::Result;
use crate::pipeline::Plan;

#[derive(Clone)]
struct Prepared {
    /// The plan as it is [before the send](Plan::before_the_send).
    plan: Plan,
    tables: Arc<Tables>,
    columns: Arc<Columns>,
    /// Each sensor's lines.
    lines: Arc<[GroupLines]>,
    /// The rows of the matrix, in one part for each worker. Without workers, one part has them all.
    matrix_parts: Arc<[MatrixRows]>,
}

/// What the stager hands to the engine.
struct StagedPlan {
    prepared: Prepared,
    modal: Option<Box<ModalWork>>,
    /// This is `None` if the one in force stays.
    open_loop: Option<Box<OpenLoopWork>>,
}

fn matrix_parts(plan: &Plan, workers: usize) -> Result<Arc<[MatrixRows]>> {
    workers::shares(plan, workers).into_iter().map(|rows| MatrixRows::new(plan, rows)).collect()
}

struct CpuEngine {
    simd: Simd,
    prepared: Prepared,
    sensing: Sensing,
    product: Product,
    modal: Option<Box<ModalWork>>,
    open_loop: Option<Box<OpenLoopWork>>,
    /// Whether either of those has made the next step's bias from the present state.
    has_bias: bool,
    workers: Option<Workers>,
    warmer: Warmer,
    state: LawState,
    inputs: LawInputs,
    /// How many groups of sites have been sensed in this step.
    sensed: usize,
    /// Whether this step has given its command. Until the verdict, the GPU engine can take no other call, and
    /// this engine holds its callers to the same order.
    awaits_verdict: bool,
    /// The signal and the flux of each group of columns.
    signal: Vec<Lanes>,
    group_flux: Vec<[f32; LANES]>,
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
pub fn build(plan: &Plan, rings: &[FrameRing], simd: Simd, workers: &[Option<usize>]) -> Result<Built> {
    let plan = &plan.before_the_send();
    let prepared = Prepared {
        plan: plan.clone(),
        tables: Arc::new(Tables::new(plan)),
        columns: Arc::new(Columns::of(plan)),
        lines: plan.sensors.iter().map(GroupLines::of).collect(),
        matrix_parts: matrix_parts(plan, workers.len())?,
    };
    let workers =
        (!workers.is_empty()).then(|| Workers::start(&prepared, rings, simd, workers)).transpose()?;
    let stager =
        CpuStager { simd, last: prepared.clone(), next: None, shared: workers.as_ref().map(Workers::shared) };
    let per_actuator = vec![0.0; plan.actuators()];
    let mut engine = CpuEngine {
        simd,
        modal: ModalWork::new(plan, None, simd),
        open_loop: OpenLoopWork::new(plan, simd),
        has_bias: false,
        prepared,
        sensing: Sensing::new(plan, rings, simd),
        product: Product::new(simd, if workers.is_none() { plan.actuators() } else { 0 }),
        workers,
        warmer: Warmer::default(),
        state: LawState::of(plan),
        inputs: LawInputs::at(&plan.flat(), false),
        sensed: 0,
        awaits_verdict: false,
        signal: vec![Lanes::default(); group_count(plan)],
        group_flux: vec![[0.0; LANES]; group_count(plan)],
        mean_flux: 1.0,
        slopes: vec![0.0; plan.slopes()],
        flux: vec![0.0; plan.sites()],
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
                self.prepared.plan.sensors[0].pixel_maps().map(bytemuck::cast_slice);
            self.warmer.set([self.prepared.matrix_parts[0].bytes(), dark, flat_field, weights]);
        }
    }

    fn make_bias(&mut self) {
        if self.inputs.closed && !std::mem::replace(&mut self.has_bias, true) {
            if let Some(modal) = &mut self.modal {
                modal.make_bias(&mut self.state);
            }
            if let Some(open_loop) = &mut self.open_loop {
                open_loop.make_bias(&self.state);
            }
        }
    }

    fn multiply(&mut self) {
        self.stamps_ns[1] = clock::now_ns();
        self.product.advance(&self.prepared.matrix_parts[0], &self.signal, self.sensed);
    }

    fn gather(&mut self) {
        if let Some(workers) = &self.workers {
            workers.gather(self.signal.iter_mut().zip(self.group_flux.iter_mut().map(|flux| &mut flux[..])));
        }
    }

    #[inline(always)]
    fn drive(&mut self) {
        let (Prepared { plan, tables, .. }, state, n) = (&self.prepared, &self.state, self.command.len());
        let (normalised, mean) = (plan.divides_sums(), self.mean_flux);
        let errors = &mut self.totals[..n];
        for ((error, weight), bias) in errors.iter_mut().zip(&tables.weight).zip(&tables.bias) {
            *error *= weight;
            if normalised {
                *error = if mean > 0.0 { *error / mean - bias } else { 0.0 };
            }
        }
        let modal_bias = self.modal.as_ref().map(|modal| modal.bias());
        if let Some(bias) = modal_bias.or(self.open_loop.as_ref().map(|open_loop| open_loop.bias())) {
            errors.iter_mut().zip(bias).for_each(|(error, bias)| *error -= bias);
        }
        for mirror in plan.mirrors.iter() {
            let (law, first, n) = (
                state.modal.faded(plan.law_of(mirror)).when(self.inputs.closed),
                mirror.rows.start,
                mirror.rows.len(),
            );
            let [errors, before, last] =
                [&*errors, &state.integrator, &state.sent].map(|values| &values[first..][..n]);
            let [base, push] = [&self.inputs.base, &self.inputs.push].map(|values| &values[first..][..n]);
            let [min, max, slew] =
                [&tables.min, &tables.max, &tables.slew].map(|values| &values[first..][..n]);
            let (command, integrator) = (&mut self.command[first..][..n], &mut self.integrator[first..][..n]);
            for i in 0..n {
                let free = integrate(law, before[i], errors[i], push[i]);
                command[i] = limit(base[i] + free, last[i], min[i], max[i], slew[i]);
                integrator[i] = absorb(before[i], free, base[i], command[i]);
            }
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
            modal.filters.lose_frames(&mut self.state.modal, frames);
        }
        self.state.remember(frames);
        self.has_bias = false;
    }

    fn set_sources(&mut self, sources: Sources) {
        self.sensing.sources = sources;
        if let Some(workers) = &self.workers {
            workers.set_sources(sources);
        }
    }

    fn ring(&mut self, slot: usize, rows: usize) {
        self.stamps_ns[0] = clock::now_ns();
        self.make_bias();
        let (prepared, sensing) = (&self.prepared, &mut self.sensing);
        let ready = prepared.columns.groups_ready(rows);
        if let Some(workers) = &mut self.workers {
            return workers.ring(slot, ready);
        }
        sensing.sources.slots[0] = slot as u8;
        let mut unfetched = self.sensed..ready;
        unfetched
            .by_ref()
            .take(sense::GROUPS_AHEAD)
            .for_each(|group| sensing.lines(prepared, group).fetch_all());
        for group in self.sensed..ready {
            let ahead = unfetched.next().map_or(Unfetched::NONE, |group| sensing.lines(prepared, group));
            let sensed = sensing.measure(prepared, group, ahead);
            self.signal[group] = sensed.signal;
            self.group_flux[group] = sensed.flux;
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
        let Prepared { plan, tables, columns, .. } = &self.prepared;
        columns
            .of_sites
            .iter()
            .zip(flux)
            .for_each(|(&place, &flux)| self.group_flux.as_flattened_mut()[place as usize] = flux);
        let mean =
            plan.divides_sums().then(|| sense::mean_flux(plan.sensor(), |group| self.group_flux[group]));
        let signal: &mut [f32] = bytemuck::cast_slice_mut(&mut self.signal);
        for (column, &slope) in columns.of_slopes.iter().map(|&column| column as usize).zip(slopes) {
            signal[column] = mean.map_or(slope, |mean| (slope + tables.zeros[0][column]) * mean);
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
        if self.prepared.plan.divides_sums() {
            self.gather();
            self.mean_flux = sense::mean_flux(self.prepared.plan.sensor(), |group| self.group_flux[group]);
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
        let (normalised, mean) = (self.prepared.plan.divides_sums(), self.mean_flux);
        if !normalised {
            self.gather();
        }
        let Prepared { tables, columns, .. } = &self.prepared;
        self.flux
            .iter_mut()
            .zip(&columns.of_sites)
            .for_each(|(flux, &place)| *flux = self.group_flux.as_flattened()[place as usize]);
        let signal: &[f32] = bytemuck::cast_slice(&self.signal);
        for (slope, column) in
            self.slopes.iter_mut().zip(columns.of_slopes.iter().map(|&column| column as usize))
        {
            *slope = match normalised {
                false => signal[column],
                true if mean > 0.0 => signal[column] / mean - tables.zeros[0][column],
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
        self.has_bias &= verdict == Verdict::Discarded;
        self.sensed = 0;
        self.sensing.clear();
        self.awaits_verdict = false;
        self.product.clear();
    }

    fn state(&self) -> &LawState {
        &self.state
    }

    fn restore(&mut self, state: &LawState) {
        debug_assert!(!self.awaits_verdict);
        self.state.copy_from(state);
        self.has_bias = false;
    }

    fn set_inputs(&mut self, inputs: &LawInputs) {
        debug_assert!(!self.awaits_verdict);
        if self.inputs.closed && !inputs.closed {
            self.state.modal.interrupt();
            self.has_bias = false;
        }
        self.inputs.copy_from(inputs);
    }

    fn adopt(&mut self, staged: &mut Staged) {
        debug_assert!(!self.awaits_verdict);
        let StagedPlan { prepared, modal, open_loop } =
            staged.downcast_mut().expect("staged for this engine");
        std::mem::swap(&mut self.prepared, prepared);
        std::mem::swap(&mut self.modal, modal);
        if open_loop.is_some() {
            std::mem::swap(&mut self.open_loop, open_loop);
        }
        self.has_bias = false;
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
        let has_moved = !have_same_sites(plan, &self.last.plan);
        if has_moved {
            next.columns = Arc::new(Columns::of(plan));
            next.lines = plan.sensors.iter().map(GroupLines::of).collect();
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
        let is_new =
            plan.open_loop.as_ref().map(Arc::as_ptr) != self.last.plan.open_loop.as_ref().map(Arc::as_ptr);
        let open_loop = if is_new { OpenLoopWork::new(plan, self.simd) } else { None };
        Ok(Box::new(StagedPlan { prepared: next, modal, open_loop }))
    }

    fn modal_work_time(&self, plan: &Plan) -> Duration {
        modal_work_time(plan)
    }

    fn adopted(&mut self) {
        self.last = self.next.take().expect("a plan was staged");
    }
}
