//! An HTTP/1.1 and HTTP/2 server whose handlers may block, like Go's `net/http`. It needs the feature `http`.
//!
//! ```no_run
//! use runtime::http::{Body, Request, Response, Server};
//!
//! let listener = runtime::net::TcpListener::bind("127.0.0.1:8080")?;
//! Server::new(listener).serve(|request: Request<Body>| {
//!     runtime::time::sleep(std::time::Duration::from_millis(100));
//!     Response::new(Body::from(format!("Hello from {}\n", request.uri().path())))
//! })?;
//! # Ok::<(), std::io::Error>(())
//! ```
//!
//! The protocols are hyper's, with no tokio runtime. [`Server::serve_service`] takes a tower service, such as an
//! `axum::Router`. [`Server`] has the timeouts and limits, [`Body`] streams, and [`on_upgrade`] takes over a connection.
//! The repository's `docs/http.md` is the manual.
//!
//! # Request extensions
//!
//! | `request.extensions().get::<T>()` | Meaning |
//! |---|---|
//! | [`Context`](crate::context::Context) | Cancelled when the client disconnects, and once the response has ended. A graceful shutdown does not cancel it. |
//! | [`SocketAddr`](std::net::SocketAddr) | The peer's address. |
//! | `TlsInfo` | With the feature `tls`, on a TLS connection: the server name and the client's certificates. |

// Each module uses only those above it.
mod limits;
mod timer;
#[cfg(feature = "tls")]
mod tls_info;

mod blocking;

mod pipe;

mod admission;
mod body;

mod handler;
mod request_body;
mod response_check;
mod server_state;

mod connection;

mod socket;

#[cfg(feature = "tls")]
mod tls;

mod transport;

mod exchange;

mod http1;
mod http2;

mod session;

mod server;
mod upgrade;

pub use body::Body;
pub use bytes::Bytes;
pub use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header};
pub use pipe::BodyWriter;
#[cfg(feature = "tls")]
pub use rustls;
pub use server::Server;
#[cfg(feature = "tls")]
pub use tls_info::TlsInfo;
pub use upgrade::{Upgraded, on_upgrade};
