//! The P count: where it comes from, and changing it under load.

use crate::{Flag, MILLISECOND, join_all, run_in_task_with_procs, spawn_many, tick_and_echo};
use runtime::{chan, cpu_limit, go, max_procs, set_default_max_procs, set_max_procs, time, yield_now};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use support::{Child, ChildCgroup, holds_within, run_in_child_process};

#[test]
fn proc_count_can_be_set_and_reset() {
    run_in_child_process(|| {
        let default = cpu_limit().procs;
        assert_eq!((max_procs(), set_max_procs(0), set_max_procs(7), max_procs()), (default, default, default, 7));
        assert_eq!((set_max_procs(usize::MAX), max_procs()), (7, 1024));
        runtime::run(|| tick_and_echo(3));
        set_default_max_procs();
        assert_eq!(max_procs(), default);
    });
}

#[test]
fn environment_sets_the_proc_count_until_reset() {
    let cases = [(None, "5", 5), (Some("3"), "5", 3), (Some(" 6 "), "", 6), (Some("99999999999999999999"), "", 1024)];
    for (ours, go_value, expected) in cases {
        let child = Child::new().env("GOMAXPROCS", go_value);
        ours.into_iter().fold(child, |child, ours| child.env("RUNTIME_MAX_PROCS", ours)).run(|| {
            assert_eq!(max_procs(), expected);
            set_default_max_procs();
            assert_eq!(max_procs(), cpu_limit().procs);
        });
    }
}

#[test]
fn invalid_setting_gets_one_warning_and_the_default() {
    let counts = ["0", "-1", "abc", "2.5"].map(|value| [("RUNTIME_MAX_PROCS", value), ("GOMAXPROCS", value)]);
    for (name, value) in counts.into_iter().flatten().chain([("RUNTIME_DEBUG", "nosuchkey=1")]) {
        let output = Child::new().env(name, value).output(|| assert_eq!(runtime::run(max_procs), cpu_limit().procs));
        assert!(output.status.success(), "{output:?}");
        assert!(output.stderr.lines().count() == 1 && output.stderr.contains(name), "{}", output.stderr);
    }
}

#[test]
fn resizing_under_load_loses_no_task_timer_or_message() {
    run_in_task_with_procs(&[2], || {
        let (stop, ran) = (Flag::default(), Arc::new(AtomicUsize::new(0)));
        let resize = |stop: Flag, pause: fn(Duration)| {
            move || {
                for count in [1, 8, 3, 16, 2, 5, 1, 4].into_iter().cycle().take_while(|_| !stop.is_set()) {
                    set_max_procs(count);
                    pause(MILLISECOND / 2);
                }
            }
        };
        let (thread, task) =
            (std::thread::spawn(resize(stop.clone(), std::thread::sleep)), resize(stop.clone(), time::sleep));
        let (task, (tx, rx)) = (runtime::spawn(task), chan::bounded(4));
        for _ in 0..40 {
            let (tx, ran) = (tx.clone(), ran.clone());
            go(move || {
                for round in 0..100 {
                    match round % 10 {
                        0 => runtime::blocking(|| std::thread::sleep(MILLISECOND / 5)),
                        1..5 => time::sleep(MILLISECOND / 3),
                        _ => yield_now(),
                    }
                    let (tx, ran) = (tx.clone(), ran.clone());
                    go(move || tx.send(ran.fetch_add(1, SeqCst)).unwrap());
                }
            });
        }
        drop(tx);
        let mut received: Vec<usize> = rx.iter().collect();
        received.sort_unstable();
        assert!(received.into_iter().eq(0..4000));
        stop.set();
        thread.join().unwrap();
        task.join().unwrap();
    });
}

#[test]
fn disabled_procs_timers_and_tasks_continue() {
    run_in_task_with_procs(&[8], || {
        let (stop, spinning) = (Flag::default(), Arc::new(AtomicUsize::new(0)));
        let sleepers = spawn_many(6, |_| {
            let (stop, spinning) = (stop.clone(), spinning.clone());
            move || {
                let sleeper = runtime::spawn(|| time::sleep(200 * MILLISECOND));
                yield_now();
                spinning.fetch_add(1, SeqCst);
                stop.spin();
                sleeper.join().unwrap();
            }
        });
        while spinning.load(SeqCst) < 6 {
            time::sleep(MILLISECOND);
        }
        set_max_procs(1);
        tick_and_echo(10);
        stop.set();
        assert_eq!(join_all(sleepers).len(), 6);
    });
}

#[test]
fn disabled_procs_timers_expire_while_other_timers_are_always_due() {
    support::run_with_proc_counts(&[4], || {
        let started_count = Arc::new(AtomicUsize::new(0));
        let sleepers = spawn_many(4, |_| {
            let started_count = started_count.clone();
            move || {
                // Each task keeps a P until all have started, so that their timers are on different Ps.
                started_count.fetch_add(1, SeqCst);
                while started_count.load(SeqCst) < 4 {
                    std::thread::yield_now();
                }
                time::sleep(500 * MILLISECOND);
            }
        });
        support::wait_until("all four sleep", || started_count.load(SeqCst) == 4 && runtime::metrics().running == 0);
        set_max_procs(1);
        crate::start_timer_overload();
        assert_eq!(join_all(sleepers).len(), 4);
    });
}

/// A group with a quota of one CPU, on a machine where that makes a difference.
fn create_one_cpu_cgroup() -> Option<ChildCgroup> {
    if cpu_limit().affinity < 2 {
        support::skip("this needs two CPUs");
        return None;
    }
    ChildCgroup::new().inspect(|group| group.set_quota(Some(1.0)))
}

#[test]
fn proc_count_follows_a_real_quota_unless_set() {
    let Some(group) = create_one_cpu_cgroup() else { return };
    Child::new().cgroup(&group).run(|| {
        let wait_for_count = |count: usize| holds_within(Duration::from_secs(3), || max_procs() == count);
        assert_eq!((max_procs(), cpu_limit().quota), (1, Some(1.0)));
        group.set_quota(Some(2.0));
        assert!(wait_for_count(2));

        set_max_procs(2);
        group.set_quota(Some(0.5));
        assert!(!wait_for_count(1));

        set_default_max_procs();
        assert_eq!(max_procs(), 1);
        group.set_quota(Some(2.0));
        assert!(wait_for_count(2));
    });
}

#[test]
fn debug_keys_turn_the_quota_and_its_updates_off() {
    let Some(group) = create_one_cpu_cgroup() else { return };
    for key in ["containermaxprocs=0", "cgroupgomaxprocs=0"] {
        Child::new().cgroup(&group).debug(key).run(|| assert_eq!(max_procs(), cpu_limit().affinity));
    }
    Child::new().cgroup(&group).debug("updatemaxprocs=0").run(|| {
        assert_eq!(max_procs(), 1);
        group.set_quota(Some(2.0));
        assert!(!holds_within(2500 * MILLISECOND, || max_procs() != 1));
        assert_eq!(cpu_limit().procs, 2);
    });
}
