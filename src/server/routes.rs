//! Version 1 of the API.

use std::sync::Arc;

use axum::body::Bytes;
use axum::extract::rejection::BytesRejection;
use axum::extract::{self, DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Json, Router};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Mutex, oneshot};

use super::access::{Admission, Policy};
use super::connections::Activity;
use super::messages::{self, CalibrateBody, EmptyBody, LightBody, SnapshotBody};
use super::refusal::refusal;
use super::{metrics, packet};
use crate::error::{About, Error, ErrorKind, Result};
use crate::rig::commission::{Calibrator, Unattended};
use crate::rig::{Drivers, Loop, LoopHandle, LoopLink, Request};
use crate::telemetry::save_snapshot;

/// The limit on a request's body. It is enough for a list of the most slopes that a rig can have. Larger
/// arrays come as files.
const MAX_BODY_BYTES: usize = 4 << 20;

/// A queue whose requests are served one at a time, in the order in which they came.
type Queue = Arc<Mutex<()>>;

pub fn router(handle: Arc<LoopHandle>, policy: Policy, console: Router<Arc<LoopHandle>>) -> Router {
    let policy = Arc::new(policy);
    let admit = move |Extension(activity): Extension<Activity>, request: extract::Request, next: Next| {
        let admitted = policy.admit(&request);
        async move {
            match admitted {
                Ok(Admission::Public) => next.run(request).await,
                Ok(Admission::Token) => activity.serve(next.run(request)).await,
                Err((status, why)) => refusal(status, Error::from_refusal(why)),
            }
        }
    };
    // Requests wait in these queues, where they hold no thread and are dropped if their client goes. Changes
    // of state have a queue apart from the slow requests, and opening and parking each have their own.
    let (queue, switches) = (Queue::default(), Queue::default());
    let plain = |queue: &Queue, request: Request| change(queue, move |EmptyBody {}| Ok(request.clone()));
    console
        .route("/v1/status", get(async |State(handle): State<Arc<LoopHandle>>| Json(handle.status())))
        .route("/v1/open", change(&Queue::default(), messages::open))
        .route("/v1/close", plain(&switches, Request::Close))
        .route("/v1/hold", plain(&switches, Request::Hold))
        .route("/v1/flatten", plain(&switches, Request::Flatten))
        .route("/v1/reset", plain(&switches, Request::Reset))
        .route("/v1/park", plain(&Queue::default(), Request::Park))
        .route("/v1/set", change(&queue, messages::set))
        .route("/v1/poke", change(&queue, messages::poke))
        .route("/v1/play", change(&queue, messages::play))
        .route("/v1/record", change(&queue, messages::record))
        .route("/v1/record/stop", plain(&queue, Request::StopRecording))
        .route("/v1/move", change(&queue, messages::move_sites))
        .route("/v1/offset", change(&queue, messages::offset))
        .route("/v1/poke-modes", change(&queue, messages::poke_modes))
        .route("/v1/scene", plain(&queue, Request::RenewScene))
        .route("/v1/save", plain(&queue, Request::Save))
        .route("/v1/restore", change(&queue, messages::restore))
        .route("/v1/light", slow_post(&queue, Arc::new(light)))
        // These two take seconds, and hold up no other kind of request.
        .route("/v1/adopt-flat", change(&Queue::default(), messages::adopt_flat))
        .route("/v1/calibrate", slow_post(&Queue::default(), Arc::new(calibrate)))
        .route(
            "/metrics",
            get(async |State(handle): State<Arc<LoopHandle>>| {
                ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::text(&handle))
            }),
        )
        .route("/v1/snapshot", slow_post(&queue, Arc::new(snapshot)))
        .route("/v1/setup", slow_post(&queue, Arc::new(setup)))
        .route("/v1/stage", slow_post(&queue, Arc::new(stage)))
        // Captures wait only for each other.
        .route("/v1/capture", slow_post(&Queue::default(), Arc::new(capture)))
        .route("/v1/stop", post(stop))
        .fallback(async || refusal(StatusCode::NOT_FOUND, Error::new("there is no such route")))
        .method_not_allowed_fallback(async || {
            refusal(
                StatusCode::METHOD_NOT_ALLOWED,
                Error::new("the status, the metrics and the console are a GET, and all else a POST"),
            )
        })
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
        .layer(middleware::from_fn(admit))
        .with_state(handle)
}

/// The work of a POST, given the loop, the body, and a function that tells whether the client has gone.
type Work = Arc<dyn Fn(&Arc<LoopHandle>, &[u8], &dyn Fn() -> bool) -> Result<Response> + Send + Sync>;

fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    serde_json::from_slice(body).about("the request")
}

/// A POST whose body stands for a request to the loop.
fn change<T: DeserializeOwned>(
    queue: &Queue,
    request: impl Fn(T) -> Result<Request> + Send + Sync + 'static,
) -> MethodRouter<Arc<LoopHandle>> {
    slow_post(
        queue,
        Arc::new(move |handle, body, _| Ok(Json(handle.request(&request(parse(body)?)?)?).into_response())),
    )
}

/// A POST whose work may wait for the loop or a disk, and so is done away from the server's thread.
fn slow_post(queue: &Queue, work: Work) -> MethodRouter<Arc<LoopHandle>> {
    let queue = queue.clone();
    post(async move |State(handle): State<Arc<LoopHandle>>, body: Result<Bytes, BytesRejection>| {
        let body = match body {
            Ok(body) if body.is_empty() => Bytes::from_static(b"{}"),
            Ok(body) => body,
            Err(rejection) => return refusal(rejection.status(), Error::new(rejection.body_text())),
        };
        let queue_lock = queue.clone().lock_owned().await;
        let (client, _waiting) = oneshot::channel::<()>();
        let work = work.clone();
        let outcome = tokio::task::spawn_blocking(move || {
            // The work keeps the lock even if its client goes, so a queue never has more than one thread.
            let _queue_lock = queue_lock;
            work(&handle, &body, &|| client.is_closed())
        });
        match outcome.await {
            Ok(Ok(response)) => response,
            Ok(Err(error)) => refusal(StatusCode::BAD_REQUEST, error),
            Err(cause) => refusal(StatusCode::INTERNAL_SERVER_ERROR, Error::of(ErrorKind::Io, cause)),
        }
    })
}

async fn stop(State(handle): State<Arc<LoopHandle>>) -> Json<Value> {
    handle.stop();
    Json(json!({ "frame": handle.status().frame }))
}

fn capture(handle: &Arc<LoopHandle>, body: &[u8], abandoned: &dyn Fn() -> bool) -> Result<Response> {
    Ok(packet::encode(&handle.capture(parse(body)?, abandoned)?)?.into_response())
}

fn setup(handle: &Arc<LoopHandle>, body: &[u8], _: &dyn Fn() -> bool) -> Result<Response> {
    let EmptyBody {} = parse(body)?;
    Ok(super::setup::encode(&handle.setup(), handle.is_playing_for_ever())?.into_response())
}

fn snapshot(handle: &Arc<LoopHandle>, body: &[u8], _: &dyn Fn() -> bool) -> Result<Response> {
    let SnapshotBody { out } = parse(body)?;
    let record = handle.snapshot()?;
    let mut answer = json!({ "frame": record.tick.frame, "state": record.tick.mode });
    if let Some(out) = out {
        save_snapshot(&messages::path_of(&out)?, &record, &handle.setup().plan.formats())?;
    } else {
        for (name, values) in [("slopes", record.slopes), ("flux", record.flux), ("command", record.sent)] {
            answer[name] = values.into();
        }
    }
    Ok(Json(answer).into_response())
}

fn stage(handle: &Arc<LoopHandle>, body: &[u8], _: &dyn Fn() -> bool) -> Result<Response> {
    Ok(Json(handle.attach(&parse(body)?)?).into_response())
}

fn light(handle: &Arc<LoopHandle>, body: &[u8], _: &dyn Fn() -> bool) -> Result<Response> {
    let LightBody { light } = parse(body)?;
    Ok(Json(json!({ "before": handle.set_light(light)? })).into_response())
}

/// Takes a step of the calibration through the loop, with the light as it is.
fn calibrate(handle: &Arc<LoopHandle>, body: &[u8], _: &dyn Fn() -> bool) -> Result<Response> {
    let (CalibrateBody { step }, drivers) = (parse(body)?, Drivers::new());
    let running = Loop::of_another_process(handle.clone(), || Ok(true));
    let report =
        Calibrator::open(handle.rig()?, None, &drivers, &Unattended)?.through(&running)?.run(step)?;
    let mut answer = report.step_json();
    answer.extend(report.folder_json());
    Ok(Json(answer).into_response())
}
