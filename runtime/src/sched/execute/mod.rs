//! Running tasks: the switch, the critical section that every feature works through, and the life of a worker.

mod switch;

mod preempt;

mod section;

mod blocking;
mod schedule;
mod sharded;
mod worker_loop;

pub(crate) use blocking::run_blocking_call;
pub(crate) use preempt::{handle_preempt_signal, run_reserve};
pub(crate) use schedule::{REMOTE_SPAWN_COUNT, TimerId};
pub(crate) use section::{CriticalSection, get_shard_hint, has_queued_tasks};
pub(crate) use sharded::Shards;
pub(crate) use switch::PendingSwitch;
pub(crate) use worker_loop::run_worker;
