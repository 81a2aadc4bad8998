//! Deadlock reports while finished tests have left tasks, threads and timers behind.

use crate::{Report, go_named, wait_forever};
use runtime::context::Context;
use runtime::{chan, net, time};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

const HOUR: Duration = Duration::from_secs(3600);
/// Longer than the 5 s after which a stalled test fails.
const LONG_DELAY: Duration = Duration::from_millis(6500);

/// The harness starts tests in the order of their names.
mod scenarios {
    use super::*;

    static REPLIES: LazyLock<(chan::Sender<()>, chan::Receiver<()>)> = LazyLock::new(chan::unbounded);

    fn leave_ticker() {
        go_named("foreign-ticker", || time::tick(Duration::from_millis(20)).iter().for_each(drop));
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn deadlock_1_leaves_tasks() {
        leave_ticker();
        go_named("foreign-listener", || _ = net::TcpListener::bind("127.0.0.1:0").unwrap().accept());
        go_named("foreign-sleeper", || time::sleep(HOUR));
        go_named("foreign-blocker", || std::thread::sleep(HOUR));
        go_named("foreign-context", || _ = Context::background().with_timeout(HOUR).done().recv());
        #[cfg(target_env = "gnu")]
        std::thread::spawn(|| std::thread::sleep(HOUR));
    }

    #[cfg(target_env = "gnu")]
    #[runtime::test(virtual_time)]
    #[ignore = "a scenario"]
    fn deadlock_1_leaves_virtual_ticker() {
        leave_ticker();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn deadlock_2_waits() {
        drop(Context::background().with_timeout(HOUR));
        go_named("partner", wait_forever);
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn own_timer_1_leaves_ticker() {
        leave_ticker();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn own_timer_2_waits() {
        _ = Context::background().with_timeout(LONG_DELAY).done().recv();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn progress_1_leaves_service() {
        runtime::go(|| time::tick(LONG_DELAY / 10).iter().for_each(|_| REPLIES.0.send(()).unwrap()));
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn progress_2_waits() {
        assert_eq!(REPLIES.1.iter().take(10).count(), 10);
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn computation_1_leaves_service() {
        runtime::go(|| {
            let start = Instant::now();
            while start.elapsed() < LONG_DELAY {
                std::thread::yield_now();
            }
            REPLIES.0.send(()).unwrap();
        });
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn computation_2_waits() {
        REPLIES.1.recv().unwrap();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn timeout_1_leaves_service() {
        time::after_func(LONG_DELAY, || REPLIES.0.send(()).unwrap());
    }

    #[runtime::test(timeout = "1 min")]
    #[ignore = "a scenario"]
    fn timeout_2_waits() {
        REPLIES.1.recv().unwrap();
    }
}

#[test]
fn leftovers_neither_hide_nor_cause_deadlock_report() {
    std::thread::scope(|scope| {
        for name in ["own_timer", "progress", "computation", "timeout"] {
            let collect_report = move || Report::collect(&format!("leftovers::scenarios::{name}_"), &[]);
            scope.spawn(move || collect_report().assert_passed(&format!("{name}_2_waits")));
        }
        for thread_option in ["--test-threads=1", "--test-threads=4"] {
            scope.spawn(move || {
                let report = Report::collect("leftovers::scenarios::deadlock_", &[thread_option]);
                let output = report.assert_failed("deadlock_2_waits", &["is deadlocked", "2 tasks", "partner"]);
                assert!(!output.contains("foreign"), "{output}");
            });
        }
    });
}
