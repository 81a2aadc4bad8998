//! Fortified calls from a shared C library, and a resolver that is slow.

#![cfg(not(target_feature = "crt-static"))]

use super::*;
use crate::libraries::open_library;
use crate::{create_child, run_in_child, run_in_task};
use std::net::ToSocketAddrs;
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicI32, Ordering::SeqCst};

const LIBRARY_CODE: &str = include_str!("library.c");
const KIND_COUNT: usize = 5;

fn load_wait_for_input() -> Option<extern "C" fn(i32, RawFd, usize) -> i64> {
    let directory = tempfile::tempdir().unwrap();
    let path = support::build_c_library(directory.path(), "fortified", LIBRARY_CODE, &["-O2", "-D_FORTIFY_SOURCE=2"])?;
    let image = std::fs::read(&path).unwrap();
    for name in ["__read_chk", "__recv_chk", "__recvfrom_chk", "__poll_chk", "__ppoll_chk"] {
        assert!(image.windows(name.len()).any(|bytes| bytes == name.as_bytes()), "the library does not call {name}");
    }
    unsafe { mem::transmute(libc::dlsym(open_library(&path), c"wait_for_input".as_ptr())) }
}

#[test]
fn fortified_calls_park() {
    run_in_child(|| {
        let Some(wait_for_input) = load_wait_for_input() else { return };
        let (reader, mut writer) = connect_pair();
        let wait = |index: usize| wait_for_input((index % KIND_COUNT) as i32, reader.as_raw_fd(), 1);
        assert_eq!(park_and_release(2000, wait, || writer.write_all(&[1; 2000]).unwrap()), [1; 2000]);
    });
}

#[test]
fn fortified_call_with_a_short_buffer_aborts() {
    let Some(wait_for_input) = load_wait_for_input() else { return };
    for kind in 0..KIND_COUNT as i32 {
        let output = create_child(1).output(|| _ = run_in_task(|| wait_for_input(kind, 0, 2)));
        assert_eq!(output.status.signal(), Some(libc::SIGABRT), "{output}");
    }
}

#[test]
fn lookups_beyond_the_limit_park() {
    const MAX_LOOKUP_COUNT: usize = 500;
    const TASK_COUNT: usize = 3000;
    let directory = tempfile::tempdir().unwrap();
    let Some(path) = support::build_c_library(directory.path(), "resolver", LIBRARY_CODE, &["-DREPLACE_RESOLVER"])
    else {
        return;
    };
    create_child(2).env("LD_PRELOAD", path).run(|| {
        let lookup_count = unsafe { &*libc::dlsym(libc::RTLD_DEFAULT, c"lookup_count".as_ptr()).cast::<AtomicI32>() };
        let (reader, writer) = io::pipe().unwrap();
        let fd = reader.as_raw_fd();
        let resolve = move || (format!("fd{fd}"), 80).to_socket_addrs().map(drop).map_err(get_errno);
        let tasks = Vec::from_iter((0..TASK_COUNT).map(|_| runtime::spawn(resolve)));
        wait_until_parked(TASK_COUNT - MAX_LOOKUP_COUNT);
        support::wait_until("the lookups have started", || lookup_count.load(SeqCst) as usize == MAX_LOOKUP_COUNT);
        assert!(support::thread_count() < MAX_LOOKUP_COUNT + MAX_THREAD_COUNT, "{} threads", support::thread_count());
        drop(writer);
        tasks.into_iter().for_each(|task| assert_eq!(task.join().unwrap(), Err(Errno::EDOM)));
    });
}
