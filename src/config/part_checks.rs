//! What must hold among the cameras, the sensors and the mirrors of a rig.

use super::parts::{LONGEST_NAME, MOST_PARTS, NamedCamera, is_name};
use super::schema::*;
use crate::error::{About, Error, Result, ensure};

impl Config {
    /// Checks that `[sim]` describes as many cameras and mirrors as the rig has.
    pub fn check_simulated_parts(&self) -> Result<()> {
        for (parts, own, simulated) in [
            ("cameras", self.camera_names().len(), self.sim.camera_count()),
            ("mirrors", self.mirror_names().len(), self.sim.mirror_count()),
        ] {
            ensure!(
                own == simulated,
                "the rig has {own} {parts}, and its simulated bench has {simulated}";
                "give sim.{parts} an entry for each, in the same order"
            );
        }
        Ok(())
    }

    /// Checks what must hold among a rig's parts.
    pub(super) fn check_parts(&self) -> Result<()> {
        let plain = Self::default();
        let tables = [
            (
                "cameras",
                "[camera] or [pixels]",
                self.camera_names(),
                self.camera == plain.camera && self.pixels == plain.pixels,
            ),
            ("sensors", "[sensor]", self.sensor_names(), self.sensor == plain.sensor),
            ("mirrors", "[mirror]", self.mirror_names(), self.mirror == plain.mirror),
        ];
        for (parts, table, names, is_unset) in tables {
            let Some(first) = names[0] else { continue };
            ensure!(
                is_unset,
                "this rig names its {parts}, so it can have no key of {table}";
                "say which one the key is for, as in {parts}.{first}.KEY"
            );
            ensure!(
                names.len() <= MOST_PARTS,
                "this rig has {} {parts}, and the limit is {MOST_PARTS}",
                names.len()
            );
            if let Some(name) =
                names.into_iter().flatten().find(|name| !is_name(name) || *name == OffloadConfig::OUTSIDE)
            {
                return Err(Error::new(format!("{name:?} cannot be the name of one of the {parts}")).help(
                    format!("use up to {LONGEST_NAME} letters, digits, - and _; \"outside\" is taken"),
                ));
            }
        }
        self.check_sensors()?;
        for number in (0..self.mirror_names().len()).filter(|&number| !self.is_offloaded_to(number)) {
            let (own, name) = (self.mirror_at(number), self.mirror_names()[number]);
            let [gain, leak] = self.gain_and_leak(number);
            let leak_key = if own.gain.or(own.leak).is_some() {
                key::mirror::leak.of_part(name)
            } else {
                key::control::leak
            };
            ensure!(
                self.calibration.reconstructor != Some(Reconstructor::MinimumVariance) || gain + leak <= 1.001,
                "a minimum-variance matrix overcorrects with a gain of {gain} and a leak of {leak}, which add up to more than 1";
                "set {leak_key} to {:.3}", 1.0 - gain
            );
        }
        for (number, offload) in self.offload.iter().enumerate() {
            self.check_offload(offload).about(format_args!(
                "offload {} of {}",
                number + 1,
                self.offload.len()
            ))?;
        }
        let is_laid_out = self.control.slope_order.is_some_and(|order| order != SlopeOrder::Blocks)
            || self.control.slope_mask.is_some();
        ensure!(
            self.sensors.len() < 2 || !is_laid_out,
            "control.slope_order and control.slope_mask are for one sensor";
            "give the matrix's columns sensor by sensor, each with all x and then all y"
        );
        Ok(())
    }

    fn check_sensors(&self) -> Result<()> {
        ensure!(
            self.sensor.camera.is_none(),
            "sensor.camera is for a rig that names its sensors, as in [sensors.high]"
        );
        for (name, sensor) in
            self.sensors.iter().filter(|(_, sensor)| !self.cameras.is_empty() || sensor.camera.is_some())
        {
            let camera = sensor.camera.as_ref().unwrap_or(name);
            ensure!(
                self.cameras.contains_key(camera),
                "sensors.{name} reads the camera {camera:?}, and the rig has no [cameras.{camera}]";
                "set sensors.{name}.camera to the name of one"
            );
        }
        for (number, name) in self.cameras.keys().enumerate() {
            ensure!(
                (0..self.sensors.len()).any(|sensor| self.camera_of(sensor) == number),
                "no sensor reads cameras.{name}"
            );
        }
        let CameraConfig { every, offset_us, match_us, .. } = *self.camera_at(0);
        ensure!(
            every.unwrap_or(1) == 1 && offset_us.or(match_us).is_none(),
            "the first camera paces the loop, so it takes no every, offset_us or match_us";
            "put the fastest camera first"
        );
        let period_us = 1e6 / self.r#loop.rate_hz;
        for (name, NamedCamera { camera, .. }) in &self.cameras {
            ensure!(
                camera.match_us.is_none_or(|match_us| match_us <= period_us / 2.0),
                "cameras.{name}.match_us is over half the period of {period_us} µs, so two of its frames could match"
            );
            ensure!(
                camera.offset_us.is_none_or(|offset_us| offset_us.abs() < period_us),
                "cameras.{name}.offset_us must be under the period of {period_us} µs"
            );
        }
        Ok(())
    }

    fn check_offload(&self, offload @ OffloadConfig { from, to, hz }: &OffloadConfig) -> Result<()> {
        for name in [from, to].into_iter().take(if offload.is_outside() { 1 } else { 2 }) {
            ensure!(
                self.mirrors.contains_key(name),
                "the rig has no [mirrors.{name}]"; "`from` names a mirror, and `to` names another, or is \"outside\""
            );
        }
        // A mirror that lags by some frames would overshoot a faster offload.
        let most_hz = self.r#loop.rate_hz / 40.0;
        ensure!(
            *hz > 0.0 && *hz <= most_hz,
            "hz is {hz}, but must be over 0, and at most a fortieth of loop.rate_hz, which is {most_hz}"
        );
        // Whatever a mirror is handed may be handed on, but must not come back.
        let mut reached = vec![to];
        for _ in 0..self.offload.len() {
            let next: Vec<_> = self
                .offload
                .iter()
                .filter(|next| reached.contains(&&next.from))
                .map(|next| &next.to)
                .collect();
            reached.extend(next);
            reached.sort_unstable();
            reached.dedup();
        }
        ensure!(!reached.contains(&from), "what {from} hands to {to} would come back to it");
        let twins = self.offload.iter().filter(|other| other.from == *from && other.to == *to).count();
        ensure!(twins == 1, "{from} is offloaded to {to} twice");
        Ok(())
    }
}
