//! The other end of the API, for `strehl ctl`.

use std::time::Duration;

use serde_json::Value;

use super::packet;
use super::registry::{self, Entry};
use crate::error::{Error, Result};
use crate::rig::{Capture, Wanted};

/// A large matrix takes a while to read and upload.
const PATIENCE: Duration = Duration::from_secs(300);

pub struct Client(Entry);

impl Client {
    /// This user's one loop, or the one with this process id.
    pub fn find(pid: Option<u32>) -> Result<Self> {
        let mut entries = registry::running()?;
        entries.retain(|entry| pid.is_none_or(|pid| pid == entry.pid));
        if entries.len() > 1 {
            let names: Vec<_> =
                entries.iter().map(|entry| format!("{} ({})", entry.pid, entry.rig)).collect();
            return Err(Error::new(format!("several loops are running: {}", names.join(", ")))
                .help("choose one with --pid"));
        }
        let which = pid.map_or(String::new(), |pid| format!(" as process {pid}"));
        entries.pop().map(Self).ok_or_else(|| {
            Error::new(format!("no loop of yours is running{which}")).help("start one with `strehl run`")
        })
    }

    /// The loop's process, URL and token.
    pub fn address(&self) -> (u32, &str, &str) {
        (self.0.pid, &self.0.url, &self.0.token)
    }

    /// The console's address, with the token.
    pub fn link(&self) -> String {
        self.0.link()
    }

    /// A POST if there is a body, or else a GET.
    pub fn ask(&self, route: &str, body: Option<Value>) -> Result<Value> {
        Ok(serde_json::from_slice(&self.fetch(route, body, Some(PATIENCE))?)?)
    }

    /// The next frames that the loop measures. It takes as long as they do: the loop says if they stop coming.
    pub fn capture(&self, wanted: Wanted) -> Result<Capture> {
        packet::decode(&self.fetch("capture", Some(serde_json::to_value(wanted)?), None)?)
    }

    /// The rig, the sizes and the matrix that the loop has now.
    pub fn running(&self) -> Result<super::Running> {
        super::setup::decode(&self.fetch("setup", Some(serde_json::json!({})), Some(PATIENCE))?)
    }

    pub fn is_any_running() -> Result<bool> {
        Ok(!registry::running()?.is_empty())
    }

    pub fn pid(&self) -> u32 {
        self.0.pid
    }

    /// The rig as the loop's command line named it, and its file if it has one.
    pub fn rig(&self) -> (&str, Option<std::path::PathBuf>) {
        let file = std::path::Path::new(&format!("/proc/{}/cwd", self.0.pid)).join(&self.0.rig);
        (&self.0.rig, file.canonicalize().ok().filter(|file| file.is_file()))
    }

    fn fetch(&self, route: &str, body: Option<Value>, patience: Option<Duration>) -> Result<Vec<u8>> {
        let Entry { url, token, pid, .. } = &self.0;
        // A proxy from the environment must never see the token.
        let config =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(patience);
        let (agent, url, bearer) =
            (config.build().new_agent(), format!("{url}/v1/{route}"), format!("Bearer {token}"));
        let response = match body {
            Some(body) => agent
                .post(url)
                .header("Authorization", bearer)
                .content_type("application/json")
                .send(body.to_string()),
            None => agent.get(url).header("Authorization", bearer).call(),
        };
        let silent = |cause| Error::new(format!("the loop (process {pid}) does not answer: {cause}"));
        let mut response = response.map_err(silent)?;
        let bytes = response.body_mut().with_config().limit(u64::MAX).read_to_vec().map_err(silent)?;
        if response.status().is_success() {
            return Ok(bytes);
        }
        let refusal: Value = serde_json::from_slice(&bytes)?;
        let text = |key: &str| refusal[key].as_str().map(String::from);
        Err(Error { message: text("error").unwrap_or(response.status().to_string()), help: text("help") })
    }

    /// Waits until the loop has parked its mirror and gone.
    pub fn await_end(&self) -> Result<()> {
        let limit = std::time::Instant::now() + PATIENCE;
        while registry::running()?.iter().any(|entry| entry.pid == self.0.pid) {
            crate::error::ensure!(
                std::time::Instant::now() < limit,
                "the loop (process {}) has not ended",
                self.0.pid
            );
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}
