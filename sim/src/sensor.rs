//! One exposure, from the source to the pixels.
//!
//! Real-time contract: `expose` never allocates, locks or waits.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource};

use crate::beam::{Beam, StarConditions};
use crate::delay::DelayLine;
use crate::detector::{Detector, Illumination, Noise};
use crate::geometry::BenchGeometry;
use crate::glare::Glare;
use crate::optics::{OpticsModel, SensorOptics};
use crate::random::{Random, RandomStream, normal};
use crate::science::{Pickoff, PointSource, science_path};
use crate::score::{Coverage, Scorer, scoring};
use crate::vibration::Shaker;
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

/// The wavefront sensor of a [`Bench`](crate::Bench), with everything in front of it.
pub struct Sensor {
    panel: Panel,
    lamp: Lamp,
    star_photons: f32,
    star_frames: u64,
    fault: Option<Fault>,
    fault_frame: u64,
    faulty: Arc<AtomicBool>,

    beam: Beam,
    shaker: Shaker,
    delay: DelayLine,
    scorer: Scorer,
    pickoff: Pickoff,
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
    pub(crate) fn new(
        design: &Design,
        geometry: &BenchGeometry,
        period: Duration,
        model: OpticsModel,
        delay: DelayLine,
        coverage: Coverage,
    ) -> Self {
        let beam = Beam::new(design, geometry, period);
        let (scorer, score_reader) = scoring(design, geometry, coverage);
        let (pickoff, science) = science_path(design, geometry, beam.clone());
        let mut aberration = aberration::of_sensor(design, geometry);
        if let Some(lenslets) = &geometry.lenslets {
            lenslets.add_offsets(design, geometry.samples_per_window, &mut aberration);
        }
        Self {
            panel: Panel::new(design.light, score_reader, science),
            lamp: Lamp {
                counts: design.lamp_counts as f32,
                has_noise: design.lamp_noise,
                flicker: design.lamp_flicker as f32,
                random: RandomStream::Flicker.seeded(design.seed),
                drift_px: design.lamp_drift_px.map(|px| px / 1000.0),
                frames: 0,
            },
            star_photons: design.photons_per_window as f32,
            star_frames: 0,
            fault: design.fault,
            fault_frame: design.fault_frame,
            faulty: Arc::default(),
            beam,
            shaker: Shaker::new(design),
            delay,
            scorer,
            pickoff,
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

    pub(crate) fn panel(&self) -> Panel {
        self.panel.clone()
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
        self.pickoff.post(PointSource::None, self.delay.command());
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
        self.pickoff.post(PointSource::Lamp, self.delay.command());
        if self.last_light != Light::Lamp || self.delay.moved() {
            self.residual.copy_from_slice(&self.aberration);
            self.beam.surface.add_to(&mut self.residual, self.delay.command(), 1.0);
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

    fn expose_star(&mut self, period: u64, fault: Option<Fault>, pixels: &mut [u8]) -> Exposure {
        let overloaded = fault == Some(Fault::Saturation);
        let conditions = StarConditions {
            period,
            overload_frames: if overloaded { self.star_frames - self.fault_frame } else { 0 },
            mirror_sign: if fault == Some(Fault::WrongSign) { -1.0 } else { 1.0 },
            vibrations: self.shaker.amounts_at(period as f64 * self.beam.period_s),
        };
        self.beam.trace(conditions, self.delay.command(), &mut self.incoming, &mut self.residual);
        if fault != Some(Fault::LostLight) {
            self.pickoff.post(PointSource::Star(conditions), self.delay.command());
        }
        self.scorer.offer(self.star_frames, &self.incoming, &self.residual);
        self.star_frames += 1;
        match fault {
            Some(Fault::CameraSilence) => Exposure::Withheld,
            Some(Fault::LostLight) => self.expose_uniform(0.0, pixels),
            _ => {
                self.residual.iter_mut().zip(&self.aberration).for_each(|(path, own)| *path += own);
                self.optics.age(period as f64 * self.beam.period_s);
                self.optics.form(&self.residual);
                self.read_image(self.star_photons, [0.0; 2], self.noise(), pixels);
                Exposure::Taken
            }
        }
    }
}

impl FrameSource for Sensor {
    fn device(&self) -> Device {
        Device::simulated(match self.model {
            OpticsModel::Diffractive => "sim (diffractive spots)",
            OpticsModel::Gaussian => "sim (gaussian spots)",
            OpticsModel::Granulation => "sim (granulation)",
            OpticsModel::Pyramid => "sim (pyramid)",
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
        self.delay.advance();
        let light = self.panel.light();
        let fault = self.fault.filter(|_| light == Light::Star && self.star_frames >= self.fault_frame);
        self.faulty.store(fault.is_some(), Ordering::Relaxed);
        let exposure = match light {
            Light::Off => self.expose_uniform(0.0, pixels),
            Light::Flat => self.expose_uniform(FLAT_COUNTS, pixels),
            Light::Lamp => self.expose_lamp(pixels),
            Light::Star => self.expose_star(period, fault, pixels),
        };
        self.last_light = light;
        Ok(exposure)
    }
}
