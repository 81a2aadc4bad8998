//! Detached tasks, which have no handle.

use super::uncaught::or_exit;
use crate::sched::{self, CriticalSection};
use crate::task::{BlockCache, Header, Options, Runnable, Vtable, Wakeup};
use std::alloc::Layout;
use std::panic::Location;
use std::ptr::NonNull;

/// Runs `f` as a new task, like Go's `go` statement.
///
/// Nothing waits for the task: the process ends when `main` returns. If `f` panics, the process prints the task and
/// where it was spawned, and exits with status 101, even if `main` returns while `f` unwinds. In a
/// [test](macro@crate::test), that test fails instead. Use [`spawn`](crate::spawn()) to get a result or a panic back.
///
/// ```
/// let (tx, rx) = runtime::chan::bounded(0);
/// runtime::go(move || tx.send("hello").unwrap());
/// assert_eq!(rx.recv(), Ok("hello"));
/// ```
///
/// A task may move between threads and outlive its spawner, so it can neither share an `Rc` with it nor borrow:
///
/// ```compile_fail,E0277
/// let shared = std::rc::Rc::new(1);
/// runtime::go(move || drop(shared));
/// ```
///
/// ```compile_fail,E0373
/// let local = 1;
/// runtime::go(|| println!("{local}"));
/// ```
#[track_caller]
#[inline]
pub fn go<F: FnOnce() + Send + 'static>(f: F) {
    go_from(Location::caller(), f);
}

#[inline]
pub(crate) fn go_from<F: FnOnce() + Send + 'static>(site: &'static Location<'static>, f: F) {
    submit(site, None, f);
}

#[inline(always)]
pub(super) fn submit<F>(site: &'static Location<'static>, options: Option<Box<Options>>, f: F)
where
    F: FnOnce() + Send + 'static,
{
    sched::start();
    let section = CriticalSection::enter();
    let header = Header::new(&Detached::<F>::VTABLE, Some(section.new_task(site, options)));
    let block = BlockCache::allocate(section.block_cache(), Layout::new::<Detached<F>>()).cast::<Detached<F>>();
    // SAFETY: the block is fresh and of this layout, and nothing else refers to it.
    section.submit(unsafe {
        block.write(Detached { header, f });
        Runnable::start(block.cast())
    });
}

#[repr(C)]
struct Detached<F> {
    header: Header,
    f: F,
}

impl<F: FnOnce()> Detached<F> {
    const VTABLE: Vtable = Vtable { run: Self::run, layout: Layout::new::<Self>() };

    unsafe fn run(task: NonNull<Header>) -> Option<Wakeup> {
        // SAFETY: the scheduler calls this once, inside a section, having taken all that the header owned.
        let f = unsafe {
            let (section, f) = (CriticalSection::inherit(), (&raw const (*task.cast::<Self>().as_ptr()).f).read());
            BlockCache::free(section.block_cache(), task.cast(), Layout::new::<Self>());
            f
        };
        or_exit(f);
        // SAFETY: the section has been dropped.
        unsafe { CriticalSection::enter_for_task_exit() };
        None
    }
}
