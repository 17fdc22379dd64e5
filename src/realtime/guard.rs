//! The only holder of a mirror. Whatever it is handed, what it sends is finite and within the limits.
//!
//! It trusts no engine: it limits each command again, into memory of its own. It needs nothing but
//! host memory to park, and it parks when it is dropped, on a panic too.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use strehl_hw::{Device, DeviceError, Mirror, clock};

use super::claim::Claim;
use super::shape::ramp;
use crate::engine::cpu::Simd;
use crate::engine::limit::{clamp, is_saturated, limit, reach};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::{Limits, UNLIMITED, flush};

/// Parking gives up on a mirror that refuses this many commands in a row.
const PARKING_TRIES: u32 = 20;

/// What the guard made of a command.
#[derive(Clone, Copy, Debug, Default)]
pub struct Admitted {
    /// It differs from the one handed in.
    pub altered: bool,
    /// The neighbour or stroke limit cut the step short.
    pub shortened: bool,
}

pub struct Guard {
    mirror: Box<dyn Mirror>,
    /// What the mirror itself can take.
    range: RangeInclusive<f32>,
    limits: Arc<Limits>,
    claim: Option<Claim>,
    period: Duration,
    simd: Simd,
    /// The mirror's shape.
    sent: Vec<f32>,
    /// The next command or, after a send, the one before.
    other: Vec<f32>,
    slaved: Vec<f32>,
    /// When the mirror was last handed a command, and when it had taken it.
    send_ns: [u64; 2],
    /// Whether anything has been sent since the guard was made or last parked.
    engaged: bool,
    refusal: Option<DeviceError>,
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
        let mut claim = None;
        if !device.simulated {
            Self::require_explicit(&limits)?;
            claim = Some(Claim::take(&device.name, actuators)?);
        }
        let range = mirror.range().unwrap_or(f32::NEG_INFINITY..=f32::INFINITY);
        if let Some((key, bound)) = beyond(&range, &limits) {
            let (name, low, high) = (&device.name, range.start(), range.end());
            return Err(Error::new(format!(
                "{key} reaches {bound}, but {name} takes commands from {low} to {high}"
            )));
        }
        let mut sent = vec![0.0; actuators];
        if !mirror.read_back(&mut sent).about(&device.name)? {
            let saved = claim.as_ref().map(Claim::saved);
            let fresh = mirror.at_power_on().map(|value| vec![value; actuators]);
            if saved == Some(None) {
                tracing::warn!(
                    "{} cannot tell its shape, and none is saved: it is taken to be {}",
                    device.name,
                    if fresh.is_some() { "as it was switched on" } else { "at the safe shape" }
                );
            }
            let unknown = fresh.as_ref().unwrap_or(&limits.safe);
            sent.copy_from_slice(saved.map_or(&limits.flat, |saved| saved.unwrap_or(unknown)));
        }
        ensure!(
            sent.iter().all(|value| value.abs() < UNLIMITED),
            "the present shape of {} is not finite",
            device.name
        );
        sent.iter_mut().for_each(|value| *value = flush(*value));
        let (other, slaved, simd) = (sent.clone(), sent.clone(), Simd::best());
        Ok(Self {
            mirror,
            range,
            limits,
            claim,
            period,
            simd,
            sent,
            other,
            slaved,
            send_ns: [0; 2],
            engaged: false,
            refusal: None,
        })
    }

    /// A real mirror is never driven on default limits.
    pub fn require_explicit(limits: &Limits) -> Result<()> {
        ensure!(
            limits.min.iter().chain(&limits.max).chain([&limits.slew]).all(|bound| bound.abs() < UNLIMITED),
            "a real mirror needs explicit limits"; "set mirror.min, mirror.max and mirror.slew from its data sheet"
        );
        Ok(())
    }

    /// Refuses a mirror that another loop holds.
    pub fn require_unclaimed(mirror: &Device) -> Result<()> {
        Claim::lock(&mirror.name).map(drop)
    }

    /// Whether the mirror can take every command that these limits allow.
    pub fn can_keep(&self, limits: &Limits) -> bool {
        beyond(&self.range, limits).is_none()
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

    /// Why the mirror first refused a command, since this was last asked.
    pub fn take_refusal(&mut self) -> Option<DeviceError> {
        self.refusal.take()
    }

    pub fn set_limits(&mut self, limits: Arc<Limits>) {
        self.limits = limits;
    }

    /// Takes a simulated mirror to be in `shape`, as a replay must after a gap.
    pub fn assume(&mut self, shape: &[f32]) {
        assert!(!self.is_real(), "a real mirror's shape is never assumed");
        self.sent.copy_from_slice(shape);
    }

    /// Limits `wanted` and sends it. Dead and slaved actuators are placed from `flat`. `None` if the
    /// mirror refused.
    pub fn send(&mut self, wanted: &[f32], flat: &[f32]) -> Option<Admitted> {
        let limits = &*self.limits;
        let mut source = wanted;
        if limits.followers().next().is_some() {
            self.slaved.copy_from_slice(wanted);
            limits.enslave(&mut self.slaved, flat);
            source = &self.slaved;
        }
        let (next, last) = (&mut self.other[..], &self.sent[..]);
        let altered = self.simd.run(
            #[inline(always)]
            || limit_each(next, source, last, limits),
        );
        let altered = altered || limits.followers().next().is_some() && next != wanted;
        let shortened = !limits.allows_as_a_whole(next);
        if shortened {
            self.shorten();
        }
        self.hand_over().then_some(Admitted { altered: altered || shortened, shortened })
    }

    /// Cuts the step short, by one factor. Rounding can leave it just over a limit, so it is checked.
    fn shorten(&mut self) {
        let mut fraction = self.limits.fraction_allowed(&self.sent, &self.other).clamp(0.0, 1.0) as f32;
        for margin in [1.0, 0.9999, 0.99, 0.0] {
            fraction *= margin;
            for (next, &last) in self.other.iter_mut().zip(&self.sent) {
                *next = flush(clamp(last + fraction * (*next - last), last.min(*next), last.max(*next)));
            }
            if self.limits.allows_as_a_whole(&self.other) {
                return;
            }
            fraction = 1.0;
        }
    }

    /// Sends the last command again.
    pub fn hold(&mut self) -> bool {
        self.other.copy_from_slice(&self.sent);
        self.hand_over()
    }

    /// Takes one step of the straight way to the safe shape, or else to the flat. From an allowed shape
    /// every step is allowed; from any other, each is nearer to being so.
    pub fn approach(&mut self, safe: bool) -> bool {
        let limits = &*self.limits;
        self.other.copy_from_slice(&self.sent);
        ramp(&mut self.other, if safe { &limits.safe } else { &limits.flat }, limits.ramp);
        for (next, &last) in self.other.iter_mut().zip(&self.sent) {
            let reach = reach(last, limits.slew);
            *next = flush(clamp(*next, last - reach, last + reach));
        }
        self.hand_over()
    }

    fn hand_over(&mut self) -> bool {
        let start_ns = clock::now_ns();
        let outcome = self.mirror.send(&self.other);
        (self.send_ns, self.engaged) = ([start_ns, clock::now_ns()], true);
        if let Err(refusal) = outcome {
            self.refusal.get_or_insert(refusal);
            return false;
        }
        std::mem::swap(&mut self.sent, &mut self.other);
        self.claim.iter_mut().for_each(|claim| claim.save(&self.sent));
        true
    }

    /// How many actuators the last command left at a range or slew limit.
    pub fn saturated(&self) -> u32 {
        self.simd.run(
            #[inline(always)]
            || count_saturated(&self.sent, &self.other, &self.limits),
        )
    }

    pub fn is_parked(&self) -> bool {
        self.sent == self.limits.safe
    }

    /// Ramps to the safe shape, a step each period. A mirror that was never sent anything is left alone.
    pub fn park(&mut self) -> Result<()> {
        let mut refusals = 0;
        while self.engaged && !self.is_parked() && refusals < PARKING_TRIES {
            clock::wait_until(self.send_ns[0] + self.period.min(Duration::from_millis(20)).as_nanos() as u64);
            let moved = self.approach(true) && self.sent != self.other;
            refusals = if moved { 0 } else { refusals + 1 };
        }
        self.engaged = false;
        match (refusals, &self.refusal) {
            (0, _) => Ok(()),
            (_, Some(refusal)) => Err(Error::new(format!("the mirror could not be parked: {refusal}"))),
            (_, None) => {
                Err(Error::new("the mirror could not be parked: mirror.ramp is too small to move it"))
            }
        }
    }
}

/// A bound of the rig's that lies outside the mirror's own range, with its key.
fn beyond(range: &RangeInclusive<f32>, limits: &Limits) -> Option<(&'static str, f32)> {
    let outside =
        |key, bounds: &[f32]| bounds.iter().find(|bound| !range.contains(bound)).map(|&bound| (key, bound));
    outside("mirror.min", &limits.min).or_else(|| outside("mirror.max", &limits.max))
}

/// Keeps each actuator within its range and its slew. True if that changed any.
#[inline(always)]
fn limit_each(next: &mut [f32], wanted: &[f32], last: &[f32], limits: &Limits) -> bool {
    assert_eq!(wanted.len(), next.len());
    let (mut differing, slew) = (0, limits.slew);
    for ((((next, &wanted), &last), &min), &max) in
        next.iter_mut().zip(wanted).zip(last).zip(&limits.min).zip(&limits.max)
    {
        let limited = limit(if wanted.is_finite() { wanted } else { last }, last, min, max, slew);
        (*next, differing) = (limited, differing | (limited.to_bits() ^ wanted.to_bits()));
    }
    differing != 0
}

#[inline(always)]
fn count_saturated(sent: &[f32], last: &[f32], limits: &Limits) -> u32 {
    let (mut count, slew) = (0u32, limits.slew);
    for (((&sent, &last), &min), &max) in sent.iter().zip(last).zip(&limits.min).zip(&limits.max) {
        count = count.wrapping_add(u32::from(is_saturated(sent, last, min, max, slew)));
    }
    count
}

impl Drop for Guard {
    fn drop(&mut self) {
        // A driver that panicked once may again, and a second panic would abort before the kernel stops.
        _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.park()));
    }
}
