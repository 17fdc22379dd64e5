//! The engine that keeps a kernel resident: it reads each frame where the camera put it, and writes
//! the command into mapped host memory. A frame costs no CUDA call, and the loop thread never makes one.

mod banks;
mod baseline;
mod card;
mod claim;
mod compile;
mod cublas;
mod cuda;
mod device;
mod doorbell;
mod driver_thread;
mod ferry;
mod frames;
mod layout;
mod memory;
mod nvrtc;
mod tasks;
mod toolkit;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use banks::{Selection, Uploader};
pub use baseline::Baseline;
pub use card::{Card, is_installed};
pub use claim::{Access, GpuClaim};
use cuda::Gpu;
use doorbell::{Answer, Bell, Resident, Running, Tenancy};
pub use ferry::{Ferry, Route};
use layout::{EMPTY, Layout};
use memory::Memory;
pub use nvrtc::Nvrtc;
use strehl_hw::FrameRing;
#[cfg(test)]
pub use toolkit::Version;
pub use toolkit::set_package_folders;

use super::{Built, Description, Engine, Failure, Outcome, Staged, Stager, State, Wait};
use crate::config::GpuChoice;
use crate::error::{Error, Result};
use crate::lock::lock;
use crate::pipeline::Plan;

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub card: GpuChoice,
    pub access: Access,
    /// The kernel exits by itself after one or two of these without a sign of the host.
    pub heartbeat: Duration,
    /// Uses no more multiprocessors than this.
    pub multiprocessors: usize,
}

impl Options {
    /// For the sole use of a card.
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
    memory: Running<Memory>,
    detail: String,
    /// False from when a launch is asked for until it is seen to succeed. Meanwhile the doorbell
    /// belongs to the driver's thread.
    is_launched: bool,
    selection: Selection,
    self_evident: bool,
    slopes: usize,
    closed: bool,
    bell: Bell,
}

/// Opens a card for a moment, to see that the driver allows it.
pub fn try_card(card: &Card) -> Result<()> {
    Gpu::open(card, Access::Shared).map(drop)
}

pub fn build(plan: &Plan, ring: &FrameRing, options: Options) -> Result<Built> {
    let (engine, stager) = start(plan, ring, options)?;
    Ok((Box::new(engine), Box::new(stager)))
}

fn start(plan: &Plan, ring: &FrameRing, options: Options) -> Result<(GpuEngine, GpuStager)> {
    let mut card = Card::find(options.card)?;
    card.multiprocessors = card.multiprocessors.min(options.multiprocessors);
    card.check()?;
    let gpu = Gpu::open(&card, options.access)?;
    let tenancy = Tenancy::take()?;
    let layout = Arc::new(Layout::new(plan, &card));
    let [kernel] =
        gpu.load(compile_for(plan, &layout, ring.stride(), &card, options.heartbeat)?, ["control_loop"])?;
    let resident = Resident::new(&gpu, tenancy, kernel, layout.grid())?;
    let memory = Memory::new(&gpu, &card, plan, ring, layout.clone(), resident)?;
    let stager = GpuStager(Arc::downgrade(&memory.uploader));
    let copied = if memory.frames.are_copied() { ", frames copied" } else { "" };
    let mut engine = GpuEngine {
        selection: stager.with(|uploader| Ok(uploader.selection()))?,
        detail: format!("{card}, {:.0}% of the matrix on chip{copied}", 100.0 * layout.on_chip()),
        is_launched: false,
        memory: Running::new(memory)?,
        self_evident: layout.self_evident,
        slopes: plan.slopes(),
        closed: false,
        bell: Bell::default(),
    };
    engine.replace(&State::at(&plan.limits.flat, false));
    let mut wait = Wait::at_most(Duration::from_secs(30));
    engine.launch(&mut wait)??;
    // One frame for nothing: the first real one then finds the kernel started and its caches warm.
    engine.ring(0, ring.format().height);
    engine.command(&mut wait)?;
    engine.outcome(&mut wait)?;
    engine.discard();
    Ok((engine, stager))
}

fn compile_for(
    plan: &Plan,
    layout: &Layout,
    slot_bytes: usize,
    card: &Card,
    heartbeat: Duration,
) -> Result<Vec<u8>> {
    let constants = [layout.constants(plan, slot_bytes), vec![Resident::constant(heartbeat)]].concat();
    compile::compile("control_loop.cu", &constants, card)
}

impl GpuEngine {
    /// Starts a kernel on the committed state, and on the step in hand. The inner error is the driver's.
    fn launch(&mut self, wait: &mut Wait) -> Result<Result<()>, Failure> {
        self.is_launched = false;
        self.memory.frames.mark_fresh();
        let launcher = self.memory.launcher.clone();
        let launched = self.memory.driver.call(wait, move || lock(&launcher).launch())?;
        if launched.is_ok() {
            self.is_launched = true;
            self.bell.replaces = true;
            self.empty_command();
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

    /// Waits for an answer to this step. A kernel that has given the host up is started again.
    fn await_answer(&mut self, answer: Answer, wait: &mut Wait) -> Result<(), Failure> {
        loop {
            let (Memory { resident, command, .. }, step) = (&mut *self.memory, self.bell.step);
            let unseen =
                if self.self_evident && matches!(answer, Answer::Done) { command.atomics() } else { &[] };
            let is_whole = || unseen.iter().fold(true, |whole, word| whole & (word.load(Relaxed) != EMPTY));
            let mut answered = false;
            wait.until(|| {
                answered = resident.read(answer) == step && is_whole();
                answered || resident.read(Answer::Exited) != 0
            })?;
            if answered {
                return Ok(());
            }
            self.relaunch(wait)?;
        }
    }

    fn empty_command(&mut self) {
        if self.self_evident {
            self.memory.command.atomics().iter().for_each(|word| word.store(EMPTY, Relaxed));
        }
    }

    /// Gives the verdict at once, so that the kernel settles it while it has nothing else to do.
    fn next_step(&mut self, replaces: bool) {
        if replaces {
            let (Selection { law, tables, matrix }, closed) = (self.selection, self.closed);
            let law = law.when(closed);
            let words = [law.threshold.to_bits(), law.gain.to_bits(), law.leak.to_bits(), tables, matrix];
            self.memory.settings.get_mut().copy_from_slice(&words);
        }
        self.empty_command();
        self.bell = Bell { step: self.bell.step + 1, rows: 0, slot: 0, replaces, ..self.bell };
        self.ring_bell();
    }
}

impl Engine for GpuEngine {
    fn describe(&self) -> Description {
        Description { kind: "gpu".into(), detail: self.detail.clone(), on_host_thread: false }
    }

    fn ring(&mut self, slot: usize, rows: usize) {
        let Some(slot) = self.memory.frames.present(slot, rows) else { return };
        self.bell = Bell { slot, rows, ..self.bell };
        self.ring_bell();
    }

    fn command(&mut self, wait: &mut Wait) -> Result<&[f32], Failure> {
        if !self.is_launched || self.memory.frames.are_stale() {
            self.relaunch(wait)?;
        }
        self.await_answer(Answer::Done, wait)?;
        Ok(self.memory.command.get())
    }

    fn outcome(&mut self, wait: &mut Wait) -> Result<Outcome<'_>, Failure> {
        self.await_answer(Answer::Reported, wait)?;
        let Memory { command, outcome, stamps, .. } = &*self.memory;
        let (integrator, sensed) = outcome.get().split_at(command.get().len());
        let (slopes, flux) = sensed.split_at(self.slopes);
        // A last block of rows that completes no site leaves an earlier stamp for the slopes.
        let (stamps, rung) = (stamps.get(), stamps.get()[0]);
        let stages_ns =
            std::array::from_fn(|stage| stamps[stage + 1].saturating_sub(stamps[stage].max(rung)) as u32);
        Ok(Outcome { integrator, slopes, flux, stages_ns })
    }

    fn commit(&mut self) {
        let Memory { state, command, outcome, .. } = &mut *self.memory;
        let (state, actuators) = (state.get_mut(), command.get().len());
        state[..actuators].copy_from_slice(&outcome.get()[..actuators]);
        state[2 * actuators..].copy_from_slice(command.get());
        self.next_step(false);
    }

    fn discard(&mut self) {
        self.next_step(true);
    }

    fn replace(&mut self, state: &State) {
        let parts = self.memory.state.get_mut().chunks_mut(state.sent.len());
        parts
            .zip([&state.integrator, &state.base, &state.sent])
            .for_each(|(to, from)| to.copy_from_slice(from));
        self.closed = state.closed;
        self.next_step(true);
    }

    fn adopt(&mut self, staged: &mut Staged) {
        self.selection = *staged.downcast_ref().expect("staged for this engine");
        self.next_step(true);
    }

    fn keep_alive(&mut self) {
        self.memory.resident.beat();
    }

    fn hang(&mut self) {
        self.bell.mutes = true;
    }

    fn revive(&mut self, wait: &mut Wait) -> Result<(), Failure> {
        self.bell = Bell { step: self.bell.step + 1, ..Bell::default() };
        self.relaunch(wait)
    }
}

struct GpuStager(Weak<Mutex<Uploader>>);

impl GpuStager {
    fn with<R>(&self, work: impl FnOnce(&mut Uploader) -> Result<R>) -> Result<R> {
        let uploader = self.0.upgrade().ok_or_else(|| Error::new("the engine has stopped"))?;
        work(&mut lock(&uploader))
    }
}

impl Stager for GpuStager {
    fn stage(&mut self, plan: &Plan) -> Result<Staged> {
        self.with(|uploader| uploader.stage(plan))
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
