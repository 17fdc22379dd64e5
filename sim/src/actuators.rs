//! Actuators that do not simply follow their commands: they have hysteresis, and they creep.

use crate::Design;

/// Half the width of the play: a command must turn back by twice this before the sticking share follows it.
const PLAY: f32 = 0.1;

pub(crate) struct Actuators {
    hysteresis: f32,
    creep: f32,
    /// The share of the remaining creep that passes in one frame.
    creep_rate: f32,
    /// For each actuator, where its sticking share and its creeping share stand.
    stuck_and_crept: Vec<[f32; 2]>,
}

impl Actuators {
    /// Returns `None` for ideal actuators.
    pub(crate) fn of(design: &Design) -> Option<Self> {
        (design.hysteresis > 0.0 || design.creep > 0.0).then(|| Self {
            hysteresis: design.hysteresis as f32,
            creep: design.creep as f32,
            creep_rate: -(-design.creep_frames.recip()).exp_m1() as f32,
            stuck_and_crept: vec![[0.0; 2]; design.actuators],
        })
    }

    /// Turns this frame's command into the places that the actuators really take.
    pub(crate) fn follow(&mut self, command: &mut [f32]) {
        for (place, [stuck, crept]) in command.iter_mut().zip(&mut self.stuck_and_crept) {
            *stuck = stuck.clamp(*place - PLAY, *place + PLAY);
            *place += self.hysteresis * (*stuck - *place);
            *crept += self.creep_rate * (*place - *crept);
            *place += self.creep * (*crept - *place);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn places(design: Design, commands: &[f32]) -> Vec<f32> {
        let mut actuators = Actuators::of(&Design { actuators: 1, ..design }).unwrap();
        let follow = |&command: &f32| {
            let mut place = [command];
            actuators.follow(&mut place);
            place[0]
        };
        commands.iter().map(follow).collect()
    }

    #[test]
    fn hysteresis_leaves_an_actuator_on_the_side_that_it_came_from() {
        let found = places(Design { hysteresis: 0.2, ..Design::default() }, &[0.05, 0.5, 0.0, -0.5, 0.0]);
        for (found, expected) in found.into_iter().zip([0.04, 0.48, 0.02, -0.48, -0.02]) {
            assert!((found - expected).abs() < 1e-6, "{found} for {expected}");
        }
    }

    #[test]
    fn creep_fades_with_its_time_constant() {
        let found = places(Design { creep: 0.3, creep_frames: 50.0, ..Design::default() }, &[1.0; 100]);
        assert!((found[99] - (1.0 - 0.3 * (-2f32).exp())).abs() < 1e-5, "{}", found[99]);
    }
}
