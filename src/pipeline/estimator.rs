//! How a sensor's pixels become its signal.
//!
//! Each estimator has a stage in `engine/cpu/sense`, another in `kernels/estimators`, and its definition in
//! f64 in `engine/reference/estimators.rs`.

use std::sync::Arc;

use strehl_hw::FrameFormat;

use super::{Correlation, Geometry, Search, flush, load_values};
use crate::config::{SensorConfig, SensorKind, SensorMethod, Values, key};
use crate::error::{Result, ensure};

#[derive(Clone, Debug)]
pub enum Estimator {
    /// Each window's centre of gravity.
    Gravity,
    /// Each window's centre of gravity after its pixels have been cut and weighted, which suits faint or real
    /// spots.
    WeightedGravity(Arc<Weighting>),
    /// How far each window's image lies from a scene, which suits an extended source.
    Correlation(Arc<Correlation>),
    /// The differences between a pyramid's four pupils, divided by the sites' mean flux.
    Pyramid,
    /// The pixels themselves, divided by their sum.
    Pixels,
}

impl Estimator {
    /// The estimator that `[sensor]` asks for. With `may_lack_scene`, a spot stands in for a scene that is not set.
    pub fn load(sensor: &SensorConfig, geometry: &Geometry, may_lack_scene: bool) -> Result<Self> {
        check_keys(sensor, geometry.kind())?;
        if sensor.method == SensorMethod::Correlation {
            let search = Search::load(sensor, geometry)?;
            let correlation = match &sensor.scene {
                None if may_lack_scene => Correlation::stand_in(search),
                scene => Correlation::load(search, scene.as_ref()),
            };
            return Ok(Self::Correlation(correlation?.into()));
        }
        let weighting = Weighting::load(sensor, geometry.format, geometry.table())?;
        Ok(weighting
            .map_or(Self::plain(geometry.kind()), |weighting| Self::WeightedGravity(weighting.into())))
    }

    /// The estimator of a sensor whose rig asks for nothing more.
    pub fn plain(kind: SensorKind) -> Self {
        match kind {
            SensorKind::ShackHartmann => Self::Gravity,
            SensorKind::Pyramid => Self::Pyramid,
            SensorKind::Pixels => Self::Pixels,
        }
    }

    /// Returns the number by which the sites' summed flux is divided to give `m`, or `None` if the signal is
    /// not divided by `m`.
    pub fn flux_shares(&self, sites: usize) -> Option<usize> {
        match self {
            Self::Gravity | Self::WeightedGravity(_) | Self::Correlation(_) => None,
            Self::Pyramid => Some(sites),
            Self::Pixels => Some(1),
        }
    }

    pub fn weighting(&self) -> Option<&Weighting> {
        if let Self::WeightedGravity(weighting) = self { Some(weighting) } else { None }
    }

    pub fn correlation(&self) -> Option<&Correlation> {
        if let Self::Correlation(correlation) = self { Some(correlation) } else { None }
    }
}

/// Refuses a key that the sensor's kind or its method would not read.
pub fn check_keys(sensor: &SensorConfig, kind: SensorKind) -> Result<()> {
    use SensorMethod::{Brightest, Correlation, Gravity};
    let centroids: (&[_], _) = (&[Gravity, Brightest], "\"gravity\" or \"brightest\"");
    let brightest: (&[_], _) = (&[Brightest], "\"brightest\"");
    let correlation: (&[_], _) = (&[Correlation], "\"correlation\"");
    let keys = [
        (key::sensor::method, sensor.method != Gravity, (&[sensor.method][..], "")),
        (key::sensor::weights, sensor.weights.is_some(), centroids),
        (key::sensor::weight_fwhm_px, sensor.weight_fwhm_px.is_some(), centroids),
        (key::sensor::peak_fraction, sensor.peak_fraction.is_some(), centroids),
        (key::sensor::brightest_pixels, sensor.brightest_pixels.is_some(), brightest),
        (key::sensor::scene, sensor.scene.is_some(), correlation),
        (key::sensor::search_px, sensor.search_px.is_some(), correlation),
        (key::sensor::contrast_floor, sensor.contrast_floor.is_some(), correlation),
        (key::sensor::correlation_floor, sensor.correlation_floor.is_some(), correlation),
        (key::sensor::scene_every_s, sensor.scene_every_s.is_some(), correlation),
    ];
    for (key, _, (methods, words)) in keys.into_iter().filter(|&(_, is_set, _)| is_set) {
        ensure!(kind == SensorKind::ShackHartmann, "{key} is for the windows of a Shack-Hartmann sensor");
        ensure!(methods.contains(&sensor.method), "{key} needs sensor.method = {words}");
    }
    ensure!(
        sensor.method != Brightest || sensor.brightest_pixels.is_some(),
        "sensor.method = \"brightest\" needs sensor.brightest_pixels"; "give about as many as a spot covers"
    );
    Ok(())
}

/// Within a window, `p` becomes `max(p - cut, 0) * weight`. The cut is the larger of `peak_fraction * peak` and the
/// brightest pixel that is not among the `brightest_pixels`.
#[derive(Clone, Debug)]
pub struct Weighting {
    /// There is a weight for each pixel of the frame.
    pub weights: Vec<f32>,
    pub peak_fraction: f32,
    pub brightest_pixels: Option<usize>,
}

impl Weighting {
    /// Returns `None` if the rig asks for a plain centre of gravity.
    fn load(sensor: &SensorConfig, format: FrameFormat, windows: &[[u32; 4]]) -> Result<Option<Self>> {
        let &SensorConfig { weight_fwhm_px, peak_fraction, brightest_pixels, .. } = sensor;
        if sensor.weights.is_none()
            && weight_fwhm_px.or(peak_fraction).is_none()
            && brightest_pixels.is_none()
        {
            return Ok(None);
        }
        let unset = Values::Uniform(key::sensor::weights.fill.into());
        let given = sensor.weights.as_ref().unwrap_or(&unset);
        let mut weights = load_values(key::sensor::weights.name, given, &[format.height, format.width])?;
        ensure!(weights.iter().all(|&weight| weight >= 0.0), "sensor.weights has a negative value");
        ensure!(weights.iter().any(|&weight| weight > 0.0), "sensor.weights is zero everywhere");
        if let Some(fwhm_px) = weight_fwhm_px {
            let gaussians = gaussians(format, windows, fwhm_px);
            weights
                .iter_mut()
                .zip(gaussians)
                .for_each(|(weight, gaussian)| *weight = flush(*weight * gaussian));
        }
        Ok(Some(Self {
            weights,
            peak_fraction: flush(peak_fraction.unwrap_or(0.0) as f32),
            brightest_pixels,
        }))
    }
}

/// Returns a map with a Gaussian of height 1 on each window's centre. A pixel that several windows share
/// takes the highest value.
fn gaussians(format: FrameFormat, windows: &[[u32; 4]], fwhm_px: f64) -> Vec<f32> {
    let mut map = vec![0f32; format.pixels()];
    let profile = |place: u32, side: u32| {
        0.5f64.powf(((2.0 * f64::from(place) - f64::from(side - 1)) / fwhm_px).powi(2))
    };
    for &[x0, y0, width, height] in windows {
        for (y, x) in (0..height).flat_map(|y| (0..width).map(move |x| (y, x))) {
            let weight = &mut map[(y0 + y) as usize * format.width + (x0 + x) as usize];
            *weight = weight.max((profile(x, width) * profile(y, height)) as f32);
        }
    }
    map
}

#[cfg(test)]
mod tests {
    use strehl_hw::PixelType;

    use super::*;

    #[test]
    fn a_weight_is_a_half_at_half_the_width_from_the_centre() {
        let map = gaussians(FrameFormat { width: 6, height: 3, pixel: PixelType::U8 }, &[[1, 0, 5, 3]], 2.0);
        assert_eq!(map[6..12], [0.0, 0.0625, 0.5, 1.0, 0.5, 0.0625]);
        assert_eq!(map[2], 0.25);
    }
}
