//! Who may ask. The API moves real hardware, so a web page that the operator happens to have open
//! must get nothing from it: neither by posting across origins, nor by rebinding a name to this host.

use std::net::IpAddr;

use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, header};
use sha2::{Digest, Sha256};

pub struct Policy {
    pub token: String,
    /// The server listens on loopback only.
    pub loopback: bool,
}

impl Policy {
    pub fn admit(&self, headers: &HeaderMap) -> Result<(), (StatusCode, &'static str)> {
        let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
        let host = text(header::HOST).unwrap_or_default();
        // Any port will do, since a tunnel changes it.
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
        // Digests are compared, so the time taken says nothing of the token.
        let token = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
        if token.map(Sha256::digest) != Some(Sha256::digest(&self.token)) {
            return Err((
                StatusCode::UNAUTHORIZED,
                "send this run's token, as `Authorization: Bearer TOKEN`",
            ));
        }
        Ok(())
    }
}
