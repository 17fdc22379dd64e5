//! Says in a few seconds what has changed on a bench since its calibration, and which step to repeat.

use strehl_linalg::Dense;

use super::sites::SensorImage;
use super::{Calibrator, Lighting};
use crate::calibrate::image::{median, quantile};
use crate::calibrate::{Latency, Meter, MirrorCheck, Outcome, Reference, SquareWave, room};
use crate::config::{SensorKind, Step, key};
use crate::error::{Error, Result, ensure};
use crate::page::significant;
use crate::pipeline::{Measured, Places, Plan, Stamp};

const FRAMES: usize = 32;
/// The dark may be off by this share of a pixel's noise, or of a count.
const MOST_DARK_SHARE: f32 = 0.5;
const MOST_SHIFT_PX: f64 = 0.3;
/// The reference may be off by this share of a large slope, beyond its noise.
const MOST_REFERENCE_ERROR: f64 = 0.03;
const MOST_DELAY_FRAMES: f64 = 0.5;

fn check_dark(calibrator: &mut Calibrator, plan: &Plan, outcome: &mut Outcome) -> Result<()> {
    let can_be_dark = calibrator.equipment()?.is_simulated()
        || calibrator.operator.can_provide(Lighting::Off, "the dark is not checked")? == Some(true);
    if let Some(file) = calibrator.file("dark.fits").cloned() {
        let now = calibrator.sign(Stamp::default());
        outcome.faults.extend(Stamp::read(&file)?.dark_warning(now.acquisition()));
    }
    if !can_be_dark {
        outcome.line("dark", "not checked, since the light stayed on");
        return Ok(());
    }
    let frame = calibrator.mean_frame(None, Lighting::Off, FRAMES)?;
    let errors = || frame.mean.iter().zip(&*plan.sensor().dark).map(|(now, then)| now - then);
    let (level, noise) = (median(errors()), median(frame.noise.iter().copied()).max(1.0));
    // The pattern may have changed even if the level has not. Its own noise takes up a part of that allowance.
    let pattern = quantile(errors().map(|error| (error - level).abs()), 0.68);
    outcome
        .figure("dark_change", level)
        .line("dark", format!("{level:+.1} counts, and {pattern:.1} rms from pixel to pixel"));
    outcome.require(
        level.abs().max(pattern) <= MOST_DARK_SHARE * noise,
        "the dark has changed: run `strehl calibrate dark`",
    );
    Ok(())
}

/// Returns whether the sites still fit the image. If they do not, nothing else can be judged.
fn check_image(calibrator: &mut Calibrator, plan: &Plan, outcome: &mut Outcome) -> Result<bool> {
    let step = match plan.sensor().geometry.kind() {
        SensorKind::ShackHartmann => Step::Spots,
        SensorKind::Pyramid => Step::Pupils,
        SensorKind::Pixels => return Ok(true),
    };
    let fault = match SensorImage::default().view(calibrator)?.shift_from(plan) {
        Ok(Some([x, y])) => {
            outcome.figure("image_shift_px", [x, y]).line("image", format!("moved by {x:+.2}, {y:+.2} px"));
            // Pupils can follow only by whole pixels.
            let has_moved = x.abs().max(y.abs()) > if step == Step::Pupils { 0.5 } else { MOST_SHIFT_PX };
            has_moved.then(|| {
                format!(
                    "the image has moved by {:.1} px: run `strehl calibrate {step}`, and then this again",
                    x.hypot(y)
                )
            })
        }
        Ok(None) => Some(
            "other parts of the pupil are lit than were: realign it, or run `strehl calibrate all`".into(),
        ),
        Err(error) => Some(format!("{}; is the calibration source on?", error.message)),
    };
    let fits = fault.is_none();
    outcome.faults.extend(fault);
    Ok(fits)
}

fn check_reference(calibrator: &mut Calibrator, plan: &Plan, outcome: &mut Outcome) -> Result<()> {
    let now = calibrator.view(None, Lighting::Source, FRAMES, |viewer, frames| {
        Reference::measure(viewer, plan, frames, &mut |_, _| ())
    })?;
    // A flat that was adopted from a closed loop holds that loop's offset.
    let (error, noise) =
        (now.distance_from(&plan.sensor().reference).min(now.distance_from(&plan.zero())), now.uncertainty());
    let remedy = match calibrator.has_adopted_flat() {
        true => {
            "the flat that was set in a running loop may hold turbulence; if it does not, run `strehl calibrate reference`"
        }
        false => "run `strehl calibrate reference`",
    };
    outcome
        .figure("reference_change", error)
        .line("reference", format!("off by {} rms, without tilt", significant(error, 2)));
    outcome.require(
        error <= MOST_REFERENCE_ERROR * plan.sensor().slope_scale() + 2.0 * noise,
        format!("the wavefront with the mirror flat has changed: {remedy}"),
    );
    if let Some(then) = calibrator.figure(Step::Reference, "flux").and_then(|flux| flux.as_f64()) {
        let ratio = now.flux() / then;
        outcome.figure("flux_ratio", ratio).line("light", format!("{ratio:.2} times as bright"));
    }
    Ok(())
}

fn check_mirror(calibrator: &mut Calibrator, plan: &Plan, outcome: &mut Outcome) -> Result<()> {
    let (limits, config) = (calibrator.equipment()?.limits()?, calibrator.config()?);
    let Some(file) = &config.calibration.interaction else {
        outcome.line("mirror", "not checked, since there is no interaction matrix");
        return Ok(());
    };
    let (actuators, stamp) = (limits.flat.len(), Stamp::of_slopes(plan.sensor()));
    let matrix = Measured::read(key::calibration::interaction, file, &stamp, Some(plan.slopes()), actuators)?;
    let (responses, geometry) = (Dense::widen(&matrix, actuators).transposed(), &plan.sensor().geometry);
    ensure!(
        limits.positions.is_some() || geometry.kind() != SensorKind::Pixels,
        "a sensor of raw pixels needs mirror.map or mirror.positions for a check"
    );
    let places = limits
        .positions
        .as_deref()
        .map_or_else(|| Places::estimate(&responses, geometry, &[]), Places::given);
    let number = |step, name| calibrator.figure(step, name).and_then(|figure| figure.as_f64());
    // Pokes of all the actuators together are kept well within the range that single ones were linear in.
    let amplitude = number(Step::Interaction, "amplitude")
        .map_or(0.0025 * room::span(&limits), |amplitude| 0.5 * amplitude as f32);
    let (delay, settle_frames) = (number(Step::Latency, "delay_frames"), calibrator.settle_frames());

    let (mut meter, mut poker) = (Meter::new(plan)?, calibrator.equipment()?.poker(settle_frames)?);
    let latency = SquareWave::up_to(&limits, None)?.measure(&mut *poker, &mut meter, 2, &mut |_, _| ())?;
    if !latency.is_clear() {
        outcome.require(false, Latency::UNANSWERED);
        return Ok(());
    }
    let (now, then) = (latency.delay_frames, delay.unwrap_or(latency.delay_frames));
    outcome.figure("delay_frames", now).line("delay", format!("{now:.2} frames, where it was {then:.2}"));
    outcome.require(
        (now - then).abs() <= MOST_DELAY_FRAMES,
        "the delay has changed: run `strehl calibrate latency`, and then `tune`",
    );
    *poker.settle_frames() = Latency::wait_after(latency.settle_frames);
    MirrorCheck::measure(&mut *poker, &mut meter, &responses, &places, amplitude)?.describe(outcome);
    outcome.picture.chart(&latency.chart());
    Ok(())
}

pub fn measure(calibrator: &mut Calibrator) -> Result<Outcome> {
    ensure!(
        calibrator.folder.committed().revision > 0,
        "{} holds no calibration to check", calibrator.folder.path().display();
        "`strehl calibrate all` makes one"
    );
    if let Some(renewal) = calibrator.folder.committed().renewal() {
        return Err(
            Error::new("the calibration is stale, since the sensor's sites were found anew").help(renewal)
        );
    }
    let format = calibrator.format(None)?;
    let (plan, mut outcome) =
        (calibrator.sensor_with_reference(format)?, Outcome::new(Step::Check, Stamp::default()));
    check_dark(calibrator, &plan, &mut outcome)?;
    if check_image(calibrator, &plan, &mut outcome)? {
        check_reference(calibrator, &plan, &mut outcome)?;
        check_mirror(calibrator, &plan, &mut outcome)?;
    }
    Ok(outcome)
}
