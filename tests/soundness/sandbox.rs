//! When the kernel denies a system call, the runtime continues safely and reports the fallback.

use crate::{ParkedTasks, get_kernel_tid, is_os_thread, migrate, run_in_tasks};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::thread;
use support::Child;

/// A system call, and perhaps the index and value of an argument.
type Syscall = (libc::c_long, Option<(u32, u32)>);

/// Makes `call` fail with `EPERM`, in this thread and those that it starts, or in all.
fn deny_syscall((number, argument): Syscall, all_threads: bool) {
    let instruction = |code: u32, k: u32, skip: u8| libc::sock_filter { code: code as u16, jt: 0, jf: skip, k };
    let load = |offset: u32| instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0);
    let unless_equal = |value: u32, skip: u8| instruction(libc::BPF_JMP | libc::BPF_JEQ, value, skip);
    let (offset, value) = argument.map_or((0, number as u32), |(index, value)| (16 + 8 * index, value));
    let mut filter = [
        load(0),
        unless_equal(number as u32, 3),
        load(offset),
        unless_equal(value, 1),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32, 0),
        instruction(libc::BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    let flags = if all_threads { libc::SECCOMP_FILTER_FLAG_TSYNC } else { 0 };
    // SAFETY: the kernel only reads the program.
    unsafe {
        assert_eq!(libc::prctl(libc::PR_SET_NO_NEW_PRIVS, 1_usize, 0_usize, 0_usize, 0_usize), 0);
        assert_eq!(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program), 0);
    }
}

/// At one P, neither a task that blocks nor one that computes stalls the task that would release it.
fn check_progress() {
    static RELEASED: AtomicBool = AtomicBool::new(false);

    runtime::run(|| {
        let (sender, receiver) = mpsc::channel();
        runtime::go(move || sender.send(()).unwrap());
        receiver.recv().unwrap();
        runtime::go(|| RELEASED.store(true, Relaxed));
        while !RELEASED.load(Relaxed) {
            std::hint::spin_loop();
        }
    });
}

#[track_caller]
fn assert_listed(text: &str) {
    let fallbacks = runtime::fallbacks();
    assert!(fallbacks.iter().any(|fallback| fallback.contains(text)), "no {text:?} in {fallbacks:?}");
}

/// Runs `body` in a runtime that started with `call` refused, and returns what that printed.
#[track_caller]
fn run_without_syscall(call: Syscall, listed: &'static str, body: fn()) -> String {
    let output = Child::new().procs(1).debug("owntls=1,guardregions=1").output(|| {
        let sandboxed = thread::spawn(move || {
            deny_syscall(call, false);
            check_progress();
            body();
            assert_listed(listed);
        });
        sandboxed.join().unwrap();
    });
    assert!(output.returned, "{output}");
    output.stderr
}

fn migrate_tasks() {
    run_in_tasks(8, |_| migrate());
}

#[test]
fn fallbacks_lists_only_requested_or_unsupported_features() {
    Child::new().debug("owntls=1,guardregions=1").run(|| {
        runtime::run(|| ());
        let is_missing = |fallback: &String| {
            ["no guard regions", "no FSGSBASE", "linked statically", "perf_event_open"]
                .iter()
                .any(|cause| fallback.contains(cause))
        };
        assert!(runtime::fallbacks().iter().all(is_missing), "{:?}", runtime::fallbacks());
    });
    let output = Child::new().debug("owntls=0,guardregions=0,asyncpreemptoff=1").output(|| {
        runtime::run(|| ["owntls=0", "guardregions=0", "asyncpreemptoff=1"].map(assert_listed));
    });
    assert!(output.returned && output.stderr.is_empty(), "{output}");
}

#[test]
fn membarrier_refused() {
    assert_eq!(
        run_without_syscall((libc::SYS_membarrier, None), "memory fence (membarrier was refused: EPERM", migrate_tasks),
        ""
    );
}

#[test]
fn membarrier_refused_after_start_up() {
    let output = Child::new().procs(1).output(|| {
        runtime::run(|| ());
        deny_syscall((libc::SYS_membarrier, None), true);
        runtime::run(|| {
            runtime::go(|| ());
            support::wait_until("it is noticed", || runtime::fallbacks().concat().contains("after start-up"));
        });
        // A new worker reports it at once, where otherwise it could take a second.
        ParkedTasks::spawn(8, |_, park| (runtime::lock_os_thread(), park()).1).release();
    });
    assert!(output.returned, "{output}");
    assert_eq!(output.stderr.matches("runtime: a task that blocks keeps its processor").count(), 1, "{output}");
}

#[test]
fn timer_create_refused() {
    let stderr = run_without_syscall((libc::SYS_timer_create, None), "timer_create was refused: EPERM", migrate_tasks);
    assert!(stderr.starts_with("runtime: no preemption") && stderr.lines().count() == 1, "{stderr}");
}

#[test]
fn proc_refused() {
    let stderr = run_without_syscall((libc::SYS_openat, None), "/proc cannot be read", migrate_tasks);
    assert!(stderr.starts_with("runtime: cgroup quotas are not seen") && stderr.lines().count() == 1, "{stderr}");
}

#[test]
fn guard_regions_refused() {
    const MADV_GUARD_INSTALL: u32 = 102;
    let call = (libc::SYS_madvise, Some((2, MADV_GUARD_INSTALL)));
    assert_eq!(run_without_syscall(call, "stack guards use mprotect (no guard regions", migrate_tasks), "");
}

#[test]
#[cfg(target_arch = "x86_64")]
fn userfaultfd_refused() {
    let child = || Child::new().procs(1).debug("owntls=1,guardregions=0,userfaultfd=1");
    child().run(|| {
        deny_syscall((libc::SYS_userfaultfd, None), true);
        migrate_tasks();
        assert_listed("stack guards use mprotect (guardregions=0; userfaultfd was refused: EPERM");
    });
    crate::stacks::assert_overflows(child(), || {
        deny_syscall((libc::SYS_ioctl, None), true);
        let _tasks = ParkedTasks::spawn(100, |_, park| park());
        assert_listed("stack guards use mprotect");
        // It gets a new stack, and has the name and size that `assert_overflows` expects.
        crate::stacks::spawn_recursive_task(|| crate::consume_stack(usize::MAX)).join().unwrap();
    });
}

/// The last of the checks is of glibc's handler for signal 33.
#[test]
fn failed_glibc_probe_selects_the_fallback() {
    let call = (libc::SYS_rt_sigaction, Some((0, 33)));
    let stderr =
        run_without_syscall(call, "started tasks keep their threads (glibc has no handler for setuid)", || {
            let parked_tasks = ParkedTasks::spawn(20, |_, park| {
                let before = get_kernel_tid();
                park();
                assert_eq!((get_kernel_tid(), is_os_thread()), (before, true));
            });
            assert!(runtime::metrics().threads >= 20);
            parked_tasks.release();
        });
    assert_eq!(stderr, "");
}
