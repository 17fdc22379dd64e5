//! What the banks in device memory hold, laid out as the kernel reads it.

use super::layout::{KernelLayout, by_lanes};
use super::layout_check::Checks;
use super::tasks;
use crate::engine::ModalState;
use crate::engine::columns::have_same_sites;
use crate::engine::modal::HISTORY;
use crate::engine::tables::Tables;
use crate::error::{Result, ensure};
use crate::pipeline::modal::{MOST_SECTIONS, MOST_TAPS, ModalBasis};
use crate::pipeline::{OpenLoop, Plan, SensorPlan};

/// An array's name in the kernel, and its length with the padding.
type Length = (&'static str, usize);

/// The arrays of `Tables` in kernels/links.cuh.
fn actuator_lengths(plan: &Plan) -> [Length; 5] {
    ["weight", "bias", "min", "max", "slew"].map(|name| (name, plan.actuators()))
}

/// The arrays of `SensorTables` in kernels/stage.cuh.
fn sensor_lengths(sensor: &SensorPlan) -> [Length; 5] {
    let map = sensor.dark.len().next_multiple_of(16);
    let weights = if sensor.estimator.weighting().is_some() { map } else { 4 };
    [
        ("dark", map),
        ("flat_field", map),
        ("pixel_weight", weights),
        ("zero", sensor.columns.len()),
        ("scene", scene(sensor).len().max(1)),
    ]
}

/// The arrays of `SiteTables` in kernels/links.cuh.
fn site_lengths(plan: &Plan, layout: &KernelLayout) -> [Length; 3] {
    [
        ("chunks_ready", plan.height() + 1),
        ("items", plan.slopes() + plan.sites()),
        ("tasks", layout.most_tasks * layout.task_words),
    ]
}

/// The size of a structure in words, which is aligned to 16 bytes.
fn words(lengths: &[Length]) -> usize {
    lengths.iter().map(|(_, length)| length).sum::<usize>().next_multiple_of(4)
}

/// The word of a bank of tables at which a sensor's start. After the last sensor, it is the bank's length.
pub fn tables_at(plan: &Plan, sensor: usize) -> usize {
    words(&actuator_lengths(plan))
        + plan.sensors[..sensor].iter().map(|before| words(&sensor_lengths(before))).sum::<usize>()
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
        let modes = plan.most_modes().max(1);
        Self {
            tables: 4 * tables_at(plan, plan.sensors.len()),
            sites: 4 * words(&site_lengths(plan, layout)),
            basis: if plan.open_loop.is_some() {
                4 * plan.actuators() * padded(plan.actuators())
            } else {
                basis_bytes(plan, modes)
            },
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
    let mut check = |structure: &str, lengths: &[Length]| {
        let mut offset = 0;
        for &(name, length) in lengths {
            checks.offset(structure, name, offset).value(format!("sizeof({structure}::{name})"), 4 * length);
            offset += 4 * length;
        }
    };
    check("Tables", &actuator_lengths(plan));
    check("SiteTables", &site_lengths(plan, layout));
    for (number, sensor) in plan.sensors.iter().enumerate() {
        check(&format!("sensor{number}::SensorTables"), &sensor_lengths(sensor));
    }
    checks
        .value("sizeof(ModalWorkspace)", Sizes::of(plan, layout).modal_workspace)
        .value("HISTORY", HISTORY)
        .value("MOST_SECTIONS", MOST_SECTIONS);
}

fn scene(sensor: &SensorPlan) -> &[f32] {
    sensor.estimator.correlation().map_or(&[], |correlation| &correlation.template)
}

pub fn have_same_tables(a: &Plan, b: &Plan) -> bool {
    have_same_sites(a, b) && Tables::same(a, b) && a.sensors.iter().map(scene).eq(b.sensors.iter().map(scene))
}

/// The content of a bank of tables.
pub fn table_words(plan: &Plan) -> Vec<f32> {
    let (Tables { zeros, weight, bias, min, max, slew }, mut words) = (Tables::new(plan), Vec::new());
    let mut add = |arrays: [&[f32]; 5], lengths: [Length; 5]| {
        for (array, (_, length)) in arrays.into_iter().zip(lengths) {
            words.extend_from_slice(array);
            words.resize(words.len() + length - array.len(), 0.0);
        }
        words.resize(words.len().next_multiple_of(4), 0.0);
    };
    add([&weight, &bias, &min, &max, &slew], actuator_lengths(plan));
    for (sensor, zero) in plan.sensors.iter().zip(&zeros) {
        let [dark, flat_field, pixel_weight] = sensor.pixel_maps();
        add([dark, flat_field, pixel_weight, zero, scene(sensor)], sensor_lengths(sensor));
    }
    words
}

/// The content of a bank of sites, and the number of its tasks.
pub fn site_words(plan: &Plan, layout: &KernelLayout) -> Result<(Vec<u32>, u32)> {
    let tasks = tasks::write_all(plan, &layout.task_rooms);
    ensure!(
        kind = Refused,
        tasks.len() <= layout.most_tasks,
        "the GPU's kernel has no room for the sites in these places";
        "start the loop again with them"
    );
    let mut words = [layout.chunks_ready(plan, &tasks), layout.items(plan)].concat();
    for task in &tasks {
        words.extend(&task.words);
        words.resize(words.len() + layout.task_words - task.words.len(), 0);
    }
    Ok((words, tasks.len() as u32))
}

/// The length of a vector of the modal law, with its padding.
fn padded(items: usize) -> usize {
    items.next_multiple_of(128)
}

/// The size of a basis of so many modes, all of which the kernel reads in every frame.
pub fn basis_bytes(plan: &Plan, modes: usize) -> usize {
    4 * (modes * (padded(plan.actuators()) + padded(plan.slopes())) + plan.actuators() * padded(modes))
}

/// A row of a matrix that is multiplied after the send.
fn stored<'a>(items: impl ExactSizeIterator<Item = &'a f32>) -> Vec<f32> {
    let mut row = vec![0.0; padded(items.len())];
    items.enumerate().for_each(|(item, &value)| row[by_lanes(item)] = value);
    row
}

/// What a bank of the basis holds for a pseudo open loop.
pub fn open_loop_words(plan: &Plan, open_loop: &OpenLoop) -> impl Iterator<Item = f32> {
    open_loop.product.chunks(plan.actuators()).flat_map(|row| stored(row.iter()))
}

/// The content of a bank of the basis: the rows of P, of R and of Mᵀ.
pub fn basis_words(plan: &Plan, basis: &ModalBasis) -> impl Iterator<Item = f32> {
    let actuators = plan.actuators();
    let rows = basis.from_commands.chunks(actuators).chain(basis.from_slopes.chunks(plan.slopes()));
    let columns = (0..actuators)
        .map(move |actuator| basis.modes[actuator..].iter().step_by(actuators).take(basis.count));
    rows.take(2 * basis.count).flat_map(|row| stored(row.iter())).chain(columns.flat_map(stored))
}
