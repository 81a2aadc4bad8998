//! A body that blocking code writes, on a task of its own.
//!
//! The task starts at the body's first poll, so the response to a `HEAD` request never runs it. It cannot be the
//! connection's task, because a wait there would delay the flush of the previous chunk.

use super::blocking::{catch_panic, wait_for_io};
use crate::spawn;
use crate::sync::Mutex;
use crate::tuning::HTTP_CHUNK_SIZE;
use bytes::Bytes;
use std::io::{self, ErrorKind, Write};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::{fmt, mem};

type Producer = Box<dyn FnOnce(&mut BodyWriter) -> io::Result<()> + Send>;

#[derive(Default)]
struct PipeState {
    buffer: Vec<u8>,
    /// Set when the producer has returned. The reader takes it after the last byte.
    result: Option<io::Result<()>>,
    is_reader_dropped: bool,
    /// The side that waits: the reader while `buffer` is empty, the writer while it is full.
    waker: Option<Waker>,
}

/// Runs `update` under the lock, and then wakes the side that waited.
fn update_and_wake<R>(pipe: &Mutex<PipeState>, update: impl FnOnce(&mut PipeState) -> R) -> R {
    let mut state = pipe.lock();
    let (waker, result) = (state.waker.take(), update(&mut state));
    drop(state);
    if let Some(waker) = waker {
        waker.wake();
    }
    result
}

pub(super) struct PipeReader {
    pipe: Arc<Mutex<PipeState>>,
    /// Taken when its task starts.
    producer: Option<Producer>,
}

impl PipeReader {
    pub(super) fn new(producer: Producer) -> PipeReader {
        PipeReader { pipe: Arc::default(), producer: Some(producer) }
    }

    /// Makes the producer's task hold `guard` until it ends, unless it has started.
    pub(super) fn attach_guard(&mut self, guard: impl Send + 'static) {
        if let Some(producer) = self.producer.take() {
            self.producer = Some(Box::new(move |writer| {
                let _guard = guard;
                producer(writer)
            }));
        }
    }

    /// Must not be called again after an error or `None`.
    pub(super) fn poll_chunk(&mut self, cx: &Context<'_>) -> Poll<Option<io::Result<Bytes>>> {
        if let Some(producer) = self.producer.take() {
            let mut writer = BodyWriter { pipe: self.pipe.clone() };
            spawn::go(move || {
                let result = catch_panic(|| producer(&mut writer))
                    .unwrap_or_else(|| Err(io::Error::other("the body's producer panicked")));
                update_and_wake(&writer.pipe, |state| state.result = Some(result));
            });
        }
        let mut state = self.pipe.lock();
        if state.buffer.is_empty() {
            if let Some(result) = state.result.take() {
                return Poll::Ready(result.err().map(Err));
            }
            state.waker = Some(cx.waker().clone());
            return Poll::Pending;
        }
        drop(state);
        Poll::Ready(Some(Ok(update_and_wake(&self.pipe, |state| mem::take(&mut state.buffer)).into())))
    }
}

impl Drop for PipeReader {
    fn drop(&mut self) {
        update_and_wake(&self.pipe, |state| state.is_reader_dropped = true);
    }
}

/// Writes a streamed body: see [`Body::from_writer`](super::Body::from_writer).
///
/// Each write is sent without a `flush`. It waits while the client is behind, and fails with
/// [`BrokenPipe`](ErrorKind::BrokenPipe) once the body is dropped, as it is when the client has gone.
pub struct BodyWriter {
    pipe: Arc<Mutex<PipeState>>,
}

impl Write for BodyWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let is_full = |state: &PipeState| state.buffer.len() >= HTTP_CHUNK_SIZE && !state.is_reader_dropped;
        if is_full(&self.pipe.lock()) {
            wait_for_io(|cx| {
                let mut state = self.pipe.lock();
                if !is_full(&state) {
                    return Poll::Ready(Ok(()));
                }
                state.waker = Some(cx.waker().clone());
                Poll::Pending
            })?;
        }
        update_and_wake(&self.pipe, |state| {
            if state.is_reader_dropped {
                return Err(io::Error::new(ErrorKind::BrokenPipe, "the body is no longer read"));
            }
            let byte_count = bytes.len().min(HTTP_CHUNK_SIZE - state.buffer.len());
            state.buffer.extend_from_slice(&bytes[..byte_count]);
            Ok(byte_count)
        })
    }

    /// Formats first, so that the text is one write.
    fn write_fmt(&mut self, arguments: fmt::Arguments<'_>) -> io::Result<()> {
        self.write_all(fmt::format(arguments).as_bytes())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl fmt::Debug for BodyWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BodyWriter").finish_non_exhaustive()
    }
}
