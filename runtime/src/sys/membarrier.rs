//! A store-load fence split in two: free on the side that runs often, a system call on the other.

use super::clock::{self, MICROSECOND, Nanos};
use super::errno::LastErrno;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::*, compiler_fence, fence};

/// The minimum time between two heavy fences in the process. Each interrupts every CPU that runs one of its threads.
const MIN_INTERVAL: Nanos = 50 * MICROSECOND;

/// The earliest time that no caller has reserved for its fence.
static NEXT_SLOT: AtomicU64 = AtomicU64::new(0);
static FENCE_COUNT: AtomicU64 = AtomicU64::new(0);
static ASYMMETRIC: AtomicBool = AtomicBool::new(false);
pub(crate) static LAST_ERRNO: LastErrno = LastErrno::new();

fn membarrier(command: libc::c_int) -> bool {
    // SAFETY: the call takes no pointer.
    LAST_ERRNO.check(unsafe { libc::syscall(libc::SYS_membarrier, command, 0, 0) })
}

/// Call once, before any other function here.
pub(crate) fn init() {
    ASYMMETRIC.store(membarrier(libc::MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED), Relaxed);
}

/// If false, the kernel refused `membarrier`, and the frequent side needs a full fence of its own.
pub(crate) fn is_asymmetric() -> bool {
    ASYMMETRIC.load(Relaxed)
}

#[inline(always)]
pub(crate) fn light_fence() {
    compiler_fence(SeqCst);
}

/// Turns every [`light_fence`] in the process into a full fence. Returns false if it could not, as under a sandbox that
/// was entered after [`init`]. It sleeps to keep to the rate limit, so the caller must hold no spin lock.
#[must_use]
pub(crate) fn heavy_fence() -> bool {
    fence(SeqCst);
    if !is_asymmetric() {
        return true;
    }
    let now = clock::now();
    let slot = NEXT_SLOT.update(Relaxed, Relaxed, |slot| slot.max(now) + MIN_INTERVAL);
    while clock::now() < slot {
        super::futex::wait(&super::atomic::AtomicU32::new(0), 0, slot);
    }
    FENCE_COUNT.fetch_add(1, Relaxed);
    let is_fenced = membarrier(libc::MEMBARRIER_CMD_PRIVATE_EXPEDITED);
    fence(SeqCst);
    is_fenced
}

/// The number of `membarrier` calls that [`heavy_fence`] has made.
pub(crate) fn get_fence_count() -> u64 {
    FENCE_COUNT.load(Relaxed)
}
