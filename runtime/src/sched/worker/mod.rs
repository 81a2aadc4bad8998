//! The worker (Go's M): which P it owns, how running code finds it, and how it is kept out of the runtime.

mod ownership;

mod state;

mod current;

mod no_preempt;
mod stop_the_world;

pub(crate) use current::*;
pub(crate) use no_preempt::{NoPreemptGuard, disable_preemption_as_thread, enable_preemption_as_thread};
pub(crate) use ownership::{EnterResult, ObservedBy};
pub(crate) use state::{CurrentWorker, FinishedFiber, WORKERS, Worker, WorkerState, get_owner, get_reserve};
pub(crate) use stop_the_world::{StopTheWorld, WORLD};
