//! The physical facts of a rig. A simulated bench knows its own, and any other has them from keys.

use super::{CameraDriver, Config};

impl Config {
    /// Whether its frames come from the simulated bench.
    pub fn is_simulated(&self) -> bool {
        self.camera_at(0).driver == Some(CameraDriver::Sim)
    }

    /// The value that a simulated bench's design gives a key that is unset.
    fn or_simulated<T>(&self, value: Option<T>, of_design: T) -> Option<T> {
        value.or(self.is_simulated().then_some(of_design))
    }

    /// The optical path that a command of 1 adds.
    pub fn metres_per_unit(&self) -> Option<f64> {
        self.or_simulated(self.mirror.metres_per_unit, self.sim.stroke_um / 1e6)
    }

    pub fn coupling(&self) -> Option<f64> {
        self.or_simulated(self.mirror.coupling, self.sim.coupling)
    }

    /// The altitude that a mirror is conjugated to.
    pub fn altitude_m(&self, mirror: usize) -> f64 {
        self.or_simulated(self.mirror_at(mirror).altitude_m, self.part(0, mirror).sim.mirror_altitude_m)
            .unwrap_or(0.0)
    }

    /// Where a sensor's star is. A rig's only sensor looks along the axis unless it says otherwise.
    pub fn direction_arcsec(&self, sensor: usize) -> Option<[f64; 2]> {
        let stated = self.sensor_at(sensor).direction_arcsec;
        self.or_simulated(stated, self.part(sensor, 0).sim.star_arcsec)
            .or((self.sensors.len() < 2).then_some([0.0; 2]))
    }

    /// Each layer's altitude and weight.
    pub fn profile(&self) -> Option<Vec<[f64; 2]>> {
        let layer = |(layer, &weight)| {
            [self.sim.layer_altitudes_m.get::<usize>(layer).copied().unwrap_or(0.0), weight]
        };
        self.or_simulated(
            self.calibration.profile.clone(),
            self.sim.layer_weights.iter().enumerate().map(layer).collect(),
        )
    }

    /// The directions that a tomographic matrix corrects for. Unless any are known, they are the axis and the stars'.
    pub fn targets_arcsec(&self) -> Vec<[f64; 2]> {
        let known =
            self.or_simulated(self.calibration.targets_arcsec.clone(), self.sim.science_arcsec.clone());
        let stars = (0..self.sensors.len()).filter_map(|sensor| self.direction_arcsec(sensor));
        known.filter(|targets| !targets.is_empty()).unwrap_or_else(|| stars.chain([[0.0; 2]]).collect())
    }

    pub fn diameter_m(&self) -> Option<f64> {
        self.or_simulated(self.optics.diameter_m, self.sim.diameter_m)
    }

    /// The wavelength of the estimated Strehl ratio. It is the H band's unless the rig has another.
    pub fn wavelength_nm(&self) -> f64 {
        self.or_simulated(self.optics.wavelength_nm, self.sim.science_wavelength_nm).unwrap_or(1650.0)
    }

    fn simulated_delay_frames(&self) -> f64 {
        // A rig that is not simulated need not describe its mirrors to the simulator.
        self.sim.part(0, self.leading_mirror().min(self.sim.mirror_count() - 1)).delay_frames
    }

    /// The measured delay, or else that of a simulated bench's design.
    pub fn known_delay_frames(&self) -> Option<f64> {
        self.or_simulated(self.calibration.delay_frames, self.simulated_delay_frames())
    }

    /// The loop's delay. If none has been measured, it is that of a camera that reads out while it exposes the
    /// next frame, which no such camera can better.
    pub fn delay_frames(&self, paced: bool) -> f64 {
        const LEAST_PACED: f64 = 2.0;
        match self.camera_at(0).driver {
            Some(CameraDriver::Sim) => {
                self.simulated_delay_frames().max(if paced { LEAST_PACED } else { 1.0 })
            }
            _ => self.calibration.delay_frames.unwrap_or(LEAST_PACED),
        }
    }
}
