//! The runtime's gauges and counters.

use crate::cpu_limit::CpuLimit;
use crate::fallback;
use crate::pacing;
use crate::sched::{self, DELAY_BUCKETS};
use crate::sys::clock::{self, Nanos, SECOND};
use crate::sys::mutex::Mutex;
use crate::task::ALL_FIBERS;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// What [`metrics`] returns. Each number is read at its own moment, so those of a busy program are close, not exact.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Metrics {
    /// Tasks that have been spawned and have not ended: the sum of the next four.
    pub tasks: usize,
    /// Tasks that have a P.
    pub running: usize,
    /// Tasks that wait only for a P.
    pub runnable: usize,
    /// Tasks that are parked: on a channel, a lock, a timer, a descriptor, a waker or another task.
    pub waiting: usize,
    /// Tasks that sleep in the kernel, each with a thread, and whose P has been handed off.
    pub blocked: usize,
    /// Tasks spawned, in total.
    pub spawned: u64,
    /// Worker threads. The runtime has up to four more threads, which run no tasks, and one each for `RUNTIME_TRACE` and
    /// `schedtrace`.
    pub threads: usize,
    /// Worker threads that sleep until there is work.
    pub idle_threads: usize,
    /// The number of Ps, as from [`max_procs`](crate::max_procs).
    pub procs: usize,
    /// Ps that no worker owns.
    pub idle_procs: usize,
    /// Ps that may run tasks: fewer than `procs` while pacing pauses one, or while fewer run contended tasks faster.
    pub enabled_procs: usize,
    /// The length of the global run queue.
    pub global_queue: usize,
    /// The length of each P's run queue, with its run-next slot. A task that its joiner ran early leaves an entry behind
    /// for a moment.
    pub local_queues: Vec<usize>,
    /// Tasks that a P stole from another, in total.
    pub steals: u64,
    /// Ps taken from a blocked thread, in total.
    pub handoffs: u64,
    /// Times that a computing task was preempted, in total.
    pub preemptions: u64,
    /// libc calls that parked their task under [`park_blocking_calls!`](crate::park_blocking_calls), in total.
    pub parked_calls: u64,
    /// Process-wide memory barriers (`membarrier`) issued, for hand-offs, dumps and the eviction of stack guards.
    pub memory_barriers: u64,
    /// Stacks, in use or kept for reuse.
    pub stacks: usize,
    /// The address space of those stacks. Only the pages that tasks have touched take up memory.
    pub stack_bytes: usize,
    /// The CPU limit and, through `Display`, its source. At most a second old.
    pub cpu_limit: CpuLimit,
    /// For how long the kernel has throttled the cgroup that sets the quota, in total. 0 without a quota.
    pub throttled_nanos: u64,
    /// Whether the last P is paced to a fractional quota. Unlike [`CpuLimit::paced`], it is false if the count was set.
    pub paced: bool,
    /// Times that pacing paused that P, in total.
    pub pauses: u64,
    /// For how long it was paused, in total.
    pub paused_nanos: u64,
    /// As from [`fallbacks`](crate::fallbacks()).
    pub fallbacks: Vec<String>,
    /// How long tasks have waited in a run queue, for about one in 500 of those spawned, woken or yielding.
    pub scheduling_delay: Histogram,
}

/// Durations, counted in buckets whose bounds double from 1 µs to 8 s.
#[derive(Clone, Debug)]
pub struct Histogram {
    counts: [u64; DELAY_BUCKETS],
    sum: Duration,
}

/// Reads the runtime's counters, without stopping anything.
///
/// ```
/// let metrics = runtime::run(runtime::metrics);
/// assert!(metrics.tasks >= 1 && metrics.procs >= 1);
/// println!("99% of tasks waited at most {:?} to run", metrics.scheduling_delay.quantile(0.99));
/// ```
pub fn metrics() -> Metrics {
    sched::start();
    let (stats, pacing, cpu_limit) = (sched::collect_stats(), pacing::collect_stats(), get_recent_cpu_limit());
    Metrics {
        tasks: stats.tasks,
        running: stats.running,
        runnable: stats.runnable,
        waiting: stats.tasks - stats.running - stats.runnable - stats.blocked,
        blocked: stats.blocked,
        spawned: stats.spawned,
        threads: stats.threads,
        idle_threads: stats.idle_threads,
        procs: stats.local_queues.len(),
        idle_procs: stats.idle_procs,
        enabled_procs: stats.enabled_procs,
        global_queue: stats.global_queue,
        local_queues: stats.local_queues,
        steals: stats.steals,
        handoffs: stats.handoffs,
        preemptions: stats.preemptions,
        parked_calls: stats.parked_calls,
        memory_barriers: crate::sys::membarrier::get_fence_count(),
        stacks: ALL_FIBERS.len(),
        stack_bytes: ALL_FIBERS.stack_bytes(),
        throttled_nanos: read_throttled_time(&cpu_limit),
        cpu_limit,
        paced: pacing.is_paced,
        pauses: pacing.pause_count,
        paused_nanos: pacing.paused_time,
        fallbacks: fallback::describe_all(),
        scheduling_delay: Histogram { counts: stats.delays, sum: Duration::from_nanos(stats.total_delay) },
    }
}

/// Reading the limit opens several files, which is too slow for a caller that polls.
fn get_recent_cpu_limit() -> CpuLimit {
    static RECENT: Mutex<Option<(Nanos, CpuLimit)>> = Mutex::new(None);
    let Some(mut recent) = RECENT.try_lock() else { return sched::read_cpu_limit() };
    let now = clock::now();
    recent.take_if(|(read_at, _)| now >= *read_at + SECOND);
    recent.get_or_insert_with(|| (now, sched::read_cpu_limit())).1.clone()
}

/// Repeats the last value while `cpu.stat` cannot be opened, so that the counter does not appear to reset.
fn read_throttled_time(cpu_limit: &CpuLimit) -> Nanos {
    static LAST_VALUE: AtomicU64 = AtomicU64::new(0);
    if cpu_limit.quota.is_none() {
        return 0;
    }
    if let Some(throttled) = cpu_limit.throttled() {
        LAST_VALUE.store(clock::span(throttled), Relaxed);
    }
    LAST_VALUE.load(Relaxed)
}

impl Histogram {
    /// Each bucket's upper bound, and its count of samples above the bound before. The last bound is [`Duration::MAX`].
    pub fn buckets(&self) -> impl Iterator<Item = (Duration, u64)> {
        let bounds = (0..DELAY_BUCKETS - 1).map(|bucket| Duration::from_micros(1 << bucket));
        bounds.chain([Duration::MAX]).zip(self.counts)
    }

    /// The number of samples.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The sum of the samples.
    pub fn sum(&self) -> Duration {
        self.sum
    }

    /// The lowest bound that `share` of the samples, from 0 to 1, do not exceed. `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<Duration> {
        let (rank, mut cumulative_count) = (((share.clamp(0.0, 1.0) * self.count() as f64).ceil() as u64).max(1), 0);
        self.buckets().find_map(|(bound, count)| {
            cumulative_count += count;
            (cumulative_count >= rank).then_some(bound)
        })
    }
}
