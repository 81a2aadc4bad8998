use super::*;
use runtime::metrics;
use support::{Child, ChildCgroup};

#[test]
fn metrics_count_tasks_by_state() {
    Child::new().procs(1).run(|| {
        (0..5).for_each(|_| runtime::go(wait_forever));
        (0..2).for_each(|_| runtime::go(block_forever));
        let idle = poll_until(metrics, |now| (now.waiting, now.blocked, now.idle_procs) == (5, 2, 1));
        assert_eq!((idle.tasks, idle.spawned, idle.procs, idle.local_queues), (7, 7, 1, vec![0]));
        assert!(idle.handoffs >= 2 && idle.stacks >= 7 && idle.stack_bytes >= 7 << 20);
        assert_eq!((idle.cpu_limit, idle.fallbacks), (runtime::cpu_limit(), runtime::fallbacks()));

        (0..3).for_each(|_| runtime::go(spin_forever));
        poll_until(metrics, |now| (now.running, now.runnable, now.waiting) == (1, 2, 5) && now.preemptions > 0);
    });
}

#[test]
fn scheduling_delay_covers_time_in_queue() {
    // One thread, so the tasks wait while the main one sleeps on it.
    Child::new().procs(1).debug("owntls=1").run(|| {
        runtime::set_max_threads(1);
        assert_eq!(metrics().scheduling_delay.quantile(0.5), None);
        let start = Instant::now();
        runtime::run(|| {
            for _ in 0..5 {
                let tasks: Vec<_> = (0..1000).map(|_| runtime::spawn(|| ())).collect();
                std::thread::sleep(20 * MILLISECOND);
                tasks.into_iter().for_each(|task| task.join().unwrap());
            }
        });
        let delay = metrics().scheduling_delay;
        assert!((9..30).contains(&delay.count()), "{delay:?}");
        assert!((20 * MILLISECOND..2 * start.elapsed()).contains(&delay.quantile(1.0).unwrap()), "{delay:?}");
        assert!((20 * MILLISECOND..30 * start.elapsed()).contains(&delay.sum()), "{delay:?}");
    });
}

#[test]
fn throttled_time_grows_under_a_quota() {
    let Some(cgroup) = ChildCgroup::new() else { return };
    cgroup.set_quota(Some(0.1));
    Child::new().cgroup(&cgroup).debug("quotapacing=0").run(|| {
        runtime::go(spin_forever);
        let before = metrics().throttled_nanos;
        assert_eq!(poll_until(metrics, |now| now.throttled_nanos > before).cpu_limit.quota, Some(0.1));
    });
}

#[test]
fn schedtrace_prints_a_line_for_each_interval() {
    let output = Child::new().procs(3).debug("schedtrace=5").output(|| {
        runtime::go(wait_forever);
        // The child's stderr is a file.
        let printed = || std::fs::read_to_string("/proc/self/fd/2").unwrap();
        poll_until(printed, |text| text.matches("idleprocs=3").count() >= 3 && text.contains("[ 0 0 0 ] tasks=1 "));
    });
    assert!(output.returned, "{output}");
    let time = |line: &str| line.strip_prefix("SCHED ")?.split_once("ms: gomaxprocs=3 ")?.0.parse::<u64>().ok();
    let times: Vec<u64> = output.stderr.lines().map(|line| time(line).expect(line)).collect();
    assert!(times.len() >= 3 && times.windows(2).all(|pair| pair[1] >= pair[0] + 5), "{output}");
}
