//! What Python sees of a controller, beyond its public interface.

use super::NumpyArray;
use crate::config::{Key, SensorKind, key};
use crate::error::Result;
use crate::rig::Controller;

/// The array that a key has put in force, if the key stands for one that is kept.
pub fn array_in_force(controller: &Controller, name: &str) -> Result<Option<NumpyArray>> {
    let Some(key) = Key::named(name) else { return Ok(None) };
    let (setup, geometry) = (controller.setup(), &controller.setup().plan.sensor().geometry);
    let sites_key = match geometry.kind() {
        SensorKind::ShackHartmann => Some(key::sensor::subapertures),
        SensorKind::Pyramid => Some(key::sensor::pupils),
        SensorKind::Pixels => None,
    };
    if sites_key == Some(key) {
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
