use strehl_linalg::gram;

use super::*;
use crate::formats::ImageReader;
use crate::pipeline::{Geometry, Sites};

const ACTUATORS: usize = 228;

fn read(name: &str) -> Dense {
    let reader = ImageReader::open(format!("tests/data/{name}.fits").as_ref()).unwrap();
    let columns = reader.shape()[1];
    Dense::new(reader.read_all(|value| value).unwrap(), columns)
}

fn bare(responses: Dense) -> Interaction {
    Interaction { responses, noise: None, unseen: vec![], dead: vec![], slaves: vec![], places: None }
}

fn geometry() -> Geometry {
    let windows = read("sh16/subapertures")
        .values()
        .as_chunks()
        .0
        .iter()
        .map(|row| row.map(|value| value as u32))
        .collect();
    let format = strehl_hw::FrameFormat { width: 128, height: 128, pixel: strehl_hw::PixelType::U16 };
    Geometry::new(format, Default::default(), Sites::Windows(windows)).unwrap()
}

/// Returns the bench of `sh16` with some actuators dead, and with the actuators' places estimated.
fn sh16(dead: &[usize]) -> Interaction {
    let mut responses = read("sh16/interaction_matrix").transposed();
    dead.iter().for_each(|&dead| responses.row_mut(dead).fill(0.0));
    Interaction { places: Some(Places::estimate(&responses, &geometry(), &[])), ..bare(responses) }
}

fn grid(side: usize) -> Vec<[f32; 2]> {
    (0..side * side).map(|actuator| [(actuator % side) as f32, (actuator / side) as f32]).collect()
}

fn diagonal(values: &[f64]) -> Dense {
    let mut matrix = Dense::zeros(values.len(), values.len());
    matrix.add_to_diagonal(1.0);
    matrix.scale_rows(values);
    matrix
}

/// A square mirror whose sensor reads each actuator by itself.
fn transparent(side: usize) -> Interaction {
    Interaction { places: Some(Places::given(&grid(side))), ..bare(diagonal(&vec![1.0; side * side])) }
}

fn control(interaction: Interaction, recipe: &Recipe) -> Dense {
    let (modal, findings) = invert(interaction, recipe).unwrap();
    Dense::widen(&modal.control(&vec![1.0; findings.modes]), findings.slopes)
}

fn distance(a: &[f64], b: &[f64]) -> f64 {
    assert_eq!(a.len(), b.len());
    a.iter().zip(b).map(|(a, b)| (a - b).abs()).fold(0.0, f64::max)
}

fn refusal(interaction: Interaction, recipe: &Recipe) -> String {
    invert(interaction, recipe).unwrap_err().to_string()
}

#[test]
fn a_ratio_gives_numpys_pseudo_inverse() {
    // The largest singular value is 11.8, the last one kept 1.07, and the one dropped 0.49.
    let modal = truncated_inverse(&sh16(&[]).responses.narrow(), 408, 0.06).unwrap();
    let (inverse, modes) = (modal.plain_control(), modal.modes.rows());
    assert_eq!(modes, 227);
    assert!(distance(Dense::widen(&inverse, 408).values(), read("sh16/control_matrix").values()) < 1e-6);
}

#[test]
fn with_more_actuators_than_slopes_the_inverse_is_the_transposed_one() {
    let inverse =
        control(bare(read("sh16/interaction_matrix")), &Recipe { modes: Some(227), ..Recipe::default() });
    assert!(distance(inverse.transposed().values(), read("sh16/control_matrix").values()) < 1e-6);
}

#[test]
fn regularised_least_squares_solves_its_normal_equations() {
    let responses = sh16(&[]).responses;
    let recipe = Recipe { regularisation: 0.1, ..Recipe::default() };
    let largest = invert(sh16(&[]), &recipe).unwrap().1.singular_values[0];
    let mut normal = gram(responses.view());
    normal.add_to_diagonal((0.1 * largest).powi(2));
    assert!(
        distance(product(normal.view(), control(sh16(&[]), &recipe).view()).values(), responses.values())
            < 1e-4
    );
}

#[test]
fn more_modes_than_the_rank_are_refused_in_every_basis() {
    let all = Basis::Given(diagonal(&[1.0; ACTUATORS]));
    for basis in [Basis::Singular, Basis::KarhunenLoeve, Basis::Zernike, all] {
        let recipe = Recipe { basis, modes: Some(227), ..Recipe::default() };
        assert!(refusal(sh16(&[5, 100]), &recipe).contains("rank"), "{}", recipe.basis.name());
    }
    assert!(refusal(bare(Dense::zeros(3, 4)), &Recipe::default()).contains("does not respond"));
}

#[test]
fn karhunen_loeve_modes_are_orthonormal_start_with_tilt_and_leave_the_matrix_as_it_was() {
    let recipe = Recipe { basis: Basis::KarhunenLoeve, ratio: 0.06, ..Recipe::default() };
    assert!(distance(control(sh16(&[]), &recipe).values(), read("sh16/control_matrix").values()) < 1e-6);
    let (modal, _) = invert(transparent(9), &recipe).unwrap();
    assert!(distance(gram(modal.modes.view()).values(), diagonal(&[1.0; 81]).values()) < 1e-9);
    let mut tilts =
        Dense::new(grid(9).as_flattened().iter().map(|&at| f64::from(at) - 4.0).collect(), 2).transposed();
    (0..2).for_each(|tilt| normalise(tilts.row_mut(tilt)));
    let along = product(modal.modes.view(), tilts.t());
    assert!((0..2).all(|mode| dot(along.row(mode), along.row(mode)) > 0.99));
}

#[test]
fn zernike_modes_are_nolls() {
    let places = Places::given(&[[-1.0, 0.0], [1.0, 0.0], [0.0, -1.0], [0.0, 1.0], [0.25, 0.5]]);
    let modes = basis::zernike(&places, 21).transposed();
    let (x, y) = (0.25, 0.5);
    let r2: f64 = x * x + y * y;
    let coma = 3.0 * r2 - 2.0;
    let first = [x, y, 2.0 * r2 - 1.0, 2.0 * x * y, x * x - y * y, coma * y, coma * x];
    assert!(distance(&modes.row(4)[..7], &first) < 1e-12);
    // Noll's 22 is the second spherical aberration.
    assert!((modes.row(4)[20] - (20.0 * r2.powi(3) - 30.0 * r2 * r2 + 12.0 * r2 - 1.0)).abs() < 1e-12);
}

#[test]
fn a_mode_on_the_mirror_comes_back_as_that_mode_times_its_gain() {
    for basis in [Basis::Singular, Basis::KarhunenLoeve, Basis::Zernike] {
        let (modal, _) = invert(sh16(&[]), &Recipe { basis, modes: Some(20), ..Recipe::default() }).unwrap();
        let gains: Vec<f64> = (0..20).map(|mode| f64::from(mode) / 20.0).collect();
        let slopes = product(modal.modes.view(), sh16(&[]).responses.view());
        let back = product(slopes.view(), Dense::widen(&modal.control(&gains), 408).t());
        assert!(
            distance(back.values(), product(diagonal(&gains).view(), modal.modes.view()).values()) < 1e-6
        );
    }
}

#[test]
fn no_command_has_piston_or_waffle_even_with_a_slave() {
    let waffle: Vec<f64> = grid(6).iter().map(|[x, y]| 1.0 - 2.0 * f64::from((x + y) % 2.0)).collect();
    for basis in [Basis::Singular, Basis::KarhunenLoeve, Basis::Zernike] {
        let recipe = Recipe {
            basis,
            remove_piston: true,
            remove_waffle: true,
            slave_unseen: true,
            ..Recipe::default()
        };
        let commands = control(Interaction { unseen: vec![8], ..transparent(6) }, &recipe).transposed();
        for command in (0..36).map(|slope| commands.row(slope)) {
            assert!(command.iter().sum::<f64>().abs() < 1e-5 && dot(command, &waffle).abs() < 1e-5);
            assert!(dot(command, command) > 1e-4 || command[8].abs() < 1e-6);
        }
    }
    let both = Recipe { remove_piston: true, remove_waffle: true, ..Recipe::default() };
    assert_eq!(invert(transparent(6), &both).unwrap().1.rank, 34);
}

#[test]
fn a_turned_grid_has_a_waffle_and_a_hexagonal_one_has_none() {
    let turned: Vec<_> = grid(7).iter().map(|[x, y]| [0.8 * x - 0.6 * y, 0.6 * x + 0.8 * y]).collect();
    let signs = Places::given(&turned).waffle().unwrap();
    assert!(signs.windows(2).all(|pair| pair[0] == -pair[1]));
    let hexagonal: Vec<_> = grid(7).iter().map(|[x, y]| [x + 0.5 * y, 0.866 * y]).collect();
    assert!(Places::given(&hexagonal).waffle().is_err());
}

#[test]
fn an_unseen_actuator_follows_its_neighbours_and_a_dead_one_stays() {
    let mut interaction = Interaction {
        dead: vec![7],
        slaves: vec![Slave { actuator: 0, masters: vec![1, 12] }],
        ..transparent(5)
    };
    interaction.responses.row_mut(12).fill(0.0);
    let rows = control(interaction, &Recipe { slave_unseen: true, ..Recipe::default() });
    for slope in 0..25 {
        let mean = |masters: &[usize]| {
            masters.iter().map(|&master| rows.row(master)[slope]).sum::<f64>() / masters.len() as f64
        };
        assert!(
            distance(
                &[12, 0, 7].map(|row| rows.row(row)[slope]),
                &[mean(&[11, 13, 17]), mean(&[1, 12]), 0.0]
            ) < 1e-6
        );
    }
    assert!(rows.row(12)[11] > 0.3);
}

#[test]
fn estimated_places_find_a_dead_actuators_neighbours() {
    // Actuator 50 lies well within the pupil. Its true neighbours are those whose responses overlap its own most.
    let overlaps = gram(sh16(&[]).responses.view());
    let whole = sh16(&[]).places.unwrap();
    let places = sh16(&[50]).places.unwrap();
    assert!((places.pitch() - 8.0).abs() < 0.5);
    assert!(crate::pipeline::places::distance(places.of(50).unwrap(), whole.of(50).unwrap()) < 1.0);
    let masters = places.without([50]).nearest(places.of(50).unwrap());
    assert!(masters.len() == 4 && masters.contains(&49) && masters.contains(&51), "{masters:?}");
    assert!(masters.iter().all(|&master| overlaps.row(50)[master].abs() > 0.01 * overlaps.row(50)[50]));
}

#[test]
fn modes_in_the_noise_are_cut_or_else_make_the_result_bad() {
    // The noise's singular values reach 1.1 * (2 + 2) * 0.05.
    let noisy = || Interaction { noise: Some(0.05), ..bare(diagonal(&[1.0, 0.5, 0.23, 0.21])) };
    let (_, cut) = invert(noisy(), &Recipe { cut_at_noise: true, ..Recipe::default() }).unwrap();
    assert_eq!((cut.kept, cut.problems.len()), (3, 0));
    assert!(invert(noisy(), &Recipe::default()).unwrap().1.problems[0].contains("1 of the 4 modes"));
    let (_, steep) = invert(bare(diagonal(&[1.0, 1e-4])), &Recipe::default()).unwrap();
    assert!(steep.problems[0].contains("amplified 10000 times"));
}
