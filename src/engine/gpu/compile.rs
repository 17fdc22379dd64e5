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
    "sense.cuh",
    "reconstruct.cuh",
    "law.cuh",
    "limit.cuh",
    "filters.cuh",
    "actuators.cuh",
    "modal.cuh",
    "report.cuh"
];

/// Returns a source with its includes expanded in place.
fn expand(name: &str) -> String {
    let text = SOURCES.iter().find(|source| source.0 == name).expect("a source of this crate").1;
    let line = |(number, line): (usize, &str)| match line.strip_prefix("#include ") {
        Some(header) => format!("{}#line {} \"{name}\"\n", expand(header.trim_matches('"')), number + 2),
        None => format!("{}\n", line.replace("#pragma once", "")),
    };
    format!("#line 1 \"{name}\"\n{}", text.lines().enumerate().map(line).collect::<String>())
}

/// Compiles a source into machine code for a card. Unlike PTX, that loads on a driver of an older minor
/// version than NVRTC.
pub fn compile(name: &str, constants: &[(&str, String)], checks: &Checks, card: &Card) -> Result<Vec<u8>> {
    let mut options: Vec<_> = constants.iter().map(|(name, value)| format!("-D{name}={value}")).collect();
    // A product and a sum are fused only where the source says `fmaf`, as on the CPU.
    options.extend([
        "--std=c++17".into(),
        "--fmad=false".into(),
        format!("--gpu-architecture=sm_{}", card.capability),
    ]);
    Nvrtc::find(Some(card))?.compile(&(expand(name) + &checks.source()), &options)
}
