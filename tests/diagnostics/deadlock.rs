//! A test's own process has a thread of the test harness, which is never parked in the runtime. So these run a program.

use std::process::Output;

fn run_scenario(scenario: &str, settings: Option<&str>) -> (Option<i32>, String) {
    let mut command = support::command(env!("CARGO_BIN_EXE_deadlock-programs"));
    command.arg(scenario).envs(settings.map(|settings| ("RUNTIME_DEBUG", settings)));
    let Output { status, stderr, .. } = command.output().unwrap();
    (status.code(), String::from_utf8(stderr).unwrap())
}

/// Each takes one or two deadlock checks, so they all run at once.
fn run_concurrently(cases: &[(&str, Option<&str>)]) -> Vec<(Option<i32>, String)> {
    std::thread::scope(|scope| {
        let runs: Vec<_> =
            cases.iter().map(|&(scenario, settings)| scope.spawn(move || run_scenario(scenario, settings))).collect();
        runs.into_iter().map(|run| run.join().unwrap()).collect()
    })
}

#[test]
fn deadlock_is_reported_with_dump() {
    let cases = [
        ("channel", None, "\"main\" [waiting: chan receive"),
        ("channel", Some("owntls=0"), "wait_forever"),
        ("channel", Some("schedtrace=200"), "\"main\" [waiting: chan receive"),
        ("idle socket", None, "\"main\" [waiting: chan receive"),
        ("parked thread", None, "chan receive"),
        ("future", None, "[waiting: future"),
        ("after a timer", None, "\"main\" [waiting: chan receive"),
        ("after a task", None, "\"main\" [waiting: chan receive"),
        ("parked destructor", None, "\"main\" [waiting: chan receive"),
    ];
    for ((status, stderr), case) in run_concurrently(&cases.map(|case| (case.0, case.1))).into_iter().zip(cases) {
        assert_eq!(status, Some(2), "{case:?}: {stderr}");
        assert!(stderr.contains("runtime: deadlock") && stderr.contains(case.2), "{case:?}: {stderr}");
    }
}

#[test]
fn deadlock_is_not_reported_while_wakeup_is_possible() {
    let cases = [
        "thread",
        "thread's deadline",
        "timer",
        "endless sleep",
        "pipe",
        "future's child",
        "thread's pipe",
        "signal",
        "blocked",
    ];
    for ((status, stderr), case) in run_concurrently(&cases.map(|case| (case, None))).into_iter().zip(cases) {
        assert_eq!((status, stderr.as_str()), (Some(0), ""), "{case}");
    }
}

#[test]
fn deadlock_is_not_reported_while_tls_destructor_is_pending() {
    let cases = ["destructor", "blocked destructor", "destructor's pipe"];
    let outcomes = run_concurrently(&cases.map(|case| (case, Some("owntls=1"))));
    assert_eq!(outcomes, cases.map(|_| (Some(0), String::new())));
}

#[test]
fn deadlock_is_not_reported_with_deadlockcheck_0() {
    assert_eq!(run_scenario("undetected", Some("deadlockcheck=0")), (Some(0), String::new()));
}
