//! The `/items` route of the `service` example on tokio: axum, one multiplexed Redis connection and hyper's client. It reads
//! the same environment variables.

use std::env;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing::get};
use http_body_util::{BodyExt, Empty};
use hyper::body::Bytes;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use redis::{AsyncCommands, AsyncConnectionConfig, aio::MultiplexedConnection};
use tracing::Instrument;

struct Service {
    redis: MultiplexedConnection,
    backend_url: String,
    client: Client<HttpConnector, Empty<Bytes>>,
    request_timeout: Duration,
    durations: Family<[(&'static str, u16); 1], Histogram>,
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    tracing_subscriber::fmt()
        .with_max_level(env::var("LOG_LEVEL")?.parse::<tracing::Level>()?)
        .with_writer(std::io::stderr)
        .init();
    let config = AsyncConnectionConfig::new().set_response_timeout(None);
    let service = Service {
        redis: redis::Client::open(env::var("REDIS_URL")?)?
            .get_multiplexed_async_connection_with_config(&config)
            .await?,
        backend_url: env::var("BACKEND_URL")?,
        client: Client::builder(TokioExecutor::new()).build_http(),
        request_timeout: Duration::from_millis(env::var("REQUEST_TIMEOUT_MS")?.parse()?),
        durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 14))),
    };
    let router = Router::new().route("/items/{id}", get(get_item)).with_state(Arc::new(service));
    Ok(axum::serve(http_peers::listen(&env::var("ADDRESS")?)?, router).await?)
}

async fn get_item(State(service): State<Arc<Service>>, Path(id): Path<u64>) -> (StatusCode, String) {
    let start = Instant::now();
    let description = service.describe_item(id).instrument(tracing::info_span!("get_item", id));
    let (status, body) = match tokio::time::timeout(service.request_timeout, description).await {
        Ok(Ok(description)) => (StatusCode::OK, description),
        Ok(Err(error)) => (StatusCode::BAD_GATEWAY, error.to_string()),
        Err(error) => (StatusCode::GATEWAY_TIMEOUT, error.to_string()),
    };
    tracing::debug!(%status, "answered");
    service.durations.get_or_create(&[("status", status.as_u16())]).observe(start.elapsed().as_secs_f64());
    (status, body)
}

impl Service {
    async fn describe_item(&self, id: u64) -> Result<String, Box<dyn Error + Send + Sync>> {
        let view_count: u64 = self.redis.clone().incr(format!("views:{id}"), 1).await?;
        let response = self.client.get(format!("{}/items/{id}", self.backend_url).parse()?).await?;
        let description = response.collect().await?.to_bytes();
        Ok(format!("item {id}, view {view_count}: {}", str::from_utf8(&description)?))
    }
}
