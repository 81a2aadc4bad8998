//! A future as a task. Each poll starts like a new task, on any idle fiber; between polls only its block remains.

use super::task_waker::TaskWaker;
use crate::sched::CriticalSection;
use crate::spawn::{self, Builder, JoinHandle, Joinable, or_exit};
use crate::task::{Header, Options, Runnable, Vtable, Wakeup};
use std::alloc::Layout;
use std::io;
use std::mem::ManuallyDrop;
use std::panic::{self, AssertUnwindSafe, Location};
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::thread;

/// Runs a future as a task that holds a stack only while it is polled.
///
/// While it waits for a waker, a task with a small future costs about 250 bytes. A poll may also park, block or
/// compute for a long time, as any task may. Thread-locals stay the same during a poll, but not from one poll to the next.
///
/// The future is dropped when it has finished or panicked, before [`join`](JoinHandle::join) returns. Dropping the handle
/// does not cancel it.
///
/// ```
/// let (tx, rx) = runtime::chan::bounded(0);
/// let task = runtime::spawn_async(async move { rx.recv_async().await.unwrap() + 1 });
/// tx.send(41).unwrap();
/// assert_eq!(task.join().unwrap(), 42);
/// ```
///
/// The future moves between threads, so it must be `Send`:
///
/// ```compile_fail
/// let shared = std::rc::Rc::new(1);
/// runtime::spawn_async(async move { drop(shared) });
/// ```
#[track_caller]
pub fn spawn_async<F>(future: F) -> JoinHandle<F::Output>
where
    F: IntoFuture,
    F::IntoFuture: Send + 'static,
    F::Output: Send + 'static,
{
    submit_future(None, future.into_future())
}

impl Builder {
    /// Runs a future as a task, like [`spawn_async`]. The stack size applies to each poll.
    ///
    /// # Errors
    /// If a stack of the requested size cannot be allocated.
    #[track_caller]
    pub fn spawn_async<F>(self, future: F) -> io::Result<JoinHandle<F::Output>>
    where
        F: IntoFuture<IntoFuture: Send + 'static, Output: Send + 'static>,
    {
        Ok(submit_future(Some(self.into_options()?), future.into_future()))
    }
}

#[track_caller]
#[inline]
fn submit_future<F>(options: Option<Box<Options>>, future: F) -> JoinHandle<F::Output>
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let site = Location::caller();
    let name = options.as_ref().and_then(|options| options.name.clone());
    // SAFETY: the vtable is that of this body, which is `Send` and borrows nothing. `run` meets `TaskWaker::new`'s contract.
    unsafe {
        spawn::submit(&Stackless::<F>::VTABLE, options, |task| Stackless {
            task_waker: TaskWaker::new(task, site, name),
            future,
        })
    }
}

struct Stackless<F> {
    task_waker: Arc<TaskWaker>,
    future: F,
}

type Block<F> = Joinable<Stackless<F>, <F as Future>::Output>;

impl<F: Future> Stackless<F> {
    const VTABLE: Vtable = Vtable { run: Self::run, layout: Layout::new::<Block<F>>() };

    /// Polls once.
    unsafe fn run(task: NonNull<Header>) -> Option<Wakeup> {
        // SAFETY: the scheduler calls this inside a section, for the task's only `Runnable`, which gives it the body
        // until the task is idle or is queued again. The block lives, and stays in place, until `complete`.
        unsafe {
            drop(CriticalSection::inherit());
            let this = &raw mut (*task.cast::<Block<F>>().as_ptr()).body;
            let task_waker = ManuallyDrop::new((&raw const (*this).task_waker).read());
            // It borrows the block's reference.
            let waker = ManuallyDrop::new(Waker::from((&raw const (*this).task_waker).read()));
            task_waker.state.begin_poll();
            let poll = || Pin::new_unchecked(&mut (*this).future).poll(&mut Context::from_waker(&waker));
            let result = match panic::catch_unwind(AssertUnwindSafe(poll)) {
                Ok(Poll::Pending) => return handle_pending(task, &task_waker),
                Ok(Poll::Ready(output)) => Ok(output),
                Err(payload) => Err(payload),
            };
            let dropped = panic::catch_unwind(AssertUnwindSafe(|| (&raw mut (*this).future).drop_in_place()));
            ManuallyDrop::into_inner(task_waker).unregister();
            Block::<F>::complete(task, select_first_failure(result, dropped))
        }
    }
}

/// Moves the task's metadata back to its header, and makes the task idle or, if it has been woken, queues it again.
///
/// # Safety
/// The caller is the `run` function of `task`, outside a section, and returns next.
unsafe fn handle_pending(task: NonNull<Header>, task_waker: &Arc<TaskWaker>) -> Option<Wakeup> {
    let section = CriticalSection::enter();
    // SAFETY: the caller has exclusive access to the task unless `transition_to_idle` succeeds.
    unsafe {
        let info = section.take_task_meta().inspect(|info| task_waker.register(info, &section));
        *task.as_ref().meta.get() = info;
        if !task_waker.state.transition_to_idle() {
            section.defer(Runnable::restart(task));
        }
    }
    section.keep_entered();
    None
}

/// A panic while the future is dropped is the task's, unless the poll had panicked already.
fn select_first_failure<T>(polled: thread::Result<T>, dropped: thread::Result<()>) -> thread::Result<T> {
    let Err(payload) = dropped else { return polled };
    let (first, discarded) = if polled.is_ok() { (Err(payload), polled) } else { (polled, Err(payload)) };
    or_exit(|| drop(discarded));
    first
}
