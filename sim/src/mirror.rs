//! The simulated mirror, as the controller sees it.
//!
//! Real-time contract: `send` copies the command into a mailbox. It never allocates or locks, and waits
//! only under [`Fault::SlowMirror`].

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use strehl_hw::{Device, DeviceError, Mirror};

use crate::mailbox::MailboxSender;
use crate::{Design, Fault};

/// A deformable mirror or a tip-tilt stage. Zero is flat, and an actuator stops at -1 and 1.
pub struct SimMirror {
    number: usize,
    sender: MailboxSender,
    accepted: Vec<f32>,
    fault: Option<Fault>,
    /// Whether the fault applies now. The first sensor sets this with each frame.
    faulty: Arc<AtomicBool>,
    period: Duration,
}

impl SimMirror {
    pub(crate) fn new(
        design: &Design,
        number: usize,
        period: Duration,
        sender: MailboxSender,
        faulty: Arc<AtomicBool>,
    ) -> Self {
        Self { number, sender, accepted: vec![0.0; design.actuators], fault: design.fault, faulty, period }
    }

    fn check_length(&self, command: &[f32]) -> Result<(), DeviceError> {
        if command.len() == self.accepted.len() {
            return Ok(());
        }
        Err(DeviceError::new("the command does not have one value for each simulated actuator"))
    }
}

impl Mirror for SimMirror {
    fn device(&self) -> Device {
        match self.number {
            0 => Device::simulated("sim"),
            number => Device::simulated(format!("sim mirror {number}")),
        }
    }

    fn actuators(&self) -> usize {
        self.accepted.len()
    }

    fn read_back(&mut self, command: &mut [f32]) -> Result<bool, DeviceError> {
        self.check_length(command)?;
        command.copy_from_slice(&self.accepted);
        Ok(true)
    }

    fn send(&mut self, command: &[f32]) -> Result<(), DeviceError> {
        self.check_length(command)?;
        // This is a fold because `all` stops early and so cannot be vectorised.
        if !command.iter().fold(true, |finite, value| finite & value.is_finite()) {
            return Err(DeviceError::new("the simulated mirror was sent a value that is not finite"));
        }
        match self.fault.filter(|_| self.faulty.load(Ordering::Relaxed)) {
            Some(Fault::MirrorError) => {
                return Err(DeviceError::new("the simulated mirror failed, as sim.fault asks"));
            }
            Some(Fault::SlowMirror) => {
                let (start, stall) = (Instant::now(), self.period.saturating_add(self.period / 2));
                while start.elapsed() < stall {
                    std::hint::spin_loop();
                }
            }
            _ => {}
        }
        self.accepted.copy_from_slice(command);
        self.sender.post(bytemuck::cast_slice(command));
        Ok(())
    }
}
