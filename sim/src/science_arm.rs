//! The first sensor's second job: it scores each science direction, and posts each frame for the star's image.
//!
//! Real-time contract: nothing allocates, locks or waits after `new`.

use crate::beam::{Beam, StarConditions};
use crate::geometry::BenchGeometry;
use crate::science::{Pickoff, PointSource, science_path};
use crate::score::{Coverage, Scorer, scoring};
use crate::{Design, Panel};

struct ScoredDirection {
    /// This is `None` if the sensor's own wavefronts are those of this direction.
    beam: Option<Beam>,
    scorer: Scorer,
}

pub(crate) struct ScienceArm {
    pickoff: Pickoff,
    directions: Vec<ScoredDirection>,
    star_frames: u64,
    incoming: Vec<f32>,
    residual: Vec<f32>,
}

impl ScienceArm {
    /// Makes the arm and the panel that reads it. `beam` has the sampling of `geometry`, and `sensor_beam` is the
    /// first sensor's.
    pub(crate) fn new(
        design: &Design,
        geometry: &BenchGeometry,
        beam: &Beam,
        sensor_beam: &Beam,
        coverage: Coverage,
    ) -> (Self, Panel) {
        let beams: Vec<_> = design
            .science_directions()
            .iter()
            .map(|&arcsec| beam.towards(design, geometry, arcsec))
            .collect();
        let (pickoff, camera) = science_path(design, geometry, beams[0].clone());
        let direction = |beam: Beam| {
            let (scorer, reader) = scoring(design, geometry, coverage);
            let beam = (!beam.coincides_with(sensor_beam)).then_some(beam);
            (ScoredDirection { beam, scorer }, reader)
        };
        let (directions, readers) = beams.into_iter().map(direction).unzip();
        let arm = Self {
            pickoff,
            directions,
            star_frames: 0,
            incoming: geometry.plane(),
            residual: geometry.plane(),
        };
        (arm, Panel::new(design.light, readers, camera))
    }

    pub(crate) fn post(&mut self, source: PointSource, places: &[f32]) {
        self.pickoff.post(source, places);
    }

    /// Scores a star frame. `incoming` and `residual` are the sensor's wavefronts, before and after the mirrors.
    pub(crate) fn score(
        &mut self,
        conditions: StarConditions,
        places: &[f32],
        incoming: &[f32],
        residual: &[f32],
    ) {
        for ScoredDirection { beam, scorer } in &mut self.directions {
            match beam {
                None => scorer.offer(self.star_frames, incoming, residual),
                Some(beam) if scorer.wants(self.star_frames) => {
                    beam.trace(conditions, places, &mut self.incoming, &mut self.residual);
                    scorer.offer(self.star_frames, &self.incoming, &self.residual);
                }
                Some(_) => {}
            }
        }
        self.star_frames += 1;
    }
}
