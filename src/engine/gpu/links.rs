//! The resident kernel's argument, and the records that it shares with the host.
//!
//! kernels/links.cuh declares the same structures, and does not compile if the two differ.

use bytemuck::{Pod, Zeroable};

use super::doorbell::{DeviceSignals, HostSignals};
use super::layout_check::{Checks, ConstDevicePointer, DevicePointer, Uint4, cpp_names, shared_struct};
use crate::config::MOST_PARTS;

shared_struct! {
    /// How often each pair of banks has been swapped. The low bit is the bank in force.
    #[derive(Pod, Zeroable)]
    Swaps {
        tables: u32,
        sites: u32,
        matrix: u32,
        basis: u32,
        filters: u32,
    }
}

shared_struct! {
    /// The modal law's scalars, which are zero without one.
    #[derive(Pod, Zeroable)]
    ModalSettings {
        modes: u32,
        /// These two are the lengths of the longest filter.
        taps: u32,
        sections: u32,
        whole_delay: u32,
        delay_fraction: f32,
        control_leak: f32,
    }
}

shared_struct! {
    /// The scalars that the host sets between two frames.
    #[derive(Pod, Zeroable)]
    KernelSettings {
        /// These two have a value for each sensor, and the next two for each mirror.
        threshold: [f32; MOST_PARTS],
        flux_floor: [f32; MOST_PARTS],
        gain: [f32; MOST_PARTS],
        leak: [f32; MOST_PARTS],
        tasks: u32,
        swaps: Swaps,
        modal: ModalSettings,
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

/// A plan's small arrays in device memory. Their sizes depend on the plan, as do those of the next two.
#[derive(Clone, Copy)]
pub enum TableBank {}
/// All that changes when the sites move.
#[derive(Clone, Copy)]
pub enum SiteBank {}
/// The vectors and the filters' memory that the modal law keeps in device memory.
#[derive(Clone, Copy)]
pub enum ModalWorkspace {}
cpp_names!(TableBank = "Tables", SiteBank = "SiteTables", ModalWorkspace = "ModalWorkspace");

shared_struct! {
    /// The law's arrays in mapped host memory, each with a value for each actuator.
    LawLinks {
        /// The kernel reads these four only when the doorbell tells it to.
        base: ConstDevicePointer<f32>,
        push: ConstDevicePointer<f32>,
        integrator: ConstDevicePointer<f32>,
        sent: ConstDevicePointer<f32>,
        /// The kernel writes the step's provisional integrator here, after the command.
        next_integrator: DevicePointer<f32>,
    }
}

shared_struct! {
    ModalLinks {
        /// The filters' memory, in mapped host memory and laid out as a `ModalState` has it. Each job reads or
        /// writes only some of its rows.
        memory: DevicePointer<f32>,
        /// The answer to `ModalJob::Measure`, or the delayed command of a pseudo open loop. It is mapped too.
        amounts: DevicePointer<f32>,
        /// The kernel sets this mapped word if a bias is not finite.
        overflowed: DevicePointer<u32>,
        // These are in device memory.
        workspace: DevicePointer<ModalWorkspace>,
        basis_banks: [ConstDevicePointer<f32>; 2],
        filter_banks: [ConstDevicePointer<f32>; 2],
    }
}

shared_struct! {
    /// The argument of `control_loop`.
    Links {
        // These are in mapped host memory.
        host: DevicePointer<HostSignals>,
        frames: [ConstDevicePointer<u8>; MOST_PARTS],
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
        table_banks: [ConstDevicePointer<TableBank>; 2],
        site_banks: [ConstDevicePointer<SiteBank>; 2],
        matrix_banks: [ConstDevicePointer<Uint4>; 2],
        modal: ModalLinks,
    }
}

pub fn check(checks: &mut Checks) {
    checks
        .structure::<Swaps>()
        .structure::<ModalSettings>()
        .structure::<KernelSettings>()
        .structure::<ModalLinks>()
        .structure::<StageTimes>()
        .structure::<LawLinks>()
        .structure::<Links>();
}
