//! Model checks of the runtime's protocols, with [loom], on the code that ships.
//!
//! A model runs every interleaving that has at most its *bound* of preemptions and of stale loads, which return an older
//! value as a weak CPU may. It fails on an assertion (the runtime's own included), a deadlock, a data race on a
//! [`Data`](harness::Data), a fiber's stack or a local run queue, or an atomic that is used after it is freed.
//! `LOOM_MAX_PREEMPTIONS` replaces every bound. To add a model, write a function in `models/` and name it in
//! `models/list.rs`.
//!
//! # What is stubbed
//!
//! Each directory below is compiled whole from `runtime/src`. These parts are replaced:
//!
//! | Part | Replacement |
//! |---|---|
//! | `sys::atomic` | Loom's atomics. A `Counter` is a plain cell |
//! | `sys::{affinity, clock, futex, membarrier, thread}`, the CPU timer | A virtual clock, and loom's threads. The service thread never runs, and the spawner and the monitor only if a model starts them. A task gets its preemption signal where the model says |
//! | `sys::epoll`, parts of `sys::fd` | Edge-triggered shards of simulated sockets, which are never writable |
//! | `fiber/` | Coroutines that move between loom's threads, each with its own thread-locals. `is_saved` is a loom atomic that the next context sets, as in the real switch |
//! | The callers of `fiber/stack/resume` | One resumer and one modifier, around the shipped `ResumeState` and `SwitchContext` |
//! | `cpu_limit/`, `pacing/`, `thread_settings` | The model's P count and pauses, and no settings |
//! | `crossbeam-deque` | A queue with one atomic length, which may be stale, and no fence |
//! | `util::{backoff, random}` | A sleep until an atomic that the loop reads has changed, and a counter |
//! | Four constants of `tuning` | No spin before parking, no delay before stealing, and a local queue of two tasks |
//!
//! # What is not modelled
//!
//! - `sys/` itself, `net/`, `signal`, `compat/`, `interpose/`, `diagnostics/`, panics, the service thread, fibers without
//!   their own thread-locals, and more than five threads.
//! - `fiber/`, except the resume handshake. In particular, nothing here checks that the page-release sweep and the guard
//!   evictor make their heavy fences.
//! - In `driver/fd_table`, the creation of a page, the flags, and a number that is closed and reused during a call.
//! - Signals at other instructions than a model names, and the switch out of a futex wait.
//! - std's `Arc`, `Once`, `OnceLock` and atomics (as in `util::append_only_table`). They run, but loom neither preempts
//!   nor reorders them, and takes no ordering from them.
//! - Most of the monitor's models allow a preemption or a stale load, but not both, and without a preemption loom tries at
//!   most two schedules. The fences of a retake and of the monitor's parking therefore have models of their own.
//! - Races on plain memory other than those named above.
//! - Faults that loom's approximations hide: a store here continues a release sequence, an exchange reads the latest
//!   value, and a `SeqCst` fence or a futex wakeup orders everything before it.

// The models use only a part of the shipped code. This crate's own modules deny dead code.
#![allow(dead_code, unused_imports, unused_macros, unexpected_cfgs)]

extern crate self as crossbeam_deque;

#[deny(unused)]
#[macro_use]
mod harness;
#[deny(unused)]
mod stubs;
// At the root, because shipped files name it in `pub(in crate::fiber)`.
#[deny(unused)]
#[path = "stubs/fiber.rs"]
mod fiber;

use stubs::deque::{Steal, Stealer, Worker};
use stubs::{cpu_limit, pacing, sys, thread_settings, tuning, util};

#[path = "../../runtime/src/chan/mod.rs"]
mod chan;
#[path = "../../runtime/src/config.rs"]
mod config;
#[path = "../../runtime/src/context/mod.rs"]
mod context;
#[path = "../../runtime/src/driver/mod.rs"]
mod driver;
#[path = "../../runtime/src/fallback.rs"]
mod fallback;
#[path = "../../runtime/src/future/mod.rs"]
mod future;
#[path = "../../runtime/src/io/mod.rs"]
mod io;
#[path = "../../runtime/src/park/mod.rs"]
mod park;
#[path = "../../runtime/src/sched/mod.rs"]
mod sched;
#[path = "../../runtime/src/spawn/mod.rs"]
mod spawn;
#[path = "../../runtime/src/sync/mod.rs"]
mod sync;
#[path = "../../runtime/src/task/mod.rs"]
mod task;
#[path = "../../runtime/src/time/mod.rs"]
mod time;

#[deny(unused)]
mod models;

const HOOKS: sched::Hooks =
    sched::Hooks { on_start: || {}, on_service_interval: || {}, on_service_wakeup: || {}, may_migrate: |_| true };

fn main() {
    let name = std::env::args().nth(1).expect("usage: loom-models MODULE::MODEL");
    harness::install_failure_handlers();
    models::find_model(&name).unwrap_or_else(|| panic!("no model is named {name:?}"))();
}
