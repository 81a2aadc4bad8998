//! A whole service on unmodified blocking crates: axum's routes, Redis through an r2d2 pool, a call to another service under
//! the request's deadline, `tracing`, metrics, and a graceful shutdown on `SIGTERM`.
//!
//! ```text
//! cd examples/http
//! redis-server --bind 127.0.0.1 &
//! cargo run --release --bin http_server 127.0.0.1:8081 &    # the backend
//! cargo run --release --bin service
//! curl http://127.0.0.1:8080/items/7 http://127.0.0.1:8080/metrics
//! ```
//!
//! Its settings are the environment variables that `main` reads.

mod metrics;

use axum::extract::{Extension, Path, State};
use axum::{Router, routing::get};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use redis::Commands;
use runtime::context::Context;
use runtime::http::{Server, StatusCode};
use runtime::net::TcpListener;
use runtime::signal::{self, SIGINT, SIGTERM};
use runtime::sync::{Mutex, Semaphore};
use std::collections::VecDeque;
use std::error::Error;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fmt::Display, str::FromStr};
use tracing_subscriber::util::SubscriberInitExt;

// r2d2, redis and ureq now park their task where they would block its thread.
runtime::park_blocking_calls!();

const REDIS_POOL_SIZE: u32 = 32;
const AGENT_IDLE_TIMEOUT: Duration = Duration::from_secs(15);

struct Service {
    redis: r2d2::Pool<redis::Client>,
    /// One for each connection. r2d2's own queue lets a new request overtake waiting ones, and a context cannot end it.
    redis_permits: Semaphore,
    backend_url: String,
    /// Each has one connection, since ureq scans all of an agent's connections for each call. The oldest is at the front.
    idle_agents: Mutex<VecDeque<(ureq::Agent, Instant)>>,
    request_timeout: Duration,
    /// By status code.
    durations: Family<[(&'static str, u16); 1], Histogram>,
}

#[runtime::main]
fn main() -> Result<(), Box<dyn Error>> {
    let address: String = read_setting("ADDRESS", "127.0.0.1:8080")?;
    let redis_url: String = read_setting("REDIS_URL", "redis://127.0.0.1")?;
    let backend_url: String = read_setting("BACKEND_URL", "http://127.0.0.1:8081")?;
    let request_timeout = Duration::from_millis(read_setting::<u32>("REQUEST_TIMEOUT_MS", "5000")?.into());
    let log_level: tracing::Level = read_setting("LOG_LEVEL", "info")?;

    let subscriber = tracing_subscriber::fmt().with_max_level(log_level).with_writer(std::io::stderr).finish();
    runtime::compat::ManySpans(subscriber).init();
    // A request takes two descriptors, and the soft limit is often 1,024.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;

    let redis_client = redis::Client::open(redis_url).map_err(|error| format!("REDIS_URL is invalid: {error}"))?;
    let service = Service {
        // It connects in the background, so the service starts while Redis is down.
        redis: r2d2::Pool::builder().max_size(REDIS_POOL_SIZE).test_on_check_out(false).build_unchecked(redis_client),
        redis_permits: Semaphore::new(REDIS_POOL_SIZE as usize),
        backend_url: backend_url.trim_end_matches('/').to_owned(),
        idle_agents: Mutex::default(),
        request_timeout,
        durations: Family::new_with_constructor(|| Histogram::new(exponential_buckets(0.001, 2.0, 14))),
    };
    let mut registry = metrics::create_registry();
    registry.register("item_request_seconds", "Time to answer a request for an item", service.durations.clone());
    let router = Router::new()
        .route("/items/{id}", get(get_item).with_state(Arc::new(service)))
        .route("/metrics", get(metrics::scrape).with_state(Arc::new(registry)))
        .route("/health", get(async || "ok\n"));

    let shutdown = cancel_on_signal()?;
    let listener = TcpListener::bind(&address).map_err(|error| format!("cannot listen on {address}: {error}"))?;
    println!("listening on {}", listener.local_addr()?);
    Server::new(listener).shutdown_on(&shutdown).on_error(|error| tracing::error!(%error)).serve_service(router)?;
    tracing::info!("stopped");
    Ok(())
}

/// axum wants an `async fn`, but the body may block. The server cancels `request` if the client disconnects.
async fn get_item(
    State(service): State<Arc<Service>>,
    Extension(request): Extension<Context>,
    Path(id): Path<u64>,
) -> (StatusCode, String) {
    let _span = tracing::info_span!("get_item", id).entered();
    let (start, ctx) = (Instant::now(), request.with_timeout(service.request_timeout));
    let (status, body) = match service.describe_item(id, &ctx) {
        Ok(description) => (StatusCode::OK, description),
        Err(error) => {
            tracing::warn!(%error, context = ?ctx.err(), "failed");
            let status = if ctx.err().is_some() { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::BAD_GATEWAY };
            (status, format!("{status}\n"))
        }
    };
    tracing::debug!(%status, "answered");
    service.durations.get_or_create(&[("status", status.as_u16())]).observe(start.elapsed().as_secs_f64());
    (status, body)
}

impl Service {
    fn describe_item(&self, id: u64, ctx: &Context) -> Result<String, Box<dyn Error>> {
        let view_count = self.count_view(id, ctx)?;
        let idle_agent = self.idle_agents.lock().pop_back();
        let agent = idle_agent.map_or_else(create_agent, |(agent, _)| agent);
        let url = format!("{}/items/{id}", self.backend_url);
        let description = ctx.cancel_io(|| agent.get(url).call()?.body_mut().read_to_string())?;
        let mut idle_agents = self.idle_agents.lock();
        idle_agents.push_back((agent, Instant::now()));
        idle_agents.pop_front_if(|(_, idle_since)| idle_since.elapsed() > AGENT_IDLE_TIMEOUT);
        Ok(format!("item {id}, view {view_count}: {description}"))
    }

    fn count_view(&self, id: u64, ctx: &Context) -> Result<u64, Box<dyn Error>> {
        let _permit = self.redis_permits.acquire_context(ctx)?;
        // The pool may still be connecting. That wait is not I/O, so it takes the deadline as a timeout.
        let timeout = ctx.deadline().map_or(self.request_timeout, |deadline| deadline - Instant::now());
        let mut connection = self.redis.get_timeout(timeout)?;
        // A connection whose command was cancelled skips that reply, so it may return to the pool.
        Ok(ctx.cancel_io(|| connection.incr(format!("views:{id}"), 1))?)
    }
}

/// It has no timeouts: `cancel_io` ends a call, and with one ureq would start a thread for each name lookup.
fn create_agent() -> ureq::Agent {
    ureq::Agent::config_builder()
        .proxy(None)
        // Each is 128 KiB by default. A response's head must fit the first, and a line of the request the second.
        .input_buffer_size(4096)
        .output_buffer_size(1024)
        .build()
        .into()
}

/// Returns a context that the first `SIGTERM` or `SIGINT` cancels. A second one ends the process.
fn cancel_on_signal() -> std::io::Result<Context> {
    let (signals, shutdown) = (signal::notify(&[SIGTERM, SIGINT])?, Context::background().with_cancel());
    let ctx = shutdown.clone();
    runtime::go(move || {
        let signal = signals.recv().expect("the subscription is open");
        drop(signals);
        tracing::info!(signal, "finishing the requests in flight");
        ctx.cancel();
    });
    Ok(shutdown)
}

fn read_setting<T: FromStr<Err: Display>>(name: &str, default: &str) -> Result<T, String> {
    let value = env::var_os(name).map_or(default.to_owned(), |value| value.to_string_lossy().into_owned());
    value.trim().parse().map_err(|error| format!("{name} is '{value}': {error}"))
}
