//! Takes the scene of a correlating sensor: the mean of its windows' images, each moved back by its own shift.
//!
//! A new scene is laid so that the windows' mean shift stays what it was. The closed loop then leaves the image where it
//! is, and the reference and the matrices still hold.

use strehl_linalg::dot;

use super::image::{Image, Point, median};
use super::picture::{frame_map, site_map};
use super::{Array, Meter, Outcome, statistics};
use crate::config::Step;
use crate::error::{Error, ErrorKind, Result, ensure};
use crate::formats::pixel_values;
use crate::pipeline::{Correlation, Estimator, Plan, Search, Stamp};

/// About so many windows' images are averaged, from as many frames as that takes.
const IMAGES: usize = 400;
const MOST_FRAMES: usize = 16;
/// The share of the windows that must show a scene.
const LEAST_LIT: f64 = 0.5;
/// So many windows are tried as the first guess at a scene that is wholly new.
const GUESSES: usize = 5;

/// A scene is refused if less of its rms than this is detail, and draws a note under the second share.
const DETAIL_SHARES: [f64; 2] = [0.25, 0.5];
/// A scene that has lost more of the old one's detail than this is not the same scene.
const MOST_DETAIL_LOSS: f64 = 0.5;
/// Nor is one whose correlation coefficient with the old one is under this. Every window shows the same image, so when
/// another scene passes `sensor.correlation_floor` by chance, it does so in all of them.
const LEAST_LIKENESS: f64 = 0.75;
/// The share of the windows that may hold a pixel which shows nothing.
const MOST_WITH_HOLES: f64 = 0.25;

/// The rms of a scene under its template, and that of its detail, as shares of its mean. The detail is what a
/// quadratic surface leaves. Such a shading may be the optics', and then it does not move with the image.
fn contrasts(Correlation { search, scene, .. }: &Correlation) -> [f64; 2] {
    let (values, [width, height]): (Vec<_>, _) =
        (search.cut(scene, [search.reach_px; 2]).map(f64::from).collect(), search.template_px());
    // These polynomials are orthogonal on the pixels, so each is taken out by itself.
    let term = |degree: usize, at: usize, side: usize| {
        let from_middle = at as f64 - (side - 1) as f64 / 2.0;
        [1.0, from_middle, from_middle.powi(2) - (side * side - 1) as f64 / 12.0][degree]
    };
    let explained = [[0, 0], [1, 0], [0, 1], [2, 0], [1, 1], [0, 2]].map(|[x, y]| {
        let shape: Vec<_> =
            (0..values.len()).map(|at| term(x, at % width, width) * term(y, at / width, height)).collect();
        dot(&shape, &values).powi(2) / dot(&shape, &shape)
    });
    [explained[0], explained.iter().sum()]
        .map(|part| ((dot(&values, &values) - part).max(0.0) / explained[0]).sqrt())
}

/// A pixel whose flat field is zero is a black spot that stands still, and it can outweigh a faint scene.
fn judge_holes(plan: &Plan, outcome: &mut Outcome) {
    let (sensor, windows) = (plan.sensor(), plan.sensor().geometry.table());
    let hole_in = |window: &[u32; 4]| {
        let [x0, y0, width, height] = window.map(|px| px as usize);
        let mut places = (y0..y0 + height).flat_map(|y| (x0..x0 + width).map(move |x| (x, y)));
        places.find(|(x, y)| sensor.flat_field[y * sensor.geometry.format.width + x] == 0.0)
    };
    let holes: Vec<_> = windows.iter().filter_map(hole_in).collect();
    outcome.figure("sites_with_holes", holes.len());
    if let Some((x, y)) = holes.first() {
        let doubt = format!(
            "{} of the windows hold a pixel whose flat field is zero, which spoils their slopes: leave them out, as with \
             `strehl calibrate spots --drop {x},{y}`",
            holes.len()
        );
        let is_bad = holes.len() as f64 > MOST_WITH_HOLES * windows.len() as f64;
        if is_bad { outcome.faults.push(doubt) } else { outcome.notes.push(doubt) }
    }
}

pub struct Scene {
    pub correlation: Correlation,
    /// Whether the old scene could still be seen. If not, the image's present place is taken as its right one.
    pub follows_old: bool,
    /// The share of the frames in which each window shows the scene.
    lit: Vec<f32>,
}

/// One window in one frame.
struct Sighting {
    frame: usize,
    site: usize,
    shift_px: Point,
}

struct Frames<'a> {
    plan: &'a Plan,
    search: Search,
    raw: Vec<&'a [u8]>,
    pixels: Vec<Vec<f32>>,
}

fn mean_shift(sightings: &[Sighting]) -> Point {
    sightings.iter().map(|seen| seen.shift_px).sum::<Point>() / sightings.len() as f64
}

impl Frames<'_> {
    /// The windows that show a scene, and how far they lie from it.
    fn compare(&self, scene: &Correlation) -> Result<Vec<Sighting>> {
        let mut plan = self.plan.clone();
        plan.sensor_mut().estimator = Estimator::Correlation(scene.clone().into());
        let (mut meter, mut sightings) = (Meter::new(&plan)?, Vec::new());
        for (frame, raw) in self.raw.iter().enumerate() {
            meter.measure(raw)?;
            let (xs, ys) = meter.slopes.split_at(meter.flux.len());
            let lit = (0..xs.len()).filter(|&site| meter.flux[site] > 0.0);
            sightings.extend(lit.map(|site| Sighting {
                frame,
                site,
                shift_px: Point::new(xs[site].into(), ys[site].into()),
            }));
        }
        Ok(sightings)
    }

    fn is_enough(&self, sightings: &[Sighting]) -> bool {
        sightings.len() as f64
            >= LEAST_LIT * (self.raw.len() * self.plan.sensor().geometry.site_count()) as f64
    }

    fn window(&self, frame: usize, site: usize) -> Image {
        let sensor = self.plan.sensor();
        let [x0, y0, ..] = sensor.geometry.table()[site].map(|px| px as usize);
        let pixel = |x: usize, y: usize| {
            let at = (y0 + y) * sensor.geometry.format.width + x0 + x;
            ((self.pixels[frame][at] - sensor.dark[at]) * sensor.flat_field[at] - sensor.threshold).max(0.0)
        };
        Image::from_fn(self.search.width, self.search.height, pixel)
    }

    /// Tries some of the brighter windows as the scene, and returns what the best of them finds.
    fn guess(&self) -> Result<Vec<Sighting>> {
        let windows: Vec<_> =
            (0..self.plan.sensor().geometry.site_count()).map(|site| self.window(0, site).pixels).collect();
        let flux = |window: &Vec<f32>| window.iter().sum::<f32>();
        let usual = median(windows.iter().map(flux));
        let bright: Vec<_> = windows.iter().filter(|window| flux(window) >= usual).collect();
        let tried = bright.iter().step_by(bright.len().div_ceil(GUESSES).max(1));
        let scenes = tried.filter_map(|&window| Correlation::new(self.search, window.clone()).ok());
        let found = scenes.map(|scene| self.compare(&scene)).collect::<Result<Vec<_>>>()?;
        Ok(found.into_iter().max_by_key(Vec::len).unwrap_or_default())
    }

    /// Averages the windows into a scene from which their mean shift is `mean_px`.
    fn average(&self, sightings: &[Sighting], mean_px: Point) -> Result<Correlation> {
        let (mut sums, common_px) =
            (vec![0.0; self.search.width * self.search.height], mean_px - mean_shift(sightings));
        let chosen = sightings.iter().step_by((sightings.len() / IMAGES).max(1));
        let count = chosen.len() as f32;
        for seen in chosen {
            let moved = self.window(seen.frame, seen.site).moved(-seen.shift_px - common_px);
            sums.iter_mut().zip(moved.pixels).for_each(|(sum, value)| *sum += value / count);
        }
        Correlation::new(self.search, sums)
    }
}

impl Scene {
    /// How many frames [`take`](Self::take) should be given.
    pub fn frames_wanted(plan: &Plan) -> usize {
        IMAGES.div_ceil(plan.sensor().geometry.site_count()).min(MOST_FRAMES)
    }

    /// The plan's own scene, or an error if its sensor has none.
    pub fn of(plan: &Plan) -> Result<&Correlation> {
        plan.sensor().estimator.correlation().ok_or_else(|| {
            Error::of(ErrorKind::Refused, "only a sensor with sensor.method = \"correlation\" has a scene")
        })
    }

    /// Takes a scene from raw frames that lie end to end. `has_old` says that the plan's scene is no mere stand-in.
    pub fn take(plan: &Plan, bytes: &[u8], has_old: bool) -> Result<Self> {
        let (scene, old) = (Self::average(plan, bytes, has_old)?, Self::of(plan)?);
        let likeness = statistics::dot(&scene.correlation.template, &old.template);
        if scene.follows_old && likeness < LEAST_LIKENESS {
            Self::average(plan, bytes, false)
        } else {
            Ok(scene)
        }
    }

    /// Does so for a loop that has been following the plan's scene, however much that has changed meanwhile.
    pub fn follow(plan: &Plan, bytes: &[u8]) -> Result<Self> {
        Self::average(plan, bytes, true)
    }

    fn average(plan: &Plan, bytes: &[u8], has_old: bool) -> Result<Self> {
        let (old, sensor) = (Self::of(plan)?, plan.sensor());
        let (format, sites) = (sensor.geometry.format, sensor.geometry.site_count());
        let raw: Vec<_> = bytes.chunks(format.bytes()).collect();
        let pixels = raw.iter().map(|frame| pixel_values(format.pixel, frame)).collect();
        let frames = Frames { plan, search: old.search, raw, pixels };
        let require_enough = |sightings: &[Sighting]| {
            let percent = 100 * sightings.len() / (frames.raw.len() * sites);
            ensure!(
                kind = Refused, frames.is_enough(sightings), "only {percent}% of the windows show a common scene";
                "check the light, the focus, the flat field and the windows; a larger sensor.search_px finds images that lie further apart"
            );
            Ok(())
        };

        let with_old = if has_old { frames.compare(old)? } else { Vec::new() };
        let follows_old = frames.is_enough(&with_old);
        // Each window's shift from the scene should stay what it was, or else become its zero.
        let mut wanted_px = vec![None; frames.raw.len() * sites];
        if follows_old {
            with_old.iter().for_each(|seen| wanted_px[seen.frame * sites + seen.site] = Some(seen.shift_px));
        } else {
            let zero: Vec<_> = sensor.zero().map(f64::from).collect();
            wanted_px.iter_mut().enumerate().for_each(|(at, wanted)| {
                *wanted = Some(Point::new(zero[at % sites], zero[sites + at % sites]))
            });
        }
        let error_px = |sightings: &[Sighting]| {
            let errors = sightings
                .iter()
                .filter_map(|seen| Some(seen.shift_px - wanted_px[seen.frame * sites + seen.site]?));
            errors.clone().sum::<Point>() / errors.count().max(1) as f64
        };

        let mut sightings = if follows_old { with_old } else { frames.guess()? };
        // A single window is a poor scene, so fewer need match it than must match the mean.
        if sightings.len() < 2 {
            require_enough(&sightings)?;
        }
        let (mut correlation, mut found, mut bias_px) = (old.clone(), Vec::new(), Point::ZERO);
        // Once a round has given a good scene, the next ones only correct its place.
        for round in 0..4 {
            correlation =
                frames.average(&sightings, mean_shift(&sightings) - error_px(&sightings) - bias_px)?;
            found = frames.compare(&correlation)?;
            require_enough(&found)?;
            match round {
                0 if !follows_old => sightings = std::mem::take(&mut found),
                _ => bias_px += error_px(&found),
            }
        }
        let [contrast, detail] = contrasts(&correlation);
        ensure!(
            kind = Refused,
            detail >= DETAIL_SHARES[0] * contrast,
            "the windows show a broad shading, and hardly any detail";
            "check the focus and the sky, and take a flat field through the lenslets"
        );
        let follows_old = follows_old && detail >= (1.0 - MOST_DETAIL_LOSS) * contrasts(old)[1];
        let mut lit = vec![0.0; sites];
        found.iter().for_each(|seen| lit[seen.site] += 1.0 / frames.raw.len() as f32);
        Ok(Self { correlation, follows_old, lit })
    }

    /// What to tell a user who has asked for this scene.
    pub fn warning(&self) -> Option<String> {
        (!self.follows_old).then(|| {
            "the old scene could hardly be seen, so the loop will hold the image where it is now".into()
        })
    }

    pub fn outcome(self, plan: &Plan, stamp: Stamp) -> Outcome {
        let [contrast, detail] = contrasts(&self.correlation);
        let (mut outcome, Correlation { search, scene, .. }) =
            (Outcome::new(Step::Scene, stamp), self.correlation);
        let has_flat_field = plan.sensor().flat_field.iter().any(|&factor| factor != 1.0);
        let doubts = [
            (
                !has_flat_field,
                "there is no flat field, so the pixels' own pattern pulls the slopes towards zero",
            ),
            (
                detail < DETAIL_SHARES[1] * contrast,
                "much of the scene is a broad shading: if that is the optics', take a flat field through the lenslets",
            ),
            (
                contrast > 0.4,
                "parts of the scene are dark: if that is a gap or the field stop, the windows are wrong",
            ),
        ];
        outcome.notes.extend(doubts.into_iter().filter(|&(holds, _)| holds).map(|(_, note)| note.into()));
        judge_holes(plan, &mut outcome);
        let (sites, lit) = (self.lit.len(), self.lit.iter().filter(|&&share| share >= 0.5).count());
        outcome.figure("contrast", contrast).figure("lit_sites", lit).figure("follows_old", self.follows_old);
        outcome
            .line(
                "scene",
                format!(
                    "{} x {} px, with a contrast of {:.1}%",
                    search.height,
                    search.width,
                    100.0 * contrast
                ),
            )
            .line("windows", format!("{lit} of {sites} show it"))
            .line(
                "place",
                if self.follows_old { "laid over the scene before it" } else { "where the image is now" },
            );
        outcome.picture.columns(|picture| {
            picture.map(&frame_map("The scene", "counts", &scene, search.width));
            picture.map(&site_map(
                "The windows that show it",
                "share of the frames",
                &plan.sensor().geometry,
                &self.lit,
            ));
        });
        outcome.arrays.push(Array::real("scene.fits", &[search.height, search.width], scene));
        outcome
    }
}
