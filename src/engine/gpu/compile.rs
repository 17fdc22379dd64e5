//! Compiles the kernels with NVRTC. Their sources are inside the binary.

use super::card::Card;
use super::layout_check::Checks;
use super::nvrtc::Nvrtc;
use crate::error::Result;

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../../kernels/", $name)))),*] };
}

const SOURCES: &[(&str, &str)] = &sources![
    "baseline.cu",
    "transfer.cu",
    "control_loop.cu",
    "signals.cuh",
    "links.cuh",
    "exchange.cuh",
    "task.cuh",
    "estimators/brightest.cuh",
    "estimators/gravity.cuh",
    "estimators/correlation.cuh",
    "estimators/pyramid.cuh",
    "estimators/pixels.cuh",
    "stage.cuh",
    "sensor.cuh",
    "sense.cuh",
    "reconstruct.cuh",
    "law.cuh",
    "limit.cuh",
    "filters.cuh",
    "actuators.cuh",
    "modal.cuh",
    "report.cuh"
];

/// The source that is repeated for each sensor.
const EACH_SENSOR: &str = "sensor.cuh";

/// Returns a source with its includes expanded in place. `sensors` has the text that goes before and after each sensor's code.
fn expand(name: &str, sensors: &[[String; 2]]) -> String {
    let text = SOURCES.iter().find(|source| source.0 == name).expect("a source of this crate").1;
    let include = |header| match header {
        EACH_SENSOR => {
            sensors.iter().map(|[before, after]| format!("{before}{}{after}", expand(header, &[]))).collect()
        }
        _ => expand(header, sensors),
    };
    let line = |(number, line): (usize, &'static str)| match line.strip_prefix("#include ") {
        Some(header) => format!("{}#line {} \"{name}\"\n", include(header.trim_matches('"')), number + 2),
        None => format!("{}\n", line.replace("#pragma once", "")),
    };
    format!("#line 1 \"{name}\"\n{}", text.lines().enumerate().map(line).collect::<String>())
}

/// Compiles a source into machine code for a card. Unlike PTX, that loads on a driver of an older minor
/// version than NVRTC.
pub fn compile(name: &str, constants: &[(&str, String)], checks: &Checks, card: &Card) -> Result<Vec<u8>> {
    compile_with_sensors(name, constants, &[], checks, card)
}

pub fn compile_with_sensors(
    name: &str,
    constants: &[(&str, String)],
    sensors: &[[String; 2]],
    checks: &Checks,
    card: &Card,
) -> Result<Vec<u8>> {
    let mut options: Vec<_> = constants.iter().map(|(name, value)| format!("-D{name}={value}")).collect();
    // A product and a sum are fused only where the source says `fmaf`, as on the CPU.
    options.extend([
        "--std=c++17".into(),
        "--fmad=false".into(),
        format!("--gpu-architecture=sm_{}", card.capability),
    ]);
    Nvrtc::find(Some(card))?.compile(&(expand(name, sensors) + &checks.source()), &options)
}
