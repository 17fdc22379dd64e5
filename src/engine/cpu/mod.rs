//! The engine that needs no GPU.

mod reconstruct;
mod sense;
mod simd;
mod workers;

use std::sync::Arc;

use reconstruct::{Panel, Product};
use simd::Lanes;
pub use simd::Simd;
use strehl_hw::{FrameRing, clock};
use workers::{Board, Workers};

use super::filter::Law;
use super::limit::{absorb, limit};
use super::tables::{LANES, Tables};
use super::{Built, Description, Engine, Failure, Outcome, Staged, Stager, State, Wait};
use crate::config::SensorKind;
use crate::error::Result;
use crate::pipeline::Plan;

/// Sites sensed before the workers are told: a block of columns, so they can start on it.
const SITES_AT_ONCE: usize = 256;

#[derive(Clone)]
struct Prepared {
    plan: Plan,
    tables: Arc<Tables>,
    /// The whole matrix, unless the workers have it.
    panel: Option<Arc<Panel>>,
}

pub struct CpuEngine {
    simd: Simd,
    ring: FrameRing,
    prepared: Prepared,
    product: Product,
    workers: Option<Workers>,
    state: State,
    /// Ranks sensed in this step.
    sensed: usize,
    mean_flux: f32,
    signal: Vec<Lanes>,
    slopes: Vec<f32>,
    flux: Vec<f32>,
    totals: Vec<f32>,
    command: Vec<f32>,
    integrator: Vec<f32>,
    stamps_ns: [u64; 4],
    hung: bool,
}

/// `workers` has an entry for each thread that shares the product: its core, if it is to be pinned.
pub fn build(plan: &Plan, ring: &FrameRing, simd: Simd, workers: &[Option<usize>]) -> Result<Built> {
    let engine = CpuEngine::new(plan, ring, simd, workers)?;
    let stager = CpuStager {
        last: engine.prepared.clone(),
        next: None,
        board: engine.workers.as_ref().map(Workers::board),
    };
    Ok((Box::new(engine), Box::new(stager)))
}

impl CpuEngine {
    fn new(plan: &Plan, ring: &FrameRing, simd: Simd, workers: &[Option<usize>]) -> Result<Self> {
        let workers = (!workers.is_empty()).then(|| Workers::start(plan, simd, workers)).transpose()?;
        let panel =
            workers.is_none().then(|| Panel::new(plan, 0..plan.actuators()).map(Arc::new)).transpose()?;
        let per_actuator = || vec![0.0; plan.actuators()];
        Ok(Self {
            simd,
            ring: ring.clone(),
            product: Product::new(simd, if panel.is_some() { plan.actuators() } else { 0 }),
            prepared: Prepared { plan: plan.clone(), tables: Arc::new(Tables::new(plan)), panel },
            workers,
            state: State::at(&plan.limits.flat, false),
            sensed: 0,
            mean_flux: 1.0,
            signal: vec![[0.0; LANES]; reconstruct::groups(plan)],
            slopes: vec![0.0; plan.slopes()],
            flux: vec![0.0; plan.geometry.site_count()],
            totals: per_actuator(),
            command: per_actuator(),
            integrator: per_actuator(),
            stamps_ns: [0; 4],
            hung: false,
        })
    }

    fn is_pyramid(&self) -> bool {
        self.prepared.plan.geometry.kind() == SensorKind::Pyramid
    }

    /// Groups of columns that are complete.
    fn groups_ready(&self) -> usize {
        if self.sensed == self.flux.len() { self.signal.len() } else { 2 * self.sensed / LANES }
    }

    fn post(&mut self) {
        let ready = self.groups_ready();
        if let Some(workers) = &mut self.workers {
            workers.post(self.signal.as_flattened(), ready);
        }
    }

    fn multiply(&mut self) {
        self.stamps_ns[1] = clock::now_ns();
        if let Some(panel) = &self.prepared.panel {
            self.product.advance(panel, &self.signal, self.groups_ready());
        }
    }

    #[inline(always)]
    fn drive(&mut self) {
        let (tables, state, n) = (&*self.prepared.tables, &self.state, self.command.len());
        let (law, pyramid, mean) =
            (Law::from(&self.prepared.plan).when(state.closed), self.is_pyramid(), self.mean_flux);
        let errors = &mut self.totals[..n];
        for ((error, weight), bias) in errors.iter_mut().zip(&tables.weight).zip(&tables.bias) {
            *error *= weight;
            if pyramid {
                *error = if mean > 0.0 { *error / mean - bias } else { 0.0 };
            }
        }
        let (before, base, last) = (&state.integrator[..n], &state.base[..n], &state.sent[..n]);
        let (min, max, slew) = (&tables.min[..n], &tables.max[..n], &tables.slew[..n]);
        let (command, integrator) = (&mut self.command[..n], &mut self.integrator[..n]);
        for i in 0..n {
            let free = law.integrate(before[i], errors[i]);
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

    fn ring(&mut self, slot: usize, rows: usize) {
        self.stamps_ns[0] = clock::now_ns();
        let ready = self.prepared.plan.geometry.sites_ready(rows);
        while self.sensed < ready {
            let ranks = self.sensed..ready.min((self.sensed + 1).next_multiple_of(SITES_AT_ONCE));
            self.sensed = ranks.end;
            let (Prepared { plan, tables, .. }, frame) = (&self.prepared, self.ring.pixels(slot));
            let out = sense::Measurements { signal: self.signal.as_flattened_mut(), flux: &mut self.flux };
            self.simd.run(
                #[inline(always)]
                || sense::measure(plan, &tables.zero, frame, ranks, out),
            );
            self.post();
        }
        if self.is_pyramid() && rows == self.ring.format().height {
            self.mean_flux = sense::mean_flux(&self.prepared.plan.geometry.order, &self.flux);
        }
        self.multiply();
    }

    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure> {
        if self.hung {
            wait.until(|| false)?;
        }
        match &mut self.workers {
            Some(workers) => {
                // The sensing was work, not a stall.
                wait.now_ns = self.stamps_ns[1];
                workers.collect(&mut self.totals, wait)?;
            }
            None => self.product.finish(&mut self.totals),
        }
        self.stamps_ns[2] = clock::now_ns();
        self.simd.run(
            #[inline(always)]
            || self.drive(),
        );
        self.stamps_ns[3] = clock::now_ns();
        Ok(&self.command)
    }

    fn outcome(&mut self, _: &mut Wait) -> Result<Outcome<'_>, Failure> {
        let (pyramid, mean, Prepared { plan, tables, .. }) =
            (self.is_pyramid(), self.mean_flux, &self.prepared);
        for ((slope, &signal), zero) in
            plan.geometry.column_slopes().zip(self.signal.as_flattened()).zip(&tables.zero)
        {
            self.slopes[slope] = match pyramid {
                false => signal,
                true if mean > 0.0 => signal / mean - zero,
                true => 0.0,
            };
        }
        let stages_ns =
            std::array::from_fn(|stage| (self.stamps_ns[stage + 1] - self.stamps_ns[stage]) as u32);
        Ok(Outcome { integrator: &self.integrator, slopes: &self.slopes, flux: &self.flux, stages_ns })
    }

    fn commit(&mut self) {
        self.state.integrator.copy_from_slice(&self.integrator);
        self.state.sent.copy_from_slice(&self.command);
        self.discard();
    }

    fn discard(&mut self) {
        self.sensed = 0;
        self.product.clear();
    }

    fn replace(&mut self, state: &State) {
        self.state.copy_from(state);
        self.discard();
    }

    fn adopt(&mut self, staged: &mut Staged) {
        let (prepared, restaged): &mut (Prepared, bool) =
            staged.downcast_mut().expect("staged for this engine");
        std::mem::swap(&mut self.prepared, prepared);
        if let Some(workers) = self.workers.as_mut().filter(|_| *restaged) {
            workers.swap();
        }
    }

    fn hang(&mut self) {
        self.hung = true;
    }

    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.hung = false;
        if let Some(workers) = self.workers.as_mut().filter(|workers| workers.are_busy()) {
            workers.post(self.signal.as_flattened(), self.signal.len());
            workers.collect(&mut self.totals, wait)?;
        }
        self.discard();
        Ok(())
    }

    fn ring_slopes(&mut self, slopes: &[f32], flux: &[f32]) -> bool {
        self.stamps_ns[0] = clock::now_ns();
        let (pyramid, Prepared { plan, tables, .. }) = (self.is_pyramid(), &self.prepared);
        self.flux.copy_from_slice(flux);
        self.mean_flux = sense::mean_flux(&plan.geometry.order, flux);
        for ((slope, signal), zero) in
            plan.geometry.column_slopes().zip(self.signal.as_flattened_mut()).zip(&tables.zero)
        {
            *signal = if pyramid { (slopes[slope] + zero) * self.mean_flux } else { slopes[slope] };
        }
        self.sensed = flux.len();
        self.post();
        self.multiply();
        true
    }
}

struct CpuStager {
    last: Prepared,
    next: Option<Prepared>,
    board: Option<Arc<Board>>,
}

impl Stager for CpuStager {
    fn stage(&mut self, plan: &Plan) -> Result<Staged> {
        let mut next = Prepared { plan: plan.clone(), ..self.last.clone() };
        if !Tables::same(plan, &self.last.plan) {
            next.tables = Arc::new(Tables::new(plan));
        }
        let restaged = !Arc::ptr_eq(&plan.matrix, &self.last.plan.matrix);
        match &self.board {
            Some(board) if restaged => board.stage(plan)?,
            None if restaged => next.panel = Some(Arc::new(Panel::new(plan, 0..plan.actuators())?)),
            _ => {}
        }
        self.next = Some(next.clone());
        Ok(Box::new((next, restaged)))
    }

    fn adopted(&mut self) {
        self.last = self.next.take().expect("a plan was staged");
    }
}
