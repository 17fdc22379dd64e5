//! What can be said of a configuration's numbers before any file is read.

use std::ops::RangeInclusive;

use super::Config;
use crate::error::{Result, ensure};

const POSITIVE: RangeInclusive<f64> = 1e-12..=1e12;
const FRACTION: RangeInclusive<f64> = 0.0..=1.0;

impl Config {
    pub(super) fn check(&self) -> Result<()> {
        let Self { r#loop: timing, camera, control, mirror, trip, accept, record, .. } = self;
        let count = |value: usize| Some(value as f64);
        let ranges = [
            ("loop.rate_hz", Some(timing.rate_hz), 0.1..=1e6),
            ("loop.deadline_us", Some(timing.deadline_us), 0.001..=1e8),
            ("loop.workers", count(timing.workers), 0.0..=256.0),
            ("camera.width", camera.width.and_then(count), 1.0..=4096.0),
            ("camera.height", camera.height.and_then(count), 1.0..=4096.0),
            ("camera.readout_us", Some(camera.readout_us), 0.0..=1e6 / timing.rate_hz),
            ("camera.readout_blocks", count(camera.readout_blocks), 1.0..=4096.0),
            ("camera.slots", count(camera.slots), 2.0..=256.0),
            ("camera.exposure_us", camera.exposure_us, POSITIVE),
            ("camera.region's width", camera.region.map(|region| region[2].into()), 1.0..=4096.0),
            ("camera.region's height", camera.region.map(|region| region[3].into()), 1.0..=4096.0),
            ("pixels.threshold", Some(self.pixels.threshold), -1e12..=1e12),
            ("sensor.weight_fwhm_px", self.sensor.weight_fwhm_px, 0.5..=1e4),
            ("sensor.peak_fraction", self.sensor.peak_fraction, 0.0..=0.99),
            ("sensor.flux_floor", Some(self.sensor.flux_floor), 0.0..=1e12),
            ("control.gain", Some(control.gain), -1e6..=1e6),
            ("control.leak", Some(control.leak), FRACTION),
            ("mirror.actuators", mirror.actuators.and_then(count), 1.0..=65_536.0),
            ("mirror.packet_bytes", mirror.packet_bytes.and_then(count), 64.0..=65_507.0),
            ("mirror.slew", mirror.slew, POSITIVE),
            ("mirror.ramp", mirror.ramp, POSITIVE),
            ("mirror.neighbour", mirror.neighbour, POSITIVE),
            ("mirror.neighbour_radius", mirror.neighbour_radius, POSITIVE),
            ("mirror.stroke", mirror.stroke, POSITIVE),
            ("milk.publish_every", Some(self.milk.publish_every as f64), 1.0..=1e9),
            ("trip.dark_fraction", Some(trip.dark_fraction), FRACTION),
            ("trip.min_flux", Some(trip.min_flux), 0.0..=1e12),
            ("trip.saturated_fraction", Some(trip.saturated_fraction), FRACTION),
            ("trip.divergence_ratio", Some(trip.divergence_ratio), 1.0..=1e6),
            ("trip.missed_frames", trip.missed_frames.map(f64::from), 0.0..=1e6),
            ("trip.silence_frames", trip.silence_frames.map(f64::from), 2.0..=1e9),
            ("trip.engine_frames", trip.engine_frames.map(f64::from), 1.0..=1e9),
            ("calibration.poke", Some(self.calibration.poke), POSITIVE),
            ("calibration.cutoff", Some(self.calibration.cutoff), 1e-6..=1.0),
            ("accept.warm_up_frames", Some(accept.warm_up_frames as f64), 0.0..=1e9),
            ("accept.source_slack", Some(accept.source_slack), FRACTION),
            ("accept.p50_us", accept.p50_us, POSITIVE),
            ("accept.p99_us", accept.p99_us, POSITIVE),
            ("accept.p999_us", accept.p999_us, POSITIVE),
            ("accept.p9999_us", accept.p9999_us, POSITIVE),
            ("accept.jitter_us", accept.jitter_us, POSITIVE),
            ("record.last_seconds", record.last_seconds, 0.001..=3600.0),
            ("record.segment_frames", Some(record.segment_frames as f64), 1.0..=1e9),
            ("record.buffer_mb", count(record.buffer_mb), 1.0..=1e6),
        ];
        for (key, value, range) in ranges {
            let Some(value) = value else { continue };
            ensure!(
                range.contains(&value),
                "{key} is {value:?}, but must be from {:?} to {:?}",
                range.start(),
                range.end()
            );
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
