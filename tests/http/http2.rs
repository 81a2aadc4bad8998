//! HTTP/2 by prior knowledge, with h2load and h2 as clients.

use crate::common::*;
use bytes::Bytes;
use h2::client::{ResponseFuture, SendRequest};
use h2::{Reason, SendStream};
use runtime::http::{Request, Response};
use runtime::sync::Barrier;
use runtime::{JoinHandle, chan};
use std::io::{self, ErrorKind};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The preface, and an empty SETTINGS frame.
pub const CONNECTION_START: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// A HEADERS frame that is a whole `GET /` on stream 1.
const GET_FRAME: &[u8] = b"\0\0\x03\x01\x05\0\0\0\x01\x82\x86\x84";

struct TokioStream(runtime::net::TcpStream);

impl AsyncRead for TokioStream {
    fn poll_read(self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        let byte_count = ready!(self.0.poll_read(cx, buffer.initialize_unfilled()))?;
        buffer.advance(byte_count);
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for TokioStream {
    fn poll_write(self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.0.poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(self.0.shutdown(std::net::Shutdown::Write))
    }
}

struct Http2Client {
    sender: SendRequest<Bytes>,
    connection: JoinHandle<Result<(), h2::Error>>,
}

#[track_caller]
fn wait_for<T: Send + 'static>(future: impl Future<Output = T> + Send + 'static) -> T {
    runtime::spawn_async(future).join_timeout(TEST_TIMEOUT).expect("timed out").unwrap()
}

impl Http2Client {
    fn connect(server: &TestServer) -> Http2Client {
        let stream = TokioStream(runtime::net::TcpStream::connect(server.address).unwrap());
        let handshake = h2::client::Builder::new().initial_connection_window_size(1 << 24).handshake(stream);
        let (sender, connection) = wait_for(handshake).unwrap();
        Http2Client { sender, connection: runtime::spawn_async(connection) }
    }

    /// A POST request's body stays open.
    fn send(&self, request: Request<()>) -> (ResponseFuture, SendStream<Bytes>) {
        let is_complete = request.method() != "POST";
        wait_for(self.sender.clone().ready()).unwrap().send_request(request, is_complete).unwrap()
    }

    fn get(&self, path: &str) -> (ResponseFuture, SendStream<Bytes>) {
        self.send(Request::get(format!("http://test{path}")).body(()).unwrap())
    }

    fn post(&self) -> (ResponseFuture, SendStream<Bytes>) {
        self.send(Request::post("http://test/").body(()).unwrap())
    }
}

fn read_response(response: ResponseFuture) -> Result<Response<String>, h2::Error> {
    wait_for(async {
        let ((head, mut body), mut text) = (response.await?.into_parts(), String::new());
        while let Some(bytes) = body.data().await.transpose()? {
            body.flow_control().release_capacity(bytes.len())?;
            text += str::from_utf8(&bytes).unwrap();
        }
        Ok(Response::from_parts(head, text))
    })
}

#[test]
fn h2load_gets_every_response() {
    let server = TestServer::start(|request| {
        runtime::time::sleep(Duration::from_millis(1));
        reply_with_path(request)
    });
    let Some(output) = run_tool("h2load", &["-n3000", "-c10", "-m50", "-T20", &server.format_url("/")]) else { return };
    let report = get_stdout(output);
    assert!(report.contains("3000 succeeded, 0 failed") && report.contains("3000 2xx"), "{report}");
    server.stop().unwrap();
}

#[test]
fn streams_of_one_connection_block_concurrently() {
    let barrier = Barrier::new(50);
    let client = Http2Client::connect(&TestServer::start(move |request| {
        barrier.wait();
        reply_with_path(request)
    }));
    let responses = Vec::from_iter((0..50).map(|index| client.get(&format!("/{index}")).0));
    for (index, response) in responses.into_iter().enumerate() {
        assert_eq!(read_response(response).unwrap().into_body(), format!("/{index}"));
    }
}

#[test]
fn preface_may_arrive_in_parts() {
    let (handler, contexts, _release) = create_gated_handler();
    let mut client = TestServer::start(handler).connect();
    for part in [CONNECTION_START, GET_FRAME].concat().chunks(9) {
        client.send(part);
        std::thread::sleep(Duration::from_millis(10));
    }
    let context = receive(&contexts);
    drop(client);
    wait_until_cancelled(&context);
}

#[test]
fn reset_cancels_only_its_own_request() {
    let (handler, contexts, release) = create_gated_handler();
    let client = Http2Client::connect(&TestServer::start(handler));
    let ((_, mut first_stream), first_context) = (client.get("/"), receive(&contexts));
    let ((second_response, _), second_context) = (client.get("/"), receive(&contexts));
    first_stream.send_reset(Reason::CANCEL);
    wait_until_cancelled(&first_context);
    assert_eq!(second_context.err(), None);
    drop(release);
    assert_eq!(read_response(second_response).unwrap().body(), "done");
}

#[test]
fn handlers_that_outlive_resets_count_against_the_stream_limit() {
    let (handler, contexts, release) = create_gated_handler();
    let client = Http2Client::connect(&TestServer::run(|server| server.max_concurrent_streams(4).serve(handler)));
    for _ in 0..4 {
        let ((_, mut stream), context) = (client.get("/"), receive(&contexts));
        stream.send_reset(Reason::CANCEL);
        wait_until_cancelled(&context);
    }
    for _ in 0..10 {
        let (_response, mut stream) = client.get("/");
        std::thread::sleep(Duration::from_millis(20));
        stream.send_reset(Reason::CANCEL);
    }
    let (response, _) = client.get("/");
    assert!(contexts.recv_timeout(SHORT_TIMEOUT).is_err(), "a fifth handler is running");
    drop(release);
    assert_eq!(read_response(response).unwrap().body(), "done");
}

#[test]
fn closed_window_resets_only_its_stream_after_the_write_timeout() {
    let (errors, received) = chan::unbounded();
    let client = Http2Client::connect(&TestServer::run(|server| {
        server.write_timeout(SHORT_TIMEOUT).serve(move |request| match request.uri().path() {
            "/endless" => reply_with(create_endless_body(errors.clone())),
            "/large" => reply_with("x".repeat(1 << 20)),
            _ => reply_with(runtime::http::Body::from_writer(|_| {
                std::thread::sleep(3 * SHORT_TIMEOUT);
                Ok(())
            })),
        })
    }));
    let stalled = [client.get("/large"), client.get("/endless")];
    assert_eq!(receive(&received), ErrorKind::BrokenPipe);
    assert!(read_response(client.get("/slow").0).is_ok());
    for (response, mut stream) in stalled {
        assert_eq!(wait_for(std::future::poll_fn(move |cx| stream.poll_reset(cx))).unwrap(), Reason::CANCEL);
        assert!(read_response(response).is_err());
    }
}

#[test]
fn input_past_a_limit_gets_its_status() {
    let client = Http2Client::connect(&TestServer::run(|server| {
        server.max_header_size(2000).max_body_size(3).body_timeout(Duration::from_secs(1)).serve(count_body)
    }));
    let get_status = |response: ResponseFuture| wait_for(response).unwrap().status().as_u16();
    let large_head = Request::get("http://test/").header("name", "x".repeat(3000)).body(()).unwrap();
    assert_eq!(get_status(client.send(large_head).0), 431);
    let (response, mut stream) = client.post();
    stream.send_data("abcd".into(), false).unwrap();
    assert_eq!(get_status(response), 413);
    let (response, _stream) = client.post();
    assert_eq!(get_status(response), 408);
}

#[test]
fn reset_during_a_request_body_is_an_error() {
    let (results, received) = chan::unbounded();
    let client = Http2Client::connect(&TestServer::start(move |request| {
        results.send(None).unwrap();
        results.send(Some(io::read_to_string(request.into_body()).is_err())).unwrap();
        reply_with(())
    }));
    for reason in [Reason::CANCEL, Reason::NO_ERROR, Reason::INTERNAL_ERROR] {
        let (_response, mut stream) = client.post();
        stream.send_data("ab".into(), false).unwrap();
        assert_eq!(receive(&received), None);
        stream.send_reset(reason);
        assert_eq!(receive(&received), Some(true), "{reason:?}");
    }
}

#[test]
fn connection_without_streams_is_closed_even_if_the_client_is_silent() {
    let read_to_end = |mut client: Client| io::copy(&mut client.0, &mut io::sink()).unwrap();
    let server = TestServer::run(|server| server.header_timeout(SHORT_TIMEOUT).serve(reply_with_path));
    read_to_end(server.send([CONNECTION_START, &GET_FRAME[..10]].concat()));
    let server = TestServer::run(|server| server.idle_timeout(SHORT_TIMEOUT).serve(reply_with_path));
    read_to_end(server.send([CONNECTION_START, GET_FRAME].concat()));
    let server = TestServer::start(reply_with_path);
    let client = server.send(CONNECTION_START);
    server.stop().unwrap();
    read_to_end(client);
}

#[test]
fn shutdown_finishes_streams_including_data_behind_a_closed_window() {
    let (handler, contexts, release) = create_gated_handler();
    let server = TestServer::start(move |request| match request.uri().path() {
        // A little more than the client's window.
        "/large" => reply_with("x".repeat(70_000)),
        _ => handler(request),
    });
    let clients = [(); 2].map(|()| Http2Client::connect(&server));
    let ((large, _), (gated, _)) = (clients[0].get("/large"), clients[1].get("/"));
    let context = receive(&contexts);
    read_response(clients[0].get("/large").0).unwrap();
    server.begin_shutdown();
    std::thread::sleep(3 * SHORT_TIMEOUT);
    assert_eq!(context.err(), None);
    drop(release);
    assert_eq!(read_response(gated).unwrap().body(), "done");
    assert_eq!(read_response(large).unwrap().body().len(), 70_000);
    server.stop().unwrap();
    for client in clients {
        wait_for(client.connection).unwrap().unwrap();
    }
}
