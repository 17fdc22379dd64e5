//! The modal law in its textbook form, in f64. It shares nothing with the engines' form, which is split at the send.

use super::{EPSILON, Expected};
use crate::config::Precision;
use crate::engine::modal::{Continuity, HISTORY};
use crate::engine::{LawState, ModalState};
use crate::pipeline::Plan;
use crate::pipeline::modal::{ModalLaw, ModeFilter};

fn dot(row: &[f32], values: impl IntoIterator<Item = f64>) -> f64 {
    row.iter().zip(values).map(|(&weight, value)| f64::from(weight) * value).sum()
}

/// The sum of the magnitudes of a product's terms, to which its rounding error is proportional.
fn size(row: &[f32], values: impl IntoIterator<Item = f64>) -> f64 {
    row.iter().zip(values).map(|(&weight, value)| (f64::from(weight) * value).abs()).sum()
}

/// One mode's `v`, and the size of its terms. `seen` is `R s`.
fn wanted(filter: &ModeFilter, mode: usize, state: &ModalState, delay_frames: f64, seen: f64) -> (f64, f64) {
    let remembered = |row: usize| f64::from(state.row(row)[mode]);
    let amount = |age: usize| remembered(HISTORY + state.row_aged(age));
    let (whole, fraction) = (delay_frames as usize, delay_frames.fract());
    let added_back = match f64::from(filter.pseudo_open_loop) {
        0.0 => 0.0,
        share => share * ((1.0 - fraction) * amount(whole) + fraction * amount(whole + 1)),
    };
    let earlier = || (1..HISTORY).map(|age| remembered(state.row_aged(age)));
    let mut output = dot(&filter.taps, [seen - added_back].into_iter().chain(earlier()));
    let mut terms = size(&filter.taps, [seen.abs() + added_back.abs()].into_iter().chain(earlier()));
    for (number, section) in filter.sections.iter().enumerate() {
        let (b0, kept) = (f64::from(section.b[0]), remembered(2 * HISTORY + 2 * number));
        output = b0 * output + kept;
        terms = b0.abs() * terms + kept.abs();
    }
    let [gain, leak, limit] = [filter.gain, filter.leak, filter.limit].map(f64::from);
    (leak * amount(1).clamp(-limit, limit) - gain * output, amount(1).abs() + gain.abs() * terms)
}

/// Turns what the integrator alone would make of `c` into what the whole law does. `doubts` are the rounding errors
/// that each of the `slopes` may bring to a product.
pub fn apply(
    plan: &Plan,
    law: &ModalLaw,
    state: &LawState,
    [slopes, doubts]: [&[f64]; 2],
    free: &mut [Expected],
) {
    assert_eq!(state.modal.progress.continuity, Continuity::Running, "the engine has not prepared this step");
    let (basis, actuators) = (&law.basis, plan.actuators());
    let summing = EPSILON * (16.0 + (actuators + basis.count) as f64 / 64.0);
    let (alone, before) = (free.to_vec(), || state.integrator.iter().map(|&value| f64::from(value)));
    for (mode, filter) in law.filters.iter().enumerate() {
        let from_commands = &basis.from_commands[mode * actuators..][..actuators];
        let seen = dot(&basis.from_slopes[mode * slopes.len()..], slopes.iter().copied());
        let (wanted, terms) = wanted(filter, mode, &state.modal, law.delay_frames.unwrap_or(1.0), seen);
        let change = wanted - dot(from_commands, alone.iter().map(|alone| alone.value));
        let doubt = summing * (terms + size(from_commands, before()));
        for (free, &shape) in free.iter_mut().zip(&basis.modes[mode * actuators..]) {
            free.value += f64::from(shape) * change;
            free.tolerance += f64::from(shape).abs() * doubt;
        }
    }
    // In f16 it is the whole law's matrix that is rounded.
    let storing = if law.newest.precision() == Precision::F16 { 0.5f64.powi(11) } else { EPSILON };
    let share = f64::from(state.modal.faded(plan.before_the_send().law).gain);
    for (actuator, ((free, before), is_driven)) in
        free.iter_mut().zip(before()).zip(plan.driven()).enumerate()
    {
        let errors = slopes.iter().zip(doubts).map(|(slope, doubt)| doubt + storing * slope.abs());
        free.tolerance += if is_driven { size(law.newest.row(actuator), errors) } else { 0.0 };
        free.value = before + share * (free.value - before);
    }
}
