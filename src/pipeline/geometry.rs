//! Where in a frame the sensor measures, and in which order those places are summed.

use std::collections::BTreeSet;

use strehl_hw::{FrameFormat, Readout};

use super::arrays::{load_rows, load_values, subject};
use super::{Stamp, pupil_order};

use crate::config::{SensorConfig, SensorKind, key};
use crate::error::{About, Error, Result, ensure};

const MAX_SIDE: usize = 4096;
const MAX_SITES: usize = 65_536;

/// The places in a frame where a sensor measures.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sites {
    /// Each window's x0, y0, width and height.
    Windows(Vec<[u32; 4]>),
    /// Each pupil point's pixel in A, B, C and D, as an index into the frame.
    Pupils(Vec<[u32; 4]>),
}

/// A site is one Shack-Hartmann window or one pyramid pupil point, and gives an x and a y slope. Where
/// the signal is the pixels themselves, a site is a window of one pixel, and gives one value.
///
/// Sites are ranked by when the readout completes them, and supply the columns of the stored matrix in
/// that order, so the columns that can be applied are always a prefix.
#[derive(Clone, Debug)]
pub struct Geometry {
    pub format: FrameFormat,
    kind: SensorKind,
    pub sites: Sites,
    /// The site of each rank.
    pub order: Vec<u32>,
    /// For each rank, how many rows must have landed. It never falls.
    pub rows_needed: Vec<u32>,
    /// If the sites have been moved, the hash that they had in their first place. Whatever was measured there
    /// still holds for them.
    pub identity: Option<String>,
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
        let kind =
            if let Sites::Windows(_) = sites { SensorKind::ShackHartmann } else { SensorKind::Pyramid };
        Ok(Self { format, kind, sites, order, rows_needed, identity: None })
    }

    /// Makes a geometry whose signal is the pixels at these indices.
    pub fn of_pixels(
        format: FrameFormat,
        readout: Readout,
        pixels: impl Iterator<Item = usize>,
    ) -> Result<Self> {
        let windows: Vec<_> = pixels
            .map(|index| [(index % format.width) as u32, (index / format.width) as u32, 1, 1])
            .collect();
        let count = windows.len();
        ensure!((1..=MAX_SITES).contains(&count), "it has {count} pixels, but must have 1 to {MAX_SITES}");
        Ok(Self { kind: SensorKind::Pixels, ..Self::new(format, readout, Sites::Windows(windows))? })
    }

    /// Loads the sites from the file that `[sensor]` names, or else takes those that are `supplied`.
    pub fn load(
        sensor: &SensorConfig,
        format: FrameFormat,
        readout: Readout,
        supplied: Option<Sites>,
    ) -> Result<Self> {
        if sensor.kind == Some(SensorKind::Pixels) {
            return Self::load_pixels(sensor, format, readout, supplied);
        }
        ensure!(sensor.mask.is_none(), "sensor.mask needs sensor.kind = \"pixels\"");
        Self::load_plain(sensor, format, readout, supplied)
    }

    /// Takes as the signal the pixels of `sensor.mask`, or else those of the pupils, row by row.
    fn load_pixels(
        sensor: &SensorConfig,
        format: FrameFormat,
        readout: Readout,
        supplied: Option<Sites>,
    ) -> Result<Self> {
        Self::check_format(format)?;
        let pupils = supplied.filter(|sites| matches!(sites, Sites::Pupils(_)));
        ensure!(
            sensor.subapertures.is_none()
                && if sensor.mask.is_some() { sensor.pupils.is_none() } else { sensor.pupils.is_some() || pupils.is_some() },
            "sensor.kind = \"pixels\" takes sensor.mask or sensor.pupils, and nothing else, to say which pixels";
            "sensor.mask = 1 takes the whole frame"
        );
        let Some(mask) = &sensor.mask else {
            let pyramid = Self::load_plain(
                &SensorConfig { kind: None, sort_pupils: Some(false), ..sensor.clone() },
                format,
                readout,
                pupils,
            )?;
            let pixels: BTreeSet<_> =
                pyramid.table().as_flattened().iter().map(|&index| index as usize).collect();
            return Self::of_pixels(format, readout, pixels.into_iter()).about(key::sensor::pupils.name);
        };
        let mask = load_values(key::sensor::mask.name, mask, &[format.height, format.width])?;
        ensure!(
            mask.iter().all(|value| [0.0, 1.0, 255.0].contains(value)),
            "sensor.mask must hold only 0, and 1 or 255"
        );
        Self::of_pixels(format, readout, (0..mask.len()).filter(|&index| mask[index] != 0.0))
            .about(key::sensor::mask.name)
    }

    fn load_plain(
        sensor: &SensorConfig,
        format: FrameFormat,
        readout: Readout,
        supplied: Option<Sites>,
    ) -> Result<Self> {
        let Some((mut sites, subject)) = Self::load_sites(sensor)? else {
            let sites = supplied.ok_or_else(|| {
                Error::new("the rig does not say where its sensor measures").help(
                    "set sensor.subapertures for a Shack-Hartmann sensor, or sensor.pupils for a pyramid; \
                     `strehl calibrate spots` and `pupils` find them",
                )
            })?;
            let geometry = Self::new(format, readout, sites).about("the simulated sensor")?;
            ensure!(
                sensor.kind.is_none_or(|kind| kind == geometry.kind()),
                "sensor.kind and sim.sensor name different sensors"; "set both, or only sim.sensor"
            );
            return Ok(geometry);
        };
        if let Sites::Pupils(points) = &mut sites {
            pupil_order::apply(points, format.width, sensor.sort_pupils, &subject);
        }
        let mut geometry = Self::new(format, readout, sites).about(&subject)?;
        if let Some(path) = sensor.subapertures.as_ref().or(sensor.pupils.as_ref()) {
            geometry.identity = Stamp::read(path).about(subject)?.identity_of(&geometry);
        }
        Ok(geometry)
    }

    fn load_sites(sensor: &SensorConfig) -> Result<Option<(Sites, String)>> {
        type Wrap = fn(Vec<[u32; 4]>) -> Sites;
        let (key, path, wrap): (_, _, Wrap) = match (sensor.kind, &sensor.subapertures, &sensor.pupils) {
            (_, None, None) => return Ok(None),
            (None | Some(SensorKind::ShackHartmann), Some(path), None) => {
                (key::sensor::subapertures.name, path, Sites::Windows)
            }
            (None | Some(SensorKind::Pyramid), None, Some(path)) => {
                (key::sensor::pupils.name, path, Sites::Pupils)
            }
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
        self.kind
    }

    /// How many values of the signal each site gives.
    pub fn per_site(&self) -> usize {
        if self.kind == SensorKind::Pixels { 1 } else { 2 }
    }

    /// The windows or the pupil points.
    pub fn table(&self) -> &[[u32; 4]] {
        let (Sites::Windows(table) | Sites::Pupils(table)) = &self.sites;
        table
    }

    /// Each site's place in pixels: the centre of its window, or its point in a pyramid's first pupil.
    pub fn site_places(&self) -> Vec<[f64; 2]> {
        let width = self.format.width as u32;
        let place = |&[a, b, c, d]: &[u32; 4]| match self.sites {
            Sites::Windows(_) => {
                [(a, c), (b, d)].map(|(from, side)| f64::from(from) + f64::from(side - 1) / 2.0)
            }
            Sites::Pupils(_) => [a % width, a / width].map(f64::from),
        };
        self.table().iter().map(place).collect()
    }

    /// The indices of the windows' pixels in the frame, window by window.
    pub fn window_pixels(&self) -> impl Iterator<Item = usize> + Clone {
        self.table().iter().flat_map(move |window| {
            let [x, y, width, height] = window.map(|value| value as usize);
            (y..y + height)
                .flat_map(move |row| (x..x + width).map(move |column| row * self.format.width + column))
        })
    }

    pub fn site_count(&self) -> usize {
        self.order.len()
    }

    pub fn slopes(&self) -> usize {
        self.per_site() * self.order.len()
    }

    /// The slope (all x, then all y) that feeds each column of the stored matrix.
    pub fn column_slopes(&self) -> impl Iterator<Item = usize> {
        self.order.iter().flat_map(move |&site| {
            (0..self.per_site()).map(move |part| part * self.order.len() + site as usize)
        })
    }
}
