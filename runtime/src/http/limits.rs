//! The server's timeouts and limits. [`Server`](super::Server) documents each.

use crate::sys::clock::{self, NEVER, Nanos, SECOND};
use std::io::{self, ErrorKind};
use std::time::Duration;

/// A timeout of `NEVER` is disabled.
#[derive(Clone, Debug)]
pub(super) struct Limits {
    pub(super) header_timeout: Nanos,
    pub(super) body_timeout: Nanos,
    pub(super) write_timeout: Nanos,
    pub(super) idle_timeout: Nanos,
    pub(super) shutdown_timeout: Nanos,
    pub(super) min_body_rate: u32,
    pub(super) max_header_size: usize,
    /// `None` for hyper's default, with which it parses on the stack.
    pub(super) max_header_count: Option<usize>,
    pub(super) max_body_size: u64,
    pub(super) max_concurrent_streams: u32,
    pub(super) max_connections: Option<usize>,
}

impl Limits {
    pub(super) const DEFAULT: Limits = Limits {
        header_timeout: 10 * SECOND,
        body_timeout: 30 * SECOND,
        write_timeout: 30 * SECOND,
        idle_timeout: 120 * SECOND,
        shutdown_timeout: 30 * SECOND,
        min_body_rate: 100,
        max_header_size: 64 << 10,
        max_header_count: None,
        max_body_size: u64::MAX,
        max_concurrent_streams: 200,
        max_connections: None,
    };

    /// `HeaderMap` panics if it is asked for more entries.
    const MAX_HEADER_COUNT: usize = 24_576;

    /// Rejects the values with which no request could succeed.
    pub(super) fn validate(&self) -> io::Result<()> {
        let new_error = |message: String| Err(io::Error::new(ErrorKind::InvalidInput, message));
        for (name, timeout) in [
            ("header_timeout", self.header_timeout),
            ("body_timeout", self.body_timeout),
            ("write_timeout", self.write_timeout),
            ("idle_timeout", self.idle_timeout),
        ] {
            if timeout == 0 {
                return new_error(format!("`{name}` is 0; pass `None` for no timeout"));
            }
        }
        for (name, limit) in [
            ("max_header_size", Some(self.max_header_size)),
            ("max_header_count", self.max_header_count),
            ("max_concurrent_streams", Some(self.max_concurrent_streams as usize)),
            ("max_connections", self.max_connections),
        ] {
            if limit == Some(0) {
                return new_error(format!("`{name}` is 0; it must be at least 1"));
            }
        }
        match self.max_header_count {
            Some(count) if count > Self::MAX_HEADER_COUNT => {
                new_error(format!("`max_header_count` is {count}; it must be at most {}", Self::MAX_HEADER_COUNT))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn convert_timeout(timeout: Option<Duration>) -> Nanos {
    timeout.map_or(NEVER, clock::span)
}

#[cold]
pub(super) fn new_timeout_error(name: &str, timeout: Nanos) -> io::Error {
    io::Error::new(ErrorKind::TimedOut, format!("`{name}` ({:?}) has expired", Duration::from_nanos(timeout)))
}
