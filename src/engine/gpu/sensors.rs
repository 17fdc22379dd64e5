//! What the kernel is told of each sensor when it is compiled.

use strehl_hw::PixelType;

use super::contents::tables_at;
use super::layout::KernelLayout;
use super::tasks::{PIECE, TaskSize};
use crate::engine::columns::divides_signal;
use crate::pipeline::{Estimator, Plan, Search, SensorPlan, Sites};

/// The C++ that goes before and after each sensor's copy of kernels/sensor.cuh. `slot_bytes` has each camera's.
pub fn namespaces(plan: &Plan, layout: &KernelLayout, slot_bytes: &[usize]) -> Vec<[String; 2]> {
    let namespace = |(number, sensor): (usize, &SensorPlan)| {
        let (geometry, room) = (&sensor.geometry, layout.task_rooms[number]);
        let (weighting, correlation) = (sensor.estimator.weighting(), sensor.estimator.correlation());
        // This gives the windows' common width or height, or zero if they differ.
        let common = |field: usize| {
            let first = geometry.table()[0][field];
            let is_common = matches!(geometry.sites, Sites::Windows(_))
                && geometry.table().iter().all(|window| window[field] == first);
            if is_common { first as usize } else { 0 }
        };
        let sizes = [
            ("SENSOR", number),
            ("CAMERA", sensor.camera),
            ("PIXELS", geometry.format.pixels()),
            ("SLOT_BYTES", slot_bytes[sensor.camera]),
            ("PER_SITE", geometry.per_site()),
            ("SITES", geometry.site_count()),
            ("DIVIDES_SIGNAL", divides_signal(plan, sensor).into()),
            ("FLUX_SHARES", sensor.flux_shares().unwrap_or(1)),
            ("FLUX_START", layout.flux_start(plan, number)),
            ("TABLES_AT", tables_at(plan, number)),
            ("WEIGHTED", weighting.is_some().into()),
            ("WINDOW_WIDTH", common(2)),
            ("WINDOW_HEIGHT", common(3)),
            ("MOST_PIECES", room.pieces),
            ("MOST_COLUMNS", room.columns),
            ("MOST_SITES", room.sites),
            ("BRIGHTEST_PIXELS", weighting.and_then(|weighting| weighting.brightest_pixels).unwrap_or(0)),
            ("SCENE_PIXELS", correlation.map_or(1, |correlation| correlation.template.len())),
            ("CORRELATION_WORDS", correlation_words(sensor, room)),
        ];
        let floor = |of: fn(&Search) -> f32| correlation.map_or(0.0, |correlation| of(&correlation.search));
        let reals = [
            ("PEAK_FRACTION", weighting.map_or(0.0, |weighting| weighting.peak_fraction)),
            ("LEAST_SPREAD", floor(Search::least_spread)),
            ("LEAST_SCORE", floor(Search::least_score)),
        ];
        let sizes = sizes.map(|(name, size)| format!("constexpr u32 {name} = {size};\n")).concat();
        // A double holds the value exactly.
        let reals =
            reals.map(|(name, value)| format!("constexpr float {name} = {:e};\n", f64::from(value))).concat();
        [
            format!(
                "namespace sensor{number} {{\nusing Pixel = {};\n{sizes}{reals}",
                pixel_type(geometry.format.pixel)
            ),
            format!("using Estimator = {};\n}}\n", estimator_class(&sensor.estimator)),
        ]
    };
    plan.sensors.iter().enumerate().map(namespace).collect()
}

/// The size of `Work` in kernels/estimators/correlation.cuh, in words. It is zero for any other estimator.
fn correlation_words(sensor: &SensorPlan, room: TaskSize) -> usize {
    let Some(search) = sensor.estimator.correlation().map(|correlation| correlation.search) else { return 0 };
    let ([width, height], shifts) = (search.template_px(), search.shifts());
    let window = 2 * shifts * search.width + search.width * search.height + 2 * shifts * shifts + 2;
    height * width.next_multiple_of(4) + room.sites * window
}

/// The size of `Stage` in kernels/stage.cuh without its task, in words.
pub fn stage_words(sensor: &SensorPlan, room: TaskSize) -> usize {
    let pixels = room.pieces * PIECE / sensor.geometry.format.pixel.bytes();
    (pixels + 2 * room.columns + 3 * room.sites).next_multiple_of(4)
        + correlation_words(sensor, room) / 4 * 4
        + 4
}

/// The class in kernels/estimators that is an estimator's stage.
fn estimator_class(estimator: &Estimator) -> String {
    match estimator {
        Estimator::Gravity | Estimator::WeightedGravity(_) => "GravityStage".into(),
        Estimator::Pyramid => "PyramidStage".into(),
        Estimator::Pixels => "PixelsStage".into(),
        Estimator::Correlation(correlation) => {
            let Search { reach_px, width, height, .. } = correlation.search;
            format!("CorrelationStage<{reach_px}, {width}, {height}>")
        }
    }
}

/// A pixel's type in C++.
pub fn pixel_type(pixel: PixelType) -> &'static str {
    match pixel {
        PixelType::U8 => "unsigned char",
        PixelType::U16 => "unsigned short",
        PixelType::I16 => "short",
        PixelType::F32 => "float",
    }
}
