//! `strehl calibrate all`

use serde_json::{Map, json};

use super::hardware::Hardware;
use super::pokes::Pokes;
use super::{
    Place, Station, dark, describe, describe_folder, flat_field, invert, keep, latency, reference, sites,
};
use crate::calibrate::{ModalControl, Outcome};
use crate::cli::terminal::fields;
use crate::cli::{Exit, Terminal};
use crate::config::Step;
use crate::error::Result;

/// Run the series, from the dark to the control matrix, and keep it as one revision
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  strehl calibrate all --config rig.toml\n  \
    strehl calibrate all --preset lab --out calibration")]
pub struct All {
    #[command(flatten)]
    place: Place,
    #[command(flatten)]
    pokes: Pokes,
}

/// What the series has to tell so far.
#[derive(Default)]
struct Account {
    steps: Map<String, serde_json::Value>,
    skipped: Map<String, serde_json::Value>,
    text: String,
    /// The step whose bad result ended the series.
    failure: Option<(Step, Vec<String>)>,
}

impl Account {
    /// Runs a step, unless one has failed.
    fn run(
        &mut self,
        station: &mut Station,
        step: impl FnOnce(&mut Station) -> Result<Outcome>,
    ) -> Result<()> {
        if self.failure.is_some() {
            return Ok(());
        }
        let mut outcome = step(station)?;
        let home = keep(station, &mut outcome)?;
        tracing::info!("{}: {}", outcome.step, outcome.verdict());
        let (json, text) = describe(&outcome, &home);
        self.steps.insert(outcome.step.to_string(), json.into());
        self.text += &(text + "\n");
        self.failure = (!outcome.is_good()).then_some((outcome.step, outcome.faults));
        Ok(())
    }

    fn skip(&mut self, step: Step, reason: &str) {
        if self.failure.is_none() {
            tracing::info!("{step}: skipped, since {reason}");
            self.skipped.insert(step.to_string(), json!(reason));
            self.text += &(fields([(&*step.to_string(), format!("skipped, since {reason}"))]) + "\n");
        }
    }
}

/// Why a step that needs other light than the calibration source is left out, if it is.
fn obstacle(station: &mut Station, step: Step) -> Result<Option<String>> {
    let (key, light, usual) = match step {
        Step::Dark => ("pixels.dark", "turn the light off", true),
        _ => ("pixels.flat_field", "light the detector evenly", false),
    };
    if station.stated.gives(key) {
        return Ok(Some(format!("the rig sets {key}")));
    }
    if step == Step::FlatField && station.config()?.pixels.dark.is_none() {
        return Ok(Some("there is no dark".into()));
    }
    let has_one = station.folder.calibration.steps.contains_key(&step);
    let instead = if has_one { "the folder's is kept" } else { "there will be none" };
    let hardware = station.hardware()?;
    if hardware.is_simulated() {
        return Ok(None);
    }
    if !Hardware::is_attended() {
        let cure = format!("For a new one, {light}, run `strehl calibrate {step}`, and then this again");
        return Ok(Some(format!("there is no terminal to ask at: {instead}. {cure}")));
    }
    let question = format!(
        "Can you {light} for a {step}? Otherwise {instead}. {}",
        if usual { "[Y/n]" } else { "[y/N]" }
    );
    let answer = hardware.ask(&question)?;
    let agrees = if answer.is_empty() { usual } else { answer.starts_with('y') };
    Ok((!agrees).then(|| format!("it was declined: {instead}")))
}

impl All {
    fn series(&self, station: &mut Station, account: &mut Account) -> Result<()> {
        let planned = self.pokes.plan(station)?;
        station.folder.claim(["reference.fits"].into_iter().chain(ModalControl::FILES))?;
        match obstacle(station, Step::Dark)? {
            Some(reason) => account.skip(Step::Dark, &reason),
            None => account.run(station, |station| dark::Dark::default().measure(station))?,
        }
        if account.failure.is_some() {
            return Ok(());
        }
        match obstacle(station, Step::FlatField)? {
            Some(reason) => account.skip(Step::FlatField, &reason),
            None => account.run(station, |station| flat_field::FlatField::default().measure(station))?,
        }
        match station.stated.sites_key() {
            Some(key) => account.skip(
                if key == "sensor.subapertures" { Step::Spots } else { Step::Pupils },
                &format!("the rig sets {key}"),
            ),
            None => account.run(station, sites::measure)?,
        }
        account.run(station, |station| reference::Reference::default().measure(station))?;
        account.run(station, |station| latency::Latency::default().measure(station))?;
        account.run(station, |station| self.pokes.measure(planned, station))?;
        station.release()?;
        account.run(station, |station| invert::Invert::default().measure(station))
    }

    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        self.place.rig.origin()?;
        let (mut station, mut account) = (Station::open(&self.place, terminal)?, Account::default());
        let has_loop = station.file("control_matrix.fits").is_some();
        let series = self.series(&mut station, &mut account);
        station.release_after(series)?;
        // The good steps of a series that failed are worth having, but not in place of a calibration that works.
        let good = account.steps.len() - usize::from(account.failure.is_some());
        let is_kept = account.failure.is_none() || good > 0 && !has_loop;
        if is_kept {
            station.folder.commit()?;
        }

        let Account { mut steps, skipped, mut text, failure } = account;
        let (failed, reasons) = failure.unzip();
        if !is_kept {
            // Their pictures went with them.
            steps
                .values_mut()
                .filter(|step| step["verdict"] == "good")
                .for_each(|step| step["picture"] = json!(null));
            text += &fields(
                (good > 0).then(|| ("note", "the good steps above, and their pictures, are not kept".into())),
            );
        }
        let verdict = if failed.is_some() { "bad" } else { "good" };
        text += &fields([(
            "all",
            failed.map_or(verdict.into(), |step| format!("{verdict}: it ended at {step}")),
        )]);
        let parts = [
            ("verdict", json!(verdict)),
            ("failed", json!(failed)),
            ("reasons", json!(reasons.unwrap_or_default())),
            ("steps", steps.into()),
            ("skipped", skipped.into()),
        ];
        let mut json = parts.into_iter().map(|(key, value)| (key.to_owned(), value)).collect();
        describe_folder(&station, &mut json, &mut text);
        terminal.result(&json, text)?;
        Ok(Exit::failed_if(failed.is_some()))
    }
}
