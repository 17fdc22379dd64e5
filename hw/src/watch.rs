//! A way to wait for a device without holding it.

use std::fmt;
use std::sync::Arc;

/// A number that changes whenever a device has news, and that any thread may read at any time.
///
/// A loop's threads wait on it, and call the device only once it has changed. So a thread that is stalled
/// while it waits holds nothing, and the standby thread can carry on in its place.
#[derive(Clone)]
pub struct Watch(Arc<dyn Fn() -> u64 + Send + Sync>);

impl Watch {
    /// Makes a watch from a function that neither waits, allocates nor takes a lock. Once it has returned a
    /// changed number, the device must show the news to the thread that read it. The number's value means
    /// nothing, and it may also change without news.
    pub fn new(read: impl Fn() -> u64 + Send + Sync + 'static) -> Self {
        Self(Arc::new(read))
    }

    /// The number as it is now.
    #[inline]
    pub fn read(&self) -> u64 {
        (self.0)()
    }
}

impl fmt::Debug for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watch").finish_non_exhaustive()
    }
}
