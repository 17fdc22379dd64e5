//! The engine that keeps a kernel resident: it reads each frame where the camera put it, and writes
//! the command into mapped host memory. A frame costs no CUDA call, and the loop thread never makes one.

mod banks;
mod baseline;
mod card;
mod claim;
mod compile;
mod contents;
mod cublas;
mod cuda;
mod device;
mod doorbell;
mod driver_thread;
mod frames;
mod layout;
mod layout_check;
mod links;
mod memory;
mod modal;
mod nvrtc;
mod sensors;
mod tasks;
mod toolkit;
mod transfer;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use banks::{StagedPlan, Uploader};
pub use baseline::CublasBaseline;
pub use card::{Card, is_installed};
pub use claim::{Access, GpuClaim};
use cuda::Gpu;
use doorbell::{Doorbell, KernelPermit, ModalJob, Reply, Resident, Running};
use frames::Frames;
use layout::{EMPTY, KernelLayout};
use layout_check::Checks;
use links::{KernelSettings, StageTimes};
use memory::{KernelMemory, MappedArrays};
pub use nvrtc::Nvrtc;
use strehl_hw::{FrameRing, Watch};
#[cfg(test)]
pub use toolkit::Version;
pub use toolkit::set_package_folders;
pub use transfer::{Route, Transfer};

use super::cpu::{Simd, prefetch_all};
use super::law::Provisional;
use super::modal::ModalFilters;
use super::{
    Built, Description, Engine, Failure, LawInputs, LawState, Measurement, Sources, Staged, Stager, StepPart,
    Verdict, Wait,
};
use crate::config::GpuChoice;
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::pipeline::{BLOCK_ACTUATORS, Law, Plan};

#[derive(Clone, Copy, Debug)]
pub struct GpuOptions {
    pub card: GpuChoice,
    pub access: Access,
    /// The kernel exits by itself after one or two such intervals without a sign of the host.
    pub heartbeat: Duration,
    /// The most multiprocessors that the kernel may use.
    pub multiprocessors: usize,
}

impl GpuOptions {
    /// The default options, for the sole use of a card.
    pub fn on(card: impl Into<GpuChoice>) -> Self {
        Self {
            card: card.into(),
            access: Access::Sole,
            heartbeat: Duration::from_secs(1),
            multiprocessors: usize::MAX,
        }
    }
}

struct GpuEngine {
    memory: Running<KernelMemory>,
    detail: String,
    simd: Simd,
    /// This is false from when a launch is asked for until it is seen to succeed. Meanwhile the doorbell
    /// belongs to the driver's thread.
    is_launched: bool,
    /// The settings of the plan in force, and what the kernel was last given in their place: a gain of 1 and a leak of 0
    /// as a fade and an open loop had made them.
    settings: KernelSettings,
    written_law: Law,
    open_loop_delay_frames: Option<f64>,
    has_offloads: bool,
    sources: Sources,
    height: usize,
    filters: Option<Box<ModalFilters>>,
    /// Whether the kernel has made the modal law's bias from the present state.
    has_bias: bool,
    /// The slot and the rows of a frame that was rung without that bias, and so waits for `command`.
    held_frame: Option<(usize, usize)>,
    /// Why the bias could not be made beforehand. The next command fails with it at once.
    failure: Option<Failure>,
    host_polls_command: bool,
    slopes: usize,
    /// The host's copy of the kernel's state, to record and to relaunch from. Each verdict moves it on as it
    /// does the kernel's own, so that nobody waits for the kernel to send its state back.
    state: LawState,
    inputs: LawInputs,
    /// For each block of actuators, whether the mapped `sent` holds values there, or is empty.
    filled_blocks: Vec<bool>,
    bell: Doorbell,
}

/// Opens a card for a moment, to see that the driver allows it.
pub fn try_card(card: &Card) -> Result<()> {
    Gpu::open(card, Access::Shared).map(drop)
}

pub fn build(plan: &Plan, rings: &[FrameRing], options: GpuOptions) -> Result<Built> {
    let (engine, stager) = start(plan, rings, options)?;
    Ok((Box::new(engine), Box::new(stager)))
}

fn start(plan: &Plan, rings: &[FrameRing], options: GpuOptions) -> Result<(GpuEngine, GpuStager)> {
    let mut card = Card::find(options.card)?;
    card.multiprocessors = card.multiprocessors.min(options.multiprocessors);
    card.check()?;
    let gpu = Gpu::open(&card, options.access)?;
    let permit = KernelPermit::take()?;
    let layout = Arc::new(KernelLayout::new(plan, &card));
    let slot_bytes: Vec<_> = rings.iter().map(FrameRing::stride).collect();
    let [kernel] =
        gpu.load(compile_for(plan, &layout, &slot_bytes, &card, options.heartbeat)?, ["control_loop"])?;
    let resident = Resident::new(&gpu, permit, kernel, layout.grid())?;
    let memory = KernelMemory::new(&gpu, &card, plan, rings, layout.clone(), resident)?;
    let stager = GpuStager { uploader: Arc::downgrade(&memory.uploader), card: card.clone() };
    let StagedPlan { settings, filters } = lock(&memory.uploader).stage(plan)?;
    lock(&memory.uploader).adopted();
    let copied = if memory.frames.iter().any(Frames::are_copied) { ", frames copied" } else { "" };
    let mut engine = GpuEngine {
        settings,
        written_law: plan.law,
        open_loop_delay_frames: plan.open_loop.as_ref().map(|open_loop| open_loop.delay_frames),
        has_offloads: !plan.offloads.list.is_empty(),
        sources: Sources::default(),
        height: plan.height(),
        filters,
        has_bias: false,
        held_frame: None,
        failure: None,
        detail: format!("{card}, {:.0}% of the matrix on chip{copied}", 100.0 * layout.on_chip()),
        simd: Simd::best(),
        is_launched: false,
        memory: Running::new(memory)?,
        host_polls_command: layout.host_polls_command,
        slopes: plan.slopes(),
        state: LawState::of(plan),
        inputs: LawInputs::at(&plan.flat(), false),
        filled_blocks: vec![true; plan.actuators().div_ceil(BLOCK_ACTUATORS)],
        bell: Doorbell { step: 1, ..Doorbell::default() },
    };
    if let Some(filters) = &mut engine.filters {
        filters.take_over(&mut engine.state.modal);
    }
    let mut wait = Wait::at_most(Duration::from_secs(30));
    engine.launch(&mut wait)??;
    // One frame is computed and discarded, so that the first real one finds the kernel started and its caches
    // warm.
    engine.ring(0, plan.height());
    engine.command(&mut wait)?;
    engine.measurement(&mut wait)?;
    engine.settle(Verdict::Discarded);
    Ok((engine, stager))
}

fn compile_for(
    plan: &Plan,
    layout: &KernelLayout,
    slot_bytes: &[usize],
    card: &Card,
    heartbeat: Duration,
) -> Result<Vec<u8>> {
    let constants = [layout.constants(plan), vec![Resident::constant(heartbeat)]].concat();
    let sensors = sensors::namespaces(plan, layout, slot_bytes);
    compile::compile_with_sensors("control_loop.cu", &constants, &sensors, &checks_for(plan, layout), card)
}

fn checks_for(plan: &Plan, layout: &KernelLayout) -> Checks {
    let mut checks = Checks::default();
    doorbell::check(&mut checks);
    links::check(&mut checks);
    tasks::check(&mut checks);
    contents::check(&mut checks, plan, layout);
    checks
}

impl GpuEngine {
    /// Starts a kernel from the last settled state, on the current step. The inner error is the driver's.
    fn launch(&mut self, wait: &mut Wait) -> Result<Result<()>, Failure> {
        self.is_launched = false;
        self.memory.frames.iter_mut().for_each(Frames::mark_fresh);
        let launcher = self.memory.launcher.clone();
        let launched = self.memory.driver.call(wait, move || lock(&launcher).launch())?;
        if launched.is_ok() {
            self.is_launched = true;
            self.write_reloads(Doorbell::RELOAD_SETTINGS | Doorbell::RELOAD_BASE | Doorbell::RELOAD_STATE);
            self.empty_command();
            self.write_sources();
            self.ring_bell();
        }
        Ok(launched)
    }

    fn relaunch(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.launch(wait)?.map_err(|_| Failure::Dead)
    }

    fn ring_bell(&self) {
        if self.is_launched {
            self.memory.resident.ring(self.bell);
        }
    }

    /// Waits for an answer to this step. A kernel that has exited for lack of a heartbeat is started again.
    fn await_reply(&mut self, reply: Reply, wait: &mut Wait) -> Result<(), Failure> {
        loop {
            let (KernelMemory { resident, mapped, .. }, step) = (&mut *self.memory, self.bell.step);
            let unseen = if self.host_polls_command && matches!(reply, Reply::Done) {
                mapped.command.atomics()
            } else {
                &[]
            };
            let is_whole = || {
                prefetch_all(unseen);
                unseen.iter().fold(true, |whole, word| whole & (word.load(Relaxed) != EMPTY))
            };
            let mut answered = false;
            wait.until(|| {
                answered = resident.read(reply) == step && is_whole();
                answered || resident.read(Reply::Exited) != 0
            })?;
            if answered {
                return Ok(());
            }
            self.relaunch(wait)?;
        }
    }

    fn empty_command(&mut self) {
        if self.host_polls_command {
            self.memory.mapped.command.atomics().iter().for_each(|word| word.store(EMPTY, Relaxed));
        }
    }

    /// What the next step makes of a mirror's gain and leak.
    fn next_law(&self, law: Law) -> Law {
        self.state.modal.faded(law).when(self.inputs.closed)
    }

    fn write_sources(&self) {
        if self.is_launched {
            self.memory.resident.set_sources(self.sources);
        }
    }

    /// Writes the data that `reloads` names to where the kernel reads it. The next doorbell tells the kernel
    /// to load it.
    fn write_reloads(&mut self, mut reloads: u64) {
        let (law, mut next) = (self.next_law(Law { gain: 1.0, leak: 0.0 }), self.settings);
        if std::mem::replace(&mut self.written_law, law) != law {
            reloads |= Doorbell::RELOAD_SETTINGS;
        }

        if reloads & Doorbell::RELOAD_SETTINGS != 0 {
            for (gain, leak) in next.gain.iter_mut().zip(&mut next.leak) {
                Law { gain: *gain, leak: *leak } = self.next_law(Law { gain: *gain, leak: *leak });
            }
            self.memory.mapped.settings.get_mut()[0] = next;
        }
        let MappedArrays { base, push, integrator, sent, .. } = &mut self.memory.mapped;
        if reloads & Doorbell::RELOAD_BASE != 0 {
            base.get_mut().copy_from_slice(&self.inputs.base);
            if self.has_offloads {
                push.get_mut().copy_from_slice(&self.inputs.push);
            }
        }
        if reloads & Doorbell::RELOAD_STATE != 0 {
            integrator.get_mut().copy_from_slice(&self.state.integrator);
            sent.get_mut().copy_from_slice(&self.state.sent);
            self.filled_blocks.fill(true);
        }
        self.bell.reloads |= reloads;
    }

    /// Moves on to the next step and rings at once, so that the kernel loads the changes while it has nothing
    /// else to do.
    fn next_step(&mut self, reloads: u64, job: ModalJob) {
        self.write_reloads(reloads);
        self.bell = self.bell.next();
        self.write_job(job);
        self.ring_bell();
    }
}

impl Engine for GpuEngine {
    fn describe(&self) -> Description {
        Description { kind: "gpu".into(), detail: self.detail.clone(), on_host_thread: false }
    }

    fn prepare(&mut self, patience: Duration) {
        if self.lacks_bias() && self.failure.is_none() {
            self.failure = self.make_bias(&mut Wait::at_most(patience)).err();
        }
    }

    fn lose_frames(&mut self, frames: u64) {
        if let Some(filters) = self.filters.as_mut().filter(|_| self.inputs.closed) {
            filters.lose_frames(&mut self.state.modal, frames);
        }
        self.state.remember(frames);
        self.has_bias = false;
    }

    fn set_sources(&mut self, sources: Sources) {
        self.sources = sources;
        self.write_sources();
    }

    fn ring(&mut self, mut slot: usize, rows: usize) {
        if self.lacks_bias() {
            self.held_frame = Some((slot, rows));
            return;
        }

        let frames = &mut self.memory.frames;

        if frames.iter().any(Frames::are_copied) {
            if rows < self.height {
                return;
            }
            slot = frames[0].present(slot);
            for (frames, slot) in frames.iter_mut().zip(&mut self.sources.slots).skip(1) {
                *slot = frames.present((*slot).into()) as u8;
            }
            self.write_sources();
        }
        self.bell = Doorbell { slot, rows, ..self.bell };
        self.ring_bell();
    }

    fn has_answer(&self, part: StepPart) -> bool {
        let (resident, step) = (&self.memory.resident, self.bell.step);
        // A kernel that must be launched again gives no answer until it is asked for one.
        let is_ready = match part {
            StepPart::Command => {
                resident.read(Reply::Done) == step
                    || !self.is_launched
                    || self.held_frame.is_some()
                    || self.memory.frames.iter().any(Frames::are_stale)
            }
            StepPart::Measurement => resident.read(Reply::Reported) == step,
            StepPart::State => self.bell.job == ModalJob::None || resident.read(Reply::JobDone) == step,
        };
        is_ready || resident.read(Reply::Exited) != 0
    }

    fn watch(&self) -> Option<Watch> {
        Some(self.memory.resident.watch())
    }

    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure> {
        self.failure.map_or(Ok(()), Err)?;
        if !self.is_launched || self.memory.frames.iter().any(Frames::are_stale) {
            self.relaunch(wait)?;
        }
        if let Some((slot, rows)) = self.held_frame.take() {
            self.make_bias(wait)?;
            self.ring(slot, rows);
        }
        self.await_reply(Reply::Done, wait)?;
        Ok(self.memory.mapped.command.get())
    }

    fn measurement(&mut self, wait: &mut Wait) -> Result<Measurement<'_>, Failure> {
        self.await_reply(Reply::Reported, wait)?;
        let MappedArrays { measured, times, .. } = &self.memory.mapped;
        let (slopes, flux) = measured.get().split_at(self.slopes);
        // A last block of rows that completes no site leaves an earlier time for the slopes.
        let StageTimes { rung, sensed, summed, done } = times.get()[0];
        let stages_ns = [(rung, sensed), (sensed, summed), (summed, done)]
            .map(|(start, end)| end.saturating_sub(start.max(rung)) as u32);
        Ok(Measurement { slopes, flux, stages_ns })
    }

    fn settle(&mut self, verdict: Verdict) {
        let MappedArrays { next_integrator, command, sent, .. } = &mut self.memory.mapped;
        let step = Provisional { integrator: next_integrator.get(), command: command.get() };
        // The kernel keeps its own command wherever `sent` is empty, so only the altered blocks are written.
        let (sent, filled) = (sent.get_mut(), &mut self.filled_blocks);
        let write_block = |block: usize, altered: Option<&[f32]>| {
            let span = block * BLOCK_ACTUATORS..sent.len().min((block + 1) * BLOCK_ACTUATORS);
            match (altered, std::mem::replace(&mut filled[block], altered.is_some())) {
                (Some(altered), _) => sent[span].copy_from_slice(altered),
                (None, true) => sent[span].fill(f32::from_bits(EMPTY)),
                (None, false) => {}
            }
        };
        let is_sound = self.simd.run(
            #[inline(always)]
            || self.state.settle(verdict, step, &self.inputs.base, write_block),
        );
        self.empty_command();
        // Every block has computed this step, and so has seen the reloads that came before it.
        self.bell = Doorbell { verdict: Doorbell::code(verdict), reloads: 0, ..self.bell };
        let follows_by_itself = is_sound && !matches!(verdict, Verdict::Replaced(_));
        let job = if verdict == Verdict::Discarded { ModalJob::None } else { self.end_step() };
        self.next_step(if follows_by_itself { 0 } else { Doorbell::RELOAD_STATE }, job);
    }

    fn await_state(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        if self.bell.job == ModalJob::None {
            return Ok(());
        }
        self.finish_advance(wait).inspect_err(|_| self.state.modal.interrupt())
    }

    fn state(&self) -> &LawState {
        &self.state
    }

    fn restore(&mut self, state: &LawState) {
        self.state.copy_from(state);
        self.has_bias = false;
        self.next_step(Doorbell::RELOAD_STATE, ModalJob::None);
    }

    fn set_inputs(&mut self, inputs: &LawInputs) {
        if self.inputs.closed && !inputs.closed {
            self.state.modal.interrupt();
            self.has_bias = false;
        }
        self.inputs.copy_from(inputs);
        self.next_step(Doorbell::RELOAD_BASE, ModalJob::None);
    }

    fn adopt(&mut self, staged: &mut Staged) {
        let StagedPlan { settings, filters } = staged.downcast_mut().expect("staged for this engine");
        let of_law = |KernelSettings { swaps, modal, .. }: KernelSettings| {
            (swaps.basis, swaps.filters, modal.modes, modal.control_leak)
        };
        self.has_bias &= of_law(self.settings) == of_law(*settings);
        self.settings = *settings;
        std::mem::swap(&mut self.filters, filters);
        match (&mut self.filters, filters) {
            (Some(new), _) => new.take_over(&mut self.state.modal),
            (None, Some(_)) => self.state.modal.interrupt(),
            (None, None) => {}
        }
        self.next_step(Doorbell::RELOAD_SETTINGS, ModalJob::None);
    }

    fn keep_alive(&mut self) {
        self.memory.resident.beat();
    }

    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.bell = Doorbell { step: self.bell.next().step, ..Doorbell::default() };
        self.held_frame = None;
        self.failure = None;
        self.relaunch(wait)
    }
}

struct GpuStager {
    uploader: Weak<Mutex<Uploader>>,
    card: Card,
}

impl GpuStager {
    fn with<R>(&self, work: impl FnOnce(&mut Uploader) -> Result<R>) -> Result<R> {
        let uploader = self.uploader.upgrade().ok_or_else(|| Error::new("the engine has stopped"))?;
        work(&mut lock(&uploader))
    }
}

impl Stager for GpuStager {
    fn stage(&mut self, plan: &Plan) -> Result<Staged> {
        Ok(Box::new(self.with(|uploader| uploader.stage(plan))?))
    }

    fn modal_work_time(&self, plan: &Plan) -> Duration {
        modal::work_time(plan, &self.card)
    }

    fn adopted(&mut self) {
        _ = self.with(|uploader| {
            uploader.adopted();
            Ok(())
        });
    }
}

#[cfg(test)]
mod tests;

#[cfg(test)]
pub fn wait_until_idle(ordinal: usize) {
    cudarc::driver::CudaContext::new(ordinal).and_then(|context| context.synchronize()).unwrap();
}
