//! Serves the runtime's metrics to Prometheus at `/metrics`, and a task dump at `/tasks`.
//!
//! ```text
//! cd examples/http
//! cargo run --bin prometheus [ADDRESS]
//! curl http://127.0.0.1:9464/metrics
//! ```

mod metrics;

use axum::{Router, routing::get};
use runtime::http::Server;
use runtime::net::TcpListener;
use std::sync::Arc;

#[runtime::main]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:9464".to_owned());
    let listener = TcpListener::bind(address.trim()).map_err(|error| format!("cannot listen on {address}: {error}"))?;
    println!("listening on {}", listener.local_addr()?);
    let router = Router::new()
        .route("/metrics", get(metrics::scrape))
        .route("/tasks", get(async || runtime::dump().to_string()))
        .with_state(Arc::new(metrics::create_registry()));
    Ok(Server::new(listener).serve_service(router)?)
}
