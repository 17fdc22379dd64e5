//! Divides the sites among the blocks that sense. kernels/task.cuh reads what this writes.

use std::collections::BTreeSet;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::layout_check::{Checks, shared_struct};
use crate::pipeline::{Geometry, SensorPlan, Sites};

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
    }
}

pub fn check(checks: &mut Checks) {
    checks.structure::<Task>().structure::<TaskSite>();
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

#[derive(Default)]
pub struct Tasks {
    /// Each task's description.
    pub words: Vec<Vec<u32>>,
    /// For each task, the rows that it needs and the rank after its last site.
    pub ends: Vec<(usize, usize)>,
    largest: TaskSize,
    largest_site: TaskSize,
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

impl Tasks {
    /// The room that a block needs for these sites. It has a site to spare, so that they divide as well after a move.
    pub fn room_for(sensor: &SensorPlan) -> TaskSize {
        let tasks = Self::within(sensor, TaskSize::BOUNDLESS);
        tasks.largest.join(tasks.largest_site, |task, site| task + site)
    }

    /// Divides the sites into tasks that fit `room`, which must hold any one of them.
    pub fn within(sensor: &SensorPlan, room: TaskSize) -> Self {
        let geometry = &*sensor.geometry;
        let per_piece = PIECE / geometry.format.pixel.bytes();
        let most_sites = sensor
            .estimator
            .correlation()
            .map_or(MOST_SITES, |it| (MOST_CORRELATED_PIXELS / it.scene.len()).max(1));
        let site_size = |rank| TaskSize::of_site(&runs(geometry, rank), per_piece);
        let (mut tasks, mut size, mut pieces) = (Self::default(), TaskSize::default(), BTreeSet::new());
        for rank in 0..geometry.site_count() {
            let spans = runs(geometry, rank)
                .into_iter()
                .map(|run| run.start / per_piece..run.end.div_ceil(per_piece));
            pieces.extend(spans.flatten());
            tasks.largest_site = tasks.largest_site.join(site_size(rank), usize::max);
            size = TaskSize { pieces: pieces.len(), ..size.join(site_size(rank), |task, site| task + site) };
            let goes_on = geometry.rows_needed.get(rank + 1).is_some_and(|&next_rows| {
                let would_wait = next_rows != geometry.rows_needed[rank] && size.pieces >= FEW_PIECES;
                let has_room = size.join(site_size(rank + 1), |task, site| task + site).fits(room);
                size.pieces < MOST_PIECES && size.sites < most_sites && has_room && !would_wait
            });
            if !goes_on {
                tasks.add(
                    geometry,
                    rank + 1 - size.sites..rank + 1,
                    std::mem::take(&mut pieces).into_iter().collect(),
                    per_piece,
                );
                tasks.largest = tasks.largest.join(std::mem::take(&mut size), usize::max);
            }
        }
        tasks
    }

    fn add(&mut self, geometry: &Geometry, ranks: Range<usize>, pieces: Vec<usize>, per_piece: usize) {
        let (mut sites, mut column_sites, mut staged_runs) = (Vec::new(), Vec::new(), Vec::new());
        for (site, rank) in ranks.clone().enumerate() {
            let runs = runs(geometry, rank);
            sites.push(TaskSite {
                width: runs[0].len() as u32,
                height: runs.len() as u32,
                first_column: column_sites.len() as u32,
                first_run: staged_runs.len() as u32,
            });
            column_sites.extend(std::iter::repeat_n(site as u32, runs[0].len()));
            // The pieces are in order, so those of one run lie side by side when they are staged.
            let staged = |pixel: usize| {
                pieces.partition_point(|&piece| piece < pixel / per_piece) * per_piece + pixel % per_piece
            };
            staged_runs.extend(runs.iter().map(|run| staged(run.start) as u32));
        }
        let head = Task {
            rows_needed: geometry.rows_needed[ranks.end - 1],
            first_rank: ranks.start as u32,
            sites: ranks.len() as u32,
            pieces: pieces.len() as u32,
            columns: column_sites.len() as u32,
        };
        let pieces: Vec<_> = pieces.iter().map(|&piece| piece as u32).collect();
        self.words.push(
            [
                bytemuck::cast_slice(&[head]),
                &pieces[..],
                bytemuck::cast_slice(&sites),
                &column_sites,
                &staged_runs,
            ]
            .concat(),
        );
        self.ends.push((head.rows_needed as usize, ranks.end));
    }

    /// How many sites the tasks have sensed once `rows` rows have landed.
    pub fn sites_ready(&self, rows: usize) -> usize {
        self.ends[..self.ends.partition_point(|&(needed, _)| needed <= rows)]
            .last()
            .map_or(0, |&(_, end)| end)
    }
}
