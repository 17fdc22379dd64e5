//! A running loop.

use super::{Result, request};
use crate::cli::ctl::{Request, check_recording};
use crate::server::Client;

pub struct Loop(Client);

impl Loop {
    pub fn find(pid: Option<u32>) -> Result<Self> {
        Client::find(pid).map(Self)
    }

    /// Its process, URL and token.
    pub fn address(&self) -> (u32, &str, &str) {
        self.0.address()
    }

    /// Does what `strehl ctl --json WORDS` does, and returns what that prints.
    pub fn ask(&self, words: &[String]) -> Result<String> {
        let request = request(words)?;
        let answer = request.message()?.send(&self.0)?;
        if !matches!(request, Request::Status) {
            check_recording(&answer)?;
        }
        Ok(answer.to_string())
    }
}
