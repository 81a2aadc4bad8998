//! Keeping the preemption signal away from runtime code that runs outside a critical section.
//!
//! Only the worker's own thread and its signal handler access the count, so compiler fences suffice.

use super::current::{OS_THREAD_WORKER, with_stable_worker};
use super::state::CurrentWorker;
use crate::sys::membarrier;

impl CurrentWorker {
    fn adjust_preempt_count(self, change: i64) {
        membarrier::light_fence();
        debug_assert!(self.preempt_count.get().checked_add_signed(change).is_some());
        self.preempt_count.add(change.cast_unsigned());
        membarrier::light_fence();
    }

    pub(crate) fn is_preemption_disabled(self) -> bool {
        self.preempt_count.get() != 0
    }
}

/// For a task that calls the runtime with its thread's thread-locals. It may lose its P, but must not be preempted while
/// it holds a spin lock. Calls nest, and do nothing on an external thread.
#[inline(always)]
pub(crate) fn disable_preemption_as_thread() {
    if let Some(worker) = OS_THREAD_WORKER.get() {
        worker.adjust_preempt_count(1);
    }
}

#[inline(always)]
pub(crate) fn enable_preemption_as_thread() {
    if let Some(worker) = OS_THREAD_WORKER.get() {
        worker.adjust_preempt_count(-1);
    }
}

/// Disables preemption of the calling task. Until it drops, the task neither parks nor enters a section as a task.
pub(crate) struct NoPreemptGuard(Option<CurrentWorker>);

impl NoPreemptGuard {
    pub(crate) fn new() -> NoPreemptGuard {
        let disable = |worker: &CurrentWorker| worker.adjust_preempt_count(1);
        NoPreemptGuard(with_stable_worker(|worker| worker.or_else(|| OS_THREAD_WORKER.get()).inspect(disable)))
    }
}

impl Drop for NoPreemptGuard {
    fn drop(&mut self) {
        if let Some(worker) = self.0 {
            worker.adjust_preempt_count(-1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sched::with_thread_tls;

    #[test]
    fn guard_covers_a_task_that_uses_its_threads_thread_locals() {
        crate::run(|| {
            let _lock = crate::lock_os_thread();
            let worker = crate::sched::worker::current_worker().unwrap();
            assert!(with_thread_tls(|| (NoPreemptGuard::new(), worker.is_preemption_disabled()).1));
            assert!(!worker.is_preemption_disabled());
        });
    }
}
