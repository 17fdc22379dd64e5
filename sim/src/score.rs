//! Judges the correction from the true wavefront.

use bytemuck::{Pod, Zeroable};
use wide::f32x8;

use crate::geometry::BenchGeometry;
use crate::mailbox::{MailboxReceiver, MailboxSender, mailbox};
use crate::phasor::phasor;
use crate::{Design, aberration};

/// Star frames that the loop is given to settle.
const START_UP_FRAMES: usize = 50;
/// The time constant of [`Score::latest`].
const LATEST_FRAMES: usize = 40;

/// How good the image is, at the science wavelength.
///
/// A Strehl ratio is the intensity on the axis, so tilt lowers it. The averages leave out the first 50
/// star frames, or the first half of fewer than 100.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// The mean Strehl ratio without the mirror.
    pub open: f64,
    /// The mean Strehl ratio with it, over the same frames.
    pub closed: f64,
    /// The rms optical path without the mirror, less piston.
    pub open_rms_nm: f64,
    /// The rms optical path with the mirror, less piston.
    pub closed_rms_nm: f64,
    /// The Strehl ratio with the mirror over roughly the last 40 frames.
    pub latest: f64,
}

/// The Strehl ratio and the variance of one wavefront, or their sums over several.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Quality {
    strehl: f64,
    variance_um2: f64,
}

/// Sums over the frames that were scored.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Totals {
    frames: f64,
    open: Quality,
    closed: Quality,
}

/// What the sensor posts to the panel after each frame that it scores.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct ScoreMessage {
    all: Totals,
    start_up: Totals,
    latest: f64,
}

/// How much is scored: one in so many star frames, and one in so many rows of the wavefront.
#[derive(Clone, Copy)]
pub(crate) struct Coverage {
    frames: usize,
    rows: usize,
}

impl Coverage {
    pub(crate) const FULL: Self = Self { frames: 1, rows: 1 };
    /// A paced bench has little time, so it scores less.
    pub(crate) const SPARSE: Self = Self { frames: 4, rows: 3 };
}

/// The sensor's end of the score.
pub(crate) struct Scorer {
    pupil: Vec<f32>,
    /// The index of one sample within the pupil.
    lit: usize,
    area: f64,
    turns_per_um: f32,
    coverage: Coverage,
    /// The science camera's own aberration, and room for a wavefront with it.
    own: Option<[Vec<f32>; 2]>,
    /// Room for one row's terms: the field's real and imaginary parts, the path and its square.
    terms: [Vec<f32>; 4],
    /// The totals after 0, 1, 2... scored frames, until the start-up is over.
    history: Vec<Totals>,
    report: ScoreMessage,
    sender: MailboxSender,
}

/// The panel's end of the score.
pub(crate) struct ScoreReader(MailboxReceiver);

/// Makes both ends of a score.
pub(crate) fn scoring(
    design: &Design,
    geometry: &BenchGeometry,
    coverage: Coverage,
) -> (Scorer, ScoreReader) {
    let (sender, receiver) = mailbox(size_of::<ScoreMessage>() / size_of::<u32>());
    let pupil = geometry.pupil();
    let scorer = Scorer {
        lit: pupil.iter().position(|&open| open > 0.0).unwrap_or(0),
        area: pupil.chunks(geometry.samples).step_by(coverage.rows).map(total).sum(),
        pupil,
        turns_per_um: (1000.0 / design.science_wavelength_nm) as f32,
        coverage,
        own: aberration::of_science(design, geometry).map(|own| [own, geometry.plane()]),
        terms: [(); 4].map(|()| vec![0.0; geometry.samples]),
        history: vec![Totals::default(); START_UP_FRAMES.div_ceil(coverage.frames) + 1],
        report: ScoreMessage::default(),
        sender,
    };
    (scorer, ScoreReader(receiver))
}

impl Scorer {
    /// Whether star frame `frame` is one of those that are scored.
    pub(crate) fn wants(&self, frame: u64) -> bool {
        frame.is_multiple_of(self.coverage.frames as u64)
    }

    /// Takes the wavefronts of star frame `frame`, before and after the mirror.
    pub(crate) fn offer(&mut self, frame: u64, incoming: &[f32], residual: &[f32]) {
        if !self.wants(frame) {
            return;
        }
        let (open, closed) = (self.quality(incoming), self.quality(residual));
        let ScoreMessage { all, start_up, latest } = &mut self.report;
        all.frames += 1.0;
        for (sum, one) in [(&mut all.open, open), (&mut all.closed, closed)] {
            sum.strehl += one.strehl;
            sum.variance_um2 += one.variance_um2;
        }
        let scored = all.frames as usize;
        if let Some(entry) = self.history.get_mut(scored) {
            *entry = *all;
        }
        *start_up = self.history[(scored / 2).min(self.history.len() - 1)];
        *latest += (closed.strehl - *latest) / scored.min(LATEST_FRAMES / self.coverage.frames) as f64;
        self.sender.post(bytemuck::cast_slice(&[self.report]));
    }

    fn quality(&mut self, wavefront: &[f32]) -> Quality {
        let wavefront = match &mut self.own {
            Some([own, sum]) => {
                sum.iter_mut()
                    .zip(wavefront.iter().zip(own))
                    .for_each(|(sum, (path, own))| *sum = path + *own);
                sum
            }
            None => wavefront,
        };
        // Taking most of the piston out first, and summing row by row, keeps single precision enough.
        let (piston_um, turns_per_um, width) = (wavefront[self.lit], self.turns_per_um, self.terms[0].len());
        let mut sums = [0.0; 4];
        for first in (0..wavefront.len()).step_by(width * self.coverage.rows) {
            let (row, pupil) = (&wavefront[first..][..width], &self.pupil[first..][..width]);
            let [res, ims, paths, squares] = &mut self.terms;
            for ((path, open), (re, im)) in row.iter().zip(pupil).zip(res.iter_mut().zip(ims)) {
                let (cos, sin) = phasor((path - piston_um) * turns_per_um);
                *re = open * cos;
                *im = open * sin;
            }
            for ((path, open), (lit, square)) in row.iter().zip(pupil).zip(paths.iter_mut().zip(squares)) {
                *lit = open * (path - piston_um);
                *square = *lit * *lit;
            }
            sums.iter_mut().zip(&self.terms).for_each(|(sum, terms)| *sum += total(terms));
        }
        let [re, im, mean, square] = sums.map(|sum| sum / self.area);
        Quality { strehl: (re * re + im * im).min(1.0), variance_um2: (square - mean * mean).max(0.0) }
    }
}

fn total(terms: &[f32]) -> f64 {
    let (groups, rest) = terms.as_chunks::<8>();
    let lanes = groups.iter().fold(f32x8::ZERO, |lanes, &group| lanes + f32x8::new(group)).to_array();
    f64::from(lanes.iter().chain(rest).sum::<f32>())
}

impl ScoreReader {
    pub(crate) fn read(&mut self) -> Option<Score> {
        let mut report = [ScoreMessage::default()];
        self.0.newest(bytemuck::cast_slice_mut(&mut report));
        let [ScoreMessage { all, start_up, latest }] = report;
        let frames = all.frames - start_up.frames;
        let strehl = |all: Quality, start_up: Quality| (all.strehl - start_up.strehl) / frames;
        let rms_nm = |all: Quality, start_up: Quality| {
            1000.0 * ((all.variance_um2 - start_up.variance_um2) / frames).sqrt()
        };
        (frames > 0.0).then(|| Score {
            open: strehl(all.open, start_up.open),
            closed: strehl(all.closed, start_up.closed),
            open_rms_nm: rms_nm(all.open, start_up.open),
            closed_rms_nm: rms_nm(all.closed, start_up.closed),
            latest,
        })
    }
}

#[cfg(test)]
mod tests {
    use std::f64::consts::TAU;

    use super::*;

    #[test]
    fn a_ripple_has_the_strehl_ratio_of_a_bessel_function_whatever_its_piston() {
        const J0_OF_1: f64 = 0.765_198;
        let design = Design::default();
        let geometry = design.check().unwrap();
        let one_radian_um = 1.65 / TAU;
        let ripple: Vec<_> =
            geometry.points().map(|[x, _]| (40.0 + one_radian_um * (10.0 * TAU * x).sin()) as f32).collect();
        let (mut scorer, mut board) = scoring(&design, &geometry, Coverage::FULL);
        assert_eq!(board.read(), None);
        scorer.offer(0, &ripple, &geometry.plane());
        let score = board.read().unwrap();
        assert!((score.open - J0_OF_1 * J0_OF_1).abs() < 0.005, "{score:?}");
        assert!((score.open_rms_nm - 1000.0 * one_radian_um / 2f64.sqrt()).abs() < 1.0, "{score:?}");
        assert_eq!([score.closed, score.closed_rms_nm, score.latest], [1.0, 0.0, 1.0]);
    }

    #[test]
    fn the_start_up_is_fifty_frames_or_half_of_a_shorter_run() {
        let design = Design::default();
        let geometry = design.check().unwrap();
        let (good, bad) =
            (geometry.plane(), geometry.points().map(|[x, _]| 20.0 * x as f32).collect::<Vec<_>>());
        for (frames, bad_frames, expected) in [(20, 10, 1.0), (20, 15, 0.5), (150, 50, 1.0), (150, 60, 0.9)] {
            let (mut scorer, mut board) = scoring(&design, &geometry, Coverage::FULL);
            (0..frames)
                .for_each(|frame| scorer.offer(frame, &bad, if frame < bad_frames { &bad } else { &good }));
            assert!((board.read().unwrap().closed - expected).abs() < 1e-3);
        }
    }
}
