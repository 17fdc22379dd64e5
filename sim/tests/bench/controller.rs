//! The simplest controller that can close the loop: it knows the layout, and measures the rest.

use strehl_hw::Mirror;
use strehl_sim::{Design, Light};

use crate::rig::DrivenBench;

const THRESHOLD: f64 = 20.0;
const POKE: f32 = 0.004;
const GAIN: f64 = 0.4;
const LEAK: f64 = 0.995;
/// The damping of the least-squares fit, as a share of the strongest actuator's squared response.
const DAMPING: f64 = 0.002;

#[derive(Clone)]
pub struct SimpleController {
    dark: Vec<f64>,
    flat: Vec<f64>,
    reference: Vec<f64>,
    /// The control matrix, as `[actuator][slope]`.
    matrix: Vec<Vec<f64>>,
    pub command: Vec<f32>,
}

impl SimpleController {
    pub fn calibrated(design: &Design) -> Self {
        let mut rig = DrivenBench::new(&Design { delay_frames: 1.0, ..design.clone() }, Light::Off);
        let dark = rig.mean_frame(32);
        rig.bench.panel.set_light(Light::Flat);
        let lit: Vec<_> = rig.mean_frame(32).iter().zip(&dark).map(|(lit, dark)| lit - dark).collect();
        let level = lit.iter().sum::<f64>() / lit.len() as f64;
        let flat = lit.iter().map(|lit| level / lit).collect();
        let command = vec![0.0; design.actuators];
        let mut controller = Self { dark, flat, reference: Vec::new(), matrix: Vec::new(), command };
        rig.bench.panel.set_light(Light::Lamp);
        controller.reference = controller.measure(&mut rig);
        let response = |actuator: usize| {
            let [push, pull] = [POKE, -POKE].map(|poke| {
                let mut command = controller.command.clone();
                command[actuator] = poke;
                rig.bench.mirror.send(&command).unwrap();
                controller.measure(&mut rig)
            });
            push.iter().zip(pull).map(|(push, pull)| (push - pull) / f64::from(2.0 * POKE)).collect()
        };
        controller.matrix = invert((0..design.actuators).map(response).collect());
        controller
    }

    fn measure(&self, rig: &mut DrivenBench) -> Vec<f64> {
        let mut frame = rig.frame();
        for (pixel, (dark, flat)) in frame.iter_mut().zip(self.dark.iter().zip(&self.flat)) {
            *pixel = ((*pixel - dark) * flat - THRESHOLD).max(0.0);
        }
        rig.signals(&frame).concat()
    }

    pub fn run(&mut self, rig: &mut DrivenBench, frames: usize) {
        for _ in 0..frames {
            let slopes: Vec<_> =
                self.measure(rig).iter().zip(&self.reference).map(|(now, zero)| now - zero).collect();
            for (value, row) in self.command.iter_mut().zip(&self.matrix) {
                *value = (LEAK * f64::from(*value) - GAIN * dot(row, &slopes)).clamp(-1.0, 1.0) as f32;
            }
            rig.bench.mirror.send(&self.command).unwrap();
        }
    }
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Solves the damped normal equations by Gauss-Jordan elimination.
fn invert(responses: Vec<Vec<f64>>) -> Vec<Vec<f64>> {
    let count = responses.len();
    let damping = DAMPING * responses.iter().map(|row| dot(row, row)).fold(0.0, f64::max);
    let augmented =
        |row: &Vec<f64>| responses.iter().map(|other| dot(row, other)).chain(row.clone()).collect();
    let mut rows: Vec<Vec<f64>> = responses.iter().map(augmented).collect();
    (0..count).for_each(|at| rows[at][at] += damping);
    for at in 0..count {
        let pivot: Vec<_> = rows[at].iter().map(|value| value / rows[at][at]).collect();
        for row in &mut rows {
            let factor = row[at];
            row.iter_mut().zip(&pivot).for_each(|(value, pivot)| *value -= factor * pivot);
        }
        rows[at] = pivot;
    }
    rows.iter().map(|row| row[count..].to_vec()).collect()
}
