//! The calibration in device memory, twice: the kernel reads one bank while the other is filled.

use std::sync::Arc;
use std::time::Duration;

use bytemuck::{Pod, Zeroable};
use half::f16;

use super::card::Card;
use super::contents::{self, Sizes};
use super::cuda::{Buffer, Gpu, Mapped, Stream};
use super::layout::{CHUNK_ROW_BYTES, KernelLayout};
use super::layout_check::{ConstDevicePointer, DevicePointer};
use super::links::{KernelSettings, ModalSettings};
use crate::config::Precision;
use crate::engine::columns::{Columns, have_same_sites};
use crate::engine::cpu::Simd;
use crate::engine::modal::ModalFilters;
use crate::engine::tables::LANES;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Plan;

/// An upload beside a running loop is cut into pieces of this size, with pauses between them. One large copy
/// would delay every frame, while small ones delay none.
const PIECE_BYTES: usize = 64 << 10;
const PAUSE: Duration = Duration::from_micros(20);
/// The first upload uses larger pieces, since there is nothing to disturb before the kernel is launched.
const FIRST_PIECE_BYTES: usize = 1 << 20;

/// The two banks of one array. The card may have had no room for the second, or for either.
pub struct BankPair {
    /// What the array is, for errors.
    name: &'static str,
    banks: Vec<Buffer>,
}

impl BankPair {
    /// Allocates `needed` banks, which is 0, 1 or 2.
    fn new(gpu: &Gpu, name: &'static str, bytes: usize, needed: usize) -> Result<Self> {
        Ok(Self { name, banks: (0..needed).map(|_| gpu.allocate(bytes)).collect::<Result<_>>()? })
    }

    /// Adds the banks that are missing, as far as the card has room.
    fn complete(&mut self, gpu: &Gpu, bytes: usize) {
        /// So much is left for the launch, and for the driver.
        const SPARE_BYTES: usize = 64 << 20;
        let fits = || gpu.free_bytes().is_ok_and(|free| free >= bytes + SPARE_BYTES);
        self.banks.extend((self.banks.len()..2).map_while(|_| fits().then(|| gpu.allocate(bytes).ok())?));
    }

    pub fn pointers<T>(&self) -> [ConstDevicePointer<T>; 2] {
        [0, 1].map(|bank| DevicePointer::new(self.banks.get(bank).map_or(0, |bank| bank.address)).read_only())
    }

    /// Counts a swap, and returns the bank that is then in force.
    fn swap(&self, swaps: &mut u32) -> Result<&Buffer> {
        *swaps = swaps.wrapping_add(1);
        self.banks.get(*swaps as usize % 2).ok_or_else(|| {
            Error::of(ErrorKind::Refused, format!("the GPU has no room for another {}", self.name))
                .help("stop the loop, and start it with the new one")
        })
    }
}

pub struct Banks {
    pub tables: BankPair,
    pub sites: BankPair,
    pub matrix: BankPair,
    pub basis: BankPair,
    pub filters: BankPair,
}

impl Banks {
    /// Nothing can be allocated beside a resident kernel, so there is room for any modal law that may come.
    pub fn new(gpu: &Gpu, card: &Card, plan: &Plan, layout: &KernelLayout) -> Result<Self> {
        let (sizes, bases) =
            (Sizes::of(plan, layout), usize::from(plan.modal.is_some() || plan.open_loop.is_some()));
        let needed =
            layout.matrix_bytes() + bases * sizes.basis + 2 * (sizes.tables + sizes.sites + sizes.filters);
        card.check_room(needed, gpu.free_bytes()?)?;
        let mut banks = Self {
            tables: BankPair::new(gpu, "calibration", sizes.tables, 2)?,
            sites: BankPair::new(gpu, "table of sites", sizes.sites, 2)?,
            filters: BankPair::new(gpu, "set of filters", sizes.filters, 2)?,
            matrix: BankPair::new(gpu, "matrix", layout.matrix_bytes(), 1)?,
            basis: BankPair::new(gpu, "set of matrices, for the modal law", sizes.basis, bases)?,
        };
        banks.matrix.complete(gpu, layout.matrix_bytes());
        banks.basis.complete(gpu, sizes.basis);
        Ok(banks)
    }
}

/// A plan whose arrays are in the spare banks.
pub struct StagedPlan {
    /// Its gain and leak are those of a closed loop that is not fading in.
    pub settings: KernelSettings,
    pub filters: Option<Box<ModalFilters>>,
}

pub struct Uploader {
    banks: Arc<Banks>,
    layout: Arc<KernelLayout>,
    stream: Stream,
    piece: Mapped<u32>,
    /// The plan in force, as it is before the send, and the one that is staged.
    last: Option<(Plan, KernelSettings)>,
    next: Option<(Plan, KernelSettings)>,
}

impl Uploader {
    pub fn new(gpu: &Gpu, banks: Arc<Banks>, layout: Arc<KernelLayout>) -> Result<Self> {
        Ok(Self {
            banks,
            layout,
            stream: gpu.stream()?,
            piece: gpu.map(FIRST_PIECE_BYTES / 4)?,
            last: None,
            next: None,
        })
    }

    /// Uploads whatever a plan does not share with the one in force.
    pub fn stage(&mut self, plan: &Plan) -> Result<StagedPlan> {
        let (plan, banks) = (plan.before_the_send(), self.banks.clone());
        // Before the first plan every count is one short of zero, so that it takes the first banks.
        let unswapped = KernelSettings { swaps: bytemuck::cast([u32::MAX; 5]), ..Zeroable::zeroed() };
        let (last, mut settings) =
            self.last.clone().map_or((None, unswapped), |(plan, settings)| (Some(plan), settings));
        let is_new =
            |is_same: &dyn Fn(&Plan, &Plan) -> bool| !last.as_ref().is_some_and(|last| is_same(last, &plan));

        let has_moved = is_new(&have_same_sites);
        if has_moved {
            let (words, tasks) = contents::site_words(&plan, &self.layout)?;
            self.upload(banks.sites.swap(&mut settings.swaps.sites)?, words)?;
            settings.tasks = tasks;
        }
        if is_new(&contents::have_same_tables) {
            self.upload(banks.tables.swap(&mut settings.swaps.tables)?, contents::table_words(&plan))?;
        }
        // Sites that have moved may be complete in another order, which is the order of the stored columns.
        if has_moved || is_new(&|old, new| Arc::ptr_eq(&old.matrix, &new.matrix)) {
            self.upload_matrix(&plan, banks.matrix.swap(&mut settings.swaps.matrix)?)?;
        }
        let filters = self.stage_modal_law(&plan, last.as_ref(), &mut settings)?;
        if let Some(open_loop) = &plan.open_loop
            && is_new(&|old, _| old.open_loop.as_ref().is_some_and(|old| Arc::ptr_eq(old, open_loop)))
        {
            self.upload(
                banks.basis.swap(&mut settings.swaps.basis)?,
                contents::open_loop_words(&plan, open_loop),
            )?;
        }
        for (number, sensor) in plan.sensors.iter().enumerate() {
            settings.threshold[number] = sensor.threshold;
            settings.flux_floor[number] = sensor.flux_floor;
        }
        for (number, mirror) in plan.mirrors.iter().enumerate() {
            settings.gain[number] = plan.law_of(mirror).gain;
            settings.leak[number] = plan.law_of(mirror).leak;
        }
        self.next = Some((plan, settings));
        Ok(StagedPlan { settings, filters })
    }

    fn stage_modal_law(
        &mut self,
        plan: &Plan,
        last: Option<&Plan>,
        settings: &mut KernelSettings,
    ) -> Result<Option<Box<ModalFilters>>> {
        let (before, banks) = (last.and_then(|last| last.modal.as_ref()), self.banks.clone());
        let Some(law) = &plan.modal else {
            settings.modal = Zeroable::zeroed();
            if before.is_some() {
                // The next law takes the first bank, which may be the only one.
                settings.swaps.basis = u32::MAX;
            }
            return Ok(None);
        };
        let filters = Box::new(ModalFilters::new(law, before.map(Arc::as_ref), Simd::best()));
        if !before.is_some_and(|old| Arc::ptr_eq(&old.basis, &law.basis)) {
            self.upload(
                banks.basis.swap(&mut settings.swaps.basis)?,
                contents::basis_words(plan, &law.basis),
            )?;
        }
        if !before.is_some_and(|old| Arc::ptr_eq(old, law)) {
            self.upload(
                banks.filters.swap(&mut settings.swaps.filters)?,
                filters.bank.rows().flatten().copied(),
            )?;
        }
        let bank = &filters.bank;
        settings.modal = ModalSettings {
            modes: bank.modes() as u32,
            taps: bank.taps.len() as u32,
            sections: bank.sections.len() as u32,
            whole_delay: bank.whole_delay as u32,
            delay_fraction: bank.delay_fraction,
            control_leak: plan.law.leak,
        };
        Ok(Some(filters))
    }

    /// Says that the engine has adopted the plan last staged.
    pub fn adopted(&mut self) {
        self.last = Some(self.next.take().expect("a plan was staged"));
    }

    fn piece_bytes(&self) -> usize {
        if self.last.is_some() { PIECE_BYTES } else { FIRST_PIECE_BYTES }
    }

    fn send_piece(&self, to: &Buffer, offset: usize, bytes: usize) -> Result<()> {
        self.stream.upload(to, offset, &self.piece.get()[..bytes / 4])?;
        if self.last.is_some() {
            std::thread::sleep(PAUSE);
        }
        Ok(())
    }

    /// Uploads values of four bytes each.
    fn upload<T: Pod>(&mut self, bank: &Buffer, values: impl IntoIterator<Item = T>) -> Result<()> {
        let (mut values, mut offset, piece_words) = (values.into_iter(), 0, self.piece_bytes() / 4);
        loop {
            let mut bytes = 0;
            for (place, value) in self.piece.get_mut()[..piece_words].iter_mut().zip(&mut values) {
                *place = bytemuck::cast(value);
                bytes += 4;
            }
            if bytes == 0 {
                return Ok(());
            }
            self.send_piece(bank, offset, bytes)?;
            offset += bytes;
        }
    }

    fn upload_matrix(&mut self, plan: &Plan, bank: &Buffer) -> Result<()> {
        match plan.matrix.precision() {
            Precision::F32 => self.upload_as(plan, bank, |value| value),
            Precision::F16 => self.upload_as(plan, bank, f16::from_f32),
        }
    }

    fn upload_as<T: Pod>(&mut self, plan: &Plan, bank: &Buffer, round: impl Fn(f32) -> T) -> Result<()> {
        let layout = self.layout.clone();
        let slopes = Columns::of(plan).slopes();
        let (rows_at_once, per_lane) = (self.piece_bytes() / CHUNK_ROW_BYTES, layout.chunk / LANES);
        for (chunk, slopes) in slopes.chunks(layout.chunk).enumerate() {
            let place = |(column, slope): (usize, &Option<usize>)| {
                Some((column % LANES * per_lane + column / LANES, (*slope)?))
            };
            let places: Vec<_> = slopes.iter().enumerate().filter_map(place).collect();
            for first in (0..layout.stored_rows()).step_by(rows_at_once) {
                let bytes = rows_at_once.min(layout.stored_rows() - first) * CHUNK_ROW_BYTES;
                let piece = &mut self.piece.get_mut()[..bytes / 4];
                piece.fill(0);
                for (stored, row) in
                    bytemuck::cast_slice_mut(piece).chunks_mut(layout.chunk).zip(first..plan.actuators())
                {
                    let (values, shrink) = (plan.matrix.row(row), plan.matrix.scale(row).recip());
                    places.iter().for_each(|&(place, slope)| stored[place] = round(values[slope] * shrink));
                }
                self.send_piece(bank, (chunk * layout.stored_rows() + first) * CHUNK_ROW_BYTES, bytes)?;
            }
        }
        Ok(())
    }
}
