//! Calls inside signal handlers, and calls that a signal interrupts.

use crate::{MILLISECOND, count_parked_calls, futex, run_in_child, sleep_briefly, wait_until_parked};
use libc::*;
use nix::errno::Errno;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize, Ordering::SeqCst};
use std::{mem, ptr, thread};

static IS_SIGNALED: AtomicBool = AtomicBool::new(false);

pub extern "C" fn set_flag() {
    IS_SIGNALED.store(true, SeqCst);
}

/// Returns the previous action.
pub fn install_handler(signal: c_int, handler: extern "C" fn(), flags: c_int) -> sigaction {
    let (mut action, mut old_action): (sigaction, sigaction) = unsafe { mem::zeroed() };
    (action.sa_sigaction, action.sa_flags) = (handler as usize, flags);
    assert_eq!(unsafe { sigaction(signal, &action, &mut old_action) }, 0);
    old_action
}

/// Runs `call` in a main task, signals the process once `task_count` tasks are parked, and then runs `after_signal`.
pub fn signal_main_task<T: Send>(
    task_count: usize,
    call: impl FnOnce() -> T + Send,
    after_signal: impl FnOnce() + Send,
) -> T {
    IS_SIGNALED.store(false, SeqCst);
    let initial_count = crate::get_parked_call_count();
    thread::scope(|scope| {
        scope.spawn(|| {
            support::wait_until("the call has parked", || crate::get_parked_call_count() > initial_count);
            wait_until_parked(task_count);
            assert_eq!(unsafe { kill(getpid(), SIGINT) }, 0);
            support::wait_until("the handler has run", || IS_SIGNALED.load(SeqCst));
            after_signal();
        });
        runtime::run(call)
    })
}

#[test]
fn wait_in_a_handler_does_not_park() {
    run_in_child(|| {
        let installers: [fn(); 4] = [
            || _ = install_handler(SIGUSR1, sleep_briefly, 0),
            || _ = install_handler(SIGUSR1, sleep_briefly, SA_SIGINFO),
            || _ = install_handler(SIGUSR1, sleep_briefly, SA_ONSTACK),
            || _ = unsafe { signal(SIGUSR1, sleep_briefly as *const () as usize) },
        ];
        for install in installers {
            install();
            assert_eq!(count_parked_calls(|| _ = unsafe { raise(SIGUSR1) }), 0);
            assert_eq!(count_parked_calls(|| _ = (unsafe { raise(SIGUSR1) }, sleep_briefly())), 1);
        }
    });
}

/// A fault handler is not wrapped, so only the stack pointer shows it.
#[test]
fn wait_on_the_alternate_stack_does_not_park() {
    run_in_child(|| {
        install_handler(SIGTRAP, sleep_briefly, SA_ONSTACK);
        assert_eq!(count_parked_calls(|| _ = unsafe { raise(SIGTRAP) }), 0);
    });
}

#[test]
fn installed_handler_is_read_back() {
    run_in_child(|| {
        let (first, second) = (set_flag as *const () as usize, sleep_briefly as *const () as usize);
        assert_eq!(install_handler(SIGUSR1, set_flag, SA_SIGINFO).sa_sigaction, SIG_DFL);
        let old_action = install_handler(SIGUSR1, sleep_briefly, 0);
        assert_eq!((old_action.sa_sigaction, old_action.sa_flags & SA_SIGINFO), (first, SA_SIGINFO));
        unsafe {
            assert_eq!([first, SIG_IGN, SIG_DFL].map(|handler| signal(SIGUSR1, handler)), [second, first, SIG_IGN]);
            assert_eq!([SIGKILL, -1, 65].map(|invalid| signal(invalid, first)), [SIG_ERR; 3]);
        }
    });
}

/// The handler interrupts threads that hold the lock of the very bucket that it wakes.
#[test]
fn wake_in_a_handler_does_not_deadlock() {
    static WORD: AtomicU32 = AtomicU32::new(0);
    static WAKEUP_COUNT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn wake_word() {
        WORD.fetch_add(1, SeqCst);
        futex::wake(&WORD, 1);
    }
    run_in_child(|| {
        static THREAD_ID: AtomicUsize = AtomicUsize::new(0);
        install_handler(SIGUSR1, wake_word, SA_RESTART);
        runtime::go(|| {
            loop {
                futex::wait(&WORD, WORD.load(SeqCst));
                WAKEUP_COUNT.fetch_add(1, SeqCst);
            }
        });
        runtime::go(|| {
            loop {
                THREAD_ID.store(unsafe { gettid() } as usize, SeqCst);
                // This locks the bucket and fails.
                futex::wait(&WORD, u32::MAX);
            }
        });
        support::wait_until("the task runs", || THREAD_ID.load(SeqCst) != 0);
        support::wait_until("the handler has woken the task 100 times", || {
            unsafe { syscall(SYS_tgkill, getpid(), THREAD_ID.load(SeqCst), SIGUSR1) };
            WAKEUP_COUNT.load(SeqCst) >= 100
        });
    });
}

#[test]
fn handled_signal_interrupts_only_the_main_tasks_sleep() {
    run_in_child(|| {
        const HOUR: timespec = timespec { tv_sec: 3600, tv_nsec: 0 };
        // `SA_RESTART` does not restart a sleep.
        install_handler(SIGINT, set_flag, SA_RESTART);
        let other_task = runtime::spawn(|| unsafe { sleep(3600) });
        wait_until_parked(1);
        let mut remaining = timespec { tv_sec: 0, tv_nsec: 0 };
        let result = signal_main_task(2, || Errno::result(unsafe { nanosleep(&HOUR, &mut remaining) }), || ());
        assert_eq!((result, IS_SIGNALED.load(SeqCst)), (Err(Errno::EINTR), true));
        assert!((3500..3600).contains(&remaining.tv_sec), "{} s remain", remaining.tv_sec);
        assert_eq!(
            signal_main_task(2, || unsafe { clock_nanosleep(CLOCK_MONOTONIC, 0, &HOUR, ptr::null_mut()) }, || ()),
            EINTR
        );
        assert_eq!(signal_main_task(2, || Errno::result(unsafe { usleep(u32::MAX) }), || ()), Err(Errno::EINTR));
        assert!((3500..3600).contains(&signal_main_task(2, || unsafe { sleep(3600) }, || ())));
        // A signal from before the call does not count.
        assert_eq!(runtime::run(|| unsafe { usleep(1000) }), 0);
        assert!(!other_task.is_finished());
    });
}

#[test]
fn futex_wait_restarts_only_with_sa_restart() {
    run_in_child(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        let wait = || Errno::result(futex::wait(&WORD, 0));
        install_handler(SIGINT, set_flag, 0);
        assert_eq!(signal_main_task(1, wait, || ()), Err(Errno::EINTR));
        install_handler(SIGINT, set_flag, SA_RESTART);
        let wake_later = || {
            thread::sleep(50 * MILLISECOND);
            futex::wake(&WORD, 1);
        };
        assert_eq!(signal_main_task(1, wait, wake_later), Ok(0));
    });
}
