//! A matrix, stored row by row.

use faer::{MatMut, MatRef};

/// A matrix of shape `[rows, columns]`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dense {
    values: Vec<f64>,
    rows: usize,
    columns: usize,
}

/// A matrix or its transpose, borrowed.
#[derive(Clone, Copy)]
pub struct View<'a>(pub(crate) MatRef<'a, f64>);

/// The sum of the products of two vectors' elements.
pub fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// The coefficients of the product of two polynomials.
pub fn convolve(a: &[f64], b: &[f64]) -> Vec<f64> {
    let mut product = vec![0.0; a.len() + b.len() - 1];
    for (power, a) in a.iter().enumerate() {
        product[power..].iter_mut().zip(b).for_each(|(sum, b)| *sum += a * b);
    }
    product
}

impl Dense {
    /// Makes a matrix from whole rows of `columns` values each. `columns` must be at least one.
    pub fn new(values: Vec<f64>, columns: usize) -> Self {
        assert!(values.len().is_multiple_of(columns), "{} values are not rows of {columns}", values.len());
        Self { rows: values.len() / columns, columns, values }
    }

    /// Makes a matrix of zeros.
    pub fn zeros(rows: usize, columns: usize) -> Self {
        Self { values: vec![0.0; rows * columns], rows, columns }
    }

    /// Makes a matrix as [`new`](Self::new) does, from values in single precision.
    pub fn widen(values: &[f32], columns: usize) -> Self {
        Self::new(values.iter().map(|&value| value.into()).collect(), columns)
    }

    /// The values in single precision.
    pub fn narrow(&self) -> Vec<f32> {
        self.values.iter().map(|&value| value as f32).collect()
    }

    /// How many rows there are.
    pub fn rows(&self) -> usize {
        self.rows
    }

    /// How many columns there are.
    pub fn columns(&self) -> usize {
        self.columns
    }

    /// All the values, row after row.
    pub fn values(&self) -> &[f64] {
        &self.values
    }

    /// One row.
    pub fn row(&self, row: usize) -> &[f64] {
        &self.values[row * self.columns..][..self.columns]
    }

    /// One row, to change.
    pub fn row_mut(&mut self, row: usize) -> &mut [f64] {
        &mut self.values[row * self.columns..][..self.columns]
    }

    /// Multiplies each row by its factor.
    pub fn scale_rows(&mut self, factors: &[f64]) {
        assert_eq!(factors.len(), self.rows);
        for (row, factor) in factors.iter().enumerate() {
            self.row_mut(row).iter_mut().for_each(|value| *value *= factor);
        }
    }

    /// Adds `value` along the diagonal.
    pub fn add_to_diagonal(&mut self, value: f64) {
        (0..self.rows.min(self.columns)).for_each(|row| self.row_mut(row)[row] += value);
    }

    /// Keeps the first `rows` rows.
    pub fn truncate(&mut self, rows: usize) {
        self.rows = self.rows.min(rows);
        self.values.truncate(self.rows * self.columns);
        self.values.shrink_to_fit();
    }

    /// Borrows the matrix, not transposed.
    pub fn view(&self) -> View<'_> {
        View(MatRef::from_row_major_slice(&self.values, self.rows, self.columns))
    }

    /// The transpose, without a copy.
    pub fn t(&self) -> View<'_> {
        View(self.view().0.transpose())
    }

    /// The transpose, as a copy.
    pub fn transposed(&self) -> Self {
        let mut transposed = Self::zeros(self.columns, self.rows);
        transposed.writable().copy_from(self.t().0);
        transposed
    }

    pub(crate) fn values_mut(&mut self) -> &mut [f64] {
        &mut self.values
    }

    pub(crate) fn writable(&mut self) -> MatMut<'_, f64> {
        MatMut::from_row_major_slice_mut(&mut self.values, self.rows, self.columns)
    }

    pub(crate) fn reverse_rows(&mut self) {
        self.values.reverse();
        (0..self.rows).for_each(|row| self.row_mut(row).reverse());
    }
}
