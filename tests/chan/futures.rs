//! `block_on`, `spawn_async`, and awaiting a `JoinHandle`.

use crate::common::*;
use runtime::{block_on, chan, spawn, spawn_async};
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::task::{Poll, Waker};

/// Wakes itself until `done`.
async fn spin_until(done: impl Fn() -> bool) {
    poll_fn(|context| if done() { Poll::Ready(()) } else { (context.waker().wake_by_ref(), Poll::Pending).1 }).await;
}

#[test]
fn block_on_waits_for_tasks_from_every_caller_kind() {
    run_in_task(|| {
        for caller_kind in CallerKind::ALL {
            let sum = caller_kind.start(|| {
                let local = std::rc::Rc::new(1);
                let sleeping_task = spawn(|| (runtime::time::sleep(SHORT_DELAY), 2).1);
                block_on(async { sleeping_task.await.unwrap() + spawn_async(async { 4 }).await.unwrap() + *local })
            });
            assert_eq!(sum(), 7);
        }
    });
}

#[test]
fn poll_may_park() {
    run_in_task(|| {
        let (tx, rx) = chan::bounded(0);
        let task = spawn_async(async move { rx.recv().unwrap() + block_on(rx.recv_async()).unwrap() });
        (1..=2).for_each(|value| tx.send(value).unwrap());
        assert_eq!(task.join().unwrap(), 3);
    });
}

#[test]
fn self_waking_futures_starve_no_task() {
    run_with_one_proc(|| {
        static LAST: AtomicUsize = AtomicUsize::new(0);
        static CHANGES: AtomicUsize = AtomicUsize::new(0);
        static POLLS: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
        let create_self_waking_future = |own: usize| {
            spin_until(move || {
                CHANGES.fetch_add(usize::from(LAST.swap(own, SeqCst) != own), SeqCst);
                POLLS[own].fetch_add(1, SeqCst);
                POLLS.iter().all(|count| count.load(SeqCst) > 200)
            })
        };
        let blocking = create_self_waking_future(2);
        let tasks = [
            spawn_async(create_self_waking_future(0)),
            spawn_async(create_self_waking_future(1)),
            spawn(|| block_on(blocking)),
        ];
        tasks.into_iter().for_each(|task| task.join().unwrap());
        // If only time slices caused a switch, there would be only a few.
        assert!(CHANGES.load(SeqCst) > 100, "{CHANGES:?}");

        let slept = Arc::new(AtomicBool::new(false));
        let flag = slept.clone();
        let self_waking_task = spawn_async(spin_until(move || flag.load(SeqCst)));
        runtime::time::sleep(SHORT_DELAY);
        slept.store(true, SeqCst);
        self_waking_task.join().unwrap();
    });
}

#[test]
fn wakeups_are_not_lost_and_polls_never_overlap() {
    run_in_task(|| {
        let (wakers, inbox) = chan::unbounded::<Waker>();
        let helpers = CallerKind::ALL
            .map(|caller_kind| (caller_kind, inbox.clone()))
            .map(|(caller_kind, inbox)| caller_kind.start(move || inbox.iter().for_each(Waker::wake)));
        let tasks = [(); 4].map(|()| {
            let (wakers, is_polled, mut polls) = (wakers.clone(), AtomicBool::new(false), 0);
            spawn_async(poll_fn(move |context| {
                assert!(!is_polled.swap(true, SeqCst));
                polls += 1;
                (0..1 + polls % 2).for_each(|_| wakers.send(context.waker().clone()).unwrap());
                if polls % 3 == 0 {
                    runtime::yield_now();
                }
                is_polled.store(false, SeqCst);
                if polls == 300 { Poll::Ready(polls) } else { Poll::Pending }
            }))
        });
        assert_eq!(tasks.map(|task| task.join().unwrap()), [300; 4]);
        drop(wakers);
        helpers.into_iter().for_each(|join| join());
    });
}

#[test]
fn future_is_dropped_at_its_end_and_the_output_with_the_handle() {
    run_in_task(|| {
        let (futures, outputs, (wakers, stale)) = (DropCounter::default(), DropCounter::default(), chan::unbounded());
        let start = || {
            let (held, mut output, wakers) = (futures.token(), Some(outputs.token()), wakers.clone());
            spawn_async(poll_fn(move |context| {
                let _held = &held;
                wakers.send(context.waker().clone()).unwrap();
                Poll::Ready(output.take().expect("polled again"))
            }))
        };
        let task = start();
        yield_until(|| task.is_finished());
        assert_eq!((futures.count(), outputs.count()), (1, 0));
        drop(task);
        assert_eq!(outputs.count(), 1);
        drop(start());
        yield_until(|| outputs.count() == 2);
        stale.try_iter().for_each(Waker::wake);
        runtime::time::sleep(SHORT_DELAY);
        assert_eq!((futures.count(), outputs.count()), (2, 2));
    });
}

#[test]
fn panic_in_poll_or_drop_is_returned_by_join() {
    struct PanicOnDrop;
    impl Drop for PanicOnDrop {
        fn drop(&mut self) {
            unwind("drop")
        }
    }
    run_in_task(|| {
        for (in_poll, in_drop, expected) in [(true, false, "poll"), (false, true, "drop"), (true, true, "poll")] {
            let outputs = DropCounter::default();
            let (panic_on_drop, mut output) = (in_drop.then(|| PanicOnDrop), Some(outputs.token()));
            let task = spawn_async(poll_fn(move |_| {
                let _held = &panic_on_drop;
                if in_poll { unwind("poll") } else { Poll::Ready(output.take()) }
            }));
            assert_eq!((task.join().unwrap_err().downcast_ref(), outputs.count()), (Some(&expected), 1));
        }
    });
}

#[test]
fn handle_calls_only_its_latest_waker_and_yields_its_result_once() {
    run_in_task(|| {
        let ((go, start_signal), old, new, outputs) =
            (chan::bounded::<()>(0), DropCounter::default(), DropCounter::default(), DropCounter::default());
        let output = outputs.token();
        let mut task = spawn(move || (start_signal.recv(), output).1);
        assert!(poll(&mut task, &old.waker()).is_pending() && poll(&mut task, &new.waker()).is_pending());
        drop(go);
        yield_until(|| new.count() == 1);
        assert!(matches!(poll(&mut task, Waker::noop()), Poll::Ready(Ok(_))));
        assert!(catch_panic_message(|| poll(&mut task, Waker::noop())).contains("already returned"));
        assert!(catch_panic_message(|| task.join()).contains("already returned"));
        assert_eq!((old.count(), old.reference_count(), outputs.count()), (0, 0, 1));
    });
}

#[test]
fn polled_handle_can_be_joined_or_dropped_while_its_task_ends() {
    run_in_task(|| {
        let (outputs, wakes, rounds) = (DropCounter::default(), DropCounter::default(), scale_count(4000));
        for round in 0..rounds {
            let output = outputs.token();
            let mut task = if round % 2 == 0 { spawn(|| output) } else { spawn_async(async { output }) };
            if poll(&mut task, &wakes.waker()).is_pending() {
                (0..round % 200).for_each(|_| std::hint::spin_loop());
                drop((round % 3 == 0).then(|| task.join().unwrap()));
            }
        }
        yield_until(|| outputs.reference_count() + wakes.reference_count() == 0);
        assert_eq!(outputs.count(), rounds);
    });
}

#[test]
fn waiting_task_costs_under_400_bytes() {
    for on_a_channel in [false, true] {
        run_with_one_proc(|| {
            static STARTED: AtomicUsize = AtomicUsize::new(0);
            let (_tx, rx) = chan::bounded::<u64>(0);
            let start = |batches: usize| {
                for _ in 0..batches {
                    let expected_count = STARTED.load(SeqCst) + 50;
                    for rx in std::iter::repeat_n(rx.clone(), 50) {
                        spawn_async(async move {
                            STARTED.fetch_add(1, SeqCst);
                            if on_a_channel { rx.recv_async().await } else { std::future::pending().await }
                        });
                    }
                    yield_until(|| STARTED.load(SeqCst) == expected_count);
                }
            };
            start(20);
            let before = support::memory_bytes();
            start(1000);
            let task_bytes = (support::memory_bytes() - before) / 50_000;
            println!("{task_bytes} bytes each");
            // The feature `test-util`, which these tests enable, adds two words to a waiter.
            assert!(task_bytes < 400 + if on_a_channel { 16 } else { 0 }, "{task_bytes} bytes each");
        });
    }
}

#[test]
fn stackless_task_is_counted_once_while_it_lives() {
    run_with_one_proc(|| {
        let ((tx, rx), before) = (chan::bounded(0), runtime::metrics().tasks);
        let task = spawn_async(async move { while rx.recv_async().await.is_ok() {} });
        for _ in 0..20 {
            tx.send(()).unwrap();
            assert_eq!(runtime::metrics().tasks, before + 1);
        }
        drop(tx);
        task.join().unwrap();
        yield_until(|| runtime::metrics().tasks == before);
    });
}

#[test]
fn spawn_async_accepts_into_future() {
    /// Only the future has to be `Send`.
    struct Request(std::rc::Rc<u8>);
    impl IntoFuture for Request {
        type Output = u8;
        type IntoFuture = std::future::Ready<u8>;
        fn into_future(self) -> Self::IntoFuture {
            std::future::ready(*self.0)
        }
    }
    run_in_task(|| assert_eq!(spawn_async(Request(7.into())).join().unwrap(), 7));
}
