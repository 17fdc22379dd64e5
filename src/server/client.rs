//! The client of the control API, which reaches a loop in another process.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use strehl_sim::Light;
use tempfile::NamedTempFile;

use super::refusal::read_refusal;
use super::registry::{self, LoopEntry};
use super::{messages, packet};
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::formats::{ImageWriter, Sample};
use crate::realtime::runtime_folder;
use crate::rig::{
    Answer, Capture, InForce, Loop, LoopLink, Request, StageOptions, StageTicket, Status, Wanted, join_rows,
};

/// How long to wait for the loop. It is long because a large matrix takes a while to read and upload.
const TIMEOUT: Duration = Duration::from_secs(300);

pub struct Client {
    entry: LoopEntry,
    /// The folder for the temporary files that carry arrays to the loop. The default is the runtime folder.
    pub scratch_folder: Option<PathBuf>,
}

impl Loop {
    /// Reaches the one `strehl run` of this user, or the one in process `pid`, through its control API.
    pub fn connect(pid: Option<u32>) -> Result<Self> {
        Ok(Client::find(pid)?.into_loop())
    }
}

impl LoopLink for Client {
    fn request(&self, request: &Request) -> Result<Answer> {
        // The temporary file must exist until the loop has answered.
        let mut scratch = None;
        let save =
            |rows: &[Vec<f32>], subject: &str| Ok(scratch.insert(self.save(rows, subject)?).path().into());
        let (route, body) = messages::encode(request, save)?;
        Ok(serde_json::from_value(self.fetch_json(route, Some(body))?)?)
    }

    fn status(&self) -> Result<Status> {
        Ok(serde_json::from_value(self.status_json()?)?)
    }

    /// A capture has no timeout, because it takes as long as its frames do. The loop reports an error if they
    /// stop coming.
    fn capture(&self, wanted: Wanted) -> Result<Capture> {
        packet::decode(&self.fetch("capture", Some(serde_json::to_value(wanted)?), None)?)
    }

    fn in_force(&self) -> Result<InForce> {
        super::setup::decode(&self.fetch("setup", Some(json!({})), Some(TIMEOUT))?)
    }

    fn attach(&self, options: &StageOptions) -> Result<StageTicket> {
        Ok(serde_json::from_value(self.fetch_json("stage", Some(serde_json::to_value(options)?))?)?)
    }

    fn set_light(&self, light: Light) -> Result<Light> {
        Ok(serde_json::from_value(
            self.fetch_json("light", Some(json!(messages::LightBody { light })))?["before"].take(),
        )?)
    }

    fn ask_to_stop(&self) -> Result<()> {
        self.stop().map(drop)
    }
}

impl Client {
    /// Finds the loop with this process id or, if no id is given, this user's only loop.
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
        entries.pop().map(|entry| Self { entry, scratch_folder: None }).ok_or_else(|| {
            Error::of(ErrorKind::NoLoop, format!("no loop of yours is running{which}"))
                .help("start one with `strehl run`")
        })
    }

    /// Finds the loop that was started from this rig's file, if there is one.
    pub fn of_rig(file: &Path) -> Option<Self> {
        let file = file.canonicalize().ok();
        let mut clients =
            registry::running().ok()?.into_iter().map(|entry| Self { entry, scratch_folder: None });
        clients.find(|client| file.is_some() && client.rig().1 == file)
    }

    /// The loop's process id, URL and token.
    pub fn address(&self) -> (u32, &str, &str) {
        (self.entry.pid, &self.entry.url, &self.entry.token)
    }

    /// The console's address, with the token.
    pub fn link(&self) -> String {
        self.entry.link()
    }

    pub fn into_loop(self) -> Loop {
        let client = Arc::new(self);
        Loop::of_another_process(client.clone(), move || client.is_running())
    }

    /// Returns the status as the loop sent it, including any fields that this version does not know.
    pub fn status_json(&self) -> Result<Value> {
        self.fetch_json("status", None)
    }

    /// Asks the loop to save its next frame in a folder, with the frame's slopes, flux and command.
    pub fn snapshot(&self, folder: &Path) -> Result<Answer> {
        Ok(serde_json::from_value(
            self.fetch_json("snapshot", Some(json!({ "out": messages::name_of(folder)? })))?,
        )?)
    }

    /// Asks the loop to stop, and waits until it has parked its mirror and ended. Returns the loop's answer.
    pub fn stop(&self) -> Result<Value> {
        let answer = self.fetch_json("stop", Some(json!({})))?;
        self.await_end().map(|()| answer)
    }

    /// Sends a POST if there is a body, and otherwise a GET. Parses the answer as JSON.
    fn fetch_json(&self, route: &str, body: Option<Value>) -> Result<Value> {
        Ok(serde_json::from_slice(&self.fetch(route, body, Some(TIMEOUT))?)?)
    }

    /// Writes an array to a temporary FITS file that the loop can read. `subject` names the array in errors.
    fn save(&self, rows: &[Vec<f32>], subject: &str) -> Result<NamedTempFile> {
        let width = rows.first().map_or(0, Vec::len);
        let values = join_rows(rows, width, subject)?;
        let folder = self.scratch_folder.clone().map_or_else(runtime_folder, Ok)?;
        let write = || {
            let file =
                tempfile::Builder::new().prefix("array.").suffix(".partial.fits").tempfile_in(&folder)?;
            let mut writer = ImageWriter::new(file.reopen()?, Sample::F32, &[width])?;
            writer.append(&values)?;
            writer.checkpoint().map(|_| file)
        };
        write().about(folder.display())
    }

    pub fn is_any_running() -> Result<bool> {
        Ok(!registry::running()?.is_empty())
    }

    pub fn pid(&self) -> u32 {
        self.entry.pid
    }

    /// Returns the rig's name as the loop's command line gave it, and the rig's file if it has one.
    pub fn rig(&self) -> (&str, Option<PathBuf>) {
        let file = Path::new(&format!("/proc/{}/cwd", self.entry.pid)).join(&self.entry.rig);
        (&self.entry.rig, file.canonicalize().ok().filter(|file| file.is_file()))
    }

    fn fetch(&self, route: &str, body: Option<Value>, timeout: Option<Duration>) -> Result<Vec<u8>> {
        let LoopEntry { url, token, pid, .. } = &self.entry;
        // A proxy from the environment must never see the token.
        let config =
            ureq::Agent::config_builder().proxy(None).http_status_as_error(false).timeout_global(timeout);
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
        let no_answer = |cause| {
            // A loop that is slow to answer may still be driving its mirror.
            let kind =
                if matches!(cause, ureq::Error::Timeout(_)) { ErrorKind::Io } else { ErrorKind::NoLoop };
            Error::of(kind, format!("the loop (process {pid}) does not answer: {cause}"))
        };
        let mut response = response.map_err(no_answer)?;
        let bytes = response.body_mut().with_config().limit(u64::MAX).read_to_vec().map_err(no_answer)?;
        if response.status().is_success() {
            return Ok(bytes);
        }
        Err(read_refusal(&bytes).unwrap_or_else(|| Error::new(response.status())))
    }

    fn is_running(&self) -> Result<bool> {
        Ok(registry::running()?.iter().any(|entry| entry.pid == self.entry.pid))
    }

    fn await_end(&self) -> Result<()> {
        let (start, pid) = (Instant::now(), self.entry.pid);
        while self.is_running()? {
            ensure!(kind = Busy, start.elapsed() < TIMEOUT, "the loop (process {pid}) has not ended");
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(())
    }
}
