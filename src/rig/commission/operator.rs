//! What a calibration needs of whoever runs it.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::error::Result;

/// The light that a step needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Lighting {
    /// No light at all, for a dark.
    Off,
    /// Even light over the whole detector, for a flat field.
    Uniform,
    /// The calibration source, for every other step.
    Source,
}

/// The person or the program that runs a calibration. Each default is what suits a bench that nobody attends.
///
/// A simulated bench switches its own light, and asks nothing.
pub trait Operator {
    /// Whether the operator can arrange this light, for a dark or a flat field within the whole series.
    ///
    /// `otherwise` says in words what happens without it. `None` means that there is nobody to ask. The step is
    /// left out unless the answer is `Some(true)`, so an operator who can switch the light must override this too.
    fn can_provide(&self, _light: Lighting, _otherwise: &str) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Switches the light, or has it switched, and returns once it is so. It is called before the first frame is
    /// taken, and at each change. If the light is not as a step needs it, the step's faults say so.
    fn set_light(&self, _light: Lighting) -> Result<()> {
        Ok(())
    }

    /// Gives the function that a long task calls with how much it has done, and of how much.
    fn progress(&self, _task: &'static str) -> Box<dyn FnMut(u64, u64)> {
        Box::new(|_, _| ())
    }

    /// Gives a flag that interrupts the calibration when it is set. It is asked for just before there is
    /// anything to put in order, such as a mirror to park.
    fn stop_flag(&self) -> Result<Arc<AtomicBool>> {
        Ok(Arc::default())
    }
}

/// An [`Operator`] who is not there: the light stays as it is, and nothing is shown.
#[derive(Clone, Copy, Debug, Default)]
pub struct Unattended;

impl Operator for Unattended {}
