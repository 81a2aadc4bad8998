//! Calls from shared C libraries, and the dynamic loader.

#![cfg(not(target_feature = "crt-static"))]

use crate::{count_parked_calls, create_child, run_in_child, sleep_briefly, wait_until_parked};
use libc::{c_int, c_void};
use std::ffi::{CStr, CString};
use std::hint::black_box;
use std::mem;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::atomic::{AtomicPtr, Ordering::SeqCst};

const LIBRARY_CODE: &str = include_str!("library.c");

pub fn open_library(path: &Path) -> *mut c_void {
    let path = CString::new(path.as_os_str().as_bytes()).unwrap();
    let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_NOW) };
    assert!(!library.is_null(), "cannot load {path:?}");
    library
}

fn find_function<T>(library: *mut c_void, name: &CStr) -> extern "C" fn() -> T {
    unsafe { mem::transmute::<*mut c_void, Option<extern "C" fn() -> T>>(libc::dlsym(library, name.as_ptr())) }.unwrap()
}

/// Runs `body` in a child process, with the path of the test library.
fn run_with_library(body: impl FnOnce(&Path)) {
    run_in_child(|| {
        let directory = tempfile::tempdir().unwrap();
        if let Some(path) = support::build_c_library(directory.path(), "waiting", LIBRARY_CODE, &[]) {
            body(&path);
        }
    });
}

#[test]
fn sleep_and_futex_wait_of_a_c_library_park() {
    run_with_library(|path| {
        const TASK_COUNT: usize = 2000;
        let library = open_library(path);
        let wait_for_word = find_function::<()>(library, c"wait_for_word");
        let tasks: Vec<_> = (0..TASK_COUNT).map(|_| runtime::spawn(move || wait_for_word())).collect();
        support::wait_until("each task has parked twice", || crate::get_parked_call_count() == 2 * TASK_COUNT as u64);
        wait_until_parked(TASK_COUNT);
        assert!(support::thread_count() < 40, "{} threads", support::thread_count());
        find_function::<()>(library, c"set_word")();
        tasks.into_iter().for_each(|task| task.join().unwrap());
    });
}

#[test]
fn constructor_and_destructor_do_not_park() {
    run_with_library(|path| {
        let library = AtomicPtr::default();
        assert_eq!(count_parked_calls(|| library.store(open_library(path), SeqCst)), 0);
        let close_and_sleep = || {
            assert_eq!(unsafe { libc::dlclose(library.load(SeqCst)) }, 0);
            sleep_briefly();
        };
        assert_eq!(count_parked_calls(close_and_sleep), 1);
    });
}

#[test]
fn dlopen_searches_the_runpath_of_its_caller() {
    run_with_library(|path| {
        let code = "#include <dlfcn.h>\nint load(void) { return dlopen(\"libwaiting.so\", RTLD_NOW) != 0; }";
        let loader = support::build_c_library(path.parent().unwrap(), "loader", code, &["-Wl,-rpath,$ORIGIN"]).unwrap();
        assert_eq!(find_function::<c_int>(open_library(&loader), c"load")(), 1);
    });
}

#[test]
fn thread_in_a_hooked_call_can_be_cancelled() {
    run_with_library(|path| assert_eq!(find_function::<c_int>(open_library(path), c"cancel_sleeping_thread")(), 1));
}

#[test]
fn preloaded_malloc_starts_and_does_not_park() {
    let directory = tempfile::tempdir().unwrap();
    let Some(path) = support::build_c_library(directory.path(), "malloc", LIBRARY_CODE, &["-DREPLACE_MALLOC"]) else {
        return;
    };
    create_child(2).env("LD_PRELOAD", path).run(|| {
        assert_eq!(count_parked_calls(|| _ = black_box(unsafe { libc::malloc(12_345) })), 0);
        assert_eq!(count_parked_calls(|| sleep_briefly()), 1);
    });
}

#[test]
fn vfork_child_does_not_park() {
    run_with_library(|path| {
        let sleep_in_vfork_child = find_function::<c_int>(open_library(path), c"sleep_in_vfork_child");
        assert_eq!(count_parked_calls(|| assert_eq!(sleep_in_vfork_child(), 0)), 0);
    });
}
