//! Welch's power spectrum of many channels, fed a frame at a time.
//!
//! Windows overlap by half. Each has its mean removed and is tapered by a periodic Hann window. The result is
//! the one-sided density, averaged over windows and channels. Only one window of frames is kept.

use std::f64::consts::TAU;
use std::sync::Arc;

use rustfft::Fft;
use rustfft::num_complex::Complex64;

use crate::error::Result;
use crate::formats::reserve;

/// The number of channels that are transformed together. Each batch has its own sums, so the order of every
/// addition is the same on any number of threads.
const BATCH: usize = 16;
/// Fewer values than this take less time than starting a thread for them.
const VALUES_PER_THREAD: usize = 1 << 17;

/// The FFT plan and the taper, which every spectrum of an analysis shares.
pub struct Transform {
    fft: Arc<dyn Fft<f64>>,
    taper: Vec<f64>,
}

/// A sum of periodograms. Its bins run from zero to half the frame rate.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spectrum {
    pub windows: u64,
    /// The variance in each bin of the mean channel, summed over the windows.
    sums: Vec<f64>,
}

pub struct Welch<'a> {
    transform: &'a Transform,
    channels: usize,
    threads: usize,
    /// The frames of the window that is filling.
    frames: Vec<f32>,
    /// For each batch, the squared magnitudes so far.
    sums: Vec<Vec<f64>>,
    windows: u64,
}

impl Transform {
    /// `window` must be even.
    pub fn new(window: usize) -> Self {
        let taper = (0..window).map(|at| 0.5 - 0.5 * (TAU * at as f64 / window as f64).cos()).collect();
        Self { fft: strehl_linalg::forward_fft(window), taper }
    }

    fn window(&self) -> usize {
        self.taper.len()
    }

    /// Transforms one window, and adds its squared magnitudes to `sums`, which belong to the batches from
    /// `first` on.
    ///
    /// Two channels share a transform: for z = a + ib, |A(k)|² + |B(k)|² = (|Z(k)|² + |Z(-k)|²) / 2.
    fn add(&self, frames: &[f32], first: usize, sums: &mut [Vec<f64>]) {
        let (window, channels) = (self.window(), frames.len() / self.window());
        let mut pairs = vec![Complex64::ZERO; BATCH / 2 * window];
        let mut scratch = vec![Complex64::ZERO; self.fft.get_inplace_scratch_len()];
        for (batch, sums) in (first..).zip(sums) {
            let batch = batch * BATCH..channels.min((batch + 1) * BATCH);
            let pairs = &mut pairs[..batch.len().div_ceil(2) * window];
            for (at, frame) in frames.chunks_exact(channels).enumerate() {
                for (pair, values) in frame[batch.clone()].chunks(2).enumerate() {
                    let second = values.get(1).copied().unwrap_or(0.0);
                    pairs[pair * window + at] = Complex64::new(values[0].into(), second.into());
                }
            }
            for pair in pairs.chunks_exact_mut(window) {
                let mean = pair.iter().sum::<Complex64>() / window as f64;
                pair.iter_mut().zip(&self.taper).for_each(|(value, taper)| *value = (*value - mean) * taper);
            }
            self.fft.process_with_scratch(pairs, &mut scratch);
            for pair in pairs.chunks_exact(window) {
                sums.iter_mut().zip(pair).for_each(|(sum, value)| *sum += value.norm_sqr());
            }
        }
    }
}

impl<'a> Welch<'a> {
    pub fn new(transform: &'a Transform, channels: usize, threads: usize) -> Result<Self> {
        let values = channels * transform.window();
        let threads = threads.min(values / VALUES_PER_THREAD).max(1);
        Ok(Self { transform, channels, threads, frames: reserve(values)?, sums: Vec::new(), windows: 0 })
    }

    /// Adds a frame, which must directly follow the last one.
    pub fn add(&mut self, frame: &[f32]) {
        let (transform, window) = (self.transform, self.transform.window());
        self.frames.extend_from_slice(frame);
        if self.frames.len() < window * self.channels {
            return;
        }
        self.sums.resize_with(self.channels.div_ceil(BATCH), || vec![0.0; window]);
        let (frames, share) = (&self.frames, self.sums.len().div_ceil(self.threads));
        let (own, others) = self.sums.split_at_mut(share);
        std::thread::scope(|scope| {
            for (sums, thread) in others.chunks_mut(share).zip(1..) {
                scope.spawn(move || transform.add(frames, thread * share, sums));
            }
            transform.add(frames, 0, own);
        });
        self.frames.drain(..window / 2 * self.channels);
        self.windows += 1;
    }

    /// Discards the window that is filling. Call this when the next frame does not follow the last.
    pub fn restart(&mut self) {
        self.frames.clear();
    }

    pub fn finish(mut self) -> Spectrum {
        self.take()
    }

    /// Returns the spectrum of the windows that have filled since the last call. The window that is filling
    /// is kept.
    pub fn take(&mut self) -> Spectrum {
        if self.windows == 0 {
            return Spectrum::default();
        }
        let window = self.transform.window();
        let scale = (window * self.channels) as f64 * self.transform.taper.iter().map(|w| w * w).sum::<f64>();
        let total = |bin: usize| self.sums.iter().map(|sums| sums[bin]).sum::<f64>() / scale;
        let folded =
            |bin: usize| total(bin) + if bin == 0 || 2 * bin == window { 0.0 } else { total(window - bin) };
        let sums = (0..=window / 2).map(folded).collect();
        self.sums.clear();
        Spectrum { windows: std::mem::take(&mut self.windows), sums }
    }
}

impl Spectrum {
    /// Adds another spectrum. Every window has the same weight, so a long recording counts for more than a
    /// short one.
    pub fn merge(&mut self, other: &Self) {
        self.sums.resize(self.sums.len().max(other.sums.len()), 0.0);
        self.sums.iter_mut().zip(&other.sums).for_each(|(sum, other)| *sum += other);
        self.windows += other.windows;
    }

    /// Returns each bin's frequency and its density per hertz. The list is empty if no window was filled.
    pub fn density(&self, rate_hz: f64) -> Vec<[f64; 2]> {
        let bin_hz = rate_hz / (2 * self.sums.len().saturating_sub(1)) as f64;
        let bins = self.sums.iter().enumerate();
        bins.map(|(bin, sum)| [bin as f64 * bin_hz, sum / self.windows as f64 / bin_hz]).collect()
    }
}
