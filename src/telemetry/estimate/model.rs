//! The matrices that turn slopes and commands into wavefronts.
//!
//! The *modes* here are shapes of the mirror that are orthonormal over the pupil, so that their variances add.
//! A *probe* is the wavefront's second difference over three points in a line. Tilt and the outer scale leave it
//! alone, so its variance tells r0.

use std::ops::Range;

use strehl_linalg::{Dense, Eigen, eigen, gram, product};

use crate::config::SensorKind;
use crate::error::{Result, ensure};
use crate::pipeline::places::{Place, distance};
use crate::pipeline::{Geometry, Limits, MirrorSurface, Pupil};

/// The model of a larger mirror takes minutes to make.
const MOST_ACTUATORS: usize = 2500;
/// Commands that make less of a wavefront than this share of the strongest, in variance, are left out. So are
/// modes whose slopes are less than this share of the clearest mode's.
const WEAKEST_SHAPE: f64 = 1e-3;
const FAINTEST_MODE: f64 = 5e-4;
const MOST_PROBES: usize = 192;
/// Within so many pitches of a dead actuator, the mirror has a dent that would pass for turbulence.
const DENT_PITCHES: f64 = 1.3;

/// The mirror whose shapes the modes are. Of several it is the finest, which can make what the others do.
pub struct ModelledMirror<'a> {
    pub number: usize,
    /// Its actuators, among those of all the mirrors.
    pub rows: Range<usize>,
    pub limits: &'a Limits,
    pub coupling: f64,
}

pub struct WavefrontModel {
    pub(super) sensor: SensorKind,
    /// The number of the mirror that is modelled.
    pub(super) mirror: usize,
    /// From slopes to modes, as `[modes, slopes]`.
    pub(super) from_slopes: Dense,
    /// From a command to the modes that the sensor sees of it, as `[modes, actuators]`.
    pub(super) from_commands: Dense,
    /// From modes to probes. The first third of the rows are the probes, and the others their changes over a
    /// `probe_step` along x and along y.
    pub(super) probes: Dense,
    /// These four are in radii of the pupil. The arm is the distance between a probe's points.
    pub(super) probe_arm: f64,
    pub(super) probe_step: f64,
    pub(super) site_pitch: f64,
    pub(super) fitting_pitch: f64,
}

/// Keeps the eigenvectors whose value is over `share` of the largest. Returns them with their values.
fn strongest(symmetric: &Dense, share: f64) -> Result<(Dense, Vec<f64>)> {
    let Eigen { mut values, mut vectors } = eigen(symmetric)?;
    values.truncate(values.partition_point(|&value| value > share * values[0]));
    ensure!(values.len() >= 6, "the sensor sees fewer than 6 modes of the mirror");
    vectors.truncate(values.len());
    Ok((vectors, values))
}

/// Returns the rows of `probes`, from commands. They keep away from the `dead` actuators if they can.
fn probes(pupil: &Pupil, surface: &MirrorSurface, dead: &[Place], arm: f64, step: f64) -> Result<Dense> {
    let points = |[x, y]: Place, [dx, dy]: Place| [[x - dx, y - dy], [x, y], [x + dx, y + dy]];
    let lines =
        surface.samples.iter().flat_map(|&centre| [points(centre, [arm, 0.0]), points(centre, [0.0, arm])]);
    // The mirror is poorly known at the pupil's rims.
    let is_inside = |[x, y]: Place| {
        x.hypot(y) < 1.0 - pupil.pitch
            && [[x, y], [x + step, y], [x, y + step]].into_iter().all(|place| pupil.contains(place))
    };
    let mut inside: Vec<_> = lines.filter(|line| line.iter().copied().all(is_inside)).collect();
    ensure!(!inside.is_empty(), "the mirror has too few actuators across the pupil to tell the seeing");
    let is_clear = |line: &[Place; 3]| {
        line.iter()
            .all(|&point| dead.iter().all(|&place| distance(point, place) > DENT_PITCHES * pupil.pitch))
    };
    if inside.iter().any(is_clear) {
        inside.retain(is_clear);
    }
    let row = |line: &[Place; 3], [dx, dy]: Place| {
        let [first, middle, last] = line.map(|[x, y]| surface.influences([x + dx, y + dy]));
        (0..middle.len()).map(|at| first[at] - 2.0 * middle[at] + last[at]).collect::<Vec<_>>()
    };
    // An odd stride takes lines of both directions.
    let chosen = || inside.iter().step_by(inside.len().div_ceil(MOST_PROBES) | 1);
    let mut values: Vec<f64> = chosen().flat_map(|line| row(line, [0.0; 2])).collect();
    let own = values.clone();
    for offset in [[step, 0.0], [0.0, step]] {
        values.extend(chosen().flat_map(|line| row(line, offset)).zip(&own).map(|(moved, own)| moved - own));
    }
    Ok(Dense::new(values, pupil.actuators.len()))
}

impl WavefrontModel {
    /// `whole` is the interaction matrix of all the mirrors, as `[slopes, actuators]`.
    pub fn new(geometry: &Geometry, mirror: ModelledMirror, whole: &[f32]) -> Result<Self> {
        let ModelledMirror { number, rows, limits, coupling } = mirror;
        let (actuators, all_actuators) = (rows.len(), whole.len() / geometry.slopes());
        ensure!(actuators <= MOST_ACTUATORS, "the mirror has more than {MOST_ACTUATORS} actuators");
        let interaction: Vec<_> =
            whole.chunks(all_actuators).flat_map(|slope| &slope[rows.clone()]).copied().collect();
        let pupil = Pupil::of(geometry, limits, &interaction)?;
        let is_dead =
            |actuator: usize| interaction[actuator..].iter().step_by(actuators).all(|&slope| slope == 0.0);
        let dead: Vec<_> = pupil
            .actuators
            .known()
            .filter(|&(actuator, _)| is_dead(actuator))
            .map(|(_, place)| place)
            .collect();
        let (surface, interaction) =
            (MirrorSurface::new(&pupil, limits, coupling), Dense::widen(&interaction, actuators));
        let (mut shapes, variances) = strongest(&surface.variance_matrix(), WEAKEST_SHAPE)?;
        shapes.scale_rows(&variances.iter().map(|variance| variance.powf(-0.5)).collect::<Vec<_>>());
        let responses = product(shapes.view(), interaction.t());
        let (mixtures, powers) = strongest(&gram(responses.view()), FAINTEST_MODE)?;
        let mut from_slopes = product(mixtures.view(), responses.view());
        from_slopes.scale_rows(&powers.iter().map(|power| power.recip()).collect::<Vec<_>>());

        let (probe_arm, probe_step) = ((2.0 * pupil.pitch).min(0.4), 0.5 * pupil.pitch);
        let modes = product(mixtures.view(), shapes.view());
        Ok(Self {
            sensor: geometry.kind(),
            mirror: number,
            from_commands: product(from_slopes.view(), Dense::widen(whole, all_actuators).view()),
            from_slopes,
            probes: product(probes(&pupil, &surface, &dead, probe_arm, probe_step)?.view(), modes.t()),
            probe_arm,
            probe_step,
            site_pitch: pupil.site_pitch,
            fitting_pitch: pupil.pitch.max((surface.area() / modes.rows() as f64).sqrt()),
        })
    }

    /// The multiplications that each frame takes.
    pub fn work_per_frame(&self) -> usize {
        [&self.from_slopes, &self.from_commands, &self.probes]
            .iter()
            .map(|matrix| matrix.values().len())
            .sum()
    }
}
