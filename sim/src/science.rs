//! The science camera: the image of the star, computed by whoever asks for it.
//!
//! Real-time contract: the sensor only posts each frame's conditions and command to a mailbox. The reader
//! traces the wavefront again from those.

use std::f64::consts::TAU;

use bytemuck::{Pod, Zeroable};
use rustfft::num_complex::Complex32;

use crate::beam::{Beam, StarConditions};
use crate::geometry::BenchGeometry;
use crate::mailbox::{MailboxReceiver, MailboxSender, mailbox};
use crate::{Design, aberration};

const SIDE_PX: usize = 64;
const LAMBDA_OVER_D_PER_PX: f64 = 0.5;

/// The point-spread function of one frame's residual wavefront, at the science wavelength.
#[derive(Clone, Debug, PartialEq)]
pub struct StarImage {
    /// The width and the height. The axis passes through pixel `side_px / 2` of row `side_px / 2`.
    pub side_px: usize,
    /// The angle of a pixel, in wavelengths over the diameter of the pupil.
    pub lambda_over_d_per_px: f64,
    /// The intensities, row by row, as a share of the peak of a perfect image.
    pub pixels: Vec<f32>,
}

impl StarImage {
    /// The Strehl ratio of this frame: the pixel on the axis, which is the peak of a corrected image.
    pub fn strehl(&self) -> f64 {
        self.pixels[self.side_px / 2 * (self.side_px + 1)].into()
    }
}

/// The point source in a frame.
#[derive(Clone, Copy)]
pub(crate) enum PointSource {
    None,
    Lamp,
    Star(StarConditions),
}

/// The start of a message, which the command follows. A header of zeros means that there is no source.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct MessageHeader {
    lamp: u32,
    star: u32,
    conditions: StarConditions,
}

const HEADER_WORDS: usize = size_of::<MessageHeader>() / size_of::<u32>();

/// The sensor's end of the mailbox, which posts what each frame saw.
pub(crate) struct Pickoff {
    sender: MailboxSender,
    message: Vec<u32>,
}

/// The panel's end of the mailbox, which computes the image.
pub(crate) struct ScienceCamera {
    receiver: MailboxReceiver,
    design: Design,
    geometry: BenchGeometry,
    beam: Beam,
}

pub(crate) fn science_path(
    design: &Design,
    geometry: &BenchGeometry,
    beam: Beam,
) -> (Pickoff, ScienceCamera) {
    let (sender, receiver) = mailbox(HEADER_WORDS + beam.actuators());
    (
        Pickoff { sender, message: vec![0; HEADER_WORDS + beam.actuators()] },
        ScienceCamera { receiver, design: design.clone(), geometry: *geometry, beam },
    )
}

impl Pickoff {
    pub(crate) fn post(&mut self, source: PointSource, command: &[f32]) {
        let header = match source {
            PointSource::None => MessageHeader::default(),
            PointSource::Lamp => MessageHeader { lamp: 1, ..MessageHeader::default() },
            PointSource::Star(conditions) => MessageHeader { lamp: 0, star: 1, conditions },
        };
        self.message[..HEADER_WORDS].copy_from_slice(bytemuck::cast_slice(&[header]));
        self.message[HEADER_WORDS..].copy_from_slice(bytemuck::cast_slice(command));
        self.sender.post(&self.message);
    }
}

impl ScienceCamera {
    pub(crate) fn image(&mut self) -> Option<StarImage> {
        let mut message = vec![0; HEADER_WORDS + self.beam.actuators()];
        self.receiver.newest(&mut message);
        let header: MessageHeader =
            bytemuck::pod_read_unaligned(bytemuck::cast_slice(&message[..HEADER_WORDS]));
        let command = bytemuck::cast_slice(&message[HEADER_WORDS..]);
        let mut wavefront = self.geometry.plane();
        if header.star != 0 {
            self.beam.trace(header.conditions, command, &mut self.geometry.plane(), &mut wavefront);
        } else if header.lamp != 0 {
            self.beam.add_mirrors(&mut wavefront, command, 1.0);
        } else {
            return None;
        }
        if let Some(own) = aberration::of_science(&self.design, &self.geometry) {
            wavefront.iter_mut().zip(own).for_each(|(path, own)| *path += own);
        }
        let pixels = self.focus(&wavefront);
        Some(StarImage { side_px: SIDE_PX, lambda_over_d_per_px: LAMBDA_OVER_D_PER_PX, pixels })
    }

    /// The Fourier transform at the image's angles alone: along x for each row, then along y.
    fn focus(&self, wavefront: &[f32]) -> Vec<f32> {
        let (samples, pupil) = (self.geometry.samples, self.geometry.pupil());
        let waves = |sample: usize| -> [Complex32; SIDE_PX] {
            std::array::from_fn(|pixel| {
                let lambda_over_d = (pixel as f64 - (SIDE_PX / 2) as f64) * LAMBDA_OVER_D_PER_PX;
                Complex32::cis((-TAU * (lambda_over_d * sample as f64 / samples as f64).fract()) as f32)
            })
        };
        let kernel: Vec<_> = (0..samples).map(waves).collect();
        let radians_per_um = (TAU * 1000.0 / self.design.science_wavelength_nm) as f32;
        let mut far_field = vec![Complex32::ZERO; SIDE_PX * SIDE_PX];
        for ((paths, pupil), down) in wavefront.chunks(samples).zip(pupil.chunks(samples)).zip(&kernel) {
            let mut line = [Complex32::ZERO; SIDE_PX];
            for ((path, _), across) in
                paths.iter().zip(pupil).zip(&kernel).filter(|((_, open), _)| **open > 0.0)
            {
                add_scaled(&mut line, across, Complex32::cis(path * radians_per_um));
            }
            for (row, &wave) in far_field.chunks_exact_mut(SIDE_PX).zip(down) {
                add_scaled(row, &line, wave);
            }
        }
        let area: f32 = pupil.iter().sum();
        far_field.iter().map(|field| (field / area).norm_sqr()).collect()
    }
}

fn add_scaled(sums: &mut [Complex32], values: &[Complex32], scale: Complex32) {
    sums.iter_mut().zip(values).for_each(|(sum, value)| *sum += scale * value);
}
