//! The thread that first uses the runtime does not pass its own settings on to the workers.

use crate::sandbox::install_system_service_filter;
use nix::sched::{CpuSet, sched_getaffinity, sched_getcpu, sched_setaffinity};
use nix::sys::signal::SigSet;
use nix::unistd::Pid;
use std::hint::black_box;
use std::os::unix::process::ExitStatusExt;
use std::thread;
use support::Child;

const CALLING_THREAD: Pid = Pid::from_raw(0);
const IOPRIO_WHO_PROCESS: i32 = 1;

fn get_affinity() -> CpuSet {
    sched_getaffinity(CALLING_THREAD).unwrap()
}

fn pin_to_current_cpu() {
    let mut set = CpuSet::new();
    set.set(sched_getcpu().unwrap()).unwrap();
    sched_setaffinity(CALLING_THREAD, &set).unwrap();
}

fn has_several_cpus() -> bool {
    let has_several = runtime::cpu_limit().affinity > 1;
    if !has_several {
        support::skip("the test needs two CPUs");
    }
    has_several
}

/// The calling thread's scheduling policy, nice value and I/O priority.
fn get_priority() -> [i64; 3] {
    // SAFETY: the calls take no pointer.
    unsafe {
        [
            libc::syscall(libc::SYS_sched_getscheduler, 0),
            libc::getpriority(libc::PRIO_PROCESS, 0).into(),
            libc::syscall(libc::SYS_ioprio_get, IOPRIO_WHO_PROCESS, 0),
        ]
    }
}

#[test]
fn pinned_thread_does_not_confine_workers() {
    if !has_several_cpus() {
        return;
    }
    support::run_in_child_process(|| {
        let expected = (get_affinity(), runtime::cpu_limit().procs);
        let start_runtime = || {
            pin_to_current_cpu();
            let pinned_mask = get_affinity();
            assert_eq!((runtime::run(get_affinity), runtime::max_procs()), expected);
            assert_eq!(get_affinity(), pinned_mask);
        };
        thread::scope(|scope| scope.spawn(start_runtime).join().unwrap());
    });
}

#[test]
fn default_proc_count_ignores_affinity_of_caller() {
    if !has_several_cpus() {
        return;
    }
    support::run_in_child_process(|| {
        let expected_count = runtime::cpu_limit().procs;
        let reset_from_pinned_thread = || {
            let _lock = runtime::lock_os_thread();
            pin_to_current_cpu();
            runtime::set_default_max_procs();
            runtime::max_procs()
        };
        assert_eq!(thread::spawn(reset_from_pinned_thread).join().unwrap(), expected_count);
        assert_eq!(runtime::run(reset_from_pinned_thread), expected_count);
    });
}

#[test]
fn pinned_thread_under_seccomp_filter_reports_fallback() {
    if !has_several_cpus() {
        return;
    }
    let output = Child::new().output(|| {
        let start_runtime = || {
            pin_to_current_cpu();
            install_system_service_filter();
            assert_eq!((runtime::run(get_affinity), runtime::max_procs()), (get_affinity(), 1));
        };
        thread::spawn(start_runtime).join().unwrap();
    });
    assert!(output.returned && output.stderr.contains("runtime: workers keep the CPU affinity"), "{output}");
}

#[test]
fn low_priority_thread_does_not_lower_workers() {
    const IOPRIO_CLASS_IDLE: i32 = 3 << 13;
    // SAFETY: the call has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        return support::skip("raising a priority needs root");
    }
    support::run_in_child_process(|| {
        let expected = get_priority();
        let start_runtime = move || {
            // SAFETY: the only pointer is to a `sched_param`, which the kernel reads.
            unsafe {
                assert_eq!(libc::syscall(libc::SYS_sched_setscheduler, 0, libc::SCHED_BATCH, &0_i32), 0);
                assert_eq!(libc::setpriority(libc::PRIO_PROCESS, 0, 19), 0);
                assert_eq!(libc::syscall(libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS, 0, IOPRIO_CLASS_IDLE), 0);
            }
            assert_eq!(runtime::run(get_priority), expected);
        };
        thread::spawn(start_runtime).join().unwrap();
    });
}

#[test]
fn full_signal_mask_does_not_hide_stack_overflow() {
    fn recurse() {
        if black_box(true) {
            recurse();
        }
        black_box(());
    }
    let output = Child::new().block_signals(SigSet::all()).output(|| runtime::run(recurse));
    assert!(output.status.signal() == Some(libc::SIGABRT) && output.stderr.contains("overflowed"), "{output}");
}
