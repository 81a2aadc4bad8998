//! The public reader-writer lock: `RawRwLock` behind `lock_api`'s guards.
//!
//! `lock_api::RwLock` has no recursive reads, and an alias cannot add methods, so the lock is a transparent wrapper.

use super::raw::{NO_WAIT, RawRwLock, ReadMode};
use crate::sys::clock::{self, NEVER, Nanos};
use lock_api::GuardSend;
use std::fmt;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;
use std::time::{Duration, Instant};

type Inner<T> = lock_api::RwLock<RawRwLock, T>;

/// A lock for many readers or one writer that parks the task, not its thread, with `parking_lot`'s interface: `new` is
/// `const`, and a panic does not poison it.
///
/// The order is Go's. A waiting writer blocks new readers, and its unlock admits all of them before the next writer.
/// So a task that reads twice can deadlock with a writer, unless it uses [`read_recursive`](Self::read_recursive).
///
/// It dereferences to a [`lock_api::RwLock`], which has the timed and upgradable methods.
///
/// Once readers overlap often, the lock allocates 128 bytes for each P, up to 16 of them, and readers on different Ps no
/// longer slow each other down.
///
/// ```
/// let routes = runtime::sync::RwLock::new(vec!["/"]);
/// routes.write().push("/about");
/// let (first, second) = (routes.read(), routes.read());
/// assert_eq!(first.len() + second.len(), 4);
/// assert!(routes.try_write().is_none());
/// ```
///
/// Readers share the value, so it must be `Sync`:
///
/// ```compile_fail,E0277
/// let shared = std::sync::Arc::new(runtime::sync::RwLock::new(std::cell::Cell::new(1)));
/// runtime::go(move || shared.read().set(2));
/// ```
#[repr(transparent)]
pub struct RwLock<T: ?Sized>(Inner<T>);

/// Holds an [`RwLock`] for reading until it is dropped.
pub type RwLockReadGuard<'a, T> = lock_api::RwLockReadGuard<'a, RawRwLock, T>;

/// Holds an [`RwLock`] for writing until it is dropped.
///
/// A shared guard gives access to its lock, so sharing one requires `T: Send` too:
///
/// ```compile_fail,E0277
/// fn assert_sync<T: Sync>() {}
/// type SyncButNotSend = std::sync::MutexGuard<'static, u8>;
/// assert_sync::<runtime::sync::RwLockWriteGuard<'static, SyncButNotSend>>();
/// ```
pub type RwLockWriteGuard<'a, T> = lock_api::RwLockWriteGuard<'a, RawRwLock, T>;

/// Holds an [`RwLock`] for reading, concurrently with other readers, with the exclusive right to upgrade to writing.
pub type RwLockUpgradableReadGuard<'a, T> = lock_api::RwLockUpgradableReadGuard<'a, RawRwLock, T>;

/// An [`RwLockReadGuard`] that has been mapped to a part of the value.
pub type MappedRwLockReadGuard<'a, T> = lock_api::MappedRwLockReadGuard<'a, RawRwLock, T>;

/// An [`RwLockWriteGuard`] that has been mapped to a part of the value.
pub type MappedRwLockWriteGuard<'a, T> = lock_api::MappedRwLockWriteGuard<'a, RawRwLock, T>;

/// An [`RwLockReadGuard`] that owns an `Arc` of its lock, and so can move into a task.
pub type ArcRwLockReadGuard<T> = lock_api::ArcRwLockReadGuard<RawRwLock, T>;

/// An [`RwLockWriteGuard`] that owns an `Arc` of its lock, and so can move into a task.
pub type ArcRwLockWriteGuard<T> = lock_api::ArcRwLockWriteGuard<RawRwLock, T>;

/// An [`RwLockUpgradableReadGuard`] that owns an `Arc` of its lock, and so can move into a task.
pub type ArcRwLockUpgradableReadGuard<T> = lock_api::ArcRwLockUpgradableReadGuard<RawRwLock, T>;

impl<T> RwLock<T> {
    /// Creates an unlocked lock that holds `value`.
    #[inline]
    pub const fn new(value: T) -> RwLock<T> {
        RwLock(Inner::new(value))
    }

    /// Creates a lock that holds `value`, in the state of `raw`.
    #[inline]
    pub const fn from_raw(raw: RawRwLock, value: T) -> RwLock<T> {
        RwLock(Inner::from_raw(raw, value))
    }

    /// Consumes the lock and returns its value.
    #[inline]
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Locks for reading, and waits while a writer holds the lock or waits for it.
    #[inline(always)]
    pub fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read()
    }

    /// Like [`read`](Self::read), but returns `None` instead of waiting.
    #[inline]
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.0.try_read()
    }

    /// Locks for writing, and waits while any other guard exists.
    #[inline]
    pub fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write()
    }

    /// Like [`write`](Self::write), but returns `None` instead of waiting.
    #[inline]
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        self.0.try_write()
    }

    /// Returns the value without locking, since the borrow is exclusive.
    #[inline]
    pub const fn get_mut(&mut self) -> &mut T {
        self.0.get_mut()
    }
}

/// # Recursive reads
impl<T: ?Sized> RwLock<T> {
    /// Like [`read`](Self::read), but never waits while another read guard exists, so a task that holds one cannot
    /// deadlock. Overlapping recursive reads can starve a writer.
    pub fn read_recursive(&self) -> RwLockReadGuard<'_, T> {
        self.acquire_recursive(|| NEVER).expect("a read with no deadline cannot time out")
    }

    /// Like [`read_recursive`](Self::read_recursive), but returns `None` instead of waiting.
    pub fn try_read_recursive(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.acquire_recursive(|| NO_WAIT)
    }

    /// Like [`read_recursive`](Self::read_recursive), but returns `None` after `timeout`.
    pub fn try_read_recursive_for(&self, timeout: Duration) -> Option<RwLockReadGuard<'_, T>> {
        self.acquire_recursive(|| clock::after(timeout))
    }

    /// Like [`read_recursive`](Self::read_recursive), but returns `None` at `deadline`.
    pub fn try_read_recursive_until(&self, deadline: Instant) -> Option<RwLockReadGuard<'_, T>> {
        self.acquire_recursive(|| clock::at(deadline))
    }

    /// Like [`read_recursive`](Self::read_recursive), for a guard that can move into a task.
    pub fn read_arc_recursive(self: &Arc<Self>) -> ArcRwLockReadGuard<T> {
        self.acquire_arc_recursive(|| NEVER).expect("a read with no deadline cannot time out")
    }

    /// Like [`try_read_recursive`](Self::try_read_recursive), for a guard that can move into a task.
    pub fn try_read_recursive_arc(self: &Arc<Self>) -> Option<ArcRwLockReadGuard<T>> {
        self.acquire_arc_recursive(|| NO_WAIT)
    }

    /// Like [`try_read_recursive_for`](Self::try_read_recursive_for), for a guard that can move into a task.
    pub fn try_read_arc_recursive_for(self: &Arc<Self>, timeout: Duration) -> Option<ArcRwLockReadGuard<T>> {
        self.acquire_arc_recursive(|| clock::after(timeout))
    }

    /// Like [`try_read_recursive_until`](Self::try_read_recursive_until), for a guard that can move into a task.
    pub fn try_read_arc_recursive_until(self: &Arc<Self>, deadline: Instant) -> Option<ArcRwLockReadGuard<T>> {
        self.acquire_arc_recursive(|| clock::at(deadline))
    }

    fn acquire_recursive(&self, get_deadline: impl FnOnce() -> Nanos) -> Option<RwLockReadGuard<'_, T>> {
        let state = self.acquire_raw_recursive(get_deadline)?;
        // SAFETY: `state` is from a shared acquisition of this lock that no other guard owns.
        Some(unsafe { self.0.make_read_guard_unchecked(state) })
    }

    fn acquire_arc_recursive(self: &Arc<Self>, get_deadline: impl FnOnce() -> Nanos) -> Option<ArcRwLockReadGuard<T>> {
        let state = self.acquire_raw_recursive(get_deadline)?;
        // SAFETY: `state` is from a shared acquisition of this lock that no other guard owns.
        Some(self.with_inner_arc(|inner| unsafe { inner.make_arc_read_guard_unchecked(state) }))
    }

    fn acquire_raw_recursive(&self, get_deadline: impl FnOnce() -> Nanos) -> Option<GuardSend> {
        // SAFETY: the raw lock is only acquired here, so no existing guard loses its acquisition.
        let raw = unsafe { self.0.raw() };
        raw.acquire_read(ReadMode::Recursive, get_deadline).then(GuardSend::new)
    }
}

/// Forwards methods of `lock_api::RwLock` whose receiver is an `Arc`, which `Deref` does not reach.
macro_rules! forward_arc_methods {
    ($($name:ident($($parameter:ident: $type:ty)?) -> $output:ty;)*) => {$(
        #[doc = concat!("See [`lock_api::RwLock::", stringify!($name), "`].")]
        #[inline]
        pub fn $name(self: &Arc<Self> $(, $parameter: $type)?) -> $output {
            self.with_inner_arc(|inner| inner.$name($($parameter)?))
        }
    )*};
}

/// # Guards that own an `Arc` of the lock
impl<T: ?Sized> RwLock<T> {
    forward_arc_methods! {
        read_arc() -> ArcRwLockReadGuard<T>;
        try_read_arc() -> Option<ArcRwLockReadGuard<T>>;
        try_read_arc_for(timeout: Duration) -> Option<ArcRwLockReadGuard<T>>;
        try_read_arc_until(deadline: Instant) -> Option<ArcRwLockReadGuard<T>>;
        write_arc() -> ArcRwLockWriteGuard<T>;
        try_write_arc() -> Option<ArcRwLockWriteGuard<T>>;
        try_write_arc_for(timeout: Duration) -> Option<ArcRwLockWriteGuard<T>>;
        try_write_arc_until(deadline: Instant) -> Option<ArcRwLockWriteGuard<T>>;
        upgradable_read_arc() -> ArcRwLockUpgradableReadGuard<T>;
        try_upgradable_read_arc() -> Option<ArcRwLockUpgradableReadGuard<T>>;
        try_upgradable_read_arc_for(timeout: Duration) -> Option<ArcRwLockUpgradableReadGuard<T>>;
        try_upgradable_read_arc_until(deadline: Instant) -> Option<ArcRwLockUpgradableReadGuard<T>>;
    }

    #[inline]
    fn with_inner_arc<R>(self: &Arc<Self>, f: impl FnOnce(&Arc<Inner<T>>) -> R) -> R {
        // SAFETY: `RwLock<T>` is a transparent wrapper with no invariant or destructor of its own, so an `Arc` of either
        // type may own the allocation. `self` keeps it alive, and the new `Arc` is not dropped, so the count is unchanged.
        let inner = ManuallyDrop::new(unsafe { Arc::from_raw(Arc::as_ptr(self) as *const Inner<T>) });
        f(&inner)
    }
}

impl<T: ?Sized> Deref for RwLock<T> {
    type Target = lock_api::RwLock<RawRwLock, T>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl<T: ?Sized> DerefMut for RwLock<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Self::Target {
        &mut self.0
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> RwLock<T> {
        RwLock::new(T::default())
    }
}

impl<T> From<T> for RwLock<T> {
    fn from(value: T) -> RwLock<T> {
        RwLock::new(value)
    }
}

impl<T: ?Sized + fmt::Debug> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
