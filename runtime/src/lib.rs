//! Goroutines for Rust: tasks with stacks of their own, on a preemptive, work-stealing scheduler.
//!
//! Write blocking code, as for threads. A task that waits is parked, and its thread runs another.
//!
//! ```
//! use runtime::{chan, sync::WaitGroup};
//!
//! #[runtime::main]
//! fn main() {
//!     let (tx, rx) = chan::bounded(0);
//!     let wg = WaitGroup::new();
//!     for name in ["Taro", "Jiro", "Saburo"] {
//!         let tx = tx.clone();
//!         wg.go(move || tx.send(format!("Hello {name}")).unwrap());
//!     }
//!     drop(tx);
//!     for line in rx {
//!         println!("{line}");
//!     }
//!     wg.wait();
//! }
//! ```
//!
//! - **Safe Rust stays safe.** A task has a guarded stack and its own thread-locals, which move with it between threads.
//! - **Nothing stalls the rest.** A task may block in the kernel or compute without end, and the others run on.
//! - **It fits its container.** The number of tasks that compute at once, the *P count*, follows the CPU quota.
//!
//! There is one runtime per process, started on first use. Every call also works on a plain thread, where waiting blocks
//! that thread. When `main` returns, the process ends without waiting for other tasks.
//!
//! # Where to look
//!
//! | To | Use |
//! |---|---|
//! | Enter the runtime | [`#[main]`](macro@main), [`#[test]`](macro@test), [`run`] |
//! | Start a task | [`go`], [`spawn`](spawn()), [`scope`], [`Builder`] |
//! | Communicate | [`chan`], [`select!`] |
//! | Lock, count and wait | [`sync`] |
//! | Sleep, time out and cancel | [`time`], [`context`] |
//! | Use sockets, pipes and signals | [`net`], [`io`], [`signal`] |
//! | Run child processes | [`process`] |
//! | Serve HTTP | `http`, with the feature of that name |
//! | Park in other crates' blocking calls | [`park_blocking_calls!`] |
//! | Guide the scheduler | [`blocking`], [`yield_now`], [`lock_os_thread`] |
//! | Mix with async code | [`block_on`], [`spawn_async`] |
//! | Read or set limits | [`max_procs`], [`set_max_procs`], [`cpu_limit`](cpu_limit()), [`max_threads`], [`set_max_threads`] |
//! | See inside | [`metrics`], [`dump`], [`fallbacks`] |
//! | Use crates that assume few threads | [`compat`] |
//!
//! # Limits
//!
//! The runtime is for Linux, on x86-64 and aarch64. A task's thread-locals are built on glibc's private interfaces, which
//! are checked at start-up; without them each started task keeps an OS thread. A stack does not grow: it is 1 MiB unless
//! [`Builder::stack_size`] says otherwise. A task takes up an OS thread while it is blocked in the kernel, except in
//! the calls that [`park_blocking_calls!`] parks. It can change threads at any instruction, unless it holds [`lock_os_thread`].
//!
//! The repository's `docs/` directory has a guide, a table for Go programmers, and the design.

#![warn(missing_docs)]

#[cfg(not(all(
    target_os = "linux",
    target_pointer_width = "64",
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("gmp-runtime supports only Linux on x86-64 and aarch64");

// Each module uses only those above it.
mod sys;

mod tuning;

mod util;

mod cpu_limit;

mod config;

mod pacing;

mod fallback;

mod thread_settings;

mod fiber;

mod task;

mod driver;

mod sched;

mod park;

mod spawn;

mod future;

pub mod chan;

pub mod context;
pub mod time;

pub mod io;
pub mod sync;

pub mod net;
pub mod process;
pub mod signal;

#[cfg(feature = "http")]
pub mod http;

pub mod compat;
mod interpose;

mod diagnostics;
mod limits;

mod testing;

mod attributes;

#[cfg(test)]
mod property;

/// The only calls from a lower layer to a higher one.
const HOOKS: sched::Hooks = sched::Hooks {
    on_start: || {
        interpose::start();
        (diagnostics::HOOKS.on_start)();
    },
    on_service_interval: || {
        interpose::sweep_waiters();
        (diagnostics::HOOKS.on_service_interval)();
    },
    on_service_wakeup: || {
        interpose::deliver_deferred_wakes();
        (diagnostics::HOOKS.on_service_wakeup)();
        testing::check_for_deadlock();
    },
    may_migrate: interpose::may_migrate,
};

pub use attributes::{main, test};
pub use cpu_limit::CpuLimit;
pub use diagnostics::{
    Dump, Histogram, Metrics, TaskGroup, TaskInfo, TaskState, current_task, dump, fallbacks, metrics,
};
pub use future::{block_on, spawn_async};
pub use limits::{cpu_limit, max_procs, max_threads, set_default_max_procs, set_max_procs, set_max_threads};
pub use spawn::{Builder, JoinHandle, ThreadLock, blocking, go, lock_os_thread, run, spawn, yield_now};
pub use spawn::{Scope, ScopedJoinHandle, scope};

/// What the attribute macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use crate::interpose::__private::*;
    pub use crate::spawn::main;
    pub use crate::testing::__private::*;
}
