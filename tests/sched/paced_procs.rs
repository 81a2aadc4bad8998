//! Pacing the last P under a fractional quota, in a real cgroup.
//!
//! A loaded machine may not grant the process its quota, and then nothing pauses. So tests that need pauses use small
//! quotas, or a fraction so small that the last P has no slack. `runtime/src/pacing/tests.rs` checks the amounts.

use crate::{Flag, MILLISECOND, join_all, spawn_many, tick_and_echo};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use runtime::{cpu_limit, go, max_procs, metrics, set_default_max_procs, set_max_procs};
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use support::{Child, ChildCgroup, holds_within, wait_until};

/// One P, which always needs pauses.
const SMALL_QUOTA: f64 = 0.2;
/// Two Ps, the second of which has almost no quota.
const QUOTA_JUST_ABOVE_ONE: f64 = 1.001;
/// The most that the kernel accepts: v1's `cpu.shares` and v2's `cpu.weight`.
const MAX_WEIGHTS: [(&str, &str); 2] = [("cpu.shares", "262144"), ("cpu.weight", "10000")];

/// A cgroup that gets its quota ahead of the other tests.
fn create_cgroup(quota: f64) -> Option<ChildCgroup> {
    if cpu_limit().affinity < 2 {
        support::skip("this needs two CPUs");
        return None;
    }
    let cgroup = ChildCgroup::new()?;
    cgroup.set_quota(Some(quota));
    for (file, weight) in MAX_WEIGHTS.map(|(name, weight)| (cgroup.directory().join(name), weight)) {
        if file.exists() {
            fs::write(file, weight).unwrap();
        }
    }
    Some(cgroup)
}

fn start_spinning_tasks(count: usize) -> Flag {
    let stop = Flag::default();
    for stop in std::iter::repeat_n(stop.clone(), count) {
        go(move || stop.spin());
    }
    stop
}

fn wait_for_pauses(count: u64) {
    let expected = metrics().pauses + count;
    wait_until("the last P has paused", || {
        std::thread::sleep(20 * MILLISECOND);
        metrics().pauses >= expected
    });
}

fn assert_no_pauses() {
    // The monitor has yet to take the change.
    std::thread::sleep(200 * MILLISECOND);
    let before = metrics();
    std::thread::sleep(300 * MILLISECOND);
    let after = metrics();
    assert_eq!((after.paced, after.pauses, after.paused_nanos), (false, before.pauses, before.paused_nanos));
}

#[test]
fn fractional_quota_is_rounded_up_unless_pacing_is_off() {
    let Some(cgroup) = create_cgroup(1.5) else { return };
    let get_state = || (max_procs(), metrics().procs, metrics().paced, cpu_limit().procs, cpu_limit().paced);
    let start_child = || Child::new().cgroup(&cgroup);
    start_child().run(|| assert_eq!(get_state(), (2, 2, true, 2, true)));
    start_child().debug("updatemaxprocs=0").run(|| assert_eq!(get_state(), (2, 2, true, 2, true)));
    start_child().debug("quotapacing=0").run(|| assert_eq!(get_state(), (1, 1, false, 1, false)));
    start_child().procs(2).run(|| assert_eq!(get_state(), (2, 2, false, 2, true)));
}

#[test]
fn timers_and_sockets_are_served_while_spinning_tasks_are_paced() {
    let Some(cgroup) = create_cgroup(SMALL_QUOTA) else { return };
    for setting in ["perftimer=1", "perftimer=0", "owntls=0"] {
        Child::new().cgroup(&cgroup).debug(setting).run(|| {
            start_spinning_tasks(2);
            runtime::run(|| tick_and_echo(5));
            wait_for_pauses(5);
            assert!(max_procs() == 1 && metrics().paused_nanos > 0);
        });
    }
}

#[test]
fn lone_spinning_task_is_preempted_for_a_pause() {
    let Some(cgroup) = create_cgroup(SMALL_QUOTA) else { return };
    Child::new().cgroup(&cgroup).run(|| {
        start_spinning_tasks(1);
        wait_until("it has been preempted repeatedly", || metrics().preemptions >= 5);
    });
}

#[test]
fn lock_holder_on_a_paused_proc_continues() {
    let Some(cgroup) = create_cgroup(SMALL_QUOTA) else { return };
    for quota in [SMALL_QUOTA, QUOTA_JUST_ABOVE_ONE] {
        cgroup.set_quota(Some(quota));
        Child::new().cgroup(&cgroup).run(|| {
            let (stop, total) = (Flag::default(), Arc::new(Mutex::new(0)));
            let spinners = start_spinning_tasks(2);
            let tasks = spawn_many(3, |index| {
                let (stop, total) = (stop.clone(), total.clone());
                move || {
                    let _thread_lock = (index == 0).then(runtime::lock_os_thread);
                    let mut total = total.lock().unwrap();
                    stop.spin();
                    *total += 1;
                }
            });
            wait_for_pauses(1);
            stop.set();
            join_all(tasks);
            spinners.set();
            assert_eq!(*total.lock().unwrap(), 3);
        });
    }
}

#[test]
fn tasks_progress_while_a_thread_uses_the_whole_quota() {
    let Some(cgroup) = create_cgroup(0.5) else { return };
    Child::new().cgroup(&cgroup).run(|| {
        let stop = start_spinning_tasks(1);
        std::thread::spawn(move || stop.spin());
        runtime::run(|| tick_and_echo(20));
    });
}

#[test]
fn set_count_ends_pacing_until_it_is_reset() {
    let Some(cgroup) = create_cgroup(SMALL_QUOTA) else { return };
    Child::new().cgroup(&cgroup).run(|| {
        start_spinning_tasks(1);
        wait_for_pauses(1);
        assert_eq!(runtime::run(|| set_max_procs(1)), 1);
        assert_no_pauses();
        runtime::run(set_default_max_procs);
        assert!(metrics().paced);
        wait_for_pauses(2);
    });
}

#[test]
fn pacing_follows_a_changed_quota() {
    let Some(cgroup) = create_cgroup(QUOTA_JUST_ABOVE_ONE) else { return };
    Child::new().cgroup(&cgroup).run(|| {
        start_spinning_tasks(2);
        wait_for_pauses(1);
        cgroup.set_quota(Some(1.0));
        wait_until("the quota is whole", || max_procs() == 1 && !metrics().paced);
        assert_no_pauses();
        cgroup.set_quota(Some(SMALL_QUOTA));
        wait_for_pauses(2);
    });
}

#[test]
fn pacing_starts_while_descriptors_are_exhausted() {
    let Some(cgroup) = create_cgroup(SMALL_QUOTA) else { return };
    Child::new().cgroup(&cgroup).procs(1).run(|| {
        start_spinning_tasks(1);
        let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 0, hard_limit).unwrap();
        set_default_max_procs();
        wait_for_pauses(3);
        setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).unwrap();
    });
}

#[test]
fn monitor_sleeps_while_a_paced_program_is_idle() {
    let count_monitor_wakeups = || {
        let threads = fs::read_dir("/proc/self/task").unwrap();
        let mut statuses = threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
        let status = statuses.find(|status| status.contains("runtime-monitor")).unwrap();
        status.lines().find(|line| line.starts_with("voluntary_ctxt_switches")).unwrap().to_owned()
    };
    let Some(cgroup) = create_cgroup(SMALL_QUOTA) else { return };
    for quota in [SMALL_QUOTA, QUOTA_JUST_ABOVE_ONE] {
        cgroup.set_quota(Some(quota));
        Child::new().cgroup(&cgroup).run(|| {
            let stop = start_spinning_tasks(2);
            wait_for_pauses(1);
            stop.set();
            assert!(holds_within(Duration::from_secs(20), || {
                let before = count_monitor_wakeups();
                std::thread::sleep(1200 * MILLISECOND);
                count_monitor_wakeups() == before
            }));
        });
    }
}
