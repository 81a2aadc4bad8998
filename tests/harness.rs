//! Tests of `support`, on which the other tests rely to detect a failure.

use std::os::unix::process::ExitStatusExt;
use std::time::Duration;
use std::{env, fs, process, thread};

use support::{Child, ChildCgroup};

#[test]
fn child_runs_its_own_body_with_its_own_settings() {
    for count in [1, 4] {
        let output = Child::new().procs(count).output(|| print!("{count}={}", env::var("RUNTIME_MAX_PROCS").unwrap()));
        assert_eq!((output.stdout, output.stderr), (format!("{count}={count}"), String::new()));
    }
    let output = Child::new().output(|| process::abort());
    assert_eq!(output.status.signal(), Some(libc::SIGABRT));
    support::run_in_child_process(|| assert!(env::var("RUNTIME_MAX_PROCS").is_err()));
}

#[test]
fn debug_settings_are_merged() {
    let output = Child::new().debug("owntls=0").env("RUNTIME_DEBUG", "guardregions=0").output(|| {
        print!("{}", env::var("RUNTIME_DEBUG").unwrap());
    });
    assert!(output.stdout.starts_with(&env::var("RUNTIME_DEBUG").unwrap_or_default()), "{output}");
    assert!(output.stdout.ends_with("owntls=0,guardregions=0"), "{output}");
}

#[test]
#[should_panic(expected = "[RUNTIME_MAX_PROCS=4] did not run to its end")]
fn panic_at_later_proc_count_fails() {
    support::run_with_proc_counts(&[1, 4], || assert_eq!(env::var("RUNTIME_MAX_PROCS").unwrap(), "1"));
}

#[test]
#[should_panic(expected = "did not run to its end")]
fn early_exit_fails() {
    support::run_in_child_process(|| process::exit(0));
}

#[test]
#[should_panic(expected = "never reached its body")]
fn child_that_runs_no_test_fails() {
    let misnamed = thread::Builder::new().name("no_such_test".into()).spawn(|| support::run_in_child_process(|| ()));
    std::panic::resume_unwind(misnamed.unwrap().join().unwrap_err());
}

#[test]
#[should_panic(expected = "was killed after")]
fn hung_child_is_killed() {
    Child::new().timeout(Duration::from_millis(100)).run(|| thread::sleep(Duration::MAX));
}

#[test]
fn skip_fails_in_ci() {
    let output = Child::new().env("CI", "true").output(|| support::skip("no tool"));
    assert!(output.status.code() == Some(101) && output.stderr.contains("no tool"), "{output}");
}

#[test]
fn measurements_reflect_threads_memory_and_cpu_time() {
    support::run_in_child_process(|| {
        let (threads, memory, time) = (support::thread_count(), support::memory_bytes(), support::cpu_time());
        thread::spawn(|| thread::sleep(Duration::MAX));
        let allocation = std::hint::black_box(vec![1u8; 32 << 20]);
        assert_eq!(support::thread_count(), threads + 1);
        assert!(support::memory_bytes() > memory + allocation.len() / 2);
        assert!(support::cpu_time() > time);
    });
}

#[test]
fn cgroup_holds_only_the_child_and_is_removed() {
    let Some(cgroup) = ChildCgroup::new() else { return };
    let directory = cgroup.directory().to_owned();
    let members = || fs::read_to_string(directory.join("cgroup.procs")).unwrap();
    cgroup.set_quota(Some(1.0));
    Child::new().cgroup(&cgroup).run(|| assert_eq!(members(), format!("{}\n", process::id())));
    support::run_in_child_process(|| {
        assert_eq!(members(), "");
        cgroup.enter();
        cgroup.set_quota(None);
        assert_eq!(members(), format!("{}\n", process::id()));
    });
    drop(cgroup);
    assert!(!directory.exists());
}
