//! TLS, with curl and rustls as clients.

use crate::common::*;
use crate::upgrades::{check_websocket_echo, echo_websocket};
use runtime::http::{Body, Request, Response, TlsInfo};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, StreamOwned};
use std::io::{self, Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

/// A self-signed certificate for `localhost`, and its key.
const IDENTITY_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../net/localhost.pem");

fn create_server_config() -> ServerConfig {
    let chain = vec![CertificateDer::from_pem_file(IDENTITY_PATH).unwrap()];
    let key = PrivateKeyDer::from_pem_file(IDENTITY_PATH).unwrap();
    ServerConfig::builder_with_provider(create_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(chain, key)
        .unwrap()
}

fn start_server(handler: fn(Request<Body>) -> Response<Body>) -> TestServer {
    TestServer::run(move |server| server.tls(create_server_config()).serve(handler))
}

fn connect(server: &TestServer) -> StreamOwned<ClientConnection, TcpStream> {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(IDENTITY_PATH).unwrap()).unwrap();
    let config = ClientConfig::builder_with_provider(create_provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(roots)
        .with_no_client_auth();
    let session = ClientConnection::new(Arc::new(config), "localhost".try_into().unwrap()).unwrap();
    StreamOwned::new(session, server.connect().0.into_inner())
}

fn run_curl_with_tls(server: &TestServer, options: &[&str]) -> Option<String> {
    let port = server.address.port();
    let (mapping, url) = (format!("localhost:{port}:127.0.0.1"), format!("https://localhost:{port}/a"));
    run_curl(&[options, &["--cacert", IDENTITY_PATH, "--resolve", &mapping, &url]].concat()).map(get_stdout)
}

#[test]
fn alpn_selects_the_version_and_the_handler_gets_the_server_name() {
    let server = start_server(|request| {
        let info = request.extensions().get::<TlsInfo>().unwrap();
        reply_with(format!(
            "{:?} {} {}",
            request.version(),
            info.server_name().unwrap(),
            info.peer_certificates().len()
        ))
    });
    for (options, version) in [
        (&["--http2"][..], "HTTP/2.0"),
        (&["--http2", "--tls-max", "1.2"], "HTTP/2.0"),
        (&["--http1.1"], "HTTP/1.1"),
        (&["--http1.0"], "HTTP/1.0"),
        (&["--no-alpn"], "HTTP/1.1"),
    ] {
        let Some(text) = run_curl_with_tls(&server, options) else { return };
        assert_eq!(text, format!("{version} localhost 0"));
    }
    server.stop().unwrap();
}

#[test]
fn large_bodies_pass_in_both_directions() {
    let server = start_server(|request| reply_with(io::read_to_string(request.into_body()).unwrap()));
    let (file, text) =
        (tempfile::NamedTempFile::new().unwrap(), String::from_iter((0..900_000).map(|n| n.to_string())));
    std::fs::write(&file, &text).unwrap();
    for version in ["--http1.1", "--http2"] {
        let Some(echoed) = run_curl_with_tls(&server, &[version, "-T", file.path().to_str().unwrap()]) else { return };
        assert!(echoed == text, "{version}");
    }
}

#[test]
fn idle_connection_ends_with_close_notify() {
    let server =
        TestServer::run(|server| server.tls(create_server_config()).idle_timeout(SHORT_TIMEOUT).serve(reply_with_path));
    let mut stream = connect(&server);
    stream.write_all((format_get("/a") + &format_get("/b")).as_bytes()).unwrap();
    assert!(io::read_to_string(stream).unwrap().ends_with("/b"));
}

#[test]
fn websocket_works_inside_tls() {
    check_websocket_echo(connect(&start_server(echo_websocket)));
}

#[test]
fn cancelled_writes_report_every_byte_that_tls_has_taken() {
    let (counts, received) = runtime::chan::unbounded();
    let server = TestServer::run(|server| {
        server.tls(create_server_config()).serve(move |mut request| {
            let counts = counts.clone();
            let session = move |mut stream: runtime::http::Upgraded| {
                let context = runtime::context::Context::background().with_timeout(SHORT_TIMEOUT);
                let write = || stream.write(&[b'x'; 10_000]).ok();
                counts.send(context.cancel_io(|| std::iter::from_fn(write).sum::<usize>())).unwrap();
                stream.flush().unwrap();
            };
            runtime::http::on_upgrade(&mut request, session).unwrap();
            Response::builder().status(101).body(Body::empty()).unwrap()
        })
    });
    let mut stream = connect(&server);
    stream.write_all(b"GET / HTTP/1.1\r\nconnection: upgrade\r\nupgrade: test\r\n\r\n").unwrap();
    let (written_count, text) = (receive(&received), io::read_to_string(stream).unwrap());
    assert_eq!(text.split_once("\r\n\r\n").unwrap().1.len(), written_count);
}

#[test]
fn stalled_handshake_is_closed_after_the_header_timeout() {
    let server = TestServer::run(|server| {
        server.tls(create_server_config()).header_timeout(SHORT_TIMEOUT).serve(reply_with_path)
    });
    server.connect().assert_closed();
    server.send(b"\x16\x03\x01\x02\x00\x01").assert_closed();
}

#[test]
fn plain_request_gets_an_alert_and_a_stalled_handshake_does_not_delay_shutdown() {
    let server = start_server(reply_with_path);
    let (mut stalled, mut record_type) = (server.send(b"\x16\x03"), [0]);
    server.send(format_get("/")).0.read_exact(&mut record_type).unwrap();
    assert_eq!(record_type, [u8::from(rustls::ContentType::Alert)]);
    server.stop().unwrap();
    stalled.assert_closed();
}

#[expect(deprecated, reason = "ring has no post-quantum key exchange, but builds quickly")]
fn create_provider() -> Arc<rustls::crypto::CryptoProvider> {
    rustls::crypto::ring::default_provider().into()
}
