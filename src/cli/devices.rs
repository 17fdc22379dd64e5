//! `strehl devices`

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::ValueEnum;
use serde::Serialize;
use strehl_hw::aravis::{self, Found, Interface};
use strehl_hw::milk::{self, Layout};
use strehl_hw::{DeviceError, Loaded, alpao, bmc, plugin};

use super::options::RigOptions;
use super::{Exit, Terminal};
use crate::config::path_text;
use crate::config::{CameraDriver, Config, MirrorDriver};
use crate::error::{About, Result};

/// How long streams are watched, to tell which are being written.
const WATCH_TIME: Duration = Duration::from_millis(200);

#[derive(Clone, Copy, ValueEnum)]
enum Search {
    /// USB3 Vision cameras
    Usb,
    /// GigE Vision cameras. This broadcasts on every network of the machine
    Network,
    /// The fake camera within Aravis
    Fake,
}

/// Show which drivers can load, and which milk streams exist. No device is opened
#[derive(clap::Args)]
#[command(after_help = "With a rig, it uses the libraries and the folder of streams that the rig names.\n\n\
                        Examples:\n  strehl devices\n  strehl devices --config rig.toml\n  strehl devices --search usb")]
pub struct DevicesCommand {
    #[command(flatten)]
    rig: RigOptions,
    /// Also ask Aravis for cameras. Without this, nothing is sent on any network
    #[arg(long, value_name = "WHERE", value_delimiter = ',')]
    search: Vec<Search>,
}

#[derive(Serialize)]
struct Driver {
    name: &'static str,
    camera: bool,
    mirror: bool,
    available: bool,
    #[serde(serialize_with = "path_text::serialize")]
    library: Option<PathBuf>,
    version: Option<String>,
    error: Option<String>,
}

#[derive(Default, Serialize)]
struct ListedStream {
    name: String,
    shape: Option<Vec<usize>>,
    r#type: Option<&'static str>,
    /// The number of frames that the stream has published.
    frames: Option<u64>,
    /// Whether `frames` changed while the stream was watched.
    live: bool,
    error: Option<String>,
}

#[derive(Serialize)]
struct Inventory {
    drivers: Vec<Driver>,
    #[serde(serialize_with = "path_text::serialize_required")]
    milk_folder: PathBuf,
    streams: Vec<ListedStream>,
    /// The cameras that Aravis found. This is `None` without `--search`.
    cameras: Option<Vec<Found>>,
}

impl Driver {
    /// Describes a driver. `probed` is the result of loading its library, or `None` if there is no library to
    /// load.
    fn new(
        name: &'static str,
        [camera, mirror]: [bool; 2],
        probed: Option<Result<Loaded, DeviceError>>,
    ) -> Self {
        let error = probed.as_ref().and_then(|probed| probed.as_ref().err()).map(DeviceError::to_string);
        let (library, version) =
            probed.and_then(Result::ok).map(|loaded| (loaded.path, loaded.version)).unzip();
        Self { name, camera, mirror, available: error.is_none(), library, version: version.flatten(), error }
    }
}

fn camera_library(config: &Config, driver: CameraDriver) -> Option<&Path> {
    config.all_cameras().find(|camera| camera.driver == Some(driver))?.library.as_deref()
}

fn drivers(config: &Config) -> Vec<Driver> {
    const CAMERA: [bool; 2] = [true, false];
    const MIRROR: [bool; 2] = [false, true];
    const BOTH: [bool; 2] = [true, true];
    let mirror_library =
        |driver| config.all_mirrors().find(|mirror| mirror.driver == Some(driver))?.library.as_deref();
    vec![
        Driver::new("sim", BOTH, None),
        Driver::new("movie", CAMERA, None),
        Driver::new("milk", BOTH, None),
        Driver::new("udp", BOTH, None),
        Driver::new("aravis", CAMERA, Some(aravis::probe(camera_library(config, CameraDriver::Aravis)))),
        Driver::new("alpao", MIRROR, Some(alpao::probe(mirror_library(MirrorDriver::Alpao)))),
        Driver::new("bmc", MIRROR, Some(bmc::probe(mirror_library(MirrorDriver::Bmc)))),
        Driver::new("plugin", CAMERA, camera_library(config, CameraDriver::Plugin).map(plugin::probe)),
        Driver::new("plugin", MIRROR, mirror_library(MirrorDriver::Plugin).map(plugin::probe)),
    ]
}

fn streams(folder: &Path) -> Result<Vec<ListedStream>> {
    let names = milk::names(folder).about(format_args!("milk.folder ({})", folder.display()))?;
    let read = |name: &String| Layout::read(&milk::path(folder, name)?);
    let before: Vec<_> = names.iter().map(read).collect();
    std::thread::sleep(if names.is_empty() { Duration::ZERO } else { WATCH_TIME });
    let stream = |(name, before): (String, Result<_, _>)| match read(&name) {
        Ok((layout, frames)) => {
            let slices = (layout.slices > 1).then_some(layout.slices);
            ListedStream {
                name,
                shape: Some(slices.into_iter().chain([layout.height, layout.width]).collect()),
                r#type: Some(layout.value_type()),
                frames: Some(frames),
                live: before.is_ok_and(|(_, earlier)| earlier != frames),
                error: None,
            }
        }
        Err(error) => ListedStream { name, error: Some(error.to_string()), ..ListedStream::default() },
    };
    Ok(names.into_iter().zip(before).map(stream).collect())
}

impl DevicesCommand {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let config = self.rig.read_if_any()?.config;
        let interface =
            |search: &Search| [Interface::Usb, Interface::GigE, Interface::Fake][*search as usize];
        let interfaces: Vec<_> = self.search.iter().map(interface).collect();
        let search = || aravis::search(camera_library(&config, CameraDriver::Aravis), &interfaces);
        let cameras = (!interfaces.is_empty()).then(search).transpose().about("--search")?;
        let milk_folder = config.milk.folder.clone().unwrap_or_else(milk::folder);
        let inventory =
            Inventory { drivers: drivers(&config), streams: streams(&milk_folder)?, milk_folder, cameras };
        terminal.result(&inventory, describe(&inventory))?;
        Ok(Exit::Success)
    }
}

fn describe(Inventory { drivers, milk_folder, streams, cameras }: &Inventory) -> String {
    let mut text = format!("{:8}{:16}state\n", "driver", "for");
    for Driver { name, camera, mirror, library, version, error, .. } in drivers {
        let serves =
            ["mirror", "camera", "camera, mirror"][usize::from(*camera) + usize::from(*camera && *mirror)];
        let state = match (error, library) {
            (Some(error), _) => format!("not available: {error}"),
            (_, Some(library)) => format!("loads {} {}", library.display(), version.as_deref().unwrap_or("")),
            _ if *name == "plugin" => "ready for a library of yours".into(),
            _ => "built in".into(),
        };
        _ = writeln!(text, "{name:8}{serves:16}{}", state.trim_end());
    }
    _ = writeln!(text, "\nmilk streams in {}: {}", milk_folder.display(), streams.len());
    let widest = streams.iter().map(|stream| stream.name.chars().count()).fold(22, usize::max);
    for ListedStream { name, shape, r#type, frames, live, error } in streams {
        let sides: Vec<_> = shape.iter().flatten().map(usize::to_string).collect();
        let holds = format!("{} {}", sides.join(" x "), r#type.unwrap_or(""));
        let state =
            format!("{holds:20}  {} frames, {}", frames.unwrap_or(0), if *live { "live" } else { "still" });
        let line = format!("  {name:widest$}  {}", error.as_ref().unwrap_or(&state));
        _ = writeln!(text, "{}", line.replace(char::is_control, "?"));
    }
    let Some(cameras) = cameras else {
        return text + "\nAdd --search usb or --search network to look for cameras.";
    };
    _ = writeln!(text, "\ncameras: {}", cameras.len());
    for Found { device, vendor, model, protocol, .. } in cameras {
        let line = format!("  device = {device:?}    {vendor} {model}, {protocol}");
        _ = writeln!(text, "{}", line.replace(char::is_control, "?"));
    }
    text
}
