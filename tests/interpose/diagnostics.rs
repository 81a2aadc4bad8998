//! Dumps, fallbacks and deadlock reports.

use crate::{count_parked_calls, create_child, run_in_child, sleep_briefly, wait_until_parked};
use std::process::Stdio;
use std::sync::mpsc;
use std::time::Duration;

/// Runs the scenarios concurrently, and returns the exit code and the standard error of each.
fn run_scenarios<const N: usize>(names: [&str; N]) -> [(Option<i32>, String); N] {
    let spawn = |name: &str| {
        let mut command = support::command(env!("CARGO_BIN_EXE_interpose-scenarios"));
        command.arg(name).env_remove("RUNTIME_DEBUG").stderr(Stdio::piped()).spawn().unwrap()
    };
    names.map(spawn).map(|mut child| {
        if !support::holds_within(Duration::from_secs(60), || child.try_wait().unwrap().is_some()) {
            child.kill().unwrap();
        }
        let output = child.wait_with_output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    })
}

#[test]
fn deadlock_among_std_locks_is_reported() {
    for (code, stderr) in run_scenarios(["lock order", "condvar", "mpsc"]) {
        assert_eq!(code, Some(2), "{stderr}");
        assert!(stderr.contains("runtime: deadlock") && stderr.contains("[waiting: futex"), "{stderr}");
    }
}

#[test]
fn deadlock_is_not_reported_while_a_wait_can_end() {
    let names = ["timeout", "thread", "signal handler", "raw wake", "child", "pipe", "poll"];
    for (outcome, name) in run_scenarios(names).into_iter().zip(names) {
        assert_eq!(outcome, (Some(0), String::new()), "{name}");
    }
}

#[test]
fn dump_shows_the_reason_and_the_stack() {
    #[inline(never)]
    fn receive_from_std_channel() {
        let (_sender, receiver) = mpsc::channel::<()>();
        receiver.recv().unwrap();
    }

    #[inline(never)]
    fn sleep_in_std() {
        std::thread::sleep(Duration::MAX);
        // A tail call would leave no frame.
        std::hint::black_box(());
    }

    run_in_child(|| {
        runtime::go(receive_from_std_channel);
        runtime::go(sleep_in_std);
        wait_until_parked(2);
        // A dump keeps its time limit by omitting stacks, until the program's symbols are loaded.
        support::wait_until("a dump has every stack", || {
            runtime::dump().groups().iter().all(|group| group.stack_error().is_none())
        });
        let dump = runtime::dump();
        for (reason, function) in [("futex", "receive_from_std_channel"), ("sleep", "sleep_in_std")] {
            let group = dump.groups().iter().find(|group| group.wait_reason() == Some(reason));
            let stack = group.unwrap_or_else(|| panic!("no {reason} in {dump}")).stack();
            assert!(stack.contains(function) && !stack.contains("dispatch"), "{dump}");
        }
    });
}

#[test]
fn fallbacks_say_why_calls_do_not_park() {
    let find_fallback = || runtime::fallbacks().into_iter().find(|line| line.starts_with("blocking calls"));
    run_in_child(|| assert_eq!((find_fallback(), count_parked_calls(|| sleep_briefly())), (None, 1)));
    for (setting, cause) in [("parkcalls=0", "(parkcalls=0)"), ("owntls=0", "thread-locals")] {
        create_child(2).debug(setting).run(|| {
            assert!(find_fallback().unwrap().contains(cause));
            assert_eq!(runtime::metrics().fallbacks, runtime::fallbacks());
            assert_eq!(count_parked_calls(|| sleep_briefly()), 0);
        });
    }
}
