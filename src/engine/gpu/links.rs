//! The resident kernel's argument, and the records that it shares with the host.
//!
//! kernels/links.cuh declares the same structures, and does not compile if the two differ.

use bytemuck::{Pod, Zeroable};

use super::doorbell::{DeviceSignals, HostSignals};
use super::layout_check::{Checks, ConstDevicePointer, DevicePointer, Uint4, cpp_names, shared_struct};

shared_struct! {
    /// The scalars that the host sets between two frames.
    #[derive(Pod, Zeroable)]
    KernelSettings {
        threshold: f32,
        gain: f32,
        leak: f32,
        /// These two count how often each pair of banks has been swapped. The low bit is the bank in force.
        tables: u32,
        matrix: u32,
    }
}

shared_struct! {
    /// When a step reached each stage, in nanoseconds of the GPU's clock.
    #[derive(Pod, Zeroable)]
    StageTimes {
        rung: u64,
        sensed: u64,
        summed: u64,
        done: u64,
    }
}

/// A plan's small arrays in device memory. Their sizes depend on the plan: see `banks::table_lengths`.
#[derive(Clone, Copy)]
pub enum TableBank {}
cpp_names!(TableBank = "Tables");

shared_struct! {
    /// The law's arrays in mapped host memory, each with a value for each actuator.
    LawLinks {
        /// The kernel reads these three only when the doorbell tells it to.
        base: ConstDevicePointer<f32>,
        integrator: ConstDevicePointer<f32>,
        sent: ConstDevicePointer<f32>,
        /// The kernel writes the step's provisional integrator here, after the command.
        next_integrator: DevicePointer<f32>,
    }
}

shared_struct! {
    /// The argument of `control_loop`.
    Links {
        // These are in mapped host memory.
        host: DevicePointer<HostSignals>,
        frames: ConstDevicePointer<u8>,
        settings: ConstDevicePointer<KernelSettings>,
        law: LawLinks,
        command: DevicePointer<f32>,
        /// The slopes, and then each site's flux.
        measured: DevicePointer<f32>,
        times: DevicePointer<StageTimes>,
        // These are in device memory.
        device: DevicePointer<DeviceSignals>,
        exchange: DevicePointer<u32>,
        stages: DevicePointer<u32>,
        tasks: ConstDevicePointer<u32>,
        chunks_ready: ConstDevicePointer<u32>,
        ranks: ConstDevicePointer<u32>,
        table_banks: [ConstDevicePointer<TableBank>; 2],
        matrix_banks: [ConstDevicePointer<Uint4>; 2],
    }
}

pub fn check(checks: &mut Checks) {
    checks
        .structure::<KernelSettings>()
        .structure::<StageTimes>()
        .structure::<LawLinks>()
        .structure::<Links>();
}
