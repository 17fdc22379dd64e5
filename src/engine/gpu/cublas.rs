//! The little of cuBLAS and of CUDA graphs that the baselines need. Nothing else loads cuBLAS.
#![allow(unsafe_code)]

use std::ffi::{c_int, c_void};

use cudarc::driver::CudaGraph;
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};

use super::cuda::{Buffer, Stream};
use super::toolkit::{self, Library};
use crate::error::{Error, Result, ensure};

/// `cublasHandle_t`.
type Handle = *mut c_void;
type Create = unsafe extern "C" fn(*mut Handle) -> c_int;
type SetStream = unsafe extern "C" fn(Handle, *mut c_void) -> c_int;
type Destroy = unsafe extern "C" fn(Handle) -> c_int;
#[rustfmt::skip]
type Sgemv = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, *const f32, *const f32, c_int, *const f32, c_int, *const f32, *mut f32, c_int,
) -> c_int;

/// `CUBLAS_OP_T`.
const TRANSPOSED: c_int = 1;

fn succeeded(status: c_int) -> Result<()> {
    ensure!(status == 0, "cuBLAS failed with status {status}");
    Ok(())
}

pub struct Blas {
    handle: Handle,
    sgemv: Sgemv,
    destroy: Destroy,
    /// The handle works on this stream, which must outlive it.
    _stream: Stream,
}

impl Blas {
    pub fn new(stream: &Stream) -> Result<Self> {
        let library = toolkit::candidates("cublas", "cublas").into_iter().find_map(Library::load);
        let library = library.ok_or_else(|| {
            Error::new("there is no cuBLAS (no libcublas.so can be loaded)")
                .help("only the baselines need it: `pip install nvidia-cublas-cu12`")
        })?;
        stream.0.context().bind_to_thread()?;
        // SAFETY: the signatures are those of cublas_api.h, the context is current, and the stream is alive.
        unsafe {
            let (sgemv, destroy) =
                (library.function("cublasSgemv_v2")?, library.function("cublasDestroy_v2")?);
            let mut handle = std::ptr::null_mut();
            succeeded(library.function::<Create>("cublasCreate_v2")?(&mut handle))?;
            let blas = Self { handle, sgemv, destroy, _stream: stream.clone() };
            succeeded(library.function::<SetStream>("cublasSetStream_v2")?(
                handle,
                stream.0.cu_stream().cast(),
            ))?;
            Ok(blas)
        }
    }

    /// Starts `y = alpha * matrix @ x + beta * y`, for a row-major matrix of f32.
    pub fn gemv(&self, alpha: f32, matrix: &Buffer, x: &Buffer, beta: f32, y: &Buffer) -> Result<()> {
        let (columns, rows) = (x.bytes / 4, y.bytes / 4);
        assert_eq!(matrix.bytes, 4 * rows * columns);
        let (m, n) = (columns as c_int, rows as c_int);
        let [matrix, x, y] = [matrix, x, y].map(|buffer| buffer.address as *mut f32);
        // SAFETY: the sizes are the buffers' own, and the driver frees none while work uses it.
        succeeded(unsafe {
            (self.sgemv)(self.handle, TRANSPOSED, m, n, &alpha, matrix, m, x, 1, &beta, y, 1)
        })
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // SAFETY: the handle came from this library, and nothing uses it after this.
        unsafe { (self.destroy)(self.handle) };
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
