//! A thin, safe layer over the CUDA driver.
//!
//! While a kernel is resident, freeing memory and loading a module block until it exits. So
//! everything is made before the launch, and whoever launches stops the kernel before any of it drops.
#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64};
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::sys::{self, CUresult};
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, DriverError, result};
use strehl_hw::FrameRing;

use super::card::Card;
use super::claim::{Access, GpuClaim};
use super::layout_check::{DevicePointer, SharedStruct};
use crate::error::{Error, ErrorKind, Result};

/// How long a loop waits for a card whose last user may be just ending.
const CLAIM_PATIENCE: Duration = Duration::from_secs(2);

#[doc(hidden)]
impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        let words = error.error_string().map_or("unknown".into(), |text| text.to_string_lossy());
        let plain = Self::of(ErrorKind::Engine, format!("CUDA says: {words} ({:?})", error.0));
        match error.0 {
            CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
                plain.help("free GPU memory, or set control.precision = \"f16\"")
            }
            _ => plain,
        }
    }
}

/// One device's primary context. Nothing reaches a card without one, and none is made without a claim.
#[derive(Clone)]
pub struct Gpu {
    context: Arc<CudaContext>,
    _claim: Arc<GpuClaim>,
}

impl Gpu {
    pub fn open(card: &Card, access: Access) -> Result<Self> {
        let claim = GpuClaim::take(card, access, CLAIM_PATIENCE)?;
        Ok(Self { context: CudaContext::new(card.number)?, _claim: Arc::new(claim) })
    }

    pub fn free_bytes(&self) -> Result<usize> {
        Ok(self.context.mem_get_info()?.0)
    }

    pub fn stream(&self) -> Result<Stream> {
        Ok(Stream(self.context.new_stream()?, self.clone()))
    }

    /// Loads compiled code, and finds these kernels in it.
    pub fn load<const N: usize>(&self, cubin: Vec<u8>, names: [&str; N]) -> Result<[Kernel; N]> {
        let module = self.context.load_module(cudarc::nvrtc::Ptx::from_binary(cubin))?;
        let kernels =
            names.iter().map(|name| Ok(Kernel(module.load_function(name)?))).collect::<Result<Vec<_>>>()?;
        kernels.try_into().map_err(|_| Error::new("a kernel is missing"))
    }

    /// Allocates device memory, whose content is unknown.
    pub fn allocate(&self, bytes: usize) -> Result<Buffer> {
        self.context.bind_to_thread()?;
        // SAFETY: the context is current, and the memory is only ever read by kernels and copies.
        let address = unsafe { result::malloc_sync(bytes.max(16)) }?;
        Ok(Buffer { gpu: self.clone(), address, bytes })
    }

    /// Allocates zeroed, page-locked host memory that kernels can address. It is not write-combined, since
    /// that would gain nothing and be very slow for the CPU to read.
    pub fn map<T: Pod>(&self, len: usize) -> Result<Mapped<T>> {
        self.context.bind_to_thread()?;
        let bytes = len * size_of::<T>();
        // SAFETY: the context is current, and the new memory is `bytes` long.
        let pointer = unsafe {
            let pointer = result::malloc_host(bytes.max(16), sys::CU_MEMHOSTALLOC_DEVICEMAP)?;
            pointer.write_bytes(0, bytes);
            pointer as usize
        };
        Ok(Mapped { gpu: self.clone(), pointer, len, kind: PhantomData })
    }

    /// Lets kernels read a camera's frames where they are.
    pub fn register(&self, ring: &FrameRing) -> Result<Registered> {
        self.context.bind_to_thread()?;
        let memory = ring.mapping();
        // SAFETY: the range is a live mapping, and the clone of the ring keeps it so until `drop`.
        unsafe { sys::cuMemHostRegister_v2(memory.cast(), memory.len(), sys::CU_MEMHOSTREGISTER_DEVICEMAP) }
            .result()?;
        let mut registered = Registered { gpu: self.clone(), ring: ring.clone(), address: 0 };
        // SAFETY: the memory has just been registered, and the result goes to a live integer.
        unsafe { sys::cuMemHostGetDevicePointer_v2(&mut registered.address, memory.cast(), 0) }.result()?;
        Ok(registered)
    }
}

pub struct Buffer {
    gpu: Gpu,
    pub address: u64,
    pub bytes: usize,
}

impl Buffer {
    pub fn pointer<T>(&self) -> DevicePointer<T> {
        DevicePointer::new(self.address)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        _ = self.gpu.context.bind_to_thread();
        // SAFETY: the address came from `malloc_sync`, and the driver waits for any work that still uses it.
        _ = unsafe { result::free_sync(self.address) };
    }
}

pub struct Mapped<T> {
    gpu: Gpu,
    pointer: usize,
    len: usize,
    kind: PhantomData<T>,
}

impl<T: Pod> Mapped<T> {
    /// Under unified addressing, which every supported device has, a kernel uses the host's address.
    pub fn address(&self) -> u64 {
        self.pointer as u64
    }

    pub fn pointer(&self) -> DevicePointer<T> {
        DevicePointer::new(self.address())
    }

    /// Read what a kernel writes only after acquiring the flag that follows it.
    pub fn get(&self) -> &[T] {
        // SAFETY: the memory is `len` values of a type for which any bytes are valid. A kernel writes
        // it only between a doorbell and its flag, when the engine lends out no reference.
        unsafe { std::slice::from_raw_parts(self.pointer as *const T, self.len) }
    }

    pub fn get_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `get`, and `&mut self` excludes the host's other references.
        unsafe { std::slice::from_raw_parts_mut(self.pointer as *mut T, self.len) }
    }
}

impl Mapped<f32> {
    /// The values' bits, for use while a kernel may be storing them.
    pub fn atomics(&mut self) -> &[AtomicU32] {
        // SAFETY: the memory is `len` aligned words, and `&mut self` excludes plain references to them.
        unsafe { std::slice::from_raw_parts(self.pointer as *const AtomicU32, self.len) }
    }
}

/// Words that the host and a kernel both use at any time.
pub struct Flags(Mapped<u64>);

impl Flags {
    pub fn new(gpu: &Gpu, len: usize) -> Result<Self> {
        Ok(Self(gpu.map(len)?))
    }

    pub fn address(&self) -> u64 {
        self.0.address()
    }

    pub fn words(&self) -> &[AtomicU64] {
        // SAFETY: the memory is `len` aligned words, and this type gives no other access to them.
        unsafe { std::slice::from_raw_parts(self.0.pointer as *const AtomicU64, self.0.len) }
    }
}

impl<T> Drop for Mapped<T> {
    fn drop(&mut self) {
        _ = self.gpu.context.bind_to_thread();
        // SAFETY: the pointer came from `malloc_host`, and the driver waits for any work that still uses it.
        _ = unsafe { result::free_host(self.pointer as *mut _) };
    }
}

pub struct Registered {
    gpu: Gpu,
    ring: FrameRing,
    pub address: u64,
}

impl Drop for Registered {
    fn drop(&mut self) {
        _ = self.gpu.context.bind_to_thread();
        // SAFETY: this is the range that was registered, and the ring still holds it.
        _ = unsafe { sys::cuMemHostUnregister(self.ring.mapping().cast()) };
    }
}

pub struct Kernel(CudaFunction);

/// The shape of a launch.
#[derive(Clone, Copy, Debug)]
pub struct LaunchGrid {
    pub blocks: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    /// Whether every block must be resident at once.
    pub cooperative: bool,
}

#[derive(Clone)]
pub struct Stream(pub(super) Arc<CudaStream>, Gpu);

impl Stream {
    /// Copies `values` into `to`, from its byte `offset`, and waits until they are there.
    pub fn upload<T: Pod>(&self, to: &Buffer, offset: usize, values: &[T]) -> Result<()> {
        assert!(offset + size_of_val(values) <= to.bytes);
        self.0.context().bind_to_thread()?;
        // SAFETY: the range was just checked, and `values` outlives the copy, which is waited for.
        unsafe { result::memcpy_htod_async(to.address + offset as u64, values, self.0.cu_stream()) }?;
        self.synchronize()
    }

    /// Allocates device memory, and copies `values` into it.
    pub fn filled<T: Pod>(&self, values: &[T]) -> Result<Buffer> {
        let buffer = self.1.allocate(size_of_val(values))?;
        self.upload(&buffer, 0, values).map(|()| buffer)
    }

    /// Copies all of `from`, and waits until it is there.
    pub fn download<T: Pod>(&self, from: &Buffer, to: &mut [T]) -> Result<()> {
        assert_eq!(from.bytes, size_of_val(to));
        // SAFETY: the sizes agree, and `to` outlives the copy, which is waited for.
        unsafe { result::memcpy_dtoh_async(to, from.address, self.0.cu_stream()) }?;
        self.synchronize()
    }

    pub fn start_upload<T: Pod>(&self, to: &Buffer, from: &Mapped<T>) -> Result<()> {
        assert_eq!(to.bytes, size_of_val(from.get()));
        // SAFETY: the sizes agree, and the driver frees neither side while the copy runs.
        Ok(unsafe { result::memcpy_htod_async(to.address, from.get(), self.0.cu_stream()) }?)
    }

    pub fn start_frame_upload(&self, to: &Buffer, from: &Registered, slot: usize) -> Result<()> {
        assert_eq!(to.bytes, from.ring.format().bytes());
        let pixels = from.ring.view(slot).as_ptr().cast();
        // SAFETY: the sizes agree, and the driver lets go of neither side while the copy runs.
        Ok(unsafe { sys::cuMemcpyHtoDAsync_v2(to.address, pixels, to.bytes, self.0.cu_stream()).result() }?)
    }

    /// Starts a copy from the device. Read `to` only after [`synchronize`](Self::synchronize).
    pub fn start_download<T: Pod>(&self, from: &Buffer, to: &mut Mapped<T>) -> Result<()> {
        assert_eq!(from.bytes, size_of_val(to.get()));
        // SAFETY: the sizes agree, and the driver frees neither side while the copy runs.
        Ok(unsafe { result::memcpy_dtoh_async(to.get_mut(), from.address, self.0.cu_stream()) }?)
    }

    /// Launches a kernel that takes this structure as its one argument.
    ///
    /// The kernels are this crate's own: their bounds are compiled in from the sizes that their
    /// buffers were made with, and the driver frees no buffer while a kernel runs.
    pub fn launch(&self, kernel: &Kernel, grid: LaunchGrid, argument: &impl SharedStruct) -> Result<()> {
        self.0.context().bind_to_thread()?;
        if grid.shared_bytes > 0 {
            let limit = sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            kernel.0.set_attribute(limit, grid.shared_bytes as i32)?;
        }
        let launch = if grid.cooperative { result::launch_cooperative_kernel } else { result::launch_kernel };
        let (blocks, threads) = ((grid.blocks as u32, 1, 1), (grid.threads as u32, 1, 1));
        let arguments = &mut [std::ptr::from_ref(argument).cast_mut().cast()];
        // SAFETY: see above. The driver copies the argument before it returns.
        Ok(unsafe {
            launch(
                kernel.0.cu_function(),
                blocks,
                threads,
                grid.shared_bytes as u32,
                self.0.cu_stream(),
                arguments,
            )
        }?)
    }

    pub fn synchronize(&self) -> Result<()> {
        Ok(self.0.synchronize()?)
    }

    /// Whether work is still running. A stream whose kernel has crashed has none.
    pub fn is_busy(&self) -> bool {
        _ = self.0.context().bind_to_thread();
        // SAFETY: the stream is alive.
        unsafe { sys::cuStreamQuery(self.0.cu_stream()) == CUresult::CUDA_ERROR_NOT_READY }
    }
}
