//! An entry's record of its epoll registration, in `driver/fd_table`.

use super::*;
use crate::driver::fd_table::{FdEntry, forget_registration, get_or_create_entry};
use crate::driver::netpoll;
use crate::driver::readiness::Source;
use crate::harness::check_with_bounds;
use crate::harness::threads::{prepare, race};
use crate::sys::epoll::{File, MAX_SHARDS, Socket};
use std::os::fd::{AsFd, AsRawFd, RawFd};

/// Runs `model` on an entry that is registered in shard 0. Its word is accessed only with `SeqCst`, so no load is stale.
fn check_entry(model: fn(&'static FdEntry, RawFd)) {
    check_with_bounds(2, 0, move || {
        let fd = leak(Socket::open(leak(File::default()))).as_fd().as_raw_fd();
        let entry = prepare(|| {
            start_runtime(MAX_SHARDS);
            let entry = get_or_create_entry(fd).unwrap();
            entry.register(fd, |_| 0).unwrap();
            entry
        });
        model(entry, fd);
    });
}

/// Each shard counts the entry if it is recorded there, and shard 0 also `foreign_count` other registrations.
#[track_caller]
fn assert_descriptor_counts(entry: &FdEntry, foreign_count: usize) {
    let mut expected = [foreign_count, 0];
    if let Some(shard) = entry.load_state().shard() {
        expected[shard] += 1;
    }
    assert_eq!([0, 1].map(netpoll::get_descriptor_count), expected);
}

/// Runs `operation` while `io::Registration` adds the same number, whose file has been replaced without the entry's
/// knowledge. Returns the result of `operation`, and whether the other registration succeeded.
fn race_with_foreign_registration<R>(entry: &FdEntry, fd: RawFd, operation: impl FnOnce() -> R) -> (R, bool) {
    netpoll::poller().deregister(0, fd).unwrap();
    let (result, is_added) = race(operation, || {
        forget_registration(fd);
        netpoll::register(0, fd, leak(Source::new())).is_ok()
    });
    assert_descriptor_counts(entry, usize::from(is_added));
    (result, is_added)
}

pub(super) fn entry_does_not_rely_on_foreign_registration() {
    check_entry(|entry, fd| {
        let (result, is_added) = race_with_foreign_registration(entry, fd, || entry.register(fd, |_| 0));
        assert!(result.is_err() || !is_added, "two sources rely on one registration");
    });
}

pub(super) fn entry_does_not_delete_foreign_registration() {
    check_entry(|entry, fd| {
        let ((), is_added) = race_with_foreign_registration(entry, fd, || entry.deregister(fd));
        assert!(!is_added || netpoll::poller().is_registered(0, fd), "the other source's registration was deleted");
    });
}

pub(super) fn close_during_move_keeps_descriptor_counts() {
    check_entry(|entry, fd| {
        let (_, previous) = race(|| entry.register(fd, |_| 1), || entry.end_generation());
        assert!(previous.shard().is_some());
        assert_descriptor_counts(entry, 0);
    });
}
