//! Divides the sites among the blocks that sense. kernels/task.cuh reads what this writes.

use std::collections::BTreeSet;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::layout_check::{Checks, shared_struct};
use crate::engine::columns::{Columns, divides_signal};
use crate::pipeline::{Geometry, Plan, SensorPlan, Sites};

/// Frames are read in aligned pieces of this many bytes.
pub const PIECE: usize = 16;
/// A task ends once it has this many pieces, or this many sites.
const MOST_PIECES: usize = 256;
const MOST_SITES: usize = 256;
/// A correlation keeps a copy of each window, so its task also ends before those have more pixels than this.
const MOST_CORRELATED_PIXELS: usize = 4096;
/// A task with fewer pieces than this does not end where the next site needs more rows, but takes that site
/// too.
const FEW_PIECES: usize = 32;

shared_struct! {
    /// The head of a task. kernels/task.cuh says what follows it.
    #[derive(Pod, Zeroable)]
    Task {
        sensor: u32,
        /// A [`Pass`].
        pass: u32,
        /// These are common rows.
        rows_needed: u32,
        first_rank: u32,
        sites: u32,
        pieces: u32,
        columns: u32,
    }
}

shared_struct! {
    /// One site of a task: its size, and where its columns and its runs start among the task's.
    #[derive(Pod, Zeroable)]
    TaskSite {
        width: u32,
        height: u32,
        first_column: u32,
        first_run: u32,
        /// The column of its signal.
        item: u32,
    }
}

/// What a task gives. A sensor whose signal is divided by its own `m` is taken twice.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Both,
    Flux,
    Signal,
}

pub fn check(checks: &mut Checks) {
    checks
        .structure::<Task>()
        .structure::<TaskSite>()
        .value("u32(Pass::Flux)", Pass::Flux as u32)
        .value("u32(Pass::Signal)", Pass::Signal as u32);
}

/// How much of each thing a task has, or how much a block has room for.
#[derive(Clone, Copy, Debug, Default)]
pub struct TaskSize {
    pub pieces: usize,
    pub sites: usize,
    pub columns: usize,
    pub runs: usize,
}

impl TaskSize {
    const BOUNDLESS: Self =
        Self { pieces: usize::MAX, sites: usize::MAX, columns: usize::MAX, runs: usize::MAX };

    fn join(self, other: Self, join: fn(usize, usize) -> usize) -> Self {
        Self {
            pieces: join(self.pieces, other.pieces),
            sites: join(self.sites, other.sites),
            columns: join(self.columns, other.columns),
            runs: join(self.runs, other.runs),
        }
    }

    fn fits(self, room: Self) -> bool {
        self.pieces <= room.pieces
            && self.sites <= room.sites
            && self.columns <= room.columns
            && self.runs <= room.runs
    }

    /// The most that one site takes, wherever it lies.
    fn of_site(runs: &[Range<usize>], per_piece: usize) -> Self {
        let columns = runs[0].len();
        Self {
            pieces: runs.len() * ((columns - 1).div_ceil(per_piece) + 1),
            sites: 1,
            columns,
            runs: runs.len(),
        }
    }

    /// The length of the task's description.
    pub fn words(self) -> usize {
        (size_of::<Task>() + self.sites * size_of::<TaskSite>()) / 4 + self.pieces + self.columns + self.runs
    }
}

/// The spans of pixels that a site reads: a window's rows, or a point's four pixels.
fn runs(geometry: &Geometry, rank: usize) -> Vec<Range<usize>> {
    let site = geometry.table()[geometry.order[rank] as usize].map(|value| value as usize);
    match (&geometry.sites, site) {
        (Sites::Windows(_), [x, y, width, height]) => (y..y + height)
            .map(|row| row * geometry.format.width + x)
            .map(|start| start..start + width)
            .collect(),
        (Sites::Pupils(_), pixels) => pixels.map(|pixel| pixel..pixel + 1).into(),
    }
}

/// Some sites of one sensor that follow each other in rank, and the pieces of the frame that they read.
struct Share {
    ranks: Range<usize>,
    pieces: Vec<usize>,
    size: TaskSize,
}

fn per_piece(geometry: &Geometry) -> usize {
    PIECE / geometry.format.pixel.bytes()
}

fn site_size(geometry: &Geometry, rank: usize) -> TaskSize {
    TaskSize::of_site(&runs(geometry, rank), per_piece(geometry))
}

/// Divides a sensor's sites into shares that fit `room`, which must hold any one of them.
fn divide(sensor: &SensorPlan, room: TaskSize) -> Vec<Share> {
    let (geometry, per_piece) = (&*sensor.geometry, per_piece(&sensor.geometry));
    let most_sites = sensor
        .estimator
        .correlation()
        .map_or(MOST_SITES, |it| (MOST_CORRELATED_PIXELS / it.scene.len()).max(1));
    let (mut shares, mut size, mut pieces) = (Vec::new(), TaskSize::default(), BTreeSet::new());
    for rank in 0..geometry.site_count() {
        let spans =
            runs(geometry, rank).into_iter().map(|run| run.start / per_piece..run.end.div_ceil(per_piece));
        pieces.extend(spans.flatten());
        size = TaskSize {
            pieces: pieces.len(),
            ..size.join(site_size(geometry, rank), |task, site| task + site)
        };
        let goes_on = geometry.rows_needed.get(rank + 1).is_some_and(|&next_rows| {
            let would_wait = next_rows != geometry.rows_needed[rank] && size.pieces >= FEW_PIECES;
            let has_room = size.join(site_size(geometry, rank + 1), |task, site| task + site).fits(room);
            size.pieces < MOST_PIECES && size.sites < most_sites && has_room && !would_wait
        });
        if !goes_on {
            let (ranks, pieces) =
                (rank + 1 - size.sites..rank + 1, std::mem::take(&mut pieces).into_iter().collect());
            shares.push(Share { ranks, pieces, size: std::mem::take(&mut size) });
        }
    }
    shares
}

/// The room that a block needs for a sensor's sites. It has a site to spare, so that they divide as well after a move.
pub fn room_for(sensor: &SensorPlan) -> TaskSize {
    let largest = |sizes: &mut dyn Iterator<Item = TaskSize>| {
        sizes.fold(TaskSize::default(), |most, size| most.join(size, usize::max))
    };
    let task = largest(&mut divide(sensor, TaskSize::BOUNDLESS).into_iter().map(|share| share.size));
    task.join(
        largest(&mut (0..sensor.geometry.site_count()).map(|rank| site_size(&sensor.geometry, rank))),
        |task, site| task + site,
    )
}

/// A task as the kernel reads it.
pub struct WrittenTask {
    pub words: Vec<u32>,
    pub rows_needed: usize,
    /// The lowest column that it gives the signal of, if it gives any.
    pub first_column: Option<usize>,
}

/// Every task of a plan, in the order in which the readout allows them. `rooms` has an entry for each sensor.
pub fn write_all(plan: &Plan, rooms: &[TaskSize]) -> Vec<WrittenTask> {
    let (columns, mut tasks) = (Columns::of(plan), Vec::new());
    for (number, sensor) in plan.sensors.iter().enumerate() {
        let shares = divide(sensor, rooms[number]);
        for &pass in
            if divides_signal(plan, sensor) { &[Pass::Flux, Pass::Signal][..] } else { &[Pass::Both] }
        {
            tasks.extend(shares.iter().map(|share| write(plan, &columns, number, share, pass)));
        }
    }
    // The sort is stable, so a task that waits for its sensor's flux comes after all those that give it.
    tasks.sort_by_key(|task| task.rows_needed);
    tasks
}

fn write(
    plan: &Plan,
    columns: &Columns,
    number: usize,
    Share { ranks, pieces, .. }: &Share,
    pass: Pass,
) -> WrittenTask {
    let sensor = &plan.sensors[number];
    let (geometry, per_piece) = (&*sensor.geometry, per_piece(&sensor.geometry));
    let (mut sites, mut column_sites, mut staged_runs) = (Vec::new(), Vec::new(), Vec::new());
    for (site, rank) in ranks.clone().enumerate() {
        let runs = runs(geometry, rank);
        sites.push(TaskSite {
            width: runs[0].len() as u32,
            height: runs.len() as u32,
            first_column: column_sites.len() as u32,
            first_run: staged_runs.len() as u32,
            item: columns.of_slopes[sensor.columns.start + geometry.order[rank] as usize],
        });
        column_sites.extend(std::iter::repeat_n(site as u32, runs[0].len()));
        // The pieces are in order, so those of one run lie side by side when they are staged.
        let staged = |pixel: usize| {
            pieces.partition_point(|&piece| piece < pixel / per_piece) * per_piece + pixel % per_piece
        };
        staged_runs.extend(runs.iter().map(|run| staged(run.start) as u32));
    }
    let rows_needed =
        if pass == Pass::Signal { plan.height() } else { sensor.common_rows_needed(ranks.end - 1, plan) };
    let head = Task {
        sensor: number as u32,
        pass: pass as u32,
        rows_needed: rows_needed as u32,
        first_rank: ranks.start as u32,
        sites: ranks.len() as u32,
        pieces: pieces.len() as u32,
        columns: column_sites.len() as u32,
    };
    let pieces: Vec<_> = pieces.iter().map(|&piece| piece as u32).collect();
    let words = [
        bytemuck::cast_slice(&[head]),
        &pieces[..],
        bytemuck::cast_slice(&sites),
        &column_sites,
        &staged_runs,
    ]
    .concat();
    WrittenTask { words, rows_needed, first_column: (pass != Pass::Flux).then_some(sites[0].item as usize) }
}
