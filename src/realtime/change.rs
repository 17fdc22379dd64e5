//! Changes to a running loop, and the channel that carries them.
//!
//! A change travels to the loop in a box, and comes back in the same box with whatever it displaced,
//! so the loop neither allocates nor frees.

use std::sync::Arc;
use std::time::Duration;

use ringbuf::traits::{Consumer, Observer, Producer, Split};
use ringbuf::{HeapCons, HeapProd, HeapRb};

use super::{Disturbance, Mode, Refusal, StageLink, Supervision, Switch, Tap, Trip};
use crate::engine::Staged;
use crate::error::{Error, ErrorKind, Result};
use crate::pipeline::Plan;

/// A change that affects what is sent to the mirror.
pub enum Change {
    Switch(Switch),
    Plan(Box<PlanChange>),
    /// Plays a disturbance from its start, or ramps the present one away.
    Disturb(Option<Arc<Disturbance>>),
}

pub struct PlanChange {
    pub plan: Plan,
    pub staged: Staged,
    /// The rules from now on. Without them, the old ones stay.
    pub supervision: Option<Supervision>,
    /// Whether the law's state takes up the change of the flat, so that the mirror does not move.
    pub keeps_shape: bool,
}

impl Change {
    /// A change of the plan alone.
    #[cfg(test)]
    pub fn plan(plan: Plan, staged: Staged) -> Self {
        Self::Plan(Box::new(PlanChange { plan, staged, supervision: None, keeps_shape: false }))
    }

    pub fn supervision(&self) -> Option<Supervision> {
        if let Self::Plan(change) = self { change.supervision } else { None }
    }
}

pub enum Order {
    Change(Change),
    /// Puts a tap into one of the loop's sockets or, with `None`, empties that socket.
    Tap(usize, Option<Tap>),
    /// Attaches a stage in place of any other or, with `None`, detaches it.
    Stage(Option<Box<StageLink>>),
}

/// The moment at which an order took effect, which is just before the turn `tick` and the frame `frame`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Applied {
    pub tick: u64,
    pub frame: u64,
    /// How many changes there have been, this one included.
    pub changes: u64,
    /// The mode that the order left the loop in.
    pub mode: Mode,
    pub trip: Option<Trip>,
    pub disturbed: bool,
}

pub(super) struct OrderInFlight {
    pub order: Order,
    pub answer: Result<Applied, Refusal>,
}

/// Sends orders to the loop, one at a time.
pub struct OrderSender {
    out: HeapProd<Box<OrderInFlight>>,
    back: HeapCons<Box<OrderInFlight>>,
}

/// The loop's end of the channel.
pub(super) struct OrderReceiver {
    orders: HeapCons<Box<OrderInFlight>>,
    answers: HeapProd<Box<OrderInFlight>>,
}

pub(super) fn order_channel() -> (OrderSender, OrderReceiver) {
    let ((out, orders), (answers, back)) = (HeapRb::new(1).split(), HeapRb::new(1).split());
    (OrderSender { out, back }, OrderReceiver { orders, answers })
}

impl OrderSender {
    /// Sends an order, and waits until the loop has taken or refused it. The loop's own time limits bound the
    /// wait.
    pub fn send(&mut self, order: Order) -> Result<Applied> {
        let stopped = || Error::of(ErrorKind::NoLoop, "the loop has stopped");
        self.out
            .try_push(Box::new(OrderInFlight { order, answer: Ok(Applied::default()) }))
            .map_err(|_| stopped())?;
        loop {
            let running = self.back.write_is_held();
            match self.back.try_pop() {
                Some(in_flight) => return in_flight.answer.map_err(Error::from_refusal),
                None if running => std::thread::sleep(Duration::from_micros(200)),
                None => return Err(stopped()),
            }
        }
    }
}

impl OrderReceiver {
    pub fn has_order(&self) -> bool {
        !self.orders.is_empty()
    }

    pub fn serve(&mut self, carry_out: impl FnOnce(&mut Order) -> Result<Applied, Refusal>) {
        if let Some(mut in_flight) = self.orders.try_pop() {
            in_flight.answer = carry_out(&mut in_flight.order);
            // There is room: the sender sends no order before it has the last one back.
            _ = self.answers.try_push(in_flight);
        }
    }
}
