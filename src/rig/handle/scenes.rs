//! Renews a correlating sensor's scene, on request or on a timer.
//!
//! None of this is on the loop thread. A new scene is an ordinary change of a key, so a recording replays it bit for bit.

use std::sync::{Arc, Weak};
use std::time::Duration;

use super::{LoopHandle, lock};
use crate::calibrate::Scene;
use crate::error::{About, ErrorKind, Result, ensure};
use crate::rig::edit::{Edit, only_sensor};
use crate::rig::{Answer, Wanted};

/// How often the timer looks at the count of frames.
const POLL: Duration = Duration::from_millis(10);

impl LoopHandle {
    /// Only a user's request may take a scene that is unlike the old one, since that gives up the image's place.
    pub(super) fn renew_scene(&self, is_users: bool) -> Result<Answer> {
        let (mut stager, before) = (lock(&self.stager), self.setup());
        let plan = only_sensor(&before.plan, "renew a scene")?;
        Scene::of(&plan)?;
        let wanted = Wanted { count: Scene::frames_wanted(&plan), frames: true, ..Wanted::default() };
        let capture = self.capture_at(Self::SNAPSHOT, wanted, || self.is_stopping())?;
        let scene = if is_users {
            Scene::take(&plan, &capture.frames, true)
        } else {
            Scene::follow(&plan, &capture.frames)
        }?;
        ensure!(
            kind = Refused,
            is_users || scene.follows_old,
            "the windows no longer show the scene in force, and `strehl ctl scene` takes the one that they do"
        );
        let warning = scene.warning();
        let answer =
            self.carry_out(Edit::renew_scene(scene, &before.config), &before, &mut **stager, is_users)?;
        Ok(Answer { warning, ..answer })
    }

    /// Starts the thread of `sensor.scene_every_s`, which ends by itself after the loop.
    pub(in crate::rig) fn start_renewing_scenes(self: &Arc<Self>) -> Result<()> {
        let handle = Arc::downgrade(self);
        let thread = std::thread::Builder::new().name("strehl-scene".into());
        thread.spawn(move || renew_on_time(&handle)).map(drop).about("cannot start a thread")
    }
}

/// The time is counted in frames, so that it is the simulator's own in lockstep.
fn renew_on_time(handle: &Weak<LoopHandle>) {
    let (mut last_frames, mut has_failed) = (0, false);
    loop {
        std::thread::sleep(POLL);
        let Some(handle) = handle.upgrade().filter(|handle| !handle.is_stopping()) else { return };
        let (setup, frames) = (handle.setup(), lock(&handle.statistics).tally.counts.taken());
        let passed_s = (frames - last_frames) as f64 / setup.config.r#loop.rate_hz;
        if setup.config.sensor_at(0).scene_every_s.is_some_and(|every_s| passed_s >= every_s) {
            let failure = handle.renew_scene(false).err();
            if let Some(error) =
                failure.as_ref().filter(|error| !has_failed && error.kind == ErrorKind::Refused)
            {
                tracing::warn!("the scene was not renewed: {}", error.message);
            }
            (last_frames, has_failed) = (frames, failure.is_some());
        }
    }
}
