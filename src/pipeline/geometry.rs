//! Where in a frame the sensor measures, and in which order those places are summed.

use strehl_hw::{FrameFormat, Readout};
pub use strehl_sim::Sites;

use super::arrays::{load_rows, subject};
use crate::config::{SensorConfig, SensorKind};
use crate::error::{About, Error, Result, ensure};

const MAX_SIDE: usize = 4096;
const MAX_SITES: usize = 65_536;

/// A site is one Shack-Hartmann window or one pyramid pupil point. It gives an x and a y slope.
///
/// Sites are ranked by when the readout completes them. The site of rank `k` supplies columns `2k`
/// and `2k + 1` of the stored matrix, so the columns that can be applied are always a prefix.
#[derive(Debug)]
pub struct Geometry {
    pub format: FrameFormat,
    pub sites: Sites,
    /// The site of each rank.
    pub order: Vec<u32>,
    /// For each rank, how many rows must have landed. It never falls.
    pub rows_needed: Vec<u32>,
}

impl Geometry {
    pub fn check_format(FrameFormat { width, height, .. }: FrameFormat) -> Result<()> {
        let fits = |side| (1..=MAX_SIDE).contains(&side);
        ensure!(
            fits(width) && fits(height),
            "frames of {height} x {width} are past the limit of {MAX_SIDE} x {MAX_SIDE}"
        );
        Ok(())
    }

    pub fn new(format: FrameFormat, readout: Readout, sites: Sites) -> Result<Self> {
        Self::check_format(format)?;
        let FrameFormat { width, height, .. } = format;
        let needs = |row: usize| readout.turn(row, height) as u32 + 1;
        let mut keys = Vec::new();
        match &sites {
            Sites::Windows(windows) => {
                for (site, window) in windows.iter().enumerate() {
                    let [x, y, w, h] = window.map(|value| value as usize);
                    ensure!(w > 0 && h > 0, "window {site} is {w} wide and {h} high");
                    ensure!(
                        x + w <= width && y + h <= height,
                        "window {site} (x0 {x}, y0 {y}, width {w}, height {h}) lies outside the frame, which is {width} wide and {height} high"
                    );
                    keys.push(((y..y + h).map(needs).max().unwrap_or(0), y * width + x, site as u32));
                }
            }
            Sites::Pupils(points) => {
                for (site, point) in points.iter().enumerate() {
                    let pixels = point.map(|index| index as usize);
                    ensure!(
                        pixels.iter().all(|&index| index < format.pixels()),
                        "point {site} ({point:?}) lies outside the frame, which has {} pixels",
                        format.pixels()
                    );
                    let rows = pixels.iter().map(|index| needs(index / width)).max().unwrap_or(0);
                    keys.push((rows, pixels[0], site as u32));
                }
            }
        }
        ensure!(
            (1..=MAX_SITES).contains(&keys.len()),
            "it has {} rows, but must have 1 to {MAX_SITES}",
            keys.len()
        );
        keys.sort_unstable();
        let (rows_needed, order) = keys.into_iter().map(|(rows, _, site)| (rows, site)).unzip();
        Ok(Self { format, sites, order, rows_needed })
    }

    /// From the file that `[sensor]` names, or else from `supplied`.
    pub fn load(
        sensor: &SensorConfig,
        format: FrameFormat,
        readout: Readout,
        supplied: Option<Sites>,
    ) -> Result<Self> {
        let Some((sites, subject)) = Self::load_sites(sensor)? else {
            let sites = supplied.ok_or_else(|| {
                Error::new("the rig does not say where its sensor measures").help(
                    "set sensor.subapertures for a Shack-Hartmann sensor, or sensor.pupils for a pyramid",
                )
            })?;
            let geometry = Self::new(format, readout, sites).about("the simulated sensor")?;
            ensure!(
                sensor.kind.is_none_or(|kind| kind == geometry.kind()),
                "sensor.kind and sim.sensor name different sensors"; "set both, or only sim.sensor"
            );
            return Ok(geometry);
        };
        Self::new(format, readout, sites).about(subject)
    }

    fn load_sites(sensor: &SensorConfig) -> Result<Option<(Sites, String)>> {
        type Wrap = fn(Vec<[u32; 4]>) -> Sites;
        let (key, path, wrap): (_, _, Wrap) = match (sensor.kind, &sensor.subapertures, &sensor.pupils) {
            (_, None, None) => return Ok(None),
            (None | Some(SensorKind::ShackHartmann), Some(path), None) => {
                ("sensor.subapertures", path, Sites::Windows)
            }
            (None | Some(SensorKind::Pyramid), None, Some(path)) => ("sensor.pupils", path, Sites::Pupils),
            _ => {
                return Err(Error::new("sensor.kind, sensor.subapertures and sensor.pupils disagree")
                    .help("a shack-hartmann sensor takes subapertures, and a pyramid takes pupils"));
            }
        };
        let (rows, subject) = (load_rows::<4>(key, path, MAX_SITES)?, subject(key, path));
        for (index, row) in rows.iter().enumerate() {
            ensure!(
                row.iter().all(|&value| f64::from(value as u32) == value),
                "{subject}: row {index} is {row:?}, which is outside the frame or not in whole pixels"
            );
        }
        Ok(Some((wrap(rows.iter().map(|row| row.map(|value| value as u32)).collect()), subject)))
    }

    pub fn kind(&self) -> SensorKind {
        match self.sites {
            Sites::Windows(_) => SensorKind::ShackHartmann,
            Sites::Pupils(_) => SensorKind::Pyramid,
        }
    }

    /// The windows or the pupil points.
    pub fn table(&self) -> &[[u32; 4]] {
        let (Sites::Windows(table) | Sites::Pupils(table)) = &self.sites;
        table
    }

    pub fn site_count(&self) -> usize {
        self.order.len()
    }

    pub fn slopes(&self) -> usize {
        2 * self.order.len()
    }

    /// The slope (all x, then all y) that feeds each column of the stored matrix.
    pub fn column_slopes(&self) -> impl Iterator<Item = usize> {
        self.order.iter().flat_map(|&site| [site as usize, self.order.len() + site as usize])
    }

    /// How many sites are complete once `rows` rows have landed.
    pub fn sites_ready(&self, rows: usize) -> usize {
        self.rows_needed.partition_point(|&needed| needed as usize <= rows)
    }
}
