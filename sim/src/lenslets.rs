//! Where the lenslet array puts its spots on the detector.
//!
//! The wavefront is sampled along the array's own axes. The detector may be turned and shifted against
//! them, and its pixels need not divide the pitch.

use crate::Design;
use crate::grid::{GridCell, Rotation};

#[derive(Clone, Copy, Debug)]
pub(crate) struct LensletArray {
    /// The rotation from the array's axes to the detector's.
    pub(crate) rotation: Rotation,
    pitch_px: f64,
    /// The middle of the array, from the outer corner of the first pixel.
    middle_px: [f64; 2],
    middle_cell: f64,
    field_px: usize,
}

impl LensletArray {
    pub(crate) fn of(design: &Design) -> Self {
        let (frame_px, across) = (design.frame_px, design.windows_across);
        let (pitch_px, spare_px) = match design.lenslet_pitch_px {
            Some(pitch_px) => (pitch_px, 0),
            // An odd pixel is left over at the far edge, so that the windows start on whole pixels.
            None => ((frame_px / across) as f64, frame_px % across % 2),
        };
        Self {
            rotation: Rotation::by(design.lenslet_rotation_deg),
            pitch_px,
            middle_px: design.lenslet_shift_px.map(|shift| (frame_px - spare_px) as f64 / 2.0 + shift),
            middle_cell: (across - 1) as f64 / 2.0,
            field_px: design.field_px.unwrap_or(usize::MAX),
        }
    }

    /// The width of the widest windows that never overlap, in an array turned by 45 degrees or less, or else the field
    /// stop's.
    pub(crate) fn window_px(&self) -> usize {
        self.field_px.min(self.rotation.apply([self.pitch_px, 0.0])[0] as usize)
    }

    /// Where a window would start if it were centred exactly on the axis of the lenslet in `cell`.
    fn exact_corner_px(&self, cell: GridCell) -> [f64; 2] {
        let place = self.rotation.apply(cell.map(|index| (index as f64 - self.middle_cell) * self.pitch_px));
        [0, 1].map(|axis| self.middle_px[axis] + place[axis] - self.window_px() as f64 / 2.0)
    }

    /// The first pixel of that lenslet's window, which may lie outside the frame.
    pub(crate) fn corner_px(&self, cell: GridCell) -> [f64; 2] {
        self.exact_corner_px(cell).map(f64::round)
    }

    /// Tilts each lenslet's part of `wavefront` so that its spot moves from the middle of its window to
    /// the lenslet's axis, which is up to half a pixel away. A lenslet is `side` samples wide.
    pub(crate) fn add_offsets(&self, design: &Design, side: usize, wavefront: &mut [f32]) {
        let samples = design.windows_across * side;
        // A rise of one wavelength across a lenslet moves its spot by lambda/d.
        let um_per_px = design.pixel_lambda_over_d * design.sensor_wavelength_nm / 1000.0;
        for cell in design.window_cells() {
            let offset_px = self.exact_corner_px(cell).map(|exact| exact - exact.round());
            let [tip, tilt] = self.rotation.undo(offset_px).map(|px| px * um_per_px / side as f64);
            for (x, y) in (0..side).flat_map(|y| (0..side).map(move |x| (x, y))) {
                let sample = (cell[1] * side + y) * samples + cell[0] * side + x;
                wavefront[sample] += (tip * x as f64 + tilt * y as f64) as f32;
            }
        }
    }
}
