//! The models, and what they share.

use crate::harness::threads::{WaitKey, sleep, wait_until_quiescent, wake_sleepers};
use crate::harness::{StaticCell, check};
use crate::stubs::cpu_limit::{CPU_LIMIT, CpuLimit};
use crate::sys::clock::NEVER;
use crate::sys::membarrier::{MEMBARRIER, Membarrier};
use crate::sys::thread::start_deferred_thread;
use crate::{sched, spawn};
use std::time::Duration;

macro_rules! models {
    ($($module:ident { $($name:ident,)* })*) => {
        $(mod $module;)*

        pub(crate) fn find_model(name: &str) -> Option<fn()> {
            match name {
                $($(concat!(stringify!($module), "::", stringify!($name)) => Some($module::$name),)*)*
                _ => None,
            }
        }
    };
}

include!("list.rs");

/// Expires as soon as a thread sleeps until it, and so at any moment.
const TIMEOUT: Duration = Duration::from_micros(1);

static COMPLETED_COUNT: StaticCell<usize> = StaticCell::new(0);

fn record_completion() {
    COMPLETED_COUNT.update(|count| count + 1);
}

/// Waits for quiescence. A lower count than `expected` is then a lost wakeup.
#[track_caller]
fn assert_completed(expected: usize) {
    wait_until_quiescent();
    assert_eq!(COMPLETED_COUNT.get(), expected, "every thread sleeps; left: the completions, right: those expected");
}

/// For sharing with tasks. The end of the execution frees it.
fn leak<T>(value: T) -> &'static T {
    Box::leak(Box::new(value))
}

/// Blocks threads in the kernel until it is opened. A task keeps its worker and its P meanwhile.
#[derive(Default)]
struct Gate(StaticCell<bool>);

impl Gate {
    fn wait(&self) {
        if !self.0.get() {
            sleep(WaitKey::Futex(std::ptr::from_ref(self).addr()), NEVER);
        }
    }

    fn open(&self) {
        self.0.set(true);
        wake_sleepers(WaitKey::Futex(std::ptr::from_ref(self).addr()));
    }
}

/// A task that needs a worker and a P of its own: it completes, and then keeps both.
fn occupy_worker() {
    record_completion();
    Gate::default().wait();
}

/// Starts the runtime without any of its threads.
fn start_runtime(proc_count: usize) {
    CPU_LIMIT.set(CpuLimit { affinity: 1, procs: proc_count });
    sched::start();
}

/// Starts the runtime and its spawner, and leaves `worker_count` workers parked, which is also the thread cap. Call it in
/// `prepare`.
fn start_workers(proc_count: usize, worker_count: usize) {
    start_runtime(proc_count.max(worker_count));
    sched::set_max_threads(worker_count);
    start_deferred_thread(c"runtime-spawner");
    if worker_count > 1 {
        let gate = leak(Gate::default());
        for _ in 1..worker_count {
            spawn::go(|| gate.wait());
        }
        wait_until_quiescent();
        spawn::go(|| gate.open());
        wait_until_quiescent();
        sched::set_proc_count(proc_count);
    }
    wait_until_quiescent();
    assert_eq!(sched::collect_stats().idle_threads, worker_count);
}

/// Starts a task, which blocks until the gate is opened and then runs `body`. Call it in `prepare`.
fn start_gated_task(body: impl FnOnce() + Send + 'static) -> &'static Gate {
    let gate = leak(Gate::default());
    spawn::go(move || {
        // A worker's first entry with a new P takes the slow path, whose full fence would hide a missing one in `body`.
        drop(sched::CriticalSection::enter());
        gate.wait();
        body();
    });
    wait_until_quiescent();
    gate
}
