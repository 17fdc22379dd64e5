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

    #[inline]
    pub fn prefetch(&self, frame: SlotView, group: usize) {
        for &offset in self.0.get(group).map_or(&[][..], |lines| lines) {
            prefetch(frame.as_ptr().wrapping_add(offset as usize));
        }
    }
}
