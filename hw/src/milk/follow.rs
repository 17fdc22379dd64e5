//! Notices when a stream is removed or made anew, since milk does not tell a stream's readers.
//!
//! A thread of its own looks at the path. If a stream of the same size and type has taken the old one's
//! place, it maps the new one behind the same addresses. Real-time contract: [`FollowedStream::check`]
//! makes no system call, allocates nothing and never waits.

use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::mpsc::{RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use super::failure;
use super::layout::{self, Layout};
use super::shared::MappedStream;
use crate::fed::spawn;
use crate::{Device, DeviceError};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Says why a new stream cannot stand in for the one that is mapped.
pub(super) type ReplacementCheck =
    fn(ours: (&MappedStream, &Layout), new: (&File, &Layout)) -> Option<String>;

/// What the watching thread shares with the stream's user.
pub(super) struct StreamWatcher {
    pub shared: MappedStream,
    layout: Layout,
    shape: [usize; 4],
    path: PathBuf,
    writable: bool,
    check_replacement: ReplacementCheck,
    has_error: AtomicBool,
    error: Mutex<Option<DeviceError>>,
}

/// A mapped stream, and the thread that watches its path.
pub(super) struct FollowedStream {
    watch: Arc<StreamWatcher>,
    device: Device,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

/// The device, the inode, and the time of creation, which tells if a file was written anew in place.
type FileIdentity = (u64, u64, [u8; 16]);

fn identity(file: &File) -> io::Result<FileIdentity> {
    let (metadata, mut created) = (file.metadata()?, [0; 16]);
    file.read_exact_at(&mut created, layout::at::CREATIONTIME as u64)?;
    Ok((metadata.dev(), metadata.ino(), created))
}

impl FollowedStream {
    /// Maps the first `bytes` of a stream that has been opened from `path`.
    pub(super) fn new(
        path: &Path,
        (file, layout): (File, Layout),
        bytes: usize,
        writable: bool,
        check_replacement: ReplacementCheck,
    ) -> Result<Self, DeviceError> {
        let open = || {
            Ok::<_, io::Error>((
                MappedStream::map(&file, bytes, writable)?,
                identity(&file)?,
                path.canonicalize()?,
            ))
        };
        let (shared, mut current, real_path) = open().map_err(|cause| failure(path, cause))?;
        let watch = Arc::new(StreamWatcher {
            shape: shared.shape(),
            shared,
            layout,
            path: path.to_owned(),
            writable,
            check_replacement,
            has_error: AtomicBool::new(false),
            error: Mutex::new(None),
        });
        let watcher = watch.clone();
        let (stopper, stop) = sync_channel(0);
        let thread = spawn("strehl-stream", move || {
            while stop.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                watcher.set_error(watcher.look(&mut current).err());
            }
        })?;
        Ok(Self {
            watch,
            device: Device::real(format!("milk {}", real_path.display())),
            thread: Some((stopper, thread)),
        })
    }

    pub(super) fn shared(&self) -> &MappedStream {
        &self.watch.shared
    }

    /// Keeps the stream mapped, for a thread that reads its header.
    pub(super) fn watcher(&self) -> Arc<StreamWatcher> {
        self.watch.clone()
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.watch.layout
    }

    /// The device is named by the stream's real path, so that a link to a mirror's stream is the same mirror.
    pub(super) fn device(&self) -> Device {
        self.device.clone()
    }

    /// Fails unless what is mapped is the stream at the path, as far as is known yet.
    pub(super) fn check(&self) -> Result<(), DeviceError> {
        let StreamWatcher { shared, shape, has_error, error, .. } = &*self.watch;
        if !has_error.load(Acquire) && shared.shape() == *shape {
            return Ok(());
        }
        let known = error.try_lock().ok().and_then(|error| error.clone());
        Err(known.unwrap_or(DeviceError::new("the stream is being made anew")))
    }
}

impl Drop for FollowedStream {
    fn drop(&mut self) {
        if let Some((stopper, thread)) = self.thread.take() {
            drop(stopper);
            _ = thread.join();
        }
    }
}

impl StreamWatcher {
    fn set_error(&self, error: Option<DeviceError>) {
        let has_error = error.is_some();
        if let Ok(mut stored) = self.error.lock()
            && *stored != error
        {
            *stored = error;
        }
        self.has_error.store(has_error, Release);
    }

    /// Looks at the path once, and maps the stream there if it is new and can stand in for the `current` one.
    fn look(&self, current: &mut FileIdentity) -> Result<(), DeviceError> {
        let (file, layout) = match layout::open(&self.path, self.writable) {
            Ok(opened) => opened,
            Err(cause) if cause.kind() == ErrorKind::NotFound => {
                return Err(failure(&self.path, "the stream was removed"));
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::InvalidData | ErrorKind::PermissionDenied) => {
                return Err(failure(&self.path, format_args!("the stream was replaced, and {cause}")));
            }
            // A lack of descriptors or of memory says nothing about the stream.
            Err(_) => {
                return self.error.lock().ok().and_then(|error| error.clone()).map_or(Ok(()), Err);
            }
        };
        let found = identity(&file).unwrap_or(*current);
        if (found, layout, self.shared.shape()) == (*current, self.layout, self.shape) {
            return Ok(());
        }
        let made_anew = |what: &str| failure(&self.path, format_args!("the stream was made anew{what}"));
        let frames =
            |layout: &Layout| (layout.width, layout.height, layout.slices, layout.datatype, layout.is_ring());
        if frames(&layout) != frames(&self.layout) {
            return Err(made_anew(&format!(
                " with another size or type: {layout}, where it was {}",
                self.layout
            )));
        }
        if let Some(reason) = (self.check_replacement)((&self.shared, &self.layout), (&file, &layout)) {
            return Err(made_anew(&reason));
        }
        if found == *current && self.shared.shape() == self.shape {
            return Ok(());
        }
        self.shared.replace(&file).map_err(|cause| made_anew(&format!(", and cannot be mapped: {cause}")))?;
        *current = found;
        Ok(())
    }
}
