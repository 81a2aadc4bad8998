//! HTTP/1: runs a hyper connection from the first bytes of a request until the connection is idle or done.
//!
//! hyper's buffers are freed by dropping its connection, and the next request gets a new one. That is safe only while hyper
//! awaits a request's head and has flushed everything. It polls its header timer exactly while it awaits one, so a timer
//! that never expires reveals that state. The timeouts are this file's, since hyper's would also end an idle connection.

use super::connection::Connection;
use super::exchange::{Exchange, ResponseBody, run_handler};
use super::timer::Timer;
use super::transport::Transport;
use crate::sys::clock::{self, NEVER, Nanos};
use crate::tuning::{HTTP_BUFFER_RETENTION, HTTP_MAX_BUFFER_SIZE};
use http::header::CONNECTION;
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};
use http_body::Body as _;
use hyper::body::Incoming;
use hyper::server::conn::http1::Builder;
use hyper::service::service_fn;
use std::convert::Infallible;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

pub(super) enum Outcome {
    /// No request has been in progress since that time. The transport may hold the start of the next head.
    Idle {
        since: Nanos,
    },
    HeadTimedOut,
    /// The last response is sent, and the write side is shut down.
    Finished,
    Failed,
}

#[derive(Clone, Copy)]
enum Phase {
    /// The first request's head has begun.
    ReadingHead {
        deadline: Nanos,
    },
    Responding,
    /// The response has ended, and a task still holds the request's body. `since` is the last read.
    ReadingBody {
        since: Nanos,
    },
    AwaitingHead {
        since: Nanos,
    },
}

/// Returns `None` if the connection has been upgraded.
pub(super) async fn serve(transport: Transport, timer: &mut Timer, deadline: Nanos) -> Option<(Transport, Outcome)> {
    let connection = transport.connection().clone();
    let service = service_fn(|request| respond(&connection, request));
    let mut hyper_connection = create_builder(&connection).serve_connection(transport, service).with_upgrades();
    let mut phase = Phase::ReadingHead { deadline };
    let progress = &connection.progress;
    let outcome = poll_fn(|cx| {
        let previous_count = progress.request_count.load(Relaxed);
        progress.is_awaiting_head.store(false, Relaxed);
        progress.has_read.store(false, Relaxed);
        if let Poll::Ready(result) = Pin::new(&mut hyper_connection).poll(cx) {
            // hyper has answered a parse error with its status.
            let has_failed = result.is_err_and(|error| !error.is_parse());
            return Poll::Ready(if has_failed { Outcome::Failed } else { Outcome::Finished });
        }
        if progress.request_count.load(Relaxed) != previous_count {
            phase = Phase::Responding;
        }
        phase.poll_outcome(&connection, timer, cx)
    })
    .await;
    let parts = hyper_connection.into_parts()?;
    let mut transport = parts.io;
    if let Outcome::Idle { .. } = outcome {
        transport.restore_input(&parts.read_buf);
        connection.shrink();
    }
    Some((transport, outcome))
}

fn create_builder(connection: &Arc<Connection>) -> Builder {
    let (limits, mut builder) = (&connection.server.limits, Builder::new());
    builder
        .half_close(true)
        .timer(HeadProbe(connection.clone()))
        .header_read_timeout(Duration::ZERO)
        .max_header_size(limits.max_header_size)
        .max_buf_size(limits.max_header_size.max(HTTP_MAX_BUFFER_SIZE));
    if let Some(count) = limits.max_header_count {
        builder.max_headers(count);
    }
    builder
}

impl Phase {
    /// Call after each pending poll of hyper's connection.
    #[inline]
    fn poll_outcome(&mut self, connection: &Connection, timer: &mut Timer, cx: &Context<'_>) -> Poll<Outcome> {
        let (server, progress) = (&connection.server, &connection.progress);
        let (limits, has_read) = (&server.limits, progress.has_read.load(Relaxed));
        let (deadline, outcome) = match *self {
            Phase::ReadingHead { deadline } => (deadline.min(server.get_grace_deadline()), Outcome::HeadTimedOut),
            _ if progress.is_responding.load(Relaxed) || progress.is_write_blocked.load(Relaxed) => {
                *self = Phase::Responding;
                (if connection.is_aborted() { 0 } else { NEVER }, Outcome::Failed)
            }
            _ if !progress.is_awaiting_head.load(Relaxed) => {
                let since = match *self {
                    Phase::ReadingBody { since } if !has_read => since,
                    _ => clock::get_timer_time(),
                };
                *self = Phase::ReadingBody { since };
                let deadline = server.limit_by_grace(since.saturating_add(limits.idle_timeout), since);
                (if connection.is_aborted() { 0 } else { deadline }, Outcome::Failed)
            }
            // Only hyper's buffer can tell whether those bytes begin a head.
            Phase::AwaitingHead { .. } if has_read => (0, Outcome::Idle { since: clock::get_timer_time() }),
            phase => {
                let since = if let Phase::AwaitingHead { since } = phase { since } else { clock::get_timer_time() };
                *self = Phase::AwaitingHead { since };
                let retention = HTTP_BUFFER_RETENTION.min(limits.header_timeout).min(limits.idle_timeout);
                // Most connections that have made one request make no other soon.
                let is_reused = progress.request_count.load(Relaxed) != 1;
                (if is_reused && !server.is_shutting_down() { since + retention } else { 0 }, Outcome::Idle { since })
            }
        };
        if timer.poll_expired(cx, deadline) { Poll::Ready(outcome) } else { Poll::Pending }
    }
}

#[inline]
fn respond(
    connection: &Arc<Connection>,
    request: Request<Incoming>,
) -> impl Future<Output = Result<Response<ResponseBody>, Infallible>> + use<> {
    let mut exchange = Exchange::new(connection.clone());
    exchange.watch_connection();
    async move {
        let (version, method) = (request.version(), request.method().clone());
        let response = match exchange.prepare_request(request) {
            Some(request) if request.body().is_end_stream() => run_handler(&exchange.connection, request).await,
            // A read of the body waits for this task.
            Some(request) => Box::pin(exchange.spawn_handler(request, ())).await,
            None => None,
        };
        if let Some(trigger) = exchange.continue_trigger.take() {
            trigger.send_continue().await;
        }
        let (mut head, body) = exchange.into_response(response, &method, version).into_parts();
        let (status, exchange, connection) = (head.status, &body.exchange, &body.exchange.connection);
        if status == StatusCode::SWITCHING_PROTOCOLS || method == Method::CONNECT && status.is_success() {
            connection.progress.is_upgraded.store(true, Relaxed);
        } else if connection.server.is_shutting_down() || exchange.get_body_failure().is_some() {
            head.headers.insert(CONNECTION, HeaderValue::from_static("close"));
        }
        if version == Version::HTTP_10 {
            connection.progress.is_delimited_by_close.store(true, Relaxed);
        }
        Ok(Response::from_parts(head, body))
    }
}

/// hyper's header timer. It never expires, and records that it was polled.
struct HeadProbe(Arc<Connection>);

impl hyper::rt::Timer for HeadProbe {
    fn sleep(&self, _: Duration) -> Pin<Box<dyn hyper::rt::Sleep>> {
        Box::pin(HeadProbe(self.0.clone()))
    }

    fn sleep_until(&self, _: Instant) -> Pin<Box<dyn hyper::rt::Sleep>> {
        self.sleep(Duration::ZERO)
    }

    /// The result is not used, so this reads no clock.
    fn now(&self) -> Instant {
        clock::to_instant(0)
    }

    fn reset(&self, _: &mut Pin<Box<dyn hyper::rt::Sleep>>, _: Instant) {}
}

impl hyper::rt::Sleep for HeadProbe {}

impl Future for HeadProbe {
    type Output = ();

    fn poll(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<()> {
        self.0.progress.is_awaiting_head.store(true, Relaxed);
        Poll::Pending
    }
}
