//! The stacks of tasks that are not parked.

use super::quit::{send_quit, set_disposition};
use super::*;
use runtime::{TaskState, dump};
use std::backtrace::Backtrace;
use std::ffi::{CString, c_int};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::{ffi::OsStrExt, net::UnixStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Mutex, mpsc};
use support::Child;

const INFERRED: &str = "(inferred from";

/// Defines functions that call their argument, and have a frame and a symbol of their own in any build.
macro_rules! define_markers {
    ($($name:ident),*) => {$(
        #[inline(never)]
        fn $name(call: impl FnOnce()) {
            call();
            black_box(stringify!($name));
        }
    )*};
}
define_markers!(call_in_outer_frame, call_in_inner_frame, call_in_dead_frame);

/// Calls `body` below the outer and the inner frame, on a stack that holds the remains of deeper calls.
fn spawn_marked(name: &str, body: impl FnOnce() + Send + 'static) {
    spawn_named(name, || {
        call_in_outer_frame(|| {
            call_in_dead_frame(|| call_in_dead_frame(|| drop(black_box(format!("{:?}", [1.5; 3])))));
            call_in_inner_frame(body);
        });
    });
}

fn get_stack<'a>(dump: &'a Dump, name: &str) -> &'a str {
    find_group(dump, name).map_or("", TaskGroup::stack)
}

fn is_marked(stack: &str) -> bool {
    stack.split_once("call_in_inner_frame").is_some_and(|(_, callers)| callers.contains("call_in_outer_frame"))
        && !stack.contains("call_in_dead_frame")
}

/// Returns a dump in which each of `names` is blocked below both markers.
#[track_caller]
fn dump_when_blocked(names: &[&str]) -> Dump {
    poll_until(dump, |dump| {
        let is_blocked = |name: &str| find_group(dump, name).map(TaskGroup::state) == Some(TaskState::Blocked);
        names.iter().all(|name| is_blocked(name) && is_marked(get_stack(dump, name)))
    })
}

/// Returns the names of the tasks.
fn spawn_blocked_tasks() -> [&'static str; 5] {
    static MUTEX: Mutex<()> = Mutex::new(());
    std::mem::forget(MUTEX.lock());
    spawn_marked("sleep", block_forever);
    spawn_marked("mutex", || drop(MUTEX.lock()));
    spawn_marked("read", || io::pipe().map(|(mut reader, _writer)| drop(reader.read(&mut [0]))).unwrap());
    spawn_marked("blocking", || runtime::blocking(block_forever));
    spawn_marked("pinned", || drop((runtime::lock_os_thread(), black_box(block_forever as fn())())));
    ["sleep", "mutex", "read", "blocking", "pinned"]
}

#[test]
fn blocked_tasks_have_stacks() {
    for settings in ["", "owntls=0,asyncpreemptoff=1"] {
        Child::new().debug(settings).run(|| {
            let dump = dump_when_blocked(&spawn_blocked_tasks());
            assert!(get_stack(&dump, "sleep").contains("nanosleep"), "{dump}");
            assert!(get_stack(&dump, "mutex").contains("lock_contended"), "{dump}");
            assert!(!dump.to_string().contains("fiber_main"), "{dump}");
        });
    }
}

#[test]
fn blocked_tasks_have_stacks_without_proc_syscall() {
    support::run_in_child_process(|| {
        // SAFETY: neither call takes a pointer. The first fails unless the user is root.
        unsafe { (libc::seteuid(65534), libc::prctl(libc::PR_SET_DUMPABLE, 0_usize)) };
        assert!(std::fs::read("/proc/thread-self/syscall").is_err());
        let names = spawn_blocked_tasks();
        let dump = dump_when_blocked(&names);
        assert!(names.iter().all(|name| get_stack(&dump, name).contains(INFERRED)), "{dump}");
        // SAFETY: neither call takes a pointer.
        assert_eq!(unsafe { libc::seteuid(libc::getuid()) }, 0);
    });
}

#[test]
fn running_and_preempted_tasks_have_stacks() {
    static STARTED_COUNT: AtomicUsize = AtomicUsize::new(0);
    for settings in ["", "owntls=0"] {
        Child::new().procs(1).debug(settings).run(|| {
            let names = ["first", "second", "pinned"];
            for name in names {
                spawn_marked(name, move || {
                    let _lock = (name == "pinned").then(runtime::lock_os_thread);
                    STARTED_COUNT.fetch_add(1, SeqCst);
                    spin_forever();
                });
            }
            support::wait_until("all compute", || STARTED_COUNT.load(SeqCst) == names.len());
            // Tasks that keep their threads take turns during a dump, so a slow one may find each of them running.
            let dump = poll_until(dump, |dump| {
                names.iter().all(|name| is_marked(get_stack(dump, name)))
                    && dump.to_string().contains("[runnable: preempted")
            });
            let text = dump.to_string();
            assert!(
                names.iter().all(|name| get_stack(&dump, name).contains("spin_forever") || !cfg!(debug_assertions)),
                "{text}"
            );
            assert!(!text.contains("preempt::"), "{text}");
        });
    }
}

#[test]
fn caller_has_stack_with_source_lines() {
    support::run_in_child_process(|| {
        let dump_in_marker = || {
            let mut result = None;
            call_in_inner_frame(|| result = Some(dump()));
            result.unwrap()
        };
        let expected = if cfg!(debug_assertions) { file!().rsplit('/').next().unwrap() } else { "" };
        runtime::run(move || {
            let has_frame = |line: &str| line.contains("call_in_inner_frame") && line.contains(expected);
            poll_until(dump_in_marker, |dump| get_stack(dump, "main").lines().any(has_frame));
        });
    });
}

#[test]
fn sigquit_shows_blocked_and_running_stacks() {
    let output = Child::new().output(|| {
        set_disposition(libc::SIG_DFL);
        spawn_marked("sleep", block_forever);
        spawn_marked("cpu-bound", spin_forever);
        poll_until(dump, |dump| ["sleep", "cpu-bound"].iter().all(|name| is_marked(get_stack(dump, name))));
        send_quit();
        block_forever();
    });
    assert_eq!(output.stderr.split("\n\n").filter(|group| is_marked(group)).count(), 2, "{output}");
}

#[test]
fn c_library_frames_are_named() {
    const CODE: &str = "#include <alloca.h>
        #include <unistd.h>
        __attribute__((noinline)) static void wait_in_c(int size) { *(volatile char *)alloca(size) = 0; for (;;) pause(); }
        void call_c(void) { wait_in_c(getpid() % 64 + 4000); __asm__ volatile(\"\"); }
        #ifdef CONSTRUCTOR
        __attribute__((constructor)) static void initialize(void) { call_c(); }
        #endif";
    let output = Child::new().output(|| {
        set_disposition(libc::SIG_DFL);
        // The libraries are loaded after the first use of the symbolizer.
        spawn_marked("sleep", block_forever);
        dump_when_blocked(&["sleep"]);
        let directory = tempfile::tempdir().unwrap();
        for (name, flags) in [("optimized", &["-O2"][..]), ("constructor", &["-O0", "-DCONSTRUCTOR"])] {
            let Some(path) = support::build_c_library(directory.path(), name, CODE, flags) else { return };
            let path = CString::new(path.as_os_str().as_bytes()).unwrap();
            // SAFETY: the library has this function.
            spawn_marked(name, move || unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_NOW);
                std::mem::transmute::<*mut libc::c_void, extern "C" fn()>(libc::dlsym(library, c"call_c".as_ptr()))();
            });
            let dump = poll_until(dump, |dump| get_stack(dump, name).contains("pause in libc"));
            let stack = get_stack(&dump, name);
            let functions = Vec::from_iter(
                stack
                    .lines()
                    .skip_while(|line| line.contains(" in libc.so"))
                    .take(2)
                    .map(|line| line.split(['.', ' ']).next().unwrap()),
            );
            assert_eq!(functions, ["wait_in_c", "call_c"], "{dump}");
            assert!(is_marked(stack) && stack.contains(&format!("call_c in lib{name}.so")), "{dump}");
        }
        // `exit` would wait for the constructor.
        send_quit();
        block_forever();
    });
    assert!(
        output.status.success()
            || output.stderr.contains("SIGQUIT") && output.stderr.contains("call_c in libconstructor"),
        "{output}"
    );
}

#[test]
fn task_in_signal_handler_has_stack() {
    extern "C" fn handle(_signal: c_int) {
        block_forever();
        black_box(());
    }
    support::run_in_child_process(|| {
        // SAFETY: the handler only sleeps.
        spawn_marked("handler", || unsafe {
            let _lock = runtime::lock_os_thread();
            libc::signal(libc::SIGUSR1, handle as *const () as usize);
            libc::raise(libc::SIGUSR1);
        });
        let dump = dump_when_blocked(&["handler"]);
        assert!(get_stack(&dump, "handler").contains("handle"), "{dump}");
    });
}

#[test]
fn many_blocked_tasks_form_one_group() {
    support::run_in_child_process(|| {
        (0..100).for_each(|_| spawn_marked("sleep", || runtime::blocking(block_forever)));
        poll_until(
            dump,
            |dump| matches!(dump.groups(), [group] if group.tasks().len() == 100 && is_marked(group.stack())),
        );
    });
}

#[test]
fn dump_says_why_stack_is_missing() {
    for (settings, expected) in [("", "signal blocked"), ("asyncpreemptoff=1", "no preemption signal")] {
        Child::new().debug(settings).run(|| {
            spawn_named("masked", || {
                nix::sys::signal::SigSet::all().thread_block().unwrap();
                spin_forever();
            });
            let get_error = |dump: &Dump| find_group(dump, "masked")?.stack_error();
            let dump = poll_until(dump, |dump| get_error(dump).is_some_and(|error| error.contains(expected)));
            assert!(dump.to_string().contains("\n    (no stack: the task computes"), "{dump}");
        });
    }
}

/// Repeats each of `calls` on a task, until it has run during several dumps. A panic in one ends the process.
fn repeat_during_dumps(calls: Vec<Box<dyn FnMut() + Send>>) {
    static IS_DONE: AtomicBool = AtomicBool::new(false);
    let ((sender, receiver), task_count) = (mpsc::channel(), calls.len());
    for mut call in calls {
        let sender = sender.clone();
        let repeat = move || {
            while !IS_DONE.load(SeqCst) {
                call();
            }
            sender.send(()).unwrap();
        };
        Builder::new().stack_size(256 << 10).go(|| call_in_outer_frame(|| call_in_inner_frame(repeat))).unwrap();
    }
    let count_marked = |dump: &Dump| -> usize {
        dump.groups().iter().filter(|group| is_marked(group.stack())).map(|group| group.tasks().len()).sum()
    };
    for _ in 0..5 {
        poll_until(dump, |dump| count_marked(dump) == task_count);
    }
    IS_DONE.store(true, SeqCst);
    assert_eq!(receiver.iter().take(task_count).count(), task_count);
}

#[test]
fn dump_interrupts_no_system_call() {
    support::run_in_child_process(|| {
        let (mut idle, peer) = UnixStream::pair().unwrap();
        idle.set_read_timeout(Some(MILLISECOND)).unwrap();
        let (mut reader, mut writer) = io::pipe().unwrap();
        std::thread::spawn(move || {
            while reader.read(&mut [0; 1 << 15]).unwrap() != 0 {
                std::thread::sleep(MILLISECOND);
            }
        });
        let (delay, data) = (libc::timespec { tv_sec: 0, tv_nsec: 300_000 }, vec![0; 1 << 18]);
        // SAFETY: the call takes no pointer.
        let epoll = unsafe { libc::epoll_create1(0) };
        repeat_during_dumps(vec![
            // SAFETY: `delay` is valid, and the remainder is optional.
            Box::new(move || assert_eq!(unsafe { libc::nanosleep(&delay, std::ptr::null_mut()) }, 0)),
            // SAFETY: there are no descriptors.
            Box::new(|| assert_eq!(unsafe { libc::poll(std::ptr::null_mut(), 0, 1) }, 0)),
            // SAFETY: the buffer holds one event.
            Box::new(move || assert_eq!(unsafe { libc::epoll_wait(epoll, &mut std::mem::zeroed(), 1, 1) }, 0)),
            Box::new(move || assert_eq!(idle.read(&mut [0]).unwrap_err().kind(), io::ErrorKind::WouldBlock)),
            Box::new(move || assert_eq!(writer.write(&data).unwrap(), data.len())),
            // This one is often signalled just before it sleeps.
            Box::new(move || {
                let start = Instant::now();
                while start.elapsed() < MILLISECOND {}
                let delay = libc::timespec { tv_nsec: 1000, ..delay };
                // SAFETY: `delay` is valid, and the remainder is optional.
                assert_eq!(unsafe { libc::nanosleep(&delay, std::ptr::null_mut()) }, 0);
            }),
        ]);
        drop(peer);
    });
}

#[test]
fn dump_samples_tasks_in_allocator_unwinder_and_loader() {
    #[inline(never)]
    fn spin_at_end_of_stack() {
        let mut buffer = std::mem::MaybeUninit::<[u8; 250 << 10]>::uninit();
        black_box(&mut buffer);
        (0..10_000).for_each(|index| _ = black_box(index));
    }
    Child::new().procs(2).env("MALLOC_ARENA_MAX", "1").run(|| {
        repeat_during_dumps(vec![
            Box::new(|| drop(black_box(Vec::<u8>::with_capacity(5000)))),
            Box::new(|| drop(Backtrace::force_capture())),
            Box::new(|| drop(std::panic::catch_unwind(|| std::panic::resume_unwind(Box::new(()))))),
            // SAFETY: the library is a part of libc, and no symbol of it is used.
            Box::new(|| _ = unsafe { libc::dlclose(libc::dlopen(c"libresolv.so.2".as_ptr(), libc::RTLD_NOW)) }),
            Box::new(spin_at_end_of_stack),
        ]);
    });
}
