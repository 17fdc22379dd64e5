//! The singular value decomposition, from the smaller of the two Gram matrices.
//!
//! That is several times as fast as a direct one. It squares the condition number, so in f64 it is
//! exact to single precision down to about 1e-4 of the largest singular value, and it cannot resolve values
//! under 1e-7 of the largest.

use crate::{Dense, Undecomposable, eigen, gram, product};

/// A matrix whose singular values are known, so that one can choose how many vectors to ask for.
pub struct Svd {
    /// The singular values, in falling order. There are as many as the matrix's shorter side is long.
    pub values: Vec<f64>,
    matrix: Dense,
    /// The singular vectors of the shorter side.
    vectors: Dense,
}

/// Singular vectors, one in each row: the matrix is about `left.T @ diag(values) @ right`.
pub struct Factors {
    /// The left singular vectors, of shape `[count, rows]`.
    pub left: Dense,
    /// The right singular vectors, of shape `[count, columns]`.
    pub right: Dense,
}

impl Svd {
    /// Decomposes `matrix`.
    pub fn new(matrix: Dense) -> Result<Self, Undecomposable> {
        let shorter = if matrix.rows() <= matrix.columns() { matrix.view() } else { matrix.t() };
        let squares = eigen(&gram(shorter))?;
        let values = squares.values.iter().map(|square| square.max(0.0).sqrt()).collect();
        Ok(Self { values, matrix, vectors: squares.vectors })
    }

    /// How many singular values are above `ratio` times the largest.
    pub fn count_above(&self, ratio: f64) -> usize {
        self.values.partition_point(|&value| value > ratio * self.values[0])
    }

    /// The vectors of the `count` largest values, none of which may be zero.
    pub fn factors(self, count: usize) -> Factors {
        let Self { values, matrix, mut vectors } = self;
        let wide = matrix.rows() <= matrix.columns();
        vectors.truncate(count);
        let mut others = product(vectors.view(), if wide { matrix.view() } else { matrix.t() });
        others.scale_rows(&values[..count].iter().map(|value| value.recip()).collect::<Vec<_>>());
        if wide { Factors { left: vectors, right: others } } else { Factors { left: others, right: vectors } }
    }
}
