//! One request and its response, in either protocol: runs the handler, and turns its failures into statuses.

use super::blocking::catch_panic;
use super::body::{Body, FramePoll};
use super::connection::Connection;
use super::handler::Reply;
use super::request_body::{BodyFailure, ContinueTrigger, FailureSlot, wrap_request};
use super::response_check::check_response;
use crate::context::Context;
use crate::future::spawn_async;
use atomic_waker::AtomicWaker;
use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, Version};
use http_body::{Body as _, Frame, SizeHint};
use hyper::body::Incoming;
use std::future::poll_fn;
use std::io;
use std::mem::DropGuard;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::task::{self, Poll};

/// Lives until the response has ended or can no longer be sent. Dropping it cancels the request's context.
pub(super) struct Exchange {
    pub(super) connection: Arc<Connection>,
    context: Context,
    /// For HTTP/1, from [`Connection::begin_request`].
    request_id: Option<u32>,
    /// Present if the request has a body.
    body_failure: Option<FailureSlot>,
    /// Present if the client waits for `100 Continue`.
    pub(super) continue_trigger: Option<ContinueTrigger>,
}

impl Exchange {
    pub(super) fn new(connection: Arc<Connection>) -> Exchange {
        let context = Context::background().with_cancel();
        Exchange { connection, context, request_id: None, body_failure: None, continue_trigger: None }
    }

    /// For a protocol in which hyper does not report a disconnect.
    pub(super) fn watch_connection(&mut self) {
        self.request_id = Some(self.connection.begin_request(&self.context));
    }

    pub(super) fn get_body_failure(&self) -> Option<BodyFailure> {
        self.body_failure.as_ref()?.get().copied()
    }

    /// Returns the request as the handler gets it, or `None` if its declared length is over the limit.
    #[inline]
    pub(super) fn prepare_request(&mut self, mut request: Request<Incoming>) -> Option<Request<Body>> {
        let extensions = request.extensions_mut();
        extensions.insert(self.context.clone());
        extensions.insert(self.connection.peer_address);
        #[cfg(feature = "tls")]
        if let Some(tls_info) = self.connection.tls_info.get() {
            extensions.insert(tls_info.clone());
        }
        if request.body().is_end_stream() {
            return Some(request.map(|_| Body::empty()));
        }
        let (failure, limits) = (self.body_failure.insert(Arc::default()), &self.connection.server.limits);
        if request.body().size_hint().lower() > limits.max_body_size {
            _ = failure.set(BodyFailure::TooLarge);
            return None;
        }
        let (request, continue_trigger) = wrap_request(request, limits, failure.clone());
        self.continue_trigger = continue_trigger;
        Some(request)
    }

    /// Runs the handler on a task of its own, which holds `guard`. If this future is dropped, so is that of a service,
    /// while a handler that blocks runs on.
    pub(super) async fn spawn_handler(
        &self,
        request: Request<Body>,
        guard: impl Send + 'static,
    ) -> Option<Response<Body>> {
        let connection = self.connection.clone();
        let abandoned: Arc<(AtomicBool, AtomicWaker)> = Arc::default();
        let _abandon = DropGuard::new(abandoned.clone(), |abandoned| {
            abandoned.0.store(true, Release);
            abandoned.1.wake();
        });
        connection.server.active_work.add(1);
        let task = spawn_async(async move {
            let _guards = (guard, DropGuard::new(&connection, |connection| connection.server.active_work.done()));
            let mut response = pin!(run_handler(&connection, request));
            poll_fn(|cx| {
                let poll = response.as_mut().poll(cx);
                if poll.is_ready() {
                    return poll;
                }
                abandoned.1.register(cx.waker());
                if abandoned.0.load(Acquire) { Poll::Ready(None) } else { Poll::Pending }
            })
            .await
        });
        task.await.ok()?
    }

    /// Returns the response to send to a request of that `method` and `version`. `response` is `None` if the handler failed
    /// or was not called.
    #[inline]
    pub(super) fn into_response(
        self,
        response: Option<Response<Body>>,
        method: &Method,
        version: Version,
    ) -> Response<ResponseBody> {
        let mut response = self.select_response(response);
        let remaining_length = match check_response(&mut response, method, version) {
            Ok(declared_length) => declared_length,
            Err(message) => {
                report_error(&self.connection, "the response is invalid", &message);
                response = create_empty_response(StatusCode::INTERNAL_SERVER_ERROR);
                None
            }
        };
        response.map(|body| ResponseBody { body, exchange: self, remaining_length, deferred_error: None })
    }

    #[inline]
    fn select_response(&self, response: Option<Response<Body>>) -> Response<Body> {
        let failure = self.get_body_failure();
        let status = match (failure.and_then(BodyFailure::get_status), response) {
            (None, Some(response)) => return response,
            (Some(status), Some(response)) if response.status() == status => return response,
            (Some(status), _) => status,
            (None, None) if failure == Some(BodyFailure::Invalid) => StatusCode::BAD_REQUEST,
            (None, None) => StatusCode::INTERNAL_SERVER_ERROR,
        };
        create_empty_response(status)
    }
}

fn create_empty_response(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Body::empty());
    *response.status_mut() = status;
    response
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if let Some(request_id) = self.request_id {
            if self.connection.progress.is_upgraded.load(Relaxed) {
                // The connection cancels the context when it closes.
                return;
            }
            self.connection.end_request(request_id);
        }
        self.context.cancel();
    }
}

/// Runs the handler on the caller's task. Returns `None` if it panics or fails.
#[inline]
pub(super) async fn run_handler(connection: &Connection, request: Request<Body>) -> Option<Response<Body>> {
    let lock_waits = connection.server.admission.admit_request().await;
    let mut future = match lock_waits.count_waits(|| catch_panic(|| (connection.handler)(request)))? {
        Reply::Ready(response) => return Some(response),
        Reply::Pending(future) => future,
    };
    let result = poll_fn(|cx| {
        lock_waits.count_waits(|| catch_panic(|| future.as_mut().poll(cx).map(Some))).unwrap_or(Poll::Ready(None))
    })
    .await?;
    if let Err(error) = &result {
        report_error(connection, "the service failed", error);
    }
    result.ok()
}

#[cold]
fn report_error(connection: &Connection, description: &str, error: &dyn std::fmt::Display) {
    let error = io::Error::other(format!("{description} for {}: {error}", connection.peer_address));
    catch_panic(|| (connection.server.error_hook)(&error));
}

/// A response's body, which keeps its exchange alive.
pub(super) struct ResponseBody {
    pub(super) body: Body,
    pub(super) exchange: Exchange,
    /// What `Content-Length` still requires of a body whose own length is unknown.
    remaining_length: Option<u64>,
    /// Reported at the next poll, so that hyper first flushes what preceded it.
    deferred_error: Option<io::Error>,
}

impl ResponseBody {
    /// Fails if the body is shorter than its declared length, and ends a longer one at that length.
    #[inline]
    fn poll_within_length(&mut self, cx: &mut task::Context<'_>) -> FramePoll {
        let mut poll = Pin::new(&mut self.body).poll_frame(cx);
        let Some(remaining_length) = self.remaining_length else { return poll };
        let Poll::Ready(None | Some(Ok(_))) = poll else { return poll };
        if let Poll::Ready(Some(Ok(frame))) = &mut poll
            && let Some(data) = Frame::data_mut(frame)
        {
            if data.len() as u64 > remaining_length {
                data.truncate(remaining_length as usize);
                self.body = Body::empty();
                let message = "it is longer than its `Content-Length`";
                report_error(&self.exchange.connection, "the response body was truncated", &message);
            }
            self.remaining_length = Some(remaining_length - data.len() as u64);
        } else if remaining_length > 0 {
            let message = format!("it is {remaining_length} bytes shorter than its `Content-Length`");
            return Poll::Ready(Some(Err(io::Error::new(io::ErrorKind::UnexpectedEof, message))));
        }
        poll
    }
}

impl http_body::Body for ResponseBody {
    type Data = Bytes;
    type Error = io::Error;

    #[inline]
    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> FramePoll {
        if let Some(error) = self.deferred_error.take() {
            return Poll::Ready(Some(Err(error)));
        }
        let error = match catch_panic(|| self.poll_within_length(cx)) {
            Some(Poll::Ready(Some(Err(error)))) => error,
            Some(poll) => return poll,
            None => io::Error::other("it panicked"),
        };
        // Otherwise the error is the client's.
        if self.exchange.get_body_failure().is_none_or(|failure| failure == BodyFailure::Abandoned)
            && !self.exchange.context.is_done()
        {
            report_error(&self.exchange.connection, "the response body failed", &error);
        }
        self.deferred_error = Some(error);
        cx.waker().wake_by_ref();
        Poll::Pending
    }

    #[inline]
    fn is_end_stream(&self) -> bool {
        self.deferred_error.is_none() && matches!(self.remaining_length, None | Some(0)) && self.body.is_end_stream()
    }

    #[inline]
    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
