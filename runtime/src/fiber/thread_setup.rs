//! What an OS thread needs before it runs fibers.

use std::io;
use std::marker::PhantomData;
use std::ops::Range;

use super::glibc::ThreadPointerRecord;
use super::stack::slab::Slot;
use crate::sys::memory::{self, Access};
use crate::sys::signal::fault;

/// Stack space for the overflow report, and for whichever handler other faults are passed to.
const HANDLER_FRAMES_SIZE: usize = 64 << 10;

/// Created by a worker thread on its own stack when it starts, and dropped there when it ends.
pub(crate) struct ThreadSetup {
    signal_stack: Slot,
    previous_signal_stack: Range<usize>,
    _thread_pointer_record: ThreadPointerRecord,
    _not_send: PhantomData<*const ()>,
}

impl ThreadSetup {
    pub(crate) fn new() -> io::Result<Self> {
        fault::unblock();
        let size = (HANDLER_FRAMES_SIZE + fault::signal_frame_size()).next_multiple_of(memory::page_size());
        let signal_stack = Slot::allocate(size)?;
        // SAFETY: `setup` owns the slot, and its `drop` uninstalls the stack before freeing it.
        let previous_signal_stack = unsafe { fault::replace_alternate_stack(signal_stack.usable())? };
        let setup = Self {
            signal_stack,
            previous_signal_stack,
            _thread_pointer_record: ThreadPointerRecord::register(),
            _not_send: PhantomData,
        };
        setup.set_guard_access(Access::None).map_err(|error| {
            io::Error::new(error.kind(), format!("cannot guard a signal stack: {error}; the limit is vm.max_map_count"))
        })?;
        Ok(setup)
    }

    /// Call this after a fiber's retirement: a library's thread-local destructor may have removed the thread's
    /// alternate signal stack, or unmapped its own replacement.
    pub(crate) fn reinstall(&self) {
        // SAFETY: as in `new`. The call fails only within a handler that is on the alternate stack.
        let _ = unsafe { fault::replace_alternate_stack(self.signal_stack.usable()) };
    }

    fn set_guard_access(&self, access: Access) -> io::Result<()> {
        if self.signal_stack.has_permanent_guard() {
            return Ok(());
        }
        // SAFETY: a guard holds no data.
        unsafe { memory::set_access(self.signal_stack.guard(), access) }
    }
}

impl Drop for ThreadSetup {
    fn drop(&mut self) {
        // SAFETY: the thread's start-up code installed the previous stack, and keeps it until the thread ends.
        let _ = unsafe { fault::replace_alternate_stack(self.previous_signal_stack.clone()) };
        let _ = self.set_guard_access(Access::ReadWrite);
    }
}
