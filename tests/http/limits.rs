//! Slow, oversized and malformed HTTP/1 requests, and clients that do not read.

use crate::common::*;
use runtime::chan;
use runtime::http::Server;
use std::io::{self, ErrorKind, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

/// Sends a byte every 20 ms until the server closes the connection.
fn trickle_bytes(client: &Client) {
    let mut stream = client.stream().try_clone().unwrap();
    runtime::go(move || {
        while stream.write_all(b"x").is_ok() {
            std::thread::sleep(Duration::from_millis(20));
        }
    });
}

#[test]
fn silent_connection_is_closed_after_the_header_timeout() {
    let server = TestServer::run(|server| server.header_timeout(SHORT_TIMEOUT).serve(reply_with_path));
    let start = Instant::now();
    server.connect().assert_closed();
    assert!(start.elapsed() >= SHORT_TIMEOUT);
}

#[runtime::test(virtual_time)]
fn timeouts_follow_virtual_time() {
    runtime::time::sleep(Duration::from_hours(1));
    let server = TestServer::run(|server| server.header_timeout(Duration::from_mins(1)).serve(reply_with_path));
    let (start, stream) = (Instant::now(), runtime::net::TcpStream::connect(server.address).unwrap());
    assert_eq!(io::read_to_string(stream).unwrap(), "");
    assert!(start.elapsed() >= Duration::from_mins(1));
}

#[test]
fn trickled_head_gets_408_after_any_number_of_requests() {
    let server = TestServer::run(|server| server.header_timeout(Duration::from_secs(1)).serve(reply_with_path));
    let clients = [0, 1, 2].map(|request_count| {
        let mut client = server.connect();
        (0..request_count).for_each(|_| assert_eq!(client.get("/").status, 200));
        client.send("GET / HTTP/1.1\r\nname: ");
        trickle_bytes(&client);
        client
    });
    for mut client in clients {
        assert_eq!(client.read_head().status, 408);
    }
}

#[test]
fn incomplete_pipelined_head_gets_408() {
    let server = TestServer::run(|server| server.header_timeout(Duration::from_secs(1)).serve(reply_with_path));
    let mut client = server.send(format_get("/").repeat(2) + "GET /");
    assert_eq!([(); 3].map(|()| client.read_reply().status), [200, 200, 408]);
}

#[test]
fn idle_connection_is_closed_after_the_idle_timeout_without_a_response() {
    let server = TestServer::run(|server| server.idle_timeout(SHORT_TIMEOUT).serve(count_body));
    for requests in [format_get("/"), format_get("/").repeat(3), format_post("content-length: 1") + "x\r\n"] {
        let (start, text) = (Instant::now(), server.send(&requests).read_remainder().unwrap());
        assert!(start.elapsed() >= SHORT_TIMEOUT);
        assert_eq!(text.matches("HTTP/1.1").count(), requests.matches("HTTP/1.1").count(), "{text}");
    }
}

#[test]
fn slow_handler_is_subject_to_no_timeout() {
    let server = TestServer::run(|server| {
        server.idle_timeout(SHORT_TIMEOUT).body_timeout(SHORT_TIMEOUT).write_timeout(SHORT_TIMEOUT).serve(|request| {
            std::thread::sleep(3 * SHORT_TIMEOUT);
            count_body(request)
        })
    });
    assert_eq!(server.send(format_post("content-length: 1") + "x").read_reply().body, "Ok(1)");
}

#[test]
fn oversized_head_gets_431_before_it_ends() {
    let server = TestServer::start(reply_with_path);
    let format_head = |size: usize| format!("GET / HTTP/1.1\r\nname: {}", "x".repeat(size));
    assert_eq!(server.send(format_head(60_000) + "\r\n\r\n").read_reply().status, 200);
    assert_eq!(server.send(format_head(66_000) + "\r\n\r\n").read_reply().status, 431);
    assert_eq!(server.send(format_head(66_000)).read_reply().status, 431);
    assert_eq!(server.send(format_head(4_000_000)).read_reply().status, 431);

    let server = TestServer::run(|server| server.max_header_size(100).serve(reply_with_path));
    assert_eq!(server.send(format_head(100) + "\r\n\r\n").read_reply().status, 431);
    let server = TestServer::run(|server| server.max_header_size(1 << 20).serve(reply_with_path));
    assert_eq!(server.send(format_head(1_000_000) + "\r\n\r\n").read_reply().status, 200);
}

#[test]
fn too_many_header_fields_get_431() {
    let format_head = |count: usize| format!("GET / HTTP/1.1\r\n{}\r\n", "a: b\r\n".repeat(count));
    let server = TestServer::start(reply_with_path);
    assert_eq!([100, 101].map(|count| server.send(format_head(count)).read_reply().status), [200, 431]);
    let server = TestServer::run(|server| server.max_header_count(200).serve(reply_with_path));
    assert_eq!([200, 201].map(|count| server.send(format_head(count)).read_reply().status), [200, 431]);
}

#[test]
fn malformed_head_gets_400() {
    let server = TestServer::start(reply_with_path);
    for head in [
        "\0\x01\x02 garbage\r\n\r\n".to_owned(),
        "GET / HTTP/9.9\r\n\r\n".to_owned(),
        format_post("no colon"),
        format_post("content-length: -1"),
        format_post("content-length: 1\r\ncontent-length: 2"),
    ] {
        let mut client = server.send(&head);
        assert_eq!(client.read_reply().status, 400, "{head:?}");
        client.assert_closed();
    }
}

#[test]
fn stalled_or_trickled_body_gets_408() {
    let (errors, received) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.body_timeout(SHORT_TIMEOUT).serve(move |request| {
            errors.send(io::read_to_string(request.into_body()).unwrap_err().kind()).unwrap();
            reply_with("replaced")
        })
    });
    let clients = [(); 2].map(|()| server.send(format_post("content-length: 100000") + "x"));
    trickle_bytes(&clients[1]);
    for mut client in clients {
        let reply = client.read_reply();
        assert_eq!((reply.status, receive(&received)), (408, ErrorKind::TimedOut));
        assert!(reply.head.contains("connection: close"));
    }
}

#[test]
fn body_that_keeps_the_minimum_rate_outlasts_the_timeout() {
    let start_server = |rate: u32| {
        TestServer::run(move |server| server.body_timeout(Duration::from_secs(2)).min_body_rate(rate).serve(count_body))
    };
    let mut clients = [0, 1].map(|rate| start_server(rate).send(format_post("content-length: 30")));
    for _ in 0..30 {
        std::thread::sleep(Duration::from_millis(100));
        clients.iter_mut().for_each(|client| client.send("x"));
    }
    assert_eq!(clients.map(|mut client| client.read_reply().body), ["Ok(30)"; 2]);
}

#[test]
fn unread_body_that_never_arrives_closes_the_connection() {
    let server = TestServer::run(|server| server.body_timeout(SHORT_TIMEOUT).serve(reply_with_path));
    let mut client = server.send(format_post("content-length: 10"));
    assert_eq!(client.read_reply().status, 200);
    client.assert_closed();
}

#[test]
fn timeout_of_a_dropped_body_does_not_replace_the_response() {
    let server = TestServer::run(|server| {
        server.body_timeout(SHORT_TIMEOUT).serve(|request| {
            drop(request);
            std::thread::sleep(3 * SHORT_TIMEOUT);
            reply_with("done")
        })
    });
    assert_eq!(server.send(format_post("content-length: 10")).read_reply().body, "done");
}

#[test]
fn body_that_is_kept_but_never_read_closes_the_connection() {
    let (bodies, _received) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.idle_timeout(SHORT_TIMEOUT).serve(move |request| {
            bodies.send(request).unwrap();
            reply_with(())
        })
    });
    let mut client = server.send(format_post("content-length: 10"));
    assert_eq!(client.read_reply().status, 200);
    client.assert_closed();
}

#[test]
fn oversized_body_gets_413() {
    let server = TestServer::run(|server| server.max_body_size(3).serve(count_body));
    assert_eq!(server.send(format_post("content-length: 3") + "abc").read_reply().body, "Ok(3)");
    assert_eq!(server.send(format_post("content-length: 4")).read_reply().status, 413);
    let chunked = format_post("transfer-encoding: chunked");
    assert_eq!(server.send(chunked + "2\r\nab\r\n2\r\ncd\r\n").read_reply().status, 413);
}

#[test]
fn truncated_or_malformed_body_fails_every_read() {
    let server = TestServer::start(|mut request| {
        let results = [(); 2].map(|()| io::copy(request.body_mut(), &mut io::sink()).map_err(|error| error.kind()));
        reply_with(format!("{results:?}"))
    });
    let chunked = format_post("transfer-encoding: chunked");
    for (request, kind) in [
        (format_post("content-length: 10") + "abc", "UnexpectedEof"),
        (chunked.clone() + "3\r\nabc\r\n", "UnexpectedEof"),
        (chunked + "3\r\nabc\r\nnot a size\r\n", "InvalidInput"),
    ] {
        let mut client = server.send(request);
        client.stream().shutdown(Shutdown::Write).unwrap();
        assert_eq!(client.read_reply().body, format!("[Err({kind}), Err({kind})]"));
    }
}

#[test]
fn client_that_does_not_read_is_reset_after_the_write_timeout() {
    let (errors, received) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.write_timeout(SHORT_TIMEOUT).serve(move |_| reply_with(create_endless_body(errors.clone())))
    });
    let mut client = server.send(format_get("/"));
    assert_eq!(receive(&received), ErrorKind::BrokenPipe);
    client.assert_reset();
}

#[test]
fn connection_over_the_limit_waits_for_another_to_close() {
    let server = TestServer::run(|server| server.max_connections(1).serve(reply_with_path));
    let mut first = server.connect();
    assert_eq!(first.get("/").status, 200);
    let mut second = server.send(format_get("/"));
    second.stream().set_read_timeout(Some(SHORT_TIMEOUT)).unwrap();
    assert_eq!(second.read_remainder().unwrap_err().kind(), ErrorKind::WouldBlock);
    second.stream().set_read_timeout(Some(TEST_TIMEOUT)).unwrap();
    drop(first);
    assert_eq!(second.read_reply().status, 200);
    server.stop().unwrap();
}

#[test]
fn handler_that_outlives_its_connection_counts_against_the_limit() {
    let (handler, contexts, release) = create_gated_handler();
    let server = TestServer::run(|server| server.max_connections(1).serve(handler));
    let (first, _) = (server.send(format_post("content-length: 1") + "x"), receive(&contexts));
    first.reset();
    let mut second = server.send(format_get("/"));
    assert!(contexts.recv_timeout(SHORT_TIMEOUT).is_err(), "a second handler is running");
    drop(release);
    assert_eq!(second.read_reply().body, "done");
}

#[test]
fn late_empty_line_does_not_start_the_header_timeout() {
    let server = TestServer::run(|server| server.header_timeout(Duration::from_secs(1)).serve(reply_with_path));
    let mut client = server.connect();
    assert_eq!(client.get("/").status, 200);
    client.send("\r\n");
    std::thread::sleep(Duration::from_millis(1300));
    assert_eq!(client.get("/").status, 200);
}

#[test]
fn invalid_setting_is_named() {
    let get_message = |configure: fn(Server) -> Server| {
        TestServer::run(move |server| configure(server).serve(reply_with_path)).stop().unwrap_err().to_string()
    };
    assert!(get_message(|server| server.idle_timeout(Duration::ZERO)).starts_with("`idle_timeout` is 0"));
    assert!(get_message(|server| server.max_connections(0)).starts_with("`max_connections` is 0"));
    assert!(get_message(|server| server.max_header_count(1 << 20)).starts_with("`max_header_count` is 1048576"));
}

#[test]
fn largest_settings_work() {
    let server = TestServer::run(|server| {
        let server = server.header_timeout(None).body_timeout(Duration::MAX).write_timeout(None).idle_timeout(None);
        let server = server.max_header_size(usize::MAX).max_connections(usize::MAX).max_concurrent_streams(u32::MAX);
        server.shutdown_timeout(None).min_body_rate(u32::MAX).serve(count_body)
    });
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        let Some(output) = run_curl(&[version, "--data", "abc", &server.format_url("/")]) else { return };
        assert_eq!(get_stdout(output), "Ok(3)");
    }
    server.stop().unwrap();
}
