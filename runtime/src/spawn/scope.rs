//! Tasks that borrow.
//!
//! The scope, not the user, holds each child's real handle, and ends by joining those that are left. That is depth first,
//! and does not depend on the user's handles, which may be forgotten. **Every child is waited for**: its real handle is
//! listed, or counted in `joining_count`, or about to be listed by the scope's body or by another child. The scope ends
//! once the list is empty and the count is 0. Waiting for the joiners alone would not do: a child may join itself.
//!
//! The result is stored in a slot that the child shares with the user's handle. The last of the two drops it, so that too
//! happens before the scope ends.

use super::builder::Builder;
use super::joinable::{JoinHandle, spawn_unchecked};
use super::uncaught::or_exit;
use crate::park::{Enqueue, WaitResult};
use crate::sched::CriticalSection;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::clock::NEVER;
use crate::task::{Queue, WaitQueue, WaitReason};
use crate::util::shrink::Shrink;
use std::marker::PhantomData;
use std::mem::DropGuard;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;
use std::{fmt, io, iter, thread};

/// A list this short is not searched for children that have ended.
const MIN_SWEEP_LENGTH: usize = 64;

/// Runs `f`, which may spawn tasks that borrow from the caller, and waits for them all. Like [`std::thread::scope`].
///
/// A child that has not started when the scope ends runs next, so recursive fork and join goes depth first and needs few
/// stacks.
///
/// # Panics
/// Once every child has ended: if `f` panicked, or if a child did and was not joined.
///
/// # Examples
///
/// ```
/// let mut numbers = [1, 2, 3, 4];
/// let factor = 10;
/// runtime::scope(|scope| {
///     for half in numbers.chunks_mut(2) {
///         scope.spawn(|| half.iter_mut().for_each(|number| *number *= factor));
///     }
/// });
/// assert_eq!(numbers, [10, 20, 30, 40]);
/// ```
///
/// A child cannot borrow what ends before the scope does:
///
/// ```compile_fail,E0373
/// runtime::scope(|scope| {
///     let local = 1;
///     scope.spawn(|| println!("{local}"));
/// });
/// ```
///
/// A handle cannot leave the scope:
///
/// ```compile_fail
/// let handle = runtime::scope(|scope| scope.spawn(|| 1));
/// ```
///
/// Children run in parallel, so they share only what is `Sync`:
///
/// ```compile_fail,E0277
/// let count = std::cell::Cell::new(0);
/// runtime::scope(|scope| _ = scope.spawn(|| count.set(1)));
/// ```
#[track_caller]
pub fn scope<'env, F, T>(f: F) -> T
where
    F: for<'scope> FnOnce(&'scope Scope<'scope, 'env>) -> T,
{
    let state =
        ScopeState { children: WaitQueue::new(ChildList::default()), unjoined_panic_count: AtomicUsize::new(0) };
    let scope = Scope { state, scope: PhantomData, env: PhantomData };
    // A guard, since `catch_unwind` would hide an uncaught panic from `uncaught` until the children have ended.
    let join_guard = DropGuard::new(&scope.state, ScopeState::join_all);
    let value = f(&scope);
    drop(join_guard);
    assert!(scope.state.unjoined_panic_count.load(Relaxed) == 0, "a scoped task panicked");
    value
}

/// Spawns tasks that may borrow what outlives `'scope`. See [`scope`].
pub struct Scope<'scope, 'env: 'scope> {
    state: ScopeState,
    /// Both lifetimes are invariant, so that neither can shrink to fit a shorter borrow.
    scope: PhantomData<&'scope mut &'scope ()>,
    env: PhantomData<&'env mut &'env ()>,
}

/// The right to wait for a scoped task and take its result. If it is dropped, the scope waits instead.
pub struct ScopedJoinHandle<'scope, T> {
    state: &'scope ScopeState,
    serial: u64,
    slot: Arc<Slot<T>>,
}

type Slot<T> = WaitQueue<Option<thread::Result<T>>>;

struct ScopeState {
    children: WaitQueue<ChildList>,
    /// Joining orders the changes.
    unjoined_panic_count: AtomicUsize,
}

#[derive(Default)]
struct ChildList {
    /// By rising serial number. A handle is `None` once a joiner has taken it.
    list: Vec<(u64, Option<JoinHandle<()>>)>,
    joining_count: usize,
    last_serial: u64,
    length_after_sweep: usize,
}

impl<'scope> Scope<'scope, '_> {
    /// Runs `f` as a new task, which ends before the scope does.
    #[track_caller]
    pub fn spawn<F, T>(&'scope self, f: F) -> ScopedJoinHandle<'scope, T>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (slot, body) = self.state.wrap_closure(f);
        // SAFETY: the child is registered, so the scope waits for it, and its real result borrows nothing.
        self.state.register_child(unsafe { spawn_unchecked(None, body) }, slot)
    }
}

impl Builder {
    /// Runs `f` as a new task of `scope`.
    ///
    /// # Errors
    /// If a stack of the requested size cannot be allocated.
    #[track_caller]
    pub fn spawn_scoped<'scope, F, T>(
        self,
        scope: &'scope Scope<'scope, '_>,
        f: F,
    ) -> io::Result<ScopedJoinHandle<'scope, T>>
    where
        F: FnOnce() -> T + Send + 'scope,
        T: Send + 'scope,
    {
        let (slot, body) = scope.state.wrap_closure(f);
        // SAFETY: as in `Scope::spawn`.
        Ok(scope.state.register_child(unsafe { self.spawn_unchecked(body) }?, slot))
    }
}

impl ScopeState {
    /// A child's slot, and its body, which does not unwind.
    fn wrap_closure<T: Send>(&self, f: impl FnOnce() -> T + Send) -> (Arc<Slot<T>>, impl FnOnce() + Send) {
        let slot = Arc::new(Slot::new(None));
        (slot.clone(), move || {
            let result = panic::catch_unwind(AssertUnwindSafe(f));
            if result.is_err() {
                self.unjoined_panic_count.fetch_add(1, Relaxed);
            }
            CriticalSection::enter().update_queue(&slot, |queue| {
                *queue.state = Some(result);
                queue.wake_one(0);
            });
            or_exit(|| drop(slot));
        })
    }

    fn register_child<T>(&self, child: JoinHandle<()>, slot: Arc<Slot<T>>) -> ScopedJoinHandle<'_, T> {
        let serial = CriticalSection::enter().update_queue(&self.children, |queue| queue.state.push(child));
        ScopedJoinHandle { state: self, serial, slot }
    }

    /// Returns at once if the child has been swept, or the end of the scope is joining it.
    fn join(&self, serial: u64) {
        let Some(child) =
            CriticalSection::enter().update_queue(&self.children, |queue| queue.state.take_handle(serial))
        else {
            return;
        };
        _ = child.join();
        CriticalSection::enter().update_queue(&self.children, |queue| {
            queue.state.joining_count -= 1;
            queue.wake_one(0);
        });
    }

    fn join_all(&self) {
        loop {
            let mut next = None;
            let validate = |queue: &mut Queue<'_, ChildList, ()>| {
                next = iter::from_fn(|| queue.state.list.pop()).find_map(|(_, child)| child);
                (next.is_none() && queue.state.joining_count > 0).then_some(Enqueue::Back(()))
            };
            let wait_result =
                CriticalSection::enter().wait_on_queue(&self.children, WaitReason::Scope, NEVER, validate, |_| ());
            match next {
                Some(child) => _ = child.join(),
                None if wait_result == WaitResult::Skipped => return,
                None => {}
            }
        }
    }
}

impl ChildList {
    /// Sweeps whenever the list has doubled, so that a scope around an accept loop does not grow indefinitely.
    fn push(&mut self, child: JoinHandle<()>) -> u64 {
        if self.list.len() >= MIN_SWEEP_LENGTH.max(2 * self.length_after_sweep) {
            // A real handle's result is `Ok(())`, so dropping it runs no user code.
            self.list.retain(|(_, child)| child.as_ref().is_some_and(|child| !child.is_finished()));
            self.list.shrink_if_sparse();
            self.length_after_sweep = self.list.len();
        }
        self.last_serial += 1;
        self.list.push((self.last_serial, Some(child)));
        self.last_serial
    }

    fn take_handle(&mut self, serial: u64) -> Option<JoinHandle<()>> {
        let position = self.list.binary_search_by_key(&serial, |&(serial, _)| serial).ok()?;
        self.list[position].1.take().inspect(|_| self.joining_count += 1)
    }
}

impl<T> ScopedJoinHandle<'_, T> {
    /// Waits for the task to end, and returns its result, or what it panicked with. The scope then ignores that panic.
    pub fn join(self) -> thread::Result<T> {
        self.state.join(self.serial);
        loop {
            let mut result = None;
            let mut take = |slot: &mut Option<thread::Result<T>>| {
                result = slot.take();
                result.is_none().then_some(Enqueue::Back(()))
            };
            // This waits only if the end of the scope took the real handle first.
            CriticalSection::enter().wait_on_queue(
                &self.slot,
                WaitReason::Scope,
                NEVER,
                |queue| take(queue.state),
                |_| (),
            );
            if let Some(result) = result {
                return result.inspect_err(|_| _ = self.state.unjoined_panic_count.fetch_sub(1, Relaxed));
            }
        }
    }

    /// Whether the task's closure has returned or panicked.
    pub fn is_finished(&self) -> bool {
        CriticalSection::enter().update_queue(&self.slot, |queue| queue.state.is_some())
    }
}

impl fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for ScopedJoinHandle<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ScopedJoinHandle").field("is_finished", &self.is_finished()).finish()
    }
}
