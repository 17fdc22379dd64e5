//! What the status says of a rig's named sensors and mirrors, and of its offloads to the outside.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::{LoopHandle, lock};
use crate::error::{About, Result};
use crate::realtime::{Mode, Order, Sampling, tap};
use crate::rig::{MirrorStatus, OutsideOffload, SensorStatus};
use crate::telemetry::{Setup, Tally};

/// An offload to the outside samples the mirror about this often, or ten times in its own period if that is more often.
const SAMPLES_PER_S: f64 = 200.0;

impl LoopHandle {
    pub(super) fn sensor_statuses(
        &self,
        Setup { config, plan, .. }: &Setup,
        tally: &Tally,
    ) -> Vec<SensorStatus> {
        let last = tally.last.unwrap_or_default();
        let status = |(number, name): (usize, &String)| {
            let sensor = &plan.sensors[number];
            SensorStatus {
                name: name.clone(),
                camera: self.cameras[sensor.camera].name.clone(),
                columns: sensor.columns.clone(),
                is_dark: last.health.dark_sensors >> number & 1 == 1,
                late: tally.late[sensor.camera],
                dark: tally.dark[number],
                left_out: tally.left_out[number],
            }
        };
        config.sensors.keys().enumerate().map(status).collect()
    }

    pub(super) fn mirror_statuses(&self, Setup { config, plan, .. }: &Setup) -> Vec<MirrorStatus> {
        let status = |(number, name): (usize, &String)| {
            let [gain, leak] = config.gain_and_leak(number);
            MirrorStatus {
                name: name.clone(),
                device: self.mirrors[number].name.clone(),
                rows: plan.mirrors[number].rows.clone(),
                gain,
                leak,
            }
        };
        config.mirrors.keys().enumerate().map(status).collect()
    }

    /// Starts the thread that keeps the offloads to the outside up to date, if the rig has any. It ends with the loop.
    pub(in crate::rig) fn start_offloading_outside(self: &Arc<Self>) -> Result<()> {
        let Setup { config, plan, .. } = &*self.setup();
        let outside = config.offload.iter().filter(|offload| offload.is_outside());
        let wanted: Vec<_> = outside
            .filter_map(|offload| Some((config.mirrors.get_index_of(&offload.from)?, offload.clone())))
            .collect();
        let Some(fastest_hz) = wanted.iter().map(|(_, offload)| offload.hz).reduce(f64::max) else {
            return Ok(());
        };
        let every = (config.r#loop.rate_hz / SAMPLES_PER_S.max(10.0 * fastest_hz)).max(1.0) as u64;
        let sampling =
            Sampling { pixels: false, every, state_every: u64::MAX, records: 256, patient: !self.paced };
        let (tap, mut reader) = tap(plan, sampling)?;
        let at_rest = |(mirror, offload): &(usize, crate::config::OffloadConfig)| OutsideOffload {
            from: offload.from.clone(),
            command: vec![0.0; plan.mirrors[*mirror].rows.len()],
        };
        let (mut offloads, handle): (Vec<_>, _) =
            (wanted.iter().map(at_rest).collect(), Arc::downgrade(self));
        lock(&self.statistics).outside = offloads.clone();
        // A loop that has ended already takes no tap, and the thread then ends at once.
        _ = lock(&self.orders).send(Order::Tap(Self::OFFLOADER, Some(tap)));
        let follow = move || {
            while let Some(record) = reader.next(|| ())
                && let Some(handle) = handle.upgrade()
            {
                let setup = handle.setup();
                for ((mirror, offload), slow) in wanted.iter().zip(&mut offloads) {
                    let (mirror, seconds) =
                        (&setup.plan.mirrors[*mirror], every as f64 / setup.config.r#loop.rate_hz);
                    let moved = record.sent[mirror.rows.clone()]
                        .iter()
                        .zip(&mirror.limits.flat)
                        .map(|(sent, flat)| f64::from(sent - flat));
                    for (slow, moved) in slow.command.iter_mut().zip(moved) {
                        // A mirror that corrects nothing says nothing of the pointing.
                        *slow = if record.tick.mode == Mode::Closed {
                            moved + (*slow - moved) * (-TAU * offload.hz * seconds).exp()
                        } else {
                            0.0
                        };
                    }
                }
                lock(&handle.statistics).outside.clone_from(&offloads);
                reader.recycle(record);
            }
        };
        std::thread::Builder::new()
            .name("strehl-offload".into())
            .spawn(follow)
            .map(drop)
            .about("cannot start a thread")
    }
}
