//! A task's metadata: in its heap block until it starts, then on its fiber.

use super::lock_holder::AwaitedLock;
use super::test_context::{Membership, TestContext};
use super::wait_reason::WaitReason;
use crate::fiber::Fiber;
use crate::sys::atomic::{AtomicU8, AtomicU32, AtomicUsize, Ordering::Relaxed};
use crate::sys::clock::Nanos;
use crate::util::state_check::{State, StateCheck};
use std::cell::{Cell, UnsafeCell};
use std::fmt;
use std::ops::Deref;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;

pub(crate) const DEFAULT_STACK_SIZE: usize = 1 << 20;

/// A task's identity.
pub(crate) struct TaskMeta {
    pub(crate) id: u64,
    /// The id of the task that spawned it, or 0 for an external thread.
    pub(crate) parent: u64,
    pub(crate) site: &'static Location<'static>,
    pub(crate) options: Option<Box<Options>>,
}

/// What only some tasks have: the options of `Builder`, and a test.
#[derive(Clone, Debug, Default)]
pub(crate) struct Options {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) stack_size: Option<usize>,
    membership: Option<Arc<Membership>>,
}

impl Options {
    /// Adds the new task `id` to the caller's test, if there is one. Call inside a section.
    #[inline(always)]
    pub(crate) fn inherit_test(options: Option<Box<Options>>, id: u64) -> Option<Box<Options>> {
        #[cold]
        #[inline(never)]
        fn add_membership(options: Option<Box<Options>>, id: u64, test: &'static TestContext) -> Box<Options> {
            let mut options = options.unwrap_or_default();
            options.membership = Some(Arc::new(test.add_task(id)));
            options
        }
        match TestContext::get_current() {
            Some(test) => Some(add_membership(options, id, test)),
            None => options,
        }
    }
}

impl TaskMeta {
    /// The name of the tasks that `run` starts.
    pub(crate) const MAIN_NAME: &str = "main";

    /// Whether an external thread started this task with `run`.
    #[inline]
    pub(crate) fn is_main(&self) -> bool {
        self.parent == 0
            && self.options.as_ref().is_some_and(|options| options.name.as_deref() == Some(Self::MAIN_NAME))
    }

    #[inline(always)]
    pub(crate) fn get_test(&self) -> Option<&'static TestContext> {
        Some(self.options.as_ref()?.membership.as_ref()?.test)
    }

    /// Drops it, without a call unless it has options.
    #[inline(always)]
    pub(crate) fn discard(self) {
        if let Some(options) = self.options {
            drop(options);
        }
    }

    /// Does not allocate.
    pub(crate) fn label(&self) -> TaskMetaSnapshot {
        let name = self.options.as_ref().and_then(|options| options.name.clone());
        TaskMetaSnapshot { id: self.id, parent: self.parent, site: self.site, name }
    }

    #[inline]
    pub(crate) fn stack_size(&self) -> usize {
        self.options.as_ref().and_then(|options| options.stack_size).unwrap_or(DEFAULT_STACK_SIZE)
    }
}

impl fmt::Display for TaskMeta {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.label().fmt(f)
    }
}

/// A copy of a task's identity, which may outlive the task.
#[derive(Clone, Debug)]
pub(crate) struct TaskMetaSnapshot {
    pub(crate) id: u64,
    pub(crate) parent: u64,
    pub(crate) site: &'static Location<'static>,
    pub(crate) name: Option<Arc<str>>,
}

impl fmt::Display for TaskMetaSnapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "task {}", self.id)?;
        if let Some(name) = &self.name {
            write!(f, " {name:?}")?;
        }
        write!(f, " (spawned at {}:{})", self.site.file(), self.site.line())
    }
}

/// The state of the task on a fiber. An unstarted task has none: its `Runnable` is its only reference.
#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub(crate) enum TaskState {
    #[default]
    NoTask,
    /// On a worker, which may have lost its P.
    Running,
    Waiting,
    /// It has a `Runnable`. A wakeup can create that before the task has begun to wait.
    Runnable,
}

impl State for TaskState {
    fn can_become(self, next: TaskState) -> bool {
        use TaskState::*;
        match self {
            // An idle fiber becomes runnable to be retired, and a pinned task resumes without a `Runnable`.
            NoTask | Waiting => matches!(next, Running | Runnable),
            Running => next != Running,
            Runnable => next == Running,
        }
    }
}

/// A task's part of the lists in `preempted`. Only their lock's holder, or the thread that has taken the task from them,
/// accesses the cells.
#[derive(Default)]
pub(crate) struct Preemption {
    pub(super) next: Cell<Option<FiberRef>>,
    /// Accessed only under the lock.
    pub(super) is_listed: Cell<bool>,
    /// When the time slice that it got from the queue ends, or 0.
    pub(super) slice_ends_at: Cell<Nanos>,
    /// The address and the expected value of the futex that it waits on.
    pub(super) futex: Cell<(usize, u32)>,
    /// A [`PreemptedState`], or 0.
    pub(super) state: AtomicU8,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum PreemptedState {
    Runnable = 1,
    Blocked = 2,
}

impl Preemption {
    /// `Some` from the task's preemption until it has a P again. Until then the reserve thread may run it at any time.
    pub(crate) fn get_state(&self) -> Option<PreemptedState> {
        let state = self.state.load(Relaxed);
        [PreemptedState::Runnable, PreemptedState::Blocked].into_iter().find(|&known| known as u8 == state)
    }

    /// For the task itself, once it has a P.
    pub(crate) fn clear_state(&self) {
        self.state.store(0, Relaxed);
    }
}

/// The scheduler's part of a fiber. Its cells are written only by the task on it, inside a critical section.
///
/// The fields up to `meta` fill the header's second cache line, which a switch prefetches.
#[derive(Default)]
#[repr(C)]
pub(crate) struct FiberTaskState {
    /// The index of the worker that ran the task last.
    pub(crate) worker_index: Cell<usize>,
    /// As `Header::enqueued_at`.
    pub(crate) enqueued_at: AtomicU32,
    pub(crate) wait_reason: Cell<Option<WaitReason>>,
    /// Whether the fiber is retired when its task ends, instead of running another.
    pub(crate) must_retire: Cell<bool>,
    /// Counts the switches to this fiber, and wraps.
    pub(crate) run_count: Cell<u16>,
    /// Approximately when the last wait began.
    pub(crate) waiting_since: Cell<Nanos>,
    pub(crate) meta: UnsafeCell<Option<TaskMeta>>,
    /// Its index in the fiber registry.
    pub(super) registry_index: AtomicUsize,
    pub(crate) state: StateCheck<TaskState>,
    pub(crate) preemption: Preemption,
    /// The lock that the task waits for, and so borrows.
    pub(crate) awaited_lock: Cell<Option<NonNull<dyn AwaitedLock>>>,
}

/// A fiber that has not been destroyed. Only its retirement destroys one, and that holds the last reference.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FiberRef(pub(super) NonNull<Fiber<FiberTaskState>>);

// SAFETY: a fiber changes threads only while it is saved or idle, and its thread-locals go with it.
unsafe impl Send for FiberRef {}

impl FiberRef {
    pub(crate) fn address(self) -> usize {
        self.0.addr().get()
    }
}

impl Deref for FiberRef {
    type Target = Fiber<FiberTaskState>;

    #[inline(always)]
    fn deref(&self) -> &Fiber<FiberTaskState> {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_ref() }
    }
}
