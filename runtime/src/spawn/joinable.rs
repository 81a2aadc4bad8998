//! Tasks with a result. `task::join_state` defines who owns each part of the block.

use super::test_panics::discard_result;
use super::uncaught::or_exit;
use crate::sched::{self, CriticalSection};
use crate::sys::clock::NEVER;
use crate::task::{
    BlockCache, Finished, Header, Joining, Options, Runnable, Vtable, WaitReason, Waiter, WaiterKind, Wakeup,
};
use std::alloc::Layout;
use std::cell::{Cell, UnsafeCell};
use std::marker::PhantomData;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::panic::{self, AssertUnwindSafe, Location};
use std::pin::Pin;
use std::ptr::NonNull;
use std::task::{Context, Poll, Waker};
use std::{fmt, thread};

const ALREADY_TAKEN: &str = "this `JoinHandle` has already returned its task's result";

/// Runs `f` as a new task, and returns a handle to its result, like [`std::thread::spawn`].
///
/// Thread-locals outlive a task, as they do in a thread pool: a later task may see what this one left in them.
///
/// ```
/// let task = runtime::spawn(|| 6 * 7);
/// assert_eq!(task.join().unwrap(), 42);
/// ```
#[track_caller]
#[inline]
pub fn spawn<F, T>(f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send + 'static,
    T: Send + 'static,
{
    // SAFETY: nothing is borrowed.
    unsafe { spawn_unchecked(None, f) }
}

/// # Safety
/// What `f` and `T` borrow outlives the task and its result.
#[track_caller]
#[inline]
pub(super) unsafe fn spawn_unchecked<F, T>(options: Option<Box<Options>>, f: F) -> JoinHandle<T>
where
    F: FnOnce() -> T + Send,
    T: Send,
{
    // SAFETY: the vtable is that of this body.
    unsafe { submit(&Joinable::<F, T>::VTABLE, options, |_| f) }
}

/// Queues a task whose block is a [`Joinable<B, T>`]. `body` receives the block, inside a section.
///
/// # Safety
/// `vtable` has that layout, and its `run` ends the task with [`Joinable::complete`]. The body and `T` may change
/// threads, and what they borrow outlives the task and its result.
#[track_caller]
#[inline(always)]
pub(crate) unsafe fn submit<B, T>(
    vtable: &'static Vtable,
    options: Option<Box<Options>>,
    body: impl FnOnce(NonNull<Header>) -> B,
) -> JoinHandle<T> {
    sched::start();
    let section = CriticalSection::enter();
    let meta = section.new_task(Location::caller(), options);
    let id = meta.id;
    let header = Header::new(vtable, Some(meta));
    let (joiner, result) = (Cell::new(NonNull::dangling()), UnsafeCell::new(MaybeUninit::uninit()));
    let block = BlockCache::allocate(section.block_cache(), Layout::new::<Joinable<B, T>>()).cast::<Joinable<B, T>>();
    // SAFETY: the block is fresh and of this layout; its state counts this entry and the handle.
    section.submit(unsafe {
        block.write(Joinable { packet: Packet { header, joiner, result }, body: body(block.cast()) });
        Runnable::joinable(block.cast())
    });
    JoinHandle { packet: block.cast(), id, result: PhantomData }
}

/// The part of a task's block that its handle knows.
#[repr(C)]
struct Packet<T> {
    header: Header,
    /// A [`Waiter`] or a boxed [`Waker`], as the state says.
    joiner: Cell<NonNull<()>>,
    result: UnsafeCell<MaybeUninit<thread::Result<T>>>,
}

impl<T> Packet<T> {
    /// # Safety
    /// The slot holds a waker, and is the caller's.
    unsafe fn take_waker(&self) -> Box<Waker> {
        // SAFETY: the slot holds a boxed waker that the caller owns.
        unsafe { Box::from_non_null(self.joiner.get().cast()) }
    }
}

#[repr(C)]
pub(crate) struct Joinable<B, T> {
    packet: Packet<T>,
    pub(crate) body: B,
}

impl<F: FnOnce() -> T, T> Joinable<F, T> {
    const VTABLE: Vtable = Vtable { run: Self::run, layout: Layout::new::<Self>() };

    unsafe fn run(task: NonNull<Header>) -> Option<Wakeup> {
        // SAFETY: the scheduler calls this once, inside a section, and the closure is the runner's.
        unsafe {
            drop(CriticalSection::inherit());
            let f = (&raw const (*task.cast::<Self>().as_ptr()).body).read();
            Self::complete(task, panic::catch_unwind(AssertUnwindSafe(f)))
        }
    }
}

impl<B, T> Joinable<B, T> {
    /// Publishes the result, and enters the section that `run` returns in. Returns the joiner.
    ///
    /// # Safety
    /// The caller is the `run` function of `task`, outside a section. It has disposed of the body, and returns next.
    #[inline(always)]
    pub(crate) unsafe fn complete(task: NonNull<Header>, result: thread::Result<T>) -> Option<Wakeup> {
        let packet = task.cast::<Packet<T>>().as_ptr();
        // SAFETY: the result is the runner's until `finish`, and what is the runner's afterwards is what that returns.
        unsafe {
            (*packet).result.get().write(MaybeUninit::new(result));
            CriticalSection::enter_for_task_exit();
            match task.as_ref().state.finish() {
                Finished::Awaited => return (*packet).joiner.get().cast::<Waiter>().as_ref().claim(0),
                Finished::Unawaited => {}
                Finished::Polled => {
                    let waker = (*packet).take_waker();
                    Self::release_and_call(task, task.as_ref().state.release_slot(), || waker.wake());
                }
                Finished::Detached => {
                    let result = (*packet).result.get().read().assume_init();
                    Self::release_and_call(task, true, || discard_result(result));
                }
            }
        }
        None
    }

    /// Releases the block, and leaves the section to run `user_code`.
    ///
    /// # Safety
    /// The caller is [`Joinable::complete`], and is the block's last owner if `free`.
    #[inline]
    unsafe fn release_and_call(task: NonNull<Header>, free: bool, user_code: impl FnOnce()) {
        // SAFETY: `complete` has entered a section, and with `free` nothing else refers to the block.
        unsafe {
            let section = CriticalSection::inherit();
            if free {
                BlockCache::free(section.block_cache(), task.cast(), Layout::new::<Self>());
            }
        }
        or_exit(user_code);
        // SAFETY: the section has been dropped.
        unsafe { CriticalSection::enter_for_task_exit() };
    }
}

/// The right to wait for a task and take its result. Dropping it lets the task run on, detached.
///
/// It is also a future, under any executor, whose output is what [`join`](Self::join) returns.
pub struct JoinHandle<T> {
    packet: NonNull<Packet<T>>,
    id: u64,
    result: PhantomData<T>,
}

// SAFETY: the handle only moves the result out, and a shared one only reads an atomic.
unsafe impl<T: Send> Send for JoinHandle<T> {}
// SAFETY: `&self` methods read only the id and an atomic.
unsafe impl<T: Send> Sync for JoinHandle<T> {}
impl<T> Unpin for JoinHandle<T> {}

impl<T> JoinHandle<T> {
    /// Waits for the task to end, and returns its result, or what it panicked with.
    ///
    /// A task that has not started yet runs next, so recursive fork and join goes depth first and needs few stacks.
    ///
    /// # Panics
    /// If the handle has been awaited to completion.
    #[inline]
    pub fn join(self) -> thread::Result<T> {
        assert!(self.withdraw_waker(), "{ALREADY_TAKEN}");
        let this = ManuallyDrop::new(self);
        let mut section = CriticalSection::enter();
        if !this.is_finished() {
            this.wait(&mut section);
        }
        // SAFETY: the task is done, and the handle is not dropped.
        unsafe { (this.take_result(), this.release(&section)).0 }
    }

    /// The task's id, as in [`TaskInfo::id`](crate::TaskInfo::id), dumps and traces.
    pub fn id(&self) -> u64 {
        self.id
    }

    /// Whether the task has ended, so that [`join`](Self::join) would not wait.
    #[inline]
    pub fn is_finished(&self) -> bool {
        self.packet().header.state.is_done()
    }

    #[inline(always)]
    fn packet(&self) -> &Packet<T> {
        // SAFETY: the handle keeps the block alive.
        unsafe { self.packet.as_ref() }
    }

    #[inline]
    fn wait(&self, section: &mut CriticalSection) {
        let waiter = section.waiter(1, NEVER);
        self.packet().joiner.set(NonNull::from(&waiter).cast());
        // SAFETY: a claim gives the caller the right to start the task. The runner claims the waiter, once.
        unsafe {
            let first = match self.packet().header.state.join(matches!(section.waiter_kind(), WaiterKind::Task(_))) {
                Joining::Claimed => Some(Runnable::start(self.packet.cast())),
                Joining::Registered => None,
                Joining::Done => return,
            };
            section.park(&waiter, WaitReason::Join, NEVER, first);
        }
    }

    /// Drops the waker that a poll left, unless the runner has it. Returns whether the result is still available.
    #[inline]
    pub(super) fn withdraw_waker(&self) -> bool {
        #[cold]
        fn withdraw<T>(packet: &Packet<T>) -> bool {
            // SAFETY: a waker that was withdrawn is the handle's.
            drop(packet.header.state.withdraw_waker().then(|| unsafe { packet.take_waker() }));
            !packet.header.state.is_taken()
        }
        !self.packet().header.state.was_polled() || withdraw(self.packet())
    }

    /// # Safety
    /// The task is done, and its result is taken only once.
    #[inline]
    unsafe fn take_result(&self) -> thread::Result<T> {
        // SAFETY: a finished task has written its result, and this is the only read.
        unsafe { self.packet().result.get().read().assume_init() }
    }

    /// # Safety
    /// The result has been taken, and the handle is not used again.
    #[inline]
    unsafe fn release(&self, section: &CriticalSection) {
        let layout = self.packet().header.vtable.layout;
        if self.packet().header.state.release() {
            // SAFETY: the handle was the last owner.
            unsafe { BlockCache::free(section.block_cache(), self.packet.cast(), layout) }
        }
    }
}

impl<T> Future for JoinHandle<T> {
    type Output = thread::Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<thread::Result<T>> {
        assert!(self.withdraw_waker(), "{ALREADY_TAKEN}");
        let packet = self.packet();
        if !self.is_finished() {
            packet.joiner.set(Box::into_non_null(Box::new(context.waker().clone())).cast());
            if packet.header.state.offer_waker() {
                return Poll::Pending;
            }
            // SAFETY: the waker was not published.
            drop(unsafe { packet.take_waker() });
        }
        packet.header.state.set_taken();
        // SAFETY: the task is done, and every other reader of the result checks the flag.
        Poll::Ready(unsafe { self.take_result() })
    }
}

impl<T> Drop for JoinHandle<T> {
    fn drop(&mut self) {
        let has_result = self.withdraw_waker();
        if !self.packet().header.state.detach() {
            // SAFETY: `detach` fails only for a task that is done. The result is dropped after the section.
            let result = unsafe {
                let result = has_result.then(|| self.take_result());
                self.release(&CriticalSection::enter());
                result
            };
            if let Some(result) = result {
                discard_result(result);
            }
        }
    }
}

impl<T> fmt::Debug for JoinHandle<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("JoinHandle").field("id", &self.id).field("is_finished", &self.is_finished()).finish()
    }
}
