//! The one error type: what went wrong and where, and what to do about it.

use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

/// A failure: its kind for programs, and its words for people.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub struct Error {
    /// What sort of thing went wrong. Match on this, since the words may change.
    pub kind: ErrorKind,
    /// What went wrong, and where.
    pub message: String,
    /// What to do about it.
    pub help: Option<String>,
}

/// The sorts of failure that a program may want to tell apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum ErrorKind {
    /// A key, a file's content or a request is not valid. Trying again will not help.
    Input,
    /// The system could not read or write a file, or give a resource.
    Io,
    /// A camera or a mirror failed, or a mirror could not be parked.
    Device,
    /// The engine cannot run here, or has stopped answering.
    Engine,
    /// Something else holds the mirror, the GPU or the calibration folder.
    Busy,
    /// The loop's present state rules the request out, as when it has tripped. The request has changed nothing.
    Refused,
    /// No such loop is running, or it has ended.
    NoLoop,
    /// A recording fails its checksums, or has lost a part.
    Damaged,
    /// The work was asked to stop before it was done.
    Interrupted,
}

/// A value, or the failure to make it.
pub type Result<T, E = Error> = std::result::Result<T, E>;

impl Error {
    /// An error of the kind [`ErrorKind::Input`], without help.
    pub(crate) fn new(message: impl Display) -> Self {
        Self::of(ErrorKind::Input, message)
    }

    /// Makes an error, such as one that an [`Operator`](crate::Operator) returns.
    pub fn of(kind: ErrorKind, message: impl Display) -> Self {
        Self::saying(kind, &message)
    }

    /// Errors are made in a thousand places. This and its likes keep each to one call, which shortens the build.
    #[cold]
    #[inline(never)]
    fn saying(kind: ErrorKind, message: &dyn Display) -> Self {
        Self { kind, message: message.to_string(), help: None }
    }

    /// The loop's reason for not making a change.
    pub(crate) fn from_refusal(reason: &'static str) -> Self {
        Self::of(ErrorKind::Refused, reason)
    }

    /// Gives the error this kind, unless it has a more particular one than [`ErrorKind::Input`].
    pub(crate) fn or_kind(self, kind: ErrorKind) -> Self {
        if self.kind == ErrorKind::Input { Self { kind, ..self } } else { self }
    }

    /// Adds what to do about it.
    #[cold]
    #[inline(never)]
    pub(crate) fn help(self, help: impl Display) -> Self {
        Self { help: Some(help.to_string()), ..self }
    }

    /// Says which file or key the message is about.
    #[cold]
    #[inline(never)]
    pub(crate) fn about(self, subject: impl Display) -> Self {
        Self { message: format!("{subject}: {}", self.message), ..self }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.help.iter().try_for_each(|help| write!(f, "\n  help: {help}"))
    }
}

/// Turns other crates' errors into ours, in their own words.
macro_rules! conversions {
    ($($(#[$attribute:meta])* $source:ty => $kind:ident,)*) => {$(
        $(#[$attribute])*
        impl From<$source> for Error {
            fn from(cause: $source) -> Self {
                Self::of(ErrorKind::$kind, cause)
            }
        }
    )*};
}

conversions! {
    std::io::Error => Io,
    strehl_hw::DeviceError => Device,
    #[doc(hidden)] serde_json::Error => Input,
    #[doc(hidden)] strehl_sim::DesignError => Input,
    #[doc(hidden)] strehl_linalg::Undecomposable => Input,
}

/// [`Error::about`], for a result.
pub trait About<T> {
    fn about(self, subject: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> About<T> for Result<T, E> {
    fn about(self, subject: impl Display) -> Result<T> {
        self.map_err(|error| error.into().about(subject))
    }
}

/// Returns an error unless the condition holds. Help follows a semicolon. The kind is `Input`, unless
/// `kind = Name,` comes first.
macro_rules! ensure {
    (kind = $kind:ident, $condition:expr, $($message:expr),+ $(; $($help:expr),+)?) => {
        let holds: bool = $condition;
        if !holds {
            let error = $crate::error::Error::of($crate::error::ErrorKind::$kind, format_args!($($message),+));
            return Err(error$(.help(format_args!($($help),+)))?);
        }
    };
    ($($rest:tt)*) => { $crate::error::ensure!(kind = Input, $($rest)*) };
}
pub(crate) use ensure;
