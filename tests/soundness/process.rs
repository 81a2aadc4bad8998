//! Calls that concern the whole process, made from a task.

use crate::{ParkedTasks, get_kernel_tid, migrate};
use runtime::compat::on_os_thread;
use std::os::unix::process::CommandExt;
use std::process::{self, Command};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;
use support::{Child, run_in_child_process};

#[test]
fn fork_and_exec_work_in_a_task() {
    run_in_child_process(|| {
        let parked_tasks = ParkedTasks::spawn(50, |_, park| park());
        let status = runtime::run(|| {
            migrate();
            // SAFETY: the hook does nothing. Having one makes std call `fork`.
            unsafe { Command::new("sh").args(["-c", "exit 3"]).pre_exec(|| Ok(())).status() }
        });
        assert_eq!(status.unwrap().code(), Some(3));
        parked_tasks.release();
    });
}

#[test]
fn exit_in_a_task_flushes_and_runs_that_tasks_destructors() {
    struct PrintOnDrop(&'static str);

    impl Drop for PrintOnDrop {
        fn drop(&mut self) {
            runtime::yield_now();
            eprintln!("{}", self.0);
        }
    }

    thread_local!(static LOCAL: std::cell::Cell<Option<PrintOnDrop>> = const { std::cell::Cell::new(None) });

    let output = Child::new().output(|| {
        let _parked_tasks = ParkedTasks::spawn(10, |_, park| {
            LOCAL.set(Some(PrintOnDrop("a parked task's")));
            park();
        });
        runtime::run(|| {
            LOCAL.set(Some(PrintOnDrop("the exiting task's")));
            migrate();
            print!("buffered");
            process::exit(7)
        })
    });
    assert_eq!((output.status.code(), &*output.stdout), (Some(7), "buffered"), "{output}");
    // In a static program std keeps its destructors in a pthread key, which `exit` ignores on any thread.
    assert_eq!(output.stderr, if cfg!(target_feature = "crt-static") { "" } else { "the exiting task's\n" });
}

#[test]
fn setuid_returns_while_tasks_run() {
    Child::new().procs(4).run(|| {
        crate::run_in_tasks(4, |_| {
            for _ in 0..10 {
                // SAFETY: neither call has preconditions.
                assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
                migrate();
            }
        });
    });
}

/// With the ids (1000, 1000, 0), one `setuid(0)` sets only the effective id, and a second one sets all three.
#[test]
fn setuid_in_a_task_applies_once_to_each_thread() {
    static IS_FINISHED: AtomicBool = AtomicBool::new(false);

    extern "C" fn ignore_signal(_: libc::c_int) {}

    fn check_setuid() {
        // SAFETY: the calls take no pointer.
        assert_eq!(unsafe { [libc::setresuid(1000, 1000, 0), libc::setuid(0)] }, [0, 0]);
        let [mut real, mut effective, mut saved] = [0; 3];
        // SAFETY: the three ids are writable.
        unsafe { libc::getresuid(&mut real, &mut effective, &mut saved) };
        assert_eq!([real, effective, saved], [1000, 0, 0]);
    }

    // SAFETY: `geteuid` has no preconditions.
    if unsafe { libc::geteuid() } != 0 {
        return support::skip("changing user ids needs root");
    }
    Child::new().procs(2).run(|| {
        runtime::run(|| {
            let _lock = runtime::lock_os_thread();
            check_setuid();
            on_os_thread(check_setuid);

            // The kernel delivers a signal with a lower number before glibc's, which changes the interrupted context.
            let tid = get_kernel_tid();
            // SAFETY: the handler does nothing.
            unsafe { libc::signal(libc::SIGUSR1, ignore_signal as *const () as usize) };
            let sender = thread::spawn(move || {
                while !IS_FINISHED.load(Relaxed) {
                    // SAFETY: the call takes no pointer, and the target thread outlives this one.
                    unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), tid, libc::SIGUSR1) };
                    thread::sleep(Duration::from_micros(1));
                }
            });
            (0..200).for_each(|_| check_setuid());
            IS_FINISHED.store(true, Relaxed);
            sender.join().unwrap();
        });
    });
}
