//! The sole right to a real mirror, and the place where its last command is kept.
//!
//! When a process is killed, the operating system drops its claim, while the last command stays in shared
//! memory. The next start therefore needs no clean-up.

use std::fs::DirBuilder;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

use super::os;
use crate::error::{About, Error, ErrorKind, Result, ensure};
use crate::machine_lock::MachineLock;

/// Returns this user's private folder for files that last until the next boot, and creates it if need be.
pub fn runtime_folder() -> Result<PathBuf> {
    let folder = std::env::var_os("STREHL_RUNTIME_DIR").map(PathBuf::from).unwrap_or_else(|| {
        let parent = if Path::new("/dev/shm").is_dir() { "/dev/shm".into() } else { std::env::temp_dir() };
        parent.join(format!("strehl-{}", os::user_id()))
    });
    DirBuilder::new().recursive(true).mode(0o700).create(&folder).about(folder.display())?;
    let metadata = folder.symlink_metadata().about(folder.display())?;
    ensure!(
        metadata.is_dir() && metadata.uid() == os::user_id() && metadata.mode() & 0o022 == 0,
        "{} is not a folder that only you can write to", folder.display();
        "set STREHL_RUNTIME_DIR to one that is"
    );
    Ok(folder)
}

fn short_name(mirror: &str) -> String {
    format!("mirror-{:.32x}", Sha256::digest(mirror))
}

pub(super) fn saved_path(mirror: &str, actuators: usize) -> Result<PathBuf> {
    Ok(runtime_folder()?.join(format!("{}-{actuators}.last", short_name(mirror))))
}

/// Claims the mirror of this name, until the returned lock is dropped.
pub(super) fn claim(mirror: &str) -> Result<MachineLock> {
    let lock =
        MachineLock::take(&short_name(mirror)).about(format_args!("cannot claim the mirror {mirror}"))?;
    lock.ok_or_else(|| {
        Error::of(ErrorKind::Busy, format!("another loop holds the mirror {mirror}"))
            .help("stop it first, with `strehl ctl stop`")
    })
}
