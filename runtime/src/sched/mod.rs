//! The scheduler. `docs/architecture.md` has the glossary, the state tables, and which code may allocate, lock or park.
//!
//! Each directory imports only from those listed above it. To follow a task, read `execute/schedule`, `proc/local_queue`,
//! `execute/worker_loop`, `find_work/search` and `execute/switch`. The two central protocols are in `worker/ownership`
//! and `proc/idle`.

mod policy;

mod instrument;

mod proc;

mod worker;

mod dispatch;

mod find_work;

mod execute;

mod sysmon;

mod control;

mod inspect;

pub(crate) use control::{Hooks, read_cpu_limit, set_default_proc_count, set_proc_count, start};
pub(crate) use control::{get_service_thread_count, spawn_service_thread, wake_service_thread};
pub(crate) use dispatch::{get_worker_count, set_max_threads};
pub(crate) use execute::{
    CriticalSection, PendingSwitch, Shards, TimerId, get_shard_hint, has_queued_tasks, run_blocking_call,
};
pub(crate) use find_work::select_shard;
pub(crate) use inspect::{
    ActiveTask, SchedulerStats, TaskStack, TaskStatus, TaskWalk, collect_stats, has_timer, is_quiescent,
};
pub(crate) use instrument::{DELAY_BUCKETS, get_coarse_time, trace_buffer};
pub(crate) use proc::{get_effective_parallelism, get_enabled_proc_count, get_proc_count};
#[cfg(feature = "tracing")]
pub(crate) use worker::uses_fiber_tls;
pub(crate) use worker::{
    NoPreemptGuard, can_suspend_caller, confirm_caller_in_runtime, get_task_tag, is_caller_in_runtime,
    with_current_task, with_thread_tls,
};
