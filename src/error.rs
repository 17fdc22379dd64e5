//! The one error type: what went wrong and where, and what to do about it.

use std::fmt::{self, Display};

/// A failure, in words for the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Error {
    /// What went wrong, and where.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

/// A value, or the failure to make it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// One without help.
    pub fn new(message: impl Display) -> Self {
        Self { message: message.to_string(), help: None }
    }

    /// Adds what to do about it.
    pub fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// Says which file or key the message is about.
    pub fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

macro_rules! in_its_own_words {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(cause: $source) -> Self {
                Self::new(cause)
            }
        }
    )*};
}
in_its_own_words!(std::io::Error, serde_json::Error, strehl_hw::DeviceError, strehl_sim::DesignError);
in_its_own_words!(strehl_linalg::Undecomposable);

/// [`Error::about`], for a result.
pub trait About<T> {
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> About<T> for Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| error.into().about(subject))
    }
}

/// Returns an error unless the condition holds. Help follows a semicolon.
macro_rules! ensure {
    ($condition:expr, $($message:expr),+ $(; $($help:expr),+)?) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::Error::new(format!($($message),+))$(.help(format!($($help),+)))?);
        }
    };
}
pub(crate) use ensure;
