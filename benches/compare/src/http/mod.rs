//! Measures HTTP servers, on loopback.

mod process;
mod service;
mod small_response;

use std::process::Command;

use harness::catalog::{HTTP, HTTP_IDLE, SERVICE_PREFIX};
use nix::sys::resource::{Resource, getrlimit, setrlimit};

use crate::{Result, Sample};

/// Creates the command for a load generator or a backend, which does not run on a pinned server's CPU.
pub type CreateCommand<'a> = &'a dyn Fn(&str) -> Result<Command>;

/// The programs on `PATH` that `workload` needs.
pub fn list_tools(workload: &str) -> &'static [&'static str] {
    match workload {
        HTTP => &["wrk"],
        _ if workload.starts_with(SERVICE_PREFIX) => &["h2load", "redis-server"],
        _ => &[],
    }
}

/// `n` is a duration in seconds, or for [`HTTP_IDLE`] a number of connections. `backend` is the path of `tokio_http`.
pub fn measure(
    workload: &str,
    n: usize,
    server: Command,
    backend: &str,
    create_command: CreateCommand<'_>,
) -> Result<Vec<Sample>> {
    // The children inherit it.
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    let figures = match workload.strip_prefix(SERVICE_PREFIX) {
        Some(connection_count) => service::measure_service(server, connection_count, n, backend, create_command)?,
        None if workload == HTTP_IDLE => small_response::measure_idle_memory(server, n)?,
        None => small_response::measure_load(server, create_command("wrk")?, n)?,
    };
    let create_sample =
        |(suffix, value, unit): Figure| Sample { name: format!("{workload}{suffix}"), value, unit: unit.to_owned() };
    Ok(figures.into_iter().map(create_sample).collect())
}

/// The suffix of a sample's name, its value and its unit.
type Figure = (&'static str, f64, &'static str);
