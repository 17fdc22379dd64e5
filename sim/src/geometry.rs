//! The sizes of a bench's wavefront, windows and frame.

use crate::grid::{GridCell, Rotation, depth};
use crate::lenslets::LensletArray;
use crate::{Design, SensorKind, Spots};

/// The sizes that follow from a design.
#[derive(Clone, Copy, Debug)]
pub(crate) struct BenchGeometry {
    pub(crate) frame_px: usize,
    /// Pixels across a window. It is 1 for a pyramid.
    pub(crate) window_px: usize,
    /// Pixels before the first pupil of a pyramid.
    pub(crate) margin_px: usize,
    /// The lenslet array of a Shack-Hartmann sensor. A pyramid has none.
    pub(crate) lenslets: Option<LensletArray>,
    pub(crate) samples_per_window: usize,
    /// Samples across the pupil.
    pub(crate) samples: usize,
    pub(crate) sample_m: f64,
    /// Samples across a layer's screen.
    pub(crate) screen_samples: usize,
    obscuration: f64,
}

impl BenchGeometry {
    pub(crate) const MAX_WINDOW_PX: usize = 64;

    /// Works out the sizes. Each value of `design` must be within its range.
    pub(crate) fn of(design: &Design) -> Self {
        let (frame_px, across) = (design.frame_px, design.windows_across);
        let lenslets = (design.sensor == SensorKind::ShackHartmann).then(|| LensletArray::of(design));
        let (window_px, margin_px, wanted_samples) = match lenslets {
            Some(lenslets) if design.spots == Spots::Granulation => (lenslets.window_px(), 0, 4),
            Some(lenslets) => {
                // With n samples a spot repeats every n lambda/d. This many keep the copies well outside
                // the window.
                let field = lenslets.window_px() as f64 * design.pixel_lambda_over_d;
                (lenslets.window_px(), 0, ((field / 0.75).ceil() as usize).max(4))
            }
            None => (1, (frame_px / 2 - across) / 2, 2),
        };
        let samples_per_window = design.samples_per_window.unwrap_or(wanted_samples.max(16 / across));
        let samples = across * samples_per_window;
        let sample_m = design.diameter_m / samples as f64;
        // A screen is periodic. An outer scale away, the metapupil's copies no longer correlate with it.
        let lit_samples =
            samples + (design.field_spread_m(design.highest_layer_m()) / sample_m).ceil() as usize;
        let screen_samples =
            lit_samples + ((design.outer_scale_m / sample_m).ceil() as usize).max(2 * samples);
        Self {
            frame_px,
            window_px,
            margin_px,
            lenslets,
            samples_per_window,
            samples,
            sample_m,
            screen_samples: screen_samples.next_multiple_of(128),
            obscuration: design.obscuration,
        }
    }

    /// The first pixel of the window in `cell`, as x and y.
    pub(crate) fn corner_px(&self, cell: GridCell) -> [usize; 2] {
        match &self.lenslets {
            Some(lenslets) => lenslets.corner_px(cell).map(|px| px as usize),
            None => cell.map(|index| self.margin_px + index),
        }
    }

    /// The rotation from the wavefront's axes to the detector's.
    pub(crate) fn rotation(&self) -> Rotation {
        self.lenslets.map_or(Rotation::NONE, |lenslets| lenslets.rotation)
    }

    /// The x and y of every sample, in pupil radii from the centre.
    pub(crate) fn points(&self) -> impl Iterator<Item = [f64; 2]> + use<> {
        let side = self.samples;
        let radii = move |index: usize| (2 * index + 1) as f64 / side as f64 - 1.0;
        (0..side * side).map(move |index| [radii(index % side), radii(index / side)])
    }

    /// A mask with 1 for each sample that light passes through, and 0 for the others.
    pub(crate) fn pupil(&self) -> Vec<f32> {
        self.points().map(|[x, y]| f32::from(depth(x.hypot(y), self.obscuration) >= 0.0)).collect()
    }

    /// A wavefront with no aberration.
    pub(crate) fn plane(&self) -> Vec<f32> {
        vec![0.0; self.samples * self.samples]
    }
}
