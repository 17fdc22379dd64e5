//! A mirror, with all that it takes to park it: its commands, its limits and its pace.
//!
//! A [`Guard`](super::Guard) owns each guarded mirror. Only when the process is crashing does anything else take
//! it. Real-time contract: nothing here allocates, but for what the driver does.

use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{DeviceError, Mirror, clock};

use super::commands::Commands;
use super::easing::Easing;
use super::shape::ramp;
use crate::engine::cpu::Simd;
use crate::engine::limit::{clamp, reach};
use crate::pipeline::{Limits, flush};

/// Parking gives up on a real mirror that has taken no command for this long.
const PARKING_PATIENCE: Duration = Duration::from_secs(3);
/// The pause between two tries of a mirror that refuses.
const RETRY: Duration = Duration::from_millis(2);
/// However slow the loop is, the steps that no frame paces come at least this often.
const LONGEST_STEP: Duration = Duration::from_millis(20);

/// Why a mirror did not reach its safe shape.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unparked {
    Refused,
    Stuck,
}

pub struct GuardedMirror {
    mirror: Box<dyn Mirror>,
    is_real: bool,
    pub commands: Commands,
    /// The command that the mirror has just refused, or nothing if it took the last one. A real mirror may
    /// have applied it all the same, so sending it again is safe.
    refused: Vec<f32>,
    pub limits: Arc<Limits>,
    pub easing: Easing,
    /// The time between two commands that no frame paces.
    step_ns: u64,
    /// When the mirror was last handed a command, and when it had taken it.
    pub send_ns: [u64; 2],
    /// Whether anything has been sent since the mirror was opened or last parked.
    engaged: bool,
    /// The first error that the mirror has given since this field was last emptied.
    pub refusal: Option<DeviceError>,
}

fn step_ns(period: Duration) -> u64 {
    period.min(LONGEST_STEP).as_nanos() as u64
}

impl GuardedMirror {
    pub fn set_period(&mut self, period: Duration) {
        self.step_ns = step_ns(period);
    }

    pub fn new(mirror: Box<dyn Mirror>, commands: Commands, limits: Arc<Limits>, period: Duration) -> Self {
        Self {
            is_real: !mirror.device().simulated,
            mirror,
            commands,
            refused: Vec::with_capacity(limits.flat.len()),
            easing: Easing::new(Simd::best(), limits.flat.len()),
            limits,
            step_ns: step_ns(period),
            send_ns: [0; 2],
            engaged: false,
            refusal: None,
        }
    }

    /// Sends the next command, which must already be within the limits. Returns false if the mirror refused
    /// it.
    pub fn hand_over(&mut self) -> bool {
        self.engaged = true;
        let outcome = self.remove_doubt().and_then(|()| self.send_next());
        self.send_ns[1] = clock::now_ns();
        let Err(refusal) = outcome else { return true };
        self.refusal.get_or_insert(refusal);
        self.easing.forget_bound();
        false
    }

    fn send_next(&mut self) -> Result<(), DeviceError> {
        self.commands.begin_send();
        self.send_ns[0] = clock::now_ns();
        let outcome = self.mirror.send(self.commands.both().1);
        self.refused.clear();
        match outcome {
            Ok(()) => self.commands.end_send(),
            Err(_) => self.refused.extend_from_slice(self.commands.both().1),
        }
        outcome
    }

    /// Whether the mirror may have taken a command that it was not seen to take. A simulated one never has.
    fn is_in_doubt(&self) -> bool {
        self.is_real && self.commands.is_in_doubt()
    }

    /// A real mirror may have taken a command that it refused, or that a killed process was sending. A
    /// different command could be two steps away from that one, so the mirror is first sent its last known
    /// command again, and given the time of one step to reach it.
    fn remove_doubt(&mut self) -> Result<(), DeviceError> {
        if self.is_in_doubt() && *self.commands.both().1 != self.refused {
            self.send_ns[0] = clock::now_ns();
            self.mirror.send(self.commands.last())?;
            clock::spin_until(self.send_ns[0] + self.step_ns);
        }
        Ok(())
    }

    /// Sends the last command again.
    pub fn hold(&mut self) -> bool {
        let (last, next) = self.commands.both();
        next.copy_from_slice(last);
        self.hand_over()
    }

    /// Takes one step of the ramp to the safe shape if `safe` is true, and otherwise to the flat. From an
    /// allowed shape, every step is allowed. From any other shape, each step comes nearer to being allowed.
    pub fn approach(&mut self, safe: bool) -> bool {
        self.easing.forget_bound();
        let (limits, (last, next)) = (&*self.limits, self.commands.both());
        next.copy_from_slice(last);
        let has_moved = ramp(next, if safe { &limits.safe } else { &limits.flat }, limits.ramp);
        for (next, &last) in next.iter_mut().zip(last) {
            let reach = reach(last, limits.slew);
            *next = flush(clamp(*next, last - reach, last + reach));
        }
        if has_moved {
            self.easing.ease_ramp(limits, last, next);
        }
        self.hand_over()
    }

    /// Tries the step of a parking that is due. Returns how the parking has ended, if it has.
    fn park_step(&mut self, parking: &mut Parking) -> Option<Result<(), Unparked>> {
        // A simulated mirror that refuses never changes its mind.
        let patience_ns = if self.is_real { PARKING_PATIENCE.as_nanos() as u64 } else { 0 };
        let (tried_ns, is_taken) = (clock::now_ns(), self.approach(true));
        parking.due_ns = self.send_ns[0] + self.step_ns;
        let (now, before) = self.commands.both();
        if is_taken && now == before && now != self.limits.safe {
            return Some(Err(Unparked::Stuck));
        } else if is_taken {
            parking.taken_ns = self.send_ns[1];
        } else if tried_ns >= parking.taken_ns + patience_ns {
            return Some(Err(Unparked::Refused));
        } else {
            parking.due_ns = parking.due_ns.max(self.send_ns[1] + RETRY.as_nanos() as u64);
        }
        self.is_at_safe_shape().then_some(Ok(()))
    }

    fn is_at_safe_shape(&mut self) -> bool {
        !self.is_in_doubt() && self.commands.last() == self.limits.safe
    }
}

/// One mirror's way to its safe shape.
#[derive(Clone, Copy)]
struct Parking {
    /// When its next step is due, and when it last took one.
    due_ns: u64,
    taken_ns: u64,
}

/// Ramps mirrors to their safe shapes side by side, and calls `progress` after each try. One that refuses holds up no
/// other, and one that was never sent anything is left alone.
pub fn park_together<const N: usize>(
    mut mirrors: [Option<&mut GuardedMirror>; N],
    mut progress: impl FnMut(),
) -> [Result<(), Unparked>; N] {
    let mut outcomes = [Ok(()); N];
    let mut parkings = mirrors.each_mut().map(|mirror| {
        let mirror = mirror.as_mut().filter(|mirror| mirror.engaged)?;
        mirror.engaged = !mirror.is_at_safe_shape();
        mirror
            .engaged
            .then(|| Parking { due_ns: mirror.send_ns[0] + mirror.step_ns, taken_ns: clock::now_ns() })
    });
    while let Some((due_ns, next)) =
        (0..N).filter_map(|number| Some((parkings[number]?.due_ns, number))).min()
        && let (Some(mirror), Some(parking)) = (&mut mirrors[next], &mut parkings[next])
    {
        clock::wait_until(due_ns);
        let outcome = mirror.park_step(parking);
        progress();
        if let Some(outcome) = outcome {
            outcomes[next] = outcome;
            mirror.engaged = false;
            parkings[next] = None;
        }
    }
    outcomes
}
