//! A connection's task, from its accept to its close. Its future is all that an idle connection holds besides the socket,
//! so each larger state is boxed.

use super::connection::OpenConnection;
use super::http1::{self, Outcome};
use super::http2::{self, PREFACE};
use super::socket::Socket;
use super::timer::{Timer, get_deadline};
use super::transport::Transport;
use crate::sys::clock::{self, Nanos};
use crate::tuning::{HTTP_LINGER_STALL_TIMEOUT, HTTP_LINGER_TIMEOUT, HTTP_SHUTDOWN_GRACE};
use hyper::rt::Write;
use std::future::poll_fn;
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};

const HEAD_TIMEOUT_RESPONSE: &[u8] = b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

pub(super) async fn serve_connection(connection: OpenConnection) {
    let mut deadline = get_deadline(connection.server.limits.header_timeout);
    let (mut transport, mut timer) = (Transport::new(Socket::new(connection)), Timer::default());
    if Box::pin(read_first_bytes(&mut transport, &mut timer, deadline)).await.is_err() {
        return;
    }
    if transport.unread.starts_with(PREFACE) {
        Box::pin(http2::serve(&mut transport, &mut timer, deadline)).await;
        return Box::pin(close_gracefully(&mut transport, &mut timer, HTTP_LINGER_TIMEOUT)).await;
    }
    let linger_timeout = loop {
        let Some((returned, outcome)) = Box::pin(http1::serve(transport, &mut timer, deadline)).await else { return };
        transport = returned;
        let since = match outcome {
            Outcome::Idle { since } => since,
            Outcome::Finished => break HTTP_LINGER_TIMEOUT,
            Outcome::HeadTimedOut => {
                _ = Pin::new(&mut transport).poll_write(&mut Context::from_waker(Waker::noop()), HEAD_TIMEOUT_RESPONSE);
                break HTTP_SHUTDOWN_GRACE;
            }
            Outcome::Failed => {
                let progress = &transport.connection().progress;
                progress.needs_reset.fetch_or(progress.is_delimited_by_close.load(Relaxed), Relaxed);
                return;
            }
        };
        if !has_head_begun(&mut transport) {
            if !poll_fn(|cx| poll_next_request(&mut transport, &mut timer, cx, since)).await {
                return;
            }
            deadline = get_deadline(transport.connection().server.limits.header_timeout);
        } else {
            deadline = since.saturating_add(transport.connection().server.limits.header_timeout);
        }
    };
    Box::pin(close_gracefully(&mut transport, &mut timer, linger_timeout)).await;
}

/// Makes the TLS handshake, and reads until the protocol is known. A client that chose HTTP/2 by ALPN sends the preface too.
async fn read_first_bytes(transport: &mut Transport, timer: &mut Timer, deadline: Nanos) -> io::Result<()> {
    let connection = transport.connection().clone();
    connection.set_waker(&poll_fn(|cx| Poll::Ready(cx.waker().clone())).await);
    let mut apply_deadline = |cx: &Context<'_>, poll: Poll<io::Result<()>>| match poll {
        Poll::Pending if timer.poll_expired(cx, deadline.min(connection.server.get_grace_deadline())) => {
            Poll::Ready(Err(ErrorKind::TimedOut.into()))
        }
        poll => poll,
    };
    #[cfg(feature = "tls")]
    poll_fn(|cx| {
        let poll = transport.poll_handshake(cx);
        apply_deadline(cx, poll)
    })
    .await?;
    while transport.unread.len() < PREFACE.len() && PREFACE.starts_with(&transport.unread) {
        poll_fn(|cx| {
            let poll = transport.poll_read_ahead(cx);
            apply_deadline(cx, poll)
        })
        .await?;
    }
    Ok(())
}

/// Discards input that is only empty lines, which some clients send after a body.
fn has_head_begun(transport: &mut Transport) -> bool {
    if transport.unread.iter().all(|byte| b"\r\n".contains(byte)) {
        transport.unread = bytes::Bytes::new();
    }
    !transport.unread.is_empty()
}

/// Is ready with true when input has arrived, and with false when the connection, idle `since` that time, is to be closed.
fn poll_next_request(transport: &mut Transport, timer: &mut Timer, cx: &mut Context<'_>, since: Nanos) -> Poll<bool> {
    while let Poll::Ready(result) = transport.poll_read_ahead(cx) {
        if result.is_err() || has_head_begun(transport) {
            return Poll::Ready(result.is_ok());
        }
    }
    let server = &transport.connection().server;
    if server.is_shutting_down() || timer.poll_expired(cx, since.saturating_add(server.limits.idle_timeout)) {
        _ = Pin::new(transport).poll_shutdown(cx);
        return Poll::Ready(false);
    }
    Poll::Pending
}

/// Shuts down the write side, and discards input until the client closes its own. Closing a socket that has unread input
/// resets the connection, and the client could then lose the last response.
async fn close_gracefully(transport: &mut Transport, timer: &mut Timer, timeout: Nanos) {
    let (since, mut stall_deadline) = (clock::get_timer_time(), get_deadline(HTTP_LINGER_STALL_TIMEOUT));
    poll_fn(|cx| {
        let is_shut_down = Pin::new(&mut *transport).poll_shutdown(cx).is_ready();
        if is_shut_down && transport.socket.poll_discard(cx).is_ready() {
            return Poll::Ready(());
        }
        let connection = transport.connection();
        if connection.progress.has_read.swap(false, Relaxed) {
            stall_deadline = get_deadline(HTTP_LINGER_STALL_TIMEOUT);
        }
        let deadline = connection.server.limit_by_grace(stall_deadline.min(since + timeout), since);
        if timer.poll_expired(cx, deadline) { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
}
