//! Products and factorisations, and the threads that they run on.

use faer::diag::Diag;
use faer::dyn_stack::{MemBuffer, MemStack};
use faer::linalg::cholesky::llt;
use faer::linalg::evd::{self, ComputeEigenvectors};
use faer::linalg::matmul::matmul;
use faer::linalg::matmul::triangular::{self, BlockStructure};
use faer::{Accum, Par};

use crate::{Dense, View};

/// With fewer multiplications than this, threads cost more than they save.
pub(crate) const PARALLEL_FROM: usize = 1 << 31;

/// The matrix is not finite, or not positive definite where it has to be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the matrix cannot be decomposed")]
pub struct Undecomposable;

/// Runs `work` on threads of its own, which inherit the caller's cores. Rayon's global pool is never
/// started: it would keep for ever the cores of whichever thread came first.
fn on_allowed_cores<T: Send>(multiplications: usize, mut work: impl FnMut(Par) -> T + Send) -> T {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if multiplications < PARALLEL_FROM || cores == 1 {
        return work(Par::Seq);
    }
    rayon::ThreadPoolBuilder::new()
        .num_threads(cores)
        .build_scoped(|thread| thread.run(), |pool| pool.install(|| work(Par::rayon(cores))))
        .unwrap_or_else(|_| work(Par::Seq))
}

/// The matrix product `a @ b`.
pub fn product(View(a): View, View(b): View) -> Dense {
    let mut result = Dense::zeros(a.nrows(), b.ncols());
    on_allowed_cores(a.nrows() * a.ncols() * b.ncols(), |threads| {
        matmul(result.writable(), Accum::Replace, a, b, 1.0, threads);
    });
    result
}

/// Computes `a @ a.T`, in half the time that [`product`] would take.
pub fn gram(View(a): View) -> Dense {
    let side = a.nrows();
    let mut result = Dense::zeros(side, side);
    let (half, whole) = (BlockStructure::TriangularLower, BlockStructure::Rectangular);
    on_allowed_cores(side * side * a.ncols() / 2, |threads| {
        let into = result.writable().transpose_mut();
        triangular::matmul(into, half, Accum::Replace, a, whole, a.transpose(), whole, 1.0, threads);
    });
    for row in 0..side {
        (0..row).for_each(|column| result.row_mut(row)[column] = result.row(column)[row]);
    }
    result
}

/// The eigenvalues of a symmetric matrix, and its eigenvectors.
pub struct Eigen {
    /// The eigenvalues, in falling order.
    pub values: Vec<f64>,
    /// The eigenvectors, one in each row and each of unit length.
    pub vectors: Dense,
}

/// Decomposes a symmetric matrix.
pub fn eigen(symmetric: &Dense) -> Result<Eigen, Undecomposable> {
    if !symmetric.values().iter().all(|value| value.is_finite()) {
        return Err(Undecomposable);
    }
    let side = symmetric.rows();
    let (mut values, mut vectors) = (Diag::<f64>::zeros(side), Dense::zeros(side, side));
    on_allowed_cores(side.pow(3), |threads| {
        let room =
            evd::self_adjoint_evd_scratch::<f64>(side, ComputeEigenvectors::Yes, threads, Default::default());
        evd::self_adjoint_evd(
            symmetric.t().0,
            values.as_mut(),
            Some(vectors.writable().transpose_mut()),
            threads,
            MemStack::new(&mut MemBuffer::new(room)),
            Default::default(),
        )
    })
    .map_err(|_| Undecomposable)?;
    vectors.reverse_rows();
    Ok(Eigen { values: values.column_vector().iter().rev().copied().collect(), vectors })
}

/// Computes `rows @ inverse(symmetric)` by Cholesky's factorisation: each row is solved for, in place.
pub fn solve(mut symmetric: Dense, mut rows: Dense) -> Result<Dense, Undecomposable> {
    let side = symmetric.rows();
    on_allowed_cores(side * side * (side / 6 + rows.rows()), |threads| {
        let room = llt::factor::cholesky_in_place_scratch::<f64>(side, threads, Default::default());
        let mut room = MemBuffer::new(room);
        let (stack, lower) = (MemStack::new(&mut room), symmetric.writable().transpose_mut());
        llt::factor::cholesky_in_place(lower, Default::default(), threads, stack, Default::default())
            .map_err(|_| Undecomposable)?;
        llt::solve::solve_in_place(symmetric.t().0, rows.writable().transpose_mut(), threads, stack);
        Ok(())
    })?;
    Ok(rows)
}
