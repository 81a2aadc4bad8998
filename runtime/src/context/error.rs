//! Why a context is done.

use std::{fmt, io};

/// Why a context is done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Error {
    /// [`Context::cancel`](super::Context::cancel) was called on it or on an ancestor.
    Cancelled = 1,
    /// Its deadline passed.
    DeadlineExceeded,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Error::Cancelled => "context cancelled",
            Error::DeadlineExceeded => "context deadline exceeded",
        })
    }
}

impl std::error::Error for Error {}

/// A passed deadline is `TimedOut`. A cancellation is `Other`, since `read_exact` and similar methods retry on `Interrupted`.
impl From<Error> for io::Error {
    fn from(error: Error) -> io::Error {
        match error {
            Error::Cancelled => io::Error::other(error),
            Error::DeadlineExceeded => io::Error::new(io::ErrorKind::TimedOut, error),
        }
    }
}
