//! The power spectrum of the slopes over the last seconds, from every frame.
//!
//! The spectrum is the mean of the spectra of single slopes, as in `strehl analyze`. The spectrum of their
//! rms would show a vibration at twice its frequency.

use std::collections::VecDeque;

use crate::error::Result;
use crate::realtime::{Fate, Mode, Tick};
use crate::spectrum::{Spectrum, Transform, Welch};

/// At most this many slopes, spread evenly, are transformed. They stand for all the slopes.
const MOST_CHANNELS: usize = 256;
const WINDOWS: usize = 8;
/// A gap of up to this many frames is filled with the frame after it. A longer one loses the window.
const LONGEST_GAP: u64 = 3;

/// Returns the number of frames in a window: about half a second of them.
pub fn window(rate_hz: f64) -> usize {
    ((rate_hz / 2.0) as usize).clamp(64, 1024).next_power_of_two()
}

pub struct Spectra<'a> {
    welch: Welch<'a>,
    stride: usize,
    channels: Vec<f32>,
    /// The last frame's id, and whether the loop was closed.
    last: Option<(u64, bool)>,
    /// The latest windows with the loop not closed, and with it closed.
    recent: [VecDeque<Spectrum>; 2],
}

impl<'a> Spectra<'a> {
    pub fn new(transform: &'a Transform, slopes: usize) -> Result<Self> {
        let stride = slopes.div_ceil(MOST_CHANNELS);
        let welch = Welch::new(transform, slopes.div_ceil(stride), 1)?;
        Ok(Self { welch, stride, channels: Vec::new(), last: None, recent: Default::default() })
    }

    pub fn add(&mut self, tick: &Tick, slopes: &[f32]) {
        if tick.fate != Fate::Measured {
            return;
        }
        let closed = tick.mode == Mode::Closed;
        let recent = &mut self.recent[usize::from(closed)];
        let last = self.last.replace((tick.frame, closed)).filter(|last| last.1 == closed);
        let periods = last.and_then(|last| tick.frame.checked_sub(last.0));
        let periods = periods.filter(|periods| (1..=LONGEST_GAP + 1).contains(periods));
        if last.is_none() {
            recent.clear();
        }
        if periods.is_none() {
            self.welch.restart();
        }
        self.channels.clear();
        self.channels.extend(slopes.iter().step_by(self.stride));
        (0..periods.unwrap_or(1)).for_each(|_| self.welch.add(&self.channels));
        recent.extend(Some(self.welch.take()).filter(|spectrum| spectrum.windows > 0));
        if recent.len() > WINDOWS {
            recent.pop_front();
        }
    }

    /// Returns the density per hertz in each bin from zero to half the rate, for the closed loop or the open
    /// one. The spectrum of the state that the loop has left stays as it was, for comparison.
    pub fn density(&self, closed: bool, rate_hz: f64) -> Vec<f32> {
        let mut sum = Spectrum::default();
        self.recent[usize::from(closed)].iter().for_each(|spectrum| sum.merge(spectrum));
        sum.density(rate_hz).iter().map(|&[_, density]| density as f32).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vibration_shows_at_its_own_frequency_with_its_variance() {
        let transform = Transform::new(256);
        let mut spectra = Spectra::new(&transform, 600).unwrap();
        let mut shake = |frames: std::ops::Range<u64>, mode, amplitude: f32| {
            // A few frames are skipped, and so is a longer stretch.
            for frame in frames.filter(|frame| frame % 200 != 7 && !(300..320).contains(frame)) {
                let slope = amplitude * (std::f32::consts::TAU * 40.0 * frame as f32 / 512.0).sin();
                spectra.add(&Tick { frame, mode, ..Tick::default() }, &[slope; 600]);
            }
        };
        shake(0..1000, Mode::Closed, 9.0);
        shake(1000..2000, Mode::Open, 2.0);
        shake(2000..2400, Mode::Closed, 1.0);
        for (closed, variance) in [(false, 2.0), (true, 0.5)] {
            let density = spectra.density(closed, 512.0);
            let peak = (0..density.len()).max_by(|&a, &b| density[a].total_cmp(&density[b]));
            assert_eq!(peak, Some(20));
            assert!((2.0 * density.iter().sum::<f32>() / variance - 1.0).abs() < 0.02);
        }
    }
}
