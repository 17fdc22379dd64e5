//! The bench's end of each driver: where its frames go, and where its commands come from.

use std::path::PathBuf;
use std::time::Duration;

use strehl_hw::milk::{MilkCamera, StreamWriter};
use strehl_hw::udp::{self, CommandReceiver, FrameSender};
use strehl_hw::{Arrival, Camera, Counter, FrameFormat, PixelType, Progress, clock};

use crate::config::{CameraDriver, Config, MirrorDriver, key};
use crate::error::{About, Error, Result, ensure};
use crate::pipeline::Limits;
use crate::rig::drivers::{self, milk};

fn unset(key: &str) -> Error {
    Error::new(format!("{key} is not set"))
}

fn create(
    config: &Config,
    key: &str,
    name: &Option<String>,
    format: FrameFormat,
    slices: usize,
) -> Result<(StreamWriter, PathBuf)> {
    let path = milk::path(config, key, name.as_ref().ok_or_else(|| unset(key))?)?;
    Ok((StreamWriter::create(&path, format, slices, &config.milk.version).about(key)?, path))
}

pub enum FrameOutput {
    Milk(StreamWriter),
    Udp { sender: FrameSender, height: usize, rows_per_packet: usize, readout_ns: u64 },
}

impl FrameOutput {
    pub fn open(config: &Config, format: FrameFormat, slices: usize) -> Result<Self> {
        let camera = &config.camera;
        if camera.driver == Some(CameraDriver::Milk) {
            let (stream, _) = create(config, key::camera::stream.name, &camera.stream, format, slices)?;
            return Ok(Self::Milk(stream.landing(camera.landing)));
        }
        ensure!(slices == 1, "--slices is for a milk stream");
        let mut to = camera.listen.ok_or_else(|| unset(key::camera::listen.name))?;
        if to.ip().is_unspecified() {
            to.set_ip(if to.is_ipv4() {
                [127, 0, 0, 1].into()
            } else {
                std::net::Ipv6Addr::LOCALHOST.into()
            });
        }
        let sender = FrameSender::open(to, format, camera.readout).about(key::camera::listen.name)?;
        let readout_ns = Duration::from_secs_f64(camera.readout_us / 1e6).as_nanos() as u64;
        let blocks = if readout_ns > 0 { camera.readout_blocks } else { 1 };
        let rows_per_packet = format.height.div_ceil(blocks).min(sender.most_rows());
        Ok(Self::Udp { sender, height: format.height, rows_per_packet, readout_ns })
    }

    /// Hands a frame over so that its last row goes at `due_ns`.
    pub fn publish(&mut self, number: u64, pixels: &[u8], due_ns: u64) {
        match self {
            Self::Milk(stream) => {
                clock::wait_until(due_ns);
                stream.publish(pixels);
            }
            Self::Udp { sender, height, rows_per_packet, readout_ns } => {
                for first in (0..*height).step_by(*rows_per_packet) {
                    let rows = (*height - first).min(*rows_per_packet);
                    let rows_left = (*height - first - rows) as u64;
                    clock::wait_until(due_ns.saturating_sub(*readout_ns * rows_left / *height as u64));
                    sender.send(number as u32, pixels, first, rows);
                }
            }
        }
    }
}

pub enum CommandInput {
    /// The bench creates the channel and keeps it locked, and reads it as it would a camera.
    Milk {
        _made: Box<StreamWriter>,
        channel: Box<MilkCamera>,
        cells: Vec<usize>,
        received: Vec<f32>,
    },
    Udp(Box<CommandReceiver>),
    None,
}

impl CommandInput {
    pub fn open(config: &Config, limits: &Limits) -> Result<Self> {
        let (mirror, actuators) = (&config.mirror, limits.flat.len());
        match mirror.driver {
            Some(MirrorDriver::Milk) => {
                let grid = milk::grid(limits.map.clone(), actuators);
                let format = FrameFormat { width: grid.width, height: grid.height, pixel: PixelType::F32 };
                let (made, path) = create(config, key::mirror::stream.name, &mirror.stream, format, 1)?;
                let channel = Box::new(MilkCamera::open(&path).about(key::mirror::stream.name)?);
                Ok(Self::Milk {
                    _made: Box::new(made),
                    channel,
                    cells: grid.cells,
                    received: vec![0.0; actuators],
                })
            }
            Some(MirrorDriver::Udp) => {
                let socket = udp::listen(mirror.address.ok_or_else(|| unset(key::mirror::address.name))?)
                    .about(key::mirror::address.name)?;
                Ok(Self::Udp(Box::new(CommandReceiver::new(
                    socket,
                    actuators,
                    drivers::udp::coding(config, actuators)?,
                )?)))
            }
            _ => Ok(Self::None),
        }
    }

    pub fn counters(&self) -> Vec<Counter> {
        if let Self::Udp(receiver) = self { receiver.counters() } else { Vec::new() }
    }

    /// Reads the newest command into `command`, and returns whether a new, whole one had come.
    pub fn receive(&mut self, command: &mut [f32]) -> Result<bool> {
        match self {
            Self::Milk { channel, cells, received, .. } => {
                let Arrival::Frame(frame) = channel.newest().about(key::mirror::stream.name)? else {
                    return Ok(false);
                };
                let grid = channel.ring().view(frame.slot).cast::<f32>();
                received.iter_mut().zip(cells).for_each(|(value, cell)| *value = grid.get(*cell));
                let is_whole = channel.progress(frame) != Progress::Lost;
                if is_whole {
                    command.copy_from_slice(received);
                }
                Ok(is_whole)
            }
            Self::Udp(receiver) => Ok(receiver.receive(command) > 0),
            Self::None => Ok(false),
        }
    }
}
