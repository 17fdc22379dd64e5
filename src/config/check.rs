//! What can be said of a configuration's numbers before any file is read.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::{Config, key};
use crate::error::{About, Result, ensure};

fn check_range(subject: impl Display, value: f64, range: &RangeInclusive<f64>) -> Result<()> {
    let (least, most) = (range.start(), range.end());
    ensure!(range.contains(&value), "{subject} is {value:?}, but must be from {least:?} to {most:?}");
    Ok(())
}

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        self.check_parts()?;
        self.check_numbers()?;
        for (number, name) in self.cameras.keys().enumerate() {
            self.camera_part(number).check_numbers().about(format_args!("cameras.{name}"))?;
        }
        for (number, name) in self.mirrors.keys().enumerate() {
            self.part(0, number).check_numbers().about(format_args!("mirrors.{name}"))?;
        }
        Ok(())
    }

    fn check_numbers(&self) -> Result<()> {
        for key in self.keys() {
            if let Some((value, range)) = key.number(self).zip(key.range.as_ref()) {
                check_range(key, value, range)?;
            }
        }
        // The rest is what one range cannot say.
        let Self { r#loop: timing, camera, .. } = self;
        check_range(key::camera::readout_us, camera.readout_us, &(0.0..=1e6 / timing.rate_hz))?;
        if let Some([_, _, width, height]) = camera.region {
            for (side, pixels) in [("width", width), ("height", height)] {
                check_range(
                    format_args!("{}'s {side}", key::camera::region),
                    pixels.into(),
                    &(1.0..=4096.0),
                )?;
            }
        }
        if let Some(cores) = &timing.worker_cores {
            ensure!(
                cores.len() == timing.workers,
                "loop.worker_cores lists {} cores, but loop.workers is {}",
                cores.len(),
                timing.workers
            );
        }
        let version = self.milk.version.as_bytes();
        ensure!(
            (1..32).contains(&version.len()) && version.iter().all(u8::is_ascii_graphic),
            "milk.version is {:?}, but must be the string of your ImageStreamIO, such as \"2.00\"",
            self.milk.version
        );
        self.check_driver_keys()
    }
}
