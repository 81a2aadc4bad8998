//! Matching work, Ps and workers. Nothing here allocates or waits for a lock, except `notify::inject_task`, so the monitor
//! and the preemption handler can call it.

mod exclusive_poll;
mod sysmon_parker;
mod threads;

mod handoff;

mod notify;

mod pinned;

pub(crate) use exclusive_poll::EXCLUSIVE_POLL;
pub(crate) use handoff::*;
pub(crate) use notify::*;
pub(crate) use pinned::{park_pinned, requeue_pinned, wake_pinned};
pub(crate) use sysmon_parker::SYSMON;
pub(crate) use threads::{THREADS, can_get_worker, get_worker_count, set_max_threads};
