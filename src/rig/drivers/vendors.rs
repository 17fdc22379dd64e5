//! Opens the mirrors of `driver = "alpao"` and `driver = "bmc"`.

use strehl_hw::alpao::{self, AlpaoMirror};
use strehl_hw::bmc::{self, BmcMirror};
use strehl_hw::{Device, DeviceError, Mirror};

use super::required;
use crate::config::{MirrorConfig, key};
use crate::error::{About, Error, Result};
use crate::realtime::Guard;

pub fn alpao(mirror: &MirrorConfig) -> Result<Box<dyn Mirror>> {
    let mut settings = alpao::Settings::default();
    settings.serial =
        required(key::mirror::serial, &mirror.serial, "give the mirror's, such as \"BAL002\"")?.clone();
    settings.library = mirror.library.clone();
    settings.reset_on_exit = mirror.reset_on_exit;
    for (key, value) in mirror.options.iter().flatten() {
        let number = value.as_float().or(value.as_integer().map(|number| number as f64));
        let number = number.ok_or_else(|| Error::new(format!("mirror.options.{key} is not a number")))?;
        settings.parameters.push((key.clone(), number));
    }
    alpao::probe(settings.library.as_deref()).map_err(without_sdk)?;
    let opened = open(settings.device(), || AlpaoMirror::open(&settings))?;
    if let Some(refusal) = opened.reset_on_close_refusal() {
        tracing::warn!(
            "{} may jump to zero when it is released, because its SDK would not turn ResetOnClose off \
             ({refusal}); with mirror.safe = 0 it is ramped there first",
            opened.device().name
        );
    }
    Ok(Box::new(opened))
}

pub fn bmc(mirror: &MirrorConfig) -> Result<Box<dyn Mirror>> {
    let mut settings = bmc::Settings::default();
    settings.serial =
        required(key::mirror::serial, &mirror.serial, "give the mirror's 11 characters")?.clone();
    settings.library = mirror.library.clone();
    settings.map = mirror.channel_map.clone();
    settings.square_root = mirror.square_root;
    settings.reset_on_exit = mirror.reset_on_exit;
    bmc::probe(settings.library.as_deref()).map_err(without_sdk)?;
    Ok(Box::new(open(settings.device(), || BmcMirror::open(&settings))?))
}

fn without_sdk(cause: DeviceError) -> Error {
    Error::new(cause).help("install the SDK that came with the mirror, or set mirror.library to its file")
}

/// An SDK may move a mirror as it opens it, so one that another loop holds is refused beforehand.
fn open<M>(device: Device, open: impl FnOnce() -> Result<M, DeviceError>) -> Result<M> {
    Guard::require_unclaimed(&device)?;
    open().about(device.name)
}
