//! Storage that a callee initializes and then shares with other threads, which rules out passing it as `&mut`.

use std::cell::UnsafeCell;
use std::mem::MaybeUninit;

/// It never drops its value.
pub(crate) struct LateInit<T>(UnsafeCell<MaybeUninit<T>>);

impl<T> LateInit<T> {
    #[inline(always)]
    pub(crate) fn new() -> LateInit<T> {
        LateInit(UnsafeCell::new(MaybeUninit::uninit()))
    }

    /// # Safety
    /// Nothing refers to an earlier value.
    #[inline(always)]
    pub(crate) unsafe fn write(&self, value: T) -> &T {
        // SAFETY: the caller has exclusive access, and the value is then initialized.
        unsafe {
            self.0.get().cast::<T>().write(value);
            self.get()
        }
    }

    /// # Safety
    /// A value has been written.
    #[inline(always)]
    pub(crate) unsafe fn get(&self) -> &T {
        // SAFETY: it is initialized, and `write` is not called while the result is in use.
        unsafe { &*self.0.get().cast::<T>() }
    }
}
