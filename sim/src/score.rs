//! Judges the correction from the true wavefront.

use bytemuck::{Pod, Zeroable};

use crate::Design;
use crate::geometry::Geometry;
use crate::mailbox::{Receiver, Sender, mailbox};
use crate::phasor::phasor;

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
    /// The same with the mirror.
    pub closed_rms_nm: f64,
    /// The Strehl ratio with the mirror over roughly the last 40 frames.
    pub latest: f64,
}

/// Of one wavefront, or summed over several.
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

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Report {
    all: Totals,
    start_up: Totals,
    latest: f64,
}

/// The sensor's end of the score.
pub(crate) struct Scorer {
    pupil: Vec<f32>,
    /// The index of one sample within the pupil.
    lit: usize,
    area: f64,
    turns_per_um: f32,
    every: usize,
    /// The totals after 0, 1, 2... scored frames, until the start-up is over.
    history: Vec<Totals>,
    report: Report,
    sender: Sender,
}

/// The panel's end of the score.
pub(crate) struct Scoreboard(Receiver);

/// Both ends of a score that samples one in `every` star frames.
pub(crate) fn scoring(design: &Design, geometry: &Geometry, every: usize) -> (Scorer, Scoreboard) {
    let (sender, receiver) = mailbox(size_of::<Report>() / size_of::<u32>());
    let pupil = geometry.pupil();
    let scorer = Scorer {
        lit: pupil.iter().position(|&open| open > 0.0).unwrap_or(0),
        area: pupil.iter().copied().map(f64::from).sum(),
        pupil,
        turns_per_um: (1000.0 / design.science_wavelength_nm) as f32,
        every,
        history: vec![Totals::default(); START_UP_FRAMES.div_ceil(every) + 1],
        report: Report::default(),
        sender,
    };
    (scorer, Scoreboard(receiver))
}

impl Scorer {
    /// Takes the wavefronts of star frame `frame`, before and after the mirror.
    pub(crate) fn offer(&mut self, frame: u64, incoming: &[f32], residual: &[f32]) {
        if !frame.is_multiple_of(self.every as u64) {
            return;
        }
        let (open, closed) = (self.quality(incoming), self.quality(residual));
        let Report { all, start_up, latest } = &mut self.report;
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
        *latest += (closed.strehl - *latest) / scored.min(LATEST_FRAMES / self.every) as f64;
        self.sender.post(bytemuck::cast_slice(&[self.report]));
    }

    fn quality(&self, wavefront: &[f32]) -> Quality {
        const BLOCK: usize = 512;
        // Taking most of the piston out first, and summing in blocks, keeps single precision enough.
        let piston_um = wavefront[self.lit];
        let mut terms = [[0.0; BLOCK]; 4];
        let mut sums = [0.0; 4];
        for (paths, pupil) in wavefront.chunks(BLOCK).zip(self.pupil.chunks(BLOCK)) {
            let count = paths.len().min(pupil.len()).min(BLOCK);
            for index in 0..count {
                let (path, open) = (paths[index] - piston_um, pupil[index]);
                let (re, im) = phasor(path * self.turns_per_um);
                terms[0][index] = open * re;
                terms[1][index] = open * im;
                terms[2][index] = open * path;
                terms[3][index] = open * path * path;
            }
            sums.iter_mut().zip(&terms).for_each(|(sum, terms)| *sum += total(&terms[..count]));
        }
        let [re, im, mean, square] = sums.map(|sum| sum / self.area);
        Quality { strehl: (re * re + im * im).min(1.0), variance_um2: (square - mean * mean).max(0.0) }
    }
}

fn total(terms: &[f32]) -> f64 {
    let (groups, rest) = terms.as_chunks::<16>();
    let lanes = groups.iter().fold([0.0; 16], |lanes, group| std::array::from_fn(|at| lanes[at] + group[at]));
    f64::from(lanes.iter().chain(rest).sum::<f32>())
}

impl Scoreboard {
    pub(crate) fn read(&mut self) -> Option<Score> {
        let mut report = [Report::default()];
        self.0.newest(bytemuck::cast_slice_mut(&mut report));
        let [Report { all, start_up, latest }] = report;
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
