//! Saves one turn's frame, slopes, flux and command as FITS files.

use std::path::Path;

use strehl_hw::FrameFormat;

use crate::error::Result;
use crate::formats::{Sample, make_folder, refuse_existing, write_image};
use crate::realtime::Record;

pub fn save_snapshot(folder: &Path, record: &Record, format: FrameFormat) -> Result<()> {
    let [frame, vectors @ ..] =
        ["frame", "slopes", "flux", "command"].map(|name| folder.join(format!("{name}.fits")));
    make_folder(folder)?;
    vectors.iter().chain([&frame]).try_for_each(|path| refuse_existing(path))?;
    write_image(&frame, format.pixel.into(), &[format.height, format.width], &record.pixels)?;
    for (path, values) in vectors.iter().zip([&record.slopes, &record.flux, &record.sent]) {
        write_image(path, Sample::F32, &[values.len()], values)?;
    }
    Ok(())
}
