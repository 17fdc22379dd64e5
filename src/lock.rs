//! Locks that outlast a panic: the mirror must still be parked, and the recording ended.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Takes the lock, even if a thread panicked while it held it.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
