//! Designs the filters of `[[modal.reject]]`.
//!
//! Each vibration adds one section, `1 + Q`, where `Q` is a resonance at its frequency. The residue of `Q` is
//! chosen so that the closed loop gets a notch there, of the width that was asked for, whatever phase the delay and
//! the rest of the filter have. `Q` has a zero at zero frequency, which leaves slow changes to the rest.

use std::f64::consts::{PI, TAU};

use rustfft::num_complex::Complex64;

use super::{MOST_SECTIONS, ModeFilter, Plant, Section};
use crate::config::Reject;
use crate::error::{About, Error, Result, ensure};

/// The share of a vibration's amplitude that an integrator's notch leaves at its centre. It is above zero, since F
/// must be stable.
const DEPTH: f64 = 0.02;
/// Single precision cannot place a narrower notch than this share of the rate.
const NARROWEST: f64 = 5e-5;

/// The section that gives `filter` a notch. The frequency and the full width are in cycles per frame.
fn notch(filter: &ModeFilter, frequency: f64, width: f64, delay_frames: f64) -> Section {
    let plant = Plant::assumed_by(filter, delay_frames);
    let [numerator, denominator] = filter.rejection(delay_frames, &plant, frequency);
    let (half_width, around_loop) = (PI * width, denominator - numerator);
    // An integrator's notch has F's poles as its zeros, and a pseudo open loop's has them as its poles.
    let (damping, residue) = match filter.pseudo_open_loop == 0.0 {
        true => (DEPTH * half_width, (1.0 - DEPTH) * half_width * denominator / around_loop),
        false => (half_width, half_width * numerator / around_loop),
    };
    // Q = (1 - 1/z) (q0 + q1/z) / (1 + a1/z + a2/z²) has this residue if q0 + q1/z has the value `wanted`.
    let (one_frame, radius) = (Complex64::cis(-TAU * frequency), 1.0 - damping);
    let wanted = residue * (1.0 - radius * one_frame * one_frame) / (1.0 - one_frame);
    let q1 = wanted.im / one_frame.im;
    let q0 = wanted.re - q1 * one_frame.re;
    let a = Section::poles(frequency, radius);
    let [a1, a2] = a.map(f64::from);
    Section { b: [1.0 + q0, a1 + q1 - q0, a2 - q1].map(|value| value as f32), a }
}

fn add(filters: &mut [ModeFilter], line: &Reject, delay_frames: f64, rate_hz: f64) -> Result<()> {
    let &Reject { ref modes, hz, width_hz } = line;
    ensure!(!modes.is_empty(), "it names no modes");
    ensure!(
        hz > 0.0 && hz < rate_hz / 2.0,
        "hz must be above 0 and under {}, which is half the rate",
        rate_hz / 2.0
    );
    let [narrowest, widest] = [NARROWEST * rate_hz, hz.min(rate_hz / 2.0 - hz)];
    ensure!(
        (narrowest..=widest).contains(&width_hz),
        "width_hz is {width_hz}, but must be from {narrowest} to {widest} at this frequency"
    );
    for (place, &mode) in modes.iter().enumerate() {
        ensure!(
            mode < filters.len(),
            "there is no mode {mode}: the law's run from 0 to {}",
            filters.len() - 1
        );
        ensure!(!modes[..place].contains(&mode), "it names mode {mode} twice");
        let filter = &mut filters[mode];
        // A mode without gain is not controlled.
        if filter.gain == 0.0 {
            continue;
        }
        ensure!(
            filter.sections.len() < MOST_SECTIONS,
            "mode {mode} would have over {MOST_SECTIONS} sections"
        );
        let before = filter.clone();
        let section = notch(filter, hz / rate_hz, width_hz / rate_hz, delay_frames);
        filter.sections.push(section);
        let plant = Plant::assumed_by(filter, delay_frames);
        ensure!(section.is_stable(), "hz is too low for single precision at this rate");
        if let Some((factor, delay)) = filter.weak_point(delay_frames, &plant) {
            let help = match before.weak_point(delay_frames, &plant) {
                Some(_) => format!(
                    "its gain of {} is too high even without this line: lower modal.gain",
                    filter.gain
                ),
                None => "lower width_hz, or change modal.gain".into(),
            };
            return Err(Error::new(format!(
                "it leaves too little margin: mode {mode} would be unstable at {factor} times its loop gain and a delay \
                 of {delay:.2} frames, and the loop's delay is {delay_frames:.2}"
            ))
            .help(help));
        }
    }
    Ok(())
}

/// Adds a section for each line to the filters of its modes.
pub fn add_all(filters: &mut [ModeFilter], lines: &[Reject], delay_frames: f64, rate_hz: f64) -> Result<()> {
    lines.iter().try_for_each(|line| {
        add(filters, line, delay_frames, rate_hz).about(format_args!("modal.reject at {} Hz", line.hz))
    })
}
