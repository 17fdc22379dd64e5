//! Divides the sites among the blocks that sense. kernels/task.cuh reads what this writes.

use std::collections::BTreeSet;
use std::ops::Range;

use bytemuck::{Pod, Zeroable};

use super::layout_check::{Checks, shared_struct};
use crate::pipeline::{Geometry, Sites};

/// Frames are read in aligned pieces of this many bytes.
pub const PIECE: usize = 16;
/// A task ends once it has this many pieces, or this many sites.
const MOST_PIECES: usize = 256;
const MOST_SITES: usize = 256;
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

/// Every task, and the largest of each thing that a block must make room for.
#[derive(Default)]
pub struct Tasks {
    /// The offset at which each task starts and the last one ends, followed by the tasks themselves.
    pub words: Vec<u32>,
    /// For each task, the rows that it needs and the rank after its last site.
    pub ends: Vec<(usize, usize)>,
    pub most_pieces: usize,
    pub most_columns: usize,
    pub most_sites: usize,
    pub most_words: usize,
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
    pub fn new(geometry: &Geometry) -> Self {
        let per_piece = PIECE / geometry.format.pixel.bytes();
        let (mut tasks, mut starts) = (Self::default(), Vec::new());
        let (mut first, mut pieces) = (0, BTreeSet::new());
        for rank in 0..geometry.site_count() {
            let spans = runs(geometry, rank)
                .into_iter()
                .map(|run| run.start / per_piece..run.end.div_ceil(per_piece));
            pieces.extend(spans.flatten());
            let next_rows = geometry.rows_needed.get(rank + 1);
            let full = pieces.len() >= MOST_PIECES || rank + 1 - first == MOST_SITES;
            let would_wait = next_rows != Some(&geometry.rows_needed[rank]) && pieces.len() >= FEW_PIECES;
            if full || would_wait || next_rows.is_none() {
                starts.push(tasks.words.len());
                tasks.add(
                    geometry,
                    first..rank + 1,
                    std::mem::take(&mut pieces).into_iter().collect(),
                    per_piece,
                );
                first = rank + 1;
            }
        }
        starts.push(tasks.words.len());
        tasks.words.splice(..0, starts.iter().map(|start| (starts.len() + start) as u32));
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
        let start = self.words.len();
        self.words.extend_from_slice(bytemuck::cast_slice(&[head]));
        self.words.extend(pieces.iter().map(|&piece| piece as u32));
        self.words.extend([bytemuck::cast_slice(&sites), &column_sites[..], &staged_runs].concat());
        self.ends.push((head.rows_needed as usize, ranks.end));
        self.most_pieces = self.most_pieces.max(pieces.len());
        self.most_columns = self.most_columns.max(column_sites.len());
        self.most_sites = self.most_sites.max(ranks.len());
        self.most_words = self.most_words.max(self.words.len() - start);
    }

    /// How many sites the tasks have sensed once `rows` rows have landed.
    pub fn sites_ready(&self, rows: usize) -> usize {
        self.ends[..self.ends.partition_point(|&(needed, _)| needed <= rows)]
            .last()
            .map_or(0, |&(_, end)| end)
    }

    /// The size of `Stage`, in words.
    pub fn stage_words(&self, pixel_bytes: usize) -> usize {
        let pixels = self.most_pieces * PIECE / pixel_bytes;
        (pixels + 2 * self.most_columns + 3 * self.most_sites + self.most_words).next_multiple_of(4)
    }
}
