//! A stress test: every feature at once, from tasks and external threads, while the P count keeps changing.
//!
//! ```text
//! SOAK_SECONDS=1200 SOAK_SEED=7 cargo test --release --test soak
//! ```
//!
//! The seed fixes what each driver does, but not how the drivers interleave. Each scenario checks its own results. The test's
//! thread, which waits on nothing of the runtime's, checks that none is stuck and that no resource leaks.

mod delivery;
mod locks;
mod messages;
mod sockets;
mod tasks;
mod timers;

use std::io::{self, Write};
use std::str::FromStr;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{env, fs, panic, process, thread};

use fastrand::Rng;
use parking_lot::Mutex;

type Scenario = (&'static str, fn(&mut Rng));

const SCENARIOS: [Scenario; 18] = [
    ("spawn tree", tasks::run_spawn_tree),
    ("panics", tasks::run_panics),
    ("blocking", tasks::run_blocking),
    ("CPU-bound tasks", tasks::run_cpu_bound),
    ("preempted tasks", tasks::run_preempted),
    ("locked thread", tasks::run_locked_thread),
    ("channel", messages::run_channel),
    ("selects", messages::run_selects),
    ("futures", messages::run_futures),
    ("timers", timers::run_timers),
    ("contexts", timers::run_contexts),
    ("locks", locks::run_locks),
    ("condvar and barrier", locks::run_condvar_and_barrier),
    ("limits", locks::run_limits),
    ("tcp", sockets::run_tcp),
    ("unix", sockets::run_unix),
    ("udp", sockets::run_udp),
    ("interrupted read", sockets::run_interrupted_read),
];

/// A driver runs one scenario after another. The first few are external threads, and the rest tasks.
const DRIVERS: usize = SCENARIOS.len();
const THREAD_DRIVERS: usize = 3;
const MAX_PROCS: usize = 64;
/// A scenario takes milliseconds, unless the machine is very busy.
const SCENARIO_TIMEOUT: Duration = Duration::from_secs(60);
/// No scenario has more than 40 tasks and threads, and at worst each takes a thread.
const THREAD_LIMIT: usize = DRIVERS * 40 + MAX_PROCS;
const MEMORY_GROWTH_LIMIT: usize = 256 << 20;
const REPORT_INTERVAL: Duration = Duration::from_secs(30);

/// What each driver is running, and since when.
static RUNNING: [Mutex<Option<(&str, Instant)>>; DRIVERS] = [const { Mutex::new(None) }; DRIVERS];
static COMPLETED: AtomicUsize = AtomicUsize::new(0);
static DRIVERS_ENDED: AtomicUsize = AtomicUsize::new(0);
static STOP: AtomicBool = AtomicBool::new(false);

#[test]
fn soak_finds_no_loss_duplicate_or_hang() {
    let duration = Duration::from_secs(read_setting("SOAK_SECONDS").unwrap_or(3));
    let seed = read_setting("SOAK_SEED").unwrap_or_else(|| fastrand::u64(..));
    print_uncaptured(&format!("SOAK_SEED={seed} SOAK_SECONDS={}", duration.as_secs()));
    panic::set_hook(Box::new(move |info| {
        if !info.payload().is::<tasks::PlannedPanic>() {
            print_uncaptured(&format!(
                "failed with SOAK_SEED={seed}: {info}\nrunning: {:?}",
                list_running_longer_than(Duration::ZERO)
            ));
            process::exit(101);
        }
    }));

    runtime::run(|| LazyLock::force(&sockets::LISTENER));
    let descriptors = count_descriptors();
    let mut rng = Rng::with_seed(seed);
    for driver in 0..DRIVERS {
        let rng = rng.fork();
        let body = move || run_driver(driver, rng);
        if driver < THREAD_DRIVERS { drop(thread::spawn(body)) } else { runtime::go(body) }
    }
    supervise_drivers(duration);
    support::wait_until("every task has ended", || runtime::metrics().tasks == 0);
    support::wait_until("every socket is closed", || count_descriptors() <= descriptors);
}

/// Each driver starts with another scenario, so that even the shortest run has them all.
fn run_driver(driver: usize, mut rng: Rng) {
    let (mut name, mut scenario) = SCENARIOS[driver];
    loop {
        *RUNNING[driver].lock() = Some((name, Instant::now()));
        scenario(&mut rng.fork());
        COMPLETED.fetch_add(1, Relaxed);
        if rng.u8(..20) == 0 {
            // Half the time a small count, where tasks contend for Ps.
            let max_count = if rng.bool() { 4 } else { MAX_PROCS };
            runtime::set_max_procs(rng.usize(1..=max_count));
        }
        if STOP.load(Relaxed) {
            break;
        }
        (name, scenario) = SCENARIOS[rng.usize(..SCENARIOS.len())];
    }
    *RUNNING[driver].lock() = None;
    DRIVERS_ENDED.fetch_add(1, Relaxed);
}

/// Stops the drivers after `duration`, and returns when they have ended.
fn supervise_drivers(duration: Duration) {
    let (start, memory_before) = (Instant::now(), support::memory_bytes());
    let mut next_report = REPORT_INTERVAL;
    loop {
        thread::sleep(Duration::from_millis(20));
        STOP.store(start.elapsed() >= duration, Relaxed);
        let stuck = list_running_longer_than(SCENARIO_TIMEOUT);
        assert!(stuck.is_empty(), "stuck: {stuck:?} at {} Ps\n{}", runtime::max_procs(), runtime::dump());
        let (threads, growth) = (support::thread_count(), support::memory_bytes().saturating_sub(memory_before));
        assert!(threads <= THREAD_LIMIT, "{threads} threads");
        assert!(growth <= MEMORY_GROWTH_LIMIT, "memory grew by {growth} bytes");

        let has_ended = DRIVERS_ENDED.load(Relaxed) == DRIVERS;
        if has_ended || start.elapsed() >= next_report {
            next_report += REPORT_INTERVAL;
            let (time, completed) = (start.elapsed(), COMPLETED.load(Relaxed));
            print_uncaptured(&format!(
                "{time:.0?}: {completed} scenarios, {threads} threads, {} MB more memory",
                growth >> 20
            ));
        }
        if has_ended {
            return;
        }
        assert!(start.elapsed() < duration + 2 * SCENARIO_TIMEOUT, "a driver never started");
    }
}

fn list_running_longer_than(limit: Duration) -> Vec<String> {
    let drivers = RUNNING.iter().enumerate().filter_map(|(driver, running)| Some((driver, (*running.lock())?)));
    let slow = drivers.filter(|(_, (_, since))| since.elapsed() >= limit);
    slow.map(|(driver, (name, since))| format!("{name} on driver {driver} for {:.1?}", since.elapsed())).collect()
}

/// Without the preemption timers, of which each P may open one.
fn count_descriptors() -> usize {
    let targets = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    targets.filter(|target| target.as_os_str() != "anon_inode:[perf_event]").count()
}

fn read_setting<T: FromStr>(name: &str) -> Option<T> {
    let text = env::var(name).ok()?;
    Some(text.trim().parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

/// Bypasses the harness's capture, so that the seed is printed even after a crash.
fn print_uncaptured(line: &str) {
    io::stderr().write_all(format!("soak: {line}\n").as_bytes()).unwrap();
}

/// Up to 2 ms, and mostly far less, so that timeouts race with what they wait for.
fn pick_random_delay(rng: &mut Rng) -> Duration {
    Duration::from_nanos(rng.u64(..2_000_000) >> rng.u8(..12))
}

/// Sometimes gives the scheduler a chance to move the caller.
fn perturb_schedule(rng: &mut Rng) {
    match rng.u8(..32) {
        0..4 => runtime::yield_now(),
        4 => runtime::time::sleep(pick_random_delay(rng)),
        5 => runtime::blocking(thread::yield_now),
        _ => {}
    }
}

/// Runs `body(index, rng)` `count` times at once, mostly on tasks and occasionally on an external thread.
fn run_concurrently(rng: &mut Rng, count: usize, body: impl Fn(usize, &mut Rng) + Sync) {
    let (body, finished) = (&body, &AtomicUsize::new(0));
    thread::scope(|threads| {
        runtime::scope(|tasks| {
            for index in 0..count {
                let mut own = rng.fork();
                let member = move || {
                    body(index, &mut own);
                    finished.fetch_add(1, Relaxed);
                };
                if rng.u8(..16) == 0 { drop(threads.spawn(member)) } else { drop(tasks.spawn(member)) }
            }
        });
    });
    assert_eq!(finished.load(Relaxed), count);
}
