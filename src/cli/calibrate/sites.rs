//! What `spots` and `pupils` share: the frame to search, and the choice between the two.

use std::path::PathBuf;

use strehl_hw::FrameFormat;
use strehl_sim::Light;

use super::Station;
use super::station::AVERAGED;
use crate::calibrate::image::{Image, Point, quantile};
use crate::calibrate::{Outcome, pupils};
use crate::config::SensorKind;
use crate::error::{Result, ensure};

#[derive(clap::Args, Default)]
pub struct Source {
    /// A frame, or frames to average. Without it, the rig's camera looks at the calibration source
    #[arg(value_name = "IMAGE")]
    image: Option<PathBuf>,
    /// A dark frame, or frames to average, in place of the rig's or the folder's
    #[arg(long, value_name = "FILE")]
    dark: Option<PathBuf>,
}

/// A frame as the loop will see it, but for the threshold.
pub struct View {
    pub frame: Image,
    pub format: FrameFormat,
    /// What to call it in an error.
    pub name: String,
    /// That of a dim pixel from frame to frame, if there were frames enough to tell.
    pub noise: Option<f64>,
    /// The lamp scatters light that a fainter star will not, so over a dark the threshold is only for noise.
    pub most_threshold: f64,
}

impl Source {
    pub fn view(&self, station: &mut Station) -> Result<View> {
        let (file, pixels) = (self.image.as_deref(), station.config()?.pixels);
        let mean = match &self.dark {
            None => station.sensor_image(file)?,
            Some(path) => {
                let dark = station.mean_frame(Some(path), Light::Lamp, AVERAGED)?;
                let mut lit = station.mean_frame(file, Light::Lamp, AVERAGED)?;
                let [size, wanted] =
                    [dark.format, lit.format].map(|format| format!("{} x {}", format.height, format.width));
                ensure!(
                    size == wanted,
                    "the dark ({}) is {size}, but the frames are {wanted}",
                    path.display()
                );
                lit.mean.iter_mut().zip(dark.mean).for_each(|(value, dark)| *value -= dark);
                let factors = station.pixel_array("pixels.flat_field", &pixels.flat_field, lit.format)?;
                lit.mean
                    .iter_mut()
                    .zip(factors.iter().flatten())
                    .for_each(|(value, factor)| *value *= factor);
                lit
            }
        };
        let varying = mean.noise.iter().copied().filter(|&noise| noise > 0.0);
        let noise = Some(f64::from(quantile(varying, 0.1))).filter(|_| mean.frames >= 10);
        let is_lamp_over_dark = file.is_none() && (self.dark.is_some() || pixels.dark.is_some());
        Ok(View {
            frame: Image::new(mean.format.width, mean.format.height, mean.mean),
            format: mean.format,
            name: file.map_or("the camera's frame".into(), |file| file.display().to_string()),
            noise,
            most_threshold: noise.filter(|_| is_lamp_over_dark).map_or(f64::INFINITY, |noise| 3.0 * noise),
        })
    }

    /// The threshold counts from the dark, so the loop must take off the same one.
    pub fn note_dark(&self, outcome: &mut Outcome) {
        let note =
            |dark: &PathBuf| format!("the threshold holds where pixels.dark is that of {}", dark.display());
        outcome.notes.extend(self.dark.as_ref().map(note));
    }
}

/// `spots` or `pupils`: whichever `sensor.kind` calls for or, without it, the camera's frame.
pub fn measure(station: &mut Station) -> Result<Outcome> {
    let view = Source::default().view(station)?;
    let has_pupils = match station.stated.config.sensor.kind {
        Some(SensorKind::ShackHartmann) => false,
        Some(SensorKind::Pyramid) => true,
        _ => pupils::locate(&view.frame.despiked(), None).is_some(),
    };
    match has_pupils {
        true => super::pupils::Search::default().in_view(&view),
        false => super::spots::Search::default().in_view(&view),
    }
}

/// `X,Y`
pub fn place(text: &str) -> Result<Point, String> {
    let number = |text: &str| text.trim().parse::<f64>().ok().filter(|number| number.is_finite());
    let place = text.split_once(',').and_then(|(x, y)| Some(Point::new(number(x)?, number(y)?)));
    place.ok_or("give a column and a row, such as 120,85".into())
}
