//! `strehl sim`

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use clap::ValueEnum;
use strehl_hw::milk;
use strehl_sim::Light;

use super::options::{RigOptions, duration};
use super::terminal::fields;
use super::{Exit, Terminal, run, signals};
use crate::config::{CameraDriver, Config, MirrorDriver, key};
use crate::error::{About, Result, ensure};
use crate::realtime::pin;
use crate::rig::{Served, ServedOptions, Service};

#[derive(Clone, Copy, ValueEnum)]
enum LightFlag {
    /// The star, through the atmosphere
    Star,
    /// A point source, with no turbulence
    Lamp,
    /// Uniform light on the detector
    Flat,
    Off,
}

/// Serve the simulated bench to another process, over milk streams or UDP
#[derive(clap::Args)]
#[command(
    after_help = "It stands in for the milk or udp devices that the rig names. A simulated rig is served as the streams \
                        strehl_camera and strehl_mirror. SIGUSR1 closes the shutter, and opens it again.\n\n\
                        Examples:\n  strehl sim --preset lab --out rehearsal\n  \
                        strehl run --config rehearsal/rig.toml --closed    # in another terminal\n  \
                        strehl sim --preset lab --udp 5005 --out over-udp\n  strehl sim --config rig.toml --light lamp"
)]
pub struct Sim {
    #[command(flatten)]
    rig: RigOptions,
    /// Send frames to this port of the loopback address, and take commands on the next. Several cameras, and then several mirrors, take the ports in a row
    #[arg(long, value_name = "PORT", value_parser = clap::value_parser!(u16).range(1..65535))]
    udp: Option<u16>,
    /// Write a rig.toml for the controller into this new folder, with the bench's own calibration
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// What the sensor looks at
    #[arg(long, default_value = "star")]
    light: LightFlag,
    /// Make each frame when the last one's command has come, not by the clock
    #[arg(long)]
    lockstep: bool,
    /// Play a film of the closed loop, which ignores the commands and keeps any pace: for timing tests
    #[arg(long, conflicts_with_all = ["lockstep", "light"])]
    film: bool,
    /// Make the camera's stream a ring of this many frames
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=1024))]
    slices: u16,
    /// Run on this core
    #[arg(long, value_name = "N")]
    core: Option<usize>,
    /// Stop after this many frames, or when the controller falls silent without parking
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    frames: Option<u64>,
    /// Stop after this long (10s, 5m, 2h), or when the controller falls silent without parking
    #[arg(long, value_name = "TIME", value_parser = duration)]
    duration: Option<Duration>,
}

impl Sim {
    /// Returns the rig, changed if necessary to name the milk or UDP devices that the simulator stands in
    /// for.
    fn config(&self) -> Result<Config> {
        let mut config = self.rig.read()?.config;
        let is_simulated = config.camera_at(0).driver.is_none_or(CameraDriver::is_simulated);
        ensure!(
            is_simulated || self.udp.is_none(),
            "--udp is for a simulated rig, and this one names its own devices"
        );
        let streams = |plain: &str, names: Vec<Option<&str>>| -> Vec<_> {
            names
                .into_iter()
                .filter(|_| is_simulated)
                .map(|name| name.map_or(plain.into(), |name| format!("{plain}_{name}")))
                .collect()
        };
        let (cameras, mirrors) = (
            streams("strehl_camera", config.camera_names()),
            streams("strehl_mirror", config.mirror_names()),
        );
        let (first_mirror, count) = (cameras.len(), cameras.len() + mirrors.len());
        ensure!(
            self.udp.is_none_or(|port| usize::from(port) + count <= 1 << 16),
            "--udp needs {count} ports in a row"
        );
        let address =
            |device: usize| self.udp.map(|port| SocketAddr::from(([127, 0, 0, 1], port + device as u16)));
        for (number, stream) in cameras.into_iter().enumerate() {
            let camera = config.camera_at_mut(number);
            camera.listen = address(number);
            camera.driver = Some(if self.udp.is_some() { CameraDriver::Udp } else { CameraDriver::Milk });
            camera.stream = camera.stream.take().or(self.udp.is_none().then_some(stream));
        }
        for (number, stream) in mirrors.into_iter().enumerate() {
            let mirror = config.mirror_at_mut(number);
            mirror.address = address(first_mirror + number);
            mirror.driver = Some(if self.udp.is_some() { MirrorDriver::Udp } else { MirrorDriver::Milk });
            mirror.stream = mirror.stream.take().or(self.udp.is_none().then_some(stream));
        }
        let milk = &mut config.milk;
        let folder = milk.folder.take().unwrap_or_else(milk::folder);
        milk.folder = Some(std::path::absolute(folder).about(key::milk::folder.name)?);
        config.with(&[])
    }

    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let config = self.config()?;
        let devices = describe_devices(&config);
        let light = [Light::Star, Light::Lamp, Light::Flat, Light::Off][self.light as usize];
        let Self { lockstep, film: filmed, out, frames, duration, .. } = self;
        let options =
            ServedOptions { lockstep, filmed, light, slices: self.slices.into(), out, frames, duration };
        let served = Served::open(config, options, &mut terminal.progress("poking"))?;
        ensure!(self.core.is_none_or(pin), "--core names a core that this process cannot have");
        let (stop, toggled) = signals::stop_and_toggle_flags()?;
        tracing::info!("serving {devices}");
        if let Some(rig) = served.rig() {
            tracing::info!("to close the loop: strehl run --config {} --closed", rig.display());
        }

        let (mut line, mut shut) = (terminal.status_line(), false);
        let service = served.run(&stop, |panel| {
            if toggled.swap(false, Relaxed) {
                shut = !shut;
                panel.set_light(if shut { Light::Off } else { light });
                tracing::info!("the shutter is {}", if shut { "closed" } else { "open" });
            }
            line.show(|| {
                panel.score().map_or("serving".into(), |score| format!("serving  Strehl {:.2}", score.latest))
            });
        })?;
        drop(line);
        terminal.result(&service, describe(&service))?;
        Ok(Exit::failed_if(service.tripped))
    }
}

fn describe_devices(config: &Config) -> String {
    let folder = config.milk.folder.clone().unwrap_or_default();
    let place = |stream: &Option<String>, address: Option<SocketAddr>| {
        let stream = stream.as_ref().map(|name| format!("the stream {name} in {}", folder.display()));
        stream.or(address.map(|address| format!("UDP {address}"))).unwrap_or("nowhere".into())
    };
    let cameras: Vec<_> = config.all_cameras().map(|camera| place(&camera.stream, camera.listen)).collect();
    let mirrors: Vec<_> = config.all_mirrors().map(|mirror| place(&mirror.stream, mirror.address)).collect();
    format!("frames to {}, and commands from {}", cameras.join(" and "), mirrors.join(" and "))
}

fn describe(service: &Service) -> String {
    let mut lines = vec![
        ("frames", format!("{} at {:.0} Hz", service.frames, service.rate_hz)),
        ("commands", service.commands.to_string()),
    ];
    lines.extend(run::describe_counts(&service.mirror_counts).map(|counts| ("mirror", counts)));
    lines.extend(service.strehl.zip(service.best_strehl).map(|(strehl, best)| {
        (
            "Strehl",
            format!(
                "{:.3} uncorrected, {best:.3} at best, {:.3} over the whole time",
                strehl.open, strehl.closed
            ),
        )
    }));
    lines.extend(service.tripped.then(|| ("tripped", "the controller fell silent without parking".into())));
    fields(lines)
}
