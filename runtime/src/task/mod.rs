//! The task (Go's G): what it is made of, the sole right to run it, and how it waits. Nothing here schedules.

mod activity;
mod block_cache;
mod fiber_pool;
mod fiber_registry;
mod header;
mod join_state;
mod lock_holder;
mod preempted;
mod runnable;
mod test_context;
mod wait;
mod wait_reason;

pub(crate) use activity::Activity;
#[cfg(feature = "test-util")]
pub(crate) use activity::ActivityObserver;
pub(crate) use block_cache::BlockCache;
pub(crate) use fiber_pool::{FiberCache, POOL};
pub(crate) use fiber_registry::ALL_FIBERS;
pub(crate) use header::{DEFAULT_STACK_SIZE, FiberRef, Options, PreemptedState, TaskMeta, TaskMetaSnapshot, TaskState};
pub(crate) use join_state::{Finished, Joining};
pub(crate) use lock_holder::{AwaitedLock, TaskTag};
pub(crate) use preempted::PREEMPTED;
pub(crate) use runnable::{Header, Runnable, Vtable, Wakeup, Work};
pub(crate) use test_context::{TestContext, TestPhase, TestState};
pub(crate) use wait::{Node, Queue, TIMED_OUT, WaitList, WaitQueue, Waiter, WaiterKind, Wakeups};
pub(crate) use wait_reason::WaitReason;
