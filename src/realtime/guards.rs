//! The guards of all a loop's mirrors, which take one command: the mirrors' own, end to end.
//!
//! Each guard limits its own part, whatever becomes of the others. Real-time contract: only the constructors and
//! parking allocate.

use std::ops::Range;
use std::time::Duration;

use strehl_hw::{DeviceError, Mirror, clock};

use super::guard::{Admitted, Guard};
use crate::config::{Config, MOST_PARTS, in_part};
use crate::error::Result;
use crate::pipeline::Plan;

/// The time that a mirror's command takes is averaged over about so many.
const TIMES_AVERAGED: f32 = 256.0;

pub struct Guards {
    guards: Vec<Guard>,
    rows: Vec<Range<usize>>,
    /// The mirrors in the order in which they are sent to, each with the mean time that this takes. The quickest goes
    /// first, since the time of each is added to the latency of all that follow.
    order: Vec<(usize, f32)>,
    /// What each guard made of its last command, if its mirror took that.
    admitted: [Option<Admitted>; MOST_PARTS],
    /// How many of each mirror's actuators were at a limit when they were last counted.
    saturated: [u32; MOST_PARTS],
    /// A bit for each mirror that refused its last command.
    refused: u8,
    /// The shapes of several mirrors. That of a lone one stays with its guard.
    sent: Vec<f32>,
    send_ns: [u64; 2],
}

impl From<Guard> for Guards {
    fn from(guard: Guard) -> Self {
        Self::of(vec![guard])
    }
}

impl Guards {
    /// Takes the mirrors of a plan, and learns their shapes. Sends nothing.
    pub fn new(
        mirrors: Vec<Box<dyn Mirror>>,
        config: &Config,
        plan: &Plan,
        period: Duration,
    ) -> Result<Self> {
        let mut guards = Vec::new();
        for ((mirror, own), name) in mirrors.into_iter().zip(plan.mirrors.iter()).zip(config.mirror_names()) {
            let mut guard = in_part("mirrors", name, Guard::new(mirror, own.limits.clone(), period))?;
            guard.part_name = name.map(String::from);
            guards.push(guard);
        }
        Ok(Self::of(guards))
    }

    fn of(guards: Vec<Guard>) -> Self {
        let (mut rows, mut sent) = (Vec::new(), Vec::new());
        for guard in &guards {
            rows.push(sent.len()..sent.len() + guard.sent().len());
            sent.extend_from_slice(guard.sent());
        }
        let order = (0..guards.len()).map(|number| (number, 0.0)).collect();
        Self {
            guards,
            rows,
            order,
            admitted: [None; MOST_PARTS],
            saturated: [0; MOST_PARTS],
            refused: 0,
            sent,
            send_ns: [0; 2],
        }
    }

    /// Has every guard `act` on its rows, in the order of sending. `act` returns whether the mirror took a command, and
    /// this returns whether all did.
    #[inline]
    fn each(&mut self, mut act: impl FnMut(usize, &mut Guard, Range<usize>) -> bool) -> bool {
        if let [only] = &mut self.guards[..] {
            self.refused = u8::from(!act(0, only, self.rows[0].clone()));
            self.send_ns = only.send_ns();
            return self.refused == 0;
        }
        self.refused = 0;
        let mut begun_ns = clock::now_ns();
        for (number, mean_ns) in &mut self.order {
            let guard = &mut self.guards[*number];
            self.refused |= u8::from(!act(*number, guard, self.rows[*number].clone())) << *number;
            let ended_ns = guard.send_ns()[1];
            *mean_ns += (ended_ns.saturating_sub(begun_ns) as f32 - *mean_ns) / TIMES_AVERAGED;
            begun_ns = ended_ns;
        }
        self.send_ns = [self.guards[self.order[0].0].send_ns()[0], begun_ns];
        self.order.sort_unstable_by(|a, b| a.1.total_cmp(&b.1));
        self.copy_shapes();
        self.refused == 0
    }

    fn copy_shapes(&mut self) {
        self.guards
            .iter()
            .zip(&self.rows)
            .for_each(|(guard, rows)| self.sent[rows.clone()].copy_from_slice(guard.sent()));
    }

    /// See [`Guard::send`]. A mirror that refuses keeps no other from its command.
    pub fn send(&mut self, wanted: &[f32], flat: &[f32]) -> Option<Admitted> {
        let mut admitted = [None; MOST_PARTS];
        let is_taken = self.each(|number, guard, rows| {
            admitted[number] = guard.send(&wanted[rows.clone()], &flat[rows]);
            admitted[number].is_some()
        });
        self.admitted = admitted;
        let join = |a: Admitted, b: Admitted| Admitted {
            altered: a.altered | b.altered,
            shortened: a.shortened | b.shortened,
            is_clear: a.is_clear & b.is_clear,
        };
        admitted.into_iter().flatten().reduce(join).filter(|_| is_taken)
    }

    pub fn hold(&mut self) -> bool {
        self.each(|_, guard, _| guard.hold())
    }

    /// See [`Guard::approach`].
    pub fn approach(&mut self, safe: bool) -> bool {
        self.each(|_, guard, _| guard.approach(safe))
    }

    pub fn look_ahead(&mut self) {
        self.guards.iter_mut().for_each(Guard::look_ahead);
    }

    /// Counts the actuators that the command that was just admitted left at a limit, and returns those of all the mirrors.
    pub fn count_saturated(&mut self) -> u32 {
        for ((count, guard), admitted) in self.saturated.iter_mut().zip(&self.guards).zip(self.admitted) {
            *count = admitted.map_or(0, |admitted| guard.saturated(admitted));
        }
        self.saturated.iter().sum()
    }

    /// One mirror's part of the last count.
    pub fn saturated(&self, mirror: usize) -> u32 {
        self.saturated[mirror]
    }

    #[inline]
    pub fn sent(&self) -> &[f32] {
        if let [only] = &self.guards[..] { only.sent() } else { &self.sent }
    }

    /// When the first mirror was handed its command, and when the last had taken its own.
    pub fn send_ns(&self) -> [u64; 2] {
        self.send_ns
    }

    pub fn refused(&self) -> u8 {
        self.refused
    }

    /// Returns the first error that a mirror has given since this was last called.
    pub fn take_refusal(&mut self) -> Option<DeviceError> {
        self.guards.iter_mut().fold(None, |first, guard| first.or(guard.take_refusal()))
    }

    /// Whether the mirrors can take every command that a plan's limits allow.
    pub fn can_keep(&self, plan: &Plan) -> bool {
        self.guards.iter().zip(plan.mirrors.iter()).all(|(guard, mirror)| guard.can_keep(&mirror.limits))
    }

    pub fn set_limits(&mut self, plan: &Plan) {
        self.guards
            .iter_mut()
            .zip(plan.mirrors.iter())
            .for_each(|(guard, mirror)| guard.set_limits(mirror.limits.clone()));
    }

    pub fn set_period(&mut self, period: Duration) {
        self.guards.iter_mut().for_each(|guard| guard.set_period(period));
    }

    /// See [`Guard::follow_arithmetic`].
    pub fn follow_arithmetic(&mut self, version: u32) {
        self.guards.iter_mut().for_each(|guard| guard.follow_arithmetic(version));
    }

    /// See [`Guard::assume`].
    pub fn assume(&mut self, shape: &[f32]) {
        self.guards.iter_mut().zip(&self.rows).for_each(|(guard, rows)| guard.assume(&shape[rows.clone()]));
        self.copy_shapes();
    }

    pub fn is_parked(&self) -> bool {
        self.guards.iter().all(Guard::is_parked)
    }

    pub fn park(&mut self) -> Result<()> {
        let parked = Guard::park_all(&mut self.guards);
        self.copy_shapes();
        parked
    }
}

impl Drop for Guards {
    fn drop(&mut self) {
        // If a driver panics here, each guard still parks its own mirror as it drops.
        if self.guards.len() > 1 {
            _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.park()));
        }
    }
}
