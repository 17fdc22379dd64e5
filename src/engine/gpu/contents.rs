//! What the banks in device memory hold, laid out as the kernel reads it.

use std::sync::Arc;

use super::layout::{KernelLayout, by_lanes};
use super::layout_check::Checks;
use super::tasks::Tasks;
use crate::engine::ModalState;
use crate::engine::modal::HISTORY;
use crate::engine::tables::Tables;
use crate::error::{Result, ensure};
use crate::pipeline::Plan;
use crate::pipeline::modal::{MOST_SECTIONS, MOST_TAPS, ModalBasis};

/// The arrays of `Tables` in kernels/links.cuh: each one's name, and its length with the padding.
fn table_lengths(plan: &Plan) -> [(&'static str, usize); 10] {
    let (sensor, actuators) = (plan.sensor(), plan.actuators());
    let map = sensor.dark.len().next_multiple_of(16);
    [
        ("dark", map),
        ("flat_field", map),
        ("pixel_weight", if sensor.estimator.weighting().is_some() { map } else { 4 }),
        ("zero", plan.slopes()),
        ("weight", actuators),
        ("bias", actuators),
        ("min", actuators),
        ("max", actuators),
        ("slew", actuators),
        ("scene", scene(plan).len().max(1)),
    ]
}

/// The arrays of `SiteTables`, likewise.
fn site_lengths(plan: &Plan, layout: &KernelLayout) -> [(&'static str, usize); 3] {
    let geometry = &plan.sensor().geometry;
    [
        ("chunks_ready", geometry.format.height + 1),
        ("ranks", geometry.site_count()),
        ("tasks", layout.most_tasks * layout.task_room.words()),
    ]
}

/// The size in bytes of each part of device memory that depends on the plan. The modal law's parts have room for the
/// largest law that the plan can have.
pub struct Sizes {
    pub tables: usize,
    pub sites: usize,
    pub basis: usize,
    pub filters: usize,
    pub modal_workspace: usize,
}

impl Sizes {
    pub fn of(plan: &Plan, layout: &KernelLayout) -> Self {
        let bytes = |lengths: &[(&str, usize)]| 4 * lengths.iter().map(|(_, length)| length).sum::<usize>();
        let modes = plan.most_modes();
        Self {
            tables: bytes(&table_lengths(plan)),
            sites: bytes(&site_lengths(plan, layout)),
            basis: basis_bytes(plan, modes),
            filters: 4 * modes * (5 + MOST_TAPS + 5 * MOST_SECTIONS),
            modal_workspace: 4
                * (padded(plan.slopes())
                    + 2 * padded(plan.actuators())
                    + (5 + ModalState::ROWS) * padded(modes)),
        }
    }
}

/// Adds the checks that the kernel agrees with this file.
pub fn check(checks: &mut Checks, plan: &Plan, layout: &KernelLayout) {
    for (structure, lengths) in
        [("Tables", &table_lengths(plan)[..]), ("SiteTables", &site_lengths(plan, layout))]
    {
        let mut offset = 0;
        for &(name, length) in lengths {
            checks.offset(structure, name, offset).value(format!("sizeof({structure}::{name})"), 4 * length);
            offset += 4 * length;
        }
    }
    checks
        .value("sizeof(ModalWorkspace)", Sizes::of(plan, layout).modal_workspace)
        .value("HISTORY", HISTORY)
        .value("MOST_SECTIONS", MOST_SECTIONS);
}

fn scene(plan: &Plan) -> &[f32] {
    plan.sensor().estimator.correlation().map_or(&[], |correlation| &correlation.template)
}

pub fn have_same_sites(a: &Plan, b: &Plan) -> bool {
    Arc::ptr_eq(&a.sensor().geometry, &b.sensor().geometry)
}

pub fn have_same_tables(a: &Plan, b: &Plan) -> bool {
    have_same_sites(a, b) && Tables::same(a, b) && scene(a) == scene(b)
}

/// The content of a bank of tables.
pub fn table_words(plan: &Plan) -> Vec<f32> {
    let Tables { zero, weight, bias, min, max, slew } = Tables::new(plan);
    let [dark, flat_field, pixel_weight] = plan.sensor().pixel_maps();
    let arrays = [dark, flat_field, pixel_weight, &zero, &weight, &bias, &min, &max, &slew, scene(plan)];
    let mut words = Vec::new();
    for (array, (_, length)) in arrays.into_iter().zip(table_lengths(plan)) {
        words.extend_from_slice(array);
        words.resize(words.len() + length - array.len(), 0.0);
    }
    words
}

/// The content of a bank of sites, and the number of its tasks.
pub fn site_words(plan: &Plan, layout: &KernelLayout) -> Result<(Vec<u32>, u32)> {
    let (geometry, tasks) = (&plan.sensor().geometry, Tasks::within(plan.sensor(), layout.task_room));
    ensure!(
        kind = Refused,
        tasks.words.len() <= layout.most_tasks,
        "the GPU's kernel has no room for the sites in these places"; "start the loop again with them"
    );
    let mut ranks = vec![0; geometry.site_count()];
    geometry.order.iter().zip(0u32..).for_each(|(&site, rank)| ranks[site as usize] = rank);
    let mut words = [layout.chunks_ready(plan, &tasks), ranks].concat();
    for task in &tasks.words {
        words.extend(task);
        words.resize(words.len() + layout.task_room.words() - task.len(), 0);
    }
    Ok((words, tasks.words.len() as u32))
}

/// The length of a vector of the modal law, with its padding.
fn padded(items: usize) -> usize {
    items.next_multiple_of(128)
}

/// The size of a basis of so many modes, all of which the kernel reads in every frame.
pub fn basis_bytes(plan: &Plan, modes: usize) -> usize {
    4 * (modes * (padded(plan.actuators()) + padded(plan.slopes())) + plan.actuators() * padded(modes))
}

/// The content of a bank of the basis: the rows of P, of R and of Mᵀ.
pub fn basis_words(plan: &Plan, basis: &ModalBasis) -> impl Iterator<Item = f32> {
    fn stored<'a>(items: impl ExactSizeIterator<Item = &'a f32>) -> Vec<f32> {
        let mut row = vec![0.0; padded(items.len())];
        items.enumerate().for_each(|(item, &value)| row[by_lanes(item)] = value);
        row
    }
    let actuators = plan.actuators();
    let rows = basis.from_commands.chunks(actuators).chain(basis.from_slopes.chunks(plan.slopes()));
    let columns = (0..actuators)
        .map(move |actuator| basis.modes[actuator..].iter().step_by(actuators).take(basis.count));
    rows.take(2 * basis.count).flat_map(|row| stored(row.iter())).chain(columns.flat_map(stored))
}
