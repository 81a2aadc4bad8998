//! The processor (Go's P), its queues, and the sets of idle Ps and parked workers.

mod idle;
mod marks;
mod run_next;
mod shared_queue;

mod global_queue;
mod overflow;

mod state;

mod enqueue;
mod local_queue;
mod table;

pub(crate) use global_queue::GLOBAL_QUEUE;
pub(crate) use idle::{IDLE, MAX_WORKERS, ParkedOn, WakeTarget, WorkerSet};
pub(crate) use idle::{get_effective_parallelism, get_enabled_proc_count, get_proc_count};
pub(crate) use state::{LocalProc, Proc, ProcState, ProcStats, Request, StealSnapshot};
pub(crate) use table::PROCS;
