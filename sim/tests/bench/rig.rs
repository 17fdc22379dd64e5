//! Designs to test, and a bench driven from outside as a controller would drive it.

use std::time::Duration;

use strehl_hw::{Exposure, FrameSource, Mirror, PixelType};
use strehl_sim::{Bench, Design, Flip, Instrument, Layout, Light, SensorKind, Sites, Spots, Timing};

pub const PERIOD: Duration = Duration::from_micros(500);

#[track_caller]
pub fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance, "{value} is not within {tolerance} of {expected}");
}

/// A quick bench: a 2 m pupil with 8 x 8 lenslets.
pub fn small(spots: Spots) -> Design {
    Design {
        spots,
        diameter_m: 2.0,
        obscuration: 0.0,
        frame_px: 64,
        windows_across: 8,
        windows: 52,
        actuators_across: 9,
        actuators: 69,
        outer_scale_m: 10.0,
        ..Design::default()
    }
}

/// The default bench, misaligned and with dead actuators and hot pixels.
pub fn crooked(spots: Spots) -> Design {
    Design {
        spots,
        delay_frames: 2.4,
        frame_px: 150,
        lenslet_pitch_px: Some(8.6),
        lenslet_rotation_deg: 4.0,
        lenslet_shift_px: [2.3, -1.2],
        mirror_flip: Flip::X,
        mirror_rotation_deg: 2.0,
        mirror_shift_pitches: [0.3, -0.2],
        dead_actuators: vec![0, 227],
        hot_pixels: 12,
        ..Design::default()
    }
}

pub fn pyramid() -> Design {
    Design {
        sensor: SensorKind::Pyramid,
        diameter_m: 2.5,
        frame_px: 64,
        windows_across: 24,
        windows: 432,
        actuators_across: 11,
        actuators: 96,
        ..Design::default()
    }
}

/// Gives `design` no patterns, no aberration, no rounding and the least delay.
pub fn ideal(design: Design) -> Design {
    Design {
        pixel: PixelType::F32,
        dark_counts: 0.0,
        dark_rms_counts: 0.0,
        flat_rms: 0.0,
        sensor_aberration_nm: 0.0,
        delay_frames: 1.0,
        ..design
    }
}

pub fn decode(pixel: PixelType, bytes: &[u8]) -> Vec<f64> {
    match pixel {
        PixelType::U8 => bytes.iter().map(|&byte| byte.into()).collect(),
        PixelType::U16 => bytes.as_chunks().0.iter().map(|&raw| u16::from_ne_bytes(raw).into()).collect(),
        PixelType::I16 => bytes.as_chunks().0.iter().map(|&raw| i16::from_ne_bytes(raw).into()).collect(),
        PixelType::F32 => bytes.as_chunks().0.iter().map(|&raw| f32::from_ne_bytes(raw).into()).collect(),
    }
}

/// The x and y signal of each site: a centre of gravity in pixels, or a pyramid's differences.
pub fn measure(sites: &Sites, width: usize, frame: &[f64]) -> Vec<[f64; 2]> {
    match sites {
        Sites::Windows(windows) => {
            let centroid = |window: &[u32; 4]| {
                let [x0, y0, w, h] = window.map(|value| value as usize);
                let (mut light, mut moments) = (0.0, [0.0; 2]);
                for (x, y) in (0..h).flat_map(|y| (0..w).map(move |x| (x, y))) {
                    let pixel = frame[(y0 + y) * width + x0 + x];
                    light += pixel;
                    moments[0] += pixel * (x as f64 - (w - 1) as f64 / 2.0);
                    moments[1] += pixel * (y as f64 - (h - 1) as f64 / 2.0);
                }
                moments.map(|moment| if light > 0.0 { moment / light } else { 0.0 })
            };
            windows.iter().map(centroid).collect()
        }
        Sites::Pupils(points) => {
            let points: Vec<_> = points.iter().map(|point| point.map(|at| frame[at as usize])).collect();
            let mean = points.iter().flatten().sum::<f64>() / points.len() as f64;
            points.iter().map(|[a, b, c, d]| [(b + d - a - c) / mean, (c + d - a - b) / mean]).collect()
        }
    }
}

pub struct DrivenBench {
    pub bench: Bench,
    pub layout: Layout,
    period: u64,
}

impl DrivenBench {
    pub fn new(design: &Design, light: Light) -> Self {
        Self::timed(design, light, Timing::Lockstep)
    }

    pub fn timed(design: &Design, light: Light, timing: Timing) -> Self {
        let bench = Bench::new(design, PERIOD, timing).unwrap();
        bench.panel.set_light(light);
        Self { bench, layout: design.layout().unwrap(), period: 0 }
    }

    pub fn try_frame(&mut self) -> Option<Vec<f64>> {
        let mut bytes = vec![0; self.layout.format.bytes()];
        let exposure = self.bench.sensor.expose(self.period, &mut bytes).unwrap();
        self.period += 1;
        (exposure == Exposure::Taken).then(|| decode(self.layout.format.pixel, &bytes))
    }

    pub fn frame(&mut self) -> Vec<f64> {
        self.try_frame().unwrap()
    }

    pub fn frames(&mut self, count: usize) -> Vec<Vec<f64>> {
        (0..count).map(|_| self.frame()).collect()
    }

    pub fn mean_frame(&mut self, count: usize) -> Vec<f64> {
        let frames = self.frames(count);
        (0..frames[0].len())
            .map(|at| frames.iter().map(|frame| frame[at]).sum::<f64>() / count as f64)
            .collect()
    }

    pub fn signals(&self, frame: &[f64]) -> Vec<[f64; 2]> {
        measure(&self.layout.sites, self.layout.format.width, frame)
    }

    /// Sends each actuator the value of `shape` at its position.
    pub fn bend(&mut self, shape: impl Fn([f32; 2]) -> f32) {
        let command: Vec<_> = self.layout.positions.iter().copied().map(shape).collect();
        self.bench.mirror.send(&command).unwrap();
    }
}

pub const ARCSEC: f64 = std::f64::consts::PI / 648_000.0;

/// An instrument in lockstep.
pub struct DrivenInstrument {
    pub instrument: Instrument,
    layouts: Vec<Layout>,
    period: u64,
}

impl DrivenInstrument {
    pub fn new(design: &Design, light: Light) -> Self {
        let instrument = Instrument::new(design, PERIOD, Timing::Lockstep).unwrap();
        instrument.panel.set_light(light);
        let layouts = (0..design.camera_count()).map(|camera| design.part(camera, 0).layout().unwrap());
        Self { instrument, layouts: layouts.collect(), period: 0 }
    }

    pub fn expose(&mut self, camera: usize, period: u64) -> Vec<f64> {
        let format = self.layouts[camera].format;
        let mut bytes = vec![0; format.bytes()];
        self.instrument.sensors[camera].expose(period, &mut bytes).unwrap();
        decode(format.pixel, &bytes)
    }

    /// The next frame of each camera.
    pub fn frames(&mut self) -> Vec<Vec<f64>> {
        self.period += 1;
        (0..self.layouts.len()).map(|camera| self.expose(camera, self.period - 1)).collect()
    }

    /// The signals in the next frame of each camera.
    pub fn signals(&mut self) -> Vec<Vec<[f64; 2]>> {
        let frames = self.frames().into_iter().zip(&self.layouts);
        frames.map(|(frame, layout)| measure(&layout.sites, layout.format.width, &frame)).collect()
    }
}

/// A small bench without flaws, whose star is so bright that its noise does not matter. It has every window.
pub fn bright() -> Design {
    Design { photons_per_window: 1e9, read_noise_e: 0.0, windows: 64, ..ideal(small(Spots::Gaussian)) }
}
