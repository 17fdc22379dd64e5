//! What a GPU is like, and whether a resident kernel can live on it.

use super::cuda::{Attribute, Gpu};
use crate::error::{Result, ensure};

/// The attributes that the kernel is sized from.
#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    /// 90 is 9.0.
    pub capability: usize,
    pub multiprocessors: usize,
    /// The most that one block can have.
    pub shared_bytes: usize,
    pub l2_bytes: usize,
    pub free_bytes: usize,
    /// A display's watchdog ends kernels that run for long.
    pub watchdog: bool,
    pub cooperative: bool,
    /// As in `/sys/bus/pci/devices`.
    pub pci_address: String,
    /// The newest CUDA that the driver runs.
    pub cuda_version: String,
}

impl Card {
    pub fn of(gpu: &Gpu) -> Result<Self> {
        use Attribute::*;
        let get = |attribute| gpu.attribute(attribute);
        Ok(Self {
            name: gpu.name()?,
            capability: 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            l2_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            free_bytes: gpu.free_bytes()?,
            watchdog: get(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            cooperative: get(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            pci_address: format!(
                "{:04x}:{:02x}:{:02x}.0",
                get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
                get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
                get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?
            ),
            cuda_version: gpu.driver_version()?,
        })
    }

    /// Asks the driver about one device.
    pub fn find(ordinal: usize) -> Result<Self> {
        Self::of(&Gpu::open(ordinal)?)
    }

    /// Refuses a card that cannot keep a kernel resident with `bytes` of device memory.
    pub fn check(&self, bytes: usize) -> Result<()> {
        let name = &self.name;
        ensure!(
            self.capability >= 70 && self.cooperative && self.multiprocessors >= 2,
            "{name} has compute capability {:.1}; the kernel needs 7.0, cooperative launches and two multiprocessors",
            self.capability as f64 / 10.0; "use another GPU (loop.gpu), or --engine cpu"
        );
        ensure!(
            !self.watchdog,
            "{name} drives a display, whose watchdog would end the resident kernel";
            "use a GPU without a display (loop.gpu), or set Option \"Interactive\" \"0\" in xorg.conf"
        );
        ensure!(
            bytes <= self.free_bytes,
            "this rig needs {} MB on {name}, and {} MB is free", bytes.div_ceil(1_000_000), self.free_bytes / 1_000_000;
            "end the GPU's other users, or set control.precision = \"f16\""
        );
        Ok(())
    }
}
