//! Errors in a library's own words, made without allocating.

use std::fmt::{self, Display, Write};
use std::sync::Arc;

use crate::DeviceError;

/// Bytes that a library wrote as text, up to the first NUL.
pub(crate) struct Words<'a>(pub(crate) &'a [u8]);

impl Display for Words<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bytes = self.0.split(|&byte| byte == 0).next().unwrap_or_default().trim_ascii();
        if bytes.is_empty() {
            return f.write_str("no reason was given");
        }
        for chunk in bytes.utf8_chunks() {
            let printable =
                chunk.valid().chars().map(|letter| if letter.is_control() { ' ' } else { letter });
            printable
                .chain(chunk.invalid().first().map(|_| '?'))
                .try_for_each(|letter| f.write_char(letter))?;
        }
        Ok(())
    }
}

/// Room, set aside beforehand, for a failure on the loop thread.
pub(crate) struct Failures(Arc<String>);

impl Failures {
    pub(crate) fn new() -> Self {
        Self(Arc::new(String::with_capacity(1024)))
    }

    /// While an earlier error is still held, as the guard holds the first, a later one has no words.
    pub(crate) fn report(&mut self, failure: impl Display) -> DeviceError {
        let Some(message) = Arc::get_mut(&mut self.0) else {
            return DeviceError::new("the mirror has refused another command");
        };
        message.clear();
        _ = write!(message, "{failure}");
        DeviceError::sharing(self.0.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_librarys_words_are_one_printable_line() {
        assert_eq!(Words(b" no\nlink \xff\x1b!\n\0stale").to_string(), "no link ? !");
        assert_eq!(Words(&[0; 4]).to_string(), "no reason was given");
    }
}
