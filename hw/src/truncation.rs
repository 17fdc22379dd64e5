//! Keeps the process alive when a mapped file is cut short.
//!
//! Touching a page past the end of a file raises SIGBUS, which would end the process with the mirror
//! wherever it stood. For a watched range the handler puts zeros there instead. Zeros are not a valid
//! header of a stream, so its driver then fails in the ordinary way. Any other fault goes to the earlier handler.
#![allow(unsafe_code)]

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

/// The start and the end of each watched range. A free entry starts at zero.
static RANGES: [[AtomicUsize; 2]; 256] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; 256];
static EARLIER: OnceLock<libc::sigaction> = OnceLock::new();

/// Watches a range until it is dropped, which must be before the range is unmapped.
pub struct TruncationGuard(Option<&'static [AtomicUsize; 2]>);

impl TruncationGuard {
    /// Watches a mapping whose readers take any bytes.
    pub fn new(memory: &memmap2::MmapRaw) -> Self {
        let (start, bytes) = (memory.as_ptr() as usize, memory.len());
        EARLIER.get_or_init(|| {
            // SAFETY: zeros are a valid `sigaction`, and the handler has the signature that SA_SIGINFO asks for.
            unsafe {
                let [mut ours, mut earlier]: [libc::sigaction; 2] = std::mem::zeroed();
                ours.sa_sigaction = on_fault as *const () as usize;
                ours.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK;
                libc::sigaction(libc::SIGBUS, &ours, &mut earlier);
                earlier
            }
        });
        let entry = RANGES.iter().find(|[free, _]| free.compare_exchange(0, start, SeqCst, SeqCst).is_ok());
        if let Some([_, end]) = entry {
            end.store(start + bytes, SeqCst);
        }
        Self(entry)
    }
}

impl Drop for TruncationGuard {
    fn drop(&mut self) {
        if let Some([start, end]) = self.0 {
            // The start is cleared last, because that frees the entry.
            end.store(0, SeqCst);
            start.store(0, SeqCst);
        }
    }
}

extern "C" fn on_fault(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
    // SAFETY: the kernel passes a valid `siginfo_t`.
    let (address, is_fault) = unsafe { ((*info).si_addr() as usize, (*info).si_code > 0) };
    let mut ranges = RANGES.iter().map(|[start, end]| start.load(SeqCst)..end.load(SeqCst));
    let mended =
        ranges.find(|range| is_fault && range.start != 0 && range.contains(&address)).is_some_and(|range| {
            let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED;
            // SAFETY: the range is a mapping whose readers take any bytes. `mmap` is a bare system call.
            unsafe {
                libc::mmap(range.start as _, range.len(), libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0)
                    != libc::MAP_FAILED
            }
        });
    if !mended {
        // SAFETY: this restores an action that the kernel gave us. The fault then recurs, under it.
        unsafe {
            libc::sigaction(
                signal,
                &EARLIER.get().copied().unwrap_or(std::mem::zeroed()),
                std::ptr::null_mut(),
            )
        };
        if !is_fault {
            // SAFETY: it takes no pointer. A signal that was sent does not recur by itself.
            unsafe { libc::raise(signal) };
        }
    }
}
