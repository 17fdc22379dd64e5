//! Products and decompositions whose results are known.

use strehl_linalg::*;

fn assert_close(ours: &[f64], theirs: &[f64]) {
    assert_eq!(ours.len(), theirs.len());
    assert!(ours.iter().zip(theirs).all(|(a, b)| (a - b).abs() < 1e-12), "{ours:?} is not {theirs:?}");
}

/// Its singular values are 5 and 3.
fn wide() -> Dense {
    Dense::new(vec![3.0, 2.0, 2.0, 2.0, 3.0, -2.0], 3)
}

#[test]
fn a_gram_matrix_is_the_product_with_the_transpose() {
    assert_close(gram(wide().view()).values(), &[17.0, 8.0, 8.0, 17.0]);
    assert_close(gram(wide().t()).values(), product(wide().t(), wide().view()).values());
}

#[test]
fn the_factors_of_a_wide_or_a_tall_matrix_give_it_back() {
    for matrix in [wide(), wide().transposed()] {
        let svd = Svd::new(matrix.clone()).unwrap();
        assert_close(&svd.values, &[5.0, 3.0]);
        assert_eq!((svd.count_above(0.59), svd.count_above(0.61)), (2, 1));
        let Factors { left, mut right } = svd.factors(2);
        right.scale_rows(&[5.0, 3.0]);
        assert_close(product(left.t(), right.view()).values(), matrix.values());
    }
}

#[test]
fn each_row_is_solved_for() {
    let rows = Dense::new(vec![17.0, 8.0, 9.0, -9.0, 50.0, 50.0], 2);
    assert_close(solve(gram(wide().view()), rows).unwrap().values(), &[1.0, 0.0, 1.0, -1.0, 2.0, 2.0]);
}

#[test]
fn an_indefinite_or_infinite_matrix_is_an_error() {
    assert_eq!(solve(Dense::new(vec![1.0, 2.0, 2.0, 1.0], 2), Dense::zeros(1, 2)), Err(Undecomposable));
    assert!(eigen(&Dense::new(vec![1.0, 0.0, 0.0, f64::NAN], 2)).is_err());
}

#[test]
fn threads_give_the_same_bits_every_time() {
    const SIDE: usize = 1300;
    let matrix = Dense::new((0..SIDE * SIDE).map(|index| (index as f64).sin()).collect(), SIDE);
    let first = product(matrix.view(), matrix.t());
    assert!(first == product(matrix.view(), matrix.t()));
    assert!((first.row(1299)[7] - dot(matrix.row(1299), matrix.row(7))).abs() < 1e-9);
}

#[test]
fn an_ordered_product_has_the_bits_of_a_plain_loop_on_one_core_or_several() {
    let made_up = |rows: usize, columns: usize| {
        Dense::new((0..rows * columns).map(|index| (index as f64).sin()).collect(), columns)
    };
    for [rows, terms, columns] in [[1, 1, 1], [5, 300, 131], [601, 700, 650]] {
        let (a, b, mut sums) = (made_up(rows, terms), made_up(terms, columns), made_up(rows, columns));
        let before = sums.clone();
        add_product_in_order(&mut sums, &a, &b);
        for (row, column) in (0..rows * columns).step_by(7).map(|index| (index / columns, index % columns)) {
            let add = |sum: f64, term: usize| sum + a.row(row)[term] * b.row(term)[column];
            assert_eq!(sums.row(row)[column], (0..terms).fold(before.row(row)[column], add));
        }
    }
}
