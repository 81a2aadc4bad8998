//! Every workload, with its usual size and the peers that it is compared with.

use std::sync::LazyLock;

use Group::*;
use Peer::*;

/// A program that runs workloads, or the runtime under a setting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Runtime,
    Go,
    Tokio,
    May,
    /// Bare epoll, with no tasks.
    Epoll,
    /// `std::thread` in place of tasks, without `park_blocking_calls!`.
    OsThreads,
    /// The runtime with `RUNTIME_DEBUG=asyncpreemptoff=1`.
    NoPreempt,
    /// The runtime with `RUNTIME_DEBUG=guardregions=0`.
    NoGuards,
    /// The runtime with `RUNTIME_DEBUG=guardregions=0,userfaultfd=0`.
    Mprotect,
    /// The runtime with `RUNTIME_TRACE` set.
    Traced,
}

impl Peer {
    pub const ALL: [Peer; 10] = [Runtime, Go, Tokio, May, Epoll, OsThreads, NoPreempt, NoGuards, Mprotect, Traced];

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }
}

/// Workloads that are printed, and averaged, together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Group {
    /// The scheduler's eight basic operations.
    Core,
    /// Whole programs.
    Programs,
    /// One operation of each feature, from a task.
    Features,
    /// The same from an external thread; in Go, from a goroutine locked to its thread.
    Threads,
    Network,
    /// Servers under a load generator. The driver runs these workloads itself.
    Http,
    /// Other crates' primitives, under `park_blocking_calls!`.
    Blocking,
    /// Delays, and CPU use.
    Latency,
    Costs,
    /// Millions of tasks, which take up to 12 GB.
    Scale,
    /// Instructions, system calls and memory barriers for one operation, at several P counts.
    Counts,
}

impl Group {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// Whether it runs when no workload is named.
    pub fn is_default(self) -> bool {
        !matches!(self, Threads | Scale | Counts)
    }
}

/// What N means, and so how to scale it and how to warm up.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Size {
    /// A count of operations, or a duration in milliseconds. The warm-up is a tenth of it.
    Count(usize),
    /// A count that must be a power of ten.
    PowerOfTen(usize),
    /// A count of tasks that sleep at once. That is short at any N, so the warm-up has the full size.
    SleepingTasks(usize),
    /// A count with no warm-up, which would leave memory to reuse or add to the events that the driver counts.
    Cold(usize),
    /// The argument of `fib`.
    Fibonacci(usize),
}

impl Size {
    /// The N that takes about `factor` times as long as the usual one.
    pub fn scaled(self, factor: f64) -> usize {
        const GOLDEN_RATIO: f64 = 1.618;
        let n = match self {
            Size::Count(n) | Size::SleepingTasks(n) | Size::Cold(n) => n as f64 * factor,
            Size::PowerOfTen(n) => 10f64.powf((n as f64 * factor).log10().round()),
            Size::Fibonacci(n) => n as f64 + factor.log(GOLDEN_RATIO),
        };
        (n.round() as usize).max(1)
    }

    pub(crate) fn warm_up(self, n: usize) -> Option<usize> {
        match self {
            Size::Count(_) | Size::PowerOfTen(_) => Some(crate::split_count(n, 10)),
            Size::SleepingTasks(_) => Some(n),
            Size::Cold(_) => None,
            Size::Fibonacci(_) => Some(n.saturating_sub(5).max(1)),
        }
    }
}

/// One line of the comparison. A workload may have several, of different sizes.
#[derive(Clone, Debug)]
pub struct Row {
    pub workload: String,
    pub group: Group,
    pub size: Size,
    pub unit: &'static str,
    /// The peers other than the runtime.
    pub peers: &'static [Peer],
}

/// After a program's name: run it N times on an input of [`SMALL_INPUT`], rather than once on an input of N.
pub const SMALL_SUFFIX: &str = "_small";
/// After a feature's name: run it from an external thread.
pub const THREAD_SUFFIX: &str = "_thread";
/// Small responses on 100 connections, for N seconds.
pub const HTTP: &str = "http";
/// N idle connections.
pub const HTTP_IDLE: &str = "http_idle";
/// Before a number of connections: the example service, for N seconds.
pub const SERVICE_PREFIX: &str = "service_";
/// Before the name of each operation of [`Group::Counts`].
pub const COUNT_PREFIX: &str = "count_";
/// [`Group::Counts`] leaves out the instructions of a thread that has run a function of this name.
pub const EXCLUDED_FUNCTION: &str = "run_excluded_load";
pub const SMALL_INPUT: usize = 64;

const CORE: [(&str, Size, &str); 8] = [
    ("spawn", Size::Count(500_000), "ns/task"),
    ("skynet", Size::PowerOfTen(1_000_000), "ms"),
    ("yield", Size::Count(1_000_000), "ns/yield"),
    ("pingpong", Size::Count(500_000), "ns/roundtrip"),
    ("ring", Size::Count(1_000_000), "ns/hop"),
    ("select", Size::Count(1_000_000), "ns/msg"),
    ("mpmc", Size::Count(2_000_000), "ns/msg"),
    ("mutex", Size::Count(3_000_000), "ns/lock"),
];

/// Each program's large input, and its number of runs on the small one.
const PROGRAMS: [(&str, usize, usize); 33] = [
    ("pipeline", 12_000, 100),
    ("worker_pool", 100_000, 600),
    ("request_reply", 250_000, 1500),
    ("select_timeout", 200_000, 1000),
    ("context_tree", 25_000, 200),
    ("merge_sort", 500_000, 10_000),
    ("crawler", 100_000, 1000),
    ("rwlock_cache", 3_000_000, 2000),
    ("limited_group", 100_000, 800),
    ("condvar_queue", 1_000_000, 3000),
    ("pubsub", 40_000, 250),
    ("sieve", 10_000, 1000),
    ("conn_churn", 2000, 20),
    ("thread_bridge", 10_000, 80),
    ("gossip", 500_000, 2000),
    ("accounts", 300_000, 1000),
    ("sessions", 200_000, 1000),
    ("watchdogs", 200_000, 1000),
    ("relay", 500_000, 1000),
    ("heartbeats", 300_000, 300),
    ("report_tree", 200_000, 1000),
    ("aggregation", 300_000, 100),
    ("bisection", 200_000, 1000),
    ("scatter_gather", 200_000, 1000),
    ("philosophers", 160_000, 1800),
    ("single_flight", 150_000, 1500),
    ("connection_pool", 50_000, 700),
    ("barrier_phases", 500_000, 4000),
    ("grid", 400_000, 3000),
    ("all_to_all", 2_000_000, 5000),
    ("document_store", 150_000, 1500),
    ("cancellation_storm", 32_000, 900),
    ("shared_context", 200_000, 1000),
];

/// Each feature's count of operations from a task, and from an external thread.
pub const FEATURES: [(&str, usize, usize); 26] = [
    ("join", 150_000, 3000),
    ("yield_alone", 500_000, 100_000),
    ("blocking", 500_000, 500_000),
    ("round_trip", 200_000, 3000),
    ("buffered", 1_500_000, 1_500_000),
    ("select_ready", 600_000, 600_000),
    ("select_list", 250_000, 250_000),
    ("scope", 200_000, 20_000),
    ("err_group", 150_000, 20_000),
    ("wait_group", 200_000, 20_000),
    ("mutex_free", 4_000_000, 4_000_000),
    ("rwlock_read", 4_000_000, 4_000_000),
    ("rwlock_write", 2_000_000, 2_000_000),
    ("condvar", 200_000, 3000),
    ("semaphore", 1_500_000, 1_500_000),
    ("barrier", 100_000, 3000),
    ("once", 30_000_000, 30_000_000),
    ("timer", 250_000, 250_000),
    ("after_func", 50_000, 3000),
    ("ticker", 250_000, 250_000),
    ("context", 120_000, 120_000),
    ("tcp", 5000, 2000),
    ("udp", 5000, 2000),
    ("unix", 8000, 2000),
    ("block_on", 200_000, 3000),
    ("spawn_async", 150_000, 3000),
];

/// Each counted operation's N, and what N counts.
const COUNTED: [(&str, usize, &str); 9] = [
    ("join", 100_000, "op"),
    ("yield", 200_000, "op"),
    ("round_trip", 100_000, "op"),
    ("sleep", 2000, "op"),
    ("external_wake", 4000, "op"),
    ("idle_search", 400, "op"),
    ("socket", 10_000, "op"),
    ("tcp", 5000, "op"),
    ("monitor", 1000, "ms"),
];

/// Every row, in the order printed.
pub static ROWS: LazyLock<Vec<Row>> = LazyLock::new(|| {
    use Size::*;
    const ALL: &[Peer] = &[Go, Tokio, May];
    let mut rows = Vec::new();
    let mut add = |group: Group, workload: &str, size: Size, unit: &'static str, peers: &'static [Peer]| {
        rows.push(Row { workload: workload.to_owned(), group, size, unit, peers });
    };

    for (name, size, unit) in CORE {
        add(Core, name, size, unit, ALL);
    }

    for (name, large, small_runs) in PROGRAMS {
        add(Programs, name, Count(large), "ms", &[Go]);
        add(Programs, &format!("{name}{SMALL_SUFFIX}"), Count(small_runs), "us/run", &[Go]);
    }
    add(Programs, "tickers", Count(100), "cpu_ns/tick", &[Go]);

    for (name, count, _) in FEATURES {
        add(Features, name, Count(count), "ns/op", &[Go]);
    }
    for (name, _, count) in FEATURES {
        add(Threads, &format!("{name}{THREAD_SUFFIX}"), Count(count), "ns/op", &[Go]);
    }

    add(Network, "echo", Count(20_000), "ns/roundtrip", &[Go, Tokio, May, Epoll]);
    add(Network, "echo_yielding", Count(200), "us_p99", &[Go]);
    add(Network, "fan_out", Count(12_000), "us_p99", &[Go]);

    add(Http, HTTP, Count(1), "ns/request", &[Go, Tokio]);
    add(Http, HTTP_IDLE, Count(5000), "bytes/conn", &[Go, Tokio]);
    for connection_count in [2000, 9000] {
        add(Http, &format!("{SERVICE_PREFIX}{connection_count}"), Count(2), "us/request", &[Go, Tokio]);
    }

    // Go runs `pingpong` for these two.
    for name in ["std_condvar", "std_mpsc"] {
        add(Blocking, name, Count(20_000), "ns/roundtrip", &[Go, OsThreads]);
    }
    for name in
        ["std_mpsc_bounded0", "parking_lot_condvar", "crossbeam_bounded0", "crossbeam_bounded1", "crossbeam_unbounded"]
    {
        add(Blocking, name, Count(20_000), "ns/roundtrip", &[OsThreads]);
    }
    for name in ["std_mutex", "parking_lot_mutex", "std_rwlock"] {
        add(Blocking, name, Count(10_000_000), "ns/lock", &[OsThreads]);
    }
    add(Blocking, "std_echo", Count(20_000), "ns/roundtrip", &[Go, OsThreads]);
    add(Blocking, "std_tcp", Count(5_000), "ns/roundtrip", &[OsThreads]);
    for name in ["file_read", "file_write", "thread_file_read"] {
        add(Blocking, name, Count(100_000), "ns/call", &[OsThreads]);
    }
    add(Blocking, "std_barrier", Count(20_000), "ns/wait", &[OsThreads]);
    add(Blocking, "thread_futex_wake", Count(200_000), "ns/call", &[OsThreads]);
    add(Blocking, "thread_pthread_mutex", Count(10_000_000), "ns/call", &[OsThreads]);

    // may wakes sleepers on an extra thread, and tokio stalls with CPU-bound tasks, so these are compared with Go.
    add(Latency, "sleep", SleepingTasks(10_000), "us_p99", &[Go]);
    add(Latency, "short_sleep", Count(100), "us_median", &[Go]);
    add(Latency, "sleepers_cpu", Count(200), "cpu_percent", &[Go]);
    add(Latency, "sleepers_floor", Count(200), "cpu_percent", &[]);
    add(Latency, "hog_latency", Count(500), "us_p99", &[Go]);
    add(Latency, "pairs_latency", Count(500), "us_p99", &[Go]);
    add(Latency, "block_latency", Count(500), "us_p99", &[Go]);
    add(Latency, "behind_declared", Count(20), "us_median", &[Go]);
    add(Latency, "behind_undeclared", Count(20), "us_median", &[Go]);
    for name in ["declared_loop", "undeclared_loop"] {
        add(Latency, name, Count(12_800), "ns/call", &[Go]);
        add(Latency, &format!("{name}_cpu"), Count(12_800), "cpu_ns/call", &[Go]);
    }
    add(Latency, "thread_loop_cpu", Count(12_800), "cpu_ns/call", &[]);
    add(Latency, "behind_waker", Count(50), "us_median", &[Go]);
    add(Latency, "spinners", Count(200), "cores", &[Go]);

    add(Costs, "short_syscall", Count(500_000), "ns/call", &[Go]);
    add(Costs, "fib", Fibonacci(29), "ms", &[NoPreempt]);
    add(Costs, "string_maps", Count(200), "ms", &[NoPreempt]);
    add(Costs, "spawn", Count(500_000), "ns/task", &[Traced]);
    add(Costs, "yield", Count(1_000_000), "ns/yield", &[Traced]);
    add(Costs, "pingpong", Count(500_000), "ns/roundtrip", &[Traced]);
    add(Costs, "parked_mem", Cold(50_000), "bytes/task", &[Go, Tokio]);
    add(Costs, "parked_time", Cold(100_000), "ns/task", &[Go, Tokio]);
    add(Costs, "stacks_floor", Cold(100_000), "ns/task", &[]);
    add(Costs, "resume_floor", Cold(500_000), "ns/hop", &[]);
    add(Costs, "unstarted_mem", Cold(100_000), "bytes/task", &[]);

    add(Scale, "parked_mem", Cold(1_000_000), "bytes/task", &[Go, NoGuards]);
    add(Scale, "parked_time", Cold(1_000_000), "ns/task", &[Go, NoGuards, Mprotect]);
    for task_count in [25_000, 50_000, 1_000_000] {
        add(Scale, "large_ring", Cold(task_count), "ns/hop", &[NoGuards, Mprotect]);
    }
    // Go would need 25 GB.
    add(Scale, "unstarted_mem", Cold(10_000_000), "bytes/task", &[]);

    for (name, count, unit) in COUNTED {
        add(Counts, &format!("{COUNT_PREFIX}{name}"), Cold(count), unit, &[]);
    }
    rows
});
