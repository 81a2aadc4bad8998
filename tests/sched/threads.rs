//! The thread cap, threads that the OS refuses, and spare threads.

use crate::{Flag, MILLISECOND, can_switch_in_handler, join_all, run_in_task_with_procs, spawn_many, tick_and_echo};
use runtime::{blocking, go, metrics, set_max_threads, time};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, Mutex};
use support::{Child, run_with_proc_counts, wait_until};

#[test]
fn twenty_thousand_blocking_calls_share_64_threads() {
    static PEAK: AtomicUsize = AtomicUsize::new(0);
    run_in_task_with_procs(&[1, 3], || {
        assert_eq!((set_max_threads(64), set_max_threads(0)), (10_000, 64));
        let (done, ticks) = (Flag::default(), Arc::new(AtomicUsize::new(0)));
        let ticker = runtime::spawn({
            let (done, ticks) = (done.clone(), ticks.clone());
            move || {
                while !done.is_set() {
                    time::sleep(MILLISECOND);
                    ticks.fetch_add(1, SeqCst);
                }
            }
        });
        let finished = join_all(spawn_many(20_000, |index| {
            move || {
                let call = || std::thread::sleep(if index % 50 == 0 { 40 * MILLISECOND } else { MILLISECOND / 50 });
                if index % 3 == 0 {
                    call()
                } else {
                    blocking(call)
                }
                PEAK.fetch_max(metrics().threads, SeqCst);
            }
        }));
        done.set();
        ticker.join().unwrap();
        assert_eq!(finished.len(), 20_000);
        assert!((4..=64).contains(&PEAK.load(SeqCst)), "{PEAK:?} threads");
        assert!(ticks.load(SeqCst) > 3, "{ticks:?} ticks");
    });
}

#[test]
fn spare_threads_exit() {
    run_with_proc_counts(&[2], || {
        let barrier = Arc::new(Barrier::new(30));
        join_all(spawn_many(30, |_| {
            let barrier = barrier.clone();
            move || _ = barrier.wait()
        }));
        let peak = support::thread_count();
        assert!(metrics().threads >= 30);
        wait_until("the spare threads have exited", || metrics().threads <= 3 && support::thread_count() + 27 <= peak);
        runtime::run(|| tick_and_echo(3));
    });
}

#[test]
fn spinning_tasks_share_one_thread_at_the_cap() {
    run_with_proc_counts(&[1], || {
        set_max_threads(1);
        if !can_switch_in_handler() {
            return;
        }
        let (stop, iterations) = (Flag::default(), Arc::new([const { AtomicUsize::new(0) }; 5]));
        let tasks = spawn_many(5, |index| {
            let (stop, iterations) = (stop.clone(), iterations.clone());
            move || {
                while !stop.is_set() {
                    iterations[index].fetch_add(1, SeqCst);
                }
            }
        });
        for _ in 0..3 {
            let before = iterations.each_ref().map(|iterations| iterations.load(SeqCst));
            let have_all_run = || iterations.iter().zip(before).all(|(count, before)| count.load(SeqCst) > before);
            wait_until("every spinning task has run", have_all_run);
        }
        assert_eq!(metrics().threads, 1);
        stop.set();
        assert_eq!(join_all(tasks).len(), 5);
    });
}

/// Each of 40 tasks calls `run_locked` with a function that parks in the first of them, while the others take every thread.
fn assert_waiters_finish(run_locked: fn(fn())) {
    static HAS_PARKED: AtomicBool = AtomicBool::new(false);
    fn park_once() {
        if !HAS_PARKED.swap(true, SeqCst) {
            time::sleep(100 * MILLISECOND);
        }
    }
    if can_evict_waiters() {
        assert_eq!(join_all(spawn_many(40, |_| move || run_locked(park_once))).len(), 40);
    }
}

/// An emulator shows the system calls of its host.
fn can_evict_waiters() -> bool {
    let own_call = std::fs::read_to_string("/proc/thread-self/syscall").unwrap_or_default();
    can_switch_in_handler() && own_call.starts_with(&format!("{} ", libc::SYS_read))
}

fn run_in_lazy_lock(body: fn()) {
    static ONCE: std::sync::OnceLock<()> = std::sync::OnceLock::new();
    ONCE.get_or_init(body);
}

fn run_in_std_mutex(body: fn()) {
    static LOCK: Mutex<()> = Mutex::new(());
    let _guard = LOCK.lock();
    body();
}

fn run_in_parking_lot_mutex(body: fn()) {
    static LOCK: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _guard = LOCK.lock();
    body();
}

fn run_in_pthread_mutex(body: fn()) {
    static mut LOCK: libc::pthread_mutex_t = libc::PTHREAD_MUTEX_INITIALIZER;
    // SAFETY: the mutex is initialized, and the task that locks it unlocks it.
    unsafe {
        assert_eq!(libc::pthread_mutex_lock(&raw mut LOCK), 0);
        body();
        assert_eq!(libc::pthread_mutex_unlock(&raw mut LOCK), 0);
    }
}

fn run_in_pthread_rwlock(body: fn()) {
    static mut LOCK: libc::pthread_rwlock_t = libc::PTHREAD_RWLOCK_INITIALIZER;
    // SAFETY: the lock is initialized, and the task that locks it unlocks it.
    unsafe {
        assert_eq!(libc::pthread_rwlock_wrlock(&raw mut LOCK), 0);
        body();
        assert_eq!(libc::pthread_rwlock_unlock(&raw mut LOCK), 0);
    }
}

// glibc tail-calls the slow paths of the next two.

fn run_in_pthread_once(body: fn()) {
    static BODY: std::sync::OnceLock<fn()> = std::sync::OnceLock::new();
    static mut ONCE: libc::pthread_once_t = libc::PTHREAD_ONCE_INIT;
    extern "C" fn run_body() {
        BODY.wait()();
    }
    BODY.get_or_init(|| body);
    // SAFETY: `ONCE` is initialized, and `run_body` does not unwind.
    assert_eq!(unsafe { libc::pthread_once(&raw mut ONCE, run_body) }, 0);
}

fn run_in_semaphore(body: fn()) {
    static INIT: std::sync::Once = std::sync::Once::new();
    // SAFETY: all zeroes are a valid `sem_t`.
    static mut SEMAPHORE: libc::sem_t = unsafe { std::mem::zeroed() };
    // SAFETY: the semaphore is initialized once, before any other use.
    unsafe {
        INIT.call_once(|| assert_eq!(libc::sem_init(&raw mut SEMAPHORE, 0, 1), 0));
        assert_eq!(libc::sem_wait(&raw mut SEMAPHORE), 0);
        body();
        assert_eq!(libc::sem_post(&raw mut SEMAPHORE), 0);
    }
}

/// With a seccomp filter there is no perf timer, so a task often blocks between the monitor's request and the next tick.
#[test]
fn lock_waiters_that_were_due_for_preemption_finish_under_seccomp() {
    run_with_proc_counts(&[2], || {
        let (code, k) = ((libc::BPF_RET | libc::BPF_K) as u16, libc::SECCOMP_RET_ALLOW);
        let mut allow_all = libc::sock_filter { code, jt: 0, jf: 0, k };
        let program = libc::sock_fprog { len: 1, filter: &raw mut allow_all };
        nix::sys::prctl::set_no_new_privs().unwrap();
        // SAFETY: the kernel only reads `program`.
        if unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } != 0 {
            return;
        }
        set_max_threads(3);
        go(|| {
            loop {
                time::sleep(MILLISECOND / 4);
            }
        });
        assert_waiters_finish(|body| {
            let start = std::time::Instant::now();
            while start.elapsed() < 2 * MILLISECOND {}
            run_in_lazy_lock(body);
        });
    });
}

/// `setuid` waits on a futex, with the lock of glibc's thread list, until every thread has handled its signal.
#[test]
fn task_that_waits_inside_setuid_keeps_its_thread() {
    const SIGSETXID: u64 = 33;
    fn change_mask(how: libc::c_int) {
        // SAFETY: the kernel only reads the mask. libc's own call would ignore this signal.
        unsafe { libc::syscall(libc::SYS_rt_sigprocmask, how, &(1_u64 << (SIGSETXID - 1)), 0_usize, 8_usize) };
    }
    run_with_proc_counts(&[1], || {
        if !can_evict_waiters() {
            return;
        }
        set_max_threads(1);
        let (sender, receiver) = runtime::chan::bounded(1);
        let other_task = runtime::spawn(move || receiver.recv().unwrap());
        wait_until("the other task is parked", || metrics().waiting == 1);
        change_mask(libc::SIG_BLOCK);
        // SAFETY: the call takes no pointer.
        let caller = runtime::spawn(|| unsafe { libc::setuid(libc::getuid()) });
        wait_until("the caller is blocked", || metrics().blocked == 1);
        sender.send(()).unwrap();
        let has_thread_been_freed = support::holds_within(300 * MILLISECOND, || other_task.is_finished());
        change_mask(libc::SIG_UNBLOCK);
        assert_eq!((has_thread_been_freed, caller.join().unwrap()), (false, 0));
    });
}

#[test]
fn lock_waiters_finish_at_the_thread_cap() {
    let locks = [
        run_in_lazy_lock,
        run_in_std_mutex,
        run_in_parking_lot_mutex,
        run_in_pthread_mutex,
        run_in_pthread_rwlock,
        run_in_pthread_once,
        run_in_semaphore,
    ];
    for run_locked in locks {
        run_with_proc_counts(&[2], || {
            set_max_threads(4);
            assert_waiters_finish(run_locked);
            assert!(metrics().threads <= 4);
        });
    }
}

#[test]
fn lock_waiters_finish_while_the_os_refuses_threads() {
    run_with_proc_counts(&[2], || {
        runtime::run(|| time::sleep(MILLISECOND));
        run_with_threads_refused(|| {
            // A change of user id has made the threads' files in `/proc` unreadable.
            nix::sys::prctl::set_dumpable(true).unwrap();
            assert_waiters_finish(run_in_lazy_lock);
        });
    });
}

/// Runs `body` while the kernel refuses this process any new thread.
fn run_with_threads_refused(body: impl FnOnce()) {
    const NOBODY: libc::uid_t = 65534;
    // SAFETY: the calls take plain values. The limit does not bind root, so root changes its user id meanwhile.
    unsafe {
        let (is_root, mut limit) = (libc::geteuid() == 0, std::mem::zeroed());
        libc::getrlimit(libc::RLIMIT_NPROC, &mut limit);
        assert!(!is_root || libc::setresuid(NOBODY, NOBODY, 0) == 0);
        assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &libc::rlimit { rlim_cur: 1, ..limit }), 0);
        assert!(std::thread::Builder::new().spawn(|| ()).is_err());
        body();
        assert_eq!(libc::setrlimit(libc::RLIMIT_NPROC, &limit), 0);
        assert!(!is_root || libc::setresuid(0, 0, 0) == 0);
    }
}

#[test]
fn work_waits_while_the_os_refuses_threads() {
    run_with_proc_counts(&[1, 3], || {
        runtime::run(|| time::sleep(MILLISECOND));
        let (barrier, mut blocked_tasks) = (Arc::new(Barrier::new(20)), Vec::new());
        run_with_threads_refused(|| {
            let calls = spawn_many(100, |_| || blocking(|| std::thread::sleep(2 * MILLISECOND)));
            runtime::run(|| time::sleep(MILLISECOND));
            assert_eq!(join_all(calls).len(), 100);
            blocked_tasks = spawn_many(20, |_| {
                let barrier = barrier.clone();
                move || _ = barrier.wait()
            });
            std::thread::sleep(50 * MILLISECOND);
            assert!(!blocked_tasks.iter().any(runtime::JoinHandle::is_finished));
        });
        assert_eq!(join_all(blocked_tasks).len(), 20);
    });
}

#[test]
fn thread_cap_stall_is_reported_once_and_ends_when_raised() {
    let output = Child::new().procs(1).output(|| {
        set_max_threads(3);
        let (reader, mut writer) = std::io::pipe().unwrap();
        for mut reader in (0..3).map(|_| reader.try_clone().unwrap()) {
            go(move || reader.read_exact(&mut [0]).unwrap());
        }
        wait_until("every thread is blocked", || metrics().blocked == 3);
        let writing_task = runtime::spawn(move || writer.write_all(&[0; 3]).unwrap());
        std::thread::sleep(12_000 * MILLISECOND);
        assert!(!writing_task.is_finished());
        set_max_threads(10);
        wait_until("every task has ended", || metrics().tasks == 0);
    });
    assert!(output.status.success(), "{output:?}");
    assert_eq!(output.stderr.matches("set_max_threads").count(), 1, "{}", output.stderr);
}

/// The child exits when its input is closed, as `wait` does.
fn spawn_child_with_parent_death_signal() -> std::process::Child {
    use std::os::unix::process::CommandExt;
    let mut command = std::process::Command::new("cat");
    // SAFETY: the hook makes one system call.
    unsafe { command.pre_exec(|| Ok(_ = libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))) };
    command.stdin(std::process::Stdio::piped()).spawn().unwrap()
}

#[test]
fn worker_outlives_a_child_with_a_parent_death_signal() {
    run_with_proc_counts(&[2], || {
        let barrier = Arc::new(Barrier::new(12));
        let children = join_all(spawn_many(12, |index| {
            let barrier = barrier.clone();
            move || {
                // Each task has a thread of its own from here on, and every third one creates a child.
                barrier.wait();
                (index % 3 == 0).then(spawn_child_with_parent_death_signal)
            }
        }));
        wait_until("the workers without a child have exited", || metrics().threads <= 6);
        std::thread::sleep(200 * MILLISECOND);
        for mut child in children.into_iter().flatten() {
            assert!(child.wait().unwrap().success());
        }
    });
}

/// Starts a child with a parent-death signal in a task that leaks its thread lock. Returns it and the thread's id.
fn spawn_child_on_leaked_thread() -> (std::process::Child, libc::pid_t) {
    let task = runtime::spawn(|| {
        std::mem::forget(runtime::lock_os_thread());
        (spawn_child_with_parent_death_signal(), nix::unistd::gettid().as_raw())
    });
    task.join().unwrap()
}

#[test]
fn thread_with_leaked_lock_exits_after_its_child_is_reaped() {
    run_with_proc_counts(&[1], || {
        set_max_threads(1);
        let (mut child, thread_id) = spawn_child_on_leaked_thread();
        assert_ne!(runtime::run(nix::unistd::gettid).as_raw(), thread_id);
        std::thread::sleep(200 * MILLISECOND);
        assert!(child.wait().unwrap().success());
        wait_until("the thread has exited", || !std::fs::exists(format!("/proc/self/task/{thread_id}")).unwrap());
    });
}

#[test]
fn exit_from_task_does_not_wait_for_children() {
    let output = Child::new().debug("owntls=0").output(|| {
        runtime::run(|| {
            std::mem::forget(spawn_child_with_parent_death_signal());
            std::process::exit(7);
        });
    });
    assert_eq!(output.status.code(), Some(7), "{output}");
}

#[test]
fn pinned_tasks_on_every_thread_still_get_their_timers_and_sockets() {
    run_with_proc_counts(&[1, 2], || {
        set_max_threads(4);
        let (reader, mut writer) = runtime::net::UnixStream::pair().unwrap();
        let (reader, started_count) = (Arc::new(reader), Arc::new(AtomicUsize::new(0)));
        let tasks = spawn_many(4, |_| {
            let (reader, started_count) = (reader.clone(), started_count.clone());
            move || {
                let _lock = runtime::lock_os_thread();
                started_count.fetch_add(1, SeqCst);
                std::io::Read::read_exact(&mut &*reader, &mut [0]).unwrap();
                time::sleep(20 * MILLISECOND);
            }
        });
        wait_until("every thread is locked", || started_count.load(SeqCst) == 4 && metrics().waiting == 4);
        std::io::Write::write_all(&mut writer, &[0; 4]).unwrap();
        assert_eq!(join_all(tasks).len(), 4);
    });
}
