//! Reads a dataset of an HDF5 file, through the crate `hdf5-reader`.

mod dataset;
mod matlab;

use std::collections::HashSet;
use std::sync::Arc;

use hdf5_reader::group::Group;
use hdf5_reader::{Dataset, Hdf5File, OpenOptions, RangeRequestStorage};
pub use matlab::open as open_matlab;

use super::ImageReader;
use super::bytes::Bytes;
use super::selector::Selector;
use super::values::decode;
use crate::error::{About, Error, Result, ensure};

const MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";
const MAX_OBJECTS: usize = 200_000;
const MAX_PATH_BYTES: usize = 1024;

/// The signature stands at the start, or after a block of the user's that has 512 bytes times a power of two.
pub fn recognises(bytes: &Bytes) -> bool {
    let after_user_block = (9..40).map(|power| 1 << power).filter(|_| !bytes.is_packed());
    [0].into_iter().chain(after_user_block).any(|at| bytes.clone().has_at(at, MAGIC))
}

/// Opens the file and its root group. The file is read and not mapped, so one that shrinks gives an error.
fn open_root(bytes: &Bytes) -> Result<(Arc<Hdf5File>, Group)> {
    let (bytes, length) = (bytes.clone(), bytes.max_length());
    let read = move |at: u64, length: usize| {
        let mut bytes = bytes.clone();
        bytes.position = at;
        let read = bytes.require(length as u64, "its parts").and_then(|()| {
            let mut part = vec![0; length];
            bytes.fill(&mut part).map(|()| part)
        });
        read.map_err(|error| std::io::Error::other(error.message).into())
    };
    // Each chunk is wanted once, so a cache would only cost memory.
    let options = OpenOptions::default().with_chunk_cache_bytes(0);
    let storage = Arc::new(RangeRequestStorage::new(length, read));
    let file = decode("HDF5", || Hdf5File::from_storage_with_options(storage, options))?;
    decode("HDF5", || file.root_group()).map(|root| (file.into(), root))
}

fn members(group: &Group) -> Result<(Vec<Group>, Vec<Dataset>)> {
    decode("HDF5", || group.members())
}

/// Lists every dataset with its path. A group that several links lead to is entered once.
fn list(root: Group) -> Result<Vec<(String, Dataset)>> {
    let (mut datasets, mut seen, mut waiting) = (Vec::new(), HashSet::new(), vec![(String::new(), root)]);
    while let Some((path, group)) = waiting.pop() {
        if !seen.insert(group.address()) {
            continue;
        }
        ensure!(path.len() <= MAX_PATH_BYTES, "it has a path of over {MAX_PATH_BYTES} bytes");
        ensure!(
            datasets.len() + waiting.len() + seen.len() <= MAX_OBJECTS,
            "it has more than {MAX_OBJECTS} objects"
        );
        let (groups, found) = members(&group)?;
        datasets.extend(found.into_iter().map(|dataset| (format!("{path}{}", dataset.name()), dataset)));
        waiting.extend(groups.into_iter().rev().map(|group| (format!("{path}{}/", group.name()), group)));
    }
    Ok(datasets)
}

/// The crate cannot list a group that has a virtual dataset, whose layout has this number.
fn is_about_virtual(error: &Error) -> bool {
    error.message.contains("unsupported layout class 3")
}

fn name_virtual(error: Error) -> Error {
    match is_about_virtual(&error) {
        true => Error::new("it has a virtual dataset, which is not read")
            .help("name another dataset in brackets, or a file that holds the virtual one's data"),
        false => error,
    }
}

pub fn open(bytes: Bytes, mut selector: Selector) -> Result<ImageReader> {
    let (wants_stored, (file, root)) =
        (selector.0.len() > 1 && selector.take_flag("stored"), open_root(&bytes)?);
    if let Some(first) = selector.0.first_mut() {
        *first = first.trim_start_matches('/').into();
    }
    let wanted = selector.part();
    let mut datasets = match (list(root), &wanted) {
        (Err(error), Some(name)) if is_about_virtual(&error) => {
            vec![(name.clone(), decode("HDF5", || file.dataset(name)).map_err(name_virtual)?)]
        }
        (listed, _) => listed.map_err(name_virtual)?,
    };
    datasets.retain(|(name, dataset)| Some(name) == wanted.as_ref() || dataset::holds_numbers(dataset));
    let (mut names, mut datasets): (Vec<_>, Vec<_>) = datasets.into_iter().unzip();
    let place =
        selector.choose(&names, "datasets of real numbers").map_err(|error| match names.is_empty() {
            true => error.help("links to other files are not followed, so name the file that holds the data"),
            false => error,
        })?;
    let (name, dataset) = (names.remove(place), datasets.swap_remove(place));
    let is_scaled = ["scale_factor", "add_offset"].iter().any(|name| dataset::has_attribute(&dataset, name));
    let mut reader = dataset::open(dataset, &file).about(format_args!("[{}]", name.escape_debug()))?;
    if is_scaled && !wants_stored {
        let doubt = format!(
            "its scale_factor and add_offset are not applied; add [{},stored] to the name to say so",
            name.escape_debug()
        );
        reader.reading.warnings.push(doubt);
    }
    reader.reading.part = Some(name);
    reader.reading.other_parts = names;
    Ok(reader)
}
