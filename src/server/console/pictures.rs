//! The thread that turns the loop's taps into pictures.
//!
//! One tap takes every turn, without its pixels. The other has a single record, so the loop copies a frame
//! only when this thread has handed that record back.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;
use std::time::{Duration, Instant};

use axum::body::Bytes;
use serde_json::json;
use strehl_sim::Panel;

use super::camera::Thumbnail;
use super::layout::{layout, numbered};
use super::modes::ModeWatch;
use super::spectra::{Spectra, window};
use super::{ConsoleFeed, ConsoleUpdate};
use crate::engine::limit::is_saturated;
use crate::error::Result;
use crate::pipeline::MirrorPlan;
use crate::realtime::{Fate, Record, Sampling, TapReader, tap};
use crate::rig::LoopHandle;
use crate::server::packet::Packet;
use crate::spectrum::Transform;
use crate::telemetry::Setup;

/// The time between two pictures.
const PICTURE_PERIOD: Duration = Duration::from_millis(100);
/// How often the turns are collected.
const POLL_PERIOD: Duration = Duration::from_millis(20);
/// How many turns this thread may fall behind the loop before the spectrum loses a window.
const MOST_TURNS: usize = 512;
const MOST_TURN_BYTES: usize = 32 << 20;
const BARS_PER_DECADE: u32 = 20;

/// Makes pictures while there is a viewer, and sleeps while there is none, until the console closes.
pub fn run(handle: &LoopHandle, feed: &ConsoleFeed) {
    while !feed.closing.load(Relaxed) {
        if feed.updates.is_closed() {
            feed.updates.send_replace(None);
        } else {
            let outcome = publish_while_watched(handle, feed);
            handle.view_through([None, None]);
            match outcome {
                Ok(()) => continue,
                Err(error) => tracing::warn!("the console has no pictures: {error}"),
            }
        }
        thread::park();
    }
}

fn publish_while_watched(handle: &LoopHandle, feed: &ConsoleFeed) -> Result<()> {
    let mut setup = handle.setup();
    let transform = Transform::new(window(setup.config.r#loop.rate_hz));
    let mut maker = PictureMaker::new(handle, &setup, &transform)?;
    let mut layout_packet = Bytes::from(layout(handle, &setup, feed)?);
    let mut due = Instant::now();
    while !feed.updates.is_closed() {
        due = (due + PICTURE_PERIOD).max(Instant::now() + 2 * POLL_PERIOD);
        maker.read_turns_until(due - POLL_PERIOD);
        maker.ask_for_frame();
        maker.read_turns_until(due);

        let before = std::mem::replace(&mut setup, handle.setup());
        if !Arc::ptr_eq(&before, &setup) {
            let packet = layout(handle, &setup, feed)?;
            if packet != layout_packet {
                layout_packet = packet.into();
            }
        }
        maker.modes = ModeWatch::of(&setup.plan, &transform, maker.modes.take())?;
        let mode_spectra = maker
            .modes
            .as_ref()
            .map(|modes| modes.densities(setup.config.r#loop.rate_hz))
            .unwrap_or_default();
        let is_last = feed.closing.load(Relaxed);
        let picture = maker.make_picture(&setup, feed.updates.receiver_count())?.into();
        feed.updates.send_replace(Some(ConsoleUpdate {
            layout: layout_packet.clone(),
            picture,
            mode_spectra,
            is_last,
        }));
        if is_last {
            break;
        }
    }
    Ok(())
}

/// The last frame that was copied.
struct CopiedFrame {
    frame: u64,
    thumbnails: Vec<Thumbnail>,
    slopes: Vec<f32>,
    /// A flag for each site, which is 1 if the site is dark.
    dark: Vec<u8>,
}

struct PictureMaker<'a> {
    handle: &'a LoopHandle,
    turns: TapReader,
    frames: TapReader,
    /// The only record of the `frames` tap. The loop copies no frame while the record is held here.
    held: Option<Box<Record>>,
    spectra: Spectra<'a>,
    modes: Option<ModeWatch<'a>>,
    last_frame: Option<CopiedFrame>,
    /// The mirror's shape after the last turn, and before it. Both are empty until a turn has been read.
    commands: [Vec<f32>; 2],
    /// How many actuators the last turn left at a limit of any kind. It is zero after a gap.
    limited: u32,
    disturbance: Vec<f32>,
}

impl<'a> PictureMaker<'a> {
    fn new(handle: &'a LoopHandle, Setup { plan, .. }: &Setup, transform: &'a Transform) -> Result<Self> {
        let one_frame = Sampling { pixels: true, every: 1, state_every: 1, records: 1, patient: false };
        let records = (MOST_TURN_BYTES / Sampling::record_bytes(plan, false)).min(MOST_TURNS);
        let every_turn = Sampling { pixels: false, state_every: u64::MAX, records, ..one_frame };
        let ((turn_tap, turns), (frame_tap, frames)) = (tap(plan, every_turn)?, tap(plan, one_frame)?);
        let spectra = Spectra::new(transform, plan.slopes())?;
        handle.view_through([Some(turn_tap), Some(frame_tap)]);
        let (commands, disturbance) = Default::default();
        Ok(Self {
            handle,
            turns,
            frames,
            held: None,
            spectra,
            modes: ModeWatch::of(plan, transform, None)?,
            last_frame: None,
            commands,
            limited: 0,
            disturbance,
        })
    }

    /// Reads the loop's turns into the spectra and the latest commands, until the time `limit`.
    fn read_turns_until(&mut self, limit: Instant) {
        while let Some(left) = limit.checked_duration_since(Instant::now()) {
            thread::sleep(left.min(POLL_PERIOD));
            // The count is bounded, so that a loop that outruns this thread cannot keep it from making
            // pictures.
            for _ in 0..MOST_TURNS {
                let Some(record) = self.turns.try_next() else { break };
                self.spectra.add(&record.tick, &record.slopes);
                if let Some(modes) = &mut self.modes {
                    modes.add(&record.tick, &record.slopes);
                }
                self.commands.swap(0, 1);
                let follows = record.dropped.is_none() && !self.commands[1].is_empty();
                let unknown = if follows { 1 } else { 2 };
                self.commands[..unknown].iter_mut().for_each(|command| command.clone_from(&record.sent));
                self.limited = if follows { record.tick.health.saturated } else { 0 };
                self.turns.recycle(record);
            }
        }
    }

    fn ask_for_frame(&mut self) {
        if let Some(record) = self.held.take() {
            self.frames.recycle(record);
        }
    }

    fn take_frame(&mut self, Setup { config, plan, .. }: &Setup) {
        let Some(record) = self.frames.try_next() else { return };
        if let Some(before) = &record.before {
            self.disturbance.clone_from(&before.servo.disturbance);
        }
        if record.tick.fate == Fate::Measured {
            let mut pixels = &record.pixels[..];
            let thumbnail = |format: strehl_hw::FrameFormat| {
                Thumbnail::new(format, pixels.split_off(..format.bytes()).unwrap_or_default())
            };
            self.last_frame = Some(CopiedFrame {
                frame: record.tick.frame,
                thumbnails: plan.formats().into_iter().map(thumbnail).collect(),
                slopes: record.slopes.clone(),
                dark: record.flux.iter().map(|&flux| u8::from(flux <= config.trip.min_flux as f32)).collect(),
            });
        }
        self.held = Some(record);
    }

    fn make_picture(&mut self, setup: &Setup, viewers: usize) -> Result<Vec<u8>> {
        self.take_frame(setup);
        let ([sent, last], mut saturated) = (&self.commands, Vec::new());
        for MirrorPlan { limits, rows, .. } in setup.plan.mirrors.iter().filter(|_| !sent.is_empty()) {
            let is_at_limit = |(i, row): (usize, usize)| {
                is_saturated(sent[row], last[row], limits.min[i], limits.max[i], limits.slew)
            };
            saturated.extend(rows.clone().enumerate().map(is_at_limit).map(u8::from));
        }
        let held_back = self.limited.saturating_sub(saturated.iter().copied().map(u32::from).sum());
        // The bars come first, so that they never hold more frames than the status counts.
        let bars = self.handle.latency_bars(BARS_PER_DECADE);
        let (residuals, mut status) = (self.handle.residuals(), self.handle.status());
        // The path is made absolute, because a viewer does not know the loop's working folder.
        if let Some(recording) = &mut status.recording
            && let Ok(full) = std::path::absolute(&recording.folder)
        {
            recording.folder = full;
        }
        // A parked loop still stores the disturbance, although it is no longer on the mirror.
        let acting = if status.disturbed { &self.disturbance[..] } else { &[] };
        let (disturbed, amplitudes): (Vec<u32>, Vec<f32>) =
            (0..).zip(acting.iter().copied()).filter(|&(_, amplitude)| amplitude != 0.0).unzip();
        let [open, closed] =
            [false, true].map(|closed| self.spectra.density(closed, setup.config.r#loop.rate_hz));

        let bars: Vec<_> =
            bars.iter().map(|bar| [bar.from_us as f32, bar.to_us as f32, bar.frames as f32]).collect();
        let star = self.handle.panel().and_then(Panel::star_image);

        let modes = self.modes.as_ref().map(ModeWatch::rms).unwrap_or_default();
        let filters = setup.plan.modal.iter().flat_map(|law| &law.filters);
        let filtered: Vec<_> =
            filters.take(modes.len()).map(|filter| u8::from(filter.has_memory())).collect();
        let mut packet = Packet::default();
        if let Some(star) = &star {
            packet.add("star", &[star.side_px; 2], &star.pixels);
        }
        if let Some(CopiedFrame { thumbnails, slopes, dark, .. }) = &self.last_frame {
            for (camera, thumbnail) in thumbnails.iter().enumerate() {
                packet.add(&numbered("pixels", camera), &thumbnail.shape, &thumbnail.levels);
            }
            packet.add_list("slopes", slopes);
            packet.add_list("dark", dark);
        }
        packet.add_list("command", sent);
        packet.add_list("modes", &modes);
        packet.add_list("filtered", &filtered);
        packet.add_list("saturated", &saturated);
        packet.add_list("disturbed", &disturbed);
        packet.add_list("amplitudes", &amplitudes);
        packet.add_list("open_spectrum", &open);
        packet.add_list("closed_spectrum", &closed);
        packet.add_table("residuals", &residuals);
        packet.add_table("latency", &bars);
        packet.finish(json!({
            "kind": "picture",
            "status": status,
            "law": status.law(),
            "trip_reason": status.trip.map(|trip| trip.reason.to_string()),
            "ended": !self.turns.is_attached(),
            "viewers": viewers,
            "held_back": held_back,
            "lambda_over_d_per_px": star.as_ref().map(|star| star.lambda_over_d_per_px),
            "frame": self.last_frame.as_ref().map(|last_frame| last_frame.frame),
            "camera": self.last_frame.as_ref().map(|last_frame| &last_frame.thumbnails[0]),
            "cameras": self.last_frame.as_ref().map(|last_frame| &last_frame.thumbnails),
        }))
    }
}
