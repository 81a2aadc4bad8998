//! The request's context.

use crate::common::*;
use runtime::chan;
use runtime::http::Body;
use std::io::{ErrorKind, Read};
use std::os::unix::net::UnixStream;

#[test]
fn close_or_reset_cancels_the_context_of_a_blocked_handler() {
    let (handler, contexts, _release) = create_gated_handler();
    let server = TestServer::start(handler);
    let unread_body = format_post("content-length: 20000") + &"x".repeat(20_000);
    for request in [format_get("/"), format_post("content-length: 5") + "ab", unread_body] {
        for disconnect in [drop, Client::reset] {
            let (client, context) = (server.send(&request), receive(&contexts));
            assert_eq!(context.err(), None);
            disconnect(client);
            wait_until_cancelled(&context);
            assert_eq!(context.cause().unwrap().to_string(), "the client has disconnected");
        }
    }
}

#[test]
fn pipelined_input_does_not_cancel_or_hide_a_later_disconnect() {
    let (handler, contexts, _release) = create_gated_handler();
    let mut client = TestServer::start(handler).send(format_get("/"));
    let context = receive(&contexts);
    client.send(format_get("/"));
    socket2::SockRef::from(client.stream()).send_out_of_band(b"!").unwrap();
    std::thread::sleep(SHORT_TIMEOUT);
    assert_eq!(context.err(), None);
    drop(client);
    wait_until_cancelled(&context);
}

#[test]
fn disconnect_ends_a_backend_call_under_cancel_io() {
    let ((started, starts), (errors, received)) = (chan::unbounded(), chan::unbounded());
    let server = TestServer::start(move |request| {
        let (mut backend, _peer) = UnixStream::pair().unwrap();
        started.send(()).unwrap();
        errors.send(get_context(&request).cancel_io(|| backend.read(&mut [0])).unwrap_err()).unwrap();
        reply_with(())
    });
    let client = server.send(format_get("/"));
    receive(&starts);
    drop(client);
    assert_eq!(receive(&received).raw_os_error(), Some(nix::libc::ECANCELED));
    server.stop().unwrap();
}

#[test]
fn disconnect_stops_a_streamed_response() {
    let (errors, received) = chan::unbounded();
    let server = TestServer::start(move |request| {
        let (context, errors) = (get_context(&request), errors.clone());
        if request.uri() == "/endless" {
            return reply_with(create_endless_body(errors));
        }
        reply_with(Body::from_writer(move |_| {
            _ = context.done().recv();
            errors.send(ErrorKind::Other).map_err(std::io::Error::other)
        }))
    });
    for (path, expected) in [("/endless", ErrorKind::BrokenPipe), ("/silent", ErrorKind::Other)] {
        assert_eq!(server.send(format_get(path)).read_head().status, 200);
        assert_eq!(receive(&received), expected);
    }
    server.stop().unwrap();
}

#[test]
fn each_request_has_its_own_context_until_its_response_ends() {
    let (contexts, received) = chan::unbounded();
    let server = TestServer::start(move |request| {
        let context = get_context(&request);
        contexts.send(context.clone()).unwrap();
        reply_with(format!("{:?}", context.err()))
    });
    let mut client = server.connect();
    for _ in 0..3 {
        assert_eq!(client.get("/").body, "None");
        wait_until_cancelled(&receive(&received));
    }
}

/// Each reset connection leaves a late event for a source that the next connection reuses.
#[test]
fn disconnects_cancel_no_request_of_another_connection() {
    let server = TestServer::start(|request| {
        runtime::yield_now();
        reply_with(format!("{:?}", get_context(&request).err()))
    });
    runtime::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| {
                for _ in 0..200 {
                    server.send(format_get("/")).reset();
                    let mut client = server.connect();
                    assert_eq!(client.get("/").body, "None");
                    client.reset();
                }
            });
        }
    });
    server.stop().unwrap();
}
