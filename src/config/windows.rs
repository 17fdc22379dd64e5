//! The paths in a `rig.toml` that was written on Windows.

use std::path::{Path, PathBuf};

use crate::error::{Result, ensure};

/// Doubles the lone backslashes between double quotes, so that `"cal\new\dark.fits"` is a path and has no
/// newline. The escapes that a path can need stay: a backslash, a quote, and a character's code.
pub fn escape_backslashes(text: &str) -> String {
    let is_code = |rest: &str, letter: char, digits: usize| {
        rest.strip_prefix(letter)
            .and_then(|rest| rest.get(..digits))
            .is_some_and(|code| code.chars().all(|c| c.is_ascii_hexdigit()))
    };
    let mut escaped = String::with_capacity(text.len());
    for line in text.split_inclusive('\n') {
        // The mark that opened the string or the comment that this character is in.
        let (mut within, mut characters) = (None, line.chars());
        while let Some(c) = characters.next() {
            escaped.push(c);
            let rest = characters.as_str();
            match (within, c) {
                (None, '"' | '\'' | '#') => within = Some(c),
                (Some('"'), '"') | (Some('\''), '\'') => within = None,
                (Some('"'), '\\') if rest.starts_with(['\\', '"']) => escaped.extend(characters.next()),
                (Some('"'), '\\')
                    if !(rest.trim_start().is_empty() || is_code(rest, 'u', 4) || is_code(rest, 'U', 8)) =>
                {
                    escaped.push('\\')
                }
                _ => {}
            }
        }
    }
    escaped
}

/// The file that `key` names, relative to `folder`. A backslash parts folders, unless a file has it in its name.
pub fn resolve(key: &str, path: &Path, folder: &Path) -> Result<PathBuf> {
    let (name, literal) = (path.to_string_lossy(), folder.join(path));
    if literal.exists() {
        return Ok(literal);
    }
    ensure!(
        !name.contains(char::REPLACEMENT_CHARACTER),
        "{key} is {name:?}, which is not UTF-8 text";
        "save the file as UTF-8"
    );
    ensure!(
        !matches!(name.as_bytes(), [b'A'..=b'Z' | b'a'..=b'z', b':', b'\\' | b'/', ..] | [b'\\', ..]),
        "{key} is {name}, a place on a Windows machine";
        "copy the file here, and give its path from the folder of rig.toml"
    );
    Ok(folder.join(name.replace('\\', "/")))
}
