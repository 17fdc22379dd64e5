//! A loop in another process. Python also needs its address, its console and its snapshots.

use std::path::Path;
use std::sync::Arc;

use crate::error::Result;
use crate::rig::{Answer, LoopLink, Request};
use crate::server::Client;

pub struct RemoteLoop(pub(super) Arc<Client>);

impl RemoteLoop {
    pub fn find(pid: Option<u32>) -> Result<Self> {
        Ok(Self(Client::find(pid)?.into()))
    }

    /// The loop's process, URL and token.
    pub fn address(&self) -> (u32, &str, &str) {
        self.0.address()
    }

    pub fn console_link(&self) -> String {
        self.0.link()
    }

    /// What `strehl ctl status --json` prints.
    pub fn status(&self) -> Result<String> {
        Ok(self.0.status_json()?.to_string())
    }

    /// A recording that had stopped early is an error.
    pub fn request(&self, request: &Request) -> Result<Answer> {
        let answer = self.0.request(request)?;
        answer.check_recording().map(|()| answer)
    }

    pub fn snapshot(&self, folder: &Path) -> Result<Answer> {
        self.0.snapshot(folder)
    }

    pub fn stop(&self) -> Result<()> {
        self.0.stop().map(drop)
    }
}
