//! States in which a task must not park. Each test also shows where parking resumes.

use crate::{count_parked_calls, create_child, run_in_child, run_in_task, sleep_briefly, wait_until_parked};
use libc::*;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use std::os::unix::process::CommandExt;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::SeqCst};
use std::time::Duration;
use std::{mem, ptr};

unsafe extern "C" {
    fn flockfile(file: *mut FILE);
    fn ftrylockfile(file: *mut FILE) -> c_int;
    fn funlockfile(file: *mut FILE);
    fn pthread_mutex_clocklock(lock: *mut pthread_mutex_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn pthread_rwlock_timedrdlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int;
    fn pthread_rwlock_timedwrlock(lock: *mut pthread_rwlock_t, time: *const timespec) -> c_int;
    fn pthread_rwlock_clockrdlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int;
    fn pthread_rwlock_clockwrlock(lock: *mut pthread_rwlock_t, clock: clockid_t, time: *const timespec) -> c_int;
}

const PAST: timespec = timespec { tv_sec: 0, tv_nsec: 0 };

/// Checks that a sleep between `enter` and `leave` blocks, and that two sleeps after `leave` park.
#[track_caller]
fn assert_blocks_between<T>(enter: impl FnOnce() -> T + Send, leave: impl FnOnce(T) + Send) {
    let parked_call_count = count_parked_calls(|| {
        let state = enter();
        sleep_briefly();
        leave(state);
        sleep_briefly();
        sleep_briefly();
    });
    assert_eq!(parked_call_count, 2);
}

#[test]
fn pthread_mutex_holder_does_not_park() {
    run_in_child(|| {
        static mut LOCK: pthread_mutex_t = PTHREAD_MUTEX_INITIALIZER;
        let lock_functions: [fn() -> c_int; 4] = [
            || unsafe { pthread_mutex_lock(&raw mut LOCK) },
            || unsafe { pthread_mutex_trylock(&raw mut LOCK) },
            || unsafe { pthread_mutex_timedlock(&raw mut LOCK, &PAST) },
            || unsafe { pthread_mutex_clocklock(&raw mut LOCK, CLOCK_MONOTONIC, &PAST) },
        ];
        for lock in lock_functions {
            // The failed attempt must not count.
            let enter = || assert_eq!((lock(), lock_functions[1]()), (0, EBUSY));
            assert_blocks_between(enter, |()| assert_eq!(unsafe { pthread_mutex_unlock(&raw mut LOCK) }, 0));
        }
    });
}

#[test]
fn pthread_mutex_waiters_at_the_thread_cap_finish() {
    run_in_child(|| {
        static mut LOCK: pthread_mutex_t = PTHREAD_MUTEX_INITIALIZER;
        runtime::set_max_threads(4);
        let sleep_under_lock = || unsafe {
            pthread_mutex_lock(&raw mut LOCK);
            sleep_briefly();
            pthread_mutex_unlock(&raw mut LOCK);
        };
        runtime::scope(|scope| (0..30).for_each(|_| _ = scope.spawn(sleep_under_lock)));
    });
}

#[test]
fn pthread_rwlock_holder_does_not_park() {
    run_in_child(|| {
        static mut LOCK: pthread_rwlock_t = PTHREAD_RWLOCK_INITIALIZER;
        let lock_functions: [fn() -> c_int; 8] = [
            || unsafe { pthread_rwlock_rdlock(&raw mut LOCK) },
            || unsafe { pthread_rwlock_tryrdlock(&raw mut LOCK) },
            || unsafe { pthread_rwlock_timedrdlock(&raw mut LOCK, &PAST) },
            || unsafe { pthread_rwlock_clockrdlock(&raw mut LOCK, CLOCK_MONOTONIC, &PAST) },
            || unsafe { pthread_rwlock_wrlock(&raw mut LOCK) },
            || unsafe { pthread_rwlock_trywrlock(&raw mut LOCK) },
            || unsafe { pthread_rwlock_timedwrlock(&raw mut LOCK, &PAST) },
            || unsafe { pthread_rwlock_clockwrlock(&raw mut LOCK, CLOCK_MONOTONIC, &PAST) },
        ];
        for lock in lock_functions {
            assert_blocks_between(|| assert_eq!(lock(), 0), |()| _ = unsafe { pthread_rwlock_unlock(&raw mut LOCK) });
        }
    });
}

#[test]
fn stdio_lock_holder_does_not_park() {
    run_in_child(|| {
        let lock_functions: [fn(*mut FILE); 2] =
            [|file| unsafe { flockfile(file) }, |file| assert_eq!(unsafe { ftrylockfile(file) }, 0)];
        for lock in lock_functions {
            let enter = || {
                let file = unsafe { fopen(c"/dev/null".as_ptr(), c"r".as_ptr()) };
                lock(file);
                file
            };
            assert_blocks_between(enter, |file| unsafe { funlockfile(file) });
        }
    });
}

#[test]
fn callback_under_a_libc_lock_does_not_park() {
    unsafe extern "C" fn visit_object(_: *mut dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        sleep_briefly();
        1
    }
    run_in_child(|| {
        assert_blocks_between_calls(|| unsafe { pthread_once(&mut { PTHREAD_ONCE_INIT }, sleep_briefly) });
        assert_blocks_between_calls(|| unsafe { dl_iterate_phdr(Some(visit_object), ptr::null_mut()) });
    });

    #[track_caller]
    fn assert_blocks_between_calls(call_with_sleep: fn() -> c_int) {
        assert_eq!(count_parked_calls(|| _ = call_with_sleep()), 0);
        assert_eq!(count_parked_calls(|| _ = (call_with_sleep(), sleep_briefly())), 1);
    }
}

#[test]
fn changed_signal_mask_prevents_parking_until_it_is_restored() {
    run_in_child(|| {
        let signals = SigSet::from(Signal::SIGPIPE);
        assert_blocks_between(|| signals.thread_block().unwrap(), |()| signals.thread_unblock().unwrap());
        let block_all = || SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK).unwrap();
        assert_blocks_between(block_all, |old_mask| old_mask.thread_set_mask().unwrap());
        let change_mask = |how| assert_eq!(unsafe { sigprocmask(how, signals.as_ref(), ptr::null_mut()) }, 0);
        assert_blocks_between(|| change_mask(SIG_BLOCK), |()| change_mask(SIG_UNBLOCK));
    });
}

#[test]
fn changed_thread_prevents_parking_until_the_task_ends() {
    create_child(1).run(|| {
        const SIZE: usize = size_of::<cpu_set_t>();
        let mut cpus: cpu_set_t = unsafe { mem::zeroed() };
        assert_eq!(unsafe { sched_getaffinity(0, SIZE, &mut cpus) }, 0);
        // The calls change nothing, so they need no privilege.
        let calls: [fn(&cpu_set_t); 7] = [
            |cpus| assert_eq!(unsafe { sched_setaffinity(0, SIZE, cpus) }, 0),
            |cpus| _ = unsafe { pthread_setaffinity_np(pthread_self(), SIZE, cpus) },
            |cpus| assert_eq!(unsafe { syscall(SYS_sched_setaffinity, 0, SIZE, cpus) }, 0),
            |_| _ = unsafe { unshare(0) },
            |_| assert_eq!(unsafe { setns(-1, 0) }, -1),
            |_| _ = unsafe { setfsuid(uid_t::MAX) },
            |_| _ = unsafe { setfsgid(gid_t::MAX) },
        ];
        for (index, call) in calls.into_iter().enumerate() {
            assert_eq!(count_parked_calls(|| _ = (call(&cpus), sleep_briefly())), 0, "call {index}");
            // The next task reuses the fiber.
            assert_eq!(count_parked_calls(|| sleep_briefly()), 1, "call {index}");
        }
    });
}

/// A task past its time slice yields at its next runtime call, which a wake must not be while the task cannot park.
#[test]
fn wake_does_not_switch_a_task_that_cannot_park() {
    create_child(1).debug("asyncpreemptoff=1").run(|| {
        static WORD: AtomicU32 = AtomicU32::new(0);
        static HAS_SEEN_MASK: AtomicBool = AtomicBool::new(false);
        runtime::set_max_threads(1);
        let waiter = runtime::spawn(|| crate::futex::wait(&WORD, 0));
        wait_until_parked(1);
        let signals = SigSet::from(Signal::SIGUSR2);
        let observer = run_in_task(|| {
            let observer = runtime::spawn(|| {
                HAS_SEEN_MASK.store(SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR2), SeqCst)
            });
            signals.thread_block().unwrap();
            let deadline = support::cpu_time() + Duration::from_millis(100);
            while support::cpu_time() < deadline {}
            crate::futex::wake(&WORD, 1);
            signals.thread_unblock().unwrap();
            observer
        });
        observer.join().unwrap();
        waiter.join().unwrap();
        assert!(!HAS_SEEN_MASK.load(SeqCst));
    });
}

#[test]
fn pinned_task_and_on_os_thread_do_not_park() {
    run_in_child(|| {
        assert_blocks_between(runtime::lock_os_thread, drop);
        assert_eq!(count_parked_calls(|| runtime::compat::on_os_thread(|| sleep_briefly())), 0);
    });
}

#[test]
fn forked_child_does_not_run_the_parents_tasks() {
    create_child(1).run(|| {
        // With one worker, the P stays with the forking task, and the other task stays in its queue.
        runtime::set_max_threads(1);
        let parent_id = std::process::id();
        let status = run_in_task(|| {
            let mut command = std::process::Command::new("true");
            unsafe {
                command.pre_exec(|| {
                    sleep_briefly();
                    Ok(())
                })
            };
            runtime::go(move || {
                while std::process::id() == parent_id {
                    runtime::yield_now();
                }
                unsafe { _exit(42) }
            });
            command.status().unwrap()
        });
        assert_eq!(status.code(), Some(0));
    });
}

#[test]
fn panic_hook_and_destructors_may_park() {
    run_in_child(|| {
        std::panic::set_hook(Box::new(|_| sleep_briefly()));
        let panic_with_destructor = || {
            let _guard = mem::DropGuard::new((), |()| sleep_briefly());
            panic!("on purpose");
        };
        assert_eq!(count_parked_calls(|| _ = std::panic::catch_unwind(panic_with_destructor)), 2);
    });
}

#[test]
fn task_that_changed_its_thread_keeps_it_at_the_cap() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    create_child(1).run(|| {
        runtime::set_max_threads(1);
        let guard = LOCK.lock().unwrap();
        let waiter = runtime::spawn(|| {
            unsafe { setfsuid(getuid()) };
            drop(LOCK.lock());
        });
        support::wait_until("the waiter is blocked", || runtime::metrics().blocked == 1);
        let other_task = runtime::spawn(|| ());
        assert!(!support::holds_within(Duration::from_millis(300), || other_task.is_finished()));
        drop(guard);
        waiter.join().unwrap();
        other_task.join().unwrap();
    });
}
