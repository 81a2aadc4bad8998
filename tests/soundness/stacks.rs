//! Backtraces, bounds and overflows.

use crate::{consume_stack, get_kernel_tid, get_stack_bounds, migrate};
use runtime::Builder;
use runtime::compat::on_os_thread;
use std::backtrace::Backtrace;
use std::hint::black_box;
use std::io::{self, Read};
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering::Relaxed};
use std::sync::{Arc, Barrier};
use std::time::Duration;
use support::{Child, run_in_child_process};

const STACK_SIZE: usize = 256 << 10;

pub(crate) fn spawn_recursive_task(body: impl FnOnce() + Send + 'static) -> runtime::JoinHandle<()> {
    Builder::new().name("recursive").stack_size(STACK_SIZE).spawn(body).unwrap()
}

#[track_caller]
pub(crate) fn assert_overflows(child: Child, body: fn()) {
    let output = child.output(|| spawn_recursive_task(body).join().unwrap());
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
    for part in ["\"recursive\" (spawned at ", file!(), "overflowed its stack of 262144 bytes", "Builder::stack_size"] {
        assert!(output.stderr.contains(part), "no {part:?} in {output}");
    }
}

/// `.ci/platforms` also stops gdb here.
#[inline(never)]
fn capture_task_backtrace() -> String {
    migrate();
    black_box(Backtrace::force_capture().to_string())
}

#[test]
fn backtrace_and_io_copy_fit_the_default_stack() {
    let task = runtime::spawn(|| (capture_task_backtrace(), io::copy(&mut io::repeat(1).take(1 << 20), &mut vec![])));
    let (backtrace, copied) = task.join().unwrap();
    assert!(backtrace.contains("capture_task_backtrace") && backtrace.contains("trampoline"), "{backtrace}");
    assert!(!backtrace.contains("RunLoop"), "it continues into a worker's stack:\n{backtrace}");
    assert_eq!(copied.unwrap(), 1 << 20);
}

#[test]
fn pthread_getattr_np_returns_the_task_stack() {
    run_in_child_process(|| {
        let task = Builder::new().stack_size(STACK_SIZE).spawn(|| {
            migrate();
            (get_stack_bounds(), on_os_thread(get_stack_bounds))
        });
        let (bounds, on_thread) = task.unwrap().join().unwrap();
        assert_eq!((bounds.len() / STACK_SIZE, &bounds), (1, &on_thread));
        assert!(get_stack_bounds().len() > 2 * STACK_SIZE);
    });
}

#[test]
fn overflow_by_recursion_names_the_task_and_its_stack_size() {
    for guards in crate::GUARD_SETTINGS {
        assert_overflows(Child::new().debug(guards), || {
            migrate();
            consume_stack(usize::MAX);
        });
    }
}

#[test]
fn overflow_by_a_frame_larger_than_the_guard_is_reported() {
    for guards in crate::GUARD_SETTINGS {
        let use_large_frame = || _ = black_box(&mut MaybeUninit::<[u8; 4 * STACK_SIZE]>::uninit());
        assert_overflows(Child::new().debug(guards), use_large_frame);
    }
}

#[test]
fn overflow_inside_on_os_thread_is_reported() {
    assert_overflows(Child::new(), || on_os_thread(|| consume_stack(usize::MAX)));
}

#[test]
fn concurrent_overflows_print_one_whole_report() {
    const TASK_COUNT: usize = 4;
    let output = Child::new().procs(TASK_COUNT).output(|| {
        // The first report flushes stdout before it aborts, so this lock lets the other tasks overflow meanwhile.
        let stdout = io::stdout().lock();
        let barrier = Arc::new(Barrier::new(TASK_COUNT + 1));
        let tasks = [(); TASK_COUNT].map(|()| {
            let barrier = barrier.clone();
            spawn_recursive_task(move || {
                barrier.wait();
                consume_stack(usize::MAX);
            })
        });
        barrier.wait();
        std::thread::sleep(Duration::from_millis(100));
        drop(stdout);
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
    assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
    for part in ["\"recursive\" (spawned at ", " has overflowed its stack of 262144 bytes\nfatal runtime error: "] {
        assert_eq!(output.stderr.matches(part).count(), 1, "occurrences of {part:?} in {output}");
    }
}

#[test]
fn runtime_signals_fit_on_a_full_stack() {
    /// Calls `f` with less than 1024 bytes of the stack left.
    #[inline(never)]
    fn call_at_stack_limit(limit: usize, f: &dyn Fn()) {
        let frame = [0_u8; 128];
        if black_box(&frame).as_ptr().addr() > limit + 1024 {
            call_at_stack_limit(limit, f)
        } else {
            f()
        }
        black_box(&frame);
    }

    static TID: AtomicI32 = AtomicI32::new(0);
    static IS_RELEASED: AtomicBool = AtomicBool::new(false);

    Child::new().procs(1).debug("asyncpreemptoff=0").run(|| {
        let signals = runtime::signal::notify(&[libc::SIGUSR1]).unwrap();
        let task = Builder::new().stack_size(STACK_SIZE).spawn(move || {
            let tid = get_kernel_tid();
            call_at_stack_limit(get_stack_bounds().start, &|| {
                TID.store(tid, Relaxed);
                while !IS_RELEASED.load(Relaxed) {
                    std::hint::spin_loop();
                }
            });
        });
        support::wait_until("the stack is full", || TID.load(Relaxed) != 0);
        // SAFETY: the call takes no pointer, and the signal has a handler.
        unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), TID.load(Relaxed), libc::SIGUSR1) };
        assert_eq!(signals.recv(), Ok(libc::SIGUSR1));
        // SAFETY: neither call takes a pointer.
        assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
        let preemption_count = runtime::metrics().preemptions;
        support::wait_until("the task is preempted", || {
            runtime::run(|| ());
            runtime::metrics().preemptions > preemption_count
        });
        IS_RELEASED.store(true, Relaxed);
        task.unwrap().join().unwrap();
    });
}
