//! Four by four windows that see a mirror of five by five actuators, under drifting waves.

use std::fs;
use std::net::{SocketAddr, UdpSocket};
use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::time::Duration;

use rand::{Rng, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::{Value, json};

use crate::api::Api;
use crate::shell::{Job, Shell, eventually};

const WINDOWS_ACROSS: usize = 4;
const ACROSS: usize = WINDOWS_ACROSS + 1;
pub const ACTUATORS: usize = ACROSS * ACROSS;
const FRAME_PX: usize = 4 * WINDOWS_ACROSS;
const PERIOD: Duration = Duration::from_millis(2);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The range is this far either side of zero.
    pub range: f64,
    pub slew: f64,
    pub neighbour: f64,
    pub stroke: f64,
}

pub const LIMITS: Limits = Limits { range: 0.5, slew: 0.02, neighbour: 0.25, stroke: 5.0 };

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Light {
    Star,
    /// Every pixel has this value.
    Even(f32),
    Noise,
    /// The star, with a tenth of the pixels huge or not finite.
    Wild,
    /// Packets that are cut short.
    Broken,
    Silent,
}

pub struct State {
    pub light: Light,
    pub shape: [f64; ACTUATORS],
    /// A command must keep one of these. There are two while a change is on its way.
    allowed: Vec<Limits>,
    pub commands: u64,
    /// Commands that never came. The step over one cannot be judged.
    pub lost: u64,
    harm: Option<String>,
    next_id: u32,
    /// The numbers of the last mark that was sent behind the commands, and of the last that came.
    marks: [u64; 2],
}

pub struct Bench {
    pub shell: Shell,
    state: Arc<Mutex<State>>,
    mirror: SocketAddr,
}

/// All x, then all y, from the four actuators at each window's corners.
fn slopes_of(shape: &[f64]) -> Vec<f64> {
    let corners = |window: usize| {
        let first = window / WINDOWS_ACROSS * ACROSS + window % WINDOWS_ACROSS;
        [0, 1, ACROSS, ACROSS + 1].map(|offset| shape[first + offset])
    };
    let windows = (0..WINDOWS_ACROSS.pow(2)).map(corners);
    let along_x = windows.clone().map(|[a, b, c, d]| (b + d - a - c) / 2.0);
    along_x.chain(windows.map(|[a, b, c, d]| (c + d - a - b) / 2.0)).collect()
}

impl Limits {
    /// No rounding is forgiven.
    fn broken_by(&self, command: &[f64], last: Option<&[f64]>) -> Option<&'static str> {
        let any = |is_broken: &dyn Fn(usize) -> bool| (0..ACTUATORS).any(is_broken);
        let is_steep = |a: usize, b: usize| b < ACTUATORS && (command[a] - command[b]).abs() > self.neighbour;
        let rules = [
            ("finite", any(&|a| !command[a].is_finite())),
            ("range", any(&|a| command[a].abs() > f64::from(self.range as f32))),
            ("slew", last.is_some_and(|last| any(&|a| (command[a] - last[a]).abs() > self.slew))),
            ("neighbour", any(&|a| is_steep(a, a + ACROSS) || (a + 1) % ACROSS > 0 && is_steep(a, a + 1))),
            ("stroke", command.iter().map(|value| value.abs()).sum::<f64>() > self.stroke),
        ];
        rules.into_iter().find_map(|(rule, is_broken)| is_broken.then_some(rule))
    }

    pub fn keys(&self) -> Value {
        json!({
            "mirror.min": -self.range,
            "mirror.max": self.range,
            "mirror.slew": self.slew,
            "mirror.neighbour": self.neighbour,
            "mirror.stroke": self.stroke,
        })
    }
}

impl State {
    fn receive(&mut self, packet: &[u8]) {
        if let Ok(number) = packet.try_into() {
            self.marks[1] = u64::from_le_bytes(number);
            return;
        }
        let id = u32::from_le_bytes(packet[12..16].try_into().unwrap());
        let command: Vec<f64> =
            packet[24..].as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes).into()).collect();
        // A new process counts from zero.
        let follows = id == 0 || id == self.next_id;
        let broken: Option<Vec<_>> = self
            .allowed
            .iter()
            .map(|limits| limits.broken_by(&command, follows.then_some(&self.shape)))
            .collect();
        if let Some(rules) = broken {
            let (allowed, last) = (&self.allowed, self.shape);
            self.harm.get_or_insert(format!(
                "{rules:?} of {allowed:?}, from {last:?} to command {id}, {command:?}"
            ));
        }
        self.shape.copy_from_slice(&command);
        self.next_id = id + 1;
        self.commands += 1;
        self.lost += u64::from(!follows);
    }

    fn expose(&self, frame: u32, random: &mut impl Rng) -> Vec<f32> {
        let wave = |actuator: usize| {
            let (x, y, t) = ((actuator % ACROSS) as f64, (actuator / ACROSS) as f64, f64::from(frame));
            0.15 * (0.9 * x - 0.4 * y + 0.011 * t).sin() + 0.15 * (0.3 * x + 0.8 * y + 0.017 * t + 1.0).sin()
        };
        let wavefront: Vec<_> =
            (0..ACTUATORS).map(|actuator| self.shape[actuator] + wave(actuator)).collect();
        let (slopes, mut pixels) = (slopes_of(&wavefront), vec![0.0; FRAME_PX.pow(2)]);
        for window in 0..slopes.len() / 2 {
            let [x, y] =
                [window, window + slopes.len() / 2].map(|index| 1.5 + slopes[index].clamp(-1.49, 1.49));
            let row = 4 * (window / WINDOWS_ACROSS) + y as usize;
            let first = row * FRAME_PX + 4 * (window % WINDOWS_ACROSS) + x as usize;
            for (down, y_share) in [(0, 1.0 - y.fract()), (FRAME_PX, y.fract())] {
                pixels[first + down] = (1e3 * y_share * (1.0 - x.fract())) as f32;
                pixels[first + down + 1] = (1e3 * y_share * x.fract()) as f32;
            }
        }
        let wild = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, 3e38, -3e38, 1e-44];
        for pixel in &mut pixels {
            match self.light {
                Light::Even(value) => *pixel = value,
                Light::Noise => *pixel = 1e3 * random.random::<f32>().powi(8),
                Light::Wild if random.random_bool(0.1) => *pixel = wild[random.random_range(0..wild.len())],
                _ => {}
            }
        }
        pixels
    }
}

fn be_the_mirror(state: Weak<Mutex<State>>, socket: UdpSocket) {
    socket.set_read_timeout(Some(Duration::from_millis(100))).unwrap();
    let mut packet = [0; 1024];
    while let Some(state) = state.upgrade() {
        if let Ok(length) = socket.recv(&mut packet) {
            state.lock().unwrap().receive(&packet[..length]);
        }
    }
}

fn be_the_camera(state: Weak<Mutex<State>>, address: SocketAddr) {
    let (socket, mut random) =
        (UdpSocket::bind("127.0.0.1:0").unwrap(), Xoshiro256PlusPlus::seed_from_u64(0));
    for frame in 0u32.. {
        std::thread::sleep(PERIOD);
        let Some(state) = state.upgrade() else { return };
        let state = state.lock().unwrap();
        let mut packet = b"STRL\x01\x01\x04\x00".to_vec();
        packet.extend([FRAME_PX as u16; 2].into_iter().flat_map(u16::to_le_bytes));
        packet.extend([frame, 0, FRAME_PX as u32].into_iter().flat_map(u32::to_le_bytes));
        packet.extend(state.expose(frame, &mut random).into_iter().flat_map(f32::to_le_bytes));
        if state.light == Light::Broken {
            packet.truncate(random.random_range(0..packet.len()));
        }
        if state.light != Light::Silent {
            _ = socket.send_to(&packet, address);
        }
    }
}

impl Bench {
    /// Writes `rig.toml`. Only the light and the mirror can trip its loop.
    pub fn new() -> Self {
        let shell = Shell::new();
        let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
        let mirror = socket.local_addr().unwrap();
        // Nothing else binds this address, so the port stays free between one loop and the next.
        let camera = UdpSocket::bind("127.0.0.77:0").unwrap().local_addr().unwrap();

        let grid = |across: usize| (0..across * across).map(move |cell| [cell % across, cell / across]);
        let windows = grid(WINDOWS_ACROSS).flat_map(|[x, y]| [4 * x, 4 * y, 4, 4]);
        shell.write_fits("windows.fits", &[16, 4], windows.map(|value| value as f64));
        shell.write_fits("positions.fits", &[ACTUATORS, 2], grid(ACROSS).flatten().map(|value| value as f64));
        let poke = |poked| {
            (0..ACTUATORS).map(|actuator| if actuator == poked { 0.25 } else { 0.0 }).collect::<Vec<_>>()
        };
        shell.write_fits(
            "matrix.fits",
            &[ACTUATORS, 32],
            (0..ACTUATORS).flat_map(|poked| slopes_of(&poke(poked))),
        );
        let Limits { range, slew, neighbour, stroke } = LIMITS;
        let rig = format!(
            r#"
            loop = {{ rate_hz = 500, realtime = false, engine = "cpu" }}
            trip = {{ missed_frames = 0, silence_frames = 100000, saturated_frames = 0 }}
            camera = {{ driver = "udp", listen = "{camera}", width = {FRAME_PX}, height = {FRAME_PX}, pixel = "f32" }}
            sensor = {{ subapertures = "windows.fits" }}
            control = {{ matrix = "matrix.fits" }}
            [mirror]
            driver = "udp"
            address = "{mirror}"
            actuators = {ACTUATORS}
            positions = "positions.fits"
            min = -{range}
            max = {range}
            slew = {slew}
            neighbour = {neighbour}
            stroke = {stroke}
            "#
        );
        fs::write(shell.path("rig.toml"), rig).unwrap();

        let state = Arc::new(Mutex::new(State {
            light: Light::Star,
            shape: [0.0; ACTUATORS],
            allowed: vec![LIMITS],
            commands: 0,
            lost: 0,
            harm: None,
            next_id: 0,
            marks: [0; 2],
        }));
        let (for_mirror, for_camera) = (Arc::downgrade(&state), Arc::downgrade(&state));
        std::thread::spawn(move || be_the_mirror(for_mirror, socket));
        std::thread::spawn(move || be_the_camera(for_camera, camera));
        Self { shell, state, mirror }
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// The mirror's shape once it has taken every command sent so far, provided that it has come to no harm.
    #[track_caller]
    pub fn shape(&self) -> [f64; ACTUATORS] {
        self.state().marks[0] += 1;
        let (mark, socket) = (self.state().marks[0], UdpSocket::bind("127.0.0.1:0").unwrap());
        eventually("the mark behind the commands", || {
            socket.send_to(&mark.to_le_bytes(), self.mirror).unwrap();
            self.state().marks[1] == mark
        });
        let harm = self.state().harm.clone();
        assert_eq!(harm, None);
        self.state().shape
    }

    #[track_caller]
    pub fn is_parked(&self) -> bool {
        self.shape() == [0.0; ACTUATORS]
    }

    /// From the next command on.
    pub fn allow(&self, limits: &[Limits]) {
        self.shape();
        self.state().allowed = limits.into();
    }

    /// Starts the loop with these options.
    pub fn start(&self, options: &str) -> (Job, Api) {
        self.attach(self.shell.start(&format!("run --config rig.toml --json {options}")))
    }

    /// Waits until a loop that is starting answers.
    pub fn attach(&self, job: Job) -> (Job, Api) {
        eventually("the loop's file", || self.shell.path(format!("runtime/loop-{}.json", job.id())).exists());
        let api = Api::of(&self.shell, &job);
        api.status();
        (job, api)
    }

    /// Waits until a closed loop has taken the mirror well away from its safe shape.
    pub fn await_correction(&self) {
        eventually("a correction", || self.shape().iter().any(|value| value.abs() > 0.1));
    }
}
