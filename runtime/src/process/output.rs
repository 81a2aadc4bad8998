//! Reading a child's stdout and stderr concurrently, so that it never waits for a full pipe.

use crate::io::Pollable;
use std::io;
use std::os::fd::OwnedFd;
use std::process::Child;
use std::task::{Context, Poll, ready};

/// The least free space that a read gets.
const MIN_READ_SIZE: usize = 1024;
/// The capacity of a pipe.
const DISCARD_SIZE: usize = 64 << 10;

/// What to do with the bytes that are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Retention {
    Keep,
    Discard,
}

/// Reads the pipes that `child` has to their ends. The future returns what was kept of stdout and of stderr.
pub(super) fn read_pipes(
    child: &mut Child,
    retention: Retention,
) -> io::Result<impl Future<Output = io::Result<[Vec<u8>; 2]>> + use<>> {
    let mut stdout = PipeReader::new(child.stdout.take().map(OwnedFd::from), retention)?;
    let mut stderr = PipeReader::new(child.stderr.take().map(OwnedFd::from), retention)?;
    Ok(std::future::poll_fn(move |context| match [stdout.poll_to_end(context)?, stderr.poll_to_end(context)?] {
        [Poll::Ready(()), Poll::Ready(())] => {
            Poll::Ready(Ok([std::mem::take(&mut stdout.bytes), std::mem::take(&mut stderr.bytes)]))
        }
        _ => Poll::Pending,
    }))
}

struct PipeReader {
    /// `None` after its end.
    pipe: Option<Pollable<OwnedFd>>,
    bytes: Vec<u8>,
    retention: Retention,
}

impl PipeReader {
    fn new(pipe: Option<OwnedFd>, retention: Retention) -> io::Result<PipeReader> {
        Ok(PipeReader { pipe: pipe.map(Pollable::new).transpose()?, bytes: Vec::new(), retention })
    }

    fn poll_to_end(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while let Some(pipe) = &self.pipe {
            self.bytes.try_reserve(if self.retention == Retention::Keep { MIN_READ_SIZE } else { DISCARD_SIZE })?;
            let byte_count = ready!(pipe.poll_read_uninit(context, self.bytes.spare_capacity_mut()))?;
            if byte_count == 0 {
                self.pipe = None;
            } else if self.retention == Retention::Keep {
                // SAFETY: the read has initialized the first `byte_count` bytes of the spare capacity.
                unsafe { self.bytes.set_len(self.bytes.len() + byte_count) };
            }
        }
        Poll::Ready(Ok(()))
    }
}
