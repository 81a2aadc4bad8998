//! Running one test, and deciding its result.

use super::deadlock::Registration;
use super::leftovers::STALL_TIMEOUT;
#[cfg(feature = "test-util")]
use super::virtual_time::{StallDetector, Timeline};
use crate::diagnostics::{self, Dump, TaskState};
use crate::sched;
use crate::spawn::{self, JoinHandle};
use crate::sys::capture::OutputCapture;
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos, SECOND};
use crate::sys::process;
use crate::task::{Activity, TestContext, TestPhase};
use std::any::Any;
use std::mem::DropGuard;
use std::panic;
use std::pin::Pin;
use std::process::{ExitCode, Termination};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::task::{Context, Poll, Wake, Waker};
use std::thread;
use std::time::Duration;

/// How often a supervisor looks for a deadlock.
const DEADLOCK_CHECK_INTERVAL: Nanos = 50 * MILLISECOND;
/// How often it checks a condition that is expected to hold soon.
const POLL_INTERVAL: Nanos = MILLISECOND;
/// How long tasks may take to end after the test's function has returned. goleak waits about as long.
const LEAK_TIMEOUT: Nanos = 500 * MILLISECOND;
/// The same while one of them runs or waits for a CPU, which the machine's load may delay.
const RUNNING_LEAK_TIMEOUT: Nanos = 3 * SECOND;

/// How long a failed test's report waits for the lock of its output.
const OUTPUT_LOCK_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a supervisor repeats a dump that could not read the tasks.
const DUMP_TIMEOUT: Nanos = 10 * SECOND;

/// The options of the attribute.
#[allow(missing_docs)]
pub struct TestOptions {
    /// The function's path, which begins with the crate's name.
    pub path: &'static str,
    pub max_procs: Option<usize>,
    pub timeout: Option<Duration>,
    pub leak_check: bool,
    pub virtual_time: bool,
}

enum Failure {
    /// The test's function panicked.
    Panic(Box<dyn Any + Send>),
    /// A task that nothing joins panicked.
    UncaughtPanic(Box<dyn Any + Send>),
    /// What the test did, and its tasks at that time.
    Report(String, Dump),
}

/// What `#[runtime::test]` expands to.
#[track_caller]
pub fn run_test<R: Termination + 'static>(options: TestOptions, body: fn() -> R) -> ExitCode {
    start_test(&options, Box::new(move || body().report()))
}

#[track_caller]
fn start_test(options: &TestOptions, body: Box<dyn FnOnce() -> ExitCode + Send>) -> ExitCode {
    spawn::apply_max_procs(options.max_procs);
    sched::start();
    let name = options.path.split_once("::").map_or(options.path, |(_, name)| name);
    let capture = OutputCapture::find();
    #[cfg(feature = "test-util")]
    if options.virtual_time {
        let timeline = Timeline::create(name, capture);
        let create_end_guard = move || DropGuard::new(timeline, Timeline::resume_real_time);
        let body = move || {
            // Before the task ends, or the clock would jump and end the tasks that have leaked.
            let _end = create_end_guard();
            body()
        };
        let _end = create_end_guard();
        return supervise(Supervisor { test: timeline.get_test(), options, timeline: Some(timeline) }, body);
    }
    let test = Box::leak(Box::new(TestContext::new(name, capture, Activity::default())));
    supervise(
        Supervisor {
            test,
            options,
            #[cfg(feature = "test-util")]
            timeline: None,
        },
        body,
    )
}

#[track_caller]
fn supervise(supervisor: Supervisor<'_>, body: impl FnOnce() -> ExitCode + Send + 'static) -> ExitCode {
    let Supervisor { test, options, .. } = supervisor;
    let spawn_guard = TestContext::spawn_into(Some(test));
    let (task, thread_exit) = spawn::spawn_test_task(body);
    drop(spawn_guard);
    // An abandoned task must not drop its own result: by then its thread-locals are destroyed.
    let mut task = DropGuard::new(task, |task| {
        if !task.is_finished() {
            std::mem::forget(task);
        }
    });
    let result = supervisor.wait_for_task(&mut task);
    if task.is_finished() {
        thread_exit.wait();
    }
    let result = result.and_then(|code| {
        // A test that has failed is expected to leave tasks behind.
        if options.leak_check && code == ExitCode::SUCCESS {
            supervisor.check_for_leaks()?;
        }
        Ok(code)
    });
    let check_output_lock = |message: &str| {
        if test.update_state(|state| !state.task_ids.is_empty()) {
            exit_if_output_is_locked(&format!("test `{}` panicked: {message}", test.name));
        }
    };
    match supervisor.finish(result) {
        Ok(code) => code,
        Err(Failure::Panic(payload)) => {
            check_output_lock(spawn::get_panic_message(&*payload));
            panic::resume_unwind(payload)
        }
        Err(Failure::UncaughtPanic(payload)) => {
            let message = spawn::get_panic_message(&*payload);
            check_output_lock(message);
            // After `resume_unwind`, which skips the panic hook, this is the only output.
            let summary = message.lines().next().unwrap_or_default();
            eprintln!("runtime: test `{}` has a task that panicked, and nothing joins it: {summary}", test.name);
            panic::resume_unwind(payload)
        }
        Err(Failure::Report(cause, dump)) => {
            let report = format!("test `{}` {cause}\n\n{dump}", test.name);
            exit_if_output_is_locked(&report);
            panic!("{report}")
        }
    }
}

/// The harness needs the lock of stdout, and that of the captured output, which std holds while it formats. An abandoned
/// task may hold either.
fn exit_if_output_is_locked(report: &str) {
    let (sender, receiver) = mpsc::channel::<()>();
    // The thread inherits the capture.
    _ = thread::Builder::new().spawn(move || {
        eprintln!();
        drop(std::io::stdout().lock());
        drop(sender);
    });
    if receiver.recv_timeout(OUTPUT_LOCK_TIMEOUT) == Err(mpsc::RecvTimeoutError::Timeout) {
        process::warn(format_args!(
            "{report}\na task holds the lock of stdout or is inside a `print!`, so the process exits"
        ));
        process::prepare_exit(spawn::PANIC_STATUS);
        process::exit_immediately(spawn::PANIC_STATUS);
    }
}

struct Supervisor<'a> {
    test: &'static TestContext,
    options: &'a TestOptions,
    #[cfg(feature = "test-util")]
    timeline: Option<&'static Timeline>,
}

struct SupervisorWaker(&'static TestContext);

impl Wake for SupervisorWaker {
    fn wake(self: Arc<Self>) {
        self.0.supervisor.unpark();
    }
}

impl Supervisor<'_> {
    fn wait_for_task(&self, task: &mut JoinHandle<thread::Result<ExitCode>>) -> Result<ExitCode, Failure> {
        let deadline = self.options.timeout.map_or(NEVER, clock::after);
        let waker = Waker::from(Arc::new(SupervisorWaker(self.test)));
        let registration = Registration::new(self.test, self.options.timeout);
        #[cfg(feature = "test-util")]
        let mut stall_detector = self.timeline.map(StallDetector::new);
        let mut next_check = clock::now() + DEADLOCK_CHECK_INTERVAL;
        let cause = loop {
            if let Poll::Ready(result) = Pin::new(&mut *task).poll(&mut Context::from_waker(&waker)) {
                return result.flatten().map_err(Failure::Panic);
            }
            let (has_uncaught_panic, is_deadlocked, is_stalled) =
                self.test.update_state(|state| (state.has_uncaught_panic, state.is_deadlocked, state.is_stalled));
            if has_uncaught_panic {
                // `finish` reports the panic.
                return Ok(ExitCode::FAILURE);
            }
            // The check may have found the runtime idle because the task had just ended.
            if is_deadlocked && !task.is_finished() {
                break "is deadlocked: all its tasks are waiting, and nothing can wake one".into();
            }
            if is_stalled && !task.is_finished() {
                break format!(
                    "is deadlocked: all its tasks are waiting, and nothing has woken one for {STALL_TIMEOUT:?} (to wait \
                     longer for a task or thread of a finished test, set `timeout`)"
                );
            }
            if let Some(timeout) = self.options.timeout.filter(|_| clock::now() >= deadline) {
                break format!("timed out after {timeout:?}");
            }
            if clock::now() >= next_check {
                next_check = clock::now() + DEADLOCK_CHECK_INTERVAL;
                registration.request_check();
                registration.check_for_stall();
            }
            #[cfg(feature = "test-util")]
            if let Some(detector) = &mut stall_detector {
                if detector.detect_deadlock() && !task.is_finished() {
                    break "is deadlocked: all its tasks are waiting, and no timer is left".into();
                }
                self.test.supervisor.park_until(deadline.min(clock::now() + StallDetector::INTERVAL));
                continue;
            }
            self.test.supervisor.park_until(deadline.min(next_check));
        };
        drop(registration);
        #[cfg(feature = "test-util")]
        if let Some(timeline) = self.timeline {
            // Tasks that keep waking each other would differ from one moment of the dump to the next.
            timeline.resume_real_time();
        }
        Err(Failure::Report(cause, self.dump_tasks()))
    }

    fn check_for_leaks(&self) -> Result<(), Failure> {
        let is_decided = || self.test.update_state(|state| state.task_ids.is_empty() || state.has_uncaught_panic);
        let deadline = clock::now() + RUNNING_LEAK_TIMEOUT;
        while !self.wait_until(LEAK_TIMEOUT, is_decided) {
            let dump = self.dump_tasks();
            // A dump is empty if the workers could not be stopped.
            let is_running = dump.groups().is_empty()
                || dump.groups().iter().any(|group| matches!(group.state(), TaskState::Running | TaskState::Runnable));
            let task_count = self.test.update_state(|state| state.task_ids.len());
            if task_count != 0 && (!is_running || clock::now() >= deadline) {
                let noun = if task_count == 1 { "task" } else { "tasks" };
                return Err(Failure::Report(format!("leaked {task_count} {noun}"), dump));
            }
        }
        Ok(())
    }

    /// Ends the test. An uncaught panic takes precedence over `result`, which it may have caused.
    fn finish(&self, result: Result<ExitCode, Failure>) -> Result<ExitCode, Failure> {
        let test = self.test;
        let has_uncaught_panic = || test.update_state(|state| state.has_uncaught_panic);
        if test.running_hook_count.load(Relaxed) != 0 {
            self.wait_until(spawn::UNWIND_TIMEOUT, || test.running_hook_count.load(Relaxed) == 0);
            self.wait_until(spawn::HANDLER_SEARCH_TIMEOUT, has_uncaught_panic);
        }
        let has_panicked = test.update_state(|state| {
            if !state.has_uncaught_panic {
                state.phase =
                    if matches!(result, Ok(ExitCode::SUCCESS)) { TestPhase::Passed } else { TestPhase::Failed };
            }
            state.has_uncaught_panic
        });
        if !has_panicked {
            return result;
        }
        self.wait_until(spawn::UNWIND_TIMEOUT, || test.update_state(|state| state.panic_payload.is_some()));
        let payload = test.update_state(|state| {
            state.phase = TestPhase::Failed;
            state.panic_payload.take()
        });
        let report = || Failure::Report("has a task that panicked, and is still unwinding".into(), self.dump_tasks());
        Err(payload.map_or_else(report, Failure::UncaughtPanic))
    }

    /// Returns whether `condition` held within `timeout`.
    fn wait_until(&self, timeout: Nanos, condition: impl Fn() -> bool) -> bool {
        let deadline = clock::now() + timeout;
        while !condition() {
            if clock::now() >= deadline {
                return false;
            }
            self.test.supervisor.park_until(clock::now() + POLL_INTERVAL);
        }
        true
    }

    fn dump_tasks(&self) -> Dump {
        let list_tasks = || self.test.update_state(|state| state.task_ids.clone());
        // A task may start or end while the dump is made.
        let mut task_ids = list_tasks();
        let deadline = clock::now() + DUMP_TIMEOUT;
        let mut dump = diagnostics::collect_final_dump();
        // On a loaded machine, a worker may get no CPU in the time that a dump waits for it.
        while dump.groups().is_empty() && !list_tasks().is_empty() && clock::now() < deadline {
            dump = diagnostics::collect_final_dump();
        }
        task_ids.append(&mut list_tasks());
        dump.retain_tasks(|id| task_ids.contains(&id));
        dump
    }
}
