//! Exit statuses and buffered output.

use crate::run_scenarios;
use std::os::unix::process::ExitStatusExt;

const SETTINGS: [&str; 3] = ["RUNTIME_MAX_PROCS=1", "RUNTIME_MAX_PROCS=3", "RUNTIME_DEBUG=owntls=0"];

#[test]
fn detached_panic_sets_status_when_main_returns_during_unwind() {
    let scenarios = [
        "unwind",
        "unwind with custom hook",
        "unwind from resume_unwind",
        "unwind through scope",
        "unwind in wait group",
        "unwind in named task",
        "unwind during exit call",
        "unwind after slow hook",
        "unwind indefinitely",
    ];
    run_scenarios(&scenarios, &SETTINGS, |case, output| {
        assert_eq!(output.status.code(), Some(101), "{case}: {output}");
        assert_eq!(output.stderr.matches("spawned at").count(), 1, "{case}: {output}");
        assert_eq!(output.stdout.contains("dropped"), !case.contains("indefinitely"), "{case}: {output}");
    });
}

#[test]
fn caught_panic_leaves_status_unchanged() {
    run_scenarios(&["catch in go", "catch in spawn"], &SETTINGS, |case, output| {
        assert_eq!(output.status.code(), Some(0), "{case}: {output}");
    });
}

#[test]
fn destructor_can_choose_status_during_unwind() {
    run_scenarios(&["exit in destructor"], &[""], |_, output| assert_eq!(output.status.code(), Some(7), "{output}"));
}

#[test]
fn main_thread_locals_are_dropped_before_exit() {
    let check = |case: &str, output: &support::Output| {
        let expected_status = if case.contains("panic") { 101 } else { 0 };
        assert_eq!(
            (output.status.code(), &*output.stdout),
            (Some(expected_status), "dropped and flushed"),
            "{case}: {output}"
        );
    };
    run_scenarios(&["thread-local", "thread-local and panic", "thread-local and fork"], &SETTINGS, check);
    if support::tasks_migrate() {
        run_scenarios(&["thread-local in run"], &[""], check);
    }
}

#[test]
fn run_leaves_no_destroyed_thread_local_to_later_tasks() {
    thread_local!(static TEXT: std::cell::RefCell<String> = const { std::cell::RefCell::new(String::new()) });
    support::run_with_proc_counts(&[1, 3], || {
        for _ in 0..100 {
            assert!(runtime::run(|| TEXT.try_with(|text| text.borrow_mut().push('x')).is_ok()));
        }
    });
}

#[test]
fn stdout_is_flushed_by_every_runtime_exit() {
    run_scenarios(&["panic", "panic beside lock holder"], &[""], |case, output| {
        assert_eq!((output.status.code(), &*output.stdout), (Some(101), "C rust"), "{case}: {output}");
    });
    run_scenarios(&["deadlock", "quit"], &[""], |case, output| {
        assert_eq!((output.status.code(), &*output.stdout), (Some(2), "C rust"), "{case}: {output}");
    });
    run_scenarios(&["overflow", "no stack"], &[""], |case, output| {
        assert_eq!((output.status.signal(), &*output.stdout), (Some(libc::SIGABRT), "C rust"), "{case}: {output}");
    });
}

#[test]
fn exit_does_not_wait_indefinitely_for_locks() {
    let scenarios = ["locked panic", "locked deadlock", "locked quit", "locked overflow", "panic with blocked handler"];
    run_scenarios(&scenarios, &[""], |case, output| match case {
        _ if case.contains("panic") => assert_eq!(output.status.code(), Some(101), "{case}: {output}"),
        _ if case.contains("overflow") => assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{case}: {output}"),
        _ => assert_eq!(output.status.code(), Some(2), "{case}: {output}"),
    });
}

#[test]
fn overflow_inside_print_reports_only_the_overflow() {
    run_scenarios(&["overflow in print"], &[""], |_, output| {
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{}", output.stderr);
        assert!(output.stderr.contains("overflowed") && !output.stderr.contains("panicked"), "{}", output.stderr);
    });
}
