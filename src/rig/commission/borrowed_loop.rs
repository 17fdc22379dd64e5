//! A running loop as the equipment of a calibration. It is opened, and pokes are played on it as disturbances,
//! so its own guard and its own limits stay in charge of the mirror.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use strehl_hw::{Delivery, Device, DeviceError, Exposure, FrameFormat, FrameSource, SteppedCamera};
use strehl_sim::Light;

use super::equipment::{Equipment, long_wait, simulated_light};
use super::{Lighting, Operator, ThroughLoop};
use crate::calibrate::{Meter, Poker, ProgressReport, Steps, Viewer};
use crate::config::CameraDriver;
use crate::error::{Result, ensure};
use crate::pipeline::{Limits, MirrorPlan, Stamp};
use crate::realtime::Mode;
use crate::rig::{Capture, InForce, LoopLink, Request, Wanted};

/// A capture of pixels has at most so many frames, and so many bytes.
const CAPTURED_FRAMES: usize = 50;
const CAPTURED_BYTES: usize = 32 << 20;
/// A simulated camera has exposed so many frames ahead at most.
const SIMULATED_WAIT: u64 = 8;

/// A loop that must not be closed by anyone else while it is watched.
#[derive(Clone)]
struct OpenLoop {
    link: Arc<dyn LoopLink>,
    stop: Arc<AtomicBool>,
    /// Whether the mirror is being moved, and so must neither be held nor parked.
    is_driven: bool,
}

impl OpenLoop {
    fn capture(&self, wanted: Wanted) -> Result<Capture> {
        ensure!(kind = Interrupted, !self.stop.load(Ordering::Relaxed), "interrupted");
        let capture = self.link.capture(wanted)?;
        let is_unfit = |&&mode: &&Mode| mode == Mode::Closed || self.is_driven && mode != Mode::Open;
        let unfit = capture.states.iter().find(is_unfit).copied();
        ensure!(
            kind = Refused,
            unfit.is_none(),
            "the loop was {} during the calibration",
            unfit.unwrap_or_default()
        );
        Ok(capture)
    }
}

/// The loop's frames, from one capture after another.
struct CapturedFrames {
    open_loop: OpenLoop,
    format: FrameFormat,
    frames: Vec<u8>,
}

impl FrameSource for CapturedFrames {
    fn device(&self) -> Device {
        Device::simulated("the running loop")
    }

    fn format(&self) -> FrameFormat {
        self.format
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        if self.frames.is_empty() {
            let wanted = Wanted {
                count: (CAPTURED_BYTES / pixels.len()).clamp(1, CAPTURED_FRAMES),
                frames: true,
                ..Wanted::default()
            };
            self.frames =
                self.open_loop.capture(wanted).map_err(|error| DeviceError::new(error.message))?.frames;
        }
        pixels.copy_from_slice(self.frames.drain(..pixels.len()).as_slice());
        Ok(Exposure::Taken)
    }
}

pub struct BorrowedLoop<'a> {
    open_loop: OpenLoop,
    /// What the loop has in force, and the part of it that has the mirror which is moved. The others are kept flat.
    whole: Arc<InForce>,
    found: Arc<InForce>,
    /// Where that mirror's actuators are in a command.
    rows: Range<usize>,
    names: Stamp,
    operator: &'a dyn Operator,
    camera: Option<SteppedCamera<CapturedFrames>>,
    /// The light that was last asked for, and the one that a simulated bench had before.
    light: Option<Lighting>,
    first_light: Option<Light>,
    /// What is being added to the flats of all the mirrors.
    added: Vec<f32>,
    settle_frames: u64,
}

impl<'a> BorrowedLoop<'a> {
    /// Changes nothing yet.
    pub fn new(through: &ThroughLoop, operator: &'a dyn Operator, stop: Arc<AtomicBool>) -> Result<Self> {
        let ThroughLoop { running, whole, found, mirror, .. } = through;
        ensure!(
            kind = Refused,
            found.config.camera.driver != Some(CameraDriver::Movie),
            "the loop plays a movie, whose frames cannot respond"
        );
        let status = running.status()?;
        let names = Stamp {
            camera: Some(status.camera),
            mirror: Some(status.mirrors.get(*mirror).map_or(status.mirror, |own| own.device.clone())),
            exposure_us: status.exposure_us,
            camera_gain: status.camera_gain,
            ..Stamp::of_plan(&found.plan, &found.config)
        };
        let (open_loop, added) = (
            OpenLoop { link: running.link.clone(), stop, is_driven: false },
            vec![0.0; whole.plan.actuators()],
        );
        Ok(Self {
            open_loop,
            whole: whole.clone(),
            found: found.clone(),
            rows: whole.plan.mirrors[*mirror].rows.clone(),
            names,
            operator,
            camera: None,
            light: None,
            first_light: None,
            added,
            settle_frames: 0,
        })
    }

    fn skip(&self, frames: u64) -> Result<()> {
        self.open_loop.capture(Wanted { count: frames.max(1) as usize, ..Wanted::default() }).map(drop)
    }

    /// Opens the loop before its light changes, which would trip it.
    fn illuminate(&mut self, light: Lighting) -> Result<()> {
        if self.light.replace(light) == Some(light) {
            return Ok(());
        }
        self.open_loop.link.request(&Request::OpenIfClosed)?;
        if self.is_simulated() {
            let before = self.open_loop.link.set_light(simulated_light(light))?;
            self.first_light.get_or_insert(before);
            return self.skip(SIMULATED_WAIT);
        }
        self.operator.set_light(light)?;
        self.skip(long_wait(&self.found.config))
    }

    /// Brings the mirror to its flat under the calibration source.
    fn flatten(&mut self, settle_frames: Option<u64>) -> Result<()> {
        self.settle_frames = settle_frames.unwrap_or(long_wait(&self.found.config));
        if self.open_loop.is_driven {
            return self
                .illuminate(Lighting::Source)
                .and_then(|()| self.watch(&self.mirror_limits().flat, Wanted::default()).map(drop));
        }
        let status = self.open_loop.link.status()?;
        ensure!(
            kind = Refused,
            status.state.is_driving(),
            "the loop is {}, and this step moves the mirror", status.state;
            "first run `strehl ctl {}`", if status.trip.is_some() { "reset" } else { "open" }
        );
        ensure!(
            kind = Refused,
            !self.found.disturbed,
            "the loop has a disturbance, which this step would displace";
            "end it with `strehl ctl play --stop`"
        );
        self.illuminate(Lighting::Source)?;
        // Someone may have held or parked the mirror while the light was changed, and flattening would release it.
        let still_open = OpenLoop { is_driven: true, ..self.open_loop.clone() };
        let shape = still_open.capture(Wanted { count: 1, commands: true, ..Wanted::default() })?.commands;
        let limits = self.mirror_limits();
        self.open_loop.link.request(&Request::Flatten)?;
        self.open_loop.is_driven = true;
        let flats = self.whole.plan.mirrors.iter().flat_map(|mirror| &mirror.limits.flat);
        self.added = shape.iter().zip(flats).map(|(shape, flat)| shape - flat).collect();
        self.watch(&limits.flat, Wanted::default())?;
        // Another mirror may be far slower than the one whose settling is known.
        if self.whole.plan.mirrors.len() > 1 { self.skip(long_wait(&self.found.config)) } else { Ok(()) }
    }

    fn mirror_limits(&self) -> Arc<Limits> {
        self.found.plan.mirror().limits.clone()
    }

    /// The disturbance that gives the mirror this shape.
    fn added_for(&self, shape: &[f32]) -> Vec<f32> {
        let mut added = vec![0.0; self.added.len()];
        for ((added, value), flat) in
            added[self.rows.clone()].iter_mut().zip(shape).zip(&self.mirror_limits().flat)
        {
            *added = value - flat;
        }
        added
    }

    /// Ramps the mirror to a shape, and captures from then until the wanted frames have shown it fully.
    fn watch(&mut self, shape: &[f32], wanted: Wanted) -> Result<Capture> {
        let (added, mirrors) = (self.added_for(shape), &self.whole.plan.mirrors);
        let farthest = |mirror: &MirrorPlan| {
            mirror.rows.clone().map(|row| (added[row] - self.added[row]).abs()).fold(0.0, f32::max)
        };
        let mut waited = 0;
        if added != self.added {
            self.open_loop.link.request(&Request::Play { shapes: vec![added.clone()], repeat: true })?;
            let ramp_frames =
                mirrors.iter().map(|mirror| farthest(mirror) / mirror.limits.ramp).fold(0.0, f32::max);
            waited = ramp_frames.ceil() as usize + self.settle_frames as usize;
        }
        let capture = self.open_loop.capture(Wanted {
            count: (waited + wanted.count).max(1),
            commands: true,
            ..wanted
        })?;
        let is_there = |mirror: &MirrorPlan| {
            let shape = || {
                added[mirror.rows.clone()].iter().zip(&mirror.limits.flat).map(|(added, flat)| flat + added)
            };
            let tolerance = 1e-3 * farthest(mirror) + 1e-5 * shape().map(f32::abs).fold(0.0, f32::max);
            let mut commands = capture.commands.rchunks(added.len()).take(wanted.count.max(1));
            commands.all(|sent| {
                sent[mirror.rows.clone()]
                    .iter()
                    .zip(shape())
                    .all(|(sent, value)| (sent - value).abs() <= tolerance)
            })
        };
        ensure!(
            kind = Refused,
            mirrors.iter().all(is_there),
            "the mirror did not take a poke: something else has moved it, or has changed its flat"
        );
        self.added = added;
        Ok(capture)
    }
}

impl Equipment for BorrowedLoop<'_> {
    fn format(&self) -> FrameFormat {
        self.found.plan.sensor().geometry.format
    }

    fn is_simulated(&self) -> bool {
        self.found.config.camera.driver == Some(CameraDriver::Sim)
    }

    fn sign(&self, stamp: Stamp) -> Stamp {
        stamp.signed_as(&self.names)
    }

    fn limits(&mut self) -> Result<Arc<Limits>> {
        Ok(self.mirror_limits())
    }

    fn viewer(&mut self, light: Lighting, settle_frames: Option<u64>) -> Result<Viewer<'_>> {
        if light == Lighting::Source { self.flatten(settle_frames) } else { self.illuminate(light) }?;
        let frames =
            CapturedFrames { open_loop: self.open_loop.clone(), format: self.format(), frames: Vec::new() };
        let mut viewer = Viewer::new(self.camera.insert(SteppedCamera::new(frames, Delivery::default())?));
        // A capture has a time limit of its own.
        viewer.patience = std::time::Duration::MAX;
        viewer.stop = self.open_loop.stop.clone();
        Ok(viewer)
    }

    fn poker(&mut self, settle_frames: Option<u64>) -> Result<Box<dyn Poker + '_>> {
        self.flatten(settle_frames)?;
        Ok(Box::new(LoopPoker(self)))
    }

    /// The mirror goes back to its flat, and a simulated bench to its own light.
    fn rest(&mut self) -> Result<()> {
        if std::mem::take(&mut self.open_loop.is_driven) {
            self.open_loop.link.request(&Request::StopPlaying)?;
        }
        self.light = None;
        if let Some(light) = self.first_light.take() {
            self.open_loop.link.set_light(light)?;
            self.open_loop.link.capture(Wanted { count: SIMULATED_WAIT as usize, ..Wanted::default() })?;
        }
        Ok(())
    }
}

struct LoopPoker<'a, 'b>(&'a mut BorrowedLoop<'b>);

impl Poker for LoopPoker<'_, '_> {
    fn limits(&self) -> Arc<Limits> {
        self.0.mirror_limits()
    }

    fn settle_frames(&mut self) -> &mut u64 {
        &mut self.0.settle_frames
    }

    fn slopes_at(&mut self, _: &mut Meter, shape: &[f32], frames: usize) -> Result<Vec<f32>> {
        let capture = self.0.watch(shape, Wanted { count: frames, slopes: true, ..Wanted::default() })?;
        let rows = capture.slopes.rchunks(capture.slope_count).take(frames);
        Ok((0..capture.slope_count)
            .map(|slope| rows.clone().map(|row| row[slope]).sum::<f32>() / frames as f32)
            .collect())
    }

    fn frames_at_flat(&mut self, pause_frames: usize, frames: usize) -> Result<Vec<Vec<f32>>> {
        self.0.watch(&self.limits().flat, Wanted { count: pause_frames, ..Wanted::default() })?;
        Ok(self
            .0
            .open_loop
            .capture(Wanted { count: frames, frames: true, ..Wanted::default() })?
            .pixels()
            .collect())
    }

    fn step_between(
        &mut self,
        _: &mut Meter,
        shapes: &[Vec<f32>; 2],
        [hold, cycles]: [usize; 2],
        report: ProgressReport,
    ) -> Result<(Steps, f64)> {
        self.0.watch(&shapes[0], Wanted::default())?;
        let wave = shapes.iter().flat_map(|shape| vec![self.0.added_for(shape); hold]).collect();
        self.0.open_loop.link.request(&Request::Play { shapes: wave, repeat: true })?;
        let wanted = Wanted { count: (2 * cycles + 1) * hold, slopes: true, commands: true, frames: false };
        let Capture { ids, times_ns, slopes, commands, slope_count, actuators, .. } =
            self.0.open_loop.capture(wanted)?;
        self.0.added = self.0.added_for(&shapes[1]);
        self.0.watch(&shapes[0], Wanted::default())?;
        report(1, 1);

        let is_up = |command: &[f32]| {
            let along = command[self.0.rows.clone()]
                .iter()
                .zip(&shapes[0])
                .zip(&shapes[1])
                .map(|((sent, low), high)| (sent - low.midpoint(*high)) * (high - low));
            along.sum::<f32>() > 0.0
        };
        let (ups, mut steps, mut origin): (Vec<_>, _, _) =
            (commands.chunks(actuators).map(is_up).collect(), Steps::new(hold, slope_count), None);
        for (frame, slopes) in slopes.chunks(slope_count).enumerate().skip(1) {
            // A frame's slopes were measured before its own command went out.
            if let Some(origin) = origin {
                steps.add(ups[frame - 1], ids[frame].wrapping_sub(origin) as usize, slopes);
            }
            if ups[frame] != ups[frame - 1] {
                origin = Some(ids[frame]);
            }
        }
        let last = ids.len() - 1;
        Ok((steps, (times_ns[last] - times_ns[0]) as f64 / 1e3 / ids[last].wrapping_sub(ids[0]) as f64))
    }
}
