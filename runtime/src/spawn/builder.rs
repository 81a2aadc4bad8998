//! Tasks with a name or a stack size of their own.

use super::detached;
use super::joinable::{JoinHandle, spawn_unchecked};
use crate::sched::{self, CriticalSection};
use crate::task::{Options, POOL};
use std::io;
use std::panic::Location;

/// Sets up a task before it is spawned, like [`std::thread::Builder`].
///
/// ```
/// let task = runtime::Builder::new().name("parser").stack_size(16 << 20).spawn(|| 6 * 7)?;
/// assert_eq!(task.join().unwrap(), 42);
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use = "a builder does nothing until it spawns"]
pub struct Builder {
    options: Options,
}

impl Builder {
    /// A builder for a task with no name and a stack of 1 MiB.
    pub fn new() -> Builder {
        Builder::default()
    }

    /// Names the task, for dumps, traces, and reports of panics and stack overflows.
    pub fn name(mut self, name: impl Into<String>) -> Builder {
        self.options.name = Some(name.into().into());
        self
    }

    /// Gives the task at least `size` bytes of stack. That is address space: only the pages it touches cost memory.
    pub fn stack_size(mut self, size: usize) -> Builder {
        self.options.stack_size = Some(size);
        self
    }

    /// Runs `f` as a new task.
    ///
    /// # Errors
    /// If a stack of the requested size cannot be allocated.
    #[track_caller]
    pub fn spawn<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send + 'static,
        T: Send + 'static,
    {
        // SAFETY: `F` and `T` are `'static`.
        unsafe { self.spawn_unchecked(f) }
    }

    /// Runs `f` as a new detached task, like [`go`](crate::go). If it panics, the process exits with status 101.
    ///
    /// # Errors
    /// If a stack of the requested size cannot be allocated.
    #[track_caller]
    pub fn go<F: FnOnce() + Send + 'static>(self, f: F) -> io::Result<()> {
        detached::submit(Location::caller(), Some(self.into_options()?), f);
        Ok(())
    }

    /// # Safety
    /// What `f` and `T` borrow outlives the task and its result.
    #[track_caller]
    pub(super) unsafe fn spawn_unchecked<F, T>(self, f: F) -> io::Result<JoinHandle<T>>
    where
        F: FnOnce() -> T + Send,
        T: Send,
    {
        let options = self.into_options()?;
        // SAFETY: the borrows of `f` and `T` outlive the task and its result.
        Ok(unsafe { spawn_unchecked(Some(options), f) })
    }

    /// Rounds up the stack size, and checks that such a stack can be allocated. A task gets its fiber only when it
    /// starts, which is too late to return an error.
    pub(crate) fn into_options(mut self) -> io::Result<Box<Options>> {
        if let Some(size) = &mut self.options.stack_size {
            sched::start();
            let _section = CriticalSection::enter();
            let fiber = POOL.take(*size)?;
            *size = fiber.stack().size();
            // SAFETY: the fiber is idle, and is not used again here.
            unsafe { POOL.put(*size, [fiber]) };
        }
        Ok(Box::new(self.options))
    }
}
