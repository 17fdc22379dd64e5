//! The key that names a GPU.

use std::fmt::{self, Display};

use serde::de::{self, Deserializer, Unexpected, Visitor};
use serde::{Deserialize, Serialize, Serializer};

/// A card, as `loop.gpu` names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum GpuChoice {
    /// CUDA's number for the card. It depends on the environment, and need not be nvidia-smi's.
    Number(usize),
    Address(PciAddress),
}

impl From<usize> for GpuChoice {
    fn from(number: usize) -> Self {
        Self::Number(number)
    }
}

impl Display for GpuChoice {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// Where a card is plugged in. It is displayed as in `/sys/bus/pci/devices`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PciAddress {
    pub domain: usize,
    pub bus: usize,
    pub device: usize,
}

impl PciAddress {
    /// Reads nvidia-smi's `00000000:41:00.0`, Linux's `0000:41:00.0` and lspci's `41:00.0`.
    fn parse(text: &str) -> Option<Self> {
        let parts = text.strip_suffix(".0")?.split(':').map(|part| usize::from_str_radix(part, 16).ok());
        match parts.collect::<Option<Vec<_>>>()?[..] {
            [domain, bus, device] => Some(Self { domain, bus, device }),
            [bus, device] => Some(Self { domain: 0, bus, device }),
            _ => None,
        }
    }
}

impl Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:04x}:{:02x}:{:02x}.0", self.domain, self.bus, self.device)
    }
}

impl Serialize for PciAddress {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for GpuChoice {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(EitherForm)
    }
}

struct EitherForm;

impl Visitor<'_> for EitherForm {
    type Value = GpuChoice;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a whole number, not negative, or a PCI address such as \"0000:41:00.0\"")
    }

    fn visit_i64<E: de::Error>(self, number: i64) -> Result<GpuChoice, E> {
        number
            .try_into()
            .map(GpuChoice::Number)
            .map_err(|_| E::invalid_value(Unexpected::Signed(number), &self))
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<GpuChoice, E> {
        Ok(GpuChoice::Number(number as usize))
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<GpuChoice, E> {
        PciAddress::parse(text)
            .map(GpuChoice::Address)
            .ok_or_else(|| E::invalid_value(Unexpected::Str(text), &self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Config;

    #[test]
    fn a_gpu_is_named_by_its_number_or_by_its_address_as_any_tool_prints_it() {
        let address = GpuChoice::Address(PciAddress { domain: 0, bus: 0xca, device: 0 });
        let with = |text: &str| Config::default().with(&[format!("loop.gpu={text}")]);
        for (text, choice, stored) in [
            ("2", GpuChoice::Number(2), "gpu = 2\n"),
            ("00000000:CA:00.0", address, "gpu = \"0000:ca:00.0\"\n"),
            ("0000:ca:00.0", address, "gpu = \"0000:ca:00.0\"\n"),
            ("ca:00.0", address, "gpu = \"0000:ca:00.0\"\n"),
        ] {
            let config = with(text).unwrap();
            assert_eq!(config.r#loop.gpu, choice);
            assert!(config.to_text().unwrap().contains(stored), "{text}");
        }
        for text in ["-1", "1.5", "H100", "ca:00", "ca:00.1", "1:2:3:4.0"] {
            let message = with(text).unwrap_err().message;
            assert!(message.contains("loop.gpu") && message.contains("PCI address"), "{message}");
        }
    }
}
