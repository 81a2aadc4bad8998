//! The scheduler, as programs see it. Every test runs in a child process, which has a runtime of its own.

mod backlog;
mod blocking;
mod exit;
mod fairness;
mod locked_allocator;
mod migration;
mod order;
mod overflow;
mod paced_procs;
mod poller;
mod preemption;
mod procs;
mod sockets;
mod stealing;
mod tasks;
mod threads;

use runtime::JoinHandle;
use runtime::net::{TcpListener, TcpStream};
use std::hint::spin_loop;
use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;
use support::{compute_for, tasks_migrate};

const MILLISECOND: Duration = Duration::from_millis(1);

/// Runs `body` as the main task, once for each P count.
#[track_caller]
fn run_in_task_with_procs(counts: &[usize], body: impl Fn() + Sync) {
    support::run_with_proc_counts(counts, || runtime::run(&body));
}

/// Runs `body` as the main task, with the perf timer where there is one, and without it.
#[track_caller]
fn run_with_each_timer(proc_count: usize, body: impl Fn() + Sync) {
    for setting in ["perftimer=1", "perftimer=0"] {
        support::Child::new().procs(proc_count).debug(setting).run(|| runtime::run(&body));
    }
}

#[track_caller]
fn run_without_preemption(procs: usize, body: impl FnOnce() + Send) {
    support::Child::new().procs(procs).debug("asyncpreemptoff=1").run(|| runtime::run(body));
}

/// Whether preempted tasks give up their threads in this build and on this system.
fn can_switch_in_handler() -> bool {
    !runtime::fallbacks().iter().any(|fallback| fallback.contains("keep their threads"))
}

fn spawn_many<T, F>(count: usize, task: impl FnMut(usize) -> F) -> Vec<JoinHandle<T>>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    (0..count).map(task).map(runtime::spawn).collect()
}

fn join_all<T>(tasks: Vec<JoinHandle<T>>) -> Vec<T> {
    tasks.into_iter().map(|task| task.join().unwrap()).collect()
}

fn get_thread_id() -> libc::pid_t {
    // SAFETY: the call has no preconditions.
    unsafe { libc::gettid() }
}

/// A flag that tasks wait for without calling the runtime.
#[derive(Clone, Default)]
struct Flag(Arc<AtomicBool>);

impl Flag {
    fn set(&self) {
        self.0.store(true, SeqCst);
    }

    fn is_set(&self) -> bool {
        self.0.load(SeqCst)
    }

    /// Waits without entering the runtime or the kernel.
    fn spin(&self) {
        while !self.is_set() {
            spin_loop();
        }
    }
}

/// A loopback connection to a task that sends everything back.
fn connect_to_echo_task() -> TcpStream {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (server, _) = listener.accept().unwrap();
    runtime::go(move || _ = std::io::copy(&mut &server, &mut &server));
    client
}

fn assert_round_trip(mut stream: impl Read + Write, byte: u8) {
    let mut reply = [0];
    stream.write_all(&[byte]).unwrap();
    stream.read_exact(&mut reply).unwrap();
    assert_eq!(reply, [byte]);
}

/// Returns once timers and a socket have both been served `rounds` times.
fn tick_and_echo(rounds: u8) {
    let stream = connect_to_echo_task();
    for round in 0..rounds {
        runtime::time::sleep(MILLISECOND);
        assert_round_trip(&stream, round);
    }
}

/// Starts tasks whose timers are always due, more of them than one P can serve.
fn start_timer_overload() {
    let repeat_sleep = || loop {
        let start = std::time::Instant::now();
        while start.elapsed() < Duration::from_micros(3) {}
        runtime::time::sleep(Duration::from_micros(20));
    };
    (0..if tasks_migrate() { 500 } else { 10 }).for_each(|_| runtime::go(repeat_sleep));
}
