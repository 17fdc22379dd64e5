//! Makes a place in a running loop for a stage, and reports on it.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tempfile::NamedTempFile;

use super::{LoopHandle, lock};
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::realtime::{
    Mailbox, MailboxLayout, Order, SharedStage, StageEnding, StageLink, StageRules, runtime_folder,
};
use crate::rig::{StageOptions, StageStatus, StageTicket};

/// A longer wait would let a GPU's kernel take the host for dead.
const LONGEST_BUDGET_US: f64 = 500_000.0;
const LONGEST_NAME: usize = 100;

pub(super) struct AttachedStage {
    name: String,
    shared: Arc<SharedStage>,
    file: NamedTempFile,
}

impl AttachedStage {
    /// Whether the loop asks it, or will once it is served. A stage holds a lock on the file for as long as it lives.
    fn is_attached(&self) -> bool {
        let file = self.file.as_file();
        self.shared.mailbox.ending().is_none() && file.try_lock().map(|()| _ = file.unlock()).is_err()
    }

    pub fn status(&self) -> StageStatus {
        let SharedStage { mailbox, answered, late, not_finite } = &*self.shared;
        StageStatus {
            name: self.name.clone(),
            attached: self.is_attached(),
            failed: mailbox.ending() == Some(StageEnding::TooManyMisses),
            answered: answered.load(Relaxed),
            late: late.load(Relaxed),
            not_finite: not_finite.load(Relaxed),
        }
    }
}

impl LoopHandle {
    fn stage_rules(&self, options: &StageOptions) -> Result<StageRules> {
        let timing = &self.setup().config.r#loop;
        let (usual_us, most_us) = match (self.paced, options.after_send) {
            (false, _) => (LONGEST_BUDGET_US, LONGEST_BUDGET_US),
            (true, true) => (0.0, timing.deadline_us.min(LONGEST_BUDGET_US)),
            (true, false) => (
                timing.deadline_us.min(1e6 / timing.rate_hz) / 2.0,
                timing.deadline_us.min(LONGEST_BUDGET_US),
            ),
        };
        let budget_us = options.budget_us.unwrap_or(usual_us.min(most_us));
        ensure!(
            (0.0..=most_us).contains(&budget_us),
            "the stage's budget is {budget_us} µs, but must be from 0 to {most_us}";
            "it cannot be longer than loop.deadline_us"
        );
        ensure!(options.most_misses > 0, "the misses that detach a stage must be 1 at least");
        let budget = Duration::from_secs_f64(budget_us / 1e6);
        Ok(StageRules { is_after_send: options.after_send, budget, most_misses: options.most_misses })
    }

    pub(in crate::rig) fn attach_stage(&self, options: &StageOptions) -> Result<StageTicket> {
        let (_stager, rules, setup) = (lock(&self.stager), self.stage_rules(options)?, self.setup());
        if let Some(other) = lock(&self.statistics).stage.as_ref().filter(|stage| stage.is_attached()) {
            return Err(Error::of(ErrorKind::Busy, format!("the loop already has the stage {}", other.name))
                .help("end that first"));
        }
        let (plan, folder) = (&setup.plan, runtime_folder()?);
        ensure!(
            kind = Refused,
            !options.pixels || plan.formats().len() == 1,
            "a stage can see the pixels only of a rig with one camera"
        );
        let layout = MailboxLayout {
            format: plan.formats()[0],
            has_frame: options.pixels,
            slopes: plan.slopes(),
            actuators: plan.actuators(),
        };
        // Every byte is written before it is mapped, so a full folder is an error now, and not a SIGBUS later.
        let make = || {
            let mut file = tempfile::Builder::new().prefix("stage.").tempfile_in(&folder)?;
            file.write_all(&vec![0; layout.bytes()])?;
            Ok::<_, Error>((Mailbox::map(file.as_file(), &layout)?, file))
        };
        let (mailbox, file) = make().about(folder.display())?;
        let (shared, path) = (Arc::new(SharedStage::new(mailbox)), file.path().into());
        lock(&self.orders).send(Order::Stage(Some(Box::new(StageLink::new(shared.clone(), rules)))))?;
        let name = options.name.chars().filter(|letter| !letter.is_control()).take(LONGEST_NAME).collect();
        lock(&self.statistics).stage = Some(AttachedStage { name, shared, file });
        Ok(StageTicket { version: StageTicket::VERSION, file: path, layout })
    }
}
