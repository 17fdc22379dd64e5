//! The sole right to a real mirror, and the memory of what it was last sent.
//!
//! Both outlast a killed process in the right way: the kernel drops the claim, and the last command
//! stays in shared memory, so the next start needs no clean-up.

use std::fs::{DirBuilder, File};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::{Path, PathBuf};

use memmap2::MmapMut;
use sha2::{Digest, Sha256};

use super::os;
use crate::error::{About, Error, Result, ensure};

/// Opens the file of a saved command, and gives its format's version.
const MAGIC: &[u8; 8] = b"strehl/1";

/// This user's private folder for what lasts until the next boot.
pub fn runtime_folder() -> Result<PathBuf> {
    let folder = std::env::var_os("STREHL_RUNTIME_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let parent = if Path::new("/dev/shm").is_dir() { "/dev/shm".into() } else { std::env::temp_dir() };
        parent.join(format!("strehl-{}", os::user_id()))
    });
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).about(folder.display())?;
    let metadata = folder.symlink_metadata().about(folder.display())?;
    ensure!(
        metadata.is_dir() && metadata.uid() == os::user_id() && metadata.mode() & 0o022 == 0,
        "{} is not a folder that only you can write to", folder.display(); "set STREHL_RUNTIME_DIR to one that is"
    );
    Ok(folder)
}

fn short_name(mirror: &str) -> String {
    format!("mirror-{:.32x}", Sha256::digest(mirror))
}

pub(super) fn saved_path(mirror: &str, actuators: usize) -> Result<PathBuf> {
    Ok(runtime_folder()?.join(format!("{}-{actuators}.last", short_name(mirror))))
}

pub struct Claim {
    _lock: UnixDatagram,
    saved: MmapMut,
}

impl Claim {
    pub fn lock(mirror: &str) -> Result<UnixDatagram> {
        let name = short_name(mirror);
        // An abstract socket's name is the same for every user, and leaves no file behind.
        UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(format!("strehl/{name}"))?).map_err(|cause| {
            match cause.kind() {
                std::io::ErrorKind::AddrInUse => {
                    Error::new(format!("another loop holds the mirror {mirror}"))
                        .help("stop it first, with `strehl ctl stop`")
                }
                _ => Error::new(format!("cannot claim the mirror {mirror}: {cause}")),
            }
        })
    }

    pub fn take(mirror: &str, actuators: usize) -> Result<Self> {
        let (lock, path) = (Self::lock(mirror)?, saved_path(mirror, actuators)?);
        let map = || {
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path)?;
            file.set_len((MAGIC.len() + 4 * actuators) as u64)?;
            os::map_private_file(&file)
        };
        Ok(Self { _lock: lock, saved: map().about(path.display())? })
    }

    pub fn saved(&self) -> Option<&[f32]> {
        self.saved.strip_prefix(MAGIC).map(bytemuck::cast_slice)
    }

    /// Cut short, it leaves parts of two commands in a row, which are within one slew of each other.
    pub fn save(&mut self, command: &[f32]) {
        self.saved[MAGIC.len()..].copy_from_slice(bytemuck::cast_slice(command));
        self.saved[..MAGIC.len()].copy_from_slice(MAGIC);
    }
}
