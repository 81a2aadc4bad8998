//! What the tasks and threads of one `#[runtime::test]` share. `testing/` creates it and decides the result.
//!
//! The current test is a thread-local. A task that is spawned while it is set gets a [`Membership`] in its boxed
//! options, and has the thread-local set whenever it runs. Other tasks pay one branch to spawn and one to start.

use super::activity::Activity;
use crate::sys::capture::OutputCapture;
use crate::sys::thread::Tid;
use crate::util::parker::Parker;
use crate::util::spin_lock::SpinLock;
use std::any::Any;
use std::cell::Cell;
use std::collections::BTreeSet;
use std::fmt;
use std::mem::DropGuard;
use std::panic::RefUnwindSafe;
use std::sync::atomic::AtomicUsize;

thread_local! {
    static CURRENT_TEST: Cell<Option<&'static TestContext>> = const { Cell::new(None) };
}

/// It is never freed, since tasks, threads and timers may outlive their test.
pub(crate) struct TestContext {
    pub(crate) name: &'static str,
    capture: Option<OutputCapture>,
    pub(crate) activity: Activity,
    /// The harness's thread waits on this for the result.
    pub(crate) supervisor: Parker,
    pub(crate) state: SpinLock<TestState>,
    /// How many of its tasks are in the panic hook.
    pub(crate) running_hook_count: AtomicUsize,
}

// A panic leaves nothing here inconsistent, and `Builder` is unwind-safe.
impl RefUnwindSafe for TestContext {}

#[derive(Default)]
pub(crate) struct TestState {
    /// The tasks that have not ended.
    pub(crate) task_ids: BTreeSet<u64>,
    /// The threads that the test has started, and that have not exited.
    pub(crate) thread_count: usize,
    /// Those of them that have begun to run.
    pub(crate) thread_ids: Vec<Tid>,
    /// Whether a task has a panic that nothing catches. It may still be unwinding.
    pub(crate) has_uncaught_panic: bool,
    /// That of the first such task to finish unwinding.
    pub(crate) panic_payload: Option<Box<dyn Any + Send>>,
    pub(crate) is_deadlocked: bool,
    /// Whether only what finished tests have left behind could wake its tasks, and has long not done so.
    pub(crate) is_stalled: bool,
    pub(crate) phase: TestPhase,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum TestPhase {
    #[default]
    Running,
    Passed,
    Failed,
}

impl TestContext {
    pub(crate) fn new(name: &'static str, capture: Option<OutputCapture>, activity: Activity) -> TestContext {
        TestContext {
            name,
            capture,
            activity,
            supervisor: Parker::new(),
            state: SpinLock::new(TestState::default()),
            running_hook_count: AtomicUsize::new(0),
        }
    }

    /// The test that the calling task or thread belongs to.
    #[inline(always)]
    pub(crate) fn get_current() -> Option<&'static TestContext> {
        CURRENT_TEST.get()
    }

    /// Without the feature `test-util`, this reads nothing.
    #[inline(always)]
    pub(crate) fn get_current_activity() -> Activity {
        cfg_select! {
            feature = "test-util" => TestContext::get_current().map(|test| test.activity).unwrap_or_default(),
            _ => Activity::default(),
        }
    }

    /// Until the result drops, the caller's new tasks belong to `test`.
    #[must_use]
    pub(crate) fn spawn_into(test: Option<&'static TestContext>) -> impl Sized {
        DropGuard::new(CURRENT_TEST.replace(test), |previous| CURRENT_TEST.set(previous))
    }

    /// Makes the calling thread, which belongs to no test, a member.
    pub(crate) fn attach_thread(&'static self) {
        CURRENT_TEST.set(Some(self));
        if let Some(capture) = self.capture {
            capture.install();
        }
    }

    /// Calls `f`, with the calling thread as a member unless it already belongs to a test.
    #[cold]
    pub(crate) fn run_as_thread<R>(&'static self, f: impl FnOnce() -> R) -> R {
        if CURRENT_TEST.get().is_some() {
            return f();
        }
        self.attach_thread();
        let _detach = DropGuard::new(self, TestContext::detach_thread);
        f()
    }

    fn detach_thread(&self) {
        if let Some(capture) = self.capture {
            capture.uninstall();
        }
        CURRENT_TEST.set(None);
    }

    /// Call inside a section.
    pub(super) fn add_task(&'static self, task_id: u64) -> Membership {
        self.state.lock().task_ids.insert(task_id);
        self.activity.notify(|observer| observer.begin_work());
        Membership { test: self, task_id }
    }

    /// Calls `run`, which runs a member on the caller's fiber. The fiber's next task inherits nothing.
    #[cold]
    #[inline(never)]
    pub(crate) fn run_task<R>(&'static self, run: impl FnOnce() -> R) -> R {
        self.attach_thread();
        self.activity.notify(|observer| observer.enter());
        let result = run();
        self.activity.notify(|observer| {
            observer.leave();
            observer.end_work();
        });
        self.detach_thread();
        result
    }
}

/// A task's entry in its test. It is dropped with the task's metadata, inside a section.
pub(crate) struct Membership {
    pub(crate) test: &'static TestContext,
    task_id: u64,
}

impl Drop for Membership {
    fn drop(&mut self) {
        self.test.state.lock().task_ids.remove(&self.task_id);
    }
}

impl fmt::Debug for Membership {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.test.name)
    }
}
