//! C libraries with thread-locals of their own.
#![cfg(not(target_feature = "crt-static"))]

use crate::{ParkedTasks, consume_stack, migrate, owns_tls, run_in_tasks, scale_task_count};
use std::ffi::{CStr, CString, c_int, c_void};
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use support::{Child, run_in_child_process};

type Counter = extern "C" fn() -> c_int;

/// Builds a library whose `next` counts up from 42 in a thread-local that is `size` bytes long.
fn build_counter_library(directory: &Path, size: usize, flag: &str) -> Option<PathBuf> {
    let code = "__thread char local[SIZE] = {[SIZE - 1] = 41}; int next(void) { return ++local[SIZE - 1]; }";
    build_library(directory, code, &[flag, &format!("-DSIZE={size}")])
}

fn build_library(directory: &Path, code: &str, flags: &[&str]) -> Option<PathBuf> {
    support::build_c_library(directory, "test", code, &[&["-Bsymbolic"], flags].concat())
}

/// # Safety
/// `library` is a handle through which a [`build_counter_library`] is found.
unsafe fn find_counter(library: *mut c_void) -> Counter {
    const NAME: &CStr = c"next";
    // SAFETY: `next` in that library has the type `Counter`.
    unsafe { mem::transmute::<*mut c_void, Option<Counter>>(libc::dlsym(library, NAME.as_ptr())) }.expect("a counter")
}

fn count_across_threads(next: Counter) {
    let first = next();
    migrate();
    assert_eq!([first, next()], [42, 43]);
}

#[test]
fn library_loaded_after_task_start_is_initialized_in_each_task() {
    let descriptors = if cfg!(target_arch = "x86_64") { "-mtls-dialect=gnu2" } else { "-mtls-dialect=desc" };
    for model in ["-ftls-model=initial-exec", "-ftls-model=global-dynamic", descriptors] {
        run_in_child_process(|| {
            let directory = tempfile::tempdir().unwrap();
            let Some(library) = build_counter_library(directory.path(), 8, model) else { return };
            let library = CString::new(library.to_str().unwrap()).unwrap();
            let next = Arc::new(OnceLock::new());
            let spawn_tasks = || {
                let next = next.clone();
                ParkedTasks::spawn(scale_task_count(20), move |_, park| {
                    park();
                    count_across_threads(*next.get().unwrap());
                })
            };
            let earlier = spawn_tasks();
            // SAFETY: this is the library above.
            runtime::run(|| next.set(unsafe { find_counter(libc::dlopen(library.as_ptr(), libc::RTLD_NOW)) })).unwrap();
            let later = spawn_tasks();
            earlier.release();
            later.release();
        });
    }
}

#[test]
fn large_thread_local_does_not_reduce_the_stack() {
    let directory = tempfile::tempdir().unwrap();
    let Some(library) = build_counter_library(directory.path(), 300 << 10, "-ftls-model=initial-exec") else { return };
    Child::new().env("LD_PRELOAD", library).run(|| {
        // SAFETY: the library is preloaded.
        let next = unsafe { find_counter(libc::RTLD_DEFAULT) };
        let parked_tasks = ParkedTasks::spawn(20, move |_, park| {
            count_across_threads(next);
            park();
            assert_eq!(next(), 44);
        });
        let small = runtime::Builder::new().stack_size(128 << 10).spawn(|| consume_stack(32 << 10));
        small.unwrap().join().unwrap();
        parked_tasks.release();
        assert!(run_in_tasks(4, |_| crate::get_stack_bounds().len()).iter().all(|&size| size >= 1 << 20));
    });
}

#[test]
fn pthread_create_interposer_leaves_no_state_in_tasks() {
    let directory = tempfile::tempdir().unwrap();
    let Some(library) = build_library(directory.path(), include_str!("interposer.c"), &[]) else { return };
    Child::new().procs(2).env("LD_PRELOAD", library).run(|| {
        // SAFETY: the library is preloaded, and defines the function with this type.
        let has_thread_state: extern "C" fn() -> c_int =
            unsafe { mem::transmute(libc::dlsym(libc::RTLD_DEFAULT, c"has_thread_state".as_ptr())) };
        assert_eq!(std::thread::spawn(move || has_thread_state()).join().unwrap(), 1);
        run_in_tasks(8, move |index| {
            assert_eq!(has_thread_state(), c_int::from(!owns_tls()));
            for size in 1..100 {
                let block = vec![index; size];
                migrate();
                assert_eq!(block, vec![index; size]);
            }
        });
    });
}
