//! Measures slopes from pixels with the loop's own engine.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{
    Arrival, Camera, Delivery, Device, DeviceError, Exposure, FrameFormat, FrameSource, SteppedCamera,
};

use crate::config::{MirrorConfig, Precision};
use crate::engine::{Engine, Verdict, Wait, cpu};
use crate::error::{Error, Result};
use crate::pipeline::{Limits, Matrix, Plan, SensorPlan};

/// Hands one frame to the ring that the engine reads.
struct CopiedFrameSource {
    format: FrameFormat,
    pixels: Vec<u8>,
}

impl FrameSource for CopiedFrameSource {
    fn device(&self) -> Device {
        Device::simulated("a copied frame")
    }

    fn format(&self) -> FrameFormat {
        self.format
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        pixels.copy_from_slice(&self.pixels);
        Ok(Exposure::Taken)
    }
}

/// An engine that only measures, with no reference and no offset.
pub struct Meter {
    engine: Box<dyn Engine>,
    camera: SteppedCamera<CopiedFrameSource>,
    /// The slopes of the last frame that was measured.
    pub slopes: Vec<f32>,
    /// Each site's flux in that frame.
    pub flux: Vec<f32>,
}

impl Meter {
    pub fn new(plan: &Plan) -> Result<Self> {
        let (format, slopes) = (plan.sensor().geometry.format, vec![0.0; plan.slopes()]);
        let zeros: Arc<[f32]> = slopes.clone().into();
        let matrix = Arc::new(Matrix::new(slopes.clone(), plan.slopes(), Precision::F32)?);
        let limits = Arc::new(Limits::load(&MirrorConfig::default(), 1, None)?);
        let sensor = SensorPlan { reference: zeros.clone(), offset: zeros, ..plan.sensor().clone() };
        let plan = Plan::single(sensor, matrix, plan.law, limits);
        let camera = SteppedCamera::new(
            CopiedFrameSource { format, pixels: vec![0; format.bytes()] },
            Delivery::default(),
        )?;
        let (engine, _) = cpu::build(&plan, std::slice::from_ref(camera.ring()), cpu::Simd::best(), &[])?;
        Ok(Self { engine, camera, slopes, flux: vec![0.0; plan.sensor().geometry.site_count()] })
    }

    /// Measures the slopes of a frame, which must be in the plan's format.
    pub fn measure(&mut self, pixels: &[u8]) -> Result<&[f32]> {
        self.camera.source().pixels.copy_from_slice(pixels);
        let Arrival::Frame(frame) = self.camera.newest()? else { return Err(Error::new("a frame was lost")) };
        self.camera.progress(frame);
        self.engine.ring(frame.slot, self.camera.ring().format().height);
        let mut wait = Wait::at_most(Duration::MAX);
        self.engine.command(&mut wait)?;
        let measured = self.engine.measurement(&mut wait)?;
        self.slopes.copy_from_slice(measured.slopes);
        self.flux.copy_from_slice(measured.flux);
        self.engine.settle(Verdict::Discarded);
        Ok(&self.slopes)
    }
}
