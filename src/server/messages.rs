//! The bodies of version 1 of the API, and the requests that they stand for, in both directions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use strehl_sim::Light;

use crate::config::{Key, Settings, Step, key, path_text, plain_matrix_layout};
use crate::error::{About, Error, Result, ensure};
use crate::rig::{ModeMix, Request};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct EmptyBody {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct OpenBody {
    #[serde(default)]
    if_closed: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PokeBody {
    actuator: usize,
    amplitude: f32,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlayBody {
    file: Option<String>,
    #[serde(default)]
    repeat: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SnapshotBody {
    pub out: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RecordBody {
    out: String,
    pixels: Option<bool>,
    last_seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AdoptFlatBody {
    seconds: Option<f64>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct MoveBody {
    shift_px: [f64; 2],
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModesBody {
    /// Each mode is its number or its name.
    amounts: BTreeMap<String, f64>,
    file: Option<String>,
    raw: bool,
    add: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RestoreBody {
    folder: Option<String>,
}

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LightBody {
    pub light: Light,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CalibrateBody {
    pub step: Step,
}

impl ModesBody {
    fn of(mix: &ModeMix, add: bool) -> Result<Self> {
        let mut amounts = BTreeMap::new();
        for (mode, amount) in &mix.amounts {
            ensure!(amount.is_finite(), "the amount of mode {mode} is {amount}, but must be finite");
            *amounts.entry(mode.to_string()).or_default() += amount;
        }
        Ok(Self { amounts, file: mix.file.as_deref().map(name_of).transpose()?, raw: mix.raw, add })
    }

    fn into_mix(self) -> Result<ModeMix> {
        let mix = ModeMix {
            amounts: Vec::new(),
            file: self.file.as_deref().map(path_of).transpose()?,
            raw: self.raw,
        };
        self.amounts.iter().try_fold(mix, |mix, (name, &amount)| mix.with_named(name, amount))
    }
}

/// Converts a name in a request to a path. `~` is the home folder, as in a shell.
pub fn path_of(name: &str) -> Result<PathBuf> {
    ensure!(!name.is_empty(), "the name is empty");
    let path = path_text::decode(name);
    match path.strip_prefix("~") {
        Ok(rest) => {
            Ok(std::env::home_dir().ok_or(Error::new("~ names no folder: HOME is not set"))?.join(rest))
        }
        Err(_) => Ok(path),
    }
}

/// Converts a path to a name for a request. The name is absolute, since the loop has a working folder of its
/// own.
pub fn name_of(path: &Path) -> Result<String> {
    Ok(path_text::encode(&std::path::absolute(path)?))
}

pub fn open(OpenBody { if_closed }: OpenBody) -> Result<Request> {
    Ok(if if_closed { Request::OpenIfClosed } else { Request::Open })
}

pub fn set(values: BTreeMap<String, Value>) -> Result<Request> {
    let mut settings = Settings::new();
    for (key, value) in values {
        settings.push(
            &key,
            if value.is_null() { "".into() } else { toml::Value::deserialize(value).about(&key)? },
        );
    }
    Ok(Request::Set(settings))
}

pub fn poke(PokeBody { actuator, amplitude }: PokeBody) -> Result<Request> {
    Ok(Request::Poke { actuator, amplitude })
}

pub fn play(PlayBody { file, repeat }: PlayBody) -> Result<Request> {
    file.map_or(Ok(Request::StopPlaying), |file| Ok(Request::PlayFile { file: path_of(&file)?, repeat }))
}

pub fn record(RecordBody { out, pixels, last_seconds }: RecordBody) -> Result<Request> {
    Ok(Request::Record { folder: path_of(&out).about("the recording")?, pixels, last_seconds })
}

pub fn adopt_flat(AdoptFlatBody { seconds }: AdoptFlatBody) -> Result<Request> {
    let over = Duration::try_from_secs_f64(seconds.unwrap_or(1.0));
    Ok(Request::AdoptFlat {
        over: over.map_err(|_| Error::new("the seconds to average over must be zero or more"))?,
    })
}

pub fn move_sites(MoveBody { shift_px }: MoveBody) -> Result<Request> {
    Ok(Request::MoveSites { shift_px })
}

pub fn offset(body: ModesBody) -> Result<Request> {
    Ok(Request::OffsetModes { add: body.add, modes: body.into_mix()? })
}

pub fn poke_modes(body: ModesBody) -> Result<Request> {
    ensure!(!body.add, "a poke replaces any other disturbance, and cannot be added to it");
    body.into_mix().map(Request::PokeModes)
}

pub fn restore(RestoreBody { folder }: RestoreBody) -> Result<Request> {
    Ok(Request::Restore { folder: folder.as_deref().map(path_of).transpose()? })
}

/// Returns the route and the body for a request. A large array travels as a file, which `save` writes.
pub fn encode(
    request: &Request,
    save: impl FnOnce(&[Vec<f32>], &str) -> Result<PathBuf>,
) -> Result<(&'static str, Value)> {
    let play = |file: &Path, repeat| Ok(("play", json!(PlayBody { file: Some(name_of(file)?), repeat })));
    match *request {
        Request::Open => Ok(("open", json!({}))),
        Request::OpenIfClosed => Ok(("open", json!({ "if_closed": true }))),
        Request::Close => Ok(("close", json!({}))),
        Request::Hold => Ok(("hold", json!({}))),
        Request::Flatten => Ok(("flatten", json!({}))),
        Request::Reset => Ok(("reset", json!({}))),
        Request::Park => Ok(("park", json!({}))),
        Request::Set(ref settings) => Ok(("set", encode_settings(settings)?)),
        Request::SetMatrix { ref matrix, ref settings } => {
            let mut settings = settings.clone().file(key::control::matrix.name, save(matrix, "the matrix")?);
            plain_matrix_layout().for_each(|(name, value)| settings.push(name, value));
            Ok(("set", encode_settings(&settings)?))
        }
        Request::Poke { actuator, amplitude } => {
            ensure!(amplitude.is_finite(), "the amplitude is {amplitude}, but must be finite");
            Ok(("poke", json!(PokeBody { actuator, amplitude })))
        }
        Request::Play { ref shapes, repeat } => play(&save(shapes, "the disturbance")?, repeat),
        Request::PlayFile { ref file, repeat } => play(file, repeat),
        Request::StopPlaying => Ok(("play", json!({}))),
        Request::Record { ref folder, pixels, last_seconds } => {
            ensure!(last_seconds.is_none_or(f64::is_finite), "the seconds to keep (--last) must be finite");
            Ok(("record", json!(RecordBody { out: name_of(folder)?, pixels, last_seconds })))
        }
        Request::StopRecording => Ok(("record/stop", json!({}))),
        Request::AdoptFlat { over } => {
            Ok(("adopt-flat", json!(AdoptFlatBody { seconds: Some(over.as_secs_f64()) })))
        }
        Request::MoveSites { shift_px } => {
            ensure!(shift_px.iter().all(|px| px.is_finite()), "a move must be a finite number of pixels");
            Ok(("move", json!(MoveBody { shift_px })))
        }
        Request::OffsetModes { ref modes, add } => Ok(("offset", json!(ModesBody::of(modes, add)?))),
        Request::PokeModes(ref modes) => Ok(("poke-modes", json!(ModesBody::of(modes, false)?))),
        Request::RenewScene => Ok(("scene", json!({}))),
        Request::Save => Ok(("save", json!({}))),
        Request::Restore { ref folder } => {
            Ok(("restore", json!(RestoreBody { folder: folder.as_deref().map(name_of).transpose()? })))
        }
    }
}

fn encode_settings(settings: &Settings) -> Result<Value> {
    let mut body = Map::new();
    for (name, value) in settings.live_values()? {
        let is_file = |text: &&str| {
            Key::named(name).is_some_and(Key::takes_array)
                && (Path::new(text).exists() || text.contains(['.', '/']))
        };
        let json = match value.as_str().filter(is_file) {
            Some(file) => name_of(&path_text::decode(file))?.into(),
            None => serde_json::to_value(&value)?,
        };
        body.insert(name.into(), json);
    }
    Ok(body.into())
}
