//! Hands the slow part of what one mirror does to another, without changing the wavefront.
//!
//! In each frame the other mirror takes a small share of what it could make of the first one's shape, and the first
//! gives up exactly as much. The share is cut to what the other's limits allow, so a mirror that is saturated is simply
//! handed no more. Nothing here has a memory of its own.
//!
//! Real-time contract: [`Offloads::push`] allocates nothing.

use std::f64::consts::TAU;
use std::sync::Arc;

use super::{MirrorPlan, Plan, flush};
use crate::config::Config;

/// One mirror's offload to another. The mirrors are given by their numbers.
#[derive(Clone, Copy, Debug)]
pub struct Offload {
    pub from: usize,
    pub to: usize,
    /// The share that is handed over in one frame.
    share: f32,
}

#[derive(Clone, Debug, Default)]
pub struct Offloads {
    pub list: Arc<[Offload]>,
    /// It is `[rows, actuators]`. Each offload has a row for each actuator of `to`, which measures how much of it
    /// `from` is making. As many rows follow, each with the shape on `from` that equals one unit of that actuator.
    pub matrix: Arc<[f32]>,
}

/// The sum of products, in an order that is the same on every machine.
fn dot(a: &[f32], b: &[f32]) -> f32 {
    let mut sums = [0.0; 16];
    for (a, b) in a.chunks(16).zip(b.chunks(16)) {
        sums.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += a * b);
    }
    sums.iter().sum()
}

impl Offloads {
    /// A rig's offloads from one mirror to another.
    pub fn listed(config: &Config) -> Arc<[Offload]> {
        let of = |offload: &crate::config::OffloadConfig| {
            let [from, to] = [&offload.from, &offload.to].map(|name| config.mirrors.get_index_of(name));
            Some(Offload {
                from: from?,
                to: to?,
                share: -(-TAU * offload.hz / config.r#loop.rate_hz).exp_m1() as f32,
            })
        };
        config.offload.iter().filter_map(of).collect()
    }

    /// How many rows the matrix of a plan's offloads has.
    pub fn rows(plan: &Plan) -> usize {
        plan.offloads.list.iter().map(|offload| 2 * plan.mirrors[offload.to].rows.len()).sum()
    }

    /// Works out what the offloads add to the law's state in the next frame. `own` is that state, `sent` is the mirrors'
    /// shape, and `room` is as long as they are.
    pub fn push(plan: &Plan, [own, sent]: [&[f32]; 2], room: &mut [f32], push: &mut [f32]) {
        push.fill(0.0);
        let mut rows = plan.offloads.matrix.chunks_exact(own.len());
        for &Offload { from, to, share } in plan.offloads.list.iter() {
            let (from, MirrorPlan { limits, rows: to, .. }) = (&plan.mirrors[from].rows, &plan.mirrors[to]);
            let (now, next) = (&sent[to.clone()], &mut room[to.clone()]);
            for (i, measure) in rows.by_ref().take(to.len()).enumerate() {
                let step = share * dot(&measure[from.clone()], &own[from.clone()]);
                let step = if step.is_finite() { step.clamp(-limits.slew, limits.slew) } else { 0.0 };
                next[i] = (now[i] + step).clamp(limits.min[i].min(now[i]), limits.max[i].max(now[i]));
            }
            limits.followers().for_each(|follower| next[follower] = now[follower]);
            let allowed = limits.fraction_allowed(now, next).clamp(0.0, 1.0) as f32;
            for (i, shape) in rows.by_ref().take(to.len()).enumerate() {
                let step = flush(allowed * (next[i] - now[i]));
                push[to.start + i] += step;
                push[from.clone()]
                    .iter_mut()
                    .zip(&shape[from.clone()])
                    .for_each(|(push, shape)| *push -= step * shape);
            }
        }
        for MirrorPlan { limits, rows, .. } in plan.mirrors.iter() {
            limits.followers().for_each(|follower| push[rows.start + follower] = 0.0);
        }
    }
}
