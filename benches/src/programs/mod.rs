//! Whole programs. Each returns a checksum of its input, which is compared with one worked out without tasks.

mod actors;
mod contention;
mod rounds;
mod services;
mod shared_memory;
mod streams;
mod trees;

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use harness::catalog::{SMALL_INPUT, SMALL_SUFFIX};
use harness::*;
use runtime::chan::{self, Receiver, Sender};

/// No timeout is meant to expire.
pub const LONG_TIMEOUT: Duration = Duration::from_secs(60);

type Checksum = fn(usize) -> usize;

/// `None` if there is no such program.
pub fn run(workload: &str, n: usize) -> Option<f64> {
    match workload.strip_suffix(SMALL_SUFFIX) {
        Some(name) => Some(ns_per_run(name, n, SMALL_INPUT)? / 1e3),
        None => Some(ns_per_run(workload, 1, n)? / 1e6),
    }
}

fn ns_per_run(name: &str, runs: usize, input: usize) -> Option<f64> {
    let (program, expected): (Checksum, Checksum) = match name {
        "pipeline" => (streams::pipeline, streams::pipeline_checksum),
        "worker_pool" => (streams::worker_pool, sum_of_jobs),
        "pubsub" => (streams::pubsub, |n| 32 * sum_range(n)),
        "sieve" => (streams::sieve, streams::sum_of_primes),
        "request_reply" => (services::request_reply, |n| sum_range(16 * split_count(n, 16))),
        "select_timeout" => (services::select_timeout, sum_eight_ranges),
        "context_tree" => (services::context_tree, sum_eight_ranges),
        "conn_churn" => (services::conn_churn, |n| 8 * split_count(n, 8)),
        "thread_bridge" => (services::thread_bridge, |n| 8 * sum_of_jobs(split_count(n, 8))),
        "merge_sort" => (shared_memory::merge_sort, shared_memory::sorted_checksum),
        "crawler" => (shared_memory::crawler, sum_of_jobs),
        "rwlock_cache" => (shared_memory::rwlock_cache, shared_memory::cache_checksum),
        "limited_group" => (shared_memory::limited_group, sum_of_jobs),
        "condvar_queue" => (shared_memory::condvar_queue, |n| 4 * sum_range(split_count(n, 4))),
        "gossip" => (actors::gossip, actors::count_messages),
        "accounts" => (actors::accounts, actors::count_messages),
        "sessions" => (actors::sessions, actors::count_messages),
        "watchdogs" => (actors::watchdogs, actors::count_messages),
        "relay" => (actors::relay, actors::count_relayed_messages),
        "heartbeats" => (actors::heartbeats, |n| 64 * sum_range(split_count(n, 64))),
        "report_tree" => (trees::report_tree, sum_range),
        "aggregation" => (trees::aggregation, trees::count_aggregated_nodes),
        "bisection" => (trees::bisection, sum_range),
        "scatter_gather" => (trees::scatter_gather, |n| 64 * split_count(n, 64)),
        "philosophers" => (contention::philosophers, contention::count_fork_uses),
        "single_flight" => (contention::single_flight, contention::sum_lookups),
        "connection_pool" => (contention::connection_pool, contention::compute_pool_checksum),
        "barrier_phases" => (rounds::barrier_phases, rounds::compute_phase_checksum),
        "grid" => (rounds::grid, rounds::compute_grid_checksum),
        "all_to_all" => (rounds::all_to_all, rounds::sum_votes),
        "document_store" => (actors::document_store, actors::sum_read_documents),
        "cancellation_storm" => (services::cancellation_storm, services::count_cancellations),
        "shared_context" => (services::shared_context, services::count_shared_context_values),
        _ => return None,
    };
    let expected = expected(input);
    let start = Instant::now();
    for _ in 0..runs {
        assert_eq!(program(black_box(input)), expected);
    }
    Some(elapsed_ns_per(start, runs))
}

/// Returns a task count from 2 to `max_task_count`, and each task's share of `n` operations.
fn split_operations(n: usize, max_task_count: usize) -> (usize, usize) {
    let task_count = (n / 4).clamp(2, max_task_count);
    (task_count, split_count(n, task_count))
}

fn create_mailboxes<T>(count: usize, capacity: usize) -> (Arc<Vec<Sender<T>>>, Vec<Receiver<T>>) {
    let (senders, receivers) = (0..count).map(|_| chan::bounded(capacity)).unzip();
    (Arc::new(senders), receivers)
}

/// About 0.4 µs of work.
fn run_job(value: usize) -> usize {
    compute_digest(value, 200)
}

fn sum_of_jobs(n: usize) -> usize {
    (0..n).map(run_job).sum()
}

fn sum_eight_ranges(n: usize) -> usize {
    8 * sum_range(split_count(n, 8))
}
