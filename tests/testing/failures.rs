//! Panics, timeouts, leaks and deadlocks.

use crate::{Report, go_named, wait_forever};
use runtime::context::Context;
use runtime::sync::WaitGroup;
use runtime::{chan, time};
use std::time::Duration;

mod panic_scenarios {
    use super::*;

    #[runtime::test]
    #[ignore = "a scenario"]
    fn in_body() {
        panic!("body message");
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn returned_error() -> Result<(), String> {
        Err("error message".into())
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn while_body_waits() {
        go_named("checker", || panic!("checker message"));
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn unwinding_ends_body() {
        let (sender, receiver) = chan::bounded::<()>(0);
        runtime::go(move || {
            let _slow_destructor = std::mem::DropGuard::new((), |()| time::sleep(Duration::from_millis(50)));
            let _sender = sender;
            panic!("unwinding message");
        });
        _ = receiver.recv();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn handle_dropped_first() {
        drop(runtime::spawn(|| {
            time::sleep(Duration::from_millis(1));
            panic!("detached message")
        }));
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn handle_dropped_last() {
        let task = runtime::spawn(|| panic!("unjoined message"));
        while !task.is_finished() {
            runtime::yield_now();
        }
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn spawned_on_os_thread() {
        runtime::compat::on_os_thread(|| runtime::go(|| panic!("descendant message")));
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn err_group_dropped() {
        runtime::sync::ErrGroup::<()>::new().go(|| panic!("member message"));
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn without_hook() {
        runtime::go(|| std::panic::resume_unwind(Box::new("resumed message")));
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn neighbor() {
        time::sleep(Duration::from_millis(100));
    }
}

#[test]
fn panic_fails_only_its_own_test() {
    let report = Report::collect("panic_scenarios", &[]);
    report.assert_failed("in_body", &["body message", "of test `failures::panic_scenarios::in_body` panicked"]);
    report.assert_failed("returned_error", &["error message"]);
    report.assert_failed("while_body_waits", &["checker message", "\"checker\"", "::while_body_waits` panicked"]);
    report.assert_failed("unwinding_ends_body", &["unwinding message"]);
    report.assert_failed("handle_dropped_first", &["detached message"]);
    report.assert_failed("handle_dropped_last", &["unjoined message"]);
    report.assert_failed("spawned_on_os_thread", &["descendant message"]);
    assert!(!report.assert_failed("err_group_dropped", &["member message"]).contains("deadlocked"), "{report}");
    report.assert_failed("without_hook", &["nothing joins it: resumed message"]);
    report.assert_passed("neighbor");
    assert!(!report.stderr.contains("panicked"), "{report}");
}

mod late_scenarios {
    use super::*;

    static IS_RELEASED: std::sync::OnceLock<()> = std::sync::OnceLock::new();

    #[runtime::test]
    #[ignore = "a scenario"]
    fn first_leaves_task() {
        runtime::go(|| {
            IS_RELEASED.wait();
            panic!("late message");
        });
    }

    #[runtime::test(timeout = "20s")]
    #[ignore = "a scenario"]
    fn second_releases_it() {
        IS_RELEASED.set(()).unwrap();
        while runtime::metrics().tasks > 1 {
            time::sleep(Duration::from_millis(1));
        }
    }
}

#[test]
fn panic_after_end_of_test_is_reported_and_fails_no_other() {
    let report = Report::collect("late_scenarios", &["--test-threads=1"]);
    report.assert_passed("second_releases_it");
    assert!(report.stderr.contains("::first_leaves_task` had passed: late message"), "{report}");
}

#[runtime::test(timeout = "20s")]
#[should_panic(expected = "first cause")]
fn should_panic_receives_payload_of_detached_task() {
    let (sender, receiver) = chan::bounded::<()>(0);
    runtime::go(move || {
        let _sender = sender;
        panic!("first cause");
    });
    receiver.recv().expect("second cause");
}

#[runtime::test(timeout = "20s", leak_check)]
fn handled_panics_are_no_failure() {
    assert!(runtime::spawn(|| panic!("joined")).join().is_err());
    assert!(runtime::spawn_async(async { panic!("joined") }).join().is_err());
    runtime::scope(|scope| assert!(scope.spawn(|| panic!("joined")).join().is_err()));
    runtime::go(|| assert!(std::panic::catch_unwind(|| panic!("caught")).is_err()));
}

mod hang_scenarios {
    use super::*;

    #[runtime::test(timeout = "300ms")]
    #[ignore = "a scenario"]
    fn timeout() {
        go_named("own-sleeper", || time::sleep(Duration::MAX));
        go_named("own-blocker", || std::thread::sleep(Duration::MAX));
        loop {
            std::hint::spin_loop();
        }
    }

    #[runtime::test(leak_check)]
    #[ignore = "a scenario"]
    fn leak() {
        runtime::spawn(|| go_named("leaked-grandchild", wait_forever)).join().unwrap();
        runtime::Builder::new().name("leaked-future").spawn_async(std::future::pending::<()>()).unwrap();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn leak_without_check() {
        go_named("foreign", wait_forever);
    }
}

#[test]
fn timeout_and_leak_check_dump_only_their_own_tasks() {
    let report = Report::collect("hang_scenarios", &[]);
    let output = report.assert_failed("timeout", &["timed out after 300ms", "3 tasks", "own-sleeper", "own-blocker"]);
    assert!(!output.contains("leaked-") && !output.contains("foreign"), "{output}");
    let output = report.assert_failed("leak", &["leaked 2 tasks", "leaked-grandchild", "leaked-future"]);
    assert!(!output.contains("own-") && !output.contains("foreign"), "{output}");
    report.assert_passed("leak_without_check");
}

#[runtime::test(leak_check, timeout = "1 min")]
fn leak_check_waits_for_tasks_that_were_told_to_end() {
    let (context, started) = (Context::background().with_cancel(), WaitGroup::new());
    for _ in 0..200 {
        let (done, started) = (context.done(), started.clone());
        started.add(1);
        runtime::go(move || (started.done(), _ = done.recv()).0);
    }
    let poller_context = context.clone();
    runtime::go(move || {
        while poller_context.err().is_none() {
            time::sleep(Duration::from_millis(10));
        }
    });
    started.wait();
    context.cancel();
}

mod deadlock_scenarios {
    use super::*;
    use std::sync::LazyLock;

    static CHANNEL: LazyLock<(chan::Sender<()>, chan::Receiver<()>)> = LazyLock::new(|| chan::bounded(0));

    #[runtime::test]
    #[ignore = "a scenario"]
    fn deadlocked() {
        go_named("partner", wait_forever);
        wait_forever();
    }

    #[runtime::test]
    #[ignore = "a scenario"]
    fn waits_for_plain_test() {
        CHANNEL.1.recv().unwrap();
    }

    #[test]
    #[ignore = "a scenario"]
    fn plain_test() {
        std::thread::sleep(Duration::from_millis(300));
        CHANNEL.0.send(()).unwrap();
    }
}

#[test]
fn deadlock_fails_test_without_options() {
    let report = Report::collect("failures::deadlock_scenarios", &[]);
    report.assert_failed("deadlocked", &["is deadlocked", "2 tasks", "partner", "chan receive"]);
    report.assert_passed("waits_for_plain_test");
    let report = Report::collect("failures::deadlock_scenarios::deadlocked", &["--test-threads=1"]);
    report.assert_failed("deadlocked", &["is deadlocked"]);
}

#[runtime::test(timeout = "2s")]
#[ignore = "a scenario"]
fn hang_in_print_scenario() {
    println!(
        "{}",
        std::fmt::from_fn(|_| {
            time::sleep(Duration::MAX);
            Ok(())
        })
    );
}

#[runtime::test(timeout = "2s")]
#[ignore = "a scenario"]
fn timeout_with_stdout_lock_scenario() {
    let _lock = std::io::stdout().lock();
    time::sleep(Duration::MAX);
}

#[runtime::test]
#[ignore = "a scenario"]
fn panic_with_stdout_lock_scenario() {
    let _lock = std::io::stdout().lock();
    runtime::go(|| panic!("checker message"));
    time::sleep(Duration::MAX);
}

#[test]
fn failure_is_reported_although_output_is_locked() {
    let check_scenario = |name: &str, expected: &str| {
        let mut command = support::command(std::env::current_exe().unwrap());
        let output = command.args([name, "--ignored"]).env_remove("RUST_TEST_NOCAPTURE").output().unwrap();
        let text = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap()).concat();
        assert!(output.status.code() == Some(101) && text.contains(expected), "{name}: {text}");
    };
    std::thread::scope(|scope| {
        scope.spawn(|| check_scenario("hang_in_print_scenario", "timed out after 2s"));
        scope.spawn(|| check_scenario("timeout_with_stdout_lock_scenario", "timed out after 2s"));
        scope.spawn(|| check_scenario("panic_with_stdout_lock_scenario", "panicked: checker message"));
    });
}
