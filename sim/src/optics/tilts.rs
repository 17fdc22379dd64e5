//! Each lenslet's mean slope, as the displacement of its image on the detector.

use std::ops::Range;

use crate::Design;
use crate::geometry::BenchGeometry;
use crate::grid::GridCell;

pub(super) struct Lenslet {
    /// The index of its window's first pixel.
    pub corner: usize,
    /// The share of the lenslet that is lit.
    pub light: f32,
    /// Where in `runs` this lenslet's runs along x lie, and its runs along y.
    runs: [Range<usize>; 2],
    /// The factor from the summed rise of those runs to the spot's displacement.
    px_per_um: [f32; 2],
}

pub(super) struct Tilts {
    pub lenslets: Vec<Lenslet>,
    /// The first and last sample of each unbroken line of light in a lenslet. The slopes along such a
    /// run add up to the difference between its ends.
    runs: Vec<[u32; 2]>,
    /// The directions of the array's x and y on the detector.
    axes: [[f32; 2]; 2],
}

impl Tilts {
    pub(super) fn new(design: &Design, geometry: &BenchGeometry) -> Self {
        let (side, stride, pupil) = (geometry.samples_per_window, geometry.samples, geometry.pupil());
        // A rise of one wavelength across a lenslet moves its spot by lambda/d.
        let px_per_um = side as f64 * 1000.0 / design.sensor_wavelength_nm / design.pixel_lambda_over_d;
        let mut runs = Vec::new();
        let lenslet = |cell: GridCell| {
            let first = (cell[1] * stride + cell[0]) * side;
            let axes = [(1, stride), (stride, 1)].map(|(along, aside)| {
                let (first_run, mut steps) = (runs.len(), 0);
                for line in 0..side {
                    let samples: Vec<_> = (0..side).map(|step| first + line * aside + step * along).collect();
                    for run in samples.split(|&sample| pupil[sample] == 0.0).filter(|run| run.len() > 1) {
                        runs.push([run[0] as u32, run[run.len() - 1] as u32]);
                        steps += run.len() - 1;
                    }
                }
                (first_run..runs.len(), (px_per_um / steps.max(1) as f64) as f32)
            });
            let lit: f32 = (0..side).flat_map(|y| &pupil[first + y * stride..][..side]).sum();
            let [x0, y0] = geometry.corner_px(cell);
            Lenslet {
                corner: y0 * geometry.frame_px + x0,
                light: lit / (side * side) as f32,

                px_per_um: [axes[0].1, axes[1].1],
                runs: axes.map(|axis| axis.0),
            }
        };
        let lenslets = design.window_cells().into_iter().map(lenslet).collect();
        let axes =
            [[1.0, 0.0], [0.0, 1.0]].map(|axis| geometry.rotation().apply(axis).map(|part| part as f32));
        Self { lenslets, runs, axes }
    }

    /// How far a lenslet's image moves along the detector's x and y.
    #[inline(always)]
    pub(super) fn shift_px(&self, lenslet: &Lenslet, wavefront: &[f32]) -> [f32; 2] {
        let mut shift_px = [0.0; 2];
        for (axis, shift_px) in shift_px.iter_mut().enumerate() {
            let mut rise_um = 0.0;
            for &[from, to] in &self.runs[lenslet.runs[axis].clone()] {
                rise_um += wavefront[to as usize] - wavefront[from as usize];
            }
            *shift_px = rise_um * lenslet.px_per_um[axis];
        }
        let turned_px = |axis: usize| shift_px[0] * self.axes[0][axis] + shift_px[1] * self.axes[1][axis];
        [turned_px(0), turned_px(1)]
    }
}
