//! Fits a plan to a card, by deciding which block computes which rows, and which columns stay on the chip.

use strehl_hw::PixelType;

use super::card::Card;
use super::cuda::LaunchGrid;
use super::tasks::{PIECE, TaskSize, Tasks};
use crate::pipeline::{Estimator, Plan, Search, SensorPlan, Sites};

/// The threads in a block. With this many, each can have 128 registers.
const THREADS: usize = 512;
/// The fewest rows for a block. One with fewer would add more to the counters' traffic than it took off the
/// work.
const FEWEST_ROWS: usize = 8;
/// How many columns' slopes a block has in shared memory at once.
const BATCH_COLUMNS: usize = 4096;
/// How many 16-byte words of the matrix a thread keeps in registers. It may keep up to the larger number if
/// its whole share then fits.
const REGISTER_WORDS: usize = 8;
const MOST_REGISTER_WORDS: usize = 20;
/// How much of L2 is filled in idle time. The rest is for what streams through.
const WARM_PERCENT: usize = 70;
/// Past this many actuators, the host takes longer to check each word than the kernel to fence them.
const MOST_POLLED_ACTUATORS: usize = 2048;
/// The size of one row of one chunk, which is 16 bytes for each lane.
pub const CHUNK_ROW_BYTES: usize = 512;
/// Marks a word whose value has not come yet. It is a NaN, which no slope or command is.
pub const EMPTY: u32 = u32::MAX;
/// A stage is kept in shared memory if it takes no more than this share of it, and otherwise in device memory.
const MOST_STAGE_PERCENT: usize = 40;
/// The shared memory that is set aside for the kernel's static variables, and the small members of `Shared`.
const SPARE_SHARED_BYTES: usize = 384;

pub struct KernelLayout {
    /// What a block has room for, and how many tasks a bank has room for. Sites that move are divided anew.
    pub task_room: TaskSize,
    pub most_tasks: usize,
    /// How many blocks compute. The kernel has one more, which is the relay block.
    pub workers: usize,
    /// How many actuators each worker has.
    pub rows: usize,
    rows_per_warp: usize,
    /// How many columns a chunk has.
    pub chunk: usize,
    pub chunks: usize,
    batch_chunks: usize,
    register_chunks: usize,
    held_chunks: usize,
    warm_chunks: usize,
    pub stage_words: usize,
    pub stage_is_shared: bool,
    shared_bytes: usize,
    /// Whether the host checks that each word of a command has come, so that the kernel needs no fence.
    pub host_polls_command: bool,
}

impl KernelLayout {
    pub fn new(plan: &Plan, card: &Card) -> Self {
        let task_room = Tasks::room_for(plan.sensor());
        let (tasks, actuators) = (Tasks::within(plan.sensor(), task_room), plan.actuators());
        let blocks = tasks.ends.len().max(actuators.div_ceil(FEWEST_ROWS)).min(card.multiprocessors - 1);
        let rows_per_warp = actuators.div_ceil(blocks).div_ceil(THREADS / 32);
        let rows = actuators.div_ceil(blocks).next_multiple_of(rows_per_warp);
        let workers = actuators.div_ceil(rows).max(tasks.ends.len().min(blocks));

        let chunk = CHUNK_ROW_BYTES / plan.matrix.value_bytes();
        let chunks = plan.slopes().div_ceil(chunk);
        let batch_chunks = chunks.min(BATCH_COLUMNS / chunk);
        let stage_words = stage_words(plan.sensor(), task_room);
        let stage_is_shared = 4 * stage_words <= card.shared_bytes * MOST_STAGE_PERCENT / 100;
        let stage_bytes = if stage_is_shared { 4 * stage_words } else { 0 };
        let working_bytes = 4 * batch_chunks * chunk + stage_bytes + 4 * rows + SPARE_SHARED_BYTES;

        let register_chunks = if chunks * rows_per_warp <= MOST_REGISTER_WORDS {
            chunks
        } else {
            chunks.min(REGISTER_WORDS / rows_per_warp)
        };
        let room = card.shared_bytes.saturating_sub(working_bytes);
        let held_chunks = (chunks - register_chunks).min(room / (rows * CHUNK_ROW_BYTES));
        let far_chunks = chunks - register_chunks - held_chunks;
        let warm_chunks =
            far_chunks.min(card.l2_bytes * WARM_PERCENT / 100 / (workers * rows * CHUNK_ROW_BYTES));
        Self {
            shared_bytes: working_bytes + held_chunks * rows * CHUNK_ROW_BYTES - SPARE_SHARED_BYTES / 2,
            task_room,
            most_tasks: 3 * tasks.ends.len() + 8,
            workers,
            rows,
            rows_per_warp,
            chunk,
            chunks,
            batch_chunks,
            register_chunks,
            held_chunks,
            warm_chunks,
            stage_words,
            stage_is_shared,
            host_polls_command: actuators <= MOST_POLLED_ACTUATORS,
        }
    }

    pub fn grid(&self) -> LaunchGrid {
        LaunchGrid {
            blocks: self.workers + 1,
            threads: THREADS,
            shared_bytes: self.shared_bytes,
            cooperative: true,
        }
    }

    /// How many rows the stored matrix has. Those past the last actuator are zero.
    pub fn stored_rows(&self) -> usize {
        self.workers * self.rows
    }

    pub fn matrix_bytes(&self) -> usize {
        self.chunks * self.stored_rows() * CHUNK_ROW_BYTES
    }

    /// The share of the matrix that stays in registers and shared memory.
    pub fn on_chip(&self) -> f64 {
        (self.register_chunks + self.held_chunks) as f64 / self.chunks as f64
    }

    /// For each count of rows landed, how many chunks of columns can be applied.
    pub fn chunks_ready(&self, plan: &Plan, tasks: &Tasks) -> Vec<u32> {
        let chunks = |sites| {
            if sites == plan.sensor().geometry.site_count() {
                self.chunks
            } else {
                plan.sensor().geometry.per_site() * sites / self.chunk
            }
        };
        (0..=plan.sensor().geometry.format.height)
            .map(|rows| chunks(tasks.sites_ready(rows)) as u32)
            .collect()
    }

    /// The exchange before any frame: [`EMPTY`] where a value will come, and zero in the padding.
    pub fn empty_exchange(&self, plan: &Plan) -> Vec<u32> {
        let (flux_start, sites) = (self.chunks * self.chunk, plan.sensor().geometry.site_count());
        let mut words = vec![0; flux_start + sites.next_multiple_of(self.chunk)];
        for item in (0..plan.slopes()).chain(flux_start..flux_start + sites) {
            words[by_lanes(item)] = EMPTY;
        }
        words
    }

    /// The constants that the kernel is compiled with.
    pub fn constants(&self, plan: &Plan, slot_bytes: usize) -> Vec<(&'static str, String)> {
        let (sensor, room) = (plan.sensor(), self.task_room);
        let correlation = sensor.estimator.correlation();
        let (geometry, weighting) = (&sensor.geometry, sensor.estimator.weighting());
        let pyramid = matches!(geometry.sites, Sites::Pupils(_));
        // This gives the windows' common width or height, or zero if they differ.
        let common = |field: usize| {
            let first = geometry.table()[0][field];
            if !pyramid && geometry.table().iter().all(|window| window[field] == first) {
                first as usize
            } else {
                0
            }
        };
        let far_chunks = self.chunks - self.register_chunks - self.held_chunks;
        let sizes = [
            ("PIXELS", geometry.format.pixels()),
            ("HEIGHT", geometry.format.height),
            ("SLOT_BYTES", slot_bytes),
            ("PER_SITE", geometry.per_site()),
            ("NORMALISED", sensor.flux_shares().is_some().into()),
            ("FLUX_SHARES", sensor.flux_shares().unwrap_or(1)),
            ("WEIGHTED", weighting.is_some().into()),
            ("SITES", geometry.site_count()),
            ("WINDOW_WIDTH", common(2)),
            ("WINDOW_HEIGHT", common(3)),
            ("ACTUATORS", plan.actuators()),
            ("HOST_POLLS_COMMAND", self.host_polls_command.into()),
            ("THREADS", THREADS),
            ("WORKERS", self.workers),
            ("SHARED_BYTES", self.shared_bytes),
            ("MOST_TASKS", self.most_tasks),
            ("MOST_PIECES", room.pieces),
            ("MOST_COLUMNS", room.columns),
            ("MOST_SITES", room.sites),
            ("MOST_TASK_WORDS", room.words()),
            ("MOST_MODES", plan.most_modes()),
            ("BRIGHTEST_PIXELS", weighting.and_then(|weighting| weighting.brightest_pixels).unwrap_or(0)),
            ("SCENE_PIXELS", correlation.map_or(1, |correlation| correlation.template.len())),
            ("CORRELATION_WORDS", correlation_words(sensor, room)),
            ("STAGE_WORDS", self.stage_words),
            ("STAGE_IS_SHARED", self.stage_is_shared.into()),
            ("ROWS", self.rows),
            ("ROWS_PER_WARP", self.rows_per_warp),
            ("CHUNK", self.chunk),
            ("CHUNKS", self.chunks),
            ("BATCH_CHUNKS", self.batch_chunks),
            ("REGISTER_CHUNKS", self.register_chunks),
            ("HELD_CHUNKS", self.held_chunks),
            ("WARM_CHUNKS", self.warm_chunks),
            ("WARM_STRIDE", far_chunks / self.warm_chunks.max(1)),
        ];
        let mut constants: Vec<_> = sizes.map(|(name, size)| (name, format!("{size}u"))).into();
        let peak_fraction = weighting.map_or(0.0, |weighting| weighting.peak_fraction);
        let floor = |of: fn(&Search) -> f32| correlation.map_or(0.0, |correlation| of(&correlation.search));
        let reals = [
            ("PEAK_FRACTION", peak_fraction),
            ("LEAST_SPREAD", floor(Search::least_spread)),
            ("LEAST_SCORE", floor(Search::least_score)),
        ];
        constants.extend(reals.map(|(name, value)| (name, format!("__uint_as_float({}u)", value.to_bits()))));
        constants.push(("Estimator", estimator_class(&sensor.estimator)));
        constants.push(("Pixel", pixel_type(geometry.format.pixel).into()));
        constants
    }
}

/// Where a vector keeps an item. Item `i` belongs to lane `i % 32`, and four of a lane's items in a row share a 16-byte word.
pub fn by_lanes(item: usize) -> usize {
    item / 128 * 128 + item % 32 * 4 + item % 128 / 32
}

/// The size of `Work` in kernels/estimators/correlation.cuh, in words. It is zero for any other estimator.
fn correlation_words(sensor: &SensorPlan, room: TaskSize) -> usize {
    let Some(search) = sensor.estimator.correlation().map(|correlation| correlation.search) else { return 0 };
    let ([width, height], shifts) = (search.template_px(), search.shifts());
    let window = 2 * shifts * search.width + search.width * search.height + 2 * shifts * shifts + 2;
    height * width.next_multiple_of(4) + room.sites * window
}

/// The size of `Stage` in kernels/task.cuh, in words.
fn stage_words(sensor: &SensorPlan, room: TaskSize) -> usize {
    let pixels = room.pieces * PIECE / sensor.geometry.format.pixel.bytes();
    (pixels + 2 * room.columns + 3 * room.sites + room.words()).next_multiple_of(4)
        + correlation_words(sensor, room) / 4 * 4
        + 4
}

/// The class in kernels/estimators that is an estimator's stage.
fn estimator_class(estimator: &Estimator) -> String {
    match estimator {
        Estimator::Gravity | Estimator::WeightedGravity(_) => "GravityStage".into(),
        Estimator::Pyramid => "PyramidStage".into(),
        Estimator::Pixels => "PixelsStage".into(),
        Estimator::Correlation(correlation) => format!("CorrelationStage<{}>", correlation.search.reach_px),
    }
}

/// A pixel's type in C++.
pub fn pixel_type(pixel: PixelType) -> &'static str {
    match pixel {
        PixelType::U8 => "unsigned char",
        PixelType::U16 => "unsigned short",
        PixelType::I16 => "short",
        PixelType::F32 => "float",
    }
}
