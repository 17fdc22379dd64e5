//! Everything that the resident kernel can touch, made before it is launched.

use std::sync::{Arc, Mutex};

use strehl_hw::FrameRing;

use super::banks::{self, Banks, Uploader};
use super::card::Card;
use super::cuda::{Buffer, Gpu, Mapped};
use super::doorbell::Resident;
use super::frames::Frames;
use super::layout::Layout;
use crate::error::Result;
use crate::pipeline::Plan;

pub struct Memory {
    pub resident: Resident,
    pub frames: Frames,
    pub settings: Mapped<u32>,
    /// Integrator, base and last command. It is always the committed state, so a kernel can start from it.
    pub state: Mapped<f32>,
    pub command: Mapped<f32>,
    pub outcome: Mapped<f32>,
    pub stamps: Mapped<u64>,
    pub exchange: Buffer,
    stages: Buffer,
    /// The tasks, the chunks ready for each count of rows, and each site's rank.
    maps: [Buffer; 3],
    banks: Arc<Banks>,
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
        card.check(needed)?;

        let mut ranks = vec![0; sites];
        plan.geometry.order.iter().zip(0u32..).for_each(|(&site, rank)| ranks[site as usize] = rank);
        let filled = |words: &[u32]| resident.stream.filled(words);
        let maps = [filled(&layout.tasks.words)?, filled(&layout.chunks_ready(plan))?, filled(&ranks)?];
        let (exchange, stages) = (filled(&layout.empty_exchange(plan))?, gpu.allocate(stages_bytes)?);
        let banks = Arc::new(Banks {
            tables: [gpu.allocate(4 * tables.len())?, gpu.allocate(4 * tables.len())?],
            matrices: [gpu.allocate(layout.matrix_bytes())?]
                .into_iter()
                .chain(gpu.allocate(layout.matrix_bytes()))
                .collect(),
        });
        Ok(Self {
            frames: Frames::new(gpu, ring)?,
            settings: gpu.map(5)?,
            state: gpu.map(3 * actuators)?,
            command: gpu.map(actuators)?,
            outcome: gpu.map(actuators + plan.slopes() + sites)?,
            stamps: gpu.map(4)?,
            uploader: Arc::new(Mutex::new(Uploader::new(gpu, banks.clone(), layout, plan, &tables)?)),
            resident,
            exchange,
            stages,
            maps,
            banks,
        })
    }

    /// `Links` of kernels/links.cuh.
    pub fn links(&self) -> [u64; 17] {
        let (host, device) = self.resident.addresses();
        let Banks { tables, matrices } = &*self.banks;
        [
            host,
            self.frames.address(),
            self.settings.address(),
            self.state.address(),
            self.command.address(),
            self.outcome.address(),
            self.stamps.address(),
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
