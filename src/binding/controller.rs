//! What Python sees of a controller, beyond its public interface.

use super::NumpyArray;
use crate::config::Key;
use crate::error::Result;
use crate::rig::Controller;

/// The array that a key has put in force, if the key stands for one that is kept.
pub fn array_in_force(controller: &Controller, name: &str) -> Result<Option<NumpyArray>> {
    let Some(key) = Key::named(name) else { return Ok(None) };
    let setup = controller.setup();
    if let Some(&sensor) = setup.config.sensors_of(key).first()
        && setup.plan.sensors[sensor].sites_key() == Some(key.plain())
    {
        let geometry = &setup.plan.sensors[sensor].geometry;
        return NumpyArray::of("int32", &[geometry.site_count(), 4], geometry.table().as_flattened())
            .map(Some);
    }
    setup
        .plan
        .array(key, &setup.config)
        .map(|(shape, values)| NumpyArray::of("float32", &shape, values))
        .transpose()
}

/// Every key in force, by its table, as JSON.
pub fn keys_in_force(controller: &Controller) -> Result<String> {
    Ok(serde_json::to_value(&controller.setup().config)?.to_string())
}

/// Each camera's name, and the height and the width of its frames. A rig that names none has one, `camera`.
pub fn cameras(controller: &Controller) -> Vec<(String, (usize, usize))> {
    let (names, formats) = (controller.setup().config.camera_names(), controller.setup().plan.formats());
    names
        .into_iter()
        .zip(formats)
        .map(|(name, format)| (name.unwrap_or("camera").into(), (format.height, format.width)))
        .collect()
}
