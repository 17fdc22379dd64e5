//! The kernel's name for a thread, by which it can be scheduled and looked up in `/proc`.

#[allow(unsafe_code)]
pub fn thread_id() -> i32 {
    // SAFETY: the call takes no pointer, and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as i32 }
}
