//! Passive event sources: the scheduler polls them, and queues the wakeups that they return.

pub(crate) mod fd_table;
pub(crate) mod netpoll;
pub(crate) mod readiness;
pub(crate) mod source_pool;
pub(crate) mod timer_heap;
#[cfg(feature = "test-util")]
pub(crate) mod virtual_timers;
