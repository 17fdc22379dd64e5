//! What a controller may know of a bench without measuring it.

use strehl_hw::FrameFormat;

use crate::{Design, DesignError, SensorKind};

/// Where on the frame the sensor measures, in row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sites {
    /// The x0, y0, width and height of each Shack-Hartmann window.
    Windows(Vec<[u32; 4]>),
    /// The index `y * width + x` of each point in a pyramid's four pupils: low x and low y, high x and
    /// low y, low x and high y, high x and high y.
    Pupils(Vec<[u32; 4]>),
}

/// What a bench's drawings would tell.
#[derive(Clone, Debug, PartialEq)]
pub struct Layout {
    /// The format of every frame.
    pub format: FrameFormat,
    /// Where the sensor measures.
    pub sites: Sites,
    /// The x and y of each actuator, in pitches.
    pub positions: Vec<[f32; 2]>,
}

impl Design {
    /// Checks the design and lays it out, without building the bench.
    pub fn layout(&self) -> Result<Layout, DesignError> {
        let geometry = self.check()?;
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
        Ok(Layout { format: self.format(), sites, positions })
    }

    pub(crate) fn format(&self) -> FrameFormat {
        FrameFormat { width: self.frame_px, height: self.frame_px, pixel: self.pixel }
    }
}
