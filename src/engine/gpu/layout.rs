//! Fits a plan to a card, by deciding which block computes which rows, and which columns stay on the chip.

use super::card::Card;
use super::cuda::LaunchGrid;
use super::sensors::stage_words;
use super::tasks::{self, TaskSize, WrittenTask};
use crate::engine::columns::{Columns, group_count};
use crate::engine::tables::LANES;
use crate::pipeline::Plan;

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
const SPARE_SHARED_BYTES: usize = 640;

pub struct KernelLayout {
    /// What a block has room for with each sensor, and how many tasks a bank has room for. Sites that move are divided anew.
    pub task_rooms: Vec<TaskSize>,
    pub task_words: usize,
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
        let task_rooms: Vec<_> = plan.sensors.iter().map(tasks::room_for).collect();
        let task_words = task_rooms.iter().map(|room| room.words()).max().unwrap_or(0).next_multiple_of(4);
        let (tasks, actuators) = (tasks::write_all(plan, &task_rooms).len(), plan.actuators());
        let blocks = tasks.max(actuators.div_ceil(FEWEST_ROWS)).min(card.multiprocessors - 1);
        let rows_per_warp = actuators.div_ceil(blocks).div_ceil(THREADS / 32);
        let rows = actuators.div_ceil(blocks).next_multiple_of(rows_per_warp);
        let workers = actuators.div_ceil(rows).max(tasks.min(blocks));

        let chunk = CHUNK_ROW_BYTES / plan.matrix.value_bytes();
        let chunks = (group_count(plan) * LANES).div_ceil(chunk);
        let batch_chunks = chunks.min(BATCH_COLUMNS / chunk);
        let stage_words = task_words
            + plan
                .sensors
                .iter()
                .zip(&task_rooms)
                .map(|(sensor, &room)| stage_words(sensor, room))
                .max()
                .unwrap_or(0);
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
            task_rooms,
            task_words,
            most_tasks: 3 * tasks + 8,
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
    pub fn chunks_ready(&self, plan: &Plan, tasks: &[WrittenTask]) -> Vec<u32> {
        let ready = |rows| {
            let missing =
                tasks.iter().filter(|task| task.rows_needed > rows).filter_map(|task| task.first_column);
            missing.min().map_or(self.chunks, |column| column / self.chunk) as u32
        };
        (0..=plan.height()).map(ready).collect()
    }

    /// The item of the exchange at which a sensor's flux starts. After the last sensor, it is the exchange's length.
    pub fn flux_start(&self, plan: &Plan, sensor: usize) -> usize {
        let chunks = plan.sensors[..sensor].iter().map(|before| before.sites.len().div_ceil(self.chunk));
        (self.chunks + chunks.sum::<usize>()) * self.chunk
    }

    /// The item of the exchange that has each slope, and then each site's flux.
    pub fn items(&self, plan: &Plan) -> Vec<u32> {
        let mut flux = vec![0; plan.sites()];
        for (number, sensor) in plan.sensors.iter().enumerate() {
            let items = self.flux_start(plan, number) as u32..;
            sensor
                .geometry
                .order
                .iter()
                .zip(items)
                .for_each(|(&site, item)| flux[sensor.sites.start + site as usize] = item);
        }
        [Columns::of(plan).of_slopes, flux].concat()
    }

    /// The exchange before any frame: [`EMPTY`] where a value will come, and zero in the padding.
    pub fn empty_exchange(&self, plan: &Plan) -> Vec<u32> {
        let mut words = vec![0; self.flux_start(plan, plan.sensors.len())];
        self.items(plan).into_iter().for_each(|item| words[by_lanes(item as usize)] = EMPTY);
        words
    }

    /// The constants that the kernel is compiled with.
    pub fn constants(&self, plan: &Plan) -> Vec<(&'static str, String)> {
        let far_chunks = self.chunks - self.register_chunks - self.held_chunks;
        let sizes = [
            ("HEIGHT", plan.height()),
            ("SENSORS", plan.sensors.len()),
            ("SLOPES", plan.slopes()),
            ("ALL_SITES", plan.sites()),
            ("DIVIDES_SUMS", plan.divides_sums().into()),
            ("OFFLOADS", (!plan.offloads.list.is_empty()).into()),
            ("OPEN_LOOP", plan.open_loop.is_some().into()),
            ("ACTUATORS", plan.actuators()),
            ("HOST_POLLS_COMMAND", self.host_polls_command.into()),
            ("THREADS", THREADS),
            ("WORKERS", self.workers),
            ("SHARED_BYTES", self.shared_bytes),
            ("MOST_TASKS", self.most_tasks),
            ("MOST_TASK_WORDS", self.task_words),
            ("MOST_MODES", plan.most_modes().max(1)),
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
        let each_sensor = (0..plan.sensors.len()).map(|number| format!("DO({number}, sensor{number}) "));
        let later_mirrors = plan.mirrors[1..].iter().map(|mirror| format!(" + (i >= {})", mirror.rows.start));
        constants.push(("EACH_SENSOR(DO)", each_sensor.collect()));
        constants.push(("MIRROR_OF(i)", format!("(0{})", later_mirrors.collect::<String>())));
        constants
    }
}

/// Where a vector keeps an item. Item `i` belongs to lane `i % 32`, and four of a lane's items in a row share a 16-byte word.
pub fn by_lanes(item: usize) -> usize {
    item / 128 * 128 + item % 32 * 4 + item % 128 / 32
}
