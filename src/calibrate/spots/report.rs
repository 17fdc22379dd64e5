//! The spots as a step of the calibration: figures, verdict, picture and files.

use strehl_hw::{FrameFormat, Readout};

use super::Spots;
use crate::calibrate::image::{Image, Ink, Overlay};
use crate::calibrate::{Array, Outcome};
use crate::config::{Step, key};
use crate::error::{About, Result};
use crate::page::{Axis, Map, grouped, significant};
use crate::pipeline::{Geometry, Sites, Stamp};

/// If the pitch varies with direction by more than this share, the outcome gets a note.
const STRETCH: f64 = 0.01;
/// Below this ratio of peak to noise, a threshold cannot separate a spot from the noise.
const LEAST_CONTRAST: f64 = 3.0;

impl Spots {
    /// Judges and draws the spots. `frame` is the frame in which they were found.
    pub fn outcome(&self, frame: &Image, format: FrameFormat) -> Result<Outcome> {
        let Self { lattice, levels, windows, window_px, noise, .. } = self;
        let geometry =
            Geometry::new(format, Readout::TopDown, Sites::Windows(windows.clone())).about("the windows")?;
        let mut outcome = Outcome::new(Step::Spots, Stamp::of_sensor(&geometry));
        let (pitch_px, rotation_deg) = (lattice.pitch_px(), lattice.rotation_deg());
        outcome
            .figure("count", windows.len())
            .figure("pitch_px", pitch_px)
            .figure("rotation_deg", rotation_deg)
            .figure("lattice", lattice.symmetry)
            .figure("residual_px", (!self.is_extended).then_some(self.residual_px))
            .figure("window_px", window_px)
            .figure("left_out", self.left_out.len())
            .figure("extended", self.is_extended)
            .figure("background", levels.background)
            .figure("peak", levels.peak)
            .figure("noise", noise)
            .figure("threshold", levels.threshold);
        let [background, peak, noise_text, threshold] =
            [levels.background, levels.peak, *noise, levels.threshold].map(|value| significant(value, 4));
        let (count, name) = (grouped(windows.len() as u64), lattice.symmetry.name());
        let noun = if self.is_extended { "images" } else { "spots" };
        outcome
            .line(
                "windows",
                format!("{count} of {window_px} x {window_px} px; {} {noun} left out", self.left_out.len()),
            )
            .line("lattice", format!("{name}, pitch {pitch_px:.3} px, rotation {rotation_deg:+.2}°"));
        // The images of an extended source are not located one by one.
        if !self.is_extended {
            outcome.line("residual", format!("{:.2} px RMS", self.residual_px));
        }
        outcome
            .line("light", format!("{noun} {peak} above a background of {background}, noise {noise_text}"))
            .line("threshold", threshold);
        outcome.require(
            levels.peak >= LEAST_CONTRAST * noise,
            "in one frame the spots are lost in the noise; give them more light, or expose for longer",
        );
        outcome.notes = self.notes();
        self.draw(frame, &mut outcome)?;
        outcome.arrays.push(Array::whole("subapertures.fits", &[windows.len(), 4], windows.concat()));
        if pitch_px == super::quad::PITCH_PX {
            outcome.notes.push(
                "the frame shows no separate spots, so these quad cells rest on the pupil's rim alone".into(),
            );
        }
        outcome.settings.push((key::pixels::threshold.name, levels.threshold.into()));
        Ok(outcome)
    }

    fn notes(&self) -> Vec<String> {
        let cut =
            self.windows.iter().filter(|window| window[2].min(window[3]) < self.window_px as u32).count();
        let (flooded, stretch) = (self.levels.flooded, self.lattice.stretch());
        let notes = [
            (cut > 0, format!("the frame's edge makes {cut} of the windows smaller")),
            (self.overlap, "some windows overlap; --window sets their size".into()),
            (
                flooded > 0,
                format!("the background is above the threshold in {flooded} of the windows; take a dark"),
            ),
            (stretch > STRETCH, format!("the pitch varies by ±{:.1}% with direction", 100.0 * stretch)),
        ];
        notes.into_iter().filter_map(|(holds, note)| holds.then_some(note)).collect()
    }

    fn draw(&self, frame: &Image, outcome: &mut Outcome) -> Result<()> {
        let (pitch_px, background) = (self.lattice.pitch_px(), self.levels.background);
        let mut overlay = Overlay::new(
            frame,
            [background, background + self.levels.peak * if self.is_extended { 1.2 } else { 1.0 }],
            pitch_px,
        );
        self.windows.iter().for_each(|&window| overlay.window(window, Ink::Green));
        self.added.iter().for_each(|&window| overlay.window(window, Ink::Blue));
        self.left_out.iter().for_each(|&place| overlay.cross(place, pitch_px / 4.0, Ink::Orange));
        let png = overlay.png()?;
        let fluxes = self.measured.iter().map(|&(place, flux, _)| (place.re, place.im, flux));
        let misses = self.measured.iter().map(|&(place, _, miss_px)| (place.re, place.im, miss_px));
        let legend = "Green: a window. Blue: one added by hand. Orange: a spot that is too dim, cut by the frame, or \
                      dropped. overlay.png has this picture at full size.";
        outcome
            .picture
            .photo("The frame and its windows", &png, (frame.width, frame.height))
            .note(legend)
            .columns(|html| {
                html.map(&Map::new("Brightness", Axis::linear("share of the median").including(0.0), fluxes));
                if !self.is_extended {
                    html.map(&Map::new(
                        "Distance from the lattice",
                        Axis::linear("px").including(0.0),
                        misses,
                    ));
                }
            });
        outcome.attachments.push(("overlay.png", png));
        Ok(())
    }
}
