//! The resident kernel's argument, and the records that it shares with the host.
//!
//! kernels/links.cuh declares the same structures, and does not compile if the two differ.

use bytemuck::{Pod, Zeroable};

use super::doorbell::{DeviceSignals, HostSignals};
use super::layout_check::{Checks, ConstPointer, Pointer, Uint4, cpp_names, shared_struct};

shared_struct! {
    /// The scalars that the host sets between two frames.
    #[derive(Pod, Zeroable)]
    Settings {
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
        base: ConstPointer<f32>,
        integrator: ConstPointer<f32>,
        sent: ConstPointer<f32>,
        /// The kernel writes the step's provisional integrator here, after the command.
        next_integrator: Pointer<f32>,
    }
}

shared_struct! {
    /// The argument of `control_loop`.
    Links {
        // These are in mapped host memory.
        host: Pointer<HostSignals>,
        frames: ConstPointer<u8>,
        settings: ConstPointer<Settings>,
        law: LawLinks,
        command: Pointer<f32>,
        /// The slopes, and then each site's flux.
        measured: Pointer<f32>,
        times: Pointer<StageTimes>,
        // These are in device memory.
        device: Pointer<DeviceSignals>,
        exchange: Pointer<u32>,
        stages: Pointer<u32>,
        tasks: ConstPointer<u32>,
        chunks_ready: ConstPointer<u32>,
        ranks: ConstPointer<u32>,
        table_banks: [ConstPointer<TableBank>; 2],
        matrix_banks: [ConstPointer<Uint4>; 2],
    }
}

pub fn check(checks: &mut Checks) {
    checks.structure::<Settings>().structure::<StageTimes>().structure::<LawLinks>().structure::<Links>();
}
