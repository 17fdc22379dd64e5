//! Reads a reference or an offset that is stored as a picture, as CACAO and pyRTC store theirs.

use std::path::Path;

use super::arrays::{same_shape, subject};
use super::layout::used_slopes;
use super::{Geometry, load_values};
use crate::config::{Key, SensorConfig, SensorKind, Values, key};
use crate::error::{About, Result, ensure};
use crate::formats::ImageReader;

/// Returns the slopes in the file of `key`, or `None` if it is not a picture of them.
pub fn load(key: &Key, path: &Path, sensor: &SensorConfig, geometry: &Geometry) -> Result<Option<Vec<f32>>> {
    let subject = subject(key.name, path);
    let shape: Vec<_> =
        ImageReader::open(path).about(&subject)?.shape().iter().copied().filter(|&side| side != 1).collect();
    let read = || load_values(key.name, &Values::File(path.into()), &shape);
    if geometry.kind() == SensorKind::Pixels {
        if shape.len() != 2 || !same_shape(&shape, &[geometry.format.height, geometry.format.width]) {
            return Ok(None);
        }
        let image = read()?;
        let mut values: Vec<_> = geometry.window_pixels().map(|pixel| image[pixel]).collect();
        // The signal sums to 1 over the mask, so its reference must too. An offset is a difference.
        if key == key::sensor::reference {
            let total: f64 = values.iter().copied().map(f64::from).sum();
            ensure!(total > 0.0, "{subject} has no light within the sensor's mask");
            values.iter_mut().for_each(|value| *value = (f64::from(*value) / total) as f32);
        }
        return Ok(Some(values));
    }
    // A table of two columns or two rows may be interleaved, and is no picture.
    let [height, width] = shape[..] else { return Ok(None) };
    if height.min(width) <= 2 || height.max(width) != 2 * height.min(width) {
        return Ok(None);
    }
    let used = used_slopes([height, width], sensor.slope_mask.as_deref()).about(&subject)?;
    ensure!(
        used.len() == geometry.slopes(),
        "{subject} is a map of {height} x {width} with {} slopes in use, but this rig has {}", used.len(), geometry.slopes();
        "set sensor.slope_mask to the mask of the valid slopes"
    );
    let map = read()?;
    Ok(Some(used.into_iter().map(|index| map[index]).collect()))
}
