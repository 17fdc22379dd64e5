//! One mode's part of the modal law, and its response. Frequencies are in cycles per frame.

use std::f64::consts::TAU;

use rustfft::num_complex::Complex64;

use crate::pipeline::UNLIMITED;

/// A mode whose leak is at least this moves no faster by itself than an ordinary integrator does.
const ORDINARY_LEAK: f32 = 0.95;

/// `v[t] = leak * clamp(u[t-1], ±limit) - gain * F(x)[t]`, where F is the taps and then the sections.
#[derive(Clone, Debug, PartialEq)]
pub struct ModeFilter {
    pub gain: f32,
    pub leak: f32,
    pub limit: f32,
    pub pseudo_open_loop: f32,
    /// There is at least one tap.
    pub taps: Vec<f32>,
    pub sections: Vec<Section>,
}

/// A filter of second order: `(b0 + b1/z + b2/z²) / (1 + a1/z + a2/z²)`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Section {
    pub b: [f32; 3],
    /// `a1` and `a2`.
    pub a: [f32; 2],
}

/// The value of a polynomial in `1/z`, whose first coefficient is the constant.
fn polynomial(coefficients: &[f32], one_frame: Complex64) -> Complex64 {
    coefficients.iter().rfold(Complex64::ZERO, |sum, &coefficient| sum * one_frame + f64::from(coefficient))
}

/// The response of a delay. A fraction of a frame mixes the commands on either side.
pub fn delay_response(delay_frames: f64, frequency: f64) -> Complex64 {
    let (whole, fraction) = (delay_frames.trunc(), delay_frames.fract());
    Complex64::cis(-TAU * frequency * whole) * (1.0 - fraction + fraction * Complex64::cis(-TAU * frequency))
}

impl Section {
    /// The section that changes nothing.
    pub const PLAIN: Self = Self { b: [1.0, 0.0, 0.0], a: [0.0; 2] };

    /// `a1` and `a2` for a pair of poles at this frequency and radius.
    pub fn poles(frequency: f64, radius: f64) -> [f32; 2] {
        [-2.0 * radius * (TAU * frequency).cos(), radius * radius].map(|value| value as f32)
    }

    /// The row that SciPy's `sos` has for it.
    pub fn row(self) -> [f32; 6] {
        let Self { b: [b0, b1, b2], a: [a1, a2] } = self;
        [b0, b1, b2, 1.0, a1, a2]
    }

    /// The pole that is farthest from zero. The section is stable if that lies within the unit circle.
    pub fn outer_pole(self) -> Complex64 {
        let [a1, a2] = self.a.map(f64::from);
        let root = Complex64::from(a1 * a1 - 4.0 * a2).sqrt();
        (if a1 > 0.0 { -root } else { root } - a1) / 2.0
    }

    pub fn is_stable(self) -> bool {
        let [a1, a2] = self.a.map(f64::from);
        a2 < 1.0 && a1.abs() < 1.0 + a2
    }
}

impl ModeFilter {
    pub fn integrator(gain: f32, leak: f32) -> Self {
        Self { gain, leak, limit: UNLIMITED, pseudo_open_loop: 0.0, taps: vec![1.0], sections: Vec::new() }
    }

    /// The coefficient of F on its newest input.
    pub fn first(&self) -> f64 {
        self.sections.iter().fold(self.taps[0].into(), |first, section| first * f64::from(section.b[0]))
    }

    /// Whether it is more than an integrator, because it remembers earlier frames.
    pub fn has_memory(&self) -> bool {
        self.pseudo_open_loop != 0.0 || self.taps.len() > 1 || !self.sections.is_empty()
    }

    /// Whether it may want another command than the mirror has, however small the slopes are.
    pub fn may_jump(&self) -> bool {
        self.has_memory() || self.leak < ORDINARY_LEAK || self.limit < UNLIMITED
    }

    /// The response of the gain times F.
    pub fn response(&self, frequency: f64) -> Complex64 {
        let one_frame = Complex64::cis(-TAU * frequency);
        let taps = f64::from(self.gain) * polynomial(&self.taps, one_frame);
        self.sections.iter().fold(taps, |response, Section { b, a: [a1, a2] }| {
            response * polynomial(b, one_frame) / polynomial(&[1.0, *a1, *a2], one_frame)
        })
    }

    /// Runs F over a signal in f64, from the state that its first value would have led to.
    pub fn filtered(&self, signal: &[f64]) -> Vec<f64> {
        let padded: Vec<f64> =
            std::iter::repeat_n(signal[0], self.taps.len() - 1).chain(signal.iter().copied()).collect();
        let mut output = vec![0.0; signal.len()];
        for (start, &tap) in self.taps.iter().rev().enumerate() {
            output.iter_mut().zip(&padded[start..]).for_each(|(sum, value)| *sum += f64::from(tap) * value);
        }
        for section in &self.sections {
            let [b0, b1, b2, _, a1, a2] = section.row().map(f64::from);
            let (mut inputs, mut outputs) =
                ([output[0]; 2], [output[0] * (b0 + b1 + b2) / (1.0 + a1 + a2); 2]);
            for value in &mut output {
                let next = b0 * *value + b1 * inputs[0] + b2 * inputs[1] - a1 * outputs[0] - a2 * outputs[1];
                inputs = [*value, inputs[0]];
                outputs = [next, outputs[0]];
                *value = next;
            }
        }
        output
    }
}
