//! The questions that the CUDA driver answers without a context.
#![allow(unsafe_code)]

pub use cudarc::driver::sys::CUdevice_attribute as Attribute;
use cudarc::driver::{result, sys};

use super::toolkit::Version;
use crate::error::{Error, Result, ensure};

#[derive(Clone, Copy)]
pub struct CudaDevice(sys::CUdevice);

impl CudaDevice {
    /// Starts the driver, and lists its devices in CUDA's order.
    pub fn all() -> Result<Vec<Self>> {
        ensure!(
            // SAFETY: the call only tries to load the library. Without this check, cudarc would panic if it
            // is missing.
            unsafe { sys::is_culib_present() },
            "there is no NVIDIA driver (libcuda.so.1 cannot be loaded)"; "install the driver; without a GPU, only the CPU engine runs (--engine cpu)"
        );
        result::init().map_err(|cause| {
            Error::from(cause).help(
                "check nvidia-smi and CUDA_VISIBLE_DEVICES; if /dev/nvidia-uvm is missing, run `nvidia-modprobe -c 0 -u` as root",
            )
        })?;
        (0..result::device::get_count()?).map(|number| Ok(Self(result::device::get(number)?))).collect()
    }

    pub fn name(self) -> Result<String> {
        Ok(result::device::get_name(self.0)?)
    }

    pub fn attribute(self, attribute: Attribute) -> Result<usize> {
        // SAFETY: the device is one that the driver gave.
        Ok(unsafe { result::device::get_attribute(self.0, attribute) }? as usize)
    }

    pub fn uuid(self) -> Result<u128> {
        // Only the second version of the call tells the parts of a partitioned card apart.
        let has_second = driver_version()? >= Version { major: 11, minor: 4 };
        let get = if has_second { sys::cuDeviceGetUuid_v2 } else { sys::cuDeviceGetUuid };
        let mut uuid = sys::CUuuid { bytes: [0; 16] };
        // SAFETY: the device is one that the driver gave, and the pointer is to a live structure.
        unsafe { get(&mut uuid, self.0) }.result()?;
        Ok(u128::from_be_bytes(bytemuck::cast(uuid.bytes)))
    }
}

/// The newest CUDA that the driver runs. Ask it only once a [`CudaDevice`] has been found.
pub fn driver_version() -> Result<Version> {
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&mut version) }.result()?;
    Ok(Version { major: version / 1000, minor: version % 1000 / 10 })
}
