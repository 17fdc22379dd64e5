//! The entries of `[[sim.cameras]]` and `[[sim.mirrors]]`, and the plain design that a pair of them makes.

use serde::{Deserialize, Serialize};
use strehl_hw::PixelType;

use crate::{Design, Fault, Flip, Light, MirrorKind, SensorKind, Spots};

/// Declares a table of optional overrides of the keys of [`Design`] that have the same names.
macro_rules! overrides {
    ($(#[$doc:meta])* $name:ident { $($key:ident: $type:ty,)+ }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct $name {
            $(
                #[doc = concat!("Overrides [`Design::", stringify!($key), "`].")]
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $key: Option<$type>,
            )+
        }

        impl $name {
            /// The keys that an entry may have.
            pub const KEYS: &[&str] = &[$(stringify!($key)),+];

            fn apply_to(&self, design: &mut Design) {
                $(if let Some(value) = self.$key.clone() {
                    design.$key = value.into();
                })+
            }
        }
    };
}

overrides! {
    /// How one camera differs from the rest of the [`Design`].
    ///
    /// In an [`Instrument`](crate::Instrument), its `light` is what the camera sees while the panel's light is the
    /// star. Every other light of the panel reaches all cameras.
    CameraDesign {
        star_arcsec: [f64; 2],
        light: Light,
        camera_seed: u64,
        sensor: SensorKind,
        spots: Spots,
        lamp_counts: f64,
        stray_light_counts: f64,
        vignetting: f64,
        frame_px: usize,
        windows_across: usize,
        windows: usize,
        samples_per_window: usize,
        sensor_wavelength_nm: f64,
        pixel_lambda_over_d: f64,
        modulation_lambda_over_d: f64,
        sensor_aberration_nm: f64,
        lenslet_pitch_px: f64,
        lenslet_rotation_deg: f64,
        lenslet_shift_px: [f64; 2],
        field_px: usize,
        pixel: PixelType,
        photons_per_window: f64,
        read_noise_e: f64,
        counts_per_electron: f64,
        dark_counts: f64,
        dark_rms_counts: f64,
        flat_rms: f64,
        hot_pixels: usize,
        hot_pixel_counts: f64,
    }
}

overrides! {
    /// How one mirror differs from the rest of the [`Design`].
    MirrorDesign {
        mirror_kind: MirrorKind,
        mirror_altitude_m: f64,
        actuators_across: usize,
        actuators: usize,
        stroke_um: f64,
        coupling: f64,
        delay_frames: f64,
        mirror_flip: Flip,
        mirror_rotation_deg: f64,
        mirror_shift_pitches: [f64; 2],
        dead_actuators: Vec<usize>,
        mirror_responds: bool,
        hysteresis: f64,
        creep: f64,
        creep_frames: f64,
        mirror_rise_us: f64,
        mirror_resonance_hz: f64,
        mirror_damping: f64,
    }
}

impl Design {
    /// How many cameras there are. An empty list means one.
    pub fn camera_count(&self) -> usize {
        self.cameras.len().max(1)
    }

    /// How many mirrors there are. An empty list means one.
    pub fn mirror_count(&self) -> usize {
        self.mirrors.len().max(1)
    }

    /// The plain design that has only this camera and this mirror, each numbered from zero.
    ///
    /// Its bench has the patterns, the static aberration and the lamp frames that the camera has in the whole
    /// instrument while the other mirrors are flat. It keeps a fault only if that befalls one of the two.
    ///
    /// # Panics
    ///
    /// If there is no such camera or no such mirror.
    pub fn part(&self, camera: usize, mirror: usize) -> Design {
        let (cameras, mirrors) = (self.camera_count(), self.mirror_count());
        assert!(camera < cameras, "there is no simulated camera {camera} among {cameras}");
        assert!(mirror < mirrors, "there is no simulated mirror {mirror} among {mirrors}");
        let mut part = Design {
            cameras: Vec::new(),
            mirrors: Vec::new(),
            camera_seed: self.camera_seed.wrapping_add(camera as u64),
            fault: self.fault.filter(|fault| match fault {
                Fault::LostLight | Fault::CameraSilence => camera == 0,
                Fault::Saturation | Fault::WrongSign | Fault::MirrorError | Fault::SlowMirror => mirror == 0,
                Fault::EngineHang => true,
            }),
            ..self.clone()
        };
        if let Some(entry) = self.cameras.get(camera) {
            entry.apply_to(&mut part);
        }
        if let Some(entry) = self.mirrors.get(mirror) {
            entry.apply_to(&mut part);
        }
        part.actuators = part.actuator_count();
        part
    }

    /// The plain design of each mirror.
    pub(crate) fn mirror_parts(&self) -> impl Iterator<Item = Design> {
        (0..self.mirror_count()).map(|mirror| self.part(0, mirror))
    }
}
