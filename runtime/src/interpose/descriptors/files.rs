//! Hooks for `read` and `write`, which apply to any kind of file. Only those on sockets and pipes park.
//!
//! The kind is a hint, and a wrong one changes no result: a socket call fails with `ENOTSOCK`, `pipes` allows for other
//! files, and the original is always right.

use super::caller::{Caller, run_hook};
use super::flags::{ANY_KIND, IS_OTHER_KIND, IS_PIPE, IS_SOCKET};
use super::{message, pipes, query, sockets};
use crate::driver::fd_table::{self, FdEntry};
use crate::interpose::symbols::original;
use crate::io::CancelScope;
use crate::sched;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::clock::{MILLISECOND, Nanos};
use crate::sys::fd::Direction;
use libc::{c_int, c_void, iovec, off_t};
use nix::errno::Errno;
use std::ptr;

/// Bounds how long calls block threads after a close that no hook saw. At one `fstat`, its cost is negligible.
const KIND_LIFETIME: Nanos = 100 * MILLISECOND;

#[inline]
fn has_valid_kind(entry: &FdEntry, kinds: u64) -> bool {
    entry.load_state().has_any(kinds) && sched::get_coarse_time() <= entry.classified_at.load(Relaxed) + KIND_LIFETIME
}

/// As [`run_hook`]. It declines the calls of threads, and those on regular files, before it sets up a frame.
#[inline(always)]
fn run_file_hook(fd: c_int, body: impl FnOnce(Caller<'_>) -> Option<Result<isize, Errno>>) -> Option<isize> {
    #[inline(never)]
    fn run_out_of_line(body: impl FnOnce(Caller<'_>) -> Option<Result<isize, Errno>>) -> Option<isize> {
        run_hook(body)
    }

    let may_wait = sched::with_current_task(|_| ()).is_some() || CancelScope::with_current(|scope| scope.is_some());
    if !may_wait || fd_table::find_entry(fd).is_some_and(|entry| has_valid_kind(entry, IS_OTHER_KIND)) {
        return None;
    }
    run_out_of_line(body)
}

#[cold]
fn classify(fd: c_int, entry: &FdEntry) -> Option<()> {
    let generation = entry.load_state().generation();
    let kind = query::get_kind(fd)?;
    entry.clear_flags(ANY_KIND & !kind);
    entry.set_flags(generation, kind);
    entry.classified_at.store(sched::get_coarse_time(), Relaxed);
    Some(())
}

/// # Safety
/// `buffers` are valid for a transfer in `direction`.
#[inline]
unsafe fn transfer(
    caller: Caller<'_>,
    fd: c_int,
    buffers: &[iovec],
    direction: Direction,
) -> Option<Result<isize, Errno>> {
    let entry = fd_table::get_or_create_entry(fd)?;
    if !has_valid_kind(entry, ANY_KIND) {
        classify(fd, entry)?;
    }
    let state = entry.load_state();
    if !state.has_any(IS_SOCKET | IS_PIPE) || message::get_total_length(buffers) == 0 {
        return None;
    }
    // `println!` panics if its write fails.
    let is_output = direction == Direction::Write && matches!(fd, libc::STDOUT_FILENO | libc::STDERR_FILENO);
    let caller = if is_output { caller.ignore_cancellation() } else { caller };
    let mut header = message::create_header(buffers);
    // SAFETY: `buffers`, to which `header` refers, are valid for `direction`.
    let result = unsafe {
        match (state.has_any(IS_SOCKET), direction) {
            (true, Direction::Read) => {
                sockets::receive(caller, fd, buffers, 0, |flags| original::recvmsg(fd, &mut header, flags))
            }
            (true, Direction::Write) => sockets::send_whole(caller, fd, buffers, 0, (ptr::null(), 0), |flags| {
                original::sendmsg(fd, &header, flags)
            }),
            (false, Direction::Read) => pipes::read(caller, fd, buffers),
            (false, Direction::Write) => pipes::write(caller, fd, buffers),
        }
    };
    if result == Some(Err(Errno::ENOTSOCK)) {
        entry.clear_flags(ANY_KIND);
        return None;
    }
    result
}

pub(in crate::interpose) unsafe fn read(fd: c_int, start: *mut c_void, length: usize) -> Option<isize> {
    // SAFETY: `read` requires a valid buffer.
    run_file_hook(fd, move |caller| unsafe {
        transfer(caller, fd, &message::create_buffer(start, length), Direction::Read)
    })
}

pub(in crate::interpose) unsafe fn write(fd: c_int, start: *const c_void, length: usize) -> Option<isize> {
    // SAFETY: `write` requires a valid buffer.
    run_file_hook(fd, move |caller| unsafe {
        transfer(caller, fd, &message::create_buffer(start, length), Direction::Write)
    })
}

pub(in crate::interpose) unsafe fn readv(fd: c_int, buffers: *const iovec, count: c_int) -> Option<isize> {
    // SAFETY: `readv` requires `count` valid buffers.
    run_file_hook(fd, move |caller| unsafe {
        transfer(caller, fd, message::borrow_buffers(buffers, count as usize)?, Direction::Read)
    })
}

pub(in crate::interpose) unsafe fn writev(fd: c_int, buffers: *const iovec, count: c_int) -> Option<isize> {
    // SAFETY: `writev` requires `count` valid buffers.
    run_file_hook(fd, move |caller| unsafe {
        transfer(caller, fd, message::borrow_buffers(buffers, count as usize)?, Direction::Write)
    })
}

pub(in crate::interpose) unsafe fn preadv2(
    fd: c_int,
    buffers: *const iovec,
    count: c_int,
    offset: off_t,
    flags: c_int,
) -> Option<isize> {
    // SAFETY: with this offset and no flags, the call is `readv`.
    if (offset, flags) == (-1, 0) { unsafe { readv(fd, buffers, count) } } else { None }
}

pub(in crate::interpose) unsafe fn pwritev2(
    fd: c_int,
    buffers: *const iovec,
    count: c_int,
    offset: off_t,
    flags: c_int,
) -> Option<isize> {
    // SAFETY: with this offset and no flags, the call is `writev`.
    if (offset, flags) == (-1, 0) { unsafe { writev(fd, buffers, count) } } else { None }
}

pub(in crate::interpose) use {preadv2 as preadv64v2, pwritev2 as pwritev64v2};
