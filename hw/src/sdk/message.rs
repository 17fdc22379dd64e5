//! Formats what a library says about an error, without allocating.

use std::fmt::{self, Display, Write};

use crate::DeviceError;

/// Shows the bytes that a library wrote, up to the first NUL, as one printable line.
pub(crate) struct Printable<'a>(pub(crate) &'a [u8]);

impl Display for Printable<'_> {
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

/// An error as a vendor's SDK gives it: a code, and the bytes of a message.
pub(crate) struct SdkError<B> {
    pub(crate) code: i64,
    pub(crate) message: B,
}

impl<B: AsRef<[u8]>> SdkError<B> {
    /// The error for the user, after the name of the call that failed. This allocates.
    pub(crate) fn in_call(self, call: impl Display) -> DeviceError {
        DeviceError::new(format!("{call}: {self}"))
    }
}

impl<B: AsRef<[u8]>> Display for SdkError<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (error {})", Printable(self.message.as_ref()), self.code)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_librarys_words_are_one_printable_line() {
        assert_eq!(Printable(b" no\nlink \xff\x1b!\n\0stale").to_string(), "no link ? !");
        assert_eq!(Printable(&[0; 4]).to_string(), "no reason was given");
    }
}
