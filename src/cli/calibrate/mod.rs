//! `strehl calibrate`: a file for each step.
//!
//! A step is a struct of its options, whose `Default` is what `all` uses, with a method
//! `measure(&self, &mut Station) -> Result<Outcome>`. [`conduct`] does the rest.

mod all;
mod dark;
mod flat_field;
mod hardware;
mod interaction;
mod invert;
mod latency;
mod pokes;
mod pupils;
mod reference;
mod remote;
mod saved;
mod sites;
mod spots;
mod station;
mod tune;
mod undo;

use std::path::PathBuf;

use clap::Subcommand;
use serde_json::{Map, Value, json};
use station::Station;

use super::options::RigOptions;
use super::terminal::fields;
use super::{Exit, Terminal};
use crate::calibrate::Outcome;
use crate::config::key_of_file;
use crate::error::Result;

/// Commission a bench, step by step, on its devices or on saved files
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl calibrate all --config rig.toml\n  strehl calibrate spots frame.fits --out calibration"
)]
pub struct Calibrate {
    #[command(subcommand)]
    step: Command,
}

#[derive(Subcommand)]
enum Command {
    All(all::All),
    Dark(dark::Dark),
    FlatField(flat_field::FlatField),
    Spots(spots::Spots),
    Pupils(pupils::Pupils),
    Reference(reference::Reference),
    Latency(latency::Latency),
    Interaction(interaction::Interaction),
    Invert(invert::Command),
    Tune(tune::Command),
    Undo(undo::Undo),
}

// Which rig, and which folder.
#[derive(clap::Args, Default)]
pub struct Place {
    #[command(flatten)]
    pub rig: RigOptions,
    /// The calibration folder, in place of the rig's
    #[arg(long, value_name = "DIR")]
    pub out: Option<PathBuf>,
}

// Which frames to average.
#[derive(clap::Args, Default)]
struct Frames {
    /// Saved frames, in place of the camera's
    #[arg(value_name = "FRAMES")]
    file: Option<PathBuf>,
    /// How many of the camera's frames to average [default: 100]
    #[arg(long, value_name = "N", value_parser = count, conflicts_with = "file")]
    frames: Option<usize>,
}

impl Frames {
    fn count(&self) -> usize {
        self.frames.unwrap_or(station::AVERAGED)
    }
}

impl Calibrate {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        match self.step {
            Command::All(command) => command.run(terminal),
            Command::Dark(command) => command.run(terminal),
            Command::FlatField(command) => command.run(terminal),
            Command::Spots(command) => command.run(terminal),
            Command::Pupils(command) => command.run(terminal),
            Command::Reference(command) => command.run(terminal),
            Command::Latency(command) => command.run(terminal),
            Command::Interaction(command) => command.run(terminal),
            Command::Invert(command) => command.run(terminal),
            Command::Tune(command) => command.run(terminal),
            Command::Undo(command) => command.run(terminal),
        }
    }
}

/// A number of frames or repeats.
fn count(text: &str) -> Result<usize, &'static str> {
    text.parse()
        .ok()
        .filter(|count| (1..=1_000_000).contains(count))
        .ok_or("give a whole number from 1 to a million")
}

/// The size of a poke.
fn amplitude(text: &str) -> Result<f32, &'static str> {
    text.parse()
        .ok()
        .filter(|size| (1e-12..=1e12).contains(size))
        .ok_or("give a number above zero, in the mirror's units")
}

/// Runs one step, keeps its result if that is good, and prints it.
fn conduct(
    place: &Place,
    terminal: &Terminal,
    step: impl FnOnce(&mut Station) -> Result<Outcome>,
) -> Result<Exit> {
    let mut station = Station::open(place, terminal)?;
    let outcome = step(&mut station);
    let mut outcome = station.release_after(outcome)?;
    let home = keep(&mut station, &mut outcome)?;
    if outcome.is_good() {
        station.folder.commit()?;
    }
    let (mut json, mut text) = describe(&outcome, &home);
    describe_folder(&station, &mut json, &mut text);
    terminal.result(&json, text)?;
    Ok(Exit::failed_if(!outcome.is_good()))
}

/// Stages a good outcome, and sets a bad one aside. Returns the folder in which its files will be.
fn keep(station: &mut Station, outcome: &mut Outcome) -> Result<PathBuf> {
    station.check_interrupt()?;
    if !outcome.is_good() {
        return station.folder.reject(outcome);
    }
    let files = outcome.arrays.iter().filter_map(|array| key_of_file(array.name));
    let keys = files.chain(outcome.settings.iter().map(|(key, _)| *key));
    let shadowed = keys.filter_map(|key| Some((key, station.stated.shadow(key)?)));
    let notes: Vec<_> = shadowed
        .map(|(key, stated)| format!("the rig sets {stated}, so the {key} found here is not used; remove it from the rig to use this one"))
        .collect();
    outcome.notes.extend(notes);
    station.folder.stage(outcome)?;
    Ok(station.folder.path().into())
}

fn describe(outcome: &Outcome, home: &std::path::Path) -> (Map<String, Value>, String) {
    describe_with_picture(outcome, &home.join(outcome.picture_name()))
}

fn describe_with_picture(outcome: &Outcome, picture: &std::path::Path) -> (Map<String, Value>, String) {
    let (mut json, picture) = (outcome.json(), picture.display().to_string());
    json.insert("picture".into(), json!(picture));
    let (step, verdict) = (outcome.step.to_string(), outcome.verdict().to_owned());
    let faults = outcome.faults.iter().map(|fault| ("because", fault.clone()));
    let notes = outcome.notes.iter().map(|note| ("note", note.clone()));
    let lines = [(step.as_str(), verdict)].into_iter().chain(faults).chain(outcome.lines.iter().cloned());
    (json, fields(lines.chain(notes).chain([("picture", picture)])))
}

/// Adds which revision is now in force, and what it lacks.
fn describe_folder(station: &Station, json: &mut Map<String, Value>, text: &mut String) {
    let (calibration, path) = (station.folder.committed(), station.folder.path().display().to_string());
    let state = match (calibration.revision, station.folder.is_updated()) {
        (0, _) => "holds no calibration".into(),
        (revision, true) => format!("is now at revision {revision}"),
        (revision, false) => format!("stays at revision {revision}"),
    };
    *text += &fields([("folder", format!("{path} {state}"))]);
    let place = |path: &std::path::Path| path.canonicalize().ok();
    if station.has_rig && station.stated.folder.as_deref().and_then(place) != place(station.folder.path()) {
        *text += &fields([("note", "for the rig to use this folder, set calibration.folder to it".into())]);
    }
    *text += &fields(calibration.renewal().map(|renewal| ("stale", renewal)));
    json.insert("folder".into(), json!(path));
    json.insert("revision".into(), json!(calibration.revision));
    json.insert("stale".into(), json!(calibration.stale));
}
