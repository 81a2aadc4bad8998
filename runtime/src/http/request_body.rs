//! A request's body: hyper's, under the timeout and the limits.

use super::body::{Body, FramePoll};
use super::limits::{Limits, new_timeout_error};
use super::timer::Timer;
use crate::future::spawn_async;
use crate::sync::Mutex;
use crate::sys::clock::{self, Nanos, SECOND};
use crate::tuning::HTTP_MAX_DISCARDED_BODY_SIZE;
use bytes::Bytes;
use http::header::EXPECT;
use http::{Request, StatusCode, Version};
use http_body::{Body as _, SizeHint};
use hyper::body::Incoming;
use std::error::Error;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::{Arc, OnceLock, Weak};
use std::task::{Context, Poll, Waker};

/// Why a request's body was not read to its end.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BodyFailure {
    TimedOut,
    TooLarge,
    /// Truncated or malformed.
    Invalid,
    /// The handler dropped it.
    Abandoned,
}

impl BodyFailure {
    /// Returns the status that replaces the handler's.
    pub(super) fn get_status(self) -> Option<StatusCode> {
        match self {
            BodyFailure::TimedOut => Some(StatusCode::REQUEST_TIMEOUT),
            BodyFailure::TooLarge => Some(StatusCode::PAYLOAD_TOO_LARGE),
            BodyFailure::Invalid | BodyFailure::Abandoned => None,
        }
    }
}

pub(super) type FailureSlot = Arc<OnceLock<BodyFailure>>;

/// Discards a short remainder when it is dropped, so that the connection can be used again.
struct RequestBody(Option<LimitedBody>);

struct LimitedBody {
    incoming: Incoming,
    failure: FailureSlot,
    /// Whether the client sends nothing until the first read.
    awaits_continue: bool,
    received_size: u64,
    max_size: u64,
    timeout: Nanos,
    min_rate: u32,
    /// How long reads may still wait. Received bytes replenish it at `min_rate`, up to `timeout`.
    wait_budget: Nanos,
    /// Set while a read waits.
    deadline: Option<Nanos>,
    timer: Timer,
}

/// Also returns a trigger if an HTTP/1.1 client waits for `100 Continue`.
pub(super) fn wrap_request(
    request: Request<Incoming>,
    limits: &Limits,
    failure: FailureSlot,
) -> (Request<Body>, Option<ContinueTrigger>) {
    let expectation = request.headers().get_all(EXPECT).iter().next_back();
    let awaits_continue = request.version() != Version::HTTP_10
        && expectation.is_some_and(|value| value.as_bytes().eq_ignore_ascii_case(b"100-continue"));
    let request = request.map(|incoming| {
        RequestBody(Some(LimitedBody {
            incoming,
            failure,
            awaits_continue,
            received_size: 0,
            max_size: limits.max_body_size,
            timeout: limits.body_timeout,
            min_rate: limits.min_body_rate,
            wait_budget: limits.body_timeout,
            deadline: None,
            timer: Timer::default(),
        }))
    });
    // Only in HTTP/1.1 does hyper read nothing until the first poll, and then send `100 Continue`.
    if !awaits_continue || request.version() != Version::HTTP_11 {
        return (request.map(Body::new), None);
    }
    let request = request.map(|body| SharedBody(Arc::new(Mutex::new(body))));
    let trigger = ContinueTrigger(Arc::downgrade(&request.body().0));
    (request.map(Body::new), Some(trigger))
}

/// Sends `100 Continue` for a body that outlives its handler unread, as one that the response streams does. hyper sends
/// none after the response's head.
pub(super) struct ContinueTrigger(Weak<Mutex<RequestBody>>);

impl ContinueTrigger {
    /// Must run on the connection's task, before hyper gets the response.
    pub(super) async fn send_continue(self) {
        let Some(shared_body) = self.0.upgrade() else { return };
        if let Some(body) = &mut shared_body.lock().0
            && std::mem::take(&mut body.awaits_continue)
        {
            let poll = Pin::new(&mut body.incoming).poll_frame(&mut Context::from_waker(Waker::noop()));
            debug_assert!(poll.is_pending(), "hyper has read a body before its first poll");
        }
        // hyper notices the poll in its next iteration.
        let mut has_yielded = false;
        poll_fn(|cx| {
            if std::mem::replace(&mut has_yielded, true) {
                return Poll::Ready(());
            }
            cx.waker().wake_by_ref();
            Poll::Pending
        })
        .await;
    }
}

/// A body that a [`ContinueTrigger`] refers to.
struct SharedBody(Arc<Mutex<RequestBody>>);

impl http_body::Body for SharedBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        Pin::new(&mut *self.0.lock()).poll_frame(cx)
    }

    fn is_end_stream(&self) -> bool {
        self.0.lock().is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.0.lock().size_hint()
    }
}

impl LimitedBody {
    fn poll_frame(&mut self, cx: &mut Context<'_>) -> FramePoll {
        // If the response came first, hyper never signals the end, and later reports an error.
        if self.incoming.is_end_stream() {
            return Poll::Ready(None);
        }
        self.awaits_continue = false;
        let (failure, error) = match Pin::new(&mut self.incoming).poll_frame(cx) {
            Poll::Ready(None) => return Poll::Ready(None),
            Poll::Ready(Some(Ok(frame))) => {
                self.count_bytes(frame.data_ref().map_or(0, Bytes::len) as u64);
                if self.received_size <= self.max_size {
                    return Poll::Ready(Some(Ok(frame)));
                }
                let message = format!("the request body exceeds `max_body_size` ({} bytes)", self.max_size);
                (BodyFailure::TooLarge, io::Error::new(ErrorKind::FileTooLarge, message))
            }
            Poll::Ready(Some(Err(error))) => (BodyFailure::Invalid, convert_error(error)),
            Poll::Pending => {
                let deadline =
                    *self.deadline.get_or_insert_with(|| clock::get_timer_time().saturating_add(self.wait_budget));
                if !self.timer.poll_expired(cx, deadline) {
                    return Poll::Pending;
                }
                (BodyFailure::TimedOut, new_timeout_error("body_timeout", self.timeout))
            }
        };
        _ = self.failure.set(failure);
        Poll::Ready(Some(Err(error)))
    }

    fn count_bytes(&mut self, byte_count: u64) {
        self.received_size += byte_count;
        if let Some(deadline) = self.deadline.take() {
            self.wait_budget = deadline.saturating_sub(clock::get_timer_time());
        }
        let credit = byte_count.saturating_mul(SECOND).checked_div(self.min_rate.into()).unwrap_or(self.timeout);
        self.wait_budget = self.wait_budget.saturating_add(credit).min(self.timeout);
    }
}

fn convert_error(error: hyper::Error) -> io::Error {
    let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
    let kind = cause.map_or(ErrorKind::UnexpectedEof, io::Error::kind);
    match error.source() {
        Some(cause) => io::Error::new(kind, format!("{error}: {cause}")),
        None => io::Error::new(kind, error),
    }
}

impl http_body::Body for RequestBody {
    type Data = Bytes;
    type Error = io::Error;

    fn poll_frame(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> FramePoll {
        let poll = self.0.as_mut().map_or(Poll::Ready(None), |body| body.poll_frame(cx));
        if let Poll::Ready(None | Some(Err(_))) = poll {
            self.0 = None;
        }
        poll
    }

    fn is_end_stream(&self) -> bool {
        self.0.as_ref().is_none_or(|body| body.incoming.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        self.0.as_ref().map_or(SizeHint::with_exact(0), |body| body.incoming.size_hint())
    }
}

impl Drop for RequestBody {
    fn drop(&mut self) {
        let Some(mut body) = self.0.take().filter(|body| !body.incoming.is_end_stream()) else { return };
        let is_short = body.incoming.size_hint().upper().is_some_and(|size| size <= HTTP_MAX_DISCARDED_BODY_SIZE);
        if is_short && !body.awaits_continue {
            // The handler has no use for these bytes, so their timeout must not replace its response.
            let failure = std::mem::take(&mut body.failure);
            spawn_async(async move {
                while let Some(Ok(_)) = poll_fn(|cx| body.poll_frame(cx)).await {}
                if body.failure.get().is_some() {
                    _ = failure.set(BodyFailure::Abandoned);
                }
            });
        } else {
            _ = body.failure.set(BodyFailure::Abandoned);
        }
    }
}
