//! Decodes text in the encodings that editors and spreadsheets save it in.

use std::borrow::Cow;

use super::check_room;
use crate::error::Result;

/// The decoder's buffer is at most this many times as long as its input: one byte can become three, and the
/// buffer grows by doubling.
const MAX_GROWTH: usize = 4;

/// Decodes UTF-16 if a byte-order mark says so, and otherwise UTF-8. Invalid bytes become U+FFFD. Valid UTF-8
/// is not copied.
pub fn decode_text(bytes: &[u8]) -> Result<Cow<'_, str>> {
    // The decoder aborts the process if it cannot allocate its buffer.
    check_room(bytes.len().saturating_mul(MAX_GROWTH))?;
    let (text, _encoding, _had_errors) = encoding_rs::UTF_8.decode(bytes);
    Ok(text)
}
