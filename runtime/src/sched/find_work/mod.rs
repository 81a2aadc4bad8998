//! What a worker does on its scheduler stack: periodic maintenance, and the search for a task.

mod ready_batch;

mod poller;
mod steal;
mod timers;

mod events;

mod maintenance;

mod search;

pub(crate) use poller::{iterate_shards, select_shard};
pub(crate) use ready_batch::deliver_wakeup;
pub(crate) use search::find_work;
pub(crate) use timers::{get_expiring_proc, sleep_as_poller, wake_poller_for_timer};
