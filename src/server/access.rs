//! Decides which requests are served. The API moves real hardware, so a web page that the operator happens to
//! have open must get nothing from it, whether it posts or opens a socket across origins, or rebinds a DNS
//! name to this host.

use std::net::IpAddr;

use axum::extract::Request;
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use sha2::{Digest, Sha256};

use super::console::is_asset;

pub struct Policy {
    pub token: String,
    /// Whether the server listens on loopback only.
    pub loopback: bool,
    pub read_only: bool,
}

/// The reason that a request is admitted.
#[derive(Clone, Copy)]
pub enum Admission {
    /// The request is for one of the console's own files, which need no token.
    Public,
    /// The request carries this run's token.
    Token,
}

impl Policy {
    pub fn admit(&self, request: &Request) -> Result<Admission, (StatusCode, &'static str)> {
        let text = |name| request.headers().get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // Any port is accepted, since a tunnel changes the port.
        let is_ours = |authority: Authority| match authority.host().trim_matches(['[', ']']).parse::<IpAddr>()
        {
            Ok(address) => address.is_loopback() || !self.loopback,
            Err(_) => authority.host().eq_ignore_ascii_case("localhost"),
        };
        if !host.parse().is_ok_and(is_ours) {
            return Err((
                StatusCode::FORBIDDEN,
                "the Host must be localhost, or this server's numeric address",
            ));
        }
        if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
            return Err((StatusCode::FORBIDDEN, "requests from other origins are refused"));
        }
        if is_asset(request.uri().path()) {
            return Ok(Admission::Public);
        }
        // The only header that a browser lets a page set on a WebSocket is its list of protocols, so the
        // console sends the token there.
        let protocols = text(header::SEC_WEBSOCKET_PROTOCOL).unwrap_or_default().split(',');
        let offered = protocols.filter_map(|protocol| protocol.trim().strip_prefix("token."));
        let bearer = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        let token = bearer.into_iter().chain(offered).next();
        // Digests are compared, so the time taken says nothing of the token.
        if token.map(Sha256::digest) != Some(Sha256::digest(&self.token)) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "send this run's token, as `Authorization: Bearer TOKEN`",
            ));
        }
        if self.read_only && !request.method().is_safe() {
            return Err((StatusCode::FORBIDDEN, "this loop is being measured, and can only be watched"));
        }
        Ok(Admission::Token)
    }
}
