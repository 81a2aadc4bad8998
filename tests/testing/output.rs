//! Output capture.

#![cfg(target_env = "gnu")]

use crate::Report;

const ROUND_COUNT: usize = 20;
const SPAWNERS: [&str; 11] = [
    "body",
    "go",
    "spawn",
    "scope",
    "wait_group",
    "err_group",
    "future",
    "timer",
    "thread",
    "task_of_thread",
    "on_os_thread",
];

mod scenarios {
    use runtime::{chan, sync::ErrGroup, sync::WaitGroup, time};
    use std::{thread, time::Duration};

    fn print_from_every_spawner(test: &'static str) {
        for _ in 0..super::ROUND_COUNT {
            let (sender, receiver) = chan::unbounded::<()>();
            let create_printer = |spawner: &'static str| {
                let sender = sender.clone();
                move || {
                    println!("<{test} {spawner}>");
                    eprintln!("<{test} {spawner}>");
                    drop(sender);
                }
            };
            create_printer("body")();
            runtime::go(create_printer("go"));
            runtime::spawn(create_printer("spawn"));
            runtime::scope(|scope| _ = scope.spawn(create_printer("scope")));
            WaitGroup::new().go(create_printer("wait_group"));
            let print = create_printer("err_group");
            ErrGroup::<()>::new().go(|| {
                print();
                Ok(())
            });
            let print = create_printer("future");
            runtime::spawn_async(async move {
                _ = time::after(Duration::from_micros(100)).recv_async().await;
                print();
            });
            time::after_func(Duration::from_micros(100), create_printer("timer"));
            thread::spawn(create_printer("thread"));
            let print = create_printer("task_of_thread");
            thread::spawn(|| runtime::go(print));
            runtime::compat::on_os_thread(create_printer("on_os_thread"));
            drop(sender);
            assert!(receiver.recv().is_err());
        }
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn first() {
        print_from_every_spawner("first");
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn second() {
        print_from_every_spawner("second");
    }

    /// Its tasks reuse the fibers of the other two.
    #[test]
    #[ignore = "a scenario"]
    fn plain() {
        for _ in 0..super::ROUND_COUNT {
            thread::sleep(Duration::from_millis(1));
            runtime::spawn(|| eprintln!("<plain>")).join().unwrap();
        }
    }
}

#[test]
fn output_of_tasks_and_threads_is_captured_by_their_own_test() {
    let report = Report::collect("output::scenarios", &["--show-output"]);
    for test in ["first", "second"] {
        let output = report.get_output(test);
        for spawner in SPAWNERS {
            assert_eq!(output.matches(&format!("<{test} {spawner}>")).count(), 2 * ROUND_COUNT, "{spawner}: {report}");
        }
        assert_eq!(output.matches('<').count(), 2 * ROUND_COUNT * SPAWNERS.len(), "{report}");
    }
    assert_eq!(report.stderr.matches("<plain>").count(), ROUND_COUNT, "{report}");
}

#[test]
fn output_is_not_captured_with_nocapture() {
    let report = Report::collect("output::scenarios::first", &["--nocapture"]);
    for stream in [&report.stdout, &report.stderr] {
        assert_eq!(stream.matches("<first ").count(), ROUND_COUNT * SPAWNERS.len(), "{report}");
    }
}
