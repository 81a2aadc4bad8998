//! All fibers, so that started tasks can be found. It changes only when one is created or destroyed.

use super::header::FiberRef;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::util::shrink::Shrink;
use crate::util::spin_lock::SpinLock;

pub(crate) static ALL_FIBERS: FiberRegistry =
    FiberRegistry { fibers: SpinLock::new(Vec::new()), len: AtomicUsize::new(0), stack_bytes: AtomicUsize::new(0) };

/// The totals are written under the lock, and read without it.
pub(crate) struct FiberRegistry {
    fibers: SpinLock<Vec<FiberRef>>,
    len: AtomicUsize,
    stack_bytes: AtomicUsize,
}

impl FiberRegistry {
    pub(super) fn add(&self, fiber: FiberRef) -> FiberRef {
        let mut fibers = self.fibers.lock();
        fiber.data.registry_index.store(fibers.len(), Relaxed);
        fibers.push(fiber);
        self.len.store(fibers.len(), Relaxed);
        self.stack_bytes.store(self.stack_bytes() + fiber.stack().size(), Relaxed);
        fiber
    }

    pub(super) fn remove(&self, fiber: FiberRef) {
        let mut fibers = self.fibers.lock();
        let index = fiber.data.registry_index.load(Relaxed);
        fibers.swap_remove(index);
        if let Some(moved) = fibers.get(index) {
            moved.data.registry_index.store(index, Relaxed);
        }
        fibers.shrink_if_sparse();
        self.len.store(fibers.len(), Relaxed);
        self.stack_bytes.store(self.stack_bytes() - fiber.stack().size(), Relaxed);
    }

    /// No fiber is destroyed during the call.
    pub(crate) fn with<R>(&self, f: impl FnOnce(&[FiberRef]) -> R) -> R {
        f(&self.fibers.lock())
    }

    pub(crate) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    pub(crate) fn stack_bytes(&self) -> usize {
        self.stack_bytes.load(Relaxed)
    }
}
