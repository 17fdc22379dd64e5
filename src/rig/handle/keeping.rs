//! Saves a running loop's live values, and brings back those that an earlier run did not save.

use std::path::Path;

use super::{LoopHandle, lock};
use crate::config::{Rig, key};
use crate::error::{Error, ErrorKind, Result};
use crate::realtime::Mode;
use crate::rig::edit::Edit;
use crate::rig::saving::{LiveValues, Restoration, restoration};
use crate::rig::{Answer, Request};
use crate::telemetry::Setup;

impl LoopHandle {
    /// The rig as it was stated.
    pub fn rig(&self) -> Result<&Rig> {
        self.rig.as_ref().ok_or_else(|| {
            Error::of(ErrorKind::Refused, "this loop runs only for another command, and keeps nothing")
        })
    }

    fn live_values(&self) -> Result<LiveValues<'_>> {
        let statistics = lock(&self.statistics);
        let mut setup = Setup::clone(&statistics.setup);
        // A gain that is still being ramped in is kept as it will end.
        setup.config.control.gain = statistics.resumer.full_gain.unwrap_or(setup.config.control.gain);
        Ok(LiveValues {
            rig: self.rig()?,
            setup,
            dark: statistics.dark.clone(),
            keys: statistics.unsaved.clone(),
            changed: statistics.changed.clone(),
        })
    }

    pub(super) fn save(&self) -> Result<Answer> {
        let _stager = lock(&self.stager);
        let mut values = self.live_values()?;
        // An `undo` may have taken back what an earlier save kept.
        values.keys.extend(values.changed.keys());
        values.keys.extend(
            values
                .setup
                .config
                .keys()
                .into_iter()
                .map(|key| key.name)
                .filter(|name| values.rig.overrides(name)),
        );
        let (saved, warning) = values.save()?;
        let mut statistics = lock(&self.statistics);
        statistics.unsaved.clear();
        Ok(Answer { warning, saved: Some(saved), ..Answer::of(statistics.latest) })
    }

    pub(super) fn restore(&self, folder: Option<&Path>) -> Result<Answer> {
        let Restoration { settings, keys, outdated } = restoration(self.rig()?, folder)?;
        let (status, sets_flat) = (self.status(), settings.names(key::mirror::flat));
        let request = Request::Set(settings);
        // A closed loop has given the mirror that shape again by now, so the flat must not add to it.
        let answer = if sets_flat && status.state == Mode::Closed && !status.disturbed {
            let (mut stager, before) = (lock(&self.stager), self.setup());
            self.carry_out(Edit::of(&request, &before)?.keeping_shape(), &before, &mut **stager, true)
        } else {
            self.edit(&request)
        }?;
        let left_out = (!outdated.is_empty()).then(|| {
            format!("{} have been calibrated or saved since, and are not restored", outdated.join(", "))
        });
        Ok(Answer { warning: left_out.or(answer.warning.clone()), restored: keys, ..answer })
    }

    /// Keeps the values that were not saved, and says how to get them back. Call it once the loop has ended.
    pub fn set_unsaved_aside(&self) {
        match self.live_values().and_then(|values| values.set_aside()) {
            Ok(None) => {}
            Ok(Some((folder, keys))) => tracing::warn!(
                "the changes to {} were not saved, and are kept in {}; `strehl ctl restore` gives them to the next run",
                keys.join(", "),
                folder.display()
            ),
            Err(error) => tracing::warn!("the unsaved changes cannot be kept: {}", error.message),
        }
    }
}
