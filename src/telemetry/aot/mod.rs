//! Writes a recording in the Adaptive Optics Telemetry standard, AOT 2.0.0. docs/recording.md says what goes where.

mod grid;
mod modal;
mod range;
mod schema;
mod tables;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, UNIX_EPOCH};

use serde::Serialize;

use self::grid::SiteGrid;
use self::range::ExportedRange;
use self::tables::{AotSystem, TIME};
use super::RecordingReader;
use super::row::Row;
use crate::config::{CameraDriver, Key, SensorKind, key};
use crate::error::{About, Result, ensure};
use crate::formats::{Draft, Extensions, Region, Sample, quoted, refuse_existing};
use crate::pipeline::{Plan, Sites};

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

/// The file that is being written, with the names of its images and notes on those that were left out.
struct Images<'a> {
    file: Extensions<'a>,
    names: Vec<&'static str>,
    /// The keys that changed during the exported frames, each with the frame of its first change.
    changed: BTreeMap<String, u64>,
    notes: Vec<String>,
}

fn unit_card(unit: &str) -> Option<(&'static str, String)> {
    (!unit.is_empty()).then(|| ("BUNIT", quoted(unit)))
}

impl<'a> Images<'a> {
    /// Reserves room for an image that has an entry for each frame.
    fn series(
        &mut self,
        name: &'static str,
        sample: Sample,
        shape: &[usize],
        unit: &str,
    ) -> Result<Region<'a>> {
        self.names.push(name);
        let cards: Vec<_> = unit_card(unit).into_iter().chain([("TIME_UID", quoted(TIME))]).collect();
        self.file.image(name, sample, shape, &cards)
    }

    /// Whether to write an image of the values that `keys` set. AOT has room for only one version of it, so the
    /// image is left out if any of the keys changed.
    fn admit(&mut self, name: &'static str, keys: &[&Key]) -> bool {
        let change = keys.iter().find_map(|key| self.changed.get_key_value(key.name));
        match change {
            Some((key, frame)) => self.notes.push(format!(
                "{name} is left out, since {key} changes at frame {frame}; --range can avoid that"
            )),
            None => self.names.push(name),
        }
        change.is_none()
    }

    /// Writes an image of the values that `keys` set, if it is [admitted](Self::admit).
    fn setting(
        &mut self,
        name: &'static str,
        keys: &[&Key],
        (shape, unit): (&[usize], &str),
        values: impl IntoIterator<Item = f32>,
    ) -> Result<()> {
        if !self.admit(name, keys) {
            return Ok(());
        }
        let mut region = self.file.image(name, Sample::F32, shape, unit_card(unit).as_slice())?;
        values.into_iter().try_for_each(|value| region.append(&[value]))?;
        region.finish()
    }

    fn calibration(&mut self, plan: &Plan, units: &Units, [dimensions, sites]: [usize; 2]) -> Result<()> {
        let (frame, actuators) =
            ([plan.sensor().geometry.format.height, plan.sensor().geometry.format.width], plan.actuators());
        self.setting("DARK", &[key::pixels::dark], (&frame, "adu"), plan.sensor().dark.iter().copied())?;
        self.setting(
            "FLAT_FIELD",
            &[key::pixels::flat_field],
            (&frame, ""),
            plan.sensor().flat_field.iter().copied(),
        )?;
        let reference = plan.sensor().zero();
        let keys = [key::sensor::reference, key::sensor::offset];
        self.setting("REF_MEASUREMENTS", &keys, (&[dimensions, sites], units.slope), reference)?;
        let matrix = plan.matrix.values().iter().map(|&value| units.length(value));
        self.setting(
            "CONTROL_MATRIX",
            &[key::control::matrix],
            (&[actuators, dimensions, sites], units.matrix()),
            matrix,
        )?;
        self.measured(plan, units, [dimensions, sites])?;
        let flat = plan.mirror().limits.flat.iter().map(|&value| units.length(value));
        self.setting(
            "REF_COMMANDS",
            &[key::mirror::flat],
            (&[actuators], units.command().unwrap_or_default()),
            flat,
        )?;
        if let Some(law) = &plan.modal {
            return self.modal_law(plan, law, units, [dimensions, sites]);
        }
        let keys = modal::keys_of_law();
        self.setting("TIME_FILTER_NUM", &keys, (&[1, 1], ""), [plan.law.gain])?;
        self.setting("TIME_FILTER_DEN", &keys, (&[1, 2], ""), [1.0, -plan.law.leak])
    }

    fn measured(&mut self, plan: &Plan, units: &Units, [dimensions, sites]: [usize; 2]) -> Result<()> {
        let actuators = plan.actuators();
        if let Some(matrix) = &plan.measured.interaction {
            // AOT has this matrix site by site, unlike its control matrix.
            let slopes = (0..sites).flat_map(|site| (0..dimensions).map(move |axis| axis * sites + site));
            let values = slopes.flat_map(|slope| &matrix[slope * actuators..][..actuators]);
            let values = values.map(|&value| value / units.length(1.0));
            let unit = units.command().map_or("", |_| if units.slope.is_empty() { "m-1" } else { "pix/m" });
            self.setting(
                "INTERACTION_MATRIX",
                &[key::calibration::interaction],
                (&[sites, dimensions, actuators], unit),
                values,
            )?;
        }
        if let Some(modes) =
            plan.modal.as_ref().map(|law| &law.basis.modes[..]).or(plan.measured.modes.as_deref())
        {
            let values = (0..actuators).flat_map(|actuator| modes[actuator..].iter().step_by(actuators));
            let shape = (&[actuators, modes.len() / actuators][..], units.command().unwrap_or_default());
            self.setting(
                "MODES_TO_COMMANDS",
                &[key::calibration::modes, key::modal::modes, key::modal::count],
                shape,
                values.map(|&value| units.length(value)),
            )?;
        }
        Ok(())
    }

    fn mask(&mut self, grid: Option<&SiteGrid>) -> Result<()> {
        const NAME: &str = "SUBAPERTURE_MASK";
        let Some(SiteGrid { side, mask, .. }) = grid else {
            self.notes.push(format!("{NAME} is left out, since the sites do not lie on a square grid"));
            return Ok(());
        };
        self.names.push(NAME);
        self.file.image(NAME, Sample::I32, &[*side; 2], &[])?.fill(mask)
    }
}

/// The units of the images, as FITS spells them. An empty unit is not written.
struct Units {
    slope: &'static str,
    metres_per_unit: Option<f64>,
}

impl Units {
    fn command(&self) -> Option<&'static str> {
        self.metres_per_unit.map(|_| "m")
    }

    fn matrix(&self) -> &'static str {
        self.command().map_or("", |metre| if self.slope.is_empty() { metre } else { "m/pix" })
    }

    fn length(&self, command: f32) -> f32 {
        (f64::from(command) * self.metres_per_unit.unwrap_or(1.0)) as f32
    }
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
    let is_simulated = config.camera.driver == Some(CameraDriver::Sim) && !manifest.provenance.mirror_is_real;
    let of_rig = config.mirror.metres_per_unit.or(config.metres_per_unit().filter(|_| is_simulated));
    let (metres_per_unit, rate_hz) = (metres_per_unit.or(of_rig), recording.true_rate_hz(&config)?);
    let is_known = is_simulated || config.calibration.delay_frames.is_some();
    let delay_frames = is_known.then(|| config.delay_frames(!recording.is_lockstep(&config)));
    let (frames, closed_frames, actuators, format) =
        (*frames, *closed_frames, plan.actuators(), manifest.frame);
    let grid = match &plan.sensor().geometry.sites {
        Sites::Windows(windows) => SiteGrid::of_windows(windows),
        Sites::Pupils(points) => SiteGrid::of_pupils(points, format.width),
    };
    let slope_unit = if plan.sensor().geometry.kind() == SensorKind::ShackHartmann { "pix" } else { "" };
    let (sites, units) = (plan.sensor().geometry.site_count(), Units { slope: slope_unit, metres_per_unit });
    let dimensions = plan.slopes() / sites;
    let unix_s = |row: &Row| row.start_ns.map_or(f64::NAN, |ns| manifest.origin_unix_s + ns as f64 / 1e9);

    let (draft, file) = Draft::create(out)?;
    let fixed = [("AOT-VERS", "2.0.0"), ("TIMESYS", "UTC"), ("AO-MODE", "SCAO"), ("SYS-NAME", "strehl")];
    let dates =
        [("DATE-BEG", first), ("DATE-END", last)].map(|(key, row)| Some((key, quoted(&date(unix_s(row))?))));
    let cards: Vec<_> =
        fixed.map(|(key, text)| (key, quoted(text))).into_iter().chain(dates.into_iter().flatten()).collect();
    let write = || {
        let mut images =
            Images { file: Extensions::new(&file, &cards)?, names: Vec::new(), changed, notes: Vec::new() };
        images.calibration(&plan, &units, [dimensions, sites])?;
        images.mask(grid.as_ref())?;
        let mut slopes =
            images.series("MEASUREMENTS", Sample::F32, &[frames, dimensions, sites], units.slope)?;
        let mut flux = images.series("SUBAPERTURE_INTENSITIES", Sample::F32, &[frames, sites], "adu")?;
        let command_unit = units.command().unwrap_or_default();
        let mut commands = images.series("COMMANDS", Sample::F32, &[frames, actuators], command_unit)?;
        let cube = [frames, format.height, format.width];
        let pixels =
            manifest.pixels.then(|| images.series("PIXEL_INTENSITIES", format.pixel.into(), &cube, "adu"));
        let mut pixels = pixels.transpose()?;
        let closed = [0, frames].contains(&closed_frames).then_some(closed_frames > 0);
        let (estimator, grid) = (&plan.sensor().estimator, grid.as_ref());
        let system = AotSystem {
            frames,
            rate_hz,
            delay_frames,
            estimator,
            sites,
            dimensions,
            actuators,
            grid,
            closed,
            images: &images.names,
        };
        let [mut times, mut numbers] = system.write_all(&mut images.file)?;

        let mut done = 0;
        selected.for_each_frame(|turn, frame| {
            check_interrupt()?;
            times.append(&[unix_s(&turn.row)])?;
            numbers.append(&[turn.row.frame as f64])?;
            slopes.append(turn.slopes)?;
            flux.append(turn.flux)?;
            commands
                .append(&turn.command.iter().map(|&command| units.length(command)).collect::<Vec<_>>())?;
            if let Some(pixels) = &mut pixels {
                pixels.append(frame)?;
            }
            done += 1;
            progress(done, frames as u64);
            Ok(())
        })?;
        [times, numbers, slopes, flux, commands].into_iter().chain(pixels).try_for_each(Region::finish)?;
        Ok::<_, crate::error::Error>((images.names, images.notes, closed))
    };
    let (images, mut notes, closed) = write().about(out.display())?;
    draft.publish()?;

    let more = [
        (
            closed.is_none(),
            format!("STATUS is empty, since the loop is closed in {closed_frames} of the {frames} frames"),
        ),
        (
            metres_per_unit.is_none(),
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
        command_unit: units.command(),
        images,
        notes,
    })
}
