//! The runtime's metrics for Prometheus.

use axum::extract::State;
use axum::response::IntoResponse;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use runtime::http::header::CONTENT_TYPE;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// A registry with the runtime's metrics, in which to register your own.
pub fn create_registry() -> Registry {
    let mut registry = Registry::default();
    registry.sub_registry_with_prefix("runtime").register_collector(Box::new(RuntimeCollector));
    registry
}

/// The handler for `/metrics`.
pub async fn scrape(State(registry): State<Arc<Registry>>) -> impl IntoResponse {
    let mut body = String::new();
    text::encode(&mut body, &registry).expect("a `String` accepts every write");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
}

/// Reads the runtime's metrics on each scrape.
#[derive(Debug)]
struct RuntimeCollector;

impl Collector for RuntimeCollector {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        let now = runtime::metrics();
        for (name, help, value) in [
            ("threads", "Worker threads", now.threads),
            ("procs", "Ps", now.procs),
            ("idle_procs", "Ps that no thread holds", now.idle_procs),
            ("enabled_procs", "Ps that may run tasks", now.enabled_procs),
            ("global_queue", "Tasks in the global run queue", now.global_queue),
            ("local_queues", "Tasks in the run queues of all Ps", now.local_queues.iter().sum()),
            ("stack_bytes", "Address space of all stacks", now.stack_bytes),
            ("fallbacks", "Active fallbacks", now.fallbacks.len()),
        ] {
            out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&(value as i64))?;
        }
        for (name, help, value) in [
            ("spawned", "Tasks spawned", now.spawned as f64),
            ("steals", "Tasks that a P took from another", now.steals as f64),
            ("handoffs", "Ps taken from a blocked thread", now.handoffs as f64),
            ("preemptions", "Times that a task was preempted", now.preemptions as f64),
            ("throttled_seconds", "Time that the cgroup was throttled", now.throttled_nanos as f64 / 1e9),
            ("paused_seconds", "Time that pacing paused the last P", now.paused_nanos as f64 / 1e9),
        ] {
            let mut counter = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            counter.encode_counter::<NoLabelSet, _, f64>(&value, None)?;
        }

        let mut tasks = out.encode_descriptor("tasks", "Tasks alive", None, MetricType::Gauge)?;
        for (state, count) in
            [("running", now.running), ("runnable", now.runnable), ("waiting", now.waiting), ("blocked", now.blocked)]
        {
            tasks.encode_family(&[("state", state)])?.encode_gauge(&(count as i64))?;
        }

        let cpus = now.cpu_limit.quota.unwrap_or(f64::MAX).min(now.cpu_limit.affinity as f64);
        let source = if cpus < now.cpu_limit.affinity as f64 { "cgroup" } else { "affinity" };
        let mut limit = out.encode_descriptor("cpu_limit", "CPUs available to the process", None, MetricType::Gauge)?;
        limit.encode_family(&[("source", source)])?.encode_gauge(&cpus)?;

        let delay = &now.scheduling_delay;
        let seconds = |bound: Duration| if bound == Duration::MAX { f64::INFINITY } else { bound.as_secs_f64() };
        let buckets: Vec<(f64, u64)> = delay.buckets().map(|(bound, count)| (seconds(bound), count)).collect();
        out.encode_descriptor("scheduling_delay_seconds", "Sampled time in a run queue", None, MetricType::Histogram)?
            .encode_histogram::<NoLabelSet>(delay.sum().as_secs_f64(), delay.count(), &buckets, None)
    }
}
