//! Connections that switch protocols.

use crate::common::*;
use runtime::chan;
use runtime::http::{self, Body, Request, Response, Upgraded};
use std::io::{self, ErrorKind, Read, Write};
use tungstenite::protocol::Role;
use tungstenite::{Message, WebSocket};

const UPGRADE_REQUEST: &str = "GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: test\r\n\r\n";

/// The recipe of `docs/http.md`.
pub fn echo_websocket<B>(mut request: Request<B>) -> Response<Body> {
    let response = tungstenite::handshake::server::create_response_with_body(&request, Body::empty).unwrap();
    http::on_upgrade(&mut request, |stream| {
        let mut socket = WebSocket::from_raw_socket(stream, Role::Server, None);
        while let Ok(message) = socket.read() {
            if message.is_text() && socket.send(message).is_err() {
                break;
            }
        }
    })
    .unwrap();
    response
}

pub fn check_websocket_echo(stream: impl Read + Write + std::fmt::Debug) {
    let (mut socket, _) = tungstenite::client("ws://localhost/ws", stream).unwrap();
    for text in ["hello".to_owned(), "x".repeat(1 << 20)] {
        socket.send(Message::text(&text)).unwrap();
        assert!(socket.read().unwrap() == Message::text(text));
    }
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    assert_eq!(socket.get_mut().read(&mut [0]).unwrap(), 0);
}

fn accept_upgrade(mut request: Request<Body>, session: impl FnOnce(Upgraded) + Send + 'static) -> Response<Body> {
    http::on_upgrade(&mut request, session).unwrap();
    let status = if request.method() == "CONNECT" { 200 } else { 101 };
    Response::builder().status(status).body(Body::empty()).unwrap()
}

#[test]
fn tungstenite_works_on_an_upgraded_connection() {
    let server = TestServer::start(echo_websocket);
    check_websocket_echo(server.connect().stream());
    server.stop().unwrap();
}

#[test]
fn bytes_sent_with_the_request_reach_the_session() {
    let server =
        TestServer::start(|request| accept_upgrade(request, |stream| _ = io::copy(&mut &stream, &mut &stream)));
    for (request, status) in [(UPGRADE_REQUEST, 101), ("CONNECT test:80 HTTP/1.1\r\n\r\n", 200)] {
        let mut client = server.send(format!("{request}early\n"));
        assert_eq!(client.read_head().status, status);
        assert_eq!(client.read_through("\n"), "early\n");
    }
}

#[test]
fn session_outlasts_the_timeouts_and_its_context_follows_the_client() {
    let (contexts, received) = chan::unbounded();
    let server = TestServer::run(|server| {
        server.idle_timeout(SHORT_TIMEOUT).body_timeout(SHORT_TIMEOUT).serve(move |request| {
            let context = get_context(&request);
            contexts.send(context.clone()).unwrap();
            accept_upgrade(request, move |mut stream| {
                std::thread::sleep(2 * SHORT_TIMEOUT);
                stream.write_all(b"late\n").unwrap();
                _ = context.done().recv();
            })
        })
    });
    let (mut client, context) = (server.send(UPGRADE_REQUEST), receive(&received));
    client.read_through("late\n");
    assert_eq!(context.err(), None);
    drop(client);
    wait_until_cancelled(&context);
    server.stop().unwrap();
}

#[test]
fn one_task_writes_while_another_waits_to_read() {
    let server = TestServer::start(|request| {
        accept_upgrade(request, |stream| {
            runtime::scope(|scope| {
                let reader = scope.spawn(|| io::copy(&mut (&stream).take(1), &mut io::sink()).unwrap());
                (&stream).write_all(&[vec![b'x'; 8 << 20], vec![b'\n']].concat()).unwrap();
                writeln!(&stream, "{}", reader.join().unwrap()).unwrap();
            });
        })
    });
    let mut client = server.send(UPGRADE_REQUEST);
    client.read_through("x\n");
    client.send("!");
    assert_eq!(client.read_remainder().unwrap(), "1\n");
}

#[test]
fn read_timeout_and_shutdown_end_a_read_and_leave_writes_working() {
    let server = TestServer::start(|request| {
        accept_upgrade(request, |mut stream| {
            for timeout in [Some(SHORT_TIMEOUT), None] {
                stream.set_read_timeout(timeout);
                let kind = stream.read(&mut [0]).unwrap_err().kind();
                writeln!(stream, "{kind:?}").unwrap();
            }
        })
    });
    let mut client = server.send(UPGRADE_REQUEST);
    client.read_through("TimedOut\n");
    server.stop().unwrap();
    assert_eq!(client.read_remainder().unwrap(), "ConnectionAborted\n");
}

#[test]
fn session_panic_closes_only_its_connection() {
    let server = TestServer::start(|request| accept_upgrade(request, |_stream| panic!("an expected panic")));
    for _ in 0..2 {
        let mut client = server.send(UPGRADE_REQUEST);
        assert_eq!(client.read_head().status, 101);
        client.assert_closed();
    }
    server.stop().unwrap();
}

#[test]
fn declined_upgrade_drops_the_session_and_keeps_the_connection() {
    let server = TestServer::start(|mut request| {
        let result = http::on_upgrade(&mut request, |mut stream| _ = stream.write(b"unexpected"));
        reply_with(format!("{:?}", result.map_err(|error| error.kind())))
    });
    let mut client = server.send(UPGRADE_REQUEST);
    assert_eq!(client.read_reply().body, "Ok(())");
    assert_eq!(client.get("/").body, format!("Err({:?})", ErrorKind::InvalidInput));
}
