//! Opens the camera and the mirror of `driver = "udp"`.

use strehl_hw::udp::{self, Coding, UdpMirror};
use strehl_hw::{Camera, FrameFormat, Mirror, PixelType};

use super::required;
use crate::config::{Config, Encoding, key};
use crate::error::{About, Result, ensure};
use crate::pipeline::Limits;

pub fn camera(config: &Config, core: Option<usize>) -> Result<Box<dyn Camera>> {
    let camera = &config.camera;
    let listen = required(
        key::camera::listen,
        &camera.listen,
        "give this machine's address and a port, such as \"192.168.7.1:5005\"",
    )?;
    let help = "a UDP camera cannot be asked, so give the size of its frames";
    let format = FrameFormat {
        width: *required(key::camera::width, &camera.width, help)?,
        height: *required(key::camera::height, &camera.height, help)?,
        pixel: camera.pixel.unwrap_or(PixelType::U16),
    };
    let mut reception = udp::Reception::new(format);
    reception.readout = camera.readout;
    reception.sender = camera.sender;
    reception.slots = camera.slots;
    reception.core = core;
    reception.spins = camera.core.is_some();
    Ok(Box::new(udp::camera(udp::listen(*listen).about(key::camera::listen.name)?, reception)?))
}

pub fn mirror(config: &Config) -> Result<Box<dyn Mirror>> {
    let mirror = &config.mirror;
    let address = required(
        key::mirror::address,
        &mirror.address,
        "give the mirror's address and port, such as \"192.168.7.2:5006\"",
    )?;
    let actuators = *required(
        key::mirror::actuators,
        &mirror.actuators,
        "a UDP mirror cannot be asked, so give its count",
    )?;
    let coding = coding(config, actuators)?;
    let packet_bytes = mirror.packet_bytes.unwrap_or(udp::PACKET_BYTES);
    Ok(Box::new(UdpMirror::open(*address, actuators, coding, packet_bytes).about(key::mirror::address.name)?))
}

/// How the commands are encoded in their packets.
pub fn coding(config: &Config, actuators: usize) -> Result<Coding> {
    let mirror = &config.mirror;
    Ok(if mirror.encoding == Some(Encoding::U16) {
        let &[low, high] = required(
            key::mirror::scale,
            &mirror.scale,
            "give the commands that 0 and 65535 stand for, such as [-1, 1]",
        )?;
        let (low, high) = (low as f32, high as f32);
        ensure!(
            low < high && (high - low).is_finite(),
            "mirror.scale is [{low}, {high}], but must rise and be finite"
        );
        let limits = Limits::load(mirror, actuators, None)?;
        ensure!(
            limits.min.iter().chain(&limits.max).all(|bound| (low..=high).contains(bound)),
            "mirror.min and mirror.max must lie within mirror.scale, which is [{low}, {high}]"
        );
        Coding::U16 { low, high }
    } else {
        ensure!(mirror.scale.is_none(), "mirror.scale needs mirror.encoding = \"u16\"");
        Coding::F32
    })
}
