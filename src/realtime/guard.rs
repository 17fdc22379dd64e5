//! The only holder of a mirror. Whatever it is handed, what it sends is finite and within the limits.
//!
//! It trusts no engine: it limits each command again, into memory of its own. It needs nothing but
//! host memory to park, and it parks when it is dropped, on a panic too.

use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use strehl_hw::{Device, DeviceError, Mirror};

use super::claim::{claim, saved_path};
use super::clamping::{Clamped, count_saturated, limit_each};
use super::commands::{Certainty, Commands};
use super::crash;
use super::guarded_mirror::{GuardedMirror, Unparked, park_together};
use crate::config::{MOST_PARTS, key};
use crate::engine::cpu::Simd;

use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::lock::lock;
use crate::machine_lock::MachineLock;
use crate::pipeline::{Limits, UNLIMITED, flush};

/// What the guard made of a command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Admitted {
    /// Whether the command that was sent differs from the one that was handed in.
    pub altered: bool,
    /// Whether the neighbour or the stroke limit cut some actuators' steps short.
    pub shortened: bool,
    /// Whether no actuator can be at its range or its slew limit, so that there are none to count.
    pub(super) is_clear: bool,
}

pub struct Guard {
    /// Nothing else takes this lock, unless the process is crashing. It drops before the claim.
    guarded: Arc<Mutex<GuardedMirror>>,
    claim: Option<MachineLock>,
    /// What the rig calls the mirror, if it names its mirrors.
    pub(super) part_name: Option<String>,
    /// The range of commands that the mirror itself can take.
    range: RangeInclusive<f32>,
    simd: Simd,
    /// The mirror's shape, and when it was sent. Both are copied from `guarded` after each send.
    sent: Vec<f32>,
    send_ns: [u64; 2],
}

impl Guard {
    /// Takes the mirror and learns its shape. Sends nothing.
    pub fn new(mut mirror: Box<dyn Mirror>, limits: Arc<Limits>, period: Duration) -> Result<Self> {
        let (device, actuators) = (mirror.device(), limits.flat.len());
        ensure!(
            mirror.actuators() == actuators,
            "the mirror has {} actuators, but the rig has {actuators}",
            mirror.actuators()
        );
        if !device.simulated {
            Self::require_explicit(&limits)?;
        }
        let claim = (!device.simulated).then(|| claim(&device.name)).transpose()?;
        let range = mirror.range().unwrap_or(f32::NEG_INFINITY..=f32::INFINITY);
        if let Some((key, bound)) = bound_out_of_range(&range, &limits) {
            let (name, low, high) = (&device.name, range.start(), range.end());
            return Err(Error::new(format!(
                "{key} reaches {bound}, but {name} takes commands from {low} to {high}"
            )));
        }
        let saved_file = (!device.simulated).then(|| saved_path(&device.name, actuators)).transpose()?;
        let (sent, certainty) = present_shape(&mut *mirror, &limits, saved_file.as_deref())?;
        let commands = if let Some(path) = saved_file {
            Commands::in_file(&path, &sent, certainty, limits.coding).about(path.display()).map_err(
                |error| {
                    error
                        .help("the mirror's last command is kept there; make room, or set STREHL_RUNTIME_DIR")
                },
            )?
        } else {
            Commands::in_memory(&sent)?
        };
        let guarded = Arc::new(Mutex::new(GuardedMirror::new(mirror, commands, limits, period)));
        if !device.simulated {
            crash::protect(&guarded);
        }
        Ok(Self { guarded, claim, part_name: None, range, simd: Simd::best(), sent, send_ns: [0; 2] })
    }

    /// Refuses limits that leave the range or the slew unset, since a real mirror is never driven on
    /// defaults.
    pub fn require_explicit(limits: &Limits) -> Result<()> {
        ensure!(
            limits.min.iter().chain(&limits.max).chain([&limits.slew]).all(|bound| bound.abs() < UNLIMITED),
            "a real mirror needs explicit limits";
            "set mirror.min, mirror.max and mirror.slew from its data sheet"
        );
        Ok(())
    }

    /// Refuses a mirror that another loop holds.
    pub fn require_unclaimed(mirror: &Device) -> Result<()> {
        claim(&mirror.name).map(drop)
    }

    /// Whether the mirror can take every command that these limits allow.
    pub fn can_keep(&self, limits: &Limits) -> bool {
        bound_out_of_range(&self.range, limits).is_none()
    }

    pub fn is_real(&self) -> bool {
        self.claim.is_some()
    }

    pub fn sent(&self) -> &[f32] {
        &self.sent
    }

    pub fn send_ns(&self) -> [u64; 2] {
        self.send_ns
    }

    /// Returns the first error that the mirror has given since this was last called.
    pub fn take_refusal(&mut self) -> Option<DeviceError> {
        lock(&self.guarded).refusal.take()
    }

    pub fn set_limits(&mut self, limits: Arc<Limits>) {
        let mut guarded = lock(&self.guarded);
        guarded.limits = limits;
        guarded.easing.forget_bound();
    }

    /// Sets the pace at which the mirror is parked without frames.
    pub fn set_period(&mut self, period: Duration) {
        lock(&self.guarded).set_period(period);
    }

    /// Applies the limits as this version of the arithmetic did, which the replay of an older recording
    /// needs.
    pub fn follow_arithmetic(&mut self, version: u32) {
        lock(&self.guarded).easing.arithmetic = version;
    }

    /// Assumes that a simulated mirror is in `shape`, as a replay must after a gap.
    pub fn assume(&mut self, shape: &[f32]) {
        assert!(!self.is_real(), "a real mirror's shape is never assumed");
        self.operate(|guarded| {
            guarded.commands.both().1.copy_from_slice(shape);
            guarded.commands.end_send();
            guarded.easing.forget_bound();
        });
    }

    /// Calls `work` with the guarded mirror, and then updates the copies of what was sent.
    fn operate<T>(&mut self, work: impl FnOnce(&mut GuardedMirror) -> T) -> T {
        let mut guarded = lock(&self.guarded);
        let outcome = work(&mut guarded);
        self.sent.copy_from_slice(guarded.commands.last());
        self.send_ns = guarded.send_ns;
        outcome
    }

    /// Limits `wanted` and sends it. Dead and slaved actuators are placed relative to `flat`. Returns `None`
    /// if the mirror refused the command.
    pub fn send(&mut self, wanted: &[f32], flat: &[f32]) -> Option<Admitted> {
        let simd = self.simd;
        self.operate(|guarded| {
            let (limits, (last, next)) = (&*guarded.limits, guarded.commands.both());
            let clamped @ Clamped { altered, is_clear, .. } =
                limit_each(simd, next, wanted, last, flat, limits);
            let shortened = guarded.easing.ease_step(limits, last, next, clamped);
            guarded.hand_over().then_some(Admitted { altered: altered || shortened, shortened, is_clear })
        })
    }

    /// Does, after a send, what spares the next one some work.
    pub fn look_ahead(&mut self) {
        let guarded = &mut *lock(&self.guarded);
        guarded.easing.renew_bound(&guarded.limits, guarded.commands.last());
    }

    /// Sends the last command again. Returns false if the mirror refused it.
    pub fn hold(&mut self) -> bool {
        self.operate(|guarded| guarded.hold())
    }

    /// Takes one step of the ramp to the safe shape if `safe` is true, and otherwise to the flat. Returns
    /// false if the mirror refused the command.
    pub fn approach(&mut self, safe: bool) -> bool {
        self.operate(|guarded| guarded.approach(safe))
    }

    /// How many actuators the command that was just admitted left at a limit.
    pub fn saturated(&self, admitted: Admitted) -> u32 {
        if admitted.is_clear && !admitted.shortened {
            return 0;
        }
        let guarded = &mut *lock(&self.guarded);
        let (sent, before) = guarded.commands.both();
        let count = self.simd.run(
            #[inline(always)]
            || {
                let eased = if admitted.shortened { guarded.easing.count_eased(sent) } else { 0 };
                eased + count_saturated(sent, before, &guarded.limits)
            },
        );
        count.min(sent.len() as u32)
    }

    pub fn is_parked(&self) -> bool {
        self.sent == lock(&self.guarded).limits.safe
    }

    /// Ramps to the safe shape, by one step in each period. A mirror that was never sent anything is left
    /// alone.
    pub fn park(&mut self) -> Result<()> {
        Self::park_all(std::slice::from_mut(self))
    }

    /// Parks several mirrors side by side. The error is that of the first which did not get there.
    pub fn park_all(guards: &mut [Self]) -> Result<()> {
        let outcomes = {
            let mut locked: [_; MOST_PARTS] =
                std::array::from_fn(|number| guards.get(number).map(|guard| lock(&guard.guarded)));
            park_together(locked.each_mut().map(|locked| locked.as_deref_mut()), crash::note_progress)
        };
        let mut result = Ok(());
        for (guard, outcome) in guards.iter_mut().zip(outcomes) {
            let cause = guard.operate(|guarded| match (outcome, &guarded.refusal) {
                (Ok(()), _) => None,
                (Err(Unparked::Refused), Some(refusal)) => Some(refusal.to_string()),
                (Err(_), _) => Some("mirror.ramp is too small to move it".into()),
            });
            let mirror =
                guard.part_name.as_ref().map_or("the mirror".into(), |name| format!("the mirror {name}"));
            result = result.and(cause.map_or(Ok(()), |cause| {
                Err(Error::of(ErrorKind::Device, format!("{mirror} could not be parked: {cause}")))
            }));
        }
        result
    }
}

/// Learns a mirror's shape from its read-back or, failing that, from the last command that was saved for it.
/// A simulated mirror has no `saved_file`.
fn present_shape(
    mirror: &mut dyn Mirror,
    limits: &Limits,
    saved_file: Option<&Path>,
) -> Result<(Vec<f32>, Certainty)> {
    let (name, actuators) = (mirror.device().name, limits.flat.len());
    let mut read = vec![0.0; actuators];
    let (shape, certainty) = if mirror.read_back(&mut read).about(&name)? {
        (read, Certainty::Known)
    } else if saved_file.is_none() {
        (limits.flat.clone(), Certainty::Known)
    } else if let Some(path) = saved_file
        && let Some(saved) = Commands::left_in(path, actuators)
    {
        ensure!(
            saved.coding.is_none_or(|coding| coding == limits.coding) || saved.shape.iter().all(|&value| value == 0.0),
            "{name} was left in a shape that was sent with another mirror.square_root, mirror.channel_map or \
             mirror.scale, so the first command would make it jump";
            "run it once with the old keys and mirror.safe = 0; or, if it has been switched off since, delete {}",
            path.display()
        );
        (saved.shape, saved.certainty)
    } else {
        let fresh = mirror.at_power_on().map(|value| vec![value; actuators]);
        tracing::warn!(
            "{name} cannot tell its shape, and none is saved: it is taken to be {}",
            if fresh.is_some() { "as it was switched on" } else { "at the safe shape" }
        );
        (fresh.unwrap_or_else(|| limits.safe.clone()), Certainty::Guessed)
    };
    ensure!(shape.iter().all(|value| value.abs() < UNLIMITED), "the present shape of {name} is not finite");
    Ok((shape.into_iter().map(flush).collect(), certainty))
}

/// Finds a bound of the rig that lies outside the mirror's own range, and returns it with its key.
fn bound_out_of_range(range: &RangeInclusive<f32>, limits: &Limits) -> Option<(&'static str, f32)> {
    let outside =
        |key, bounds: &[f32]| bounds.iter().find(|bound| !range.contains(bound)).map(|&bound| (key, bound));
    outside(key::mirror::min.name, &limits.min).or_else(|| outside(key::mirror::max.name, &limits.max))
}

impl Drop for Guard {
    fn drop(&mut self) {
        // A driver that has panicked once may do so again, and a second panic would abort the process before
        // the GPU's kernel is stopped.
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.park()));
    }
}
