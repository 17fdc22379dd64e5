//! The events of a loop besides its frames: the notices that a recorder receives, and the lines that it logs.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::config::{Config, Key};
use crate::pipeline::Plan;
use crate::realtime::{Applied, Disturbance, Reason, Switch};

/// Everything that is in force in a loop, apart from the controller's state.
#[derive(Clone, Debug)]
pub struct Setup {
    pub config: Config,
    pub plan: Plan,
    pub disturbance: Option<Arc<Disturbance>>,
}

#[derive(Clone, Debug)]
pub enum Action {
    Switch(Switch),
    /// These keys took new values.
    Set(Vec<&'static Key>),
    /// These flats took new values, and the mirrors kept their shapes.
    AdoptFlat(Vec<&'static Key>),
    Disturb,
}

impl Action {
    /// The keys that took new values.
    pub fn keys(&self) -> &[&'static Key] {
        match self {
            Self::Set(keys) | Self::AdoptFlat(keys) => keys,
            Self::Switch(_) | Self::Disturb => &[],
        }
    }
}

/// A change that the loop has made, and the setup after it.
#[derive(Clone, Debug)]
pub struct Notice {
    pub applied: Applied,
    pub action: Action,
    pub setup: Arc<Setup>,
}

/// One line of `events.jsonl`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub tick: u64,
    pub frame: u64,
    #[serde(flatten)]
    pub kind: EventKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum EventKind {
    // These three take effect before their turn.
    Switch {
        to: Switch,
    },
    Set {
        values: BTreeMap<String, toml::Value>,
        /// Whether the integrator took up the change of the flat.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        keeps_shape: bool,
    },
    Disturb {
        file: Option<String>,
        repeat: bool,
    },
    // These three happened during their turn.
    Trip {
        #[serde(flatten)]
        reason: Reason,
    },
    Discarded,
    Gap {
        ticks: u64,
        last_frame: u64,
    },
}
