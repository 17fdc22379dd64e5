//! Python's values as the library's settings and requests.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use pyo3::prelude::*;
use serde::Serialize;
use strehl::{Request, Settings};

/// A value made of Python's plain types, which are tried in this order.
#[derive(FromPyObject, Serialize)]
#[serde(untagged)]
pub enum PlainValue {
    Flag(bool),
    Whole(i64),
    Real(f64),
    Text(String),
    /// A path, or text that is not Unicode.
    File(PathBuf),
    Table(BTreeMap<String, PlainValue>),
    List(Vec<PlainValue>),
}

pub type KeyValues = Vec<(String, PlainValue)>;

pub fn settings(values: KeyValues) -> Settings {
    values.into_iter().fold(Settings::new(), |settings, (key, value)| match value {
        PlainValue::File(path) => settings.file(&key, path),
        value => settings.set(&key, value),
    })
}

#[pyclass(frozen, name = "Request")]
pub struct PyRequest(pub Request);

#[pymethods]
impl PyRequest {
    #[classattr]
    const OPEN: Self = Self(Request::Open);
    #[classattr]
    const CLOSE: Self = Self(Request::Close);
    #[classattr]
    const HOLD: Self = Self(Request::Hold);
    #[classattr]
    const FLATTEN: Self = Self(Request::Flatten);
    #[classattr]
    const RESET: Self = Self(Request::Reset);
    #[classattr]
    const PARK: Self = Self(Request::Park);
    #[classattr]
    const STOP_PLAYING: Self = Self(Request::StopPlaying);
    #[classattr]
    const STOP_RECORDING: Self = Self(Request::StopRecording);
    #[classattr]
    const SAVE: Self = Self(Request::Save);

    #[staticmethod]
    fn restore(folder: Option<PathBuf>) -> Self {
        Self(Request::Restore { folder })
    }

    #[staticmethod]
    fn adopt_flat(over: Duration) -> Self {
        Self(Request::AdoptFlat { over })
    }

    #[staticmethod]
    fn renew_scene() -> Self {
        Self(Request::RenewScene)
    }

    #[staticmethod]
    fn move_sites(shift_px: [f64; 2]) -> Self {
        Self(Request::MoveSites { shift_px })
    }

    /// With `add` it is an offset, and without a poke.
    #[staticmethod]
    fn modes(
        amounts: Vec<(String, f64)>,
        file: Option<PathBuf>,
        raw: bool,
        add: Option<bool>,
    ) -> PyResult<Self> {
        let modes = strehl::binding::mode_mix(&amounts, file, raw).map_err(crate::raise)?;
        Ok(Self(match add {
            Some(add) => Request::OffsetModes { modes, add },
            None => Request::PokeModes(modes),
        }))
    }

    #[staticmethod]
    fn set(keys: KeyValues) -> Self {
        Self(Request::Set(settings(keys)))
    }

    #[staticmethod]
    fn poke(actuator: usize, amplitude: f32) -> Self {
        Self(Request::Poke { actuator, amplitude })
    }

    #[staticmethod]
    fn play(file: PathBuf, repeat: bool) -> Self {
        Self(Request::PlayFile { file, repeat })
    }

    #[staticmethod]
    fn record(folder: PathBuf, pixels: Option<bool>, last_seconds: Option<f64>) -> Self {
        Self(Request::Record { folder, pixels, last_seconds })
    }
}
