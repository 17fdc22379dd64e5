//! Detects a wrong sign. The mirror's path is cut into legs, and a runaway is several legs in a row that go
//! outward while the residual does not fall.

use super::FOREIGN_SHARE;
use super::sample::{Position, WatchedValues, cosine, length, minus};

/// A leg cannot end until an actuator has moved by this share of the range.
const LEG_SHARE: f32 = 0.035;
/// The shortest and the longest leg, in time constants of `1 / gain` frames. A leg cannot end before the
/// first, and one that takes longer than the second is a drift and not a runaway.
const LEG_TIME_CONSTANTS: [f32; 2] = [0.5, 8.0];
/// A runaway has at least `LEGS` legs. Each has a cosine above `LEG_COSINE` with the leg before, and more
/// than `LEG_RESIDUAL` times that leg's residual.
const LEGS: u32 = 3;
const LEG_COSINE: f32 = 0.5;
const LEG_RESIDUAL: f32 = 0.95;
/// A runaway multiplies the deformation by more than this.
const GROWTH: f32 = 2.2;
/// Unless the slew limit holds it back, a runaway's last leg moves the mirror by this share of the
/// deformation in each time constant. A loop that follows something large and steady moves far less.
const PACE: f32 = 0.25;
/// A residual that grows by this factor in one frame has jumped, and no leg spans a jump. A knock from
/// outside can saturate the sensor, so the jump counts as a rise only if the loop then magnifies the mirror's
/// own shape.
const JUMP: f32 = 1.5;
const MAGNIFYING_COSINE: f32 = 0.8;
/// A runaway's deformation and its residual also reach these multiples of any in the time before it. One swing of a
/// strong vibration carries the mirror outward as fast, but is much like the swings before.
const BEYOND_PEAKS: [f32; 2] = [1.25, 1.08];

struct Leg {
    movement: WatchedValues,
    residual: f32,
}

/// Legs in a row that went outward with no fall of the residual.
struct OutwardLegs {
    legs: u32,
    frames: u32,
    first_residual: f32,
    highest_residual: f32,
    first_deformation: f32,
    earlier_peaks: [f32; 2],
}

pub struct Runaway {
    /// These four describe the current leg: where it began, how many frames it has lasted, its mean residual,
    /// and how far anything but the loop has moved the mirror.
    start: Position,
    frames: u32,
    residual: f32,
    foreign: f32,
    /// The last leg and the run of legs that it belongs to, if that leg was the loop's own movement.
    last: Option<(Leg, OutwardLegs)>,
    /// The residual at which the loop was closed. It is kept until the first leg has ended, since a pyramid
    /// may be saturated by then.
    open_residual: Option<f32>,
    /// The residual before the jump, if the leg began with one.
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

    /// Starts to follow a loop that has just been closed at this residual.
    pub fn closing(start: Position, residual: f32) -> Self {
        Self { open_residual: Some(residual), ..Self::at(start) }
    }

    /// Starts again from `last` if the residual has jumped since then. A jump that a new flat or a
    /// disturbance explains says nothing about the loop.
    pub fn note_jump(&mut self, last: Position, [before, now]: [f32; 2], is_explained: bool) {
        if now > JUMP * before {
            let calm_residual = self.calm_residual.or(Some(before)).filter(|_| !is_explained);
            *self = Self { calm_residual, ..Self::at(last) };
        }
    }

    /// Takes one frame. If it ends a leg that completes a runaway, this returns how many frames the runaway
    /// has lasted, and the factor by which the residual has grown.
    pub fn follow(
        &mut self,
        now: &Position,
        residual: f32,
        foreign: f32,
        (gain, slew): (f32, f32),
        range: f32,
    ) -> Option<(u32, f32)> {
        self.foreign += foreign;
        self.frames = self.frames.saturating_add(1);
        self.residual += (residual - self.residual) / self.frames.min(8) as f32;
        let movement = minus(&now.integrator, &self.start.integrator);
        let time_constants = self.frames as f32 * gain;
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
            Some((last, run)) if carries_on(&last) => OutwardLegs {
                legs: run.legs + 1,
                frames: run.frames.saturating_add(frames),
                highest_residual: run.highest_residual.max(residual),
                ..run
            },
            _ => OutwardLegs {
                legs: 1,
                frames,
                first_residual: earlier_residual.map_or(residual, |earlier| earlier.min(residual)),
                highest_residual: 0.0,
                first_deformation: before,
                earlier_peaks: start.peaks,
            },
        };
        let is_at_slew = farthest > 0.9 * slew * frames as f32;
        let is_fast = is_at_slew || length(&movement) > PACE * time_constants * after;
        let [least_deformation, least_residual] = [0, 1].map(|at| BEYOND_PEAKS[at] * run.earlier_peaks[at]);
        let has_grown = after > least_deformation.max(GROWTH * run.first_deformation)
            && run.highest_residual > least_residual;
        let is_runaway = run.legs >= LEGS && has_grown && is_fast;
        let found = is_runaway.then_some((run.frames, run.highest_residual / run.first_residual));
        self.last = Some((Leg { movement, residual }, run));
        found
    }
}
