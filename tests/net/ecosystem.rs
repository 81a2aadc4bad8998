//! Crates written for std's blocking sockets, unmodified.

use crate::*;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, ServerConfig, ServerConnection, StreamOwned};
use std::sync::Arc;
use tungstenite::Message;

/// A self-signed certificate and its key, used only by these tests.
const IDENTITY: &[u8] = include_bytes!("localhost.pem");

fn connect_tls_pair() -> (StreamOwned<ClientConnection, TcpStream>, StreamOwned<ServerConnection, TcpStream>) {
    let (certificate, key) =
        (CertificateDer::from_pem_slice(IDENTITY).unwrap(), PrivateKeyDer::from_pem_slice(IDENTITY));
    let mut roots = RootCertStore::empty();
    roots.add(certificate.clone()).unwrap();
    #[allow(deprecated, reason = "ring builds in seconds, and the key exchange is not under test")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let client = ClientConfig::builder_with_provider(provider.clone()).with_safe_default_protocol_versions().unwrap();
    let server = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let client = client.with_root_certificates(roots).with_no_client_auth();
    let server = server.with_no_client_auth().with_single_cert(vec![certificate], key.unwrap()).unwrap();
    let (local, remote) = connect_pair();
    (
        StreamOwned::new(ClientConnection::new(client.into(), "localhost".try_into().unwrap()).unwrap(), local),
        StreamOwned::new(ServerConnection::new(server.into()).unwrap(), remote),
    )
}

#[test]
fn rustls_transfers_a_large_message_in_each_direction() {
    run_on_thread_and_task(|| {
        let ((mut client, mut server), message) = (connect_tls_pair(), generate_pattern(300_000));
        let mut request = vec![0; message.len()];
        runtime::go(move || {
            server.read_exact(&mut request).unwrap();
            server.write_all(&request).unwrap();
            server.conn.send_close_notify();
            server.flush().unwrap();
        });
        client.write_all(&message).unwrap();
        let mut reply = Vec::new();
        client.read_to_end(&mut reply).unwrap();
        assert!(reply == message);
    });
}

fn echo_over_websocket(client: impl Read + Write, server: impl Read + Write + Send + 'static) {
    let server = runtime::spawn(move || {
        let (mut socket, mut echoed) = (tungstenite::accept(server).unwrap(), 0);
        while let Ok(message) = socket.read() {
            if message.is_binary() {
                socket.send(message).unwrap();
                echoed += 1;
            }
        }
        echoed
    });
    let (mut socket, _) = tungstenite::client("ws://localhost/", client).unwrap();
    for length in [0, 1, 200, 200_000] {
        socket.send(Message::binary(generate_pattern(length))).unwrap();
        assert!(socket.read().unwrap() == Message::binary(generate_pattern(length)));
    }
    socket.close(None).unwrap();
    assert!(socket.read().unwrap().is_close());
    assert_eq!(server.join().unwrap(), 4);
}

#[test]
fn tungstenite_works_plain_and_over_rustls() {
    run_on_thread_and_task(|| {
        let (client, server) = connect_pair();
        echo_over_websocket(client, server);
        let (client, server) = connect_tls_pair();
        echo_over_websocket(client, server);
    });
}
