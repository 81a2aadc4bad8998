//! A model's threads, their sleep, and the virtual clock.

use super::context::{CURRENT_CONTEXT, Context};
use super::{StaticCell, StaticVec};
use crate::sys::clock::{MICROSECOND, NEVER, Nanos};
use loom::sync::atomic::{Ordering::SeqCst, fence};
use loom::thread::JoinHandle;

/// A sleep this short ends at once, which covers every later moment too, since loom may delay the thread. A longer one
/// needs [`advance_clock`].
const MAX_IMMEDIATE_TIMEOUT: Nanos = 10 * MICROSECOND;

static THREADS: StaticVec<Thread> = StaticVec::empty();
static CURRENT_THREAD: StaticCell<usize> = StaticCell::new(0);
static NOW: StaticCell<Nanos> = StaticCell::new(1);
static PHASE: StaticCell<Phase> = StaticCell::new(Phase::Exploring);
static FIRST_THREAD: StaticCell<FirstThread> = StaticCell::new(FirstThread::Main);
static IS_MAIN_DEFERRED: StaticCell<bool> = StaticCell::new(false);

/// Which thread runs when the main thread first has a concurrent one. Loom would count the second choice as a preemption.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum FirstThread {
    Main,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
enum Phase {
    Preparing,
    Exploring,
    Exiting,
}

/// What ends a sleep.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum WaitKey {
    Futex(usize),
    Epoll,
    /// A change to an atomic that the thread's spin loop reads.
    Spin,
    ThreadExit(usize),
    /// Every other thread sleeps or has exited.
    Quiescence,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum State {
    Runnable,
    Sleeping(WaitKey, Nanos),
    Exited,
}

struct Thread {
    state: State,
    handle: loom::thread::Thread,
    join_handle: Option<JoinHandle<()>>,
}

pub(crate) fn get_thread_index() -> usize {
    CURRENT_THREAD.get()
}

/// Every loom operation that may switch threads goes through this.
pub(super) fn call_loom<R>(operation: impl FnOnce() -> R) -> R {
    let (thread, context) = (CURRENT_THREAD.get(), CURRENT_CONTEXT.get());
    let result = operation();
    CURRENT_THREAD.set(thread);
    CURRENT_CONTEXT.set(context);
    unpark_deferred_main_thread();
    result
}

/// Call before each access to an atomic. It applies [`FirstThread::Other`], once.
pub(super) fn defer_main_thread_if_due() {
    let has_concurrent_thread = || THREADS.borrow()[1..].iter().any(|thread| thread.state == State::Runnable);
    if FIRST_THREAD.get() == FirstThread::Other && get_thread_index() == 0 && has_concurrent_thread() {
        FIRST_THREAD.set(FirstThread::Main);
        IS_MAIN_DEFERRED.set(true);
        while IS_MAIN_DEFERRED.get() {
            call_loom(loom::thread::park);
        }
    }
}

fn unpark_deferred_main_thread() {
    if get_thread_index() != 0 && IS_MAIN_DEFERRED.take() {
        THREADS.borrow()[0].handle.unpark();
    }
}

/// Runs `model`, and ends the other threads once they all sleep.
pub(super) fn run_main_thread(first_thread: FirstThread, model: impl FnOnce() + 'static) {
    FIRST_THREAD.set(first_thread);
    THREADS.borrow_mut().push(Thread { state: State::Runnable, handle: loom::thread::current(), join_handle: None });
    Context::new(model).run();
    wait_until_quiescent();
    loom::skip_branch();
    PHASE.set(Phase::Exiting);
    wake_if(|_, _, _| true);
    let thread_count = THREADS.borrow().len();
    (1..thread_count).for_each(join_loom_thread);
}

/// Starts a thread that may sleep indefinitely, and returns its index.
pub(crate) fn spawn_thread(body: impl FnOnce() + 'static) -> usize {
    let (index, context) = (THREADS.borrow().len(), Context::new(body));
    assert!(index < loom::MAX_THREADS, "loom allows only {} threads", loom::MAX_THREADS);
    let join_handle = loom::thread::spawn(move || {
        CURRENT_THREAD.set(index);
        unpark_deferred_main_thread();
        context.run();
        wake_sleepers(WaitKey::ThreadExit(index));
        stop_running(State::Exited);
    });
    let handle = join_handle.thread().clone();
    THREADS.borrow_mut().push(Thread { state: State::Runnable, handle, join_handle: Some(join_handle) });
    index
}

fn join_loom_thread(index: usize) {
    let join_handle = THREADS.borrow_mut()[index].join_handle.take();
    if let Some(join_handle) = join_handle {
        call_loom(|| join_handle.join()).unwrap();
    }
}

/// Runs both closures concurrently.
pub(crate) fn race<A, B>(first: impl FnOnce() -> A, second: impl FnOnce() -> B) -> (A, B) {
    let mut second_result = None;
    let body: Box<dyn FnOnce() + '_> = Box::new(|| second_result = Some(second()));
    // SAFETY: the thread is joined below, and a panic ends the process.
    let index = spawn_thread(unsafe { std::mem::transmute::<Box<dyn FnOnce() + '_>, Box<dyn FnOnce()>>(body) });
    let first_result = first();
    if THREADS.borrow()[index].state != State::Exited {
        sleep(WaitKey::ThreadExit(index), NEVER);
    }
    join_loom_thread(index);
    (first_result, second_result.unwrap())
}

pub(crate) fn race3<A, B, C>(
    first: impl FnOnce() -> A,
    second: impl FnOnce() -> B,
    third: impl FnOnce() -> C,
) -> (A, B, C) {
    let ((first, second), third) = race(|| race(first, second), third);
    (first, second, third)
}

/// Waits until every other thread sleeps or has exited.
pub(crate) fn wait_until_quiescent() {
    sleep(WaitKey::Quiescence, NEVER);
}

/// Runs `setup` and waits for quiescence, in a single interleaving, to reach the state that a model starts from. Call it
/// before any atomic is used outside it.
pub(crate) fn prepare<R>(setup: impl FnOnce() -> R) -> R {
    loom::stop_exploring();
    PHASE.set(Phase::Preparing);
    let result = setup();
    wait_until_quiescent();
    PHASE.set(Phase::Exploring);
    loom::explore();
    result
}

pub(super) fn is_preparing() -> bool {
    PHASE.get() == Phase::Preparing
}

pub(crate) fn read_clock() -> Nanos {
    NOW.get()
}

pub(crate) fn advance_clock(duration: Nanos) {
    NOW.set(NOW.get() + duration);
    wake_if(|_, _, deadline| deadline <= NOW.get());
}

/// Sleeps until [`wake_sleepers`] is called with `key`, or until `deadline`.
pub(crate) fn sleep(key: WaitKey, deadline: Nanos) {
    if deadline <= NOW.get() + MAX_IMMEDIATE_TIMEOUT {
        return advance_clock(deadline.saturating_sub(NOW.get()));
    }
    stop_running(State::Sleeping(key, deadline));
    while THREADS.borrow()[get_thread_index()].state != State::Runnable {
        call_loom(loom::thread::park);
    }
    match PHASE.get() {
        Phase::Preparing => fence(SeqCst),
        Phase::Exploring => {}
        Phase::Exiting => Context::suspend(None),
    }
}

fn stop_running(state: State) {
    // Loom does not see the atomics while a model prepares, so these fences order its threads.
    if is_preparing() {
        fence(SeqCst);
    }
    let has_runnable_thread = || THREADS.borrow().iter().any(|thread| thread.state == State::Runnable);
    THREADS.borrow_mut()[get_thread_index()].state = state;
    if !has_runnable_thread() {
        wake_sleepers(WaitKey::Quiescence);
    }
    let list_states = || THREADS.borrow().iter().map(|thread| thread.state).collect::<Vec<State>>();
    assert!(has_runnable_thread(), "deadlock: the threads' states are {:x?}", list_states());
}

pub(crate) fn wake_sleepers(key: WaitKey) {
    wake_if(|_, sleeper_key, _| sleeper_key == key);
}

/// `should_wake` gets each sleeper's index, key and deadline.
pub(super) fn wake_if(should_wake: impl Fn(usize, WaitKey, Nanos) -> bool) {
    for (index, thread) in THREADS.borrow_mut().iter_mut().enumerate() {
        if let State::Sleeping(key, deadline) = thread.state
            && should_wake(index, key, deadline)
        {
            thread.state = State::Runnable;
            if index != get_thread_index() {
                thread.handle.unpark();
            }
        }
    }
}
