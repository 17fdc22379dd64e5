//! Everything that turns a frame into a command.

use std::sync::Arc;

use sha2::{Digest, Sha256};
use strehl_hw::{FrameFormat, PixelType};

use super::{ActuatorMap, Geometry, Limits, Matrix, Sites, Stamp, load_values};
use crate::config::{Config, Precision, Values};
use crate::error::{Error, Result, ensure};

/// What the devices can tell about a rig, where its configuration does not.
#[derive(Clone, Debug, Default)]
pub struct Supplied {
    pub sites: Option<Sites>,
    pub positions: Option<Vec<[f32; 2]>>,
    pub actuators: Option<usize>,
    /// Without `control.matrix`, stand in a seeded matrix.
    pub seed: Option<u64>,
}

/// A whole parameter set. Clones share the arrays, and a live change makes a new plan.
#[derive(Clone, Debug)]
pub struct Plan {
    pub geometry: Arc<Geometry>,
    pub dark: Arc<[f32]>,
    pub flat_field: Arc<[f32]>,
    pub threshold: f32,
    pub reference: Arc<[f32]>,
    pub offset: Arc<[f32]>,
    pub matrix: Arc<Matrix>,
    pub gain: f32,
    pub leak: f32,
    pub limits: Arc<Limits>,
}

fn array(key: &str, values: &Option<Values>, shape: &[usize], default: f64) -> Result<Arc<[f32]>> {
    Ok(load_values(key, values.as_ref().unwrap_or(&Values::Uniform(default)), shape)?.into())
}

fn matrix(
    config: &Config,
    map: Option<&ActuatorMap>,
    slopes: usize,
    actuators: Option<usize>,
    seed: Option<u64>,
) -> Result<Arc<Matrix>> {
    let control = &config.control;
    let matrix = match (&control.matrix, actuators.zip(seed)) {
        (Some(path), _) => Matrix::load(path, control, map, slopes, actuators)?,
        (None, Some((actuators, seed))) => Matrix::seeded(actuators, slopes, control.precision, seed)?,
        (None, None) => {
            return Err(Error::new("control.matrix is not set")
                .help("name a file of [actuators, slopes], or make one with `strehl calibrate all`"));
        }
    };
    Ok(Arc::new(matrix))
}

/// Refuses those of the `chosen` keys' files that say that they were made for another rig.
fn admit_files(
    config: &Config,
    geometry: &Geometry,
    map: Option<&ActuatorMap>,
    actuators: Option<usize>,
    chosen: impl Fn(&str) -> bool,
) -> Result<()> {
    let (rig, mut config) = (Stamp { actuators, ..Stamp::of_sensor(geometry) }, config.clone());
    let (frames, wired) = (Stamp::of_frames(geometry.format), rig.clone().wired(&config.mirror, map));
    config.files_mut().filter(|(key, _)| chosen(key)).try_for_each(|(key, path)| match key {
        "sensor.subapertures" | "sensor.pupils" => frames.admit(key, path),
        "sensor.reference" | "sensor.offset" => rig.admit(key, path),
        "control.matrix" => wired.admit(key, path),
        _ => Ok(()),
    })
}

impl Plan {
    /// Reads and checks every array, for frames of this format.
    pub fn load(config: &Config, format: FrameFormat, supplied: Supplied) -> Result<Self> {
        let geometry = Geometry::load(&config.sensor, format, config.camera.readout, supplied.sites)?;
        let (frame, slopes) = ([format.height, format.width], [geometry.slopes()]);
        let map = ActuatorMap::load(&config.mirror)?;
        let positions = map.as_ref().map(ActuatorMap::positions).or(supplied.positions);
        let actuators = supplied.actuators.or(map.as_ref().map(|map| map.cells.len()));
        admit_files(config, &geometry, map.as_ref(), actuators, |_| true)?;
        let matrix = matrix(config, map.as_ref(), geometry.slopes(), actuators, supplied.seed)?;
        Ok(Self {
            geometry: Arc::new(geometry),
            dark: array("pixels.dark", &config.pixels.dark, &frame, 0.0)?,
            flat_field: array("pixels.flat_field", &config.pixels.flat_field, &frame, 1.0)?,
            threshold: config.pixels.threshold as f32,
            reference: array("sensor.reference", &config.sensor.reference, &slopes, 0.0)?,
            offset: array("sensor.offset", &config.sensor.offset, &slopes, 0.0)?,
            limits: Arc::new(Limits::on_map(&config.mirror, map, matrix.actuators(), positions)?),
            matrix,
            gain: config.control.gain as f32,
            leak: config.control.leak as f32,
        })
    }

    /// This plan with `keys` taken anew from `config`. No other file is read again, since it may
    /// have changed since it was checked.
    pub fn revised(&self, config: &Config, keys: &[&str]) -> Result<Self> {
        let format = self.geometry.format;
        let (frame, slopes) = ([format.height, format.width], [self.slopes()]);
        admit_files(config, &self.geometry, self.limits.map.as_ref(), Some(self.actuators()), |key| {
            keys.contains(&key)
        })?;
        let mut plan = self.clone();
        for &key in keys {
            match key {
                "pixels.dark" => plan.dark = array(key, &config.pixels.dark, &frame, 0.0)?,
                "pixels.flat_field" => plan.flat_field = array(key, &config.pixels.flat_field, &frame, 1.0)?,
                "pixels.threshold" => plan.threshold = config.pixels.threshold as f32,
                "sensor.reference" => plan.reference = array(key, &config.sensor.reference, &slopes, 0.0)?,
                "sensor.offset" => plan.offset = array(key, &config.sensor.offset, &slopes, 0.0)?,
                "control.gain" => plan.gain = config.control.gain as f32,
                "control.leak" => plan.leak = config.control.leak as f32,
                "control.matrix" => {
                    plan.matrix =
                        matrix(config, self.limits.map.as_ref(), self.slopes(), Some(self.actuators()), None)?
                }
                "control.transpose" => {
                    ensure!(keys.contains(&"control.matrix"), "control.transpose can change only with control.matrix"; "use `strehl ctl load matrix FILE --transpose`");
                }
                "control.slope_order" | "control.slope_mask" => {
                    ensure!(keys.contains(&"control.matrix"), "{key} can change only with control.matrix"; "set both in one `strehl ctl set`");
                }
                "mirror.map" | "mirror.numbering" => {
                    return Err(Error::new(format!("{key} cannot change while the loop runs")));
                }
                _ => {
                    ensure!(
                        key.starts_with("mirror.") && !Config::is_driver_key(key),
                        "{key} cannot change while the loop runs";
                        "the keys that can are pixels.*, sensor.reference, sensor.offset, control.gain, control.leak, \
                         control.matrix, and mirror.* except its driver's"
                    );
                }
            }
        }
        if keys.iter().any(|key| key.starts_with("mirror.")) {
            let (mut mirror, old) = (config.mirror.clone(), &self.limits);
            // The shape to retreat to does not move with a new flat.
            mirror.safe = mirror.safe.or((!keys.contains(&"mirror.safe")).then_some(Values::Uniform(0.0)));
            let arrays = [
                ("mirror.flat", &mut mirror.flat, &old.flat),
                ("mirror.safe", &mut mirror.safe, &old.safe),
                ("mirror.min", &mut mirror.min, &old.min),
                ("mirror.max", &mut mirror.max, &old.max),
            ];
            for (_, values, kept) in
                arrays.into_iter().filter(|(key, values, _)| values.is_some() && !keys.contains(key))
            {
                *values = Some(Values::List(kept.iter().map(|&value| value.into()).collect()));
            }
            mirror.positions.take_if(|_| !keys.contains(&"mirror.positions"));
            let limits = Limits::on_map(&mirror, old.map.clone(), self.actuators(), old.positions.clone())?;
            plan.limits = Arc::new(limits);
        }
        Ok(plan)
    }

    /// Makes it a plan for frames of another pixel type. Nothing that was calibrated depends on that.
    pub fn set_pixel(&mut self, pixel: PixelType) {
        Arc::make_mut(&mut self.geometry).format.pixel = pixel;
    }

    pub fn slopes(&self) -> usize {
        self.geometry.slopes()
    }

    /// Reference plus offset.
    pub fn zero(&self) -> Vec<f32> {
        self.reference.iter().zip(&*self.offset).map(|(reference, offset)| reference + offset).collect()
    }

    pub fn actuators(&self) -> usize {
        self.matrix.actuators()
    }

    /// Says what storing the matrix in f16 costs. Nothing, in f32.
    pub fn report_rounding(&self) -> Option<f64> {
        let error = (self.matrix.precision() == Precision::F16).then(|| self.matrix.rounding_error())?;
        tracing::info!("the matrix is stored in f16: its worst row is off by {error:.1e} of its norm");
        Some(error)
    }

    /// SHA-256 of the geometry and of every array of the calibration, in hexadecimal.
    pub fn hash(&self) -> String {
        let mut hash = Sha256::new();
        hash.update(bytemuck::cast_slice(self.geometry.table()));
        let arrays: [&[f32]; 6] = [
            &self.dark,
            &self.flat_field,
            &self.reference,
            &self.offset,
            self.matrix.values(),
            &self.limits.flat,
        ];
        arrays.iter().for_each(|array| hash.update(bytemuck::cast_slice(array)));
        self.geometry
            .refinement
            .iter()
            .for_each(|refinement| hash.update(bytemuck::cast_slice(&refinement.weights)));
        format!("{:x}", hash.finalize())
    }
}
