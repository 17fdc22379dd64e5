//! One exposure, from the source to the pixels.
//!
//! Real-time contract: `expose` never allocates. Its only lock is the timeline's, for which a sensor that is
//! alone never waits.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use crate::beam::Beam;
use crate::detector::{Detector, Illumination, Noise};
use crate::geometry::BenchGeometry;
use crate::glare::Glare;
use crate::optics::{OpticsModel, SensorOptics};
use crate::random::{Random, RandomStream, normal};
use crate::science::PointSource;
use crate::science_arm::ScienceArm;
use crate::timeline::{StarFrame, Timeline};
use crate::{Design, Fault, Light, Panel, aberration};

/// Counts in each pixel under [`Light::Flat`].
const FLAT_COUNTS: f32 = 3000.0;

/// The calibration source.
struct Lamp {
    counts: f32,
    has_noise: bool,
    flicker: f32,
    random: Random,
    /// How far its image moves in a frame, and for how many frames it has.
    drift_px: [f64; 2],
    frames: u64,
}

/// How a sensor is joined to the rest of its instrument.
pub(crate) struct SensorLinks {
    /// The camera's number, from zero.
    pub(crate) number: usize,
    pub(crate) panel: Panel,
    pub(crate) timeline: Arc<Mutex<Timeline>>,
    /// Only the first sensor has the science arm.
    pub(crate) science: Option<ScienceArm>,
}

/// A wavefront sensor, with everything in front of it.
pub struct Sensor {
    links: SensorLinks,
    lamp: Lamp,
    star_photons: f32,
    /// What this sensor sees while the panel's light is the star.
    star_light: Light,
    faulty: Arc<AtomicBool>,

    beam: Beam,
    /// The places of all actuators in this frame, and in the one before.
    places: Vec<f32>,
    last_places: Vec<f32>,
    /// The part of the wavefront that only the sensor sees.
    aberration: Vec<f32>,
    model: OpticsModel,
    optics: Box<dyn SensorOptics>,
    glare: Option<Glare>,
    detector: Detector,

    incoming: Vec<f32>,
    residual: Vec<f32>,
    last_light: Light,
}

impl Sensor {
    /// `design` is the plain design of this camera.
    pub(crate) fn new(
        design: &Design,
        geometry: &BenchGeometry,
        model: OpticsModel,
        star_light: Light,
        beam: Beam,
        links: SensorLinks,
    ) -> Self {
        let mut aberration = aberration::of_sensor(design, geometry);
        if let Some(lenslets) = &geometry.lenslets {
            lenslets.add_offsets(design, geometry.samples_per_window, &mut aberration);
        }
        Self {
            links,
            lamp: Lamp {
                counts: design.lamp_counts as f32,
                has_noise: design.lamp_noise,
                flicker: design.lamp_flicker as f32,
                random: RandomStream::Flicker.seeded(design.seed),
                drift_px: design.lamp_drift_px.map(|px| px / 1000.0),
                frames: 0,
            },
            star_photons: design.photons_per_window as f32,
            star_light,
            faulty: Arc::default(),
            places: vec![0.0; beam.actuators()],
            last_places: vec![0.0; beam.actuators()],
            beam,
            aberration,
            model,
            optics: model.build(design, geometry),
            glare: Glare::of(design),
            detector: Detector::new(design),
            incoming: geometry.plane(),
            residual: geometry.plane(),
            last_light: Light::Off,
        }
    }

    /// The value of [`Design::spots`] in effect. A pyramid is always "diffractive".
    pub fn spot_model(&self) -> &'static str {
        match self.model {
            OpticsModel::Gaussian => "gaussian",
            OpticsModel::Granulation => "granulation",
            OpticsModel::Diffractive | OpticsModel::Pyramid => "diffractive",
        }
    }

    /// True while the newest frame is one that the fault applies to.
    pub(crate) fn faulty(&self) -> Arc<AtomicBool> {
        self.faulty.clone()
    }

    fn noise(&self) -> Noise {
        if matches!(self.model, OpticsModel::Gaussian | OpticsModel::Granulation) {
            Noise::Tabulated
        } else {
            Noise::Exact
        }
    }

    fn expose_uniform(&mut self, counts: f32, pixels: &mut [u8]) -> Exposure {
        self.detector.read(Illumination::Uniform(self.detector.photons_for(counts)), self.noise(), pixels);
        Exposure::Taken
    }

    fn read_image(&mut self, photons: f32, shift_px: [f64; 2], noise: Noise, pixels: &mut [u8]) {
        let shares = self.optics.image();
        let flux = match &mut self.glare {
            Some(glare) => {
                Illumination::Image { shares: glare.apply(shares, photons, shift_px), photons: 1.0 }
            }
            None => Illumination::Image { shares, photons },
        };
        self.detector.read(flux, noise, pixels);
    }

    fn expose_lamp(&mut self, pixels: &mut [u8]) -> Exposure {
        if self.last_light != Light::Lamp || self.places != self.last_places {
            self.residual.copy_from_slice(&self.aberration);
            self.beam.add_mirrors(&mut self.residual, &self.places, 1.0);
            self.optics.form(&self.residual);
        }
        let lamp = &mut self.lamp;
        let counts = lamp.counts * (1.0 + lamp.flicker * normal(&mut lamp.random)).max(0.0);
        let shift_px = lamp.drift_px.map(|px| px * lamp.frames as f64);
        lamp.frames += 1;
        let noise = if lamp.has_noise { self.noise() } else { Noise::None };
        self.read_image(self.detector.photons_for(counts), shift_px, noise, pixels);
        Exposure::Taken
    }

    /// Exposes the wavefront that has been traced into `residual`.
    fn expose_star(&mut self, period: u64, pixels: &mut [u8]) -> Exposure {
        self.residual.iter_mut().zip(&self.aberration).for_each(|(path, own)| *path += own);
        self.optics.age(period as f64 * self.beam.period_s);
        self.optics.form(&self.residual);
        self.read_image(self.star_photons, [0.0; 2], self.noise(), pixels);
        Exposure::Taken
    }

    /// Takes the actuators' places in this frame, and returns the star's part of it if the star is on.
    fn read_timeline(&mut self, period: u64, light: Light) -> Option<StarFrame> {
        std::mem::swap(&mut self.places, &mut self.last_places);
        let mut timeline = self.links.timeline.lock().unwrap_or_else(PoisonError::into_inner);
        timeline.read(self.links.number, period, light == Light::Star, &mut self.places)
    }

    /// Hands this frame to the science arm, if this sensor has it.
    fn feed_science(&mut self, light: Light, star: Option<StarFrame>) {
        let Some(science) = &mut self.links.science else { return };
        let source = match star {
            Some(star) if star.fault != Some(Fault::LostLight) => PointSource::Star(star.conditions),
            None if light == Light::Lamp => PointSource::Lamp,
            _ => PointSource::None,
        };
        science.post(source, &self.places);
        if let Some(star) = star {
            science.score(star.conditions, &self.places, &self.incoming, &self.residual);
        }
    }
}

impl FrameSource for Sensor {
    fn device(&self) -> Device {
        let optics = match self.model {
            OpticsModel::Diffractive => "diffractive spots",
            OpticsModel::Gaussian => "gaussian spots",
            OpticsModel::Granulation => "granulation",
            OpticsModel::Pyramid => "pyramid",
        };
        Device::simulated(match self.links.number {
            0 => format!("sim ({optics})"),
            number => format!("sim camera {number} ({optics})"),
        })
    }

    fn format(&self) -> FrameFormat {
        self.detector.format()
    }

    fn expose(&mut self, period: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        if pixels.len() != self.format().bytes() {
            return Err(DeviceError::new("the buffer is not the size of a simulated frame"));
        }
        // The command is taken before any other work. On a paced bench the command from the frame just
        // published is still on its way, and must not be seen yet.
        let panel_light = self.links.panel.light();
        let star = self.read_timeline(period, panel_light);
        let fault = star.and_then(|star| star.fault).filter(|_| self.links.number == 0);
        self.faulty.store(fault.is_some(), Ordering::Relaxed);
        if let Some(star) = star {
            self.beam.trace(star.conditions, &self.places, &mut self.incoming, &mut self.residual);
        }
        self.feed_science(panel_light, star);
        let light = if panel_light == Light::Star { self.star_light } else { panel_light };
        let exposure = match (fault, light) {
            (Some(Fault::CameraSilence), _) => Exposure::Withheld,
            (Some(Fault::LostLight), _) | (_, Light::Off) => self.expose_uniform(0.0, pixels),
            (_, Light::Flat) => self.expose_uniform(FLAT_COUNTS, pixels),
            (_, Light::Lamp) => self.expose_lamp(pixels),
            (_, Light::Star) => self.expose_star(period, pixels),
        };
        self.last_light = light;
        Ok(exposure)
    }
}
