//! A joinable task runs once, its result is dropped once, and its joiner is woken: `task/join_state`, `spawn/scope`,
//! `spawn/timed_join`, and for stackless tasks `future/wake_state`.

use super::*;
use crate::chan::bounded;
use crate::future::{block_on, spawn_async};
use crate::harness::Data;
use crate::harness::memory::disable_drop_order_check;
use crate::harness::threads::{prepare, spawn_thread};
use crate::spawn::{JoinHandle, ScopedJoinHandle};
use crate::sys::atomic::{AtomicBool, Ordering::Relaxed};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

/// Its drop reads what the task wrote, and counts as a completion. Its size keeps the block out of the P's cache, so
/// that a later use of the block is detected.
struct Output(Data, #[expect(dead_code, reason = "only its size matters")] [u8; 256]);

impl Output {
    fn new() -> Output {
        Output(Data::new(1), [0; _])
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        assert_eq!(self.0.get(), 1);
        record_completion();
    }
}

/// Runs `use_handle` on an external thread while the task ends.
fn check_handle(use_handle: fn(JoinHandle<Output>)) {
    check(1, move || {
        disable_drop_order_check();
        let gate = leak(Gate::default());
        let handle = prepare(|| {
            start_workers(1, 1);
            spawn::spawn(|| {
                gate.wait();
                Output::new()
            })
        });
        gate.open();
        use_handle(handle);
        assert_completed(1);
    });
}

pub(super) fn joiner_gets_result() {
    check_handle(|handle| assert!(handle.join().is_ok()));
}

pub(super) fn detached_result_is_dropped_once() {
    check_handle(drop);
}

pub(super) fn polled_handle_can_be_dropped() {
    check_handle(|mut handle| _ = Pin::new(&mut handle).poll(&mut Context::from_waker(Waker::noop())));
}

pub(super) fn awaited_handle_wakes_its_waker() {
    check_handle(|handle| assert!(block_on(handle).is_ok()));
}

pub(super) fn join_timeout_returns_result_or_joinable_handle() {
    check_handle(|handle| assert!(handle.join_timeout(TIMEOUT).unwrap_or_else(JoinHandle::join).is_ok()));
}

pub(super) fn join_timeout_is_woken_before_its_deadline() {
    check_handle(|handle| assert!(handle.join_timeout(Duration::from_secs(1)).is_ok()));
}

/// Runs `body` as a task while the second P is idle.
fn check_parent(body: fn()) {
    check(1, move || {
        disable_drop_order_check();
        let gate = prepare(|| {
            start_workers(2, 2);
            start_gated_task(body)
        });
        gate.open();
        assert_completed(1);
    });
}

pub(super) fn joiner_or_thief_runs_task_once() {
    check_parent(|| assert!(spawn::spawn(Output::new).join().is_ok()));
}

pub(super) fn scope_waits_for_child_of_child() {
    check(1, || {
        disable_drop_order_check();
        prepare(|| start_workers(1, 1));
        let data = Data::new(0);
        spawn::scope(|scope| _ = scope.spawn(|| _ = scope.spawn(|| data.increment())));
        assert_eq!(data.get(), 1);
    });
}

/// Either the second child or the end of the scope takes the first child's real handle.
pub(super) fn scope_waits_for_child_that_sibling_joins() {
    check(1, || {
        disable_drop_order_check();
        prepare(|| start_workers(1, 1));
        let data = Data::new(0);
        spawn::scope(|scope| {
            let (data, first) = (&data, scope.spawn(Output::new));
            scope.spawn(move || {
                assert!(first.join().is_ok());
                data.increment();
            });
        });
        assert_eq!((data.get(), COMPLETED_COUNT.get()), (1, 1));
    });
}

/// The child never ends, so the scope must not either. If the child takes its own real handle, no listed child leads to
/// it, and only `joining_count` shows that it is alive.
pub(super) fn scope_waits_for_child_that_joins_itself() {
    check(1, || {
        disable_drop_order_check();
        prepare(|| start_workers(1, 1));
        spawn_thread(|| {
            spawn::scope(|scope| {
                let (sender, receiver) = bounded::<ScopedJoinHandle<'_, ()>>(1);
                let child = scope.spawn(move || {
                    let own_handle = receiver.recv().unwrap();
                    record_completion();
                    _ = own_handle.join();
                });
                assert!(sender.send(child).is_ok());
            });
            panic!("the scope ended before its child");
        });
        assert_completed(1);
    });
}

/// The wake arrives while the task is queued, polled or idle. Only `WakeState` orders the relaxed flag.
pub(super) fn wake_of_stackless_task_is_followed_by_poll() {
    check(2, || {
        disable_drop_order_check();
        let (is_ready, waker, gate) =
            (leak(AtomicBool::new(false)), leak(StaticCell::new(None)), leak(Gate::default()));
        let future = std::future::poll_fn(|context: &mut Context<'_>| {
            if !gate.0.get() {
                waker.set(Some(context.waker().clone()));
                gate.wait();
                context.waker().wake_by_ref();
            } else if is_ready.load(Relaxed) {
                occupy_worker();
            }
            Poll::<()>::Pending
        });
        let _handle = prepare(|| {
            start_workers(1, 1);
            spawn_async(future)
        });
        gate.open();
        is_ready.store(true, Relaxed);
        waker.take().unwrap().wake();
        assert_completed(1);
    });
}
