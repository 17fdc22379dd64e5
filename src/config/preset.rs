//! The rigs that are built in.

use std::str::FromStr;

use crate::error::{Error, Result};

/// A simulated rig, by name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Preset {
    /// A bench: 408 slopes x 228 actuators
    Lab,
    /// Extreme AO on an 8 m telescope: 2,480 x 1,377
    Xao,
    /// A 39 m telescope: 9,600 x 5,316, with seeded frames and matrix
    Elt,
    /// 128 KB in, 64 KB out: 8,192 x 16,384, with seeded frames and matrix
    Max,
    /// A small modulated pyramid
    Pyramid,
    /// A solar telescope: 1,457 correlated windows x 1,600, with seeded frames and matrix
    Solar,
    /// Tomography at 800 Hz: six cameras, 34,800 x 7,602, with seeded frames and matrices
    Mcao,
}

impl Preset {
    pub(crate) const ALL: [Self; 7] =
        [Self::Lab, Self::Xao, Self::Elt, Self::Max, Self::Pyramid, Self::Solar, Self::Mcao];

    pub(crate) fn name(self) -> &'static str {
        self.entry().0
    }

    /// Its `rig.toml`.
    pub(crate) fn text(self) -> &'static str {
        self.entry().1
    }

    fn entry(self) -> (&'static str, &'static str) {
        match self {
            Self::Lab => ("lab", include_str!("presets/lab.toml")),
            Self::Xao => ("xao", include_str!("presets/xao.toml")),
            Self::Elt => ("elt", include_str!("presets/elt.toml")),
            Self::Max => ("max", include_str!("presets/max.toml")),
            Self::Pyramid => ("pyramid", include_str!("presets/pyramid.toml")),
            Self::Solar => ("solar", include_str!("presets/solar.toml")),
            Self::Mcao => ("mcao", include_str!("presets/mcao.toml")),
        }
    }
}

/// Reads a preset's name, such as `lab`.
impl FromStr for Preset {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::ALL.into_iter().find(|preset| preset.name() == name).ok_or_else(|| {
            let names = Self::ALL.map(Self::name).join(", ");
            Error::new(format!("there is no preset {name:?}")).help(format!("the presets are {names}"))
        })
    }
}
