//! The body of a request or a response.

use super::blocking::wait_for_io;
use super::pipe::{BodyWriter, PipeReader};
use crate::tuning::HTTP_CHUNK_SIZE;
use bytes::{Buf, Bytes};
use http_body::{Body as _, Frame, SizeHint};
use std::any::Any;
use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, ErrorKind, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

pub(super) type BoxError = Box<dyn std::error::Error + Send + Sync>;
pub(super) type FramePoll = Poll<Option<io::Result<Frame<Bytes>>>>;

/// The body of a request or a response: bytes in memory, or a stream.
///
/// Blocking code reads it with [`Read`] or [`BufRead`], which skip trailers, and async code with [`http_body::Body`]. A
/// body that is truncated, too slow or too large gives an error, and so does every later read.
///
/// ```
/// use runtime::http::{Body, Request, Response};
///
/// fn count_bytes(mut request: Request<Body>) -> Response<Body> {
///     let result = std::io::copy(request.body_mut(), &mut std::io::sink());
///     Response::new(Body::from(format!("{result:?}")))
/// }
///
/// let response = count_bytes(Request::new(Body::from("abc")));
/// assert_eq!(std::io::read_to_string(response.into_body())?, "Ok(3)");
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Default)]
pub struct Body {
    /// What precedes the source's remaining frames.
    buffered: Bytes,
    source: Source,
}

#[derive(Default)]
enum Source {
    #[default]
    Ended,
    Failed(ErrorKind),
    Pipe(PipeReader),
    Stream(Pin<Box<dyn Stream>>),
}

impl Body {
    /// A body without bytes.
    pub const fn empty() -> Body {
        Body { buffered: Bytes::new(), source: Source::Ended }
    }

    /// Wraps any other body, such as axum's.
    pub fn new<B>(body: B) -> Body
    where
        B: http_body::Body<Error: Into<BoxError>> + Send + 'static,
    {
        let mut body = Some(body);
        if let Some(own_body) = (&mut body as &mut dyn Any).downcast_mut::<Option<Body>>() {
            return own_body.take().unwrap_or_default();
        }
        match body {
            Some(body) if !body.is_end_stream() => Source::Stream(Box::pin(body)).into_body(),
            _ => Body::empty(),
        }
    }

    /// Streams what `reader` returns, as [`from_writer`](Self::from_writer) does. Each read is sent at once.
    ///
    /// The length is unknown, unless you set the `Content-Length` header.
    pub fn from_reader(reader: impl Read + Send + 'static) -> Body {
        Body::from_writer(|writer| io::copy(&mut BufReader::with_capacity(HTTP_CHUNK_SIZE, reader), writer).map(drop))
    }

    /// Streams what `produce` writes. It runs on a task of its own from the time that the body is first read, and may block.
    ///
    /// The body ends when it returns `Ok`. An error or a panic aborts the response, so that the client sees it as truncated.
    ///
    /// ```
    /// use std::io::Write;
    ///
    /// let events = runtime::http::Body::from_writer(|writer| {
    ///     for index in 0..2 {
    ///         write!(writer, "data: {index}\n\n")?;
    ///         runtime::time::sleep(std::time::Duration::from_millis(1));
    ///     }
    ///     Ok(())
    /// });
    /// assert_eq!(std::io::read_to_string(events)?, "data: 0\n\ndata: 1\n\n");
    /// # Ok::<(), std::io::Error>(())
    /// ```
    pub fn from_writer(produce: impl FnOnce(&mut BodyWriter) -> io::Result<()> + Send + 'static) -> Body {
        Source::Pipe(PipeReader::new(Box::new(produce))).into_body()
    }

    /// If the body has a task that has yet to start, makes that hold `guard` until it ends.
    pub(super) fn attach_guard(&mut self, guard: impl Send + 'static) {
        if let Source::Pipe(reader) = &mut self.source {
            reader.attach_guard(guard);
        }
    }
}

impl Source {
    fn into_body(self) -> Body {
        Body { buffered: Bytes::new(), source: self }
    }

    fn poll_frame(&mut self, cx: &mut Context<'_>) -> FramePoll {
        let frame = match self {
            Source::Ended => return Poll::Ready(None),
            Source::Failed(kind) => Some(Err(io::Error::new(*kind, "an earlier read of the body has failed"))),
            Source::Pipe(reader) => ready!(reader.poll_chunk(cx).map_ok(Frame::data)),
            Source::Stream(stream) => ready!(stream.as_mut().poll_next_frame(cx)),
        };
        match frame {
            None => *self = Source::Ended,
            Some(Ok(_)) => {}
            Some(Err(mut error)) => {
                // Callers of `read` would retry indefinitely.
                if error.kind() == ErrorKind::Interrupted {
                    error = io::Error::other(error);
                }
                *self = Source::Failed(error.kind());
                return Poll::Ready(Some(Err(error)));
            }
        }
        Poll::Ready(frame)
    }
}

impl http_body::Body for Body {
    type Data = Bytes;
    type Error = io::Error;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        if self.buffered.is_empty() {
            return self.source.poll_frame(cx);
        }
        Poll::Ready(Some(Ok(Frame::data(mem::take(&mut self.buffered)))))
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty()
            && match &self.source {
                Source::Ended => true,
                Source::Failed(_) | Source::Pipe(_) => false,
                Source::Stream(stream) => stream.has_ended(),
            }
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        let buffered = SizeHint::with_exact(self.buffered.len() as u64);
        match &self.source {
            Source::Ended => buffered,
            Source::Failed(_) | Source::Pipe(_) => buffered + SizeHint::new(),
            Source::Stream(stream) => buffered + stream.get_size_hint(),
        }
    }
}

impl BufRead for Body {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        while self.buffered.is_empty() && !matches!(self.source, Source::Ended) {
            let frame = wait_for_io(|cx| self.source.poll_frame(cx).map(Option::transpose))?;
            self.buffered = frame.and_then(|frame| frame.into_data().ok()).unwrap_or_default();
        }
        Ok(&self.buffered)
    }

    fn consume(&mut self, byte_count: usize) {
        self.buffered.advance(byte_count.min(self.buffered.len()));
    }
}

impl Read for Body {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.is_empty() {
            return Ok(0);
        }
        let byte_count = self.fill_buf()?.read(buffer)?;
        self.consume(byte_count);
        Ok(byte_count)
    }
}

macro_rules! impl_from_bytes {
    ($($type:ty),*) => {$(
        impl From<$type> for Body {
            #[inline]
            fn from(bytes: $type) -> Body {
                Body { buffered: bytes.into(), source: Source::Ended }
            }
        }
    )*};
}

impl_from_bytes!(Bytes, String, Vec<u8>, Box<[u8]>, &'static str, &'static [u8]);

impl<const N: usize> From<&'static [u8; N]> for Body {
    fn from(bytes: &'static [u8; N]) -> Body {
        bytes.as_slice().into()
    }
}

impl From<Cow<'static, str>> for Body {
    fn from(text: Cow<'static, str>) -> Body {
        match text {
            Cow::Borrowed(text) => text.into(),
            Cow::Owned(text) => text.into(),
        }
    }
}

impl From<()> for Body {
    fn from((): ()) -> Body {
        Body::empty()
    }
}

impl fmt::Debug for Body {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Body").field("size", &self.size_hint().exact()).finish_non_exhaustive()
    }
}

/// [`http_body::Body`] with its data and error types converted.
trait Stream: Send {
    fn poll_next_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll;
    fn has_ended(&self) -> bool;
    fn get_size_hint(&self) -> SizeHint;
}

impl<B: http_body::Body<Error: Into<BoxError>> + Send> Stream for B {
    fn poll_next_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        self.poll_frame(cx)
            .map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining())))
            .map_err(|error| error.into().downcast::<io::Error>().map_or_else(io::Error::other, |error| *error))
    }

    fn has_ended(&self) -> bool {
        self.is_end_stream()
    }

    fn get_size_hint(&self) -> SizeHint {
        self.size_hint()
    }
}
