//! The images of an AOT file that hold a rig's calibration, and the room for those that hold its frames.

use std::collections::BTreeMap;

use super::grid::SiteGrid;
use super::modal;
use super::tables::TIME;
use crate::config::{Key, SensorKind, key};
use crate::error::Result;
use crate::formats::{Extensions, Region, Sample, quoted};
use crate::pipeline::{Plan, SensorPlan};

/// The file that is being written, with the names of its images and notes on those that were left out.
pub struct Images<'a> {
    pub file: Extensions<'a>,
    pub names: Vec<(&'static str, String)>,
    /// What the names of the next images end in, which tells the part that they are of.
    pub ending: String,
    /// The keys that changed during the exported frames, each with the frame of its first change.
    pub changed: BTreeMap<String, u64>,
    pub notes: Vec<String>,
}

pub fn slopes_shape(sensor: &SensorPlan) -> [usize; 2] {
    [sensor.columns.len() / sensor.sites.len(), sensor.sites.len()]
}

pub fn slope_unit(sensor: &SensorPlan) -> &'static str {
    if sensor.geometry.kind() == SensorKind::ShackHartmann { "pix" } else { "" }
}

fn unit_card(unit: &str) -> Option<(&'static str, String)> {
    (!unit.is_empty()).then(|| ("BUNIT", quoted(unit)))
}

impl<'a> Images<'a> {
    pub fn own_name(&self, column: &str) -> String {
        format!("{column}{}", self.ending)
    }

    /// Reserves room for an image that has an entry for each frame.
    pub fn series(
        &mut self,
        name: &'static str,
        sample: Sample,
        shape: &[usize],
        unit: &str,
    ) -> Result<Region<'a>> {
        self.names.push((name, self.ending.clone()));
        let cards: Vec<_> = unit_card(unit).into_iter().chain([("TIME_UID", quoted(TIME))]).collect();
        self.file.image(&self.own_name(name), sample, shape, &cards)
    }

    /// Whether to write an image of the values that `keys` set. AOT has room for only one version of it, so the
    /// image is left out if any of the keys changed.
    pub fn admit(&mut self, name: &'static str, keys: &[&Key]) -> bool {
        let change = keys.iter().find_map(|key| self.changed.get_key_value(key.name));
        match change {
            Some((key, frame)) => self.notes.push(format!(
                "{name} is left out, since {key} changes at frame {frame}; --range can avoid that"
            )),
            None => self.names.push((name, self.ending.clone())),
        }
        change.is_none()
    }

    /// Writes an image of the values that `keys` set, if it is [admitted](Self::admit).
    pub fn setting(
        &mut self,
        name: &'static str,
        keys: &[&Key],
        (shape, unit): (&[usize], &str),
        values: impl IntoIterator<Item = f32>,
    ) -> Result<()> {
        if !self.admit(name, keys) {
            return Ok(());
        }
        let mut region =
            self.file.image(&self.own_name(name), Sample::F32, shape, unit_card(unit).as_slice())?;
        values.into_iter().try_for_each(|value| region.append(&[value]))?;
        region.finish()
    }

    pub fn camera(&mut self, sensor: &SensorPlan) -> Result<()> {
        let frame = [sensor.geometry.format.height, sensor.geometry.format.width];
        self.setting("DARK", &[key::pixels::dark], (&frame, "adu"), sensor.dark.iter().copied())?;
        self.setting(
            "FLAT_FIELD",
            &[key::pixels::flat_field],
            (&frame, ""),
            sensor.flat_field.iter().copied(),
        )
    }

    pub fn reference(&mut self, sensor: &SensorPlan) -> Result<()> {
        let keys = [key::sensor::reference, key::sensor::offset];
        self.setting("REF_MEASUREMENTS", &keys, (&slopes_shape(sensor), slope_unit(sensor)), sensor.zero())
    }

    /// Writes what leads from one sensor to one mirror.
    pub fn control(&mut self, plan: &Plan, metres_per_unit: Option<f64>) -> Result<()> {
        let (actuators, [dimensions, sites]) = (plan.actuators(), slopes_shape(plan.sensor()));
        let units = &Units { slope: slope_unit(plan.sensor()), metres_per_unit };
        let matrix = plan.matrix.values().iter().map(|&value| units.length(value));
        self.setting(
            "CONTROL_MATRIX",
            &[key::control::matrix],
            (&[actuators, dimensions, sites], units.matrix()),
            matrix,
        )?;
        self.measured(plan, units, [dimensions, sites])?;
        let flat = plan.mirror().limits.flat.iter().map(|&value| units.length(value));
        self.setting(
            "REF_COMMANDS",
            &[key::mirror::flat],
            (&[actuators], units.command().unwrap_or_default()),
            flat,
        )?;
        if let Some(law) = &plan.modal {
            return self.modal_law(plan, law, units, [dimensions, sites]);
        }
        let keys = modal::keys_of_law();
        self.setting("TIME_FILTER_NUM", &keys, (&[1, 1], ""), [plan.law_of(plan.mirror()).gain])?;
        self.setting("TIME_FILTER_DEN", &keys, (&[1, 2], ""), [1.0, -plan.law_of(plan.mirror()).leak])
    }

    pub fn measured(&mut self, plan: &Plan, units: &Units, [dimensions, sites]: [usize; 2]) -> Result<()> {
        let actuators = plan.actuators();
        if let Some(matrix) = &plan.measured.interaction {
            // AOT has this matrix site by site, unlike its control matrix.
            let slopes = (0..sites).flat_map(|site| (0..dimensions).map(move |axis| axis * sites + site));
            let values = slopes.flat_map(|slope| &matrix[slope * actuators..][..actuators]);
            let values = values.map(|&value| value / units.length(1.0));
            let unit = units.command().map_or("", |_| if units.slope.is_empty() { "m-1" } else { "pix/m" });
            self.setting(
                "INTERACTION_MATRIX",
                &[key::calibration::interaction],
                (&[sites, dimensions, actuators], unit),
                values,
            )?;
        }
        if let Some(modes) =
            plan.modal.as_ref().map(|law| &law.basis.modes[..]).or(plan.measured.modes.as_deref())
        {
            let values = (0..actuators).flat_map(|actuator| modes[actuator..].iter().step_by(actuators));
            let shape = (&[actuators, modes.len() / actuators][..], units.command().unwrap_or_default());
            self.setting(
                "MODES_TO_COMMANDS",
                &[key::calibration::modes, key::modal::modes, key::modal::count],
                shape,
                values.map(|&value| units.length(value)),
            )?;
        }
        Ok(())
    }

    pub fn mask(&mut self, grid: Option<&SiteGrid>) -> Result<()> {
        const NAME: &str = "SUBAPERTURE_MASK";
        let Some(SiteGrid { side, mask, .. }) = grid else {
            self.notes.push(format!("{NAME} is left out, since the sites do not lie on a square grid"));
            return Ok(());
        };
        self.names.push((NAME, self.ending.clone()));
        self.file.image(&self.own_name(NAME), Sample::I32, &[*side; 2], &[])?.fill(mask)
    }
}

/// The units of the images, as FITS spells them. An empty unit is not written.
pub struct Units {
    pub slope: &'static str,
    pub metres_per_unit: Option<f64>,
}

impl Units {
    pub fn command(&self) -> Option<&'static str> {
        self.metres_per_unit.map(|_| "m")
    }

    pub fn matrix(&self) -> &'static str {
        self.command().map_or("", |metre| if self.slope.is_empty() { metre } else { "m/pix" })
    }

    pub fn length(&self, command: f32) -> f32 {
        (f64::from(command) * self.metres_per_unit.unwrap_or(1.0)) as f32
    }
}
