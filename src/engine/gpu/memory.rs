//! Everything that the resident kernel can touch, made before it is launched.

use std::sync::{Arc, Mutex};

use strehl_hw::FrameRing;

use super::banks::{self, Banks, Uploader};
use super::card::Card;
use super::cuda::{Buffer, Gpu, Mapped};
use super::doorbell::Resident;
use super::frames::{FrameAddress, Frames};
use super::layout::Layout;
use crate::error::{Result, ensure};
use crate::pipeline::Plan;

pub struct Memory {
    pub resident: Arc<Resident>,
    /// Only the driver's thread locks it.
    pub launcher: Arc<Mutex<Launcher>>,
    pub frames: Frames,
    pub settings: Mapped<u32>,
    /// Integrator, base and last command. It is always the committed state, so a kernel can start from it.
    pub state: Mapped<f32>,
    pub command: Mapped<f32>,
    pub outcome: Mapped<f32>,
    pub stamps: Mapped<u64>,
    /// The engine owns it, so that its memory is freed only after the kernel has stopped.
    pub uploader: Arc<Mutex<Uploader>>,
}

impl AsRef<Resident> for Memory {
    fn as_ref(&self) -> &Resident {
        &self.resident
    }
}

impl Memory {
    pub fn new(
        gpu: &Gpu,
        card: &Card,
        plan: &Plan,
        ring: &FrameRing,
        layout: Arc<Layout>,
        resident: Resident,
    ) -> Result<Self> {
        let (actuators, sites) = (plan.actuators(), plan.geometry.site_count());
        let tables = banks::table_words(plan);
        let stages_bytes = if layout.stage_is_shared { 0 } else { 4 * layout.stage_words * layout.workers };
        let needed = layout.matrix_bytes() + 8 * tables.len() + stages_bytes + 4 * layout.tasks.words.len();
        card.check_room(needed, gpu.free_bytes()?)?;

        let mut ranks = vec![0; sites];
        plan.geometry.order.iter().zip(0u32..).for_each(|(&site, rank)| ranks[site as usize] = rank);
        let filled = |words: &[u32]| resident.stream.filled(words);
        let maps = [filled(&layout.tasks.words)?, filled(&layout.chunks_ready(plan))?, filled(&ranks)?];
        let empty_exchange = layout.empty_exchange(plan);
        let (exchange, stages) = (filled(&empty_exchange)?, gpu.allocate(stages_bytes)?);
        let banks = Arc::new(Banks {
            tables: [gpu.allocate(4 * tables.len())?, gpu.allocate(4 * tables.len())?],
            matrices: [gpu.allocate(layout.matrix_bytes())?]
                .into_iter()
                .chain(gpu.allocate(layout.matrix_bytes()))
                .collect(),
        });
        let (frames, frame_address) = Frames::new(gpu, ring)?;
        let (settings, state, command) = (gpu.map(5)?, gpu.map(3 * actuators)?, gpu.map(actuators)?);
        let (outcome, stamps) = (gpu.map(actuators + plan.slopes() + sites)?, gpu.map(4)?);
        let uploader = Arc::new(Mutex::new(Uploader::new(gpu, banks.clone(), layout, plan, &tables)?));
        let resident = Arc::new(resident);
        let launcher = Arc::new(Mutex::new(Launcher {
            resident: resident.clone(),
            frame_address,
            mapped: [
                settings.address(),
                state.address(),
                command.address(),
                outcome.address(),
                stamps.address(),
            ],
            exchange,
            empty_exchange,
            stages,
            maps,
            banks,
        }));
        Ok(Self { resident, launcher, frames, settings, state, command, outcome, stamps, uploader })
    }
}

/// What it takes to start the kernel, with the memory that only the kernel uses.
pub struct Launcher {
    resident: Arc<Resident>,
    frame_address: FrameAddress,
    /// The addresses of the settings, the state, the command, the outcome and the stamps.
    mapped: [u64; 5],
    exchange: Buffer,
    empty_exchange: Vec<u32>,
    stages: Buffer,
    /// The tasks, the chunks ready for each count of rows, and each site's rank.
    maps: [Buffer; 3],
    banks: Arc<Banks>,
}

impl Launcher {
    /// Stops the kernel if one is running, and starts another, which waits for the doorbell. This can
    /// block for any length of time.
    pub fn launch(&mut self) -> Result<()> {
        ensure!(self.resident.stop(), "the kernel does not stop");
        let frames = self.frame_address.renew()?;
        self.resident.stream.upload(&self.exchange, 0, &self.empty_exchange)?;
        self.resident.launch(&self.links(frames))
    }

    /// `Links` of kernels/links.cuh.
    fn links(&self, frames: u64) -> [u64; 17] {
        let (host, device) = self.resident.addresses();
        let [settings, state, command, outcome, stamps] = self.mapped;
        let Banks { tables, matrices } = &*self.banks;
        [
            host,
            frames,
            settings,
            state,
            command,
            outcome,
            stamps,
            device,
            self.exchange.address,
            self.stages.address,
            self.maps[0].address,
            self.maps[1].address,
            self.maps[2].address,
            tables[0].address,
            tables[1].address,
            matrices[0].address,
            matrices[matrices.len() - 1].address,
        ]
    }
}
