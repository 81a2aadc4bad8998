//! HTTP/2: a task for the connection, and two for each stream. hyper notices a reset only while the stream's task is not
//! blocked, so the handler has the other.

use super::body::Body;
use super::exchange::{Exchange, ResponseBody};
use super::timer::{Timer, get_deadline};
use super::transport::Transport;
use crate::chan::{self, Receiver, Sender};
use crate::future::spawn_async;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::tuning::{HTTP_CHUNK_SIZE, HTTP_SHUTDOWN_GRACE};
use atomic_waker::AtomicWaker;
use bytes::{Buf, Bytes};
use http::header::CONTENT_LENGTH;
use http::{Method, Request, Response, Version};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use std::cell::Cell;
use std::convert::Infallible;
use std::future::poll_fn;
use std::io;
use std::mem::DropGuard;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::*};
use std::task::{Context, Poll, ready};

pub(super) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";

/// What a connection's streams share.
struct Streams {
    open_count: AtomicUsize,
    /// When a stream last ended, or `NEVER` if none has. Stored before `open_count` is decremented.
    last_ended_at: AtomicU64,
    /// The connection's task, which is woken when `open_count` reaches zero.
    waker: AtomicWaker,
    /// Each [`Chunk`] holds a reference.
    unsent_chunks: Arc<()>,
    /// An async semaphore: it holds a value for each [`HandlerPermit`].
    permits: (Sender<()>, Receiver<()>),
    write_timeout: Nanos,
}

/// The right to run a handler. A handler that blocks outlives the reset of its stream, so h2's limit would not bound them.
struct HandlerPermit(Arc<Streams>);

impl Drop for HandlerPermit {
    fn drop(&mut self) {
        _ = self.0.permits.1.try_recv();
    }
}

/// `head_deadline` is for the first request.
pub(super) async fn serve(transport: &mut Transport, timer: &mut Timer, head_deadline: Nanos) {
    let connection = transport.connection().clone();
    let (server, limits) = (&connection.server, &connection.server.limits);
    let streams = Arc::new(Streams {
        open_count: AtomicUsize::new(0),
        last_ended_at: AtomicU64::new(NEVER),
        waker: AtomicWaker::new(),
        unsent_chunks: Arc::new(()),
        permits: chan::bounded(limits.max_concurrent_streams as usize),
        write_timeout: limits.write_timeout,
    });
    let service = service_fn(|request| respond(Exchange::new(connection.clone()), streams.clone(), request));
    let mut hyper_connection = pin!(
        Builder::new(Executor(streams.clone()))
            .max_concurrent_streams(limits.max_concurrent_streams)
            .max_header_list_size(limits.max_header_size.try_into().unwrap_or(u32::MAX))
            .max_send_buf_size(2 * HTTP_CHUNK_SIZE)
            .serve_connection(transport, service)
    );
    let mut goaway_at: Option<Nanos> = None;
    poll_fn(|cx| {
        loop {
            if goaway_at.is_none() && server.is_shutting_down() {
                hyper_connection.as_mut().graceful_shutdown();
                goaway_at = Some(clock::get_timer_time());
            }
            streams.waker.register(cx.waker());
            if hyper_connection.as_mut().poll(cx).is_ready() || connection.is_aborted() {
                return Poll::Ready(());
            }
            if streams.open_count.load(Acquire) > 0 {
                return Poll::Pending;
            }
            let idle_since = Some(streams.last_ended_at.load(Relaxed)).filter(|&time| time != NEVER);
            let Some(goaway_at) = goaway_at else {
                let deadline = idle_since.map_or(head_deadline, |since| since.saturating_add(limits.idle_timeout));
                if !timer.poll_expired(cx, deadline) {
                    return Poll::Pending;
                }
                hyper_connection.as_mut().graceful_shutdown();
                goaway_at = Some(clock::get_timer_time());
                continue;
            };
            // h2 waits for the reply to a ping, which an idle client may not send.
            let has_output =
                Arc::strong_count(&streams.unsent_chunks) > 1 || connection.progress.is_write_blocked.load(Relaxed);
            let timeout = if has_output { limits.write_timeout } else { HTTP_SHUTDOWN_GRACE };
            let deadline = goaway_at.max(idle_since.unwrap_or(0)).saturating_add(timeout);
            return if timer.poll_expired(cx, deadline) { Poll::Ready(()) } else { Poll::Pending };
        }
    })
    .await;
}

async fn respond(
    mut exchange: Exchange,
    streams: Arc<Streams>,
    request: Request<Incoming>,
) -> Result<Response<StreamBody>, Infallible> {
    let method = request.method().clone();
    let mut response = None;
    if let Some(request) = exchange.prepare_request(request) {
        _ = streams.permits.0.send_async(()).await;
        let permit = Arc::new(HandlerPermit(streams.clone()));
        response = exchange.spawn_handler(request, permit.clone()).await;
        if let Some(response) = &mut response {
            response.body_mut().attach_guard(permit);
        }
    }
    let (mut head, mut body) = exchange.into_response(response, &method, Version::HTTP_2).into_parts();
    // hyper omits this body only in HTTP/1.
    if method == Method::HEAD {
        if let Some(size @ 1..) = body.size_hint().exact() {
            head.headers.entry(CONTENT_LENGTH).or_insert(size.into());
        }
        body.body = Body::empty();
    }
    let token = streams.unsent_chunks.clone();
    Ok(Response::from_parts(head, StreamBody { body, remainder: Bytes::new(), token }))
}

thread_local! {
    /// Set by each poll of a [`StreamBody`], to whether it was ready. hyper's future, which owns the body, has no other way
    /// to tell the [`Executor`] that it waits for the flow-control window and not for the body.
    static WAS_BODY_READY: Cell<Option<bool>> = const { Cell::new(None) };
}

#[derive(Clone)]
struct Executor(Arc<Streams>);

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    /// Runs a stream, and resets it if its window stays closed for the write timeout.
    fn execute(&self, stream: F) {
        self.0.open_count.fetch_add(1, Relaxed);
        let streams = DropGuard::new(self.0.clone(), |streams| {
            streams.last_ended_at.store(clock::get_timer_time(), Relaxed);
            if streams.open_count.fetch_sub(1, Release) == 1 {
                streams.waker.wake();
            }
        });
        let (mut stream, mut timer, mut deadline) = (Box::pin(stream), Timer::default(), NEVER);
        spawn_async(poll_fn(move |cx| {
            WAS_BODY_READY.set(None);
            if stream.as_mut().poll(cx).is_ready() {
                return Poll::Ready(());
            }
            if let Some(was_ready) = WAS_BODY_READY.get() {
                deadline = if was_ready { get_deadline(streams.write_timeout) } else { NEVER };
            }
            if timer.poll_expired(cx, deadline) { Poll::Ready(()) } else { Poll::Pending }
        }));
    }
}

/// Splits large frames, which h2 would accept whole, and then hold beyond the reach of the write timeout.
struct StreamBody {
    body: ResponseBody,
    remainder: Bytes,
    token: Arc<()>,
}

impl StreamBody {
    fn poll_chunk(&mut self, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Chunk>>>> {
        let frame = if self.remainder.is_empty() {
            ready!(Pin::new(&mut self.body).poll_frame(cx)?)
        } else {
            Some(Frame::data(std::mem::take(&mut self.remainder)))
        };
        let Some(frame) = frame else { return Poll::Ready(None) };
        Poll::Ready(Some(Ok(frame.map_data(|mut bytes| {
            self.remainder = bytes.split_off(bytes.len().min(HTTP_CHUNK_SIZE));
            Chunk { bytes, _token: self.token.clone() }
        }))))
    }
}

impl http_body::Body for StreamBody {
    type Data = Chunk;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<io::Result<Frame<Chunk>>>> {
        let poll = self.poll_chunk(cx);
        WAS_BODY_READY.set(Some(poll.is_ready()));
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.remainder.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.remainder.len() as u64) + self.body.size_hint()
    }
}

/// Data that h2 drops once it is sent, possibly after its stream's task has ended.
struct Chunk {
    bytes: Bytes,
    _token: Arc<()>,
}

impl Buf for Chunk {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, byte_count: usize) {
        self.bytes.advance(byte_count);
    }
}
