//! Version 1 of the API.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{DefaultBodyLimit, Request, State};
use axum::http::StatusCode;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};

use super::access::{Admission, Policy};
use super::connections::Activity;
use super::packet;
use crate::config::path_text;
use crate::error::{About, Error, Result, ensure};
use crate::realtime::{Applied, Disturbance, Switch};
use crate::rig::{Desk, Wanted};

/// Enough for a list of the most slopes that a rig can have. Larger arrays come as files.
const MAX_BODY_BYTES: usize = 4 << 20;

/// Its requests are served one at a time, in the order in which they came.
type Queue = Arc<Mutex<()>>;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Nothing {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Open {
    #[serde(default)]
    if_closed: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Poke {
    actuator: usize,
    amplitude: f32,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Play {
    file: Option<String>,
    #[serde(default)]
    repeat: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Snapshot {
    out: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Record {
    out: String,
    pixels: Option<bool>,
    last_seconds: Option<f64>,
}

pub fn router(desk: Arc<Desk>, policy: Policy, console: Router<Arc<Desk>>) -> Router {
    let policy = Arc::new(policy);
    let admit = move |Extension(activity): Extension<Activity>, request: Request, next: Next| {
        let admitted = policy.admit(&request);
        async move {
            match admitted {
                Ok(Admission::Public) => next.run(request).await,
                Ok(Admission::Token) => activity.serve(next.run(request)).await,
                Err((status, why)) => refusal(status, Error::new(why)),
            }
        }
    };
    // Requests wait their turn here, where they hold no thread and end with their client. Changes of state
    // have a queue apart from the slow ones, and opening and parking each have their own.
    let (queue, switches) = (Queue::default(), Queue::default());
    let switch =
        |queue: &Queue, switch| action(queue, move |desk, Nothing {}| desk.switch(switch).map(answer));
    console
        .route("/v1/status", get(async |State(desk): State<Arc<Desk>>| Json(desk.status())))
        .route("/v1/open", action(&Queue::default(), open))
        .route("/v1/close", switch(&switches, Switch::Close))
        .route("/v1/hold", switch(&switches, Switch::Hold))
        .route("/v1/flatten", switch(&switches, Switch::Flatten))
        .route("/v1/reset", switch(&switches, Switch::Reset))
        .route("/v1/park", switch(&Queue::default(), Switch::Park))
        .route("/v1/set", action(&queue, set))
        .route("/v1/poke", action(&queue, poke))
        .route("/v1/play", action(&queue, play))
        .route("/v1/snapshot", action(&queue, snapshot))
        .route("/v1/capture", capture())
        .route(
            "/v1/setup",
            slow_post(queue.clone(), |desk, Nothing {}, _| {
                let setup = desk.setup();
                let repeats =
                    setup.disturbance.as_ref().is_some_and(|played| played.repeat && !played.is_zero());
                Ok(super::setup::encode(&setup, repeats && desk.status().disturbed)?.into_response())
            }),
        )
        .route("/v1/record", action(&queue, record))
        .route(
            "/v1/record/stop",
            action(&queue, |desk, Nothing {}| {
                desk.stop_recording().map(|applied| with_recording(desk, applied))
            }),
        )
        .route("/v1/stop", post(stop))
        .fallback(async || refusal(StatusCode::NOT_FOUND, Error::new("there is no such route")))
        .method_not_allowed_fallback(async || {
            refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                Error::new("the status and the console are a GET, and all else a POST"),
            )
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(admit))
        .with_state(desk)
}

pub fn refusal(status: StatusCode, error: Error) -> Response {
    (status, Json(json!({ "error": error.message, "help": error.help }))).into_response()
}

/// A POST that is answered in JSON.
fn action<T: DeserializeOwned + 'static>(
    queue: &Queue,
    work: impl Fn(&Desk, T) -> Result<Value> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Desk>> {
    slow_post(queue.clone(), move |desk, request, _| {
        work(desk, request).map(|value| Json(value).into_response())
    })
}

/// Captures wait only for each other.
fn capture() -> MethodRouter<Arc<Desk>> {
    slow_post(Queue::default(), |desk, wanted: Wanted, abandoned| {
        Ok(packet::encode(&desk.capture(wanted, abandoned)?)?.into_response())
    })
}

/// A POST whose work may wait for the loop or a disk, and so is done away from the server's thread.
/// The work can ask whether its client has gone.
fn slow_post<T: DeserializeOwned + 'static>(
    queue: Queue,
    work: impl Fn(&Desk, T, &dyn Fn() -> bool) -> Result<Response> + Copy + Send + Sync + 'static,
) -> MethodRouter<Arc<Desk>> {
    post(async move |State(desk): State<Arc<Desk>>, body: Result<Bytes, BytesRejection>| {
        let body = match body {
            Ok(body) if body.is_empty() => Bytes::from_static(b"{}"),
            Ok(body) => body,
            Err(rejection) => return refusal(rejection.status(), Error::new(rejection.body_text())),
        };
        let turn = queue.clone().lock_owned().await;
        let (client, _waiting) = oneshot::channel::<()>();
        let outcome = tokio::task::spawn_blocking(move || {
            // The work keeps the turn even if its client goes, so a queue never has more than one thread.
            let _turn = turn;
            work(&desk, serde_json::from_slice(&body).about("the request")?, &|| client.is_closed())
        });
        match outcome.await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => refusal(StatusCode::BAD_REQUEST, error),
            Err(cause) => refusal(StatusCode::INTERNAL_SERVER_ERROR, Error::new(cause)),
        }
    })
}

fn answer(applied: Applied) -> Value {
    json!({ "frame": applied.frame, "state": applied.mode })
}

fn answer_with(applied: Applied, warning: Option<String>) -> Value {
    let mut answer = answer(applied);
    if let Some(warning) = warning {
        answer["warning"] = warning.into();
    }
    answer
}

/// The path that a name stands for. `~` is the home folder, as in a shell.
fn path_of(name: &str) -> Result<PathBuf> {
    ensure!(!name.is_empty(), "the name is empty");
    let path = path_text::decode(name);
    match path.strip_prefix("~") {
        Ok(rest) => {
            Ok(std::env::home_dir().ok_or(Error::new("~ names no folder: HOME is not set"))?.join(rest))
        }
        Err(_) => Ok(path),
    }
}

fn open(desk: &Desk, Open { if_closed }: Open) -> Result<Value> {
    if if_closed { desk.open_if_closed() } else { desk.switch(Switch::Open) }.map(answer)
}

fn with_recording(desk: &Desk, applied: Applied) -> Value {
    json!({ "frame": applied.frame, "state": applied.mode, "recording": desk.status().recording })
}

async fn stop(State(desk): State<Arc<Desk>>) -> Json<Value> {
    desk.stop();
    Json(json!({ "frame": desk.status().frame }))
}

fn set(desk: &Desk, values: BTreeMap<String, Value>) -> Result<Value> {
    let convert = |(key, value): (String, Value)| match value {
        Value::Null => Ok((key, "".into())),
        value => Ok((key.clone(), toml::Value::deserialize(value).about(key)?)),
    };
    let sets_gain = values.contains_key("control.gain");
    let applied = desk.set(&values.into_iter().map(convert).collect::<Result<Vec<_>>>()?)?;
    Ok(answer_with(applied, desk.gain_warning().filter(|_| sets_gain)))
}

fn poke(desk: &Desk, Poke { actuator, amplitude }: Poke) -> Result<Value> {
    ensure!(amplitude.is_finite(), "the amplitude is {amplitude}");
    desk.disturb(|setup| Disturbance::poke(actuator, amplitude, &setup.plan.mirror().limits).map(Some))
        .map(answer)
}

fn play(desk: &Desk, Play { file, repeat }: Play) -> Result<Value> {
    let applied = desk.disturb(|setup| {
        file.map(|file| Disturbance::load(&path_of(&file)?, setup.plan.actuators(), repeat)).transpose()
    })?;
    let stays = applied.disturbed && !applied.mode.is_driving();
    let warning = format!("the mirror is {}, so it keeps the disturbance until it moves again", applied.mode);
    Ok(answer_with(applied, stays.then_some(warning)))
}

fn snapshot(desk: &Desk, Snapshot { out }: Snapshot) -> Result<Value> {
    let record = desk.snapshot()?;
    let mut value = json!({ "frame": record.tick.frame, "state": record.tick.mode });
    match out {
        Some(out) => crate::telemetry::save_snapshot(
            &path_of(&out)?,
            &record,
            desk.setup().plan.sensor().geometry.format,
        )?,
        None => {
            [value["slopes"], value["flux"], value["command"]] =
                [record.slopes, record.flux, record.sent].map(Value::from)
        }
    }
    Ok(value)
}

fn record(desk: &Desk, Record { out, pixels, last_seconds }: Record) -> Result<Value> {
    let values = [
        pixels.map(|pixels| ("record.pixels", pixels.into())),
        last_seconds.map(|seconds| ("record.last_seconds", seconds.into())),
    ];
    desk.record(&path_of(&out).about("the recording")?, values.into_iter().flatten().collect())
        .map(|applied| with_recording(desk, applied))
}
