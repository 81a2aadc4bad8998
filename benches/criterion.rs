//! A criterion benchmark for each feature, from a task and from an external thread: `cargo bench [-- FILTER]`.

use std::time::Duration;

use criterion::{Criterion, criterion_group, criterion_main};
use harness::catalog::FEATURES;

/// The core workloads whose figure is in nanoseconds.
const CORE: [&str; 7] = ["spawn", "yield", "pingpong", "ring", "select", "mpmc", "mutex"];

fn features(criterion: &mut Criterion) {
    for name in CORE.into_iter().chain(FEATURES.map(|(name, ..)| name)) {
        // A workload times itself, which leaves its set-up out.
        let time = |count: u64| Duration::from_secs_f64(workloads::run(name, count as usize) * count as f64 / 1e9);
        let mut group = criterion.benchmark_group(name);
        group.bench_function("task", |bencher| bencher.iter_custom(|count| runtime::run(|| time(count))));
        group.bench_function("thread", |bencher| bencher.iter_custom(time));
        group.finish();
    }
}

fn brief() -> Criterion {
    Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
}

criterion_group!(name = benches; config = brief(); targets = features);
criterion_main!(benches);
