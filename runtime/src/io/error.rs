//! The errors that come from the runtime rather than from the kernel.

use std::io::{Error, ErrorKind};
use std::{error, fmt};

#[derive(Debug)]
struct Closed;

impl fmt::Display for Closed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("use of a closed descriptor")
    }
}

impl error::Error for Closed {}

/// Whether a call failed because this process had called `close`, like Go's `errors.Is(err, net.ErrClosed)`.
///
/// Such an error's kind is [`ErrorKind::NotConnected`].
///
/// ```
/// let listener = runtime::net::TcpListener::bind("127.0.0.1:0")?;
/// listener.close()?;
/// assert!(runtime::io::is_closed(&listener.accept().unwrap_err()));
/// # Ok::<(), std::io::Error>(())
/// ```
pub fn is_closed(error: &Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<Closed>())
}

#[cold]
pub(super) fn new_closed_error() -> Error {
    Error::new(ErrorKind::NotConnected, Closed)
}

#[cold]
pub(super) fn new_deadline_error() -> Error {
    Error::new(ErrorKind::TimedOut, "the deadline has passed")
}
