//! Writes a recording in the Adaptive Optics Telemetry standard, AOT 2.0.0. docs/recording.md says what goes where.

mod grid;
mod images;
mod modal;
mod range;
mod schema;
mod tables;

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use self::grid::SiteGrid;
use self::images::{Images, Units, slope_unit, slopes_shape};
use self::range::ExportedRange;
use self::tables::{AotSystem, Endings};
use super::RecordingReader;
use super::row::Row;

use crate::config::key;
use crate::error::{About, Result, ensure};
use crate::formats::{Draft, Extensions, Region, Sample, quoted, refuse_existing};
use crate::pipeline::{SensorPlan, Sites};

pub struct ExportOptions<'a> {
    pub range: RangeInclusive<u64>,
    /// The length of one unit of a command. The default is the rig's, if it has one.
    pub metres_per_unit: Option<f64>,
    pub interrupted: &'a AtomicBool,
    /// A function that is called with the number of frames written, and the total.
    pub progress: &'a mut dyn FnMut(u64, u64),
}

/// A summary of the file that was written.
#[derive(Debug, Serialize)]
pub struct Exported {
    pub frames: usize,
    pub first_frame: u64,
    pub last_frame: u64,
    /// The number of frames between the first and the last that were skipped, torn or dropped.
    pub missing_frames: u64,
    pub closed_frames: usize,
    pub slopes: usize,
    pub actuators: usize,
    pub pixels: bool,
    /// The unit of the commands: `m`, or `None` for the mirror's own units.
    pub command_unit: Option<&'static str>,
    /// The columns that refer to an image.
    pub images: Vec<&'static str>,
    /// What the file lacks, and why.
    pub notes: Vec<String>,
}

/// Formats a Unix time in ISO 8601 and UTC. Returns `None` unless it is a time since 1970 with a year of four
/// digits.
fn date(unix_s: f64) -> Option<String> {
    let time = UNIX_EPOCH + Duration::try_from_secs_f64(unix_s).ok().filter(|_| unix_s < 2.5e11)?;
    Some(humantime::format_rfc3339_micros(time).to_string().trim_end_matches('Z').into())
}

/// Streams the measured frames of `recording` to the new file `out`, which appears whole or not at all.
pub fn export(recording: &RecordingReader, out: &Path, options: ExportOptions) -> Result<Exported> {
    let ExportOptions { range, metres_per_unit, interrupted, progress } = options;
    let manifest = &recording.manifest;
    refuse_existing(out)?;
    let check_interrupt = || {
        ensure!(kind = Interrupted, !interrupted.load(Ordering::Relaxed), "interrupted: nothing was written");
        Ok(())
    };
    let selected = ExportedRange::survey(recording, range, check_interrupt)?;
    let ExportedRange { frames, closed_frames, first, last, .. } = &selected;
    let (config, plan, changed) = selected.rig()?;
    let is_simulated = config.is_simulated() && !manifest.provenance.mirror_is_real;
    ensure!(
        metres_per_unit.is_none() || plan.mirrors.len() == 1,
        "--metres-per-unit is for one mirror, and the recording has several"
    );
    let of_rig = |mirror| {
        config
            .mirror_at(mirror)
            .metres_per_unit
            .or(config.part(0, mirror).metres_per_unit().filter(|_| is_simulated))
    };
    let units: Vec<_> = (0..plan.mirrors.len())
        .map(|mirror| Units { slope: "", metres_per_unit: metres_per_unit.or(of_rig(mirror)) })
        .collect();
    let (is_in_metres, rate_hz) =
        (units.iter().all(|units| units.command().is_some()), recording.true_rate_hz(&config)?);
    let is_known = is_simulated || config.calibration.delay_frames.is_some();
    let delay_frames = is_known.then(|| config.delay_frames(!recording.is_lockstep(&config)));
    let (frames, closed_frames, actuators) = (*frames, *closed_frames, plan.actuators());
    let grid = |sensor: &SensorPlan| match &sensor.geometry.sites {
        Sites::Windows(windows) => SiteGrid::of_windows(windows),
        Sites::Pupils(points) => SiteGrid::of_pupils(points, sensor.geometry.format.width),
    };
    let (grids, endings): (Vec<_>, _) =
        (plan.sensors.iter().map(grid).collect(), Endings { is_numbered: plan.has_several() });
    let looks_around =
        (1..plan.sensors.len()).any(|sensor| config.direction_arcsec(sensor) != config.direction_arcsec(0));
    let is_layered = (0..plan.mirrors.len()).any(|mirror| config.altitude_m(mirror) != 0.0);
    let mode = if is_layered {
        "MCAO"
    } else if looks_around {
        "GLAO"
    } else {
        "SCAO"
    };
    let unix_s = |row: &Row| row.start_ns.map_or(f64::NAN, |ns| manifest.origin_unix_s + ns as f64 / 1e9);

    let (draft, file) = Draft::create(out)?;
    let fixed = [("AOT-VERS", "2.0.0"), ("TIMESYS", "UTC"), ("AO-MODE", mode), ("SYS-NAME", "strehl")];
    let dates =
        [("DATE-BEG", first), ("DATE-END", last)].map(|(key, row)| Some((key, quoted(&date(unix_s(row))?))));
    let cards: Vec<_> =
        fixed.map(|(key, text)| (key, quoted(text))).into_iter().chain(dates.into_iter().flatten()).collect();
    let facts = [key::mirror::metres_per_unit, key::calibration::delay_frames]
        .map(|key| changed.get_key_value(key.name));
    let note = |(key, frame)| {
        format!("{key} changes at frame {frame}, and the export has its first value; --range can avoid that")
    };
    let notes = facts.into_iter().flatten().map(note).collect();
    let write = || {
        let mut images = Images {
            file: Extensions::new(&file, &cards)?,
            names: Vec::new(),
            ending: String::new(),
            changed,
            notes,
        };
        let [mut slopes, mut flux, mut commands, mut pixels]: [Vec<Region>; 4] = Default::default();
        for sensor in (0..).map_while(|camera| plan.sensors.iter().find(|sensor| sensor.camera == camera)) {
            images.ending = endings.camera(sensor.camera);
            images.camera(sensor)?;
        }
        for (number, sensor) in plan.sensors.iter().enumerate() {
            images.ending = endings.sensor(number);
            images.reference(sensor)?;
            for (mirror, units) in units.iter().enumerate() {
                images.ending = endings.pair(number, mirror);
                images.control(&plan.part(number, mirror), units.metres_per_unit)?;
            }
            images.ending = endings.sensor(number);
            images.mask(grids[number].as_ref())?;
            let [dimensions, sites] = slopes_shape(sensor);
            slopes.push(images.series(
                "MEASUREMENTS",
                Sample::F32,
                &[frames, dimensions, sites],
                slope_unit(sensor),
            )?);
            flux.push(images.series("SUBAPERTURE_INTENSITIES", Sample::F32, &[frames, sites], "adu")?);
        }
        for (number, mirror) in plan.mirrors.iter().enumerate() {
            images.ending = endings.mirror(number);
            commands.push(images.series(
                "COMMANDS",
                Sample::F32,
                &[frames, mirror.rows.len()],
                units[number].command().unwrap_or_default(),
            )?);
        }
        for (camera, format) in manifest.formats().into_iter().enumerate().filter(|_| manifest.pixels) {
            images.ending = endings.camera(camera);
            pixels.push(images.series(
                "PIXEL_INTENSITIES",
                format.pixel.into(),
                &[frames, format.height, format.width],
                "adu",
            )?);
        }
        let closed = [0, frames].contains(&closed_frames).then_some(closed_frames > 0);
        let system = AotSystem {
            frames,
            rate_hz,
            delay_frames,
            config: &config,
            plan: &plan,
            grids: &grids,
            closed,
            endings,
            images: &images.names,
        };
        let [mut times, mut numbers] = system.write_all(&mut images.file)?;

        let mut done = 0;
        selected.for_each_frame(|turn, frame| {
            check_interrupt()?;
            times.append(&[unix_s(&turn.row)])?;
            numbers.append(&[turn.row.frame as f64])?;
            for ((sensor, slopes), flux) in plan.sensors.iter().zip(&mut slopes).zip(&mut flux) {
                slopes.append(&turn.slopes[sensor.columns.clone()])?;
                flux.append(&turn.flux[sensor.sites.clone()])?;
            }
            for ((mirror, commands), units) in plan.mirrors.iter().zip(&mut commands).zip(&units) {
                commands.append(
                    &turn.command[mirror.rows.clone()]
                        .iter()
                        .map(|&command| units.length(command))
                        .collect::<Vec<_>>(),
                )?;
            }
            pixels.iter_mut().zip(frame).try_for_each(|(pixels, frame)| pixels.append(frame))?;
            done += 1;
            progress(done, frames as u64);
            Ok(())
        })?;
        [times, numbers]
            .into_iter()
            .chain([slopes, flux, commands, pixels].into_iter().flatten())
            .try_for_each(Region::finish)?;
        let columns: indexmap::IndexSet<_> = images.names.iter().map(|(column, _)| *column).collect();
        Ok::<_, crate::error::Error>((columns.into_iter().collect(), images.notes, closed))
    };
    let (images, notes, closed) = write().about(out.display())?;
    let mut notes: Vec<_> = indexmap::IndexSet::<String>::from_iter(notes).into_iter().collect();
    draft.publish()?;

    let is_undescribed = config.control.interaction.is_some()
        || !plan.offloads.list.is_empty()
        || plan.has_several() && plan.modal.is_some();
    let undescribed = "an offload, a pseudo open loop and a modal law of several parts are not described";
    let more = [
        (
            closed.is_none(),
            format!("STATUS is empty, since the loop is closed in {closed_frames} of the {frames} frames"),
        ),
        (is_undescribed, format!("the filters are the integrator's: {undescribed}")),
        (
            !is_in_metres,
            "the commands are in the mirror's own units; --metres-per-unit gives AOT's metres".into(),
        ),
        (
            rate_hz != manifest.rate_hz,
            format!("the rate is the timestamps' {rate_hz} Hz, and not the rig's {} Hz", manifest.rate_hz),
        ),
        (!manifest.complete, "the recording was not ended, so its last moments may be missing".into()),
    ];
    notes.extend(more.into_iter().filter_map(|(holds, note)| holds.then_some(note)));
    Ok(Exported {
        frames,
        first_frame: first.frame,
        last_frame: last.frame,
        missing_frames: (last.frame + 1).saturating_sub(first.frame + frames as u64),
        closed_frames,
        slopes: plan.slopes(),
        actuators,
        pixels: manifest.pixels,
        command_unit: is_in_metres.then_some("m"),
        images,
        notes,
    })
}
