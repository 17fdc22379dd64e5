//! The parameters of a bench.

use serde::{Deserialize, Serialize};
use strehl_hw::PixelType;

use crate::stage::TipTiltStage;
use crate::{CameraDesign, Light, MirrorDesign};

/// The kind of wavefront sensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SensorKind {
    /// A square grid of lenslets, each with a window of pixels.
    ShackHartmann,
    /// A four-sided pyramid with circular modulation.
    Pyramid,
}

/// How Shack-Hartmann spots are computed. A pyramid is diffractive whatever this says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spots {
    /// The spots are diffractive in lockstep, and Gaussian when paced.
    Auto,
    /// The far field of each lenslet, with Poisson photon noise.
    Diffractive,
    /// A Gaussian at each lenslet's mean slope, with noise from a table.
    Gaussian,
    /// An extended scene in place of a spot, which fills each window and moves with its lenslet's mean slope.
    Granulation,
}

/// The kind of mirror.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MirrorKind {
    /// A grid of actuators under a smooth surface.
    Deformable,
    /// A flat mirror with two actuators, which tilt it along x and along y.
    TipTilt,
}

/// The axis that is reversed between the mirror and the sensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Flip {
    /// Neither axis is reversed.
    None,
    /// Left and right change places.
    X,
    /// Top and bottom change places.
    Y,
}

/// Something that goes wrong from star frame [`Design::fault_frame`] on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// The star goes out.
    LostLight,
    /// An aberration grows until about half of the actuators cannot reach it.
    Saturation,
    /// The mirror's response changes sign.
    WrongSign,
    /// The camera withholds its frames.
    CameraSilence,
    /// The mirror refuses its commands.
    MirrorError,
    /// The mirror takes one and a half periods to accept a command.
    SlowMirror,
    /// The controller makes its engine hang. The bench itself carries on as usual.
    EngineHang,
}

/// One mode that shakes in the star's path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { mode = 2, hz = 40, rms_nm = 150 }")]
pub struct Vibration {
    /// The Zernike mode, by Noll's index: 2 is tip.
    pub mode: usize,
    /// The frequency at the start.
    pub hz: f64,
    /// The line's full width at half its height. With none, it is a pure sine.
    #[serde(default)]
    pub width_hz: f64,
    /// The rms optical path, over the pupil and over time.
    pub rms_nm: f64,
    /// How fast the frequency rises.
    #[serde(default)]
    pub drift_hz_per_s: f64,
}

/// The `[sim]` table of `rig.toml`. The default is the `lab` bench.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Design {
    /// Decides the turbulence, the noise, the detector's patterns and the static aberrations.
    pub seed: u64,
    /// Gives the camera other patterns, noise, static aberration and granulation under the same `seed`. Each
    /// entry of `cameras` adds its number to this.
    pub camera_seed: u64,
    /// The kind of wavefront sensor.
    pub sensor: SensorKind,
    /// How Shack-Hartmann spots are computed.
    pub spots: Spots,
    /// Frame `t` is exposed with the command computed from frame `t - delay_frames`. A fraction
    /// mixes two commands.
    pub delay_frames: f64,
    /// What the sensor looks at until the [`Panel`](crate::Panel) says otherwise.
    pub light: Light,
    /// Whether the lamp's frames have photon and read noise.
    pub lamp_noise: bool,
    /// The lamp's counts through a fully lit window.
    pub lamp_counts: f64,
    /// The relative rms by which the lamp's brightness changes from frame to frame.
    pub lamp_flicker: f64,
    /// How far the lamp's image moves on the detector along x and y, in each thousand of its frames.
    pub lamp_drift_px: [f64; 2],
    /// The peak of a broad glow on the detector, which comes and goes with the lamp or the star.
    pub stray_light_counts: f64,
    /// The share of the light that the sensor loses at the pupil's edge of high x. The loss begins at the middle.
    pub vignetting: f64,

    /// The diameter of the pupil.
    pub diameter_m: f64,
    /// The diameter of the central obscuration, as a share of the pupil's.
    pub obscuration: f64,
    /// The wavelength of the Strehl ratios.
    pub science_wavelength_nm: f64,
    /// The rms of a static aberration in the Strehl ratios and the star's image, which the sensor does not see.
    pub science_aberration_nm: f64,

    /// The radius of the field, which a mirror at altitude covers.
    pub field_arcsec: f64,
    /// The guide star's direction. At the pupil's point `(x, y)`, the direction `(tx, ty)` sees altitude `h` at
    /// `(x + tx h, y + ty h)`.
    pub star_arcsec: [f64; 2],
    /// The directions that are scored. An empty list means the axis.
    pub science_arcsec: Vec<[f64; 2]>,
    /// A pointing error, which moves every star towards high x and high y, and leaves the lamp where it is.
    pub pointing_arcsec: [f64; 2],
    /// The time from the start in which that error grows linearly to its full size.
    pub pointing_ramp_s: f64,

    /// The width and height of a frame.
    pub frame_px: usize,
    /// Lenslets across the pupil or, for a pyramid, pixels across one image of it.
    pub windows_across: usize,
    /// How many cells of that grid are used: those that lie deepest within the pupil.
    pub windows: usize,
    /// Wavefront samples across one window. If it is left out, it follows from the sensor.
    pub samples_per_window: Option<usize>,
    /// The wavelength that the sensor sees.
    pub sensor_wavelength_nm: f64,
    /// The angle of one Shack-Hartmann pixel, in wavelengths over the width of a lenslet.
    pub pixel_lambda_over_d: f64,
    /// The radius of a pyramid's modulation, in wavelengths over the diameter of the pupil.
    pub modulation_lambda_over_d: f64,
    /// The rms of a static aberration that only the sensor sees.
    pub sensor_aberration_nm: f64,
    /// The distance between spots. If it is left out, it is the most whole pixels that fit the frame.
    pub lenslet_pitch_px: Option<f64>,
    /// How far the lenslet array is turned on the detector, from +x towards +y.
    pub lenslet_rotation_deg: f64,
    /// The x and y of the lenslet array's middle, measured from the frame's middle.
    pub lenslet_shift_px: [f64; 2],

    /// The width of a window, if a field stop makes it less than the pitch allows.
    pub field_px: Option<usize>,
    /// The rms of the granulation, as a share of its mean.
    pub scene_contrast: f64,
    /// The usual distance between its grains.
    pub scene_grain_px: f64,
    /// The time after which it no longer resembles itself.
    pub scene_lifetime_s: f64,
    /// The kind of mirror.
    pub mirror_kind: MirrorKind,
    /// The altitude to which the mirror is conjugated.
    pub mirror_altitude_m: f64,
    /// Actuators across the pupil or, at altitude, across the metapupil. The first and the last lie on its rim.
    pub actuators_across: usize,
    /// How many actuators of that grid exist: those that lie deepest within the pupil.
    pub actuators: usize,
    /// The optical path that a command of 1 adds at its actuator or, for a tip-tilt stage, at the pupil's edge.
    pub stroke_um: f64,
    /// The share of the stroke that is left one pitch away.
    pub coupling: f64,
    /// How the sensor sees the mirror flipped. The flip comes first, then the rotation, and then the shift.
    pub mirror_flip: Flip,
    /// How far the sensor sees the mirror turned about its middle, from +x towards +y,
    pub mirror_rotation_deg: f64,
    /// How far the sensor sees the mirror shifted along x and y.
    pub mirror_shift_pitches: [f64; 2],
    /// The actuators that stay at zero whatever they are sent, numbered from zero.
    pub dead_actuators: Vec<usize>,
    /// Whether the mirror moves. If not, it accepts every command and stays flat.
    pub mirror_responds: bool,
    /// The share of an actuator's move that it makes only after a tenth of its stroke in one direction.
    pub hysteresis: f64,
    /// The share of an actuator's move that comes slowly.
    pub creep: f64,
    /// The time constant of that share.
    pub creep_frames: f64,
    /// The time in which an actuator goes from a tenth of a step to nine tenths. With 0 it moves at once.
    pub mirror_rise_us: f64,
    /// The frequency of a resonance of every actuator, if they have one.
    pub mirror_resonance_hz: Option<f64>,
    /// That resonance's damping, as a share of the critical one.
    pub mirror_damping: f64,

    /// Whether there is turbulence. If not, the star shines through still air.
    pub turbulence: bool,
    /// The Fried parameter of all the layers together, at 500 nm.
    pub r0_m: f64,
    /// The outer scale of the turbulence.
    pub outer_scale_m: f64,
    /// The relative strength of each layer.
    pub layer_weights: Vec<f64>,
    /// The altitude of each layer. An empty list puts them all at the ground.
    pub layer_altitudes_m: Vec<f64>,
    /// The speed of each layer.
    pub wind_m_per_s: Vec<f64>,
    /// The direction in which each layer moves, from +x towards +y.
    pub wind_deg: Vec<f64>,
    /// The vibrations in the star's path.
    pub vibrations: Vec<Vibration>,

    /// The type of a pixel. `u8` holds a sixteenth of the counts.
    pub pixel: PixelType,
    /// Photons from the star in one frame, through one fully lit window.
    pub photons_per_window: f64,
    /// The rms read noise of a pixel, in electrons.
    pub read_noise_e: f64,
    /// The gain of the detector.
    pub counts_per_electron: f64,
    /// The mean level without light.
    pub dark_counts: f64,
    /// The rms of that level from pixel to pixel.
    pub dark_rms_counts: f64,
    /// The relative rms of the response from pixel to pixel.
    pub flat_rms: f64,
    /// How many pixels have a dark current.
    pub hot_pixels: usize,
    /// The counts that the dark current adds to each hot pixel, with its shot noise.
    pub hot_pixel_counts: f64,

    /// What goes wrong, if anything.
    pub fault: Option<Fault>,
    /// The first faulty frame. Only star frames count, from zero.
    pub fault_frame: u64,

    /// How each camera differs from the keys above. An empty list means one camera.
    pub cameras: Vec<CameraDesign>,
    /// How each mirror differs from the keys above. An empty list means one mirror.
    pub mirrors: Vec<MirrorDesign>,
}

impl Design {
    /// How many actuators the mirror of a plain design has.
    pub(crate) fn actuator_count(&self) -> usize {
        match self.mirror_kind {
            MirrorKind::Deformable => self.actuators,
            MirrorKind::TipTilt => TipTiltStage::ACTUATORS,
        }
    }

    /// The seed of everything that belongs to one camera. It is `seed` itself if `camera_seed` is zero.
    pub(crate) fn seed_of_camera(&self) -> u64 {
        // A large odd factor keeps the second camera of one seed apart from the first camera of the next seed.
        self.seed ^ self.camera_seed.wrapping_mul(0xd134_2543_de82_ef95)
    }
}

impl Default for Design {
    fn default() -> Self {
        Self {
            seed: 1,
            camera_seed: 0,
            sensor: SensorKind::ShackHartmann,
            spots: Spots::Auto,
            delay_frames: 2.0,
            light: Light::Star,
            lamp_noise: false,
            lamp_counts: 8000.0,
            lamp_flicker: 0.0,
            lamp_drift_px: [0.0; 2],
            stray_light_counts: 0.0,
            vignetting: 0.0,
            diameter_m: 4.0,
            obscuration: 0.2,
            science_wavelength_nm: 1650.0,
            science_aberration_nm: 0.0,
            field_arcsec: 0.0,
            star_arcsec: [0.0; 2],
            science_arcsec: vec![[0.0; 2]],
            pointing_arcsec: [0.0; 2],
            pointing_ramp_s: 0.0,
            frame_px: 128,
            windows_across: 16,
            windows: 204,
            samples_per_window: None,
            sensor_wavelength_nm: 700.0,
            pixel_lambda_over_d: 0.75,
            modulation_lambda_over_d: 3.0,
            sensor_aberration_nm: 20.0,
            lenslet_pitch_px: None,
            lenslet_rotation_deg: 0.0,
            lenslet_shift_px: [0.0; 2],
            field_px: None,
            scene_contrast: 0.04,
            scene_grain_px: 8.0,
            scene_lifetime_s: 300.0,
            mirror_kind: MirrorKind::Deformable,
            mirror_altitude_m: 0.0,
            actuators_across: 17,
            actuators: 228,
            stroke_um: 8.0,
            coupling: 0.35,
            mirror_flip: Flip::None,
            mirror_rotation_deg: 0.0,
            mirror_shift_pitches: [0.0; 2],
            dead_actuators: Vec::new(),
            mirror_responds: true,
            hysteresis: 0.0,
            creep: 0.0,
            creep_frames: 100.0,
            mirror_rise_us: 0.0,
            mirror_resonance_hz: None,
            mirror_damping: 0.3,
            turbulence: true,
            r0_m: 0.12,
            outer_scale_m: 20.0,
            layer_weights: vec![0.6, 0.25, 0.15],
            layer_altitudes_m: Vec::new(),
            wind_m_per_s: vec![8.0, 12.0, 20.0],
            wind_deg: vec![17.0, 101.0, 222.0],
            vibrations: Vec::new(),
            pixel: PixelType::U16,
            photons_per_window: 2000.0,
            read_noise_e: 1.5,
            counts_per_electron: 4.0,
            dark_counts: 100.0,
            dark_rms_counts: 5.0,
            flat_rms: 0.03,
            hot_pixels: 0,
            hot_pixel_counts: 2000.0,
            fault: None,
            fault_frame: 1000,
            cameras: Vec::new(),
            mirrors: Vec::new(),
        }
    }
}
