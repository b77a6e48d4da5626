//! The one error type of all tfgraph libraries.

use std::fmt;

/// A result whose error carries TensorFlow's status code.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// TensorFlow's status codes, with the numbers of its C API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
#[non_exhaustive]
pub enum Code {
    Cancelled = 1,
    Unknown = 2,
    InvalidArgument = 3,
    DeadlineExceeded = 4,
    NotFound = 5,
    AlreadyExists = 6,
    PermissionDenied = 7,
    ResourceExhausted = 8,
    FailedPrecondition = 9,
    Aborted = 10,
    OutOfRange = 11,
    Unimplemented = 12,
    Internal = 13,
    Unavailable = 14,
    DataLoss = 15,
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, letter) in format!("{self:?}").char_indices() {
            let gap = if index > 0 && letter.is_uppercase() { "_" } else { "" };
            write!(f, "{gap}{}", letter.to_ascii_uppercase())?;
        }
        Ok(())
    }
}

/// What went wrong, and where. One word wide, so that results stay cheap on hot paths.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<(Code, String)>);

impl Error {
    /// An error with the given status code.
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self(Box::new((code, message.into())))
    }

    /// The failure of a file operation on `path`, with the status code that fits its kind.
    pub fn io(path: &std::path::Path, error: std::io::Error) -> Self {
        use std::io::ErrorKind;
        let code = match error.kind() {
            ErrorKind::NotFound => Code::NotFound,
            ErrorKind::PermissionDenied => Code::PermissionDenied,
            ErrorKind::AlreadyExists => Code::AlreadyExists,
            ErrorKind::OutOfMemory | ErrorKind::StorageFull => Code::ResourceExhausted,
            _ => Code::FailedPrecondition,
        };
        Self::new(code, format!("{}: {error}", path.display()))
    }

    /// The status code that TensorFlow gives this fault.
    pub fn code(&self) -> Code {
        self.0.0
    }

    /// The text, without the code.
    pub fn message(&self) -> &str {
        &self.0.1
    }

    /// Puts `subject: ` before the message.
    #[must_use]
    pub fn about(mut self, subject: impl fmt::Display) -> Self {
        self.0.1 = format!("{subject}: {}", self.0.1);
        self
    }

    /// Adds a line that says where the fault arose.
    #[must_use]
    pub fn at(mut self, place: impl fmt::Display) -> Self {
        self.0.1 = format!("{}\n  {place}", self.0.1);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code(), self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Formats an [`Error`] with the named [`Code`]: `error!(NotFound, "no table {name:?}")`.
#[doc(hidden)]
#[macro_export]
macro_rules! error {
    ($code:ident, $($message:tt)*) => { $crate::Error::new($crate::Code::$code, format!($($message)*)) };
}

/// Formats an `INVALID_ARGUMENT` [`Error`].
#[doc(hidden)]
#[macro_export]
macro_rules! invalid_argument {
    ($($message:tt)*) => { $crate::error!(InvalidArgument, $($message)*) };
}

/// Returns an `INVALID_ARGUMENT` [`Error`] unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($condition:expr, $($message:tt)*) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::invalid_argument!($($message)*));
        }
    };
}

/// `; did you mean "x"?` for the candidate nearest to a misspelt name, or nothing if none is near.
pub fn suggestion<'a>(name: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const LONGEST_COMPARED: usize = 256;
    let allowed = (name.len() / 3).max(1);
    candidates
        .into_iter()
        .filter(|candidate| name.len() <= LONGEST_COMPARED && candidate.len().abs_diff(name.len()) <= allowed)
        .map(|candidate| (strsim::osa_distance(&name.to_lowercase(), &candidate.to_lowercase()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min()
        .map_or_else(String::new, |(_, nearest)| format!("; did you mean {nearest:?}?"))
}
