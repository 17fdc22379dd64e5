//! Which sensors take part in a frame, and what their slopes and flux say of the loop.

use super::{Servo, Turn};
use crate::engine::Sources;
use crate::pipeline::{SensorPlan, flush};
use crate::realtime::{FrameSet, Health, Mode, PartFlags};

impl Servo {
    /// A bit for each sensor of which `holds` is true.
    fn sensors_where(&self, holds: impl Fn(&SensorPlan) -> bool) -> u8 {
        self.plan.sensors.iter().enumerate().map(|(number, sensor)| u8::from(holds(sensor)) << number).sum()
    }

    /// Tells the engine where a turn's frames are. An optional sensor that was dark in its last frame is left out of
    /// this one, in which only its flux is measured.
    pub fn take_set(&mut self, set: FrameSet, turn: &mut Turn) {
        if self.plan.sensors.len() > 1 {
            let absent = self.sensors_where(|sensor| set.absent >> sensor.camera & 1 == 1);
            let left_out = absent | self.dark_sensors & self.sensors_where(|sensor| sensor.is_optional);
            turn.tick.parts = PartFlags { left_out, absent: set.absent, late: set.late, refused: 0 };
            self.engine.set_sources(Sources { slots: set.slots, left_out });
        }
    }

    /// Has the next turn leave out the optional sensors that a recorded one did.
    pub fn replay_left_out(&mut self, left_out: u8) {
        self.dark_sensors = left_out;
    }

    fn health_of(&self, sensor: &SensorPlan) -> Health {
        let least_total = sensor.flux_floor * sensor.flux_shares().unwrap_or(0) as f32;
        Health::of(
            &self.slopes[sensor.columns.clone()],
            &self.flux[sensor.sites.clone()],
            self.min_flux,
            least_total,
        )
    }

    /// Sums up the frame that has just been measured. Of several sensors, only the steady ones count if there are any,
    /// so that the figures do not jump when another comes or goes.
    pub(super) fn judge_sensors(&mut self, parts: PartFlags) -> Health {
        if let [only] = &self.plan.sensors[..] {
            return self.health_of(only);
        }
        let steady = self.sensors_where(|sensor| !sensor.is_optional && sensor.every == 1) & !parts.left_out;
        let counted = if steady == 0 { !parts.left_out } else { steady };
        let (mut whole, mut slopes, mut sites) = (Health::default(), 0, 0);
        for (number, sensor) in self.plan.sensors.iter().enumerate() {
            if parts.absent >> sensor.camera & 1 == 1 {
                self.flux[sensor.sites.clone()].fill(0.0);
                continue;
            }
            let own = self.health_of(sensor);
            // Read noise can keep a sensor's sites from reading as dark, so the fall of its flux counts too. Only an open
            // loop gets used to such a fall.
            let (usual, is_open) = (&mut self.usual_flux[number], self.state.mode == Mode::Open);
            let has_faded = own.mean_flux < 0.1 * *usual;
            if own.mean_flux.is_finite() && (is_open || !has_faded) {
                let memory = if *usual == 0.0 {
                    1.0
                } else if is_open {
                    10.0
                } else {
                    1000.0
                };
                *usual = flush(*usual + (own.mean_flux - *usual) / memory);
            }
            let is_dark =
                has_faded || f64::from(own.dark_sites) > self.dark_fraction * sensor.sites.len() as f64;
            self.dark_sensors = self.dark_sensors & !(1 << number) | u8::from(is_dark) << number;
            if counted >> number & 1 == 1 {
                whole.residual += own.residual.powi(2) * sensor.columns.len() as f32;
                whole.mean_flux += own.mean_flux * sensor.sites.len() as f32;
                whole.dark_sites += own.dark_sites;
                slopes += sensor.columns.len();
                sites += sensor.sites.len();
            }
        }
        let (every, needed) =
            (self.sensors_where(|_| true), self.sensors_where(|sensor| !sensor.is_optional));
        Health {
            residual: (whole.residual / slopes.max(1) as f32).sqrt(),
            mean_flux: whole.mean_flux / sites.max(1) as f32,
            dark_sensors: self.dark_sensors,
            is_unlit: self.dark_sensors & needed != 0
                || (self.dark_sensors | parts.left_out) & every == every,
            ..whole
        }
    }
}
