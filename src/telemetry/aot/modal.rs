//! A modal law in AOT's terms: its three matrices, and a numerator and a denominator for each mode.

use strehl_linalg::convolve;

use super::images::{Images, Units};
use crate::config::{KEYS, Key, key};
use crate::error::Result;
use crate::formats::Sample;
use crate::pipeline::Plan;
use crate::pipeline::modal::{ModalLaw, ModeFilter};

/// The polynomials in `1/z` that lead from a mode's residual to minus its command, while no limit acts.
fn polynomials(filter: &ModeFilter, delay_frames: f64) -> [Vec<f64>; 2] {
    let mut numerator: Vec<_> =
        filter.taps.iter().map(|&tap| f64::from(filter.gain) * f64::from(tap)).collect();
    let mut denominator = vec![1.0, -f64::from(filter.leak)];
    for row in filter.sections.iter().map(|section| section.row().map(f64::from)) {
        numerator = convolve(&numerator, &row[..3]);
        denominator = convolve(&denominator, &row[3..]);
    }
    if filter.pseudo_open_loop != 0.0 {
        let mut delay = vec![0.0; delay_frames as usize];
        delay.extend([1.0 - delay_frames.fract(), delay_frames.fract()]);
        let added_back = convolve(&numerator, &delay);
        denominator.resize(denominator.len().max(added_back.len()), 0.0);
        denominator
            .iter_mut()
            .zip(added_back)
            .for_each(|(sum, term)| *sum -= f64::from(filter.pseudo_open_loop) * term);
    }
    [numerator, denominator]
}

/// The keys that shape the law, with or without modes.
pub fn keys_of_law() -> Vec<&'static Key> {
    let others = [key::control::gain, key::control::leak, key::mirror::gain, key::mirror::leak];
    KEYS.iter().copied().filter(|key| key.is_modal()).chain(others).collect()
}

impl Images<'_> {
    pub(super) fn modal_law(
        &mut self,
        plan: &Plan,
        law: &ModalLaw,
        units: &Units,
        [dimensions, sites]: [usize; 2],
    ) -> Result<()> {
        let (basis, actuators) = (&law.basis, plan.actuators());
        let keys = [key::modal::count, key::modal::slopes_to_modes, key::calibration::slopes_to_modes];
        let shape = (&[basis.count, dimensions, sites][..], "");
        self.setting("MEASUREMENTS_TO_MODES", &keys, shape, basis.from_slopes.iter().copied())?;
        let keys = [key::modal::count, key::modal::commands_to_modes, key::calibration::commands_to_modes];
        let shape = (&[basis.count, actuators][..], units.command().map_or("", |_| "m-1"));
        self.setting(
            "COMMANDS_TO_MODES",
            &keys,
            shape,
            basis.from_commands.iter().map(|&value| value / units.length(1.0)),
        )?;

        let keys = [keys_of_law(), vec![key::calibration::delay_frames]].concat();
        let filters: Vec<_> =
            law.filters.iter().map(|filter| polynomials(filter, law.delay_frames.unwrap_or(1.0))).collect();
        for (side, name) in ["TIME_FILTER_NUM", "TIME_FILTER_DEN"].into_iter().enumerate() {
            if !self.admit(name, &keys) {
                continue;
            }
            // Single precision would move the poles of a polynomial that has several resonances.
            let width = filters.iter().map(|filter| filter[side].len()).max().unwrap_or(1);
            let mut region =
                self.file.image(&self.own_name(name), Sample::F64, &[basis.count, width], &[])?;
            for filter in &filters {
                region.append(&filter[side])?;
                region.append(&vec![0.0f64; width - filter[side].len()])?;
            }
            region.finish()?;
        }
        self.notes.push(format!(
            "the filters are those of the modal law's {} modes; the rest of CONTROL_MATRIX had a gain of {} and a leak of {}",
            basis.count, plan.law.gain, plan.law.leak
        ));
        Ok(())
    }
}
