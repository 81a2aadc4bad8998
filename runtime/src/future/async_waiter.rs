//! A future's entry in a wait list.
//!
//! Waiters are claimed inside sections and in timer callbacks, where no waker may be called. So claiming an async waiter
//! yields an ordinary wakeup, for a small task that calls the waker. Metrics do not count that task.
//!
//! The future holds one reference to the waiter. A second belongs to the list, and passes to the task with the claim.

use crate::sched::{self, CriticalSection};
use crate::spawn::or_exit;
use crate::task::{Header, Node, TaskMeta, Vtable, WaitList, Waiter, WaiterKind, Wakeup};
use crate::util::spin_lock::SpinLock;
use std::alloc::Layout;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::{Arc, Weak};
use std::task::Waker;

/// Serves one wait. Its task may drop it, at any time and on any thread, so `D` must not hold a user's value by then.
#[repr(C)]
pub(crate) struct AsyncWaiter<D> {
    header: Header,
    waiter: Waiter,
    waker: SpinLock<Option<Waker>>,
    node: Node<D>,
}

impl<D> AsyncWaiter<D> {
    const VTABLE: Vtable = Vtable { run: Self::run, layout: Layout::new::<Self>() };

    /// For a wait in one list, with no deadline. Call outside a section.
    pub(crate) fn new(waker: &Waker, data: D) -> Arc<AsyncWaiter<D>> {
        sched::start();
        let waker = waker.clone();
        Arc::new_cyclic(|this: &Weak<Self>| Self::init(this.as_ptr(), waker, data, |kind| Waiter::new(kind, false)))
    }

    /// The value for the allocation at `address`.
    fn init(address: *const Self, waker: Waker, data: D, create_waiter: fn(WaiterKind) -> Waiter) -> AsyncWaiter<D> {
        let info = TaskMeta { id: 0, parent: 0, site: Location::caller(), options: None };
        let task = NonNull::new(address.cast_mut()).expect("the waiter is allocated").cast();
        AsyncWaiter {
            header: Header::new(&Self::VTABLE, Some(info)),
            waiter: create_waiter(WaiterKind::Relay(task)),
            waker: SpinLock::new(Some(waker)),
            node: Node::new(data),
        }
    }

    pub(super) fn waiter(&self) -> &Waiter {
        &self.waiter
    }

    /// The data that claimers access. Use it only while the waiter is in no list, or under that list's lock.
    pub(crate) fn data(&self) -> &D {
        &self.node.data
    }

    /// # Safety
    /// The waiter has never been in a list. A claimer finishes with the data before unlocking.
    pub(crate) unsafe fn enqueue(self: &Arc<Self>, list: &mut WaitList<D>) {
        std::mem::forget(self.clone());
        // SAFETY: the list's reference keeps the node and the waiter in place, even if the future is forgotten.
        unsafe { list.push_back(&self.node, &self.waiter) }
    }

    /// Whether the waiter is still in the list that it joined, which the caller has locked.
    pub(crate) fn is_waiting(&self) -> bool {
        !self.waiter.is_claimed()
    }

    /// # Safety
    /// The waiter has joined `list`, and is dequeued only once.
    pub(crate) unsafe fn dequeue(self: &Arc<Self>, list: &mut WaitList<D>) {
        if self.is_waiting() {
            // SAFETY: it is in this list, whose reference is not the last.
            unsafe {
                list.remove(&self.node);
                Arc::decrement_strong_count(Arc::as_ptr(self));
            }
        }
    }

    /// Leaves `list`, also if a timer has claimed the waiter, and drops no reference.
    ///
    /// # Safety
    /// The waiter has joined no other list.
    pub(super) unsafe fn remove_from(&self, list: &mut WaitList<D>) {
        // SAFETY: the node is in this list or in none.
        unsafe { list.remove(&self.node) }
    }

    pub(super) fn take_waker(&self) -> Option<Waker> {
        self.with_waker(Option::take)
    }

    /// Call outside a section. If the waiter [is waiting](Self::is_waiting) afterwards, this is the waker that it calls.
    pub(crate) fn set_waker(&self, waker: &Waker) {
        if !self.with_waker(|slot| slot.as_ref().is_none_or(|known| known.will_wake(waker))) {
            let waker = waker.clone();
            drop(self.with_waker(|slot| slot.replace(waker)));
        }
    }

    fn with_waker<R>(&self, f: impl FnOnce(&mut Option<Waker>) -> R) -> R {
        let _section = CriticalSection::enter();
        f(&mut self.waker.lock())
    }

    unsafe fn run(task: NonNull<Header>) -> Option<Wakeup> {
        // SAFETY: the scheduler calls this once, inside a section, and the list's reference was transferred with the claim.
        let (section, this) = unsafe { (CriticalSection::inherit(), Arc::from_raw(task.cast::<Self>().as_ptr())) };
        let waker = this.waker.lock().take();
        let activity = this.waiter.activity;
        drop(section);
        or_exit(|| {
            drop(this);
            waker.into_iter().for_each(Waker::wake);
        });
        let section = CriticalSection::enter();
        activity.notify(|observer| observer.end_work());
        // SAFETY: this is a `run` function, and returns in this section.
        drop(unsafe { section.take_task_meta() });
        section.keep_entered();
        None
    }
}

impl AsyncWaiter<()> {
    /// For a wait that a list and a timer race to end. It reuses `previous`, unless that waiter's task has yet to run. Call
    /// outside a section.
    pub(super) fn recycle(previous: Option<Arc<Self>>, waker: &Waker) -> Arc<Self> {
        let init = |address: *const Self| Self::init(address, waker.clone(), (), |kind| Waiter::new(kind, true));
        if let Some(mut waiter) = previous {
            let address = Arc::as_ptr(&waiter);
            if let Some(value) = Arc::get_mut(&mut waiter) {
                *value = init(address);
                return waiter;
            }
        }
        sched::start();
        Arc::new_cyclic(|this: &Weak<Self>| init(this.as_ptr()))
    }
}
