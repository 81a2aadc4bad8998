//! Graceful shutdown of HTTP/1 connections in each state.

use crate::common::*;
use runtime::chan;
use runtime::http::Body;
use std::io::{ErrorKind, Write};

#[test]
fn requests_in_flight_finish_with_live_contexts() {
    let (handler, contexts, release) = create_gated_handler();
    let server = TestServer::start(handler);
    let clients = [format_get("/").repeat(2), format_post("content-length: 1") + "x"].map(|bytes| server.send(bytes));
    let contexts = [receive(&contexts), receive(&contexts)];
    server.begin_shutdown();
    std::thread::sleep(3 * SHORT_TIMEOUT);
    assert!(!server.is_finished() && contexts.iter().all(|context| context.err().is_none()));
    drop(release);
    for mut client in clients {
        let reply = client.read_reply();
        assert!(reply.body == "done" && reply.head.contains("connection: close"), "{reply:?}");
        client.assert_closed();
    }
    server.stop().unwrap();
}

#[test]
fn connections_without_a_request_do_not_delay_it() {
    let server = TestServer::start(reply_with_path);
    let (mut silent, mut incomplete) = (server.connect(), server.send("GET / HT"));
    let idle_clients = [1, 2].map(|request_count| {
        let mut client = server.connect();
        (0..request_count).for_each(|_| assert_eq!(client.get("/").status, 200));
        client
    });
    let mut answered = server.send(format_post("content-length: 10"));
    assert_eq!(answered.read_reply().status, 200);
    server.stop().unwrap();
    answered.assert_closed();
    silent.assert_closed();
    assert_eq!(incomplete.read_reply().status, 408);
    for mut client in idle_clients {
        client.assert_closed();
    }
}

#[test]
fn upload_and_streamed_response_finish() {
    let (texts, received) = chan::bounded::<&str>(0);
    let server = TestServer::start(move |request| {
        let received = received.clone();
        let stream = Body::from_writer(move |writer| received.iter().try_for_each(|text| write!(writer, "{text}")));
        if request.uri() == "/stream" { reply_with(stream) } else { count_body(request) }
    });
    let mut download = server.send(format_get("/stream"));
    let mut upload = server.send(format_post("content-length: 2\r\nexpect: 100-continue"));
    assert_eq!([download.read_head().status, upload.read_head().status], [200, 100]);
    server.begin_shutdown();
    std::thread::sleep(3 * SHORT_TIMEOUT);
    upload.send("ab");
    texts.send("end").unwrap();
    drop(texts);
    assert_eq!(upload.read_reply().body, "Ok(2)");
    assert_eq!(download.read_remainder().unwrap(), "3\r\nend\r\n0\r\n\r\n");
    server.stop().unwrap();
}

#[test]
fn handler_whose_client_has_gone_is_awaited() {
    let (handler, contexts, release) = create_gated_handler();
    let server = TestServer::start(handler);
    let (client, context) = (server.send(format_post("content-length: 1") + "x"), receive(&contexts));
    client.reset();
    wait_until_cancelled(&context);
    server.begin_shutdown();
    std::thread::sleep(SHORT_TIMEOUT);
    assert!(!server.is_finished());
    drop(release);
    server.stop().unwrap();
}

#[test]
fn timeout_resets_connections_and_cancels_their_requests() {
    let (handler, contexts, _release) = create_gated_handler();
    let server = TestServer::run(|server| server.shutdown_timeout(SHORT_TIMEOUT).serve(handler));
    let (mut client, context) = (server.send(format_get("/")), receive(&contexts));
    assert_eq!(server.stop().unwrap_err().kind(), ErrorKind::TimedOut);
    assert!(context.cause().unwrap().to_string().contains("shutdown_timeout"));
    client.assert_reset();
}

#[test]
fn request_in_the_backlog_is_served() {
    let (release, released) = chan::bounded::<()>(0);
    let server = TestServer::run(move |server| {
        _ = released.recv();
        server.max_connections(1000).serve(reply_with_path)
    });
    let mut clients = Vec::from_iter((0..300).map(|_| server.send(format_get("/"))));
    server.shutdown.cancel();
    drop(release);
    clients.drain(..).for_each(|mut client| assert_eq!(client.read_reply().status, 200));
    server.stop().unwrap();
}
