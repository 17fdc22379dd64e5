//! Notices when a stream is removed or made anew, of which its readers are not told.
//!
//! A thread of its own looks at the path. If a like stream has taken the old one's place, it maps that
//! behind the same addresses. Real-time contract: [`Followed::check`] makes no system call, allocates
//! nothing and never waits.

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
use super::shared::Shared;
use crate::fed::spawn;
use crate::{Device, DeviceError};

const LOOK_EVERY: Duration = Duration::from_millis(20);

/// Says why a new stream cannot stand in for the one that is mapped.
pub(super) type Objection = fn(ours: (&Shared, &Layout), new: (&File, &Layout)) -> Option<String>;

struct Watch {
    shared: Shared,
    layout: Layout,
    shape: [usize; 4],
    path: PathBuf,
    writable: bool,
    objection: Objection,
    troubled: AtomicBool,
    trouble: Mutex<Option<DeviceError>>,
}

pub(super) struct Followed {
    watch: Arc<Watch>,
    device: Device,
    thread: Option<(SyncSender<()>, JoinHandle<()>)>,
}

/// The device, the inode, and the time of creation, which tells if a file was written anew in place.
type Identity = (u64, u64, [u8; 16]);

fn identity(file: &File) -> io::Result<Identity> {
    let (metadata, mut created) = (file.metadata()?, [0; 16]);
    file.read_exact_at(&mut created, layout::at::CREATIONTIME as u64)?;
    Ok((metadata.dev(), metadata.ino(), created))
}

impl Followed {
    /// Maps the first `bytes` of a stream that has been opened from `path`.
    pub(super) fn new(
        path: &Path,
        (file, layout): (File, Layout),
        bytes: usize,
        writable: bool,
        objection: Objection,
    ) -> Result<Self, DeviceError> {
        let open = || {
            Ok::<_, io::Error>((Shared::map(&file, bytes, writable)?, identity(&file)?, path.canonicalize()?))
        };
        let (shared, mut current, real_path) = open().map_err(|cause| failure(path, cause))?;
        let (shape, path, (troubled, trouble)) = (shared.shape(), path.to_owned(), Default::default());
        let watch = Arc::new(Watch { shared, layout, shape, path, writable, objection, troubled, trouble });
        let (theirs, (stopper, stop)) = (watch.clone(), sync_channel(0));
        let thread = spawn("strehl-stream", move || {
            while stop.recv_timeout(LOOK_EVERY) == Err(RecvTimeoutError::Timeout) {
                theirs.tell(theirs.look(&mut current).err());
            }
        })?;
        Ok(Self {
            watch,
            device: Device::real(format!("milk {}", real_path.display())),
            thread: Some((stopper, thread)),
        })
    }

    pub(super) fn shared(&self) -> &Shared {
        &self.watch.shared
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.watch.layout
    }

    /// Named by its real path, so that a link to a mirror's stream is the same mirror.
    pub(super) fn device(&self) -> Device {
        self.device.clone()
    }

    /// Fails unless what is mapped is the stream at the path, as far as is known yet.
    pub(super) fn check(&self) -> Result<(), DeviceError> {
        let Watch { shared, shape, troubled, trouble, .. } = &*self.watch;
        if !troubled.load(Acquire) && shared.shape() == *shape {
            return Ok(());
        }
        let known = trouble.try_lock().ok().and_then(|trouble| trouble.clone());
        Err(known.unwrap_or(DeviceError::new("the stream is being made anew")))
    }
}

impl Drop for Followed {
    fn drop(&mut self) {
        if let Some((stopper, thread)) = self.thread.take() {
            drop(stopper);
            _ = thread.join();
        }
    }
}

impl Watch {
    fn tell(&self, trouble: Option<DeviceError>) {
        let troubled = trouble.is_some();
        if let Ok(mut told) = self.trouble.lock()
            && *told != trouble
        {
            *told = trouble;
        }
        self.troubled.store(troubled, Release);
    }

    fn look(&self, current: &mut Identity) -> Result<(), DeviceError> {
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
                return self.trouble.lock().ok().and_then(|trouble| trouble.clone()).map_or(Ok(()), Err);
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
        if let Some(objection) = (self.objection)((&self.shared, &self.layout), (&file, &layout)) {
            return Err(made_anew(&objection));
        }
        if found == *current && self.shared.shape() == self.shape {
            return Ok(());
        }
        self.shared.replace(&file).map_err(|cause| made_anew(&format!(", and cannot be mapped: {cause}")))?;
        *current = found;
        Ok(())
    }
}
