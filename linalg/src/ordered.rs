//! A matrix product whose bits are the same on every machine.

use crate::Dense;
use crate::factor::PARALLEL_FROM;

/// A tile of so many rows and columns of sums stays in registers.
const ROWS: usize = 4;
const COLUMNS: usize = 8;
/// So many terms, for so many tiles side by side, are copied to where they stay in the cache.
const TERMS: usize = 256;
const TILES: usize = 16;

type Run = [f64; COLUMNS];

/// Adds `a @ b` to `sums`. Each element's terms are added one after another and nothing is fused, so the bits depend
/// on neither the processor nor the number of cores, which [`product`](crate::product) does not promise.
pub fn add_product_in_order(sums: &mut Dense, a: &Dense, b: &Dense) {
    assert_eq!([a.rows(), a.columns(), b.columns()], [sums.rows(), b.rows(), sums.columns()]);
    if a.values().is_empty() || b.values().is_empty() {
        return;
    }
    let is_large = a.rows() * a.columns() * b.columns() >= PARALLEL_FROM / 8;
    let cores = std::thread::available_parallelism().ok().filter(|_| is_large).map_or(1, usize::from);
    let rows = a.rows().div_ceil(cores).next_multiple_of(ROWS).max(ROWS);
    let mut shares =
        sums.values_mut().chunks_mut(rows * b.columns()).zip(a.values().chunks(rows * a.columns()));
    let add = |(sums, a)| {
        pulp::Arch::new().dispatch(
            #[inline(always)]
            || add_rows(sums, a, b),
        )
    };
    std::thread::scope(|scope| {
        let own = shares.next();
        for share in shares {
            scope.spawn(move || add(share));
        }
        if let Some(own) = own {
            add(own);
        }
    });
}

/// Does so for some rows of `sums`, and the same rows of `a`.
#[inline(always)]
fn add_rows(sums: &mut [f64], a: &[f64], b: &Dense) {
    let (width, depth, mut copied) = (b.columns(), b.rows(), vec![[[0.0; COLUMNS]; TERMS]; TILES]);
    for first_column in (0..width).step_by(TILES * COLUMNS) {
        let columns = first_column..width.min(first_column + TILES * COLUMNS);
        for first_term in (0..depth).step_by(TERMS) {
            let terms = first_term..depth.min(first_term + TERMS);
            for term in terms.clone() {
                for (tile, values) in copied.iter_mut().zip(b.row(term)[columns.clone()].chunks(COLUMNS)) {
                    tile[term - first_term][..values.len()].copy_from_slice(values);
                }
            }
            for (sums, a) in sums.chunks_mut(ROWS * width).zip(a.chunks(ROWS * depth)) {
                // Where there are too few rows, the last is taken again and its result is dropped.
                let factors =
                    std::array::from_fn(|row| &a[(row * depth).min(a.len() - depth)..][terms.clone()]);
                for (tile, first) in copied.iter().zip(columns.clone().step_by(COLUMNS)) {
                    let (count, mut runs) = (COLUMNS.min(width - first), [[0.0; COLUMNS]; ROWS]);
                    for (run, row) in runs.iter_mut().zip(sums.chunks(width)) {
                        run[..count].copy_from_slice(&row[first..][..count]);
                    }
                    let runs = add_tile(runs, factors, &tile[..terms.len()]);
                    for (run, row) in runs.iter().zip(sums.chunks_mut(width)) {
                        row[first..][..count].copy_from_slice(&run[..count]);
                    }
                }
            }
        }
    }
}

#[inline(always)]
fn add_tile(mut sums: [Run; ROWS], factors: [&[f64]; ROWS], terms: &[Run]) -> [Run; ROWS] {
    for (term, values) in terms.iter().enumerate() {
        for row in 0..ROWS {
            let factor = factors[row][term];
            for column in 0..COLUMNS {
                sums[row][column] += factor * values[column];
            }
        }
    }
    sums
}
