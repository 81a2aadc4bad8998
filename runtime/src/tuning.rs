//! The constants of every scheduling heuristic, grouped by mechanism. No invariant depends on their values.
//!
//! A mechanism stays only if it gains 10% on a whole program or a latency figure, or if a headline benchmark would fall
//! below twice Go's speed without it. Each group gives the factor by which a workload of `benches/` slows down with the
//! mechanism disabled: medians on 2 cores. The values themselves were chosen on that machine, and not on a larger one.

use crate::sys::clock::{MICROSECOND, MILLISECOND, Nanos, SECOND};

// --- Run queues ---
// If events were displaced like other tasks, or a refill filled the queue, a callback or a new task could wait for a whole
// backlog: over 500 ms instead of 3 behind 100,000 jobs of 0.1 ms. If a full queue kept only 16 events, 100 busy sockets beside jobs of
// 1 ms would have twice the p99.

/// The capacity of a local queue. A crossbeam deque resizes above this, which would register every fiber with the epoch
/// collector.
pub(crate) const QUEUE_CAPACITY: usize = 64;
/// The most started tasks, and the most subtasks, that a P keeps beyond its local queue. Without the former: `all_to_all` 2 and
/// `grid` 2 at 1 P, and `barrier_phases` 1.5 at 2 Ps; with 192, which makes Go's 256 in all, `grid` 1.7. Without the latter:
/// `report_tree` 2, `bisection` 1.5.
pub(crate) const MAX_OVERFLOW_CAPACITY: usize = 1024;
/// The most tasks that one steal, refill, timer expiry or poll moves.
pub(crate) const BATCH_SIZE: usize = QUEUE_CAPACITY / 2;
/// The global queue goes first on every 61st scheduler tick, as in Go.
pub(crate) const GLOBAL_QUEUE_INTERVAL: u64 = 61;
/// How long tasks may follow each other through the run-next slot while others are queued.
pub(crate) const RUN_NEXT_TIME_SLICE: Nanos = 500 * MICROSECOND;
/// The switches that such a chain gets while an event waits behind it. With the whole slice: `pairs_latency` 60, and with one
/// maintenance interval 4. If chains were always that short, at 1 P: `connection_pool` 1.3 or more.
pub(crate) const CHAIN_LENGTH_BEFORE_EVENT: u64 = 32;
/// The task ids that a P reserves at a time.
pub(crate) const ID_BATCH_SIZE: u64 = 1024;

// --- Maintenance of a busy P ---
// With a fixed interval of 128 switches, a 1 ms sleep behind 1,000 jobs of 1 ms ends 95 ms late. Due timers go before the
// global queue, and a queue that is draining takes only the timers that fit: without either, `sleep` is 15 to 20 times later.
// Slow queued tasks get as much time as the events before them, and a read yields on a contended P: with neither, nor
// `SHORT_TASK_TIME_SLICE`, 8 clients with requests of 1 ms have twice the p99.

/// The time that a P aims to run tasks for between two maintenance runs.
pub(crate) const MAINTENANCE_INTERVAL: Nanos = 50 * MICROSECOND;
/// The most task switches between two maintenance runs.
pub(crate) const MAX_SWITCHES_PER_MAINTENANCE: u64 = 512;
/// The same for a task that yields with no other in its queue, and may be waiting for one on another P.
pub(crate) const LONE_YIELDS_PER_MAINTENANCE: u64 = 16;
/// The longest time for which slow queued tasks go first between two batches of events.
pub(crate) const MAX_BACKLOG_TURN: Nanos = 5 * MILLISECOND;
/// The interval at which a busy P polls its epoll shard and takes a batch from the global queue.
pub(crate) const BUSY_POLL_INTERVAL: Nanos = 200 * MICROSECOND;
/// The interval of those batches while the P has many short tasks or Ps share CPUs, and at which its oldest subtasks are released. Most of a
/// batch need a new stack: at [`BUSY_POLL_INTERVAL`], `grid` 2 at 1 P and 1.5 at 8. The releases cost `report_tree` 1.4 at 1 P.
pub(crate) const FAIRNESS_INTERVAL: Nanos = 5 * MILLISECOND;

// --- Backpressure on sockets ---
// Without it: `fan_out` 2.5 at 2 Ps, and `service_2000_p99` 2 at 1 P.

/// A backlog may exceed its baseline by half, and by this many tasks. With an eighth and 4, sockets beside 1,000 actors that
/// compute for 0.1 ms a message get half the rate.
pub(crate) const BACKLOG_TOLERANCE: usize = 16;
/// How long a poll is postponed for each task that the last one woke, in time and in scheduler ticks. Requests that leave more work
/// behind than either can accumulate.
pub(crate) const POLL_DELAY_PER_EVENT: Nanos = 500 * MICROSECOND;
pub(crate) const POLL_DELAY_TICKS_PER_EVENT: u64 = 64;
/// Sockets preempt a task within this time, so a longer gap between two checks means that the thread was descheduled. If that counts in
/// full, a burst of 300 requests beside 7 busy processes for each CPU has over twice as many in progress.
pub(crate) const MAX_POLL_CHECK_INTERVAL: Nanos = SHORT_TASK_TIME_SLICE + SCAN_INTERVAL;

// --- Steal throttle ---
// It acts within microseconds, where the contention limit takes milliseconds. Without its backoff, at 2 Ps: `sieve_small` 1.7,
// `condvar_queue` 1.5 and `gossip_small` 1.45.

/// A queue of up to this many tasks is stolen from only after [`STEAL_DELAY`].
pub(crate) const SHORT_QUEUE_LENGTH: usize = 8;
/// How long a task must wait in a short queue or a run-next slot before it is stolen.
pub(crate) const STEAL_DELAY: Nanos = 6 * MICROSECOND;
/// The wakeups that notify an idle worker after stealing is enabled.
pub(crate) const NOTIFY_BUDGET: u8 = 8;
/// The consecutive wasted steals that do not yet disable stealing from a P.
pub(crate) const MAX_WASTED_STEALS: u8 = 2;
/// How long stealing is disabled at first. Each further wasted steal doubles it, up to [`MAX_BACKOFF_SHIFT`] times.
pub(crate) const INITIAL_STEAL_BACKOFF: Nanos = 50 * MICROSECOND;
pub(crate) const MAX_BACKOFF_SHIFT: u8 = 6;
/// A steal is wasted if its tasks run for less than this per switch, and for less than [`MIN_STOLEN_RUN_TIME`] in all.
pub(crate) const MIN_TASK_RUN_TIME: Nanos = 1500;
pub(crate) const MIN_STOLEN_RUN_TIME: Nanos = 100 * MICROSECOND;

// --- The contention limit ---
// Without it, at 2 Ps on CPUs that take 250 ns to move a cache line: `select_timeout` 3, `document_store` 2.6, `connection_pool` 1.9
// and `all_to_all` 1.8. Where that takes 60 ns, it costs a program under a tenth.

/// Work is fine-grained while its task switches, spawns and channel operations are at most this far apart, on average.
pub(crate) const FINE_GRAINED_OPERATION_TIME: Nanos = 2 * MICROSECOND;
/// Ps are saturated with it from this share of their time. A limit is lifted once they are behind that by the time below.
pub(crate) const MIN_FINE_GRAINED_SHARE: f64 = 0.8;
pub(crate) const MAX_FINE_GRAINED_DEFICIT: Nanos = 1500 * MICROSECOND;
/// Channels must be found locked this many times before each trial that sets a limit, so that independent tasks pay for none.
/// Without this and the two limits on their loss, on close CPUs: `accounts`, `gossip` and `watchdogs` 1.15.
pub(crate) const COLLISIONS_PER_TRIAL: u64 = 64;
/// While trials change nothing, the time between two at least doubles, within the bounds below, and they lose at most this share of it.
pub(crate) const MAX_TRIAL_LOSS_SHARE: f64 = 1.0 / 64.0;
pub(crate) const MIN_TRIAL_INTERVAL: Nanos = 2 * MILLISECOND;
pub(crate) const MAX_TRIAL_INTERVAL: Nanos = 128 * MILLISECOND;
/// The interval after a trial has removed the limit. Ps that are saturated only in bursts then do not count as saturated.
pub(crate) const UNLIMITED_TRIAL_INTERVAL: Nanos = 32 * MILLISECOND;
/// A round of a trial lasts for one part in this many of the interval before it, so that later ones span a program's phases, and at least
/// for the time below.
pub(crate) const TRIAL_INTERVAL_DIVISOR: u64 = 128;
pub(crate) const MIN_TRIAL_ROUND: Nanos = 400 * MICROSECOND;
/// With one round after a warm-up of 0.2 ms, on distant CPUs: `document_store` 2.2, `all_to_all` 1.6.
pub(crate) const MAX_TRIAL_ROUNDS: u32 = 10;
pub(crate) const MAX_TRIAL_LOSS: Nanos = 800 * MICROSECOND;
/// Fewer Ps must be faster by the first factor, and stay faster by the second. With 1.25 and 1.1, a 1 ms sleep beside
/// the tasks of `mpmc` is 4 times later at the median, for at most a quarter more messages.
pub(crate) const MIN_LIMIT_GAIN: f64 = 1.4;
pub(crate) const MIN_KEPT_LIMIT_GAIN: f64 = 1.3;

// --- Spinning before a thread parks ---
// Without the spin, or without its `sched_yield`, at 1 P: `thread_bridge` 3.4. Where Ps share CPUs, a P whose tasks only yield
// calls that too: without it, at 8 Ps, 16 tasks that take turns by yielding can take over 5 s instead of 1. It costs `yield` 1.3 there.

/// Slightly more than the latency of a futex wakeup.
pub(crate) const SPIN_DURATION: Nanos = 40 * MICROSECOND;
/// The most waits that skip the spin after unsuccessful ones. If a spin that only reaches a timer that was already
/// armed counts as successful: `tickers` 1.7.
pub(crate) const MAX_SKIPPED_SPINS: u8 = 32;
/// The time between two rounds of a search, each of which reads cache lines that busy Ps write.
pub(crate) const SEARCH_ROUND_INTERVAL: Nanos = MICROSECOND;
/// Bounds for many cores, which 2 cannot measure: the searchers that may spin, and the Ps that a repeated round visits.
pub(crate) const MAX_SPINNING_WORKERS: usize = 4;
pub(crate) const VICTIMS_PER_ROUND: usize = 4;
/// A `sched_yield` that takes this long has given a whole kernel time slice to another thread.
pub(crate) const SLOW_YIELD_THRESHOLD: Nanos = MILLISECOND;
/// Slow yields may take one part in this many of the time, and [`YIELD_LOSS_BURST`] at once.
pub(crate) const YIELD_LOSS_DIVISOR: u64 = 32;
pub(crate) const YIELD_LOSS_BURST: Nanos = 8 * MILLISECOND;
/// How long spins do not yield after that budget is exceeded, and the most that one slow yield is charged.
pub(crate) const YIELD_COOLDOWN: Nanos = SECOND;

// --- Epoll shards ---
// With one shard, at 2 Ps: `echo` 1.0 to 1.2, depending on the cost of moving a cache line. If descriptors never migrate
// to their waiter's shard: `tcp` 2.1.

/// The minimum time since a shard's last poll before an idle P that does not own the shard polls it.
pub(crate) const IDLE_POLL_STALENESS: Nanos = 25 * MICROSECOND;
/// The same for a P that has events of its own.
pub(crate) const BUSY_POLL_STALENESS: Nanos = 400 * MICROSECOND;
/// With more stale shards than this, one `ppoll` first finds those that have events.
pub(crate) const MAX_DIRECT_POLLS: u32 = 2;
/// A shard always accepts this many descriptors, so that both ends of a few connections can share a P.
pub(crate) const MIN_SHARD_CAPACITY: usize = 8;
/// A descriptor's shard is selected again within this many waits of a change, and twice as many each time that it stays.
pub(crate) const MIN_REBALANCE_INTERVAL: u8 = 4;
pub(crate) const MAX_REBALANCE_INTERVAL: u8 = 128;
/// How long the only running P keeps other workers from polling after it got a single event. Without it: `tcp` 1.2.
pub(crate) const EXCLUSIVE_POLL_DURATION: Nanos = 25 * MICROSECOND;

// --- The monitor's scans ---
// Without the short interval after a hand-off, at 1 P: `behind_undeclared` 7.

/// The interval while all Ps are busy. It is halved while an idle P could take over work.
pub(crate) const SCAN_INTERVAL: Nanos = MILLISECOND;
/// The interval after a hand-off, since blocking calls come in bursts. Each further scan lengthens it by half.
pub(crate) const MIN_SCAN_INTERVAL: Nanos = 20 * MICROSECOND;
/// The interval after a scan has found work waiting behind a newly acquired P. Without it: `behind_undeclared` 2.
pub(crate) const CONFIRMATION_SCAN_INTERVAL: Nanos = 50 * MICROSECOND;
/// The interval after a scan has found a P in transit. With half of it, the monitor preempts a worker that shares its CPU and has
/// just woken, at 1 P: `behind_declared` 1.7, and `behind_undeclared` 0.9.
pub(crate) const TRANSIT_SCAN_INTERVAL: Nanos = 100 * MICROSECOND;
/// The least time to the next scan for a due timer, and the most after a task was signalled for events.
pub(crate) const EVENT_SCAN_INTERVAL: Nanos = 200 * MICROSECOND;
/// While every P makes this many switches between two scans, a due timer causes no scan. Without that, the example service at
/// 1 P has twice the scans.
pub(crate) const MIN_SWITCHES_PER_SCAN: u64 = 6;
/// A P that switches tasks less often than this may be overdue for maintenance.
pub(crate) const SLOW_SWITCH_INTERVAL: Nanos = 10 * MICROSECOND;
/// A thread whose CPU clock has lagged by this much, or by half of the time, may be asleep.
pub(crate) const CPU_CLOCK_LAG: Nanos = 500 * MICROSECOND;

// --- Hand-off by `blocking` ---
// If only the monitor hands off, at 1 P: `behind_declared` 5. If a site that sleeps hands off only when other work waits, at
// 2 Ps: `declared_loop` 2.6.

/// A call that sleeps for less than this is cheaper than a hand-off.
pub(crate) const MIN_HANDOFF_SLEEP: Nanos = 20 * MICROSECOND;
/// A site that sleeps is measured at one call in this many, which takes four system calls. At every call, at 1 P:
/// `declared_loop_cpu` 1.4.
pub(crate) const HANDOFFS_PER_MEASUREMENT: usize = 8;

// --- Preemption ---
// Without the perf timer, a 1 ms sleep beside 5,000 spinning tasks at 2 Ps is 3 ms late at the median, not 0.11 ms.

/// How long a task may compute while other work waits, as in Go.
pub(crate) const TIME_SLICE: Nanos = 10 * MILLISECOND;
/// Events preempt no task that has computed for less than this.
pub(crate) const MIN_TIME_SLICE: Nanos = 200 * MICROSECOND;
/// Nor is a task preempted before this for a pause or a resize or, the first time, for sockets.
pub(crate) const SHORT_TASK_TIME_SLICE: Nanos = 1500 * MICROSECOND;
/// The CPU time after which a task that has not handled its signal loses its P and keeps running.
pub(crate) const PREEMPT_SIGNAL_TIMEOUT: Nanos = 3 * TIME_SLICE;
/// How long a P serves other work before it resumes a preempted task.
pub(crate) const PREEMPTED_MAX_WAIT: Nanos = 5 * MILLISECOND;
/// How long runtime code may be blocked before preempted tasks, which may hold a lock that it needs, are resumed.
pub(crate) const STALL_TIMEOUT: Nanos = 10 * MILLISECOND;
/// The CPU time after which a perf timer signals, and signals again if the task was not at a safe point.
pub(crate) const PERF_TIMER_PERIOD: Nanos = 30 * MICROSECOND;
/// The consecutive kernel ticks that may find a task outside a safe point before it is preempted with its thread.
pub(crate) const MAX_MISSED_TICKS: u32 = 8;

// --- Switching tasks out of futex waits ---
// 100 CPU-bound tasks that share a std `Mutex` at 2 Ps then take 17 threads. The values are not tuned.

/// For [`CONTENTION_WINDOW`] after a preemption, waiters are switched out rather than letting the workers
/// outnumber the Ps by more than this.
pub(crate) const MAX_EXTRA_WORKERS: usize = 6;
pub(crate) const CONTENTION_WINDOW: Nanos = 100 * MILLISECOND;
/// If no waiter is switched out, the delay of the next attempt for each thread examined: about 20 times the cost of that. The
/// measured cost would include the time for which the monitor was descheduled.
pub(crate) const EVICTION_RETRY_DELAY: Nanos = 200 * MICROSECOND;
/// The most workers that one scan examines, and the most futex words that it polls.
pub(crate) const EVICTION_BATCH_SIZE: usize = 64;
pub(crate) const FUTEX_POLL_BATCH_SIZE: usize = 64;
/// The time after the last such switch at which the remaining waiters get threads again, if there are any.
pub(crate) const EVICTION_TIMEOUT: Nanos = SECOND;

// --- Pacing a fractional quota ---
// `docs/experiments.md` has the figures with and without it.

/// The share of the quota that stays unused, and twice that of its whole CPUs, on which the kernel's slices can be left
/// over. In all it is at most [`MAX_MARGIN_OF_FRACTION`] of the paced P's part.
pub(crate) const QUOTA_MARGIN: f64 = 0.01;
pub(crate) const MAX_MARGIN_OF_FRACTION: f64 = 0.25;
/// Below a quota of 1, the share of it that is spread evenly over the period. A burst may use the rest at once.
pub(crate) const RESERVED_SHARE: f64 = 0.9;
/// A pause begins only after all Ps have been busy for this long, and ends when the period has this much CPU time to spare.
pub(crate) const MIN_SATURATED_TIME: Nanos = 900 * MICROSECOND;
pub(crate) const RESUME_SLACK: Nanos = MILLISECOND;
/// The only P pauses for no longer than its quota takes to provide this much CPU time, and not at all while other threads
/// and processes use more than [`MAX_OTHERS_SHARE`] of the quota.
pub(crate) const MAX_PAUSE_QUOTA: Nanos = 6 * MILLISECOND;
pub(crate) const MAX_OTHERS_SHARE: f64 = 0.75;
/// How often the cgroup's usage is read, apart from the scans around a refill. In cgroup v2 that takes a global lock.
pub(crate) const READINGS_PER_PERIOD: u64 = 20;
/// The precision to which the start of the kernel's period is found.
pub(crate) const PHASE_TOLERANCE: Nanos = 1200 * MICROSECOND;

// --- Locks ---
// Without spinning, at 2 Ps: `crawler` 1.16, `condvar_queue` 1.11.

/// The pause instructions before each attempt on a held lock. The first attempts are early, for a writer that waits for a
/// reader: without them, `rwlock_cache` 1.3. The later ones are far apart, because each takes the cache line from the holder.
pub(crate) const LOCK_PAUSE_COUNTS: [u32; 7] = [2, 4, 8, 16, 32, 64, 128];
/// The attempts after which a caller parks if its P has other tasks. Without that limit, at 2 Ps: `philosophers` 10. With
/// none: `crawler` 1.06.
pub(crate) const BUSY_MUTEX_ATTEMPT_COUNT: usize = 1;
/// The same for a reader or a writer that waits for the other kind, which takes several transfers of a cache line. With 1:
/// `rwlock_cache` 1.15.
pub(crate) const BUSY_RWLOCK_ATTEMPT_COUNT: usize = 5;
/// The uses that must overlap another before an `RwLock` shards its reader count, or a context its channel. Without the latter,
/// at 2 Ps: `shared_context` 2.3.
pub(crate) const SHARDING_THRESHOLD: u32 = 64;
/// Each shard adds two atomic operations to a write, or three allocations to a context.
pub(crate) const MAX_SHARD_COUNT: usize = 16;
/// How long a writer yields to woken readers before it blocks new ones.
pub(crate) const WOKEN_READER_TIMEOUT: Nanos = 200 * MICROSECOND;

// --- Asynchronous I/O ---

/// After this many consecutive ready polls of one descriptor, the next is pending and wakes itself, so that the executor runs
/// other futures. It is tokio's budget, and is not tuned.
pub(crate) const MAX_READY_POLLS: u8 = 128;

// --- Child processes ---

/// A spawn blocks its thread until the child has called `exec`, so this bounds the threads that a burst of them takes.
pub(crate) const MAX_CONCURRENT_PROCESS_SPAWNS: usize = 8;
/// The bounds of the doubling interval at which a child is checked while no pidfd can be opened. They are not tuned.
pub(crate) const MIN_CHILD_POLL_INTERVAL: Nanos = MILLISECOND;
pub(crate) const MAX_CHILD_POLL_INTERVAL: Nanos = 50 * MILLISECOND;

// --- Prefetching the next fiber ---
// Without it, at 1 P: `ring` 1.34, and `yield` 1.12, which is then below twice Go's speed.

/// The cache lines of the frames that a task returns through after a wait.
pub(crate) const FRAME_LINE_COUNT: usize = 5;
/// From a claimed waiter's node: the frames around it, and the page above, which has its owner's thread-locals. Without
/// these and the header, at 1 P: `gossip` 1.3.
pub(crate) const WAITER_PREFETCH_OFFSETS: [isize; 7] = [64, 4096, -64, -128, 128, -192, -256];

// --- The HTTP server ---

#[cfg(feature = "http")]
pub(crate) use http::*;

#[cfg(feature = "http")]
mod http {
    use super::{MILLISECOND, Nanos, SECOND};
    use std::time::Duration;

    /// How long a reused connection keeps its 16 KiB of buffers after a response.
    pub(crate) const HTTP_BUFFER_RETENTION: Nanos = 500 * MILLISECOND;
    /// A response up to this size is copied and sent with `send`, which is cheaper than `sendmsg`.
    pub(crate) const HTTP_MAX_COALESCED_WRITE_SIZE: usize = 1024;
    /// What a streamed body buffers, and what an HTTP/1 connection does in each direction. They bound memory, and are not tuned.
    pub(crate) const HTTP_CHUNK_SIZE: usize = 32 << 10;
    pub(crate) const HTTP_MAX_BUFFER_SIZE: usize = 128 << 10;
    /// The longest unread request body that is discarded to keep its connection, as in Go.
    pub(crate) const HTTP_MAX_DISCARDED_BODY_SIZE: u64 = 256 << 10;
    /// How long a closing connection discards input in all, and how long it waits for more, as in nginx.
    pub(crate) const HTTP_LINGER_TIMEOUT: Nanos = 30 * SECOND;
    pub(crate) const HTTP_LINGER_STALL_TIMEOUT: Nanos = 5 * SECOND;
    /// How long a shutdown waits for a client that has no request in flight: a few round trips.
    pub(crate) const HTTP_SHUTDOWN_GRACE: Nanos = 500 * MILLISECOND;
    /// The handlers of a P that must be parked on locks for its new requests to wait for admission. Without that, at 1 P: `service_9000` takes
    /// 1.15 times the time and twice the memory.
    pub(crate) const HTTP_ADMISSION_THRESHOLD: usize = 64;
    /// The requests admitted in one round of the run queue. With 32, at 1 P, `service_9000` takes 1.5 times the memory.
    pub(crate) const HTTP_ADMISSION_BATCH_SIZE: usize = 4;
    /// A round that finds fewer such handlers admits this many more than have arrived. If the batch doubles instead, it overflows the run
    /// queue, where new requests overtake it: `service_2000_p99` 1.8 at 1 P. With 4, `service_2000` 1.15.
    pub(crate) const HTTP_ADMISSION_SURPLUS: usize = 32;
    /// A long round admits at least one request for each such interval, or 2,000 a second. That is a lower bound, and is not tuned.
    pub(crate) const HTTP_MAX_ADMISSION_INTERVAL: Nanos = MILLISECOND / 2;
    /// A longer backlog is left to the handlers' own timeouts. With 0.8 s, `service_9000` takes 1.5 times the memory.
    pub(crate) const HTTP_MAX_ADMISSION_DELAY: Nanos = 2 * SECOND;
    /// The backoff after `accept` fails. The maximum is how late the server may notice a free descriptor.
    pub(crate) const HTTP_MIN_ACCEPT_DELAY: Duration = Duration::from_millis(5);
    pub(crate) const HTTP_MAX_ACCEPT_DELAY: Duration = Duration::from_millis(100);
}

// --- Caches and lifetimes ---
// Without the cache of task blocks, at 1 P: `spawn` 1.3, `rwlock_cache_small` 1.15.

/// The task blocks that move between a P's cache and the central free list at a time.
pub(crate) const BLOCK_BATCH_SIZE: usize = 128;
/// The batches of one size that the central free list keeps for each P, and at least.
pub(crate) const CENTRAL_BATCHES_PER_PROC: usize = 2;
pub(crate) const MIN_CENTRAL_BATCHES: usize = 32;
/// The idle fibers that a P caches.
pub(crate) const FIBER_CACHE_CAPACITY: usize = 64;
/// How long a fiber stays idle before it is retired, and a worker before it exits.
pub(crate) const FIBER_IDLE_TIMEOUT: Nanos = 4 * SECOND;
pub(crate) const WORKER_IDLE_TIMEOUT: Nanos = 5 * SECOND;
/// The fibers retired at a time, and the length of the global queue above which retirement waits.
pub(crate) const RETIREMENT_BATCH_SIZE: usize = 256;
/// The retirements after which `malloc_trim` is worth its walk over the heap.
pub(crate) const TRIM_THRESHOLD: usize = 1024;
