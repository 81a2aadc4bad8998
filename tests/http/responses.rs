//! Responses whose head contradicts their body.

use crate::common::*;
use runtime::chan::{self, Receiver};
use runtime::http::{Body, Request, Response};

/// Replies `hello`, with the header fields that the query lists. The path selects the kind of body, or the status.
fn reply_with_fields(request: Request<Body>) -> Response<Body> {
    let fields = request.uri().query().into_iter().flat_map(|query| query.split('&'));
    let builder = fields
        .map(|field| field.split_once('=').unwrap())
        .fold(Response::builder(), |builder, (name, value)| builder.header(name, value));
    match &request.uri().path()[1..] {
        "memory" => builder.body(Body::from("hello")),
        "stream" => builder.body(Body::from_reader(&b"hello"[..])),
        "empty" => builder.body(Body::empty()),
        status => builder.status(status).body(Body::from("hello")),
    }
    .unwrap()
}

/// Also returns the messages of the server's errors.
fn start_server() -> (TestServer, Receiver<String>) {
    let (errors, messages) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.on_error(move |error| _ = errors.send(error.to_string())).serve(reply_with_fields)
    });
    (server, messages)
}

/// Returns the body and the status.
fn fetch_http2(server: &TestServer, path: &str) -> Option<String> {
    run_curl(&["--http2-prior-knowledge", "--write-out", "%{http_code}", &server.format_url(path)]).map(get_stdout)
}

#[test]
fn invalid_framing_gives_500_and_is_reported() {
    let (server, messages) = start_server();
    let mut client = server.connect();
    for (path, expected_message) in [
        ("/memory?content-length=3", "is 3, but its body has 5 bytes"),
        ("/memory?content-length=9", "is 9, but its body has 5 bytes"),
        ("/empty?content-length=9", "is 9, but its body has 0 bytes"),
        ("/memory?content-length=+5", "\"+5\", is not a number"),
        ("/stream?content-length=x", "\"x\", is not a number"),
        ("/stream?content-length=5&content-length=6", "both \"5\" and \"6\""),
        ("/stream?content-length=5&transfer-encoding=chunked", "`Transfer-Encoding`"),
        ("/103", "is not final"),
    ] {
        assert_eq!(client.get(path).status, 500, "{path}");
        let Some(output) = fetch_http2(&server, path) else { return };
        assert_eq!(output, "500", "{path}");
        for message in [receive(&messages), receive(&messages)] {
            assert!(message.contains(expected_message), "{path}: {message}");
        }
    }
    assert_eq!(fetch_http2(&server, "/101").unwrap(), "500");
}

#[test]
fn declared_length_need_not_match_a_body_that_is_not_sent() {
    let (server, messages) = start_server();
    let mut client = server.connect();
    for path in ["/memory", "/stream", "/empty"] {
        client.send(format!("HEAD {path}?content-length=9 HTTP/1.1\r\nhost: test\r\n\r\n"));
        assert!(client.read_head().head.contains("content-length: 9\r\n"), "{path}");
    }
    client.send(format_get("/304?content-length=9"));
    assert_eq!(client.read_head().status, 304);
    assert_eq!(client.get("/stream?content-length=5").body, "hello");
    assert!(messages.try_recv().is_err());
}

#[test]
fn stream_of_another_length_than_declared_is_reported() {
    let (server, messages) = start_server();
    let mut client = server.connect();
    assert_eq!(client.get("/stream?content-length=3").body, "hel");
    assert!(receive(&messages).contains("longer than its `Content-Length`"));
    client.send(format_get("/stream?content-length=9"));
    assert!(client.read_remainder().unwrap().ends_with("\r\n\r\nhello"));
    assert!(receive(&messages).contains("4 bytes shorter than its `Content-Length`"));
    let Some(output) = fetch_http2(&server, "/stream?content-length=3") else { return };
    assert_eq!(output, "hel200");
}
