//! The monitor (Go's sysmon), which keeps one task from stalling the rest.
//!
//! - A **blocked** worker loses its P.
//! - A task **past its time slice**, while other work waits, is asked to yield. If it makes no runtime call, its CPU timer
//!   preempts it.
//! - **Events** (due timers, ready sockets, injected tasks) that no P is getting to go to the P that is cheapest to
//!   interrupt.
//! - Under a **fractional quota**, the last P is paused and resumed.
//! - Under **contention**, fewer Ps run if that is faster.
//!
//! A preempted task may hold any lock, malloc's included, so the monitor never allocates or waits for a lock. It prints
//! only one constant warning, when the runtime has already stalled.

mod enabled_procs;
mod recovery;
mod retake;

mod scan;

mod interval;

pub(crate) use enabled_procs::EnabledProcs;
pub(crate) use interval::run_monitor;
pub(crate) use scan::Scanner;
