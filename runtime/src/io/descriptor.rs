//! A descriptor that can be closed through a shared reference.
//!
//! One word counts the [`FdRef`]s. None is created once `CLOSED` is set, and dropping the last releases the descriptor, so a
//! number that the kernel has reused is never touched. A call through `&mut` cannot race with a close, and is not counted.
//!
//! The end of a borrow that `as_fd` returned is not observable. Such a borrow sets `BORROWED`, and the release then leaves
//! the value alive until drop.

use super::async_call::PollState;
use super::cancel_guard::CancelGuard;
use super::error;
use super::registration::FileState;
use super::state::IoState;
use crate::context::Context;
use crate::park::Enqueue;
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicUsize, Ordering::*};
use crate::sys::clock::NEVER;
use crate::sys::fd;
use crate::task::{Queue, WaitReason};
use std::cell::UnsafeCell;
use std::io;
use std::ops::Deref;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

const CLOSED: usize = 1;
const RELEASED: usize = 2;
const BORROWED: usize = 4;
const ONE_REF: usize = 8;

pub(crate) struct Descriptor<T: AsFd> {
    state: AtomicUsize,
    /// `Some` until released. Written only by the release, and through `&mut`.
    value: UnsafeCell<Option<T>>,
    /// Whether `T` is known to own its number and nothing else, so that the file behind it may be replaced.
    is_replaceable: bool,
    /// Declared before `io_state`, so that its watchers leave the source before that is reused.
    pub(super) poll_state: PollState,
    io_state: Arc<IoState>,
}

// SAFETY: `FdRef`s share the value, and the release, which may drop it on any thread, runs when there is none.
unsafe impl<T: AsFd + Send + Sync> Sync for Descriptor<T> {}
impl<T: AsFd + UnwindSafe> UnwindSafe for Descriptor<T> {}
impl<T: AsFd + RefUnwindSafe> RefUnwindSafe for Descriptor<T> {}

impl<T: AsFd> Descriptor<T> {
    /// For one of std's sockets, in non-blocking mode, or another plain descriptor that the runtime has opened.
    pub(crate) fn from_socket(socket: T) -> Descriptor<T> {
        Descriptor::new(socket, true, Arc::new(IoState::new()))
    }

    /// For a value of which nothing is known.
    pub(super) fn from_foreign(value: T) -> Descriptor<T> {
        let descriptor = Descriptor::new(value, false, Arc::new(IoState::new()));
        descriptor.io_state.mark_fd_escaped();
        descriptor
    }

    fn new(value: T, is_replaceable: bool, io_state: Arc<IoState>) -> Descriptor<T> {
        let (state, poll_state) = (AtomicUsize::new(0), PollState::default());
        Descriptor { state, value: Some(value).into(), is_replaceable, poll_state, io_state }
    }

    pub(crate) fn try_clone(&self, duplicate: impl FnOnce(&T) -> io::Result<T>) -> io::Result<Descriptor<T>> {
        Ok(Descriptor::new(duplicate(&*self.get()?)?, self.is_replaceable, self.io_state.clone()))
    }

    #[inline]
    pub(crate) fn get(&self) -> io::Result<FdRef<'_, T>> {
        let add_ref = |state: usize| (state & CLOSED == 0).then_some(state + ONE_REF);
        self.state.try_update(Acquire, Relaxed, add_ref).map_err(|_| error::new_closed_error())?;
        Ok(FdRef { descriptor: self, is_counted: true })
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> io::Result<FdRef<'_, T>> {
        self.check_open()?;
        Ok(FdRef { descriptor: self, is_counted: false })
    }

    /// The settings, unless the descriptor is closed.
    #[inline]
    pub(crate) fn io_state(&self) -> io::Result<&IoState> {
        self.check_open().map(|()| &*self.io_state)
    }

    #[inline]
    pub(super) fn is_closed(&self) -> bool {
        self.state.load(Relaxed) & CLOSED != 0
    }

    #[inline]
    pub(super) fn check_open(&self) -> io::Result<()> {
        if self.is_closed() { Err(error::new_closed_error()) } else { Ok(()) }
    }

    pub(crate) fn cancel_on(&self, context: &Context) -> CancelGuard {
        CancelGuard::new(&self.io_state, context)
    }

    /// The value, for as long as `self` is borrowed, whether or not it is closed meanwhile.
    pub(super) fn borrow_value(&self) -> io::Result<&T> {
        let _fd_ref = self.get()?;
        self.io_state.mark_fd_escaped();
        self.state.fetch_or(BORROWED, Relaxed);
        // SAFETY: the release comes after `_fd_ref` is dropped, sees `BORROWED`, and does not drop the value.
        Ok(unsafe { self.value() })
    }

    /// # Safety
    /// The release does not drop the value while the reference lives, and has not done so.
    #[inline]
    unsafe fn value(&self) -> &T {
        // SAFETY: only the release writes the cell through `&self`, and it has not done so and will not meanwhile.
        unsafe { self.value.as_ref_unchecked().as_ref().unwrap_unchecked() }
    }

    pub(crate) fn as_fd(&self) -> BorrowedFd<'_> {
        self.borrow_value().map_or(fd::get_placeholder_fd(), T::as_fd)
    }

    pub(crate) fn as_raw_fd(&self) -> RawFd {
        self.io_state.mark_fd_escaped();
        self.get().map_or(fd::get_placeholder_fd().as_raw_fd(), |value| value.as_fd().as_raw_fd())
    }

    pub(crate) fn into_inner(mut self) -> io::Result<T> {
        self.io_state()?.mark_fd_escaped();
        self.deregister_exclusive();
        self.value.get_mut().take().ok_or_else(error::new_closed_error)
    }

    /// Fails the calls that wait and all later ones. The last to return releases the descriptor.
    pub(crate) fn close(&self) -> io::Result<()> {
        let _fd_ref = self.get()?;
        if self.state.fetch_or(CLOSED, Relaxed) & CLOSED != 0 {
            return Err(error::new_closed_error());
        }
        self.io_state.interrupt_all_calls();
        Ok(())
    }

    /// Call after [`Descriptor::close`], while holding no [`FdRef`].
    pub(crate) fn wait_until_released(&self) {
        let is_pending = || self.state.load(Acquire) & RELEASED == 0;
        while is_pending() {
            let queue = &self.io_state.release_waiters;
            let validate = |_: &mut Queue<'_, (), ()>| is_pending().then_some(Enqueue::Back(()));
            CriticalSection::enter().wait_on_queue(queue, WaitReason::IoWrite, NEVER, validate, |_| ());
        }
    }

    /// # Safety
    /// The descriptor is closed, and the caller dropped its last [`FdRef`].
    #[cold]
    unsafe fn release(&self) {
        // SAFETY: the release runs once, and has not yet dropped the value.
        let fd = unsafe { self.value() }.as_fd();
        self.deregister(fd);
        // Only the holder of an `FdRef` sets `BORROWED`, so it no longer changes.
        if self.state.load(Relaxed) & BORROWED == 0 {
            // SAFETY: no `FdRef` is left, none can be created, and the value was never borrowed.
            drop(unsafe { self.value.replace(None) });
        } else if self.is_replaceable {
            fd::replace_with_placeholder(fd);
        }
        self.state.fetch_or(RELEASED, Release);
        CriticalSection::enter().update_queue(&self.io_state.release_waiters, |queue| queue.wake_all(0));
    }

    fn deregister_exclusive(&mut self) {
        // SAFETY: `self` is borrowed exclusively, so no release writes the cell.
        if let Some(value) = unsafe { self.value.as_ref_unchecked() } {
            self.deregister(value.as_fd());
        }
    }

    /// `fd` is this descriptor's, and no call uses it any more.
    fn deregister(&self, fd: BorrowedFd<'_>) {
        if !self.io_state.registration.is_registered() {
            return;
        }
        let may_have_clones = Arc::strong_count(&self.io_state) > 1;
        let may_stay_open = may_have_clones || self.io_state.has_fd_escaped();
        let file_state = if may_stay_open { FileState::MayStayOpen } else { FileState::Closing };
        let was_owner = self.io_state.registration.deregister(fd, file_state);
        if was_owner && may_have_clones {
            self.io_state.force_retry();
        }
    }
}

impl<T: AsFd> Drop for Descriptor<T> {
    fn drop(&mut self) {
        self.deregister_exclusive();
    }
}

/// Keeps a descriptor from being released.
pub(crate) struct FdRef<'a, T: AsFd> {
    pub(super) descriptor: &'a Descriptor<T>,
    is_counted: bool,
}

impl<'a, T: AsFd> FdRef<'a, T> {
    #[inline]
    pub(crate) fn io_state(&self) -> &'a Arc<IoState> {
        &self.descriptor.io_state
    }

    /// Whether no other call can be in progress, on this handle or on a clone.
    #[inline]
    pub(crate) fn is_exclusive(&self) -> bool {
        !self.is_counted && Arc::strong_count(self.io_state()) == 1
    }
}

impl<T: AsFd> Deref for FdRef<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the descriptor was open when this `FdRef` was created, and is not released before it is dropped.
        unsafe { self.descriptor.value() }
    }
}

impl<T: AsFd> Drop for FdRef<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.is_counted {
            let previous = self.descriptor.state.fetch_sub(ONE_REF, AcqRel);
            if previous & !BORROWED == ONE_REF | CLOSED {
                // SAFETY: `CLOSED` was set and the count was one, so this was the last `FdRef`.
                unsafe { self.descriptor.release() };
            }
        }
    }
}
