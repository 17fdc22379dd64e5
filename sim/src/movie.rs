//! Stored frames, played round and round.
//!
//! Real-time contract: `expose` is one copy.

use std::f32::consts::TAU;
use std::sync::Arc;

use rand::Rng;
use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use crate::random::{RandomStream, normal};
use crate::{Sites, pixels};

const PEAK_COUNTS: f32 = 3200.0;
const NOISE_COUNTS: f32 = 2.0;
/// The largest displacement of a spot, and the largest signal of a pyramid's point.
const SWING_PX: f32 = 0.3;
const SWING_SIGNAL: f32 = 0.1;

/// A source that shows frame `period % len` of a stored series, whatever the mirror does. Clones share
/// the frames.
#[derive(Clone, PartialEq, Eq)]
pub struct Movie {
    format: FrameFormat,
    frames: Arc<[Vec<u8>]>,
}

impl Movie {
    /// A movie of these frames.
    ///
    /// # Panics
    /// If there is no frame, or one is not of the size that `format` says.
    pub fn new(format: FrameFormat, frames: Vec<Vec<u8>>) -> Self {
        assert!(!frames.is_empty(), "a movie needs a frame");
        for (index, frame) in frames.iter().enumerate() {
            assert_eq!(frame.len(), format.bytes(), "bytes in frame {index} of a movie of {format:?}");
        }
        Self { format, frames: frames.into() }
    }

    /// A spot in each window, or light at each pupil point, on a zero background with a little noise.
    ///
    /// The peak is about 3,200 counts, or 200 in `u8`. Each site's signal goes once round a small
    /// ellipse of its own, so it averages to zero. Whatever lies outside the frame is left out.
    ///
    /// # Panics
    /// If `frames` is zero.
    pub fn seeded(format: FrameFormat, sites: &Sites, frames: usize, seed: u64) -> Self {
        let mut random = RandomStream::Movie.seeded(seed);
        let (Sites::Windows(list) | Sites::Pupils(list)) = sites;
        let mut wave = || (random.random_range(0.3..1.0), random.random::<f32>());
        let orbits: Vec<[(f32, f32); 2]> = list.iter().map(|_| [wave(), wave()]).collect();
        let mut counts = vec![0.0; format.pixels()];
        let frame = |index: usize| {
            counts.fill_with(|| NOISE_COUNTS * normal(&mut random));
            let turns = index as f32 / frames as f32;
            for (&site, orbit) in list.iter().zip(&orbits) {
                let swing = orbit
                    .map(|(size, start)| if frames > 1 { size * (TAU * (start + turns)).sin() } else { 0.0 });
                match sites {
                    Sites::Windows(_) => add_spot(&mut counts, format, site, swing),
                    Sites::Pupils(_) => add_point(&mut counts, site, swing),
                }
            }
            let mut bytes = vec![0; format.bytes()];
            pixels::encode(&counts, format.pixel, &mut bytes);
            bytes
        };
        Self::new(format, (0..frames).map(frame).collect())
    }

    /// The raw pixels shown in period `index`.
    pub fn frame(&self, index: usize) -> &[u8] {
        &self.frames[index % self.frames.len()]
    }
}

fn add_spot(counts: &mut [f32], format: FrameFormat, [x0, y0, width, height]: [u32; 4], swing: [f32; 2]) {
    const REACH_PX: usize = 12;
    let profile = |first: u32, size: u32, limit: usize, swing: f32| {
        let (first, size) = (first as usize, size as usize);
        let centre = first as f32 + (size as f32 - 1.0) / 2.0 + SWING_PX * swing;
        let sigma = (size as f32 / 7.0).clamp(0.7, 2.5);
        let spare = (size / 2).saturating_sub(REACH_PX);
        (first + spare..(first + size - spare).min(limit))
            .map(move |px| (px, (-0.5 * ((px as f32 - centre) / sigma).powi(2)).exp()))
    };
    for (y, down) in profile(y0, height, format.height, swing[1]) {
        for (x, across) in profile(x0, width, format.width, swing[0]) {
            counts[y * format.width + x] += PEAK_COUNTS * down * across;
        }
    }
}

fn add_point(counts: &mut [f32], indices: [u32; 4], swing: [f32; 2]) {
    let [x, y] = swing.map(|swing| SWING_SIGNAL * swing);
    for (index, signal) in indices.into_iter().zip([-x - y, x - y, y - x, x + y]) {
        if let Some(count) = counts.get_mut(index as usize) {
            *count += PEAK_COUNTS * (1.0 + signal) / (1.0 + 2.0 * SWING_SIGNAL);
        }
    }
}

impl std::fmt::Debug for Movie {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter
            .debug_struct("Movie")
            .field("format", &self.format)
            .field("frames", &self.frames.len())
            .finish()
    }
}

impl FrameSource for Movie {
    fn device(&self) -> Device {
        Device::simulated("movie")
    }

    fn format(&self) -> FrameFormat {
        self.format
    }

    fn expose(&mut self, period: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        if pixels.len() != self.format.bytes() {
            return Err(DeviceError::new("the buffer is not the size of the movie's frames"));
        }
        pixels.copy_from_slice(self.frame(period as usize));
        Ok(Exposure::Taken)
    }
}
