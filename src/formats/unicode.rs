//! Text as any system saves it.

use std::borrow::Cow;
use std::char::REPLACEMENT_CHARACTER;

use super::reserve;
use crate::error::{Error, Result};

/// UTF-16 if a byte-order mark says so, and otherwise UTF-8. What is neither becomes U+FFFD.
/// Sound UTF-8 is not copied.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    let utf_16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        let characters = char::decode_utf16(rest.as_chunks().0.iter().map(|&pair| unit(pair)));
        gather(characters.map(|character| character.unwrap_or(REPLACEMENT_CHARACTER)))
    };
    match bytes {
        [0xff, 0xfe, rest @ ..] => utf_16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf_16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(Cow::Borrowed).or_else(|_| {
            gather(rest.utf8_chunks().flat_map(|chunk| {
                chunk.valid().chars().chain((!chunk.invalid().is_empty()).then_some(REPLACEMENT_CHARACTER))
            }))
        }),
    }
}

/// Collects the characters, or fails if there is no memory for them.
fn gather(characters: impl Iterator<Item = char> + Clone) -> Result<Cow<'static, str>> {
    let room = reserve(characters.clone().map(char::len_utf8).sum())?;
    let mut text = String::from_utf8(room).map_err(Error::new)?;
    text.extend(characters);
    Ok(text.into())
}
