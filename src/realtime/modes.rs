//! The loop's modes, and the one table of how they change.

use serde::{Deserialize, Serialize};

/// What the loop does with the mirror. Recordings store the numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Mode {
    /// The loop only measures. The integrator is frozen, while the flat and disturbances still act.
    #[default]
    Open = 0,
    /// The law drives the mirror.
    Closed = 1,
    /// The mirror keeps its last command.
    Held = 2,
    /// The mirror is held, or is on its way to the safe shape, until a reset.
    Tripped = 3,
    /// The mirror is at the safe shape, or has been asked to go there.
    Parked = 4,
}

impl Mode {
    /// Every mode, at the index of its number.
    pub(crate) const ALL: [Self; 5] = [Self::Open, Self::Closed, Self::Held, Self::Tripped, Self::Parked];

    /// Whether the engine's commands go to the mirror.
    pub(crate) fn is_driving(self) -> bool {
        matches!(self, Self::Open | Self::Closed)
    }
}

impl std::fmt::Display for Mode {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(["open", "closed", "held", "tripped", "parked"][*self as usize])
    }
}

/// An operator's request for another mode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Switch {
    Open,
    Close,
    Hold,
    Flatten,
    Reset,
    Park,
}

/// Anything that can change the mode, or that a mode can refuse.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ModeEvent {
    Asked(Switch),
    /// A poke or a disturbance is to start.
    Disturbed,
    TripRuleFired,
    /// A mirror that was being parked has reached its safe shape.
    ReachedSafeShape,
}

/// Where an event leads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    To(Mode),
    /// The loop also forgets its law's state and its disturbance, and ramps from the mirror's shape to the flat.
    AfreshTo(Mode),
    Refused(&'static str),
}

/// The table of transitions, in which the first row that fits decides. `has_trip` is separate from the mode
/// because a trip stands until a reset, even once the mirror is parked.
pub fn transition(mode: Mode, has_trip: bool, event: ModeEvent) -> Transition {
    use Mode::{Closed, Held, Parked, Tripped};
    use ModeEvent::*;
    use Switch::{Close, Flatten, Hold, Park, Reset};
    use Transition::*;

    #[rustfmt::skip]
    let next = match (mode, event) {
        (Closed, Asked(Reset))                    => AfreshTo(Closed),
        (_,      Asked(Reset))                    => AfreshTo(Mode::Open),
        (_,      Asked(Park) | ReachedSafeShape)  => To(Parked),
        (Parked, TripRuleFired)                   => To(Parked),
        (_,      TripRuleFired)                   => To(Tripped),
        (_,      _) if has_trip                   => Refused("the loop has tripped: reset it first"),
        (Parked, Asked(Close | Hold) | Disturbed) => Refused("the mirror is parked: open the loop first"),
        (Held,   Disturbed)                       => Refused("the mirror is held: open or close the loop first"),
        (_,      Disturbed)                       => To(mode),
        (Parked, Asked(Switch::Open))             => AfreshTo(Mode::Open),
        (_,      Asked(Switch::Open))             => To(Mode::Open),
        (_,      Asked(Flatten))                  => AfreshTo(Mode::Open),
        (_,      Asked(Close))                    => To(Closed),
        (_,      Asked(Hold))                     => To(Held),
    };
    next
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWITCHES: [Switch; 6] =
        [Switch::Open, Switch::Close, Switch::Hold, Switch::Flatten, Switch::Reset, Switch::Park];

    #[test]
    fn a_trip_lets_only_a_reset_and_parking_through() {
        for mode in [Mode::Tripped, Mode::Parked] {
            let is_taken = |&switch: &Switch| {
                !matches!(transition(mode, true, ModeEvent::Asked(switch)), Transition::Refused(_))
            };
            assert_eq!(
                SWITCHES.into_iter().filter(is_taken).collect::<Vec<_>>(),
                [Switch::Reset, Switch::Park]
            );
        }
    }

    #[test]
    fn a_mirror_that_the_guard_has_moved_is_never_driven_from_the_old_state() {
        for (mode, has_trip) in [(Mode::Tripped, true), (Mode::Parked, true), (Mode::Parked, false)] {
            for event in SWITCHES.map(ModeEvent::Asked).into_iter().chain([ModeEvent::Disturbed]) {
                let next = transition(mode, has_trip, event);
                assert!(!matches!(next, Transition::To(next) if next != Mode::Parked), "{mode}, {event:?}");
                assert_ne!(next, Transition::AfreshTo(Mode::Closed));
            }
        }
    }
}
