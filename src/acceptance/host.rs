//! Names the machine that a figure was measured on.

use std::fs;

use serde::{Deserialize, Serialize};

use crate::config::GpuChoice;
use crate::engine::gpu;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Host {
    pub name: String,
    pub cpu: String,
    pub cores: usize,
    pub virtual_machine: bool,
    pub kernel: String,
    pub gpu: Option<String>,
    /// The version of NVIDIA's driver, and the newest CUDA that it runs.
    pub driver: Option<String>,
    pub nvrtc: Option<String>,
}

impl Host {
    /// Describes this machine. `gpu` is the card to include, if any.
    pub fn find(gpu: Option<GpuChoice>) -> Self {
        let read = |path| fs::read_to_string(path).unwrap_or_default().trim().to_owned();
        let cpuinfo = read("/proc/cpuinfo");
        let values = |key| {
            cpuinfo.lines().filter_map(move |line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim()))
        };
        let card = gpu.and_then(|choice| gpu::Card::find(choice).ok());
        let module = read("/proc/driver/nvidia/version");
        let release = module
            .split_whitespace()
            .find(|word| word.contains('.') && word.starts_with(|c: char| c.is_ascii_digit()));
        Self {
            name: read("/proc/sys/kernel/hostname"),
            cpu: values("model name").next().unwrap_or(std::env::consts::ARCH).into(),
            cores: values("processor").count(),
            virtual_machine: values("flags").any(|flags| flags.split(' ').any(|flag| flag == "hypervisor")),
            kernel: read("/proc/sys/kernel/osrelease"),
            driver: card
                .as_ref()
                .map(|card| format!("{} (CUDA {})", release.unwrap_or("unknown"), card.cuda_version)),
            nvrtc: card
                .as_ref()
                .and_then(|card| gpu::Nvrtc::find(Some(card)).ok())
                .map(|nvrtc| nvrtc.abilities.version.to_string()),
            gpu: card.map(|card| card.name),
        }
    }
}

impl std::fmt::Display for Host {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "{}, {} {}cores",
            self.cpu,
            self.cores,
            if self.virtual_machine { "virtual " } else { "" }
        )?;
        if let Some(gpu) = &self.gpu {
            write!(f, "; {gpu}")?;
        }
        Ok(())
    }
}
