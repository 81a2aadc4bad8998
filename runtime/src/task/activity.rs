//! Tells a test's virtual clock whether any of its tasks can run. Without the feature `test-util`, all of it is empty.
//!
//! **Invariant:** from the moment that a task is spawned or woken until it next waits or ends, it is counted as one unit
//! of work. Whoever spawns or wakes it begins that unit, so the count does not touch 0 while tasks wake each other.

use super::wait_reason::WaitReason;

pub(crate) trait ActivityObserver: Sync {
    /// Has the caller use the test's clock and timers.
    fn enter(&'static self);
    fn leave(&self);
    fn begin_work(&self);
    /// The caller holds no spin lock.
    fn end_work(&'static self);
    fn begin_wait(&self, reason: WaitReason);
    fn end_wait(&self, reason: WaitReason);
    /// A future has begun to wait for a descriptor.
    fn record_async_io(&self);
    /// The test has started a thread, or has begun to wait for a child process.
    fn record_outside_work(&self);
}

/// The observer of a test in virtual time, or none.
#[derive(Clone, Copy, Default)]
pub(crate) struct Activity(#[cfg(feature = "test-util")] Option<&'static dyn ActivityObserver>);

impl Activity {
    #[cfg(feature = "test-util")]
    pub(crate) fn new(observer: &'static dyn ActivityObserver) -> Activity {
        Activity(Some(observer))
    }

    #[inline(always)]
    pub(crate) fn notify(self, call: impl FnOnce(&'static dyn ActivityObserver)) {
        let observer = cfg_select! { feature = "test-util" => self.0, _ => None };
        if let Some(observer) = observer {
            call(observer);
        }
    }
}
