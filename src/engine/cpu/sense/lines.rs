//! The cache lines of a frame that each group of windows reads.
//!
//! A new frame lies in memory or in another core's cache. The rows of a few windows are too short for the
//! processor to see them coming, so the engine asks for each group's lines before it needs them.

use strehl_hw::SlotView;

use super::GROUP_SITES;
use crate::engine::cpu::simd::{LINE_BYTES, prefetch, prefetch_all};
use crate::pipeline::{Estimator, SensorPlan, Sites};

/// Asking for more lines than this at once would only push the first ones out again.
const MOST_LINES: usize = 256;

/// For each group, the offsets of its lines in the frame. Only windows have any.
pub struct GroupLines(Vec<Box<[u32]>>);

impl GroupLines {
    pub fn of(sensor: &SensorPlan) -> Self {
        let geometry = &sensor.geometry;
        let (Sites::Windows(windows), false) =
            (&geometry.sites, matches!(sensor.estimator, Estimator::Pixels))
        else {
            return Self(Vec::new());
        };
        let (row_bytes, pixel_bytes) = (geometry.format.row_bytes(), geometry.format.pixel.bytes());
        let lines_of = |&site: &u32| {
            let [x0, y0, width, height] = windows[site as usize].map(|value| value as usize);
            let rows = (y0..y0 + height).map(move |y| y * row_bytes + x0 * pixel_bytes);
            rows.flat_map(move |start| start / LINE_BYTES..(start + width * pixel_bytes).div_ceil(LINE_BYTES))
                .take(MOST_LINES)
        };
        let of_group = |sites: &[u32]| {
            let mut lines: Vec<usize> = sites.iter().flat_map(lines_of).collect();
            lines.sort_unstable();
            lines.dedup();
            lines.into_iter().take(MOST_LINES).map(|line| (line * LINE_BYTES) as u32).collect()
        };
        Self(geometry.order.chunks(GROUP_SITES).map(of_group).collect())
    }

    /// Prefetches the dark, the flat field and the weights that belong to a group's lines.
    pub fn prefetch_maps(&self, sensor: &SensorPlan, group: usize) {
        let pixel_bytes = sensor.geometry.format.pixel.bytes();
        for map in sensor.pixel_maps() {
            for &offset in self.0.get(group).map_or(&[][..], |lines| lines) {
                let first = offset as usize / pixel_bytes;
                prefetch_all(map.get(first..=first + LINE_BYTES / pixel_bytes).unwrap_or_default());
            }
        }
    }

    /// The lines of a group, in the frame at hand.
    #[inline]
    pub fn of_group(&self, frame: SlotView, group: usize) -> Unfetched<'_> {
        Unfetched { frame: frame.as_ptr(), offsets: self.0.get(group).map_or(&[], |lines| lines) }
    }
}

/// Lines that are still to be prefetched.
#[derive(Clone, Copy)]
pub struct Unfetched<'a> {
    frame: *const u8,
    offsets: &'a [u32],
}

impl Unfetched<'_> {
    pub const NONE: Self = Self { frame: std::ptr::null(), offsets: &[] };

    /// Prefetches a few lines. Only so many can be on their way at once, so work is best done between such calls.
    #[inline(always)]
    pub fn fetch_few(&mut self) {
        if let Some((few, rest)) = self.offsets.split_first_chunk::<2>() {
            prefetch(self.frame.wrapping_add(few[0] as usize));
            prefetch(self.frame.wrapping_add(few[1] as usize));
            self.offsets = rest;
        }
    }

    #[inline(always)]
    pub fn fetch_all(self) {
        for &offset in self.offsets {
            prefetch(self.frame.wrapping_add(offset as usize));
        }
    }
}
