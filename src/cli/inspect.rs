//! `strehl inspect`

use std::path::PathBuf;

use serde::Serialize;

use super::terminal::fields;
use super::{Exit, Terminal};
use crate::error::{About, Result};
use crate::formats::{ImageReader, Reading, Statistics, shape_text};

/// Show how a file is read: its shape, its range, and which part of it is taken
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  strehl inspect dark.fits\n  strehl inspect 'bench.mat[flat]' --json\n  strehl inspect frames/"
)]
pub struct Inspect {
    /// FITS, npy, npz, HDF5, .mat, TIFF, PNG, BMP, PGM, text, or a folder of numbered frames. FILE[NAME] chooses a part
    file: PathBuf,
}

#[derive(Serialize)]
struct Inspection {
    shape: Vec<usize>,
    #[serde(flatten)]
    statistics: Statistics,
    #[serde(flatten)]
    reading: Reading,
}

impl Inspect {
    pub fn run(self, terminal: &Terminal) -> Result<Exit> {
        let reader = ImageReader::open(&self.file).about(self.file.display())?;
        let (shape, mut reading) = (reader.shape().to_vec(), reader.reading().clone());
        reading.notes.extend(reader.doubt_about_frames().map(|doubt| format!("as frames, {doubt}")));
        let statistics =
            Statistics::of(reader, &mut terminal.progress("reading")).about(self.file.display())?;
        let inspection = Inspection { shape, statistics, reading };
        terminal.result(&inspection, describe(&inspection))?;
        Ok(Exit::Success)
    }
}

fn describe(Inspection { shape, statistics, reading }: &Inspection) -> String {
    let Reading { format, part, other_parts, stored, bzero, bscale, blank, notes, .. } = reading;
    let Statistics { min, max, mean, not_finite } = *statistics;
    let bracketed = |part: &String| format!("[{}]", part.escape_debug());
    let others: Vec<_> = other_parts.iter().map(bracketed).collect();
    let figure = |value: Option<f64>| value.map(|value| format!("{value:?}"));
    let lines = [
        ("shape", Some(shape_text(shape))),
        ("min", figure(min)),
        ("max", figure(max)),
        ("mean", figure(mean)),
        ("not finite", (not_finite > 0).then(|| format!("{not_finite} values, which the figures leave out"))),
        ("format", Some(format.clone())),
        ("part", part.as_ref().map(bracketed)),
        ("other parts", (!others.is_empty()).then(|| others.join(" "))),
        ("stored as", Some(stored.to_string())),
        ("scaling", bzero.zip(*bscale).map(|(zero, scale)| format!("{zero} + {scale} x stored"))),
        ("blank", blank.map(|blank| format!("{blank} is read as NaN"))),
    ];
    let given = lines.into_iter().filter_map(|(label, text)| Some((label, text?)));
    fields(given.chain(notes.iter().map(|note| ("note", note.clone()))))
}
