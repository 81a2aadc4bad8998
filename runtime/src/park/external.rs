//! The external threads that have long been parked, and that only a task or another thread can wake.

use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos};
use crate::sys::mutex::{Mutex, MutexGuard};
use crate::task::WaitReason;
use crate::util::parker::Parker;
use std::collections::BTreeMap;

/// Shorter waits are not listed, and so take no lock.
const LISTING_DELAY: Nanos = 100 * MILLISECOND;

/// By the address of the parker. A listed thread cannot continue while another thread holds the lock.
static PARKED: Mutex<BTreeMap<usize, WaitReason>> = Mutex::new(BTreeMap::new());

fn lock_parked_threads() -> MutexGuard<'static, BTreeMap<usize, WaitReason>> {
    PARKED.lock()
}

/// As [`Parker::park_until`].
pub(crate) fn wait(parker: &Parker, reason: WaitReason, deadline: Nanos) -> bool {
    if deadline != NEVER || reason.can_end_by_itself() {
        return parker.park_until(deadline);
    }
    if !parker.park_until(clock::now() + LISTING_DELAY) {
        let address = std::ptr::from_ref(parker).expose_provenance();
        lock_parked_threads().insert(address, reason);
        parker.park_until(NEVER);
        lock_parked_threads().remove(&address);
    }
    true
}

/// Keeps the listed threads parked.
pub(crate) struct ParkedThreads(MutexGuard<'static, BTreeMap<usize, WaitReason>>);

impl ParkedThreads {
    /// `None` if a thread is adding or removing its entry.
    pub(crate) fn hold() -> Option<ParkedThreads> {
        PARKED.try_lock().map(ParkedThreads)
    }

    pub(crate) fn reasons(&self) -> Vec<WaitReason> {
        self.0.values().copied().collect()
    }

    pub(crate) fn are_all_asleep(&self) -> bool {
        // SAFETY: a parker outlives its entry.
        self.0.keys().all(|&parker| unsafe { &*std::ptr::with_exposed_provenance::<Parker>(parker) }.is_parked())
    }
}
