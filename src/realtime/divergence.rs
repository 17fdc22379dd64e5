//! Tells a loop that has gone unstable from one that is only hard at work.
//!
//! A loop has the *wrong sign* when its own steps carry the mirror outward until the deformation has more
//! than doubled, and the residual rises on the way instead of falling. It *oscillates* when its own steps
//! are large and keep undoing each other.
//!
//! Its own steps are the integrator's. While a flat, a reset or a disturbance moves the mirror too, neither
//! is judged. The constants are set by the campaign in `rig/tests/divergence.rs`.
//! Real-time contract: nothing here allocates, and the work does not grow with the mirror.

use super::Symptom;
use crate::engine::State;
use crate::pipeline::{Plan, UNLIMITED, flush};

/// So many actuators, spread over the mirror, stand for all of them.
const WATCHED: usize = 128;
/// The range that a mirror without limits is taken to have.
const NOMINAL_RANGE: f32 = 2.0;
/// A movement is the loop's own if all else moved the mirror by less than this share of it.
const FOREIGN_SHARE: f32 = 0.3;

/// The mirror's way is cut into legs. A leg ends once an actuator has moved by this share of the range,
const LEG_SHARE: f32 = 0.035;
/// and half a time constant, `1 / gain`, has passed. A leg that takes over eight is a drift, and no runaway.
const LEG_TIME_CONSTANTS: [f32; 2] = [0.5, 8.0];
/// A runaway has at least so many legs, each with this cosine to the one before and this share of its residual,
const LEGS: u32 = 3;
const LEG_COSINE: f32 = 0.5;
const LEG_RESIDUAL: f32 = 0.95;
/// and it makes the deformation grow so many times.
const GROWTH: f32 = 2.2;
/// Unless the slew holds it back, it ends by moving this share of the deformation in each time constant. A
/// loop that follows something large and steady moves far less.
const PACE: f32 = 0.25;
/// A residual that grows so many times in one frame has jumped, and no leg spans that. A knock from outside
/// can saturate the sensor, so the jump counts as a rise only if the loop then magnifies the mirror's own shape.
const JUMP: f32 = 1.5;
const MAGNIFYING_COSINE: f32 = 0.7;

/// The longest half period of an oscillation, in frames. A delay of `d` frames gives `2d - 1`.
const LAGS: usize = 16;
/// The frames that its running means remember.
const MEMORY_FRAMES: f32 = 16.0;
/// The least that it must last.
const SWING_FRAMES: u32 = 16;
/// Steps undo each other if those half a period apart have this correlation, with the sign reversed.
const REVERSAL: f32 = 0.65;
/// They are large if their rms is this share of the range or, down to the smaller share, most of the slew.
const SWING_SHARES: [f32; 2] = [0.005, 0.035];
const SLEW_SHARE: f32 = 0.6;
/// Steps of this share of the range throw the spots so far that they lose all rhythm, and count without it.
const THRASHING_SHARE: f32 = 0.1;

/// A value for each watched actuator. A small mirror leaves the rest at zero.
type Sample = [f32; WATCHED];

fn dot(a: &Sample, b: &Sample) -> f32 {
    // In lanes, so that it vectorises.
    let mut lanes = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        lanes = std::array::from_fn(|lane| lanes[lane] + a[lane] * b[lane]);
    }
    lanes.iter().sum()
}

fn length(a: &Sample) -> f32 {
    dot(a, a).sqrt()
}

/// It is not a number if either is zero.
fn cosine(a: &Sample, b: &Sample) -> f32 {
    dot(a, b) / (length(a) * length(b))
}

fn minus(a: &Sample, b: &Sample) -> Sample {
    std::array::from_fn(|index| a[index] - b[index])
}

/// Where the loop and the mirror stood after a frame.
#[derive(Clone, Copy)]
struct Position {
    integrator: Sample,
    /// The mirror's shape, less the flat.
    deformation: Sample,
}

struct Leg {
    movement: Sample,
    residual: f32,
}

/// Legs in a row that went outward with no fall of the residual.
struct Run {
    legs: u32,
    frames: u32,
    first_residual: f32,
    highest_residual: f32,
    first_deformation: f32,
}

struct Runaway {
    /// Of the leg that is under way: where it began, its frames, its mean residual, and how far anything
    /// but the loop has moved the mirror.
    start: Position,
    frames: u32,
    residual: f32,
    foreign: f32,
    /// The last leg and its run, if that leg was the loop's own.
    last: Option<(Leg, Run)>,
    /// What the loop closed on, until the first leg has ended. A pyramid may be saturated by then.
    open_residual: Option<f32>,
    /// If the leg began with a jump: the residual before that.
    calm_residual: Option<f32>,
}

impl Runaway {
    fn at(start: Position) -> Self {
        Self {
            start,
            frames: 0,
            residual: 0.0,
            foreign: 0.0,
            last: None,
            open_residual: None,
            calm_residual: None,
        }
    }

    /// At the end of a leg that completes a runaway: its frames, and how many times the residual has grown.
    fn follow(&mut self, now: &Position, residual: f32, plan: &Plan, range: f32) -> Option<(u32, f32)> {
        self.frames = self.frames.saturating_add(1);
        self.residual += (residual - self.residual) / self.frames.min(8) as f32;
        let movement = minus(&now.integrator, &self.start.integrator);
        let time_constants = self.frames as f32 * plan.gain.abs();
        let farthest = movement.iter().fold(0.0, |farthest, moved| moved.abs().max(farthest));
        if farthest < LEG_SHARE * range || self.frames < 2 || time_constants < LEG_TIME_CONSTANTS[0] {
            return None;
        }
        let Self { start, frames, residual, foreign, last, open_residual, calm_residual } =
            std::mem::replace(self, Self::at(*now));
        if foreign >= FOREIGN_SHARE * length(&movement) {
            return None;
        }
        let (before, after) = (length(&start.deformation), length(&now.deformation));
        let carries_on = |last: &Leg| {
            cosine(&movement, &last.movement) > LEG_COSINE
                && residual > LEG_RESIDUAL * last.residual
                && after > before
                && time_constants <= LEG_TIME_CONSTANTS[1]
        };
        let is_magnifying = cosine(&movement, &start.deformation) > MAGNIFYING_COSINE;
        let earlier_residual = open_residual.or(calm_residual.filter(|_| is_magnifying));
        let run = match last {
            Some((last, run)) if carries_on(&last) => Run {
                legs: run.legs + 1,
                frames: run.frames.saturating_add(frames),
                highest_residual: run.highest_residual.max(residual),
                ..run
            },
            _ => Run {
                legs: 1,
                frames,
                first_residual: earlier_residual.map_or(residual, |earlier| earlier.min(residual)),
                highest_residual: 0.0,
                first_deformation: before,
            },
        };
        let is_at_slew = farthest > 0.9 * plan.limits.slew * frames as f32;
        let is_fast = is_at_slew || length(&movement) > PACE * time_constants * after;
        let is_runaway = run.legs >= LEGS && after > GROWTH * run.first_deformation && is_fast;
        let found = is_runaway.then_some((run.frames, run.highest_residual / run.first_residual));
        self.last = Some((Leg { movement, residual }, run));
        found
    }
}

struct Swing {
    /// The last steps, as a ring, and where the next goes.
    steps: [Sample; LAGS],
    next: usize,
    /// Running means: of a step's product with the one so many frames before, from one frame on; of its square,
    /// now and so many frames before; and of the square of what else moved the mirror.
    products: [f32; LAGS],
    powers: [f32; LAGS + 1],
    foreign_power: f32,
    /// For how long it has been swinging.
    frames: u32,
}

impl Swing {
    const STILL: Self = Self {
        steps: [[0.0; WATCHED]; LAGS],
        next: 0,
        products: [0.0; LAGS],
        powers: [0.0; LAGS + 1],
        foreign_power: 0.0,
        frames: 0,
    };

    /// Whether the mirror's recent movement has been the loop's own.
    fn is_own(&self) -> bool {
        self.foreign_power < FOREIGN_SHARE.powi(2) * self.powers[0]
    }

    /// `large` and `thrashing` are lengths of a step.
    fn follow(&mut self, step: Sample, foreign: f32, large: f32, thrashing: f32) {
        let update = |mean: &mut f32, value: f32| {
            *mean = if value.is_finite() { flush(*mean + (value - *mean) / MEMORY_FRAMES) } else { 0.0 };
        };
        self.powers.copy_within(..LAGS, 1);
        update(&mut self.powers[0], dot(&step, &step));
        update(&mut self.foreign_power, foreign * foreign);
        let mut is_reversing = false;
        for lag in 1..=LAGS {
            let product = &mut self.products[lag - 1];
            update(product, dot(&step, &self.steps[(self.next + LAGS - lag) % LAGS]));
            is_reversing |= -2.0 * *product > REVERSAL * (self.powers[0] + self.powers[lag]);
        }
        self.steps[self.next] = step;
        self.next = (self.next + 1) % LAGS;

        let size = self.powers[0].sqrt();
        let swings = self.is_own() && (is_reversing && size > large || size > thrashing);
        self.frames = if swings { self.frames.saturating_add(1) } else { 0 };
    }
}

pub struct Divergence {
    /// The least that either symptom must last. Zero turns both off.
    frames: u32,
    /// How many times the residual must grow in a runaway.
    ratio: f32,
    watched: Vec<usize>,
    /// The last frame's position and residual.
    last: Option<(Position, f32)>,
    runaway: Option<Runaway>,
    swing: Swing,
}

impl Divergence {
    pub fn new(actuators: usize, frames: u32, ratio: f32) -> Self {
        // Steps of the golden ratio fall into no row or column of a grid.
        let scattered =
            |index: usize| ((index as f64 * 0.618_033_988_75).fract() * actuators as f64) as usize;
        let watched = if actuators <= WATCHED {
            (0..actuators).collect()
        } else {
            (0..WATCHED).map(scattered).collect()
        };
        Self { frames, ratio, watched, last: None, runaway: None, swing: Swing::STILL }
    }

    fn sample(&self, value: impl Fn(usize) -> f32) -> Sample {
        std::array::from_fn(|index| self.watched.get(index).map_or(0.0, |&actuator| value(actuator)))
    }

    /// Takes the state that a measured frame left. Only a closed loop that has light is judged.
    pub fn judge(&mut self, state: &State, plan: &Plan, residual: f32, is_judged: bool) -> Option<Symptom> {
        let limits = &plan.limits;
        let now = Position {
            integrator: self.sample(|actuator| state.integrator[actuator]),
            deformation: self.sample(|actuator| state.sent[actuator] - limits.flat[actuator]),
        };
        let (last, last_residual) = self.last.replace((now, residual)).unwrap_or((now, residual));
        if !is_judged || self.frames == 0 || !residual.is_finite() {
            if self.runaway.take().is_some() {
                self.swing = Swing::STILL;
            }
            return None;
        }
        let widest = self
            .sample(|actuator| limits.max[actuator] - limits.min[actuator])
            .into_iter()
            .fold(0.0, f32::max);
        let range = if widest < UNLIMITED / 2.0 { widest } else { NOMINAL_RANGE };

        let step = minus(&now.integrator, &last.integrator);
        let foreign = length(&minus(&minus(&now.deformation, &last.deformation), &step));
        let large = (SLEW_SHARE * limits.slew).clamp(SWING_SHARES[0] * range, SWING_SHARES[1] * range);
        let [large, thrashing] =
            [large, THRASHING_SHARE * range].map(|rms| rms * (self.watched.len() as f32).sqrt());
        self.swing.follow(step, foreign, large, thrashing);
        if self.swing.frames >= self.frames.max(SWING_FRAMES) {
            return Some(Symptom::Oscillation);
        }
        let closing = || Runaway { open_residual: Some(residual), ..Runaway::at(last) };
        let runaway = self.runaway.get_or_insert_with(closing);
        if residual > JUMP * last_residual {
            // A jump that follows a new flat or a disturbance says nothing about the loop.
            let is_unexplained = self.swing.is_own();
            let calm_residual = runaway.calm_residual.or(Some(last_residual)).filter(|_| is_unexplained);
            *runaway = Runaway { calm_residual, ..Runaway::at(last) };
        }
        runaway.foreign += foreign;
        let (frames, ratio) = runaway.follow(&now, residual, plan, range)?;
        (frames >= self.frames && ratio > self.ratio).then_some(Symptom::WrongSign)
    }
}
