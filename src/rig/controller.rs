//! The engine and the guard, stepped by their caller.

use serde::de::DeserializeOwned;
use strehl_hw::{Device, DeviceError, Exposure, FrameFormat, FrameSource, PixelType};

use super::edit::{Edit, only_sensor};
use super::stepper::Stepper;
use super::{Answer, Request, nominal_formats, plan_for};
use crate::calibrate::Scene;
use crate::config::{Key, Rig, check_known, full_key};
use crate::error::{Result, ensure};
use crate::realtime::{Mode, Servo, Switch, Trip};
use crate::telemetry::Setup;

/// The frame that the caller last handed in.
struct CallersFrame {
    format: FrameFormat,
    pixels: Vec<f32>,
}

impl FrameSource for CallersFrame {
    fn device(&self) -> Device {
        Device::simulated("the caller")
    }

    fn format(&self) -> FrameFormat {
        self.format
    }

    fn expose(&mut self, _: u64, pixels: &mut [u8]) -> Result<Exposure, DeviceError> {
        pixels.copy_from_slice(bytemuck::cast_slice(&self.pixels));
        Ok(Exposure::Taken)
    }
}

/// The controller of `strehl run`, which takes one frame at each [`step`](Self::step).
///
/// It has no thread and opens no device, whatever the rig names. It gives the same commands as a running
/// loop would, bit for bit. The mirror's limits apply, but a trip rule applies only if the rig sets it.
pub struct Controller {
    stepper: Stepper<CallersFrame>,
    frames: u64,
}

impl Controller {
    /// Reads the rig's arrays. The controller starts closed, with the mirror at its flat.
    pub fn new(rig: &Rig) -> Result<Self> {
        let config = rig.calibrated()?;
        // The engines begin by turning each pixel into an f32, so this format takes any camera's frames and
        // changes no bit of the result.
        let formats: Vec<_> = nominal_formats(&config)?
            .into_iter()
            .map(|format| FrameFormat { pixel: PixelType::F32, ..format })
            .collect();
        let plan = plan_for(&config, &formats, false, &mut |_, _| ())?;
        let frames = formats
            .into_iter()
            .map(|format| CallersFrame { format, pixels: vec![0.0; format.pixels()] })
            .collect();
        Ok(Self { stepper: Stepper::closed(frames, &config, &plan)?, frames: 0 })
    }

    /// Takes a frame's raw pixels, row by row, and returns the command for the mirror.
    pub fn step<P: Copy + Into<f32>>(&mut self, pixels: &[P]) -> Result<&[f32]> {
        self.step_cameras(&[pixels])
    }

    /// Does so for a rig with several cameras, given a frame of each in the rig's order. That of a slower camera is read
    /// only in the steps that it is due in, from the first on.
    pub fn step_cameras<P: Copy + Into<f32>>(&mut self, frames: &[&[P]]) -> Result<&[f32]> {
        let cameras = &mut self.stepper.cameras;
        ensure!(
            frames.len() == cameras.len(),
            "this rig needs a frame from each of its {} cameras, and has been given {}",
            cameras.len(),
            frames.len()
        );
        for (camera, pixels) in cameras.iter_mut().zip(frames) {
            let CallersFrame { format: FrameFormat { height, width, .. }, pixels: kept } = camera.source();
            ensure!(
                pixels.len() == kept.len(),
                "the frame has {} pixels, but this rig needs {height} x {width}",
                pixels.len()
            );
            kept.iter_mut().zip(*pixels).for_each(|(kept, &pixel)| *kept = pixel.into());
        }
        self.stepper.step(self.frames)?;
        self.frames += 1;
        Ok(self.command())
    }

    /// Makes a change, which applies from the next step.
    pub fn request(&mut self, request: Request) -> Result<Answer> {
        match (request.switch(), &request) {
            (Some(switch), _) => self.stepper.switch(switch)?,
            (_, Request::OpenIfClosed) if self.state() == Mode::Closed => {
                self.stepper.switch(Switch::Open)?
            }
            (_, Request::OpenIfClosed) => {}
            (_, Request::AdoptFlat { .. }) => {
                self.stepper.edit(Edit::adopt_flat(self.command(), self.setup()), Servo::request)?
            }
            (_, Request::RenewScene) => {
                let pixels = self.stepper.cameras[0].source().pixels.clone();
                let scene = Scene::take(
                    &only_sensor(&self.setup().plan, "renew a scene")?,
                    bytemuck::cast_slice(&pixels),
                    true,
                )?;
                let warning = scene.warning();
                self.stepper.edit(Edit::renew_scene(scene, &self.setup().config), Servo::request)?;
                return Ok(Answer { warning, ..Answer::at(self.frames, self.state()) });
            }
            _ => self.stepper.edit(Edit::of(&request, self.setup())?, Servo::request)?,
        }
        Ok(Answer::at(self.frames, self.state()))
    }

    /// The value that a key has now, or `None` if it is unset.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.setup().config.get(key)
    }

    /// The array that a key such as `pixels.dark` or `control.matrix` has put in force, row by row. It is `None`
    /// for a limit that is unset, and for a key whose array is not kept.
    pub fn array(&self, key: &str) -> Result<Option<&[f32]>> {
        let (name, Setup { plan, config, .. }) = (full_key(key), self.setup());
        check_known(name)?;
        Ok(Key::named(name).and_then(|key| plan.array(key, config)).map(|(_, values)| values))
    }

    /// The height and the width of the frames that it takes, or of the first camera's.
    pub fn frame_shape(&self) -> [usize; 2] {
        let format = self.setup().plan.formats()[0];
        [format.height, format.width]
    }

    /// The last frame's slopes: all x, then all y, less the reference and the offset.
    pub fn slopes(&self) -> &[f32] {
        self.stepper.servo.measured().0
    }

    /// The last frame's sum of calibrated pixels at each site.
    pub fn flux(&self) -> &[f32] {
        self.stepper.servo.measured().1
    }

    /// The mirror's shape, which is what the last step returned.
    pub fn command(&self) -> &[f32] {
        self.stepper.servo.sent()
    }

    /// How many frames it has taken.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// The controller's mode.
    pub fn state(&self) -> Mode {
        self.stepper.servo.state().mode
    }

    /// The trip that stands, until a reset.
    pub fn trip(&self) -> Option<Trip> {
        self.stepper.servo.state().trip
    }

    /// The engine that it uses, which is `cpu` or `gpu`.
    pub fn engine(&self) -> &str {
        &self.stepper.engine
    }

    pub(crate) fn setup(&self) -> &Setup {
        &self.stepper.setup
    }
}
