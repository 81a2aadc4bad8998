//! `lock_api`'s traits for the raw locks. Any task or thread may unlock them, so each guard's state is [`GuardSend`].

use super::mutex::RawMutex;
use super::rwlock::{NO_WAIT, RawRwLock, ReadMode};
use crate::sys::clock::{self, NEVER};
use crate::task::WaitReason;
use lock_api::GuardSend;
use std::time::{Duration, Instant};

const GUARD: GuardSend = GuardSend::new();

// SAFETY: only the caller that locks `state`, or that receives a handoff, gets a guard, and both synchronize with the
// previous unlock. A waiter borrows the mutex, so one that is moved or dropped has none.
unsafe impl lock_api::RawMutex for RawMutex {
    const INIT: RawMutex = RawMutex::new();
    type Guard = GuardSend;

    #[inline]
    fn lock(&self) -> GuardSend {
        self.acquire(WaitReason::Mutex, NEVER);
        GUARD
    }

    #[inline]
    fn try_lock(&self) -> Option<GuardSend> {
        self.try_acquire_if_unlocked().then_some(GUARD)
    }

    #[inline]
    unsafe fn unlock(&self, _: GuardSend) {
        self.release();
    }

    #[inline]
    fn is_locked(&self) -> bool {
        self.is_held()
    }
}

// SAFETY: a handoff leaves the mutex locked and wakes exactly one waiter as the holder.
unsafe impl lock_api::RawMutexFair for RawMutex {
    #[inline]
    unsafe fn unlock_fair(&self, _: GuardSend) {
        self.release_fair();
    }
}

// SAFETY: a waiter that times out was not handed the mutex, and gets no guard.
unsafe impl lock_api::RawMutexTimed for RawMutex {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_for(&self, timeout: Duration) -> Option<GuardSend> {
        (self.try_acquire() || self.acquire(WaitReason::Mutex, clock::after(timeout))).then_some(GUARD)
    }

    fn try_lock_until(&self, deadline: Instant) -> Option<GuardSend> {
        self.acquire(WaitReason::Mutex, clock::at(deadline)).then_some(GUARD)
    }
}

// SAFETY: a writer holds `writers`, has blocked every reader counter and has seen the last reader unlock. A waiter
// borrows the lock, so one that is moved or dropped has none.
unsafe impl lock_api::RawRwLock for RawRwLock {
    const INIT: RawRwLock = RawRwLock::new();
    type SharedGuard = GuardSend;
    type ExclusiveGuard = GuardSend;

    #[inline(always)]
    fn lock_shared(&self) -> GuardSend {
        self.acquire_read(ReadMode::Fair, || NEVER);
        GUARD
    }

    #[inline]
    fn try_lock_shared(&self) -> Option<GuardSend> {
        self.acquire_read(ReadMode::Fair, || NO_WAIT).then_some(GUARD)
    }

    #[inline]
    unsafe fn unlock_shared(&self, _: GuardSend) {
        self.release_read();
    }

    #[inline]
    fn lock_exclusive(&self) -> GuardSend {
        self.acquire_write(NEVER);
        GUARD
    }

    fn try_lock_exclusive(&self) -> Option<GuardSend> {
        self.acquire_write(NO_WAIT).then_some(GUARD)
    }

    #[inline]
    unsafe fn unlock_exclusive(&self, _: GuardSend) {
        self.admit_readers();
        self.writers.release();
    }

    // The sum of the reader counters is exact only while they are blocked, so this tries to lock.
    fn is_locked(&self) -> bool {
        let Some(guard) = self.try_lock_exclusive() else { return true };
        // SAFETY: `guard` is from this lock's exclusive acquisition on the previous line.
        unsafe { self.unlock_exclusive(guard) };
        false
    }

    // A recursive read fails only if the counters are blocked and no reader is active.
    fn is_locked_exclusive(&self) -> bool {
        let is_readable = self.acquire_read(ReadMode::Recursive, || NO_WAIT);
        if is_readable {
            self.release_read();
        }
        !is_readable
    }
}

// SAFETY: these differ from the plain unlocks only in which waiter gets `writers` next.
unsafe impl lock_api::RawRwLockFair for RawRwLock {
    unsafe fn unlock_shared_fair(&self, _: GuardSend) {
        self.release_read();
    }

    unsafe fn unlock_exclusive_fair(&self, _: GuardSend) {
        self.admit_readers();
        self.writers.release_fair();
    }
}

// SAFETY: a call that times out undoes its steps, and returns no guard.
unsafe impl lock_api::RawRwLockTimed for RawRwLock {
    type Duration = Duration;
    type Instant = Instant;

    fn try_lock_shared_for(&self, timeout: Duration) -> Option<GuardSend> {
        self.acquire_read(ReadMode::Fair, || clock::after(timeout)).then_some(GUARD)
    }

    fn try_lock_shared_until(&self, deadline: Instant) -> Option<GuardSend> {
        self.acquire_read(ReadMode::Fair, || clock::at(deadline)).then_some(GUARD)
    }

    fn try_lock_exclusive_for(&self, timeout: Duration) -> Option<GuardSend> {
        self.acquire_write(clock::after(timeout)).then_some(GUARD)
    }

    fn try_lock_exclusive_until(&self, deadline: Instant) -> Option<GuardSend> {
        self.acquire_write(clock::at(deadline)).then_some(GUARD)
    }
}

// SAFETY: `writers` is held until the caller is counted as a reader, so no writer intervenes.
unsafe impl lock_api::RawRwLockDowngrade for RawRwLock {
    unsafe fn downgrade(&self, guard: GuardSend) -> GuardSend {
        self.admit_readers();
        // SAFETY: a writer that has admitted readers holds only `writers`, which makes it an upgradable reader.
        unsafe { lock_api::RawRwLockUpgradeDowngrade::downgrade_upgradable(self, guard) }
    }
}

// SAFETY: an upgradable reader holds `writers`, which excludes writers and other upgradable readers. A failed upgrade
// keeps that mutex.
unsafe impl lock_api::RawRwLockUpgrade for RawRwLock {
    type UpgradableGuard = GuardSend;

    fn lock_upgradable(&self) -> GuardSend {
        self.acquire_upgradable(NEVER);
        GUARD
    }

    fn try_lock_upgradable(&self) -> Option<GuardSend> {
        self.writers.try_acquire().then_some(GUARD)
    }

    unsafe fn unlock_upgradable(&self, _: GuardSend) {
        self.writers.release();
    }

    unsafe fn upgrade(&self, guard: GuardSend) -> GuardSend {
        self.exclude_readers(NEVER);
        guard
    }

    unsafe fn try_upgrade(&self, guard: GuardSend) -> Result<GuardSend, GuardSend> {
        if self.exclude_readers(NO_WAIT) { Ok(guard) } else { Err(guard) }
    }
}

// SAFETY: this differs from the plain unlock only in which waiter gets `writers` next.
unsafe impl lock_api::RawRwLockUpgradeFair for RawRwLock {
    unsafe fn unlock_upgradable_fair(&self, _: GuardSend) {
        self.writers.release_fair();
    }
}

// SAFETY: a lock that times out holds nothing, and an upgrade that times out still holds `writers`.
unsafe impl lock_api::RawRwLockUpgradeTimed for RawRwLock {
    fn try_lock_upgradable_for(&self, timeout: Duration) -> Option<GuardSend> {
        self.acquire_upgradable(clock::after(timeout)).then_some(GUARD)
    }

    fn try_lock_upgradable_until(&self, deadline: Instant) -> Option<GuardSend> {
        self.acquire_upgradable(clock::at(deadline)).then_some(GUARD)
    }

    unsafe fn try_upgrade_for(&self, guard: GuardSend, timeout: Duration) -> Result<GuardSend, GuardSend> {
        if self.exclude_readers(clock::after(timeout)) { Ok(guard) } else { Err(guard) }
    }

    unsafe fn try_upgrade_until(&self, guard: GuardSend, deadline: Instant) -> Result<GuardSend, GuardSend> {
        if self.exclude_readers(clock::at(deadline)) { Ok(guard) } else { Err(guard) }
    }
}

// SAFETY: `writers` is held until the caller is counted as a reader, or throughout, so no writer intervenes.
unsafe impl lock_api::RawRwLockUpgradeDowngrade for RawRwLock {
    unsafe fn downgrade_upgradable(&self, guard: GuardSend) -> GuardSend {
        self.acquire_read(ReadMode::Fair, || NEVER);
        self.writers.release();
        guard
    }

    unsafe fn downgrade_to_upgradable(&self, guard: GuardSend) -> GuardSend {
        self.admit_readers();
        guard
    }
}
