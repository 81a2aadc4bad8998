//! `Builder`, `JoinHandle` and the thread cap.

use runtime::{Builder, chan, current_task, spawn};
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);

fn run_on_thread_and_task(body: impl Fn() + Sync) {
    support::run_with_proc_counts(&[1, 3], || {
        body();
        runtime::run(&body);
    });
}

#[test]
fn join_timeout_returns_usable_handle() {
    run_on_thread_and_task(|| {
        let (sender, receiver) = chan::bounded(0);
        let (started_at, timeout) = (Instant::now(), Duration::from_millis(5));
        let task = spawn(move || receiver.recv().unwrap()).join_timeout(timeout).unwrap_err();
        assert!(started_at.elapsed() >= timeout);
        let task = task.join_deadline(started_at).unwrap_err().join_timeout(Duration::ZERO).unwrap_err();
        runtime::go(move || sender.send(42).unwrap());
        assert_eq!(task.join_timeout(Duration::MAX).unwrap().unwrap(), 42);
    });
}

#[test]
fn join_timeout_returns_result_of_finished_task() {
    run_on_thread_and_task(|| {
        let task = spawn(|| std::panic::resume_unwind(Box::new(7_u8)));
        assert_eq!(task.join_deadline(Instant::now() + HOUR).unwrap().unwrap_err().downcast_ref(), Some(&7_u8));
        let task = spawn(|| 1);
        support::wait_until("the task has ended", || task.is_finished());
        assert_eq!(task.join_timeout(Duration::ZERO).unwrap().unwrap(), 1);
    });
}

#[test]
fn join_timeout_racing_with_completion_loses_no_result() {
    run_on_thread_and_task(|| {
        for index in 0..300 {
            let task = spawn(move || (runtime::time::sleep(Duration::from_micros(50)), Box::new(index)).1);
            let result = task.join_timeout(Duration::from_micros(index)).unwrap_or_else(|task| task.join());
            assert_eq!(*result.unwrap(), index);
        }
    });
}

#[test]
fn handle_id_matches_current_task() {
    run_on_thread_and_task(|| {
        let get_id = || current_task().unwrap().id();
        for task in [spawn(get_id), runtime::spawn_async(async move { get_id() })] {
            assert_eq!(task.id(), task.join().unwrap());
        }
    });
}

#[test]
fn builder_clone_names_detached_tasks() {
    run_on_thread_and_task(|| {
        let (builder, (sender, receiver)) = (Builder::new().name("reader"), chan::bounded(0));
        builder.clone().go(move || sender.send((current_task().unwrap(), line!())).unwrap()).unwrap();
        let (task, line) = receiver.recv().unwrap();
        assert_eq!((task.name(), task.spawn_site().line()), (Some("reader"), line));
        assert_eq!(builder.stack_size(usize::MAX).go(|| ()).unwrap_err().kind(), std::io::ErrorKind::InvalidInput);
    });
}

#[test]
fn builder_names_future_while_polled_and_while_pending() {
    run_on_thread_and_task(|| {
        let (sender, receiver) = chan::bounded(0);
        let future = async move { (receiver.recv_async().await.unwrap(), current_task().unwrap()).1 };
        let task = Builder::new().name("reader").stack_size(64 << 10).spawn_async(future).unwrap();
        support::wait_until("the dump names it", || {
            runtime::dump().to_string().contains("\"reader\" [waiting: future")
        });
        sender.send(()).unwrap();
        assert_eq!(task.join().unwrap().name(), Some("reader"));
    });
}

#[test]
fn max_threads_returns_the_cap() {
    support::run_in_child_process(|| {
        assert_eq!(
            (runtime::max_threads(), runtime::set_max_threads(50), runtime::max_threads()),
            (10_000, 10_000, 50)
        );
    });
}
