//! What a GPU is like, and whether a resident kernel can live on it.
//!
//! Nothing here makes a context on a card, so asking disturbs no loop that runs there.

use std::fmt::{self, Display};
use std::fs;
use std::path::Path;

use super::device::{Attribute, CudaDevice, driver_version};
use super::toolkit::Version;
use crate::config::{GpuChoice, PciAddress};
use crate::error::{Error, Result, ensure};

/// A card's identity, and the attributes that the kernel is sized from.
#[derive(Clone, Debug)]
pub struct Card {
    pub name: String,
    /// CUDA's number for it, in this process.
    pub number: usize,
    /// The card's UUID, which is the same in every process, and differs between the parts of a partitioned
    /// card.
    pub uuid: u128,
    pub pci_address: PciAddress,
    /// The compute capability, where 90 means 9.0.
    pub capability: usize,
    pub multiprocessors: usize,
    /// The most shared memory that one block can have.
    pub shared_bytes: usize,
    pub l2_bytes: usize,
    /// The peak bandwidth of its memory.
    pub bytes_per_us: usize,
    /// Whether the card has a display's watchdog, which ends kernels that run for long.
    pub watchdog: bool,
    pub cooperative: bool,
    /// The newest CUDA that the driver runs.
    pub cuda_version: Version,
}

impl Display for Card {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} at PCI {}", self.name, self.pci_address)
    }
}

/// Formats a compute capability as NVIDIA writes it, so that 90 becomes 9.0.
pub fn dotted(capability: usize) -> String {
    format!("{}.{}", capability / 10, capability % 10)
}

impl Card {
    fn of(number: usize, device: CudaDevice) -> Result<Self> {
        use Attribute::*;
        let get = |attribute| device.attribute(attribute);
        Ok(Self {
            name: device.name()?,
            number,
            uuid: device.uuid()?,
            pci_address: PciAddress {
                domain: get(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
                bus: get(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)?,
                device: get(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)?,
            },
            capability: 10 * get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?
                + get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            multiprocessors: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            shared_bytes: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?,
            l2_bytes: get(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?,
            // The clock is in kHz and the width in bits, and each cycle moves two words.
            bytes_per_us: get(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
                * get(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)?
                / 4000,
            watchdog: get(CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
            cooperative: get(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH)? != 0,
            cuda_version: driver_version()?,
        })
    }

    /// Asks the driver about the card that a rig names.
    pub fn find(choice: GpuChoice) -> Result<Self> {
        let cards =
            CudaDevice::all()?.into_iter().enumerate().map(|(number, device)| Self::of(number, device));
        Self::pick(&cards.collect::<Result<Vec<_>>>()?, choice)
    }

    pub(super) fn pick(cards: &[Self], choice: GpuChoice) -> Result<Self> {
        let is_chosen = |card: &&Self| match choice {
            GpuChoice::Number(number) => card.number == number,
            GpuChoice::Address(address) => card.pci_address == address,
        };
        cards.iter().find(is_chosen).cloned().ok_or_else(|| {
            let known: Vec<_> = cards.iter().map(|card| format!("{} is {card}", card.number)).collect();
            Error::new(format!("loop.gpu is {choice}, and CUDA has no such GPU: {}", known.join(", ")))
                .help("set loop.gpu to one of these numbers or PCI addresses; nvidia-smi may number the cards differently")
        })
    }

    /// Refuses a card that cannot keep a kernel resident.
    pub fn check(&self) -> Result<()> {
        ensure!(
            self.capability >= 70 && self.cooperative && self.multiprocessors >= 2,
            "{self} has compute capability {}; the kernel needs 7.0, cooperative launches and two multiprocessors",
            dotted(self.capability); "use another GPU (loop.gpu), or --engine cpu"
        );
        ensure!(
            !self.watchdog,
            "{self} drives a display, whose watchdog would end the resident kernel";
            "use a GPU without a display (loop.gpu), or set Option \"Interactive\" \"0\" in xorg.conf"
        );
        Ok(())
    }

    /// Refuses a rig that needs more device memory than is free.
    pub fn check_room(&self, bytes: usize, free_bytes: usize) -> Result<()> {
        ensure!(
            bytes <= free_bytes,
            "this rig needs {} MB on {self}, and {} MB is free", bytes.div_ceil(1_000_000), free_bytes / 1_000_000;
            "end the GPU's other users, or set control.precision = \"f16\""
        );
        Ok(())
    }
}

/// Whether this machine has an NVIDIA GPU, even one whose driver is not loaded.
pub fn is_installed() -> bool {
    is_on_the_bus("/sys/bus/pci/devices".as_ref())
        || CudaDevice::all().is_ok_and(|devices| !devices.is_empty())
}

pub(super) fn is_on_the_bus(devices: &Path) -> bool {
    const NVIDIA: &str = "0x10de";
    const DISPLAY_CONTROLLER: &str = "0x03";
    fs::read_dir(devices).into_iter().flatten().flatten().any(|device| {
        let read = |file| fs::read_to_string(device.path().join(file)).unwrap_or_default();
        read("vendor").starts_with(NVIDIA) && read("class").starts_with(DISPLAY_CONTROLLER)
    })
}
