//! The physical facts of a rig. A simulated bench knows its own, and any other has them from keys.

use super::{CameraDriver, Config};

impl Config {
    /// The value that a simulated bench's design gives a key that is unset.
    fn or_simulated(&self, value: Option<f64>, of_design: f64) -> Option<f64> {
        value.or((self.camera.driver == Some(CameraDriver::Sim)).then_some(of_design))
    }

    /// The optical path that a command of 1 adds.
    pub fn metres_per_unit(&self) -> Option<f64> {
        self.or_simulated(self.mirror.metres_per_unit, self.sim.stroke_um / 1e6)
    }

    pub fn coupling(&self) -> Option<f64> {
        self.or_simulated(self.mirror.coupling, self.sim.coupling)
    }

    pub fn diameter_m(&self) -> Option<f64> {
        self.or_simulated(self.optics.diameter_m, self.sim.diameter_m)
    }

    /// The wavelength of the estimated Strehl ratio. It is the H band's unless the rig has another.
    pub fn wavelength_nm(&self) -> f64 {
        self.or_simulated(self.optics.wavelength_nm, self.sim.science_wavelength_nm).unwrap_or(1650.0)
    }

    /// The loop's delay. If none has been measured, it is that of a camera that reads out while it exposes the
    /// next frame, which no such camera can better.
    pub fn delay_frames(&self, paced: bool) -> f64 {
        const LEAST_PACED: f64 = 2.0;
        match self.camera.driver {
            Some(CameraDriver::Sim) => self.sim.delay_frames.max(if paced { LEAST_PACED } else { 1.0 }),
            _ => self.calibration.delay_frames.unwrap_or(LEAST_PACED),
        }
    }
}
