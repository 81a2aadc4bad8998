//! To std and to glibc, a fiber is a thread.

use std::cell::UnsafeCell;
use std::ffi::c_void;
use std::hint::black_box;
use std::os::unix::process::CommandExt;
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::{mem, panic, process};

use nix::errno::Errno;

use super::*;

thread_local!(static VALUE: Cell<u32> = const { Cell::new(7) });

pub(super) fn with_os_thread_tls<R>(f: impl FnOnce() -> R) -> R {
    let fiber = get_current_fiber();
    // SAFETY: a coroutine's resumer adopted this thread, and no test switches in `f`.
    unsafe { with_thread_tls(fiber.context(), &*fiber.data.resumer.get(), f) }
}

fn retire(coroutine: &Coroutine) {
    // SAFETY: the tests run nothing on a retired coroutine.
    coroutine.run(|| unsafe { run_tls_destructors() });
}

#[test]
fn thread_locals_move_with_their_fiber() {
    run_in_child(PREFERRED, || {
        VALUE.set(1000);
        let scheduler = thread::current().id();
        let coroutines = [1, 2, 3].map(|number| {
            Coroutine::start(move || {
                let id = thread::current().id();
                assert_ne!(id, scheduler);
                assert_eq!(VALUE.replace(number), 7);
                Errno::set_raw(number as i32);
                suspend();
                assert_eq!((Errno::last_raw(), VALUE.get(), thread::current().id()), (number as i32, number, id));
            })
        });
        run_on_another_thread(|| coroutines.iter().for_each(Coroutine::finish));
        assert_eq!(VALUE.get(), 1000);
        coroutines[1].run(|| assert_eq!(VALUE.get(), 2, "they outlive the entry"));
    });
}

#[test]
fn fallback_shares_thread_locals_and_is_listed() {
    run_in_child(FALLBACK, || {
        let fallbacks = crate::fallback::describe_all();
        assert_eq!(fallbacks[0], "started tasks keep their threads (owntls=0)");
        assert!(fallbacks[1].starts_with("stack guards use mprotect (guardregions=0; "), "{fallbacks:?}");
        retire(&Coroutine::start(|| with_os_thread_tls(|| VALUE.set(8))));
        assert_eq!(VALUE.get(), 8);
    });
}

#[test]
fn with_thread_tls_uses_the_os_threads_thread_locals() {
    run_in_child(PREFERRED, || {
        VALUE.set(1);
        Coroutine::start(|| {
            assert_eq!(with_os_thread_tls(|| VALUE.replace(2)), 1);
            assert!(panic::catch_unwind(|| with_os_thread_tls(|| panic::resume_unwind(Box::new(())))).is_err());
            assert_eq!((VALUE.get(), thread::panicking()), (7, false));
        });
        assert_eq!((VALUE.get(), thread::panicking()), (2, false));
    });
}

#[test]
fn locale_tables_are_set_up() {
    run_in_child(PREFERRED, || {
        // SAFETY: both take any `unsigned char`.
        Coroutine::start(|| unsafe {
            assert_eq!(libc::toupper(black_box(b'a'.into())), i32::from(b'A'));
            assert_ne!(libc::isalpha(black_box(b'a'.into())), 0);
        });
    });
}

#[test]
fn mutexes_distinguish_fibers() {
    // SAFETY: the mutex is initialized, never moves, and is unlocked by its owner.
    run_in_child(PREFERRED, || unsafe {
        for robustness in [libc::PTHREAD_MUTEX_STALLED, libc::PTHREAD_MUTEX_ROBUST] {
            let (mutex, mut attributes) = (Box::leak(Box::new(UnsafeCell::new(mem::zeroed()))).get(), mem::zeroed());
            libc::pthread_mutexattr_init(&mut attributes);
            libc::pthread_mutexattr_settype(&mut attributes, libc::PTHREAD_MUTEX_RECURSIVE);
            libc::pthread_mutexattr_setrobust(&mut attributes, robustness);
            assert_eq!(libc::pthread_mutex_init(mutex, &attributes), 0);
            let owner = Coroutine::start(move || {
                assert_eq!(libc::pthread_mutex_lock(mutex), 0);
                suspend();
                assert_eq!(libc::pthread_mutex_trylock(mutex), 0);
                assert_eq!([libc::pthread_mutex_unlock(mutex), libc::pthread_mutex_unlock(mutex)], [0, 0]);
            });
            Coroutine::start(move || assert_eq!(libc::pthread_mutex_trylock(mutex), libc::EBUSY));
            assert_eq!(libc::pthread_mutex_trylock(mutex), libc::EBUSY);
            run_on_another_thread(|| owner.finish());
        }
    });
}

#[test]
fn sched_getcpu_returns_the_os_threads_cpu() {
    // SAFETY: the sets are plain data of the size passed.
    run_in_child(PREFERRED, || unsafe {
        let mut allowed: libc::cpu_set_t = mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&allowed), &mut allowed);
        for cpu in (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &allowed)).take(4) {
            let mut only = mem::zeroed();
            libc::CPU_SET(cpu, &mut only);
            assert_eq!(libc::sched_setaffinity(0, size_of_val(&only), &only), 0);
            Coroutine::start(move || assert_eq!(libc::sched_getcpu(), cpu as i32));
        }
    });
}

#[test]
fn mallocs_cache_stays_with_the_thread() {
    /// The cache returns the block that was freed last.
    fn get_cached_block() -> usize {
        let block = black_box(Box::new([1_u8; 700]));
        block.as_ptr() as usize
    }

    run_in_child(PREFERRED, || {
        let coroutine = Coroutine::idle(STACK_SIZE);
        let check = || {
            let block = get_cached_block();
            coroutine.run(move || assert_eq!([get_cached_block(), with_os_thread_tls(get_cached_block)], [block; 2]));
            block
        };
        assert_ne!(check(), run_on_another_thread(check));
    });
}

#[test]
fn setuid_reaches_threads_that_are_on_fibers() {
    static ON_FIBER: AtomicBool = AtomicBool::new(false);

    fn set_own_uid() {
        // SAFETY: neither call has preconditions.
        assert_eq!(unsafe { libc::setuid(libc::getuid()) }, 0);
    }

    run_in_child(PREFERRED, || {
        let worker = thread::spawn(|| {
            let _setup = ThreadSetup::new().unwrap();
            Coroutine::start(|| {
                VALUE.set(1);
                ON_FIBER.store(true, Relaxed);
                support::wait_until("setuid has returned", || !ON_FIBER.load(Relaxed));
                assert_eq!(VALUE.get(), 1);
            });
        });
        support::wait_until("the worker is on its fiber", || ON_FIBER.load(Relaxed));
        set_own_uid();
        Coroutine::start(set_own_uid);
        ON_FIBER.store(false, Relaxed);
        worker.join().unwrap();
    });
}

#[test]
fn fork_and_exec_work_on_a_fiber() {
    run_in_child(PREFERRED, || {
        Coroutine::start(|| {
            let mut command = process::Command::new("sh");
            // SAFETY: the hook does nothing. Having one makes std call `fork`.
            unsafe { command.args(["-c", "exit 3"]).pre_exec(|| Ok(())) };
            assert_eq!(command.status().unwrap().code(), Some(3));
        });
    });
}

#[cfg(target_env = "gnu")]
#[test]
fn stack_bounds_are_those_of_the_stack_in_use() {
    fn get_current_stack_size() -> usize {
        let (mut start, mut size) = (ptr::null_mut(), 0);
        // SAFETY: the attributes are initialized by the first call.
        unsafe {
            let mut attributes = mem::zeroed();
            assert_eq!(glibc::bounds::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            libc::pthread_attr_destroy(&mut attributes);
        }
        assert!((start as usize..start as usize + size).contains(&(&raw const size as usize)));
        size
    }

    run_in_both_modes(|| {
        get_current_stack_size();
        Coroutine::start(|| assert_eq!(get_current_stack_size() / STACK_SIZE, 1));
    });
}

#[cfg(not(target_feature = "crt-static"))]
#[test]
fn library_loaded_later_is_initialized_in_every_fiber() {
    use std::ffi::CString;
    use std::fs;
    use std::os::unix::ffi::OsStrExt;

    run_in_child(PREFERRED, || {
        let directory = tempfile::tempdir().unwrap();
        let source = directory.path().join("counter.c");
        fs::write(&source, "static __thread int count = 41; int next(void) { return ++count; }").unwrap();
        let compiler = get_target_setting("LINKER").unwrap_or("cc".into());
        let descriptors = if cfg!(target_arch = "x86_64") { "-mtls-dialect=gnu2" } else { "-mtls-dialect=desc" };

        let earlier = Coroutine::start(|| ());
        for model in ["-ftls-model=initial-exec", "-ftls-model=global-dynamic", descriptors] {
            let library = directory.path().join(format!("{model}.so"));
            let mut compile = process::Command::new(&compiler);
            assert!(
                compile.args(["-shared", "-fPIC", model, "-o"]).args([&library, &source]).status().unwrap().success()
            );
            let library = CString::new(library.as_os_str().as_bytes()).unwrap();
            // SAFETY: this is the library above, and the function's type.
            let next: extern "C" fn() -> i32 = unsafe {
                let library = libc::dlopen(library.as_ptr(), libc::RTLD_NOW);
                assert!(!library.is_null());
                mem::transmute(libc::dlsym(library, c"next".as_ptr()))
            };
            for coroutine in [&earlier, &Coroutine::idle(STACK_SIZE)] {
                coroutine.run(move || assert_eq!([next(), next()], [42, 43], "{model}"));
            }
        }
    });
}

/// A key whose values are kept outside the control block.
fn create_second_level_key(destructor: unsafe extern "C" fn(*mut c_void)) -> libc::pthread_key_t {
    let mut key = 0;
    while key < 40 {
        // SAFETY: `key` is writable.
        assert_eq!(unsafe { libc::pthread_key_create(&mut key, Some(destructor)) }, 0);
    }
    key
}

#[test]
fn destructors_run_once_and_may_park() {
    struct ParksWhenDropped(#[expect(dead_code)] Rc<()>);

    impl Drop for ParksWhenDropped {
        fn drop(&mut self) {
            suspend();
        }
    }

    thread_local!(static PARKS: Cell<Option<ParksWhenDropped>> = const { Cell::new(None) });

    run_in_child(PREFERRED, || {
        let shared = Rc::new(());
        let value = ParksWhenDropped(shared.clone());
        let coroutine = Coroutine::start(|| PARKS.set(Some(value)));
        retire(&coroutine);
        assert_eq!((coroutine.is_idle(), Rc::strong_count(&shared)), (false, 2));
        run_on_another_thread(|| coroutine.finish());
        drop(coroutine);
        assert_eq!(Rc::strong_count(&shared), 1);
    });
}

#[test]
fn key_destructors_get_four_rounds() {
    static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);

    /// The value is the key itself.
    unsafe extern "C" fn set_again(key: *mut c_void) {
        CALL_COUNT.fetch_add(1, Relaxed);
        // SAFETY: the key exists.
        unsafe { libc::pthread_setspecific(key as libc::pthread_key_t, key) };
    }

    run_in_child(PREFERRED, || {
        let key = create_second_level_key(set_again);
        // SAFETY: the key exists.
        retire(&Coroutine::start(move || assert_eq!(unsafe { libc::pthread_setspecific(key, key as _) }, 0)));
        assert_eq!(CALL_COUNT.load(Relaxed), 4);
    });
}

#[cfg(target_env = "gnu")]
#[test]
fn retired_fibers_leak_no_memory() {
    const FIBER_COUNT: usize = 2000;
    thread_local!(static BUFFER: Vec<u8> = vec![0; 100]);

    // SAFETY: the key's values come from `malloc`, and the buffer is as long as stated.
    run_in_child(PREFERRED, || unsafe {
        let key = create_second_level_key(libc::free);
        let usage_after = |fibers: usize| {
            for _ in 0..fibers {
                retire(&Coroutine::start(move || {
                    black_box((thread::current(), BUFFER.with(Vec::len)));
                    libc::pthread_setspecific(key, libc::malloc(100));
                    libc::getrandom([0_u8; 8].as_mut_ptr().cast(), 8, 0);
                    assert!(libc::dlsym(libc::RTLD_DEFAULT, c"no such symbol".as_ptr()).is_null());
                }));
            }
            (libc::mallinfo2().uordblks, support::memory_bytes())
        };
        let (before, after) = (usage_after(100), usage_after(FIBER_COUNT));
        assert!(after.0 < before.0 + FIBER_COUNT * 8, "the heap grew: {before:?} to {after:?}");
        assert!(
            is_memory_emulated() || after.1 < before.1 + FIBER_COUNT * 100,
            "the process grew: {before:?} to {after:?}"
        );
    });
}
