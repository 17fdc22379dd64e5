//! The little of cuBLAS and of CUDA graphs that the baselines need. Nothing else loads cuBLAS.
#![allow(unsafe_code)]

use cudarc::cublas::{CudaBlas, result, sys};
use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use super::cuda::{Buffer, Stream};
use crate::error::{Error, Result, ensure};

pub struct Blas(CudaBlas);

impl Blas {
    pub fn new(stream: &Stream) -> Result<Self> {
        ensure!(
            // SAFETY: it only tries to load the library. Without this question cudarc would panic.
            unsafe { sys::is_culib_present() },
            "there is no cuBLAS (libcublas.so cannot be loaded)"; "only the baselines need it: `pip install nvidia-cublas-cu12`"
        );
        CudaBlas::new(stream.0.clone()).map(Self).map_err(Error::new)
    }

    /// Starts `y = alpha * matrix @ x + beta * y`, for a row-major matrix of f32.
    pub fn gemv(&self, alpha: f32, matrix: &Buffer, x: &Buffer, beta: f32, y: &Buffer) -> Result<()> {
        let (columns, rows) = (x.bytes / 4, y.bytes / 4);
        assert_eq!(matrix.bytes, 4 * rows * columns);
        let (transposed, m, n) = (sys::cublasOperation_t::CUBLAS_OP_T, columns as i32, rows as i32);
        let [matrix, x, y] = [matrix, x, y].map(|buffer| buffer.address as *mut f32);
        // SAFETY: the sizes are the buffers' own, and the driver frees none while work uses it.
        unsafe { result::sgemv(*self.0.handle(), transposed, m, n, &alpha, matrix, m, x, 1, &beta, y, 1) }
            .map_err(Error::new)
    }
}

pub struct Graph(CudaGraph);

// SAFETY: a graph may be used from any thread, one at a time, and this type is not `Sync`.
unsafe impl Send for Graph {}

impl Graph {
    /// Records what `enqueue` puts on `stream`.
    pub fn capture(stream: &Stream, enqueue: impl FnOnce() -> Result<()>) -> Result<Self> {
        stream.0.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        let enqueued = enqueue();
        let graph = stream
            .0
            .end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH)?;
        enqueued.and(graph.map(Self).ok_or_else(|| Error::new("the graph is empty")))
    }

    pub fn launch(&self) -> Result<()> {
        Ok(self.0.launch()?)
    }
}
