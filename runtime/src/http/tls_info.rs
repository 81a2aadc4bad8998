//! What a handler can learn about its TLS connection.

use rustls::ServerConnection;
use rustls::pki_types::CertificateDer;
use std::sync::Arc;

/// An extension of each request that arrives over TLS.
#[derive(Clone, Debug)]
pub struct TlsInfo(Arc<Handshake>);

#[derive(Debug)]
struct Handshake {
    server_name: Option<String>,
    peer_certificates: Vec<CertificateDer<'static>>,
}

impl TlsInfo {
    pub(super) fn new(session: &ServerConnection) -> TlsInfo {
        TlsInfo(Arc::new(Handshake {
            server_name: session.server_name().map(str::to_owned),
            peer_certificates: session.peer_certificates().unwrap_or_default().to_vec(),
        }))
    }

    /// The name that the client asked for (SNI).
    pub fn server_name(&self) -> Option<&str> {
        self.0.server_name.as_deref()
    }

    /// The client's verified chain, leaf first. It is empty unless the configuration asks for client certificates.
    pub fn peer_certificates(&self) -> &[CertificateDer<'static>] {
        &self.0.peer_certificates
    }
}
