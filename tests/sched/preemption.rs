//! Tasks that never enter the runtime are preempted too.

use crate::{Flag, MILLISECOND, can_switch_in_handler, join_all, spawn_many, tick_and_echo};
use crate::{run_in_task_with_procs, run_with_each_timer};
use runtime::{go, time};
use std::collections::BTreeSet;
use std::hint::black_box;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};
use std::time::Instant;
use support::Child;

/// Timers and sockets are served beside three endless loops per P, and every loop keeps making progress.
fn assert_progress_beside(step: fn()) {
    let steps: Arc<[AtomicU64]> = (0..3 * runtime::max_procs()).map(|_| AtomicU64::new(0)).collect();
    for index in 0..steps.len() {
        let steps = steps.clone();
        go(move || {
            loop {
                step();
                steps[index].fetch_add(1, SeqCst);
            }
        });
    }
    for _ in 0..3 {
        let before: Vec<u64> = steps.iter().map(|steps| steps.load(SeqCst)).collect();
        tick_and_echo(10);
        while steps.iter().zip(&before).any(|(steps, &before)| steps.load(SeqCst) == before) {
            time::sleep(MILLISECOND);
        }
    }
}

fn allocate() {
    // Too large for the thread's cache, so that each call takes the arena's lock.
    black_box([2_000, 30_000, 5_000].map(Vec::<u8>::with_capacity));
}

#[test]
fn pure_loops_stall_no_task() {
    run_in_task_with_procs(&[1, 3], || assert_progress_beside(|| ()));
}

#[test]
fn allocating_loops_stall_no_task() {
    run_in_task_with_procs(&[1, 3], || assert_progress_beside(allocate));
}

#[test]
fn loops_that_share_one_malloc_arena_stall_no_task() {
    for procs in [1, 3] {
        Child::new()
            .procs(procs)
            .env("MALLOC_ARENA_MAX", "1")
            .run(|| runtime::run(|| assert_progress_beside(allocate)));
    }
}

#[test]
fn printing_loops_stall_no_task() {
    run_in_task_with_procs(&[1, 3], || {
        let null = std::fs::File::create("/dev/null").unwrap();
        // SAFETY: both descriptors are open.
        assert_eq!(unsafe { libc::dup2(std::os::fd::AsRawFd::as_raw_fd(&null), 1) }, 1);
        assert_progress_beside(|| println!("{:?}", Instant::now()));
    });
}

#[test]
fn loops_that_block_the_signal_stall_no_task() {
    run_in_task_with_procs(&[1], || {
        assert_progress_beside(|| {
            // SAFETY: the set is filled before it is used.
            unsafe {
                let mut all: libc::sigset_t = std::mem::zeroed();
                libc::sigfillset(&mut all);
                libc::pthread_sigmask(libc::SIG_BLOCK, &all, std::ptr::null_mut());
            }
        });
    });
}

#[test]
fn tasks_that_spin_on_each_other_alternate() {
    static STEP: AtomicUsize = AtomicUsize::new(0);
    run_in_task_with_procs(&[1], || {
        join_all(spawn_many(2, |first_step| {
            move || {
                for step in (first_step..20).step_by(2) {
                    while STEP.load(SeqCst) != step {
                        std::hint::spin_loop();
                    }
                    STEP.store(step + 1, SeqCst);
                }
            }
        }));
        assert_eq!(STEP.load(SeqCst), 20);
        assert!(runtime::metrics().preemptions >= 10);
    });
}

#[test]
fn preempted_task_resumes_among_tasks_that_switch_slowly() {
    static HAS_RUN: AtomicBool = AtomicBool::new(false);
    run_in_task_with_procs(&[1], || {
        go(|| {
            loop {
                HAS_RUN.store(true, SeqCst);
            }
        });
        let run_iteration = || {
            support::compute_for(2 * MILLISECOND);
            runtime::yield_now();
            HAS_RUN.swap(false, SeqCst)
        };
        for tasks in [1, 2] {
            let seen = join_all(spawn_many(tasks, |_| move || (0..60 / tasks).filter(|_| run_iteration()).count()));
            assert!(seen.iter().sum::<usize>() >= 6, "{seen:?}");
        }
    });
}

/// Each of 30 tasks that repeat `step` starts, and so is preempted, without taking a thread.
fn assert_few_threads_beside(step: fn()) {
    run_with_each_timer(1, || start_loops_and_count_threads(step));
}

fn start_loops_and_count_threads(step: fn()) {
    static STARTED_COUNT: AtomicUsize = AtomicUsize::new(0);
    for _ in 0..30 {
        go(move || {
            STARTED_COUNT.fetch_add(1, SeqCst);
            loop {
                step();
            }
        });
    }
    while STARTED_COUNT.load(SeqCst) < 30 {
        time::sleep(MILLISECOND);
    }
    let thread_count = runtime::metrics().threads;
    assert!(thread_count < 16 || !can_switch_in_handler(), "thread_count: {thread_count}");
}

#[test]
fn preempted_loops_hold_no_thread() {
    assert_few_threads_beside(|| ());
}

#[test]
#[cfg(target_env = "gnu")]
fn loops_inside_malloc_hold_no_thread() {
    static PERTURB: std::sync::Once = std::sync::Once::new();
    assert_few_threads_beside(|| {
        // `malloc` and `free` then fill each block, so nearly every tick arrives inside them.
        // SAFETY: the call takes no pointer.
        PERTURB.call_once(|| assert_eq!(unsafe { libc::mallopt(libc::M_PERTURB, 1) }, 1));
        black_box(Vec::<u8>::with_capacity(100_000));
    });
}

#[test]
fn loops_inside_memset_hold_no_thread() {
    assert_few_threads_beside(|| _ = black_box([black_box(1_u8); 100_000]));
}

#[test]
fn loops_inside_memset_and_memcpy_hold_no_thread_without_erms() {
    let fill_and_copy = || _ = black_box(black_box([black_box(1_u8); 100_000]).to_vec());
    let child = Child::new().procs(1).debug("perftimer=0").env("GLIBC_TUNABLES", "glibc.cpu.hwcaps=-ERMS");
    child.run(|| runtime::run(|| start_loops_and_count_threads(fill_and_copy)));
}

#[test]
fn loops_on_a_contended_std_mutex_hold_few_threads() {
    static LOCK: std::sync::Mutex<()> = std::sync::Mutex::new(());
    assert_few_threads_beside(|| {
        let _guard = LOCK.lock();
        (0..10_000).for_each(|index| _ = black_box(index));
    });
}

#[test]
fn uncontended_task_is_not_preempted() {
    run_in_task_with_procs(&[1, 2], || {
        support::compute_for(100 * MILLISECOND);
        assert_eq!(runtime::metrics().preemptions, 0);
    });
}

#[test]
fn asyncpreemptoff_lets_a_loop_keep_its_proc() {
    Child::new().procs(1).debug("asyncpreemptoff=1").run(|| {
        runtime::run(|| {
            let ran = Flag::default();
            let flag_clone = ran.clone();
            let (other, start) = (runtime::spawn(move || flag_clone.set()), Instant::now());
            while start.elapsed() < 150 * MILLISECOND {}
            assert!(!ran.is_set());
            other.join().unwrap();
        });
    });
}

/// The share of samples, taken by an external thread, in which more than one of the tasks' threads was runnable.
fn measure_overlap(prelude: fn()) -> f64 {
    let (threads, spinning) = std::sync::mpsc::channel();
    for _ in 0..8 {
        let threads = threads.clone();
        go(move || {
            prelude();
            threads.send(crate::get_thread_id()).unwrap();
            Flag::default().spin();
        });
    }
    let threads: BTreeSet<libc::pid_t> = spinning.iter().take(8).collect();
    let is_runnable = |thread: &&libc::pid_t| {
        std::fs::read_to_string(format!("/proc/self/task/{thread}/stat")).is_ok_and(|stat| stat.contains(") R "))
    };
    let overlaps = || threads.iter().filter(is_runnable).count() > 1;
    support::wait_until("all but one have stopped", || !overlaps());
    (0..200).filter(|_| (std::thread::sleep(MILLISECOND), overlaps()).1).count() as f64 / 200.0
}

#[test]
fn spinning_tasks_on_one_proc_run_one_at_a_time() {
    support::run_with_proc_counts(&[1], || assert!(measure_overlap(|| ()) < 0.5));
}

#[test]
fn tasks_that_compute_after_blocking_run_one_at_a_time() {
    support::run_with_proc_counts(&[1], || assert!(measure_overlap(|| std::thread::sleep(50 * MILLISECOND)) < 0.5));
}

#[test]
fn preemption_interrupts_no_system_call_and_takes_no_signal_from_the_application() {
    static SIGNAL_COUNT: AtomicUsize = AtomicUsize::new(0);
    extern "C" fn count_signal(_: libc::c_int) {
        SIGNAL_COUNT.fetch_add(1, SeqCst);
    }
    fn install_handler(signal: libc::c_int) {
        // SAFETY: the handler only counts.
        unsafe { libc::signal(signal, count_signal as *const () as libc::sighandler_t) };
    }
    support::run_with_proc_counts(&[1, 2], || {
        let (before, after) = (libc::SIGRTMIN()..=libc::SIGRTMAX() - 4, [libc::SIGURG, libc::SIGALRM, libc::SIGPROF]);
        let before: Vec<libc::c_int> = before.rev().step_by(2).collect();
        before.iter().copied().for_each(install_handler);
        runtime::run(|| {
            after.into_iter().for_each(install_handler);
            (0..3).for_each(|_| go(|| Flag::default().spin()));
            join_all(spawn_many(3, |_| {
                || {
                    for round in 0..40 {
                        let (start, pause) = (Instant::now(), libc::timespec { tv_sec: 0, tv_nsec: 300_000 });
                        while start.elapsed() < MILLISECOND * (round % 5) {}
                        // SAFETY: neither call is given anything to write to.
                        let results = unsafe {
                            (libc::poll(std::ptr::null_mut(), 0, 1), libc::nanosleep(&pause, std::ptr::null_mut()))
                        };
                        assert_eq!(results, (0, 0), "{}", std::io::Error::last_os_error());
                    }
                }
            }));
            assert!(runtime::metrics().preemptions > 0 && SIGNAL_COUNT.load(SeqCst) == 0);
        });
        for (sent, signal) in before.into_iter().chain(after).enumerate() {
            // SAFETY: this process handles the signal.
            unsafe { libc::kill(libc::getpid(), signal) };
            support::wait_until("the handler has run", || SIGNAL_COUNT.load(SeqCst) == sent + 1);
        }
    });
}
