//! A value that is set once. Std's cell stores it, and is written by one caller at a time, so no thread blocks in it.

use crate::park::Enqueue;
use crate::sched::{CriticalSection, get_task_tag};
use crate::sys::clock::NEVER;
use crate::task::{AwaitedLock, Queue, TaskTag, WaitQueue, WaitReason};
use std::{fmt, mem};

/// A cell that is written once, like [`std::sync::OnceLock`]. Callers that wait for the value park, and the initialiser may
/// park too.
///
/// ```
/// static GREETING: runtime::sync::OnceLock<String> = runtime::sync::OnceLock::new();
///
/// assert_eq!(GREETING.get_or_init(|| runtime::spawn(|| "hello".into()).join().unwrap()), "hello");
/// assert_eq!(GREETING.set("goodbye".into()), Err("goodbye".into()));
/// ```
///
/// ```compile_fail,E0277
/// static SHARED: runtime::sync::OnceLock<std::cell::Cell<u8>> = runtime::sync::OnceLock::new();
/// ```
pub struct OnceLock<T> {
    value: std::sync::OnceLock<T>,
    /// Its state is the caller whose initialiser is running.
    waiters: WaitQueue<Option<TaskTag>>,
}

impl<T> OnceLock<T> {
    /// Creates an empty cell.
    pub const fn new() -> OnceLock<T> {
        OnceLock { value: std::sync::OnceLock::new(), waiters: WaitQueue::new(None) }
    }

    /// Returns the value, if it has been set. Never waits.
    #[inline]
    pub fn get(&self) -> Option<&T> {
        self.value.get()
    }

    /// Returns the value mutably, if it has been set.
    pub fn get_mut(&mut self) -> Option<&mut T> {
        self.value.get_mut()
    }

    /// Returns the value, after setting it to `f()` if the cell is empty. Other callers wait meanwhile; if `f` panics, one
    /// of them runs its own initialiser. Calling a method of this cell that waits from inside `f` deadlocks.
    #[inline]
    pub fn get_or_init<F: FnOnce() -> T>(&self, f: F) -> &T {
        self.get().unwrap_or_else(|| self.initialise_slow(f))
    }

    /// Sets the value, after waiting for an initialiser that is running.
    ///
    /// # Errors
    /// Returns `value` if the cell is already set.
    pub fn set(&self, value: T) -> Result<(), T> {
        let mut value = Some(value);
        self.get_or_init(|| value.take().expect("an initialiser runs once"));
        value.map_or(Ok(()), Err)
    }

    /// Waits until the value is set, and returns it.
    pub fn wait(&self) -> &T {
        loop {
            match self.get() {
                Some(value) => return value,
                None => self.park_if_empty(|_| true),
            }
        }
    }

    /// Takes the value, if there is one, and leaves the cell empty.
    pub fn take(&mut self) -> Option<T> {
        self.value.take()
    }

    /// Returns the value, if it has been set.
    pub fn into_inner(self) -> Option<T> {
        self.value.into_inner()
    }

    #[cold]
    fn initialise_slow(&self, f: impl FnOnce() -> T) -> &T {
        let mut is_initialiser = false;
        while !is_initialiser {
            if let Some(value) = self.get() {
                return value;
            }
            self.park_if_empty(|initialiser| {
                is_initialiser = initialiser.is_none();
                initialiser.get_or_insert_with(get_task_tag);
                !is_initialiser
            });
        }
        let _guard = mem::DropGuard::new(self, OnceLock::finish_initialiser);
        self.value.get_or_init(f)
    }

    /// Wakes all waiters, which check the value again: the initialiser may have panicked.
    fn finish_initialiser(&self) {
        CriticalSection::enter().update_queue(&self.waiters, |queue| {
            *queue.state = None;
            queue.wake_all(0);
        });
    }

    fn park_if_empty(&self, should_park: impl FnOnce(&mut Option<TaskTag>) -> bool) {
        let validate = |queue: &mut Queue<'_, Option<TaskTag>, ()>| {
            (self.get().is_none() && should_park(queue.state)).then_some(Enqueue::Back(()))
        };
        CriticalSection::enter().await_lock(self, |section| {
            section.wait_on_queue(&self.waiters, WaitReason::Once, NEVER, validate, |_| ())
        });
    }
}

impl<T> AwaitedLock for OnceLock<T> {
    fn find_holder(&self) -> Option<u64> {
        self.waiters.inner.lock().0?.get_id()
    }
}

impl<T> Default for OnceLock<T> {
    fn default() -> OnceLock<T> {
        OnceLock::new()
    }
}

impl<T> From<T> for OnceLock<T> {
    fn from(value: T) -> OnceLock<T> {
        OnceLock { value: value.into(), ..OnceLock::new() }
    }
}

impl<T: Clone> Clone for OnceLock<T> {
    fn clone(&self) -> OnceLock<T> {
        OnceLock { value: self.value.clone(), ..OnceLock::new() }
    }
}

impl<T: PartialEq> PartialEq for OnceLock<T> {
    fn eq(&self, other: &OnceLock<T>) -> bool {
        self.value == other.value
    }
}

impl<T: Eq> Eq for OnceLock<T> {}

// An owned cell has no waiters.
impl<T: std::panic::UnwindSafe> std::panic::UnwindSafe for OnceLock<T> {}

impl<T: fmt::Debug> fmt::Debug for OnceLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}
