//! The modal law's parameters: some modes, and a filter for each. docs/modal.md gives the recurrence.
//!
//! Only the law's term in the newest slopes must be computed before the send. It is folded, with the integrator of
//! `[control]`, into one matrix: [`ModalLaw::newest`].

mod basis;
mod filter;
mod margins;
mod reject;
mod stated;

use std::sync::Arc;

pub use basis::ModalBasis;
pub use filter::{ModeFilter, Section, delay_response};
pub use margins::{Margins, Plant};
pub use stated::StatedArrays;
use strehl_linalg::{Dense, add_product_in_order};

use super::{Law, Matrix, MirrorPlan, Plan};
use crate::config::{Config, ModalConfig, key};
use crate::error::{About, Result, ensure};

pub const MOST_MODES: usize = 4096;
pub const MOST_TAPS: usize = 64;
pub const MOST_SECTIONS: usize = 16;
/// The law remembers the commands of [`MOST_TAPS`] frames, and a delay needs the two around it.
pub const LONGEST_DELAY_FRAMES: f64 = 62.0;

#[derive(Debug)]
pub struct ModalLaw {
    pub basis: Arc<ModalBasis>,
    pub filters: Vec<ModeFilter>,
    /// The loop's delay, if it is known. It always is if a filter needs it.
    pub delay_frames: Option<f64>,
    /// The whole law's coefficient on the newest slopes, as `[actuators, slopes]`.
    pub newest: Arc<Matrix>,
    /// The largest size of any mode's gain.
    pub largest_gain: f32,
}

/// `modal.delay_frames`, or else the measured delay, or else that of a simulated bench's design.
fn delay_frames(config: &Config) -> Option<f64> {
    config.modal.delay_frames.or(config.known_delay_frames())
}

/// How many of the `available` modes the law controls.
fn mode_count(modal: &ModalConfig, available: usize) -> Result<usize> {
    // A table that only rejects vibrations leaves the later modes to the matrix, with the gains that it has for them.
    let only_rejects = ModalConfig { reject: Vec::new(), delay_frames: None, rate_hz: None, ..modal.clone() }
        == ModalConfig::default();
    let last_rejected = modal.reject.iter().flat_map(|line| &line.modes).max().filter(|_| only_rejects);
    let count =
        modal.count.or(last_rejected.map(|last| last.saturating_add(1).min(available))).unwrap_or(available);
    ensure!(count <= available, "modal.count is {count}, but there are only {available} modes");
    Ok(count)
}

impl ModalLaw {
    /// Builds the law that `config` asks for, from the arrays that `plan` has in force.
    pub(super) fn new(plan: &Plan, config: &Config) -> Result<Self> {
        let (rate_hz, made_for_hz) =
            (config.r#loop.rate_hz, config.modal.other_rate_hz(config.r#loop.rate_hz));
        ensure!(
            made_for_hz.is_none(),
            "loop.rate_hz is {rate_hz}, but the modal law's filters are for a modal.rate_hz of {}",
            made_for_hz.unwrap_or_default();
            "set modal.count=0 with the new rate, and then run `strehl calibrate tune --predict`"
        );
        ensure!(
            plan.open_loop.is_none(),
            "a rig can have [modal] or control.interaction, but not both";
            "modal.pseudo_open_loop does the same for each mode"
        );
        let available = ModalBasis::available(plan)?;
        let (count, most) = (mode_count(&config.modal, available)?, plan.most_modes());
        ensure!(
            count <= most,
            "the modal law has {count} modes, and this mirror can have {most}";
            "set modal.count"
        );
        let mut filters = plan.stated_modal.filters(plan.law, count, available)?;
        let delay_frames = delay_frames(config);
        if !config.modal.reject.is_empty() || filters.iter().any(|filter| filter.pseudo_open_loop != 0.0) {
            ensure!(
                delay_frames.is_some(),
                "the modal law needs the loop's delay, and none has been measured";
                "run `strehl calibrate latency`, or set modal.delay_frames"
            );
            let delay_frames = delay_frames.unwrap_or_default();
            ensure!(
                delay_frames <= LONGEST_DELAY_FRAMES,
                "the loop's delay is {delay_frames} frames, and the modal law allows {LONGEST_DELAY_FRAMES}"
            );
            reject::add_all(&mut filters, &config.modal.reject, delay_frames, config.r#loop.rate_hz)?;
        }
        let basis = ModalBasis::of_plan(plan, count)?;
        for (mirror, name) in plan.mirrors.iter().zip(config.mirror_names()) {
            let is_measured = basis
                .from_commands
                .chunks(plan.actuators())
                .any(|row| row[mirror.rows.clone()].iter().any(|&value| value != 0.0));
            ensure!(
                !is_measured || plan.law_of(mirror).leak == plan.law.leak,
                "the modal law's modes lie on a mirror that has a leak of its own";
                "give {} the value of control.leak, and use modal.leak", key::mirror::leak.of_part(name)
            );
        }
        // An engine keeps its filters' memory only while the modes are the very same.
        let unchanged = plan.modal.as_ref().map(|old| old.basis.clone()).filter(|old| **old == basis);
        Self::of(unchanged.unwrap_or_else(|| basis.into()), filters, delay_frames, plan)
    }

    /// Joins filters to their modes, and to the matrix and the gain of `plan`.
    pub fn of(
        basis: Arc<ModalBasis>,
        filters: Vec<ModeFilter>,
        delay_frames: Option<f64>,
        plan: &Plan,
    ) -> Result<Self> {
        // newest = gain * matrix + Mᵀ (diag(first) R - P (gain * matrix)). A replay must get the same bits from this.
        let (slopes, actuators) = (plan.slopes(), plan.actuators());
        let mut newest = Dense::widen(plan.matrix.values(), slopes);
        let gains = plan
            .mirrors
            .iter()
            .flat_map(|mirror| mirror.rows.clone().map(|_| f64::from(plan.law_of(mirror).gain)));
        newest.scale_rows(&gains.collect::<Vec<_>>());
        let mut by_mode = Dense::widen(&basis.from_slopes, slopes);
        by_mode.scale_rows(
            &filters.iter().map(|filter| f64::from(filter.gain) * filter.first()).collect::<Vec<_>>(),
        );
        let mut taken_away = Dense::widen(&basis.from_commands, actuators);
        taken_away.scale_rows(&vec![-1.0; filters.len()]);
        add_product_in_order(&mut by_mode, &taken_away, &newest);
        add_product_in_order(&mut newest, &Dense::widen(&basis.modes, actuators).transposed(), &by_mode);
        let newest =
            Matrix::new(newest.narrow(), slopes, plan.matrix.precision()).about("the modal law's matrix")?;

        let largest_gain = filters.iter().map(|filter| filter.gain.abs()).fold(0.0, f32::max);
        Ok(Self { basis, filters, delay_frames, newest: newest.into(), largest_gain })
    }

    /// Names the modes whose loop is unstable by theory, or magnifies a slow error, if there are any. They are allowed, as
    /// a high gain is.
    pub fn warning(&self, config: &Config) -> Option<String> {
        let own_frames = self.delay_frames?;
        let delay_frames = config.calibration.delay_frames.unwrap_or(own_frames);
        let describe = |words: &str, is_bad: &dyn Fn(&ModeFilter, &Plant) -> bool| {
            let modes = self.filters.iter().enumerate().filter(|(_, filter)| filter.gain != 0.0);
            let bad: Vec<_> = modes
                .filter(|(_, filter)| is_bad(filter, &Plant::assumed_by(filter, delay_frames)))
                .collect();
            Some(format!(
                "the modal law {words} in {} of its modes, from mode {} on",
                bad.len(),
                bad.first()?.0
            ))
        };
        let unstable =
            describe("is unstable by theory", &|filter, plant| !filter.is_stable_with(own_frames, plant));
        let magnifies = describe("magnifies a static error", &|filter, plant| {
            let [left, whole] = filter.rejection(own_frames, plant, 0.0);
            filter.pseudo_open_loop != 0.0 && left.norm() > 1.5 * whole.norm()
        });
        let unstable = unstable.map(|warning| format!("with a delay of {delay_frames:.2} frames, {warning}"));
        unstable.or(magnifies.map(|warning| warning + "; a predictor needs modal.leak = 0"))
    }
}

impl Plan {
    /// The most modes that a modal law for this plan can have.
    pub fn most_modes(&self) -> usize {
        if self.open_loop.is_some() { 0 } else { self.actuators().min(MOST_MODES) }
    }

    /// Reads the arrays of `[modal]`, and builds the law if the rig asks for one. The matrix must be final.
    pub fn load_modal_law(&mut self, config: &Config) -> Result<()> {
        self.revise_modal_law(config, |_| true)
    }

    /// Builds the modal law again. Of its arrays, only those whose keys have `changed` are read again.
    pub(super) fn revise_modal_law(&mut self, config: &Config, changed: impl Fn(&str) -> bool) -> Result<()> {
        self.stated_modal = self.stated_modal.revised(self, config, changed)?;
        self.modal = config.modal.is_on().then(|| ModalLaw::new(self, config)).transpose()?.map(Arc::new);
        Ok(())
    }

    /// The plan whose integrator makes the step before the send. With a modal law, it lacks only a bias.
    pub fn before_the_send(&self) -> Self {
        match &self.modal {
            Some(modal) => {
                let mirrors =
                    self.mirrors.iter().map(|mirror| MirrorPlan { gain: None, ..mirror.clone() }).collect();
                Self {
                    matrix: modal.newest.clone(),
                    law: Law { gain: 1.0, ..self.law },
                    mirrors,
                    ..self.clone()
                }
            }
            None => self.clone(),
        }
    }
}

#[cfg(test)]
mod tests;
