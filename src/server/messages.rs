//! The bodies of version 1 of the API, and the requests that they stand for, in both directions.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::config::{Key, Settings, key, path_text, plain_matrix_layout};
use crate::error::{About, Error, Result, ensure};
use crate::rig::Request;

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
