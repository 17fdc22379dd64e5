//! Saves one turn's frame, slopes, flux and command as FITS files.

use std::path::Path;

use strehl_hw::FrameFormat;

use super::manifest::FRAME_FILES;
use crate::error::Result;
use crate::formats::{Sample, make_folder, refuse_existing, write_image};
use crate::realtime::Record;

pub fn save_snapshot(folder: &Path, record: &Record, formats: &[FrameFormat]) -> Result<()> {
    let file = |name: &str| folder.join(format!("{name}.fits"));
    let vectors = ["slopes", "flux", "command"].map(file);
    let frames: Vec<_> =
        FRAME_FILES[..formats.len()].iter().map(|name| file(&name.replace("frames", "frame"))).collect();
    make_folder(folder)?;
    vectors.iter().chain(&frames).try_for_each(|path| refuse_existing(path))?;
    let mut pixels = &record.pixels[..];
    for (path, format) in frames.iter().zip(formats) {
        write_image(
            path,
            format.pixel.into(),
            &[format.height, format.width],
            pixels.split_off(..format.bytes()).unwrap_or_default(),
        )?;
    }
    for (path, values) in vectors.iter().zip([&record.slopes, &record.flux, &record.sent]) {
        write_image(path, Sample::F32, &[values.len()], values)?;
    }
    Ok(())
}
