//! The form in which the API sends an error.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind};

#[derive(Serialize, Deserialize)]
struct RefusalBody {
    error: String,
    help: Option<String>,
    /// A loop of another version may give no kind, or one that this version does not know.
    #[serde(default)]
    kind: serde_json::Value,
}

pub fn refusal(status: StatusCode, Error { kind, message, help }: Error) -> Response {
    (status, Json(RefusalBody { error: message, help, kind: serde_json::json!(kind) })).into_response()
}

/// Reads the error from the body of a refusal. Returns `None` if the body has another form.
pub fn read_refusal(body: &[u8]) -> Option<Error> {
    let RefusalBody { error, help, kind } = serde_json::from_slice(body).ok()?;
    Some(Error { kind: serde_json::from_value(kind).unwrap_or(ErrorKind::Input), message: error, help })
}
