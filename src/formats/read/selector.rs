//! The brackets after a file's name, which choose a part of it.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::error::{Error, Result, ensure};

/// The most names that a message lists.
pub const MAX_LISTED: usize = 12;

/// The word by which a user says that a file is to be read as it stands, in spite of a doubt.
pub const AS_IS: &str = "as-is";

/// The words between the brackets.
#[derive(Clone, Default)]
pub struct Selector(pub Vec<String>);

impl Selector {
    /// Splits a path into the file's name and its selector. If a file exists whose own name ends in
    /// brackets, the path means that file and has no selector.
    pub fn split(path: &Path) -> (&Path, Self) {
        let inner = path.as_os_str().as_bytes().strip_suffix(b"]").filter(|_| !path.exists());
        let Some(inner) = inner else { return (path, Self::default()) };
        // Both a file's name and that of a part may have brackets of their own.
        let mut openings = (0..inner.len()).rev().filter(|&at| inner[at] == b'[');
        let is_after_file = |&at: &usize| Path::new(OsStr::from_bytes(&inner[..at])).exists();
        let Some(at) = openings.clone().find(is_after_file).or_else(|| openings.next()) else {
            return (path, Self::default());
        };
        let text = String::from_utf8_lossy(&inner[at + 1..]);
        let words = text.split(',').map(|word| word.trim().trim_matches(['\'', '"']).to_owned());
        (Path::new(OsStr::from_bytes(&inner[..at])), Self(words.collect()))
    }

    /// Removes this word from the selector. Returns true if it was there.
    pub fn take_flag(&mut self, flag: &str) -> bool {
        self.0.extract_if(.., |word| word == flag).count() > 0
    }

    /// Removes the first word that `parse` understands, and returns what it made of it.
    pub fn take_first<T>(&mut self, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (place, value) =
            self.0.iter().enumerate().find_map(|(place, word)| Some((place, parse(word)?)))?;
        self.0.remove(place);
        Some(value)
    }

    /// Removes the word `key=value`, and returns its value.
    pub fn take_value(&mut self, key: &str) -> Option<String> {
        self.take_first(|word| {
            Some(word.strip_prefix(key)?.trim_start().strip_prefix('=')?.trim().to_owned())
        })
    }

    pub fn take_number(&mut self, key: &str) -> Result<Option<usize>> {
        let parse = |value: String| {
            value.parse().map_err(|_| Error::new(format!("[{key}={value}] needs a whole number, from 0")))
        };
        self.take_value(key).map(parse).transpose()
    }

    /// The name of the part that is asked for.
    pub fn part(&self) -> Option<String> {
        (!self.0.is_empty()).then(|| self.0.join(","))
    }

    /// Fails unless the selector is empty. It is for a kind of file that has no parts.
    pub fn refuse(&self, kind: &str) -> Result<()> {
        ensure!(self.0.is_empty(), "[{}] means nothing for {kind}", self.0.join(","); "leave it out");
        Ok(())
    }

    /// Returns the index of the name that is asked for, or of the only name if none is asked for. `kind`
    /// tells the messages what the names stand for, in the plural.
    pub fn choose(&self, names: &[String], kind: &str) -> Result<usize> {
        match (self.part(), names) {
            (_, []) => Err(Error::new(format!("it holds no {kind}"))),
            (None, [_]) => Ok(0),
            (None, [first, ..]) => {
                Err(Error::new(format!("it holds {} {kind}: {}", names.len(), listed(names)))
                    .help(format!("say which, by adding it to the name in brackets, as in [{first}]")))
            }
            (Some(part), _) => names
                .iter()
                .position(|name| *name == part || name.split(',').map(str::trim).eq(&self.0))
                .ok_or_else(|| {
                    Error::new(format!("it has no [{part}]"))
                        .help(format!("its {kind} are {}", listed(names)))
                }),
        }
    }
}

/// Lists the first few names, escaped so that they are safe to print on a terminal.
pub fn listed(names: &[String]) -> String {
    let shown = names.iter().take(MAX_LISTED).map(|name| format!("[{}]", name.escape_debug()));
    shown.chain((names.len() > MAX_LISTED).then(|| "...".into())).collect::<Vec<_>>().join(" ")
}
