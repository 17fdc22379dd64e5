//! Publishes frames in the library's order, and makes new streams.
//!
//! Real-time contract: publishing allocates nothing and never waits. It makes a system call for each
//! reader that is asleep on a semaphore.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{FileExt, MetadataExt, PermissionsExt};
use std::path::Path;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::fence;

use super::layout::{self, Layout, SEMAPHORE_BYTES, Sections, TRACE_BYTES, at};
use super::shared::MappedStream;
use super::{SUFFIX, failure};
use crate::{DeviceError, FrameFormat, Landing, clock};

/// The start of the keyword that marks our own streams: its name, its type, and its value.
const OUR_KEYWORD: &[u8] = b"CREATOR\0\0\0\0\0\0\0\0\0S\0\0\0\0\0\0\0strehl\0";

fn now() -> [u8; 16] {
    let now_ns = clock::read_ns(libc::CLOCK_TAI);
    bytemuck::cast([now_ns / 1_000_000_000, now_ns % 1_000_000_000])
}

/// What a writer needs to know of a stream that is mapped whole.
pub(super) struct Publisher {
    layout: Layout,
    sections: Sections,
    process: u32,
}

impl Publisher {
    pub(super) fn new(layout: Layout) -> Self {
        Self { layout, sections: layout.sections(), process: std::process::id() }
    }

    /// Publishes the slice that `fill` writes. `fill` is given the slice's offset.
    pub(super) fn publish(&self, shared: &MappedStream, fill: impl FnOnce(usize)) {
        let Self { layout, sections, process } = self;
        let (slices, count) = (layout.slices, shared.u64(at::CNT0).load(Relaxed).wrapping_add(1));
        let slice = (shared.u64(at::CNT1).load(Relaxed) as usize % slices + 1) % slices;
        shared.u8(at::WRITE).store(1, Relaxed);
        // Pairs with a reader's fence: whoever saw a new pixel sees `write` up, or the new count.
        fence(Release);
        fill(at::PIXELS + slice * layout.slice_bytes());
        self.keep_history(shared);
        let now = now();
        if layout.has_slice_records() {
            shared.write(sections.slice_records + 16 * slice, &now);
            shared.write(sections.slice_records + 16 * (slices + slice), &now);
            shared.u64(sections.slice_records + 32 * slices + 8 * slice).store(count, Relaxed);
        }
        [at::ATIME, at::WRITETIME].into_iter().for_each(|offset| shared.write(offset, &now));
        // Each of these stores pairs with a reader's acquiring load.
        shared.u64(at::CNT1).store(slice as u64, Release);
        shared.u64(at::CNT0).store(count, Release);
        shared.u8(at::WRITE).store(0, Release);
        for index in 0..=layout.semaphores {
            if shared.post(sections.semaphores + index * SEMAPHORE_BYTES) && index < layout.semaphores {
                shared.u32(sections.writer_ids + 4 * index).store(*process, Relaxed);
            }
        }
    }

    fn keep_history(&self, shared: &MappedStream) {
        let (depth, bytes) = (self.layout.history, self.layout.pixel_bytes());
        let Some(slot) = (shared.u32(at::CBINDEX).load(Relaxed) as usize + 1).checked_rem(depth) else {
            return;
        };
        shared.copy_within(at::PIXELS, self.sections.history_pixels + slot * bytes, bytes);
        shared.u32(at::CBINDEX).store(slot as u32, Release);
        shared.u64(at::CBCYCLE).fetch_add(u64::from(slot == 0), Release);
    }
}

/// A stream that strehl has made. Its file stays when this is dropped, as the files of milk's own streams do.
pub struct StreamWriter {
    shared: MappedStream,
    landing: Landing,
    publisher: Publisher,
    /// The file is kept locked, which tells another strehl that the stream is in use.
    _file: File,
}

impl StreamWriter {
    /// Makes a stream: a ring, if `slices` is over 1. It replaces only a stream that strehl made and no
    /// longer writes, and so can never take the place of a real camera's.
    pub fn create(
        path: &Path,
        format: FrameFormat,
        slices: usize,
        version: &str,
    ) -> Result<Self, DeviceError> {
        let draft = path.with_extension(format!("{}.new", std::process::id()));
        let create = || {
            check_replaceable(path)?;
            let file = OpenOptions::new().read(true).write(true).create_new(true).open(&draft)?;
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            let made =
                Self::initialise(file, Layout::usual(format, slices), name.trim_end_matches(SUFFIX), version);
            made.and_then(|writer| fs::rename(&draft, path).map(|()| writer))
                .inspect_err(|_| _ = fs::remove_file(&draft))
        };
        create().map_err(|cause| failure(path, format_args!("cannot make the stream: {cause}")))
    }

    fn initialise(mut file: File, layout: Layout, name: &str, version: &str) -> io::Result<Self> {
        let (sections, ring) = (layout.sections(), layout.slices > 1);
        if name.len() >= at::NAXIS - at::NAME || version.len() >= at::NAME {
            return Err(io::Error::other("its name or its version is too long"));
        }
        // The zeros are written out, so that a full disk is an error now and not a fault later.
        file.write_all(&vec![0; sections.end])?;
        // Every user may write the file, because a reader changes the semaphore that it waits on.
        file.set_permissions(Permissions::from_mode(0o666))?;
        file.try_lock()?;
        let shared = MappedStream::map(&file, sections.end, true)?;
        let fields = [
            (at::NAXIS, 1, if ring { 3 } else { 2 }),
            (at::SIZE, 4, layout.width),
            (at::SIZE + 4, 4, layout.height),
            (at::SIZE + 8, 4, if ring { layout.slices } else { 0 }),
            (at::NELEMENT, 8, layout.width * layout.height * layout.slices),
            (at::DATATYPE, 1, layout.datatype.into()),
            (at::IMAGETYPE, 8, layout.imagetype as usize),
            (at::CREATORPID, 4, std::process::id() as usize),
            (at::SHARED, 1, 1),
            (at::INODE, 8, file.metadata()?.ino() as usize),
            (at::LOCATION, 1, usize::MAX),
            (at::SEM, 2, layout.semaphores),
            (at::NBPROCTRACE, 2, layout.traces),
            (at::CNT1, 8, layout.slices - 1),
            (at::NBKW, 2, layout.keywords),
            (at::IMDATAMEMSIZE, 8, layout.pixel_bytes()),
        ];
        let nobody = (0..layout.semaphores)
            .flat_map(|index| [sections.reader_ids, sections.writer_ids].map(|ids| ids + 4 * index));
        let no_trigger = (0..layout.traces).map(|index| sections.traces + index * TRACE_BYTES + 48);
        for (offset, bytes, value) in
            fields.into_iter().chain(nobody.chain(no_trigger).map(|offset| (offset, 4, usize::MAX)))
        {
            shared.write(offset, &value.to_le_bytes()[..bytes]);
        }
        (0..=layout.semaphores)
            .for_each(|index| shared.init_semaphore(sections.semaphores + index * SEMAPHORE_BYTES));
        [at::CREATIONTIME, at::LASTACCESSTIME].into_iter().for_each(|offset| shared.write(offset, &now()));
        shared.write(sections.keywords, OUR_KEYWORD);
        shared.write(at::NAME, name.as_bytes());
        shared.write(0, version.as_bytes());
        Ok(Self { shared, landing: Landing::Cache, publisher: Publisher::new(layout), _file: file })
    }

    /// Says where the pixels are left. Without this call, they are left in the cache.
    pub fn landing(self, landing: Landing) -> Self {
        Self { landing, ..self }
    }

    /// Publishes one frame, which must be of the stream's format.
    pub fn publish(&mut self, pixels: &[u8]) {
        assert_eq!(pixels.len(), self.publisher.layout.slice_bytes());
        self.publisher.publish(&self.shared, |offset| self.shared.land(offset, pixels, self.landing));
    }
}

fn check_replaceable(path: &Path) -> io::Result<()> {
    if path.symlink_metadata().is_err_and(|cause| cause.kind() == ErrorKind::NotFound) {
        return Ok(());
    }
    let ours = layout::open(path, false).ok().filter(|(file, layout)| {
        let mut keyword = [0; OUR_KEYWORD.len()];
        file.read_exact_at(&mut keyword, layout.sections().keywords as u64).is_ok() && keyword == OUR_KEYWORD
    });
    match ours {
        None => Err(io::Error::other("the file exists, and strehl did not make it; choose another name")),
        Some((file, _)) if file.try_lock().is_err() => Err(io::Error::other("another strehl is writing it")),
        Some(_) => Ok(()),
    }
}
