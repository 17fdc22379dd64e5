//! What a controller may know of a bench without measuring it.

use strehl_hw::FrameFormat;

use crate::geometry::BenchGeometry;
use crate::surface::Surface;
use crate::{Design, DesignError, MirrorKind, SensorKind};

/// Where on the frame the sensor measures, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sites {
    /// The x0, y0, width and height of each Shack-Hartmann window.
    Windows(Vec<[u32; 4]>),
    /// The index `y * width + x` of each point in a pyramid's four pupils: low x and low y, high x and
    /// low y, low x and high y, high x and high y.
    Pupils(Vec<[u32; 4]>),
}

/// What is known of a bench from its design alone: its frames, its sites and its actuators' positions.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The format of every frame.
    pub format: FrameFormat,
    /// Where the sensor measures.
    pub sites: Sites,
    /// The x and y of each actuator on the mirror's own grid, in pitches. A tip-tilt stage has (0, 0) and (1, 0).
    pub positions: Vec<[f32; 2]>,
}

impl Design {
    /// Checks the design and lays it out, without building the bench. Of several cameras and mirrors, this lays
    /// out the first; [`Design::part`] gives the others.
    pub fn layout(&self) -> Result<Layout, DesignError> {
        let geometries = self.check_parts()?;
        Ok(self.part(0, 0).plain_layout(&geometries[0]))
    }

    fn plain_layout(&self, geometry: &BenchGeometry) -> Layout {
        let corners =
            self.window_cells().into_iter().map(|cell| geometry.corner_px(cell).map(|px| px as u32));
        let (window, width) = (geometry.window_px as u32, self.frame_px as u32);
        let sites = match self.sensor {
            SensorKind::ShackHartmann => {
                Sites::Windows(corners.map(|[x, y]| [x, y, window, window]).collect())
            }
            SensorKind::Pyramid => {
                let (right, down) = (width / 2, width / 2 * width);
                let images =
                    |[x, y]: [u32; 2]| [0, right, down, right + down].map(|step| y * width + x + step);
                Sites::Pupils(corners.map(images).collect())
            }
        };
        let positions =
            self.actuator_cells().into_iter().map(|cell| cell.map(|index| index as f32)).collect();
        Layout { format: self.format(), sites, positions }
    }

    /// For each actuator, the numbers of the windows whose spots it can move: it leaves every other one
    /// exactly as it was. Returns `None` for a pyramid, which spreads each actuator's signal over all its
    /// points, and for a tip-tilt stage. Of several cameras and mirrors, this tells of the first.
    pub fn reach(&self) -> Result<Option<Vec<Vec<usize>>>, DesignError> {
        let geometries = self.check_parts()?;
        Ok(self.part(0, 0).plain_reach(&geometries[0]))
    }

    fn plain_reach(&self, geometry: &BenchGeometry) -> Option<Vec<Vec<usize>>> {
        if self.sensor == SensorKind::Pyramid || self.mirror_kind == MirrorKind::TipTilt {
            return None;
        }
        let (across, side) = (self.windows_across, geometry.samples_per_window);
        let mut numbers = vec![None; across * across];
        for (number, [x, y]) in self.window_cells().into_iter().enumerate() {
            numbers[y * across + x] = Some(number);
        }
        let mut reach = vec![Vec::new(); self.actuators];
        for (actuator, spans) in Surface::new(self, geometry, self.star_arcsec).footprints() {
            let [columns, rows] = spans.map(|span| span.start / side..span.end.div_ceil(side));
            let cells = rows.flat_map(|y| columns.clone().map(move |x| y * across + x));
            reach[actuator] = cells.filter_map(|cell| numbers[cell]).collect();
        }
        Some(reach)
    }

    pub(crate) fn format(&self) -> FrameFormat {
        FrameFormat { width: self.frame_px, height: self.frame_px, pixel: self.pixel }
    }
}
