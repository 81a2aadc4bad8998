//! What these tests share. Each runs in a child process, which also gives it a timeout.

use runtime::JoinHandle;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

pub const SHORT_DELAY: Duration = Duration::from_millis(2);
pub const HOUR: Duration = Duration::from_secs(3600);

/// Runs `body` as a task, on one P and on several.
#[track_caller]
pub fn run_in_task(body: impl Fn() + Sync) {
    support::run_with_proc_counts(&[1, 4], || runtime::run(&body));
}

/// Runs `body` as a task on one P, where [`spawn_until_blocked`] works.
#[track_caller]
pub fn run_with_one_proc(body: impl Fn() + Sync) {
    support::run_with_proc_counts(&[1], || runtime::run(&body));
}

/// `count`, or less where every switch is one between threads.
pub fn scale_count(count: usize) -> usize {
    if support::tasks_migrate() { count } else { count / 10 }
}

/// On one P, spawns `f` and lets it run until it waits.
pub fn spawn_until_blocked<T: Send + 'static>(f: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
    let started = Arc::new(AtomicBool::new(false));
    let flag = started.clone();
    let task = runtime::spawn(move || (flag.store(true, SeqCst), f()).1);
    yield_until(|| started.load(SeqCst));
    // Its time slice may have ended just before the wait.
    runtime::time::sleep(Duration::from_micros(200));
    (0..8).for_each(|_| runtime::yield_now());
    assert!(!task.is_finished(), "the task did not wait");
    task
}

pub fn yield_until(mut condition: impl FnMut() -> bool) {
    while !condition() {
        runtime::yield_now();
    }
}

/// The kinds of caller, each of which parks differently.
#[derive(Clone, Copy, Debug)]
pub enum CallerKind {
    Task,
    LockedTask,
    Thread,
}

impl CallerKind {
    pub const ALL: [CallerKind; 3] = [CallerKind::Task, CallerKind::LockedTask, CallerKind::Thread];

    /// Starts `f`, and returns the call that joins it.
    pub fn start<T: Send + 'static>(self, f: impl FnOnce() -> T + Send + 'static) -> Box<dyn FnOnce() -> T> {
        if let CallerKind::Thread = self {
            let thread = std::thread::spawn(f);
            return Box::new(|| runtime::blocking(|| thread.join().unwrap()));
        }
        let task = runtime::spawn(move || {
            let _lock = matches!(self, CallerKind::LockedTask).then(runtime::lock_os_thread);
            f()
        });
        Box::new(|| task.join().unwrap())
    }
}

/// Counts drops of its tokens, and calls of its wakers.
#[derive(Clone, Debug, Default)]
pub struct DropCounter(Arc<Count>);

#[derive(Debug, Default)]
struct Count(AtomicUsize);

#[derive(Debug)]
pub struct Token(DropCounter);

impl DropCounter {
    pub fn token(&self) -> Token {
        Token(self.clone())
    }

    pub fn waker(&self) -> Waker {
        self.0.clone().into()
    }

    pub fn count(&self) -> usize {
        self.0.0.load(SeqCst)
    }

    /// How many tokens and wakers exist.
    pub fn reference_count(&self) -> usize {
        Arc::strong_count(&self.0) - 1
    }
}

impl Wake for Count {
    fn wake(self: Arc<Self>) {
        // Only a task that is outside the runtime, or an external thread, can wait like this.
        assert_eq!(runtime::spawn(|| 1).join().unwrap(), 1);
        self.0.fetch_add(1, SeqCst);
    }
}

impl Drop for Token {
    fn drop(&mut self) {
        self.0.0.0.fetch_add(1, SeqCst);
    }
}

pub fn poll<F: Future + Unpin>(future: &mut F, waker: &Waker) -> Poll<F::Output> {
    Pin::new(future).poll(&mut Context::from_waker(waker))
}

/// Unwinds without a message.
pub fn unwind<T>(payload: &'static str) -> T {
    std::panic::resume_unwind(Box::new(payload))
}

/// What `f` panics with.
#[track_caller]
pub fn catch_panic_message<T>(f: impl FnOnce() -> T) -> String {
    let payload = std::panic::catch_unwind(std::panic::AssertUnwindSafe(f)).err().expect("it did not panic");
    let text = payload.downcast_ref::<String>().map(String::as_str).or(payload.downcast_ref::<&str>().copied());
    text.expect("the payload is text").to_owned()
}
