//! Reads and writes on pipes, which have no `MSG_DONTWAIT`.
//!
//! `RWF_NOWAIT` takes its place for anonymous pipes, since Linux 6.4. Otherwise a call polls and then makes the real call,
//! which blocks the thread if another reader or writer came in between. On a regular file `RWF_NOWAIT` could give a short
//! read, so a read uses it only once `poll` has shown that the descriptor can be unready.

use super::call::Call;
use super::caller::Caller;
use super::flags::{ANY_KIND, HAS_WAITED, IS_PIPE};
use super::message::{self, check_length};
use super::query;
use crate::interpose::symbols::original;
use crate::sys::fd::{Direction, PIPE_BUF};
use crate::sys::syscall;
use libc::{c_int, c_long, iovec};
use nix::errno::Errno;
use std::os::fd::AsRawFd;

/// Makes `preadv2` or `pwritev2` at the current position. `None` if the file or the kernel does not support `RWF_NOWAIT`.
///
/// # Safety
/// `buffers` are valid for system call `number`.
unsafe fn transfer_without_waiting(number: c_long, fd: c_int, buffers: &[iovec]) -> Option<Result<usize, Errno>> {
    let arguments =
        [fd as usize, buffers.as_ptr().expose_provenance(), buffers.len(), usize::MAX, 0, libc::RWF_NOWAIT as usize];
    // SAFETY: `buffers` are valid for the call.
    match unsafe { syscall::call(number, arguments) } {
        Err(Errno::EOPNOTSUPP | Errno::ENOSYS | Errno::EPERM) => None,
        result => Some(result),
    }
}

/// Whether a call in `direction` returns at once, whatever `poll` reports: `fd` is non-blocking, or is the other end.
fn never_blocks(fd: c_int, direction: Direction) -> bool {
    let other_end = if direction == Direction::Read { libc::O_WRONLY } else { libc::O_RDONLY };
    query::get_status_flags(fd).is_ok_and(|flags| flags & libc::O_NONBLOCK != 0 || flags & libc::O_ACCMODE == other_end)
}

/// Whether `fd` is an empty FIFO with no writer. If it has never had one, `poll` reports no hang-up, yet a read returns 0.
fn is_at_end(fd: c_int) -> bool {
    // SAFETY: the call takes no pointer. It consumes nothing from `fd`.
    std::io::pipe()
        .is_ok_and(|(_reader, writer)| unsafe { libc::tee(fd, writer.as_raw_fd(), 1, libc::SPLICE_F_NONBLOCK) } == 0)
}

/// # Safety
/// `buffers` are valid for writing.
pub(super) unsafe fn read(caller: Caller<'_>, fd: c_int, buffers: &[iovec]) -> Option<Result<isize, Errno>> {
    if query::check_ready(fd, Direction::Read).is_ok() {
        return None;
    }
    let mut call = Call::begin(caller, fd, Direction::Read)?;
    let entry = call.entry;
    let result = call.retry(|| {
        // SAFETY: `buffers` are valid for writing.
        unsafe { transfer_without_waiting(libc::SYS_preadv2, fd, buffers) }.unwrap_or_else(|| {
            let may_lack_writer = !entry.load_state().has_any(HAS_WAITED);
            if !(never_blocks(fd, Direction::Read) || may_lack_writer && is_at_end(fd)) {
                query::check_ready(fd, Direction::Read)?;
            }
            // SAFETY: `buffers` are valid for writing.
            check_length(unsafe { original::readv(fd, buffers.as_ptr(), buffers.len() as c_int) })
        })
    });
    Some(result.map(usize::cast_signed))
}

/// # Safety
/// `buffers` are valid for reading.
pub(super) unsafe fn write(caller: Caller<'_>, fd: c_int, buffers: &[iovec]) -> Option<Result<isize, Errno>> {
    let mut call = Call::begin(caller, fd, Direction::Write)?;
    let (entry, total_length) = (call.entry, message::get_total_length(buffers));
    let write_part = |part: &[iovec]| {
        // SAFETY: `part` is within `buffers`.
        let result = unsafe { transfer_without_waiting(libc::SYS_pwritev2, fd, part) };
        // SAFETY: the callers below pass a part of `buffers`.
        let write = |part: &[iovec]| check_length(unsafe { original::writev(fd, part.as_ptr(), part.len() as c_int) });
        match result {
            Some(result) if result != Err(Errno::EAGAIN) => result,
            _ if query::get_kind(fd) != Some(IS_PIPE) => {
                entry.clear_flags(ANY_KIND);
                write(part)
            }
            Some(would_block) => would_block,
            None if never_blocks(fd, Direction::Write) => write(part),
            None => query::check_ready(fd, Direction::Write)
                .and_then(|()| write(&message::slice_buffers(part, 0, PIPE_BUF))),
        }
    };
    let mut offset = match call.retry(|| write_part(buffers)) {
        Ok(offset) => offset,
        Err(errno) => return Some(Err(errno)),
    };
    call.record_progress();
    while offset < total_length {
        let remainder = message::slice_buffers(buffers, offset, total_length - offset);
        match call.retry(|| write_part(&remainder)) {
            Ok(0) | Err(_) => break,
            Ok(length) => offset += length,
        }
    }
    Some(Ok(offset.cast_signed()))
}
