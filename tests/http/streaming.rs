//! Streamed bodies, and their failures.

use crate::common::*;
use runtime::chan;
use runtime::context::Context;
use runtime::http::{Body, Response};
use std::io::{self, BufRead, ErrorKind, Read, Write};
use std::pin::Pin;
use std::task::{self, Poll};

#[test]
fn each_read_of_a_reader_is_flushed() {
    let (reader, mut writer) = io::pipe().unwrap();
    let server = TestServer::start(move |_| reply_with(Body::from_reader(reader.try_clone().unwrap())));
    let mut client = server.send(format_get("/"));
    assert!(client.read_head().head.contains("transfer-encoding: chunked"));
    for text in ["one", "two"] {
        writer.write_all(text.as_bytes()).unwrap();
        assert_eq!(client.read_through(&format!("{text}\r\n")), format!("3\r\n{text}\r\n"));
    }
    drop(writer);
    assert_eq!(client.read_through("\r\n\r\n"), "0\r\n\r\n");
}

#[test]
fn request_and_response_stream_at_the_same_time() {
    let server = TestServer::start(|request| {
        reply_with(Body::from_writer(|writer| {
            request.into_body().lines().try_for_each(|line| write!(writer, "<{}>", line?))
        }))
    });
    let mut client = server.send(format_post("transfer-encoding: chunked"));
    assert_eq!(client.read_head().status, 200);
    for text in ["a", "b"] {
        client.send(format!("2\r\n{text}\n\r\n"));
        assert_eq!(client.read_through(">\r\n"), format!("3\r\n<{text}>\r\n"));
    }
    client.send("0\r\n\r\n");
    assert_eq!(client.read_through("\r\n\r\n"), "0\r\n\r\n");
}

#[test]
fn large_body_is_echoed_intact() {
    let server = TestServer::start(|request| Response::new(request.into_body()));
    let (file, text) =
        (tempfile::NamedTempFile::new().unwrap(), String::from_iter((0..500_000).map(|n| n.to_string())));
    std::fs::write(&file, &text).unwrap();
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        let arguments = [version, "-H", "expect:", "-T", file.path().to_str().unwrap(), &server.format_url("/echo")];
        let Some(output) = run_curl(&arguments) else { return };
        assert!(get_stdout(output) == text, "{version}");
    }
}

struct FailingReader(fn() -> io::Error);

impl Read for FailingReader {
    fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
        Err(self.0())
    }
}

struct PanickingBody;

impl http_body::Body for PanickingBody {
    type Data = &'static [u8];
    type Error = io::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        _: &mut task::Context<'_>,
    ) -> Poll<Option<io::Result<http_body::Frame<Self::Data>>>> {
        panic!("an expected panic")
    }
}

#[test]
fn body_error_or_panic_aborts_the_response_and_is_reported() {
    let (errors, received) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.on_error(move |error| errors.send(error.to_string()).unwrap()).serve(|request| {
            let fail_after_start = |fail| Body::from_reader(b"start".chain(FailingReader(fail)));
            reply_with(match request.uri().path() {
                "/error" => fail_after_start(|| io::Error::other("the disk failed")),
                "/panic" => fail_after_start(|| panic!("an expected panic")),
                _ => Body::new(PanickingBody),
            })
        })
    });
    for (path, expected) in [("/error", "the disk failed"), ("/panic", "panicked"), ("/poll", "panicked")] {
        let text = server.send(format_get(path)).read_remainder().unwrap();
        assert!(text.starts_with("HTTP/1.1 200") && !text.ends_with("\r\n0\r\n\r\n"), "{text:?}");
        assert!(receive(&received).ends_with(expected));
        for version in ["--http1.0", "--http1.1", "--http2-prior-knowledge"] {
            let Some(output) = run_curl(&[version, &server.format_url(path)]) else { return };
            // A partial transfer, a reset connection and a reset stream.
            assert!(matches!(output.status.code(), Some(18 | 56 | 92)), "{version} {path}: {output:?}");
            assert!(receive(&received).ends_with(expected));
        }
    }
    server.stop().unwrap();
}

#[test]
fn body_shorter_than_its_declared_length_aborts_the_response() {
    let server = TestServer::start(|_| {
        Response::builder().header("content-length", 10).body(Body::from_reader(&b"short"[..])).unwrap()
    });
    for version in ["--http1.1", "--http2-prior-knowledge"] {
        let Some(output) = run_curl(&[version, &server.format_url("/")]) else { return };
        assert!(matches!(output.status.code(), Some(18 | 92)), "{version}: {output:?}");
    }
}

#[test]
fn interrupted_error_of_a_producer_is_not_retried() {
    let body = Body::from_writer(|_| Err(ErrorKind::Interrupted.into()));
    assert_eq!(io::read_to_string(body).unwrap_err().kind(), ErrorKind::Other);
}

#[test]
fn cancel_io_ends_a_read_of_a_body_which_stays_usable() {
    let (reader, mut writer) = io::pipe().unwrap();
    let (mut body, context) = (Body::from_reader(reader), Context::background().with_timeout(SHORT_TIMEOUT));
    let error = context.cancel_io(|| body.read(&mut [0])).unwrap_err();
    assert_eq!(error.raw_os_error(), Some(nix::libc::ECANCELED));
    writer.write_all(b"late").unwrap();
    drop(writer);
    assert_eq!(io::read_to_string(body).unwrap(), "late");
}
