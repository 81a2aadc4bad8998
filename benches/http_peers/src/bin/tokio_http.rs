//! The `http_server` example on hyper and tokio. With a delay, it is the services' backend.
//!
//! Usage: `tokio_http ADDRESS [DELAY_MS]`

use std::convert::Infallible;
use std::error::Error;
use std::time::Duration;

use http_body_util::Full;
use hyper::body::Bytes;
use hyper::server::conn::http1;
use hyper::{Response, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1);
    let listener = http_peers::listen(&arguments.next().ok_or("usage: tokio_http ADDRESS [DELAY_MS]")?)?;
    let delay: Option<Duration> = arguments.next().map(|text| text.parse()).transpose()?.map(Duration::from_millis);
    let service = service_fn(move |_request| async move {
        if let Some(delay) = delay {
            tokio::time::sleep(delay).await;
        }
        Ok::<_, Infallible>(Response::new(Full::new(Bytes::from_static(b"Hello, world!\n"))))
    });
    loop {
        let stream = TokioIo::new(listener.accept().await?.0);
        // The timer enables hyper's timeout for a request's head.
        tokio::spawn(http1::Builder::new().timer(TokioTimer::new()).serve_connection(stream, service));
    }
}
