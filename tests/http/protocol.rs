//! HTTP/1 with well-behaved clients, and failing handlers.

use crate::common::*;
use runtime::chan;
use runtime::http::{Body, Request, Response};
use std::io::{self, Read};
use std::net::{Shutdown, SocketAddr};
use std::time::Duration;

#[test]
fn curl_gets_responses_in_each_version() {
    let server = TestServer::start(|request| reply_with(format!("{:?} {}", request.version(), request.uri().path())));
    for (option, expected) in
        [("--http1.0", "HTTP/1.0 /a"), ("--http1.1", "HTTP/1.1 /a"), ("--http2-prior-knowledge", "HTTP/2.0 /a")]
    {
        let Some(output) = run_curl(&[option, &server.format_url("/a")]) else { return };
        assert_eq!(get_stdout(output), expected);
    }
    server.stop().unwrap();
}

#[test]
fn keep_alive_outlasts_the_header_timeout_and_the_release_of_buffers() {
    let server = TestServer::run(|server| server.header_timeout(Duration::from_secs(1)).serve(reply_with_path));
    let mut client = server.connect();
    for (path, pause_ms) in [("/a", 0), ("/b", 0), ("/c", 1200), ("/d", 0)] {
        assert_eq!(client.get(path).body, path);
        std::thread::sleep(Duration::from_millis(pause_ms));
    }
    server.stop().unwrap();
}

#[test]
fn pipelined_requests_are_answered_in_order() {
    let server = TestServer::start(|request| {
        let path = request.uri().path().to_owned();
        reply_with(path + &io::read_to_string(request.into_body()).unwrap())
    });
    let format_request = |index: usize| match index % 3 {
        0 => format!("POST /{index} HTTP/1.1\r\ncontent-length: 1\r\n\r\n!"),
        _ => format_get(&format!("/{index}!")),
    };
    let mut client = server.send(String::from_iter((0..300).map(format_request)));
    for index in 0..300 {
        assert_eq!(client.read_reply().body, format!("/{index}!"));
    }
}

#[test]
fn pipelined_response_is_flushed_before_the_next_handler_blocks() {
    let (release, released) = chan::bounded::<()>(0);
    let server = TestServer::start(move |request| {
        if request.uri() == "/slow" {
            _ = released.recv();
        }
        reply_with_path(request)
    });
    let mut client = server.send(format_get("/fast") + &format_get("/slow"));
    assert_eq!(client.read_reply().body, "/fast");
    drop(release);
    assert_eq!(client.read_reply().body, "/slow");
}

#[test]
fn request_split_at_any_byte_survives_the_release_of_buffers() {
    let server = TestServer::start(reply_with_path);
    let second = format_get("/second");
    for index in 0..second.len() {
        let mut client = server.send(format_get("/first") + &second[..index]);
        assert_eq!(client.read_reply().body, "/first");
        client.send(&second[index..]);
        assert_eq!(client.read_reply().body, "/second");
    }
}

#[test]
fn large_response_to_a_first_request_is_flushed_before_buffers_are_released() {
    let server = TestServer::start(|_| reply_with("x".repeat(16 << 20)));
    let mut client = server.connect();
    for _ in 0..2 {
        assert_eq!(client.get("/").body.len(), 16 << 20);
    }
}

#[test]
fn half_closed_client_gets_its_responses() {
    let server = TestServer::start(|request| {
        _ = get_context(&request).done().recv();
        count_body(request)
    });
    let mut client = server.send(format_get("/") + &format_post("content-length: 3") + "abc");
    client.stream().shutdown(Shutdown::Write).unwrap();
    assert_eq!([client.read_reply().body, client.read_reply().body], ["Ok(0)", "Ok(3)"]);
    client.assert_closed();
}

#[test]
fn continue_is_sent_only_when_the_handler_reads() {
    let head = format_post("content-length: 3\r\nexpect: 100-continue");
    let mut client = TestServer::start(count_body).send(&head);
    assert_eq!(client.read_head().status, 100);
    client.send("abc");
    assert_eq!(client.read_reply().body, "Ok(3)");

    let mut client = TestServer::start(|_| Response::builder().status(403).body(Body::empty()).unwrap()).send(&head);
    assert_eq!(client.read_reply().status, 403);
    client.assert_closed();
}

#[test]
fn continue_precedes_a_response_that_streams_the_request_body() {
    for wrap_body in [std::convert::identity, Body::from_reader] {
        let server = TestServer::start(move |request| {
            Response::builder().header("content-length", 3).body(wrap_body(request.into_body())).unwrap()
        });
        let mut client = server.connect();
        // A client need not wait.
        for (early_part, late_part) in [("", "abc"), ("abc", ""), ("a", "bc")] {
            client.send(format_post("expect: 100-continue\r\ncontent-length: 3") + early_part);
            assert_eq!(client.read_head().status, 100);
            client.send(late_part);
            assert_eq!(client.read_reply().body, "abc");
        }
        client.send(format_post("expect: other\r\ncontent-length: 3") + "abc");
        assert_eq!(client.read_reply().body, "abc");
    }
}

#[test]
fn head_request_gets_the_length_and_starts_no_producer() {
    let (started, starts) = chan::unbounded::<()>();
    let server = TestServer::start(move |request| {
        let started = started.clone();
        let stream = Body::from_writer(move |_| started.send(()).map_err(io::Error::other));
        if request.uri() == "/stream" { reply_with(stream) } else { reply_with("hello") }
    });
    let mut client = server.send("HEAD / HTTP/1.1\r\n\r\nHEAD /stream HTTP/1.1\r\n\r\n");
    assert!(client.read_head().head.contains("content-length: 5"));
    assert_eq!(client.read_head().status, 200);
    assert_eq!(client.get("/").body, "hello");
    if let Some(output) = run_curl(&["--http2-prior-knowledge", "--head", &server.format_url("/")]) {
        assert!(get_stdout(output).contains("content-length: 5"));
    }
    drop(client);
    server.stop().unwrap();
    assert!(starts.is_empty());
}

#[test]
fn short_unread_body_keeps_the_connection() {
    let server = TestServer::start(reply_with_path);
    let mut client = server.send(format_post("content-length: 100000"));
    assert_eq!(client.read_reply().status, 200);
    client.send([b'x'; 100_000]);
    assert_eq!(client.get("/next").body, "/next");
}

#[test]
fn long_unread_body_closes_the_connection_without_losing_the_response() {
    let server = TestServer::start(reply_with_path);
    let mut client = server.send(format_post("content-length: 8000000"));
    client.send(vec![b'x'; 8_000_000]);
    assert!(client.read_reply().head.contains("connection: close"));
    client.assert_closed();
}

#[test]
fn body_can_be_read_after_the_response() {
    let (bodies, received) = chan::unbounded();
    let server = TestServer::start(move |request| {
        bodies.send(request.into_body()).unwrap();
        reply_with("accepted")
    });
    let mut client = server.send(format_post("content-length: 4") + "ab");
    assert_eq!(client.read_reply().body, "accepted");
    let (mut body, mut bytes) = (received.recv().unwrap(), [0; 2]);
    body.read_exact(&mut bytes).unwrap();
    client.send("cd");
    assert_eq!(io::read_to_string(body).unwrap(), "cd");
    assert_eq!(client.get("/").body, "accepted");
}

#[test]
fn handler_gets_the_peer_address() {
    let server = TestServer::start(|request| reply_with(request.extensions().get::<SocketAddr>().unwrap().to_string()));
    let mut client = server.connect();
    assert_eq!(client.get("/").body, client.stream().local_addr().unwrap().to_string());
}

#[test]
fn handler_panic_gives_500_and_the_connection_goes_on() {
    let server = TestServer::start(|request: Request<Body>| {
        assert_eq!(request.uri(), "/ok", "an expected panic");
        reply_with("ok")
    });
    let mut client = server.send(format_post("content-length: 1") + "x");
    assert_eq!([client.read_reply().status, client.get("/").status, client.get("/ok").status], [500, 500, 200]);
    let Some(output) = run_curl(&["--http2-prior-knowledge", "-w", "%{http_code}", &server.format_url("/")]) else {
        return;
    };
    assert_eq!(get_stdout(output), "500");
}

#[test]
fn wrk_gets_no_errors() {
    let server = TestServer::start(|request| {
        runtime::time::sleep(Duration::from_millis(1));
        reply_with_path(request)
    });
    let Some(output) = run_tool("wrk", &["-t1", "-c100", "-d1s", "--timeout", "20s", &server.format_url("/")]) else {
        return;
    };
    let report = get_stdout(output);
    let request_count = report.lines().find_map(|line| line.trim().split_once(" requests in")).unwrap().0;
    assert!(request_count != "0" && !report.contains("Socket errors") && !report.contains("Non-2xx"), "{report}");
    server.stop().unwrap();
}
