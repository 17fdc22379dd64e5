//! What every device says about itself.

use std::borrow::Cow;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// Names a camera or a mirror in reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The driver and its address. Two real mirrors are the same one if their names are equal.
    pub name: String,
    /// False if there is hardware behind it.
    pub simulated: bool,
}

impl Device {
    /// A device with hardware behind it.
    pub fn real(name: impl Into<String>) -> Self {
        Self { name: name.into(), simulated: false }
    }

    /// A device that only computes.
    pub fn simulated(name: impl Into<String>) -> Self {
        Self { name: name.into(), simulated: true }
    }
}

/// A device's failure, with its message. Making one from a `&'static str` allocates nothing, and cloning
/// one never does.
#[derive(Clone, thiserror::Error)]
#[error("{}", self.text())]
pub struct DeviceError(ErrorText);

#[derive(Clone)]
enum ErrorText {
    Fixed(&'static str),
    Shared(Arc<String>),
}

impl DeviceError {
    /// An error with this message.
    pub fn new(message: impl Into<Cow<'static, str>>) -> Self {
        Self(match message.into() {
            Cow::Borrowed(text) => ErrorText::Fixed(text),
            Cow::Owned(text) => ErrorText::Shared(text.into()),
        })
    }

    /// An error whose message was written into a string that had been allocated beforehand.
    pub(crate) fn sharing(message: Arc<String>) -> Self {
        Self(ErrorText::Shared(message))
    }

    fn text(&self) -> &str {
        match &self.0 {
            ErrorText::Fixed(text) => text,
            ErrorText::Shared(text) => text,
        }
    }
}

impl PartialEq for DeviceError {
    fn eq(&self, other: &Self) -> bool {
        self.text() == other.text()
    }
}

impl Eq for DeviceError {}

impl fmt::Debug for DeviceError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("DeviceError").field(&self.text()).finish()
    }
}

/// Something that a driver counts for its user, such as lost packets. Clones share the count.
#[derive(Clone, Debug)]
pub struct Counter {
    name: &'static str,
    count: Arc<AtomicU64>,
}

impl Counter {
    /// A counter that starts at zero. The name is a JSON key, such as `incomplete_frames`.
    pub fn new(name: &'static str) -> Self {
        Self { name, count: Arc::default() }
    }

    /// What it counts.
    pub fn name(&self) -> &'static str {
        self.name
    }

    /// Adds `more` to the count. Any thread may call this.
    pub fn add(&self, more: u64) {
        self.count.fetch_add(more, Ordering::Relaxed);
    }

    /// The count so far.
    pub fn get(&self) -> u64 {
        self.count.load(Ordering::Relaxed)
    }
}
