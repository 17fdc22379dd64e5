//! Everything that the resident kernel can touch, made before it is launched.

use std::sync::{Arc, Mutex};

use strehl_hw::FrameRing;

use super::banks::{Banks, Uploader};
use super::card::Card;
use super::contents::Sizes;
use super::cuda::{Buffer, Gpu, Mapped};
use super::doorbell::Resident;
use super::frames::{FrameAddress, Frames};
use super::layout::KernelLayout;
use super::layout_check::DevicePointer;
use super::links::{KernelSettings, LawLinks, Links, ModalLinks, StageTimes};
use crate::config::MOST_PARTS;
use crate::engine::ModalState;
use crate::error::{Result, ensure};
use crate::pipeline::Plan;

pub struct KernelMemory {
    pub resident: Arc<Resident>,
    /// Only the driver's thread locks the launcher.
    pub launcher: Arc<Mutex<Launcher>>,
    /// Each camera's frames.
    pub frames: Vec<Frames>,
    pub mapped: MappedArrays,
    /// The engine owns the uploader, so that its memory is freed only after the kernel has stopped.
    pub uploader: Arc<Mutex<Uploader>>,
}

/// The host memory that [`Links`] points to.
pub struct MappedArrays {
    pub settings: Mapped<KernelSettings>,
    pub base: Mapped<f32>,
    pub push: Mapped<f32>,
    pub integrator: Mapped<f32>,
    pub sent: Mapped<f32>,
    pub next_integrator: Mapped<f32>,
    pub command: Mapped<f32>,
    pub measured: Mapped<f32>,
    pub times: Mapped<StageTimes>,
    pub modal_memory: Mapped<f32>,
    pub amounts: Mapped<f32>,
    pub overflowed: Mapped<u32>,
}

impl AsRef<Resident> for KernelMemory {
    fn as_ref(&self) -> &Resident {
        &self.resident
    }
}

impl KernelMemory {
    pub fn new(
        gpu: &Gpu,
        card: &Card,
        plan: &Plan,
        rings: &[FrameRing],
        layout: Arc<KernelLayout>,
        resident: Resident,
    ) -> Result<Self> {
        let (actuators, sites) = (plan.actuators(), plan.sites());
        let stages_bytes = if layout.stage_is_shared { 0 } else { 4 * layout.stage_words * layout.workers };
        let empty_exchange = layout.empty_exchange(plan);
        let (exchange, stages) = (resident.stream.filled(&empty_exchange)?, gpu.allocate(stages_bytes)?);
        let modal_workspace = resident.stream.filled(&vec![0u8; Sizes::of(plan, &layout).modal_workspace])?;
        let (frames, frame_addresses) =
            rings.iter().map(|ring| Frames::new(gpu, ring)).collect::<Result<_>>()?;
        let mapped = MappedArrays {
            settings: gpu.map(1)?,
            base: gpu.map(actuators)?,
            push: gpu.map(actuators)?,
            integrator: gpu.map(actuators)?,
            sent: gpu.map(actuators)?,
            next_integrator: gpu.map(actuators)?,
            command: gpu.map(actuators)?,
            measured: gpu.map(plan.slopes() + sites)?,
            times: gpu.map(1)?,
            modal_memory: gpu.map(ModalState::ROWS * plan.most_modes())?,
            amounts: gpu.map(actuators)?,
            overflowed: gpu.map(1)?,
        };
        let banks = Arc::new(Banks::new(gpu, card, plan, &layout)?);
        let (host, device) = resident.signals();
        let links = Links {
            host,
            // Each launch sets the address of the frames.
            frames: [DevicePointer::new(0).read_only(); MOST_PARTS],
            settings: mapped.settings.pointer().read_only(),
            law: LawLinks {
                base: mapped.base.pointer().read_only(),
                push: mapped.push.pointer().read_only(),
                integrator: mapped.integrator.pointer().read_only(),
                sent: mapped.sent.pointer().read_only(),
                next_integrator: mapped.next_integrator.pointer(),
            },
            command: mapped.command.pointer(),
            measured: mapped.measured.pointer(),
            times: mapped.times.pointer(),
            device,
            exchange: exchange.pointer(),
            stages: stages.pointer(),
            table_banks: banks.tables.pointers(),
            site_banks: banks.sites.pointers(),
            matrix_banks: banks.matrix.pointers(),
            modal: ModalLinks {
                memory: mapped.modal_memory.pointer(),
                amounts: mapped.amounts.pointer(),
                overflowed: mapped.overflowed.pointer(),
                workspace: modal_workspace.pointer(),
                basis_banks: banks.basis.pointers(),
                filter_banks: banks.filters.pointers(),
            },
        };

        let uploader = Arc::new(Mutex::new(Uploader::new(gpu, banks.clone(), layout)?));
        let resident = Arc::new(resident);
        let launcher = Arc::new(Mutex::new(Launcher {
            resident: resident.clone(),
            frame_addresses,
            links,
            exchange,
            empty_exchange,
            _linked: ([stages, modal_workspace], banks),
        }));
        Ok(Self { resident, launcher, frames, mapped, uploader })
    }
}

/// What it takes to start the kernel, with the memory that only the kernel uses.
pub struct Launcher {
    resident: Arc<Resident>,
    frame_addresses: Vec<FrameAddress>,
    links: Links,
    exchange: Buffer,
    empty_exchange: Vec<u32>,
    /// The rest of the device memory that `links` points to.
    _linked: ([Buffer; 2], Arc<Banks>),
}

impl Launcher {
    /// Stops the kernel if one is running, and starts another, which waits for the doorbell. This can
    /// block for any length of time.
    pub fn launch(&mut self) -> Result<()> {
        ensure!(self.resident.stop(), "the kernel does not stop");
        for (frames, address) in self.links.frames.iter_mut().zip(&mut self.frame_addresses) {
            *frames = DevicePointer::new(address.renew()?).read_only();
        }
        self.resident.stream.upload(&self.exchange, 0, &self.empty_exchange)?;
        self.resident.launch(&self.links)
    }
}
