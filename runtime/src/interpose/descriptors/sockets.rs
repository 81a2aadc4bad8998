//! Hooks for the `recv` and `send` families. Each attempt is the original with `MSG_DONTWAIT`.

use super::call::Call;
use super::caller::{Caller, run_hook};
use super::message::{self, check_length};
use super::{observers, query};
use crate::interpose::symbols::original;
use crate::sys::fd::Direction;
use libc::{MSG_DONTWAIT, MSG_PEEK, MSG_WAITALL, c_int, c_uint, c_void, iovec, mmsghdr, msghdr, sockaddr, socklen_t};
use nix::errno::Errno;
use std::ptr;

/// With these a call does not wait, or cannot be made in parts.
const DECLINED_RECEIVE_FLAGS: c_int = MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_ERRQUEUE;
const DECLINED_SEND_FLAGS: c_int = MSG_DONTWAIT | libc::MSG_OOB | libc::MSG_FASTOPEN | libc::MSG_ZEROCOPY;

#[inline]
fn begin_receive(caller: Caller<'_>, fd: c_int, flags: c_int) -> Option<Call<'_>> {
    let is_declined = flags & DECLINED_RECEIVE_FLAGS != 0 || observers::has_low_water_mark(fd);
    if is_declined { None } else { Call::begin(caller, fd, Direction::Read) }
}

#[inline]
fn begin_send(caller: Caller<'_>, fd: c_int, flags: c_int) -> Option<Call<'_>> {
    if flags & DECLINED_SEND_FLAGS != 0 { None } else { Call::begin(caller, fd, Direction::Write) }
}

/// As [`Call::retry`], for a call that has made progress. A pending error stays in the socket, for the next call.
fn retry_after_progress<T>(call: &mut Call<'_>, mut attempt: impl FnMut() -> Result<T, Errno>) -> Result<T, Errno> {
    let fd = call.fd;
    call.record_progress();
    call.retry(|| {
        // `POLLERR` alone may only mean that the error queue has a timestamp.
        let failure = libc::POLLERR | libc::POLLHUP;
        if query::poll_now(fd, 0) & failure == failure { Err(Errno::EIO) } else { attempt() }
    })
}

/// Transfers the bytes of `buffers` after `offset` with `transfer`, and returns the offset that it reaches.
#[cold]
fn transfer_remainder(
    call: &mut Call<'_>,
    buffers: &[iovec],
    mut offset: usize,
    transfer: impl Fn(&mut msghdr) -> isize,
) -> usize {
    let total_length = message::get_total_length(buffers);
    while offset < total_length {
        // TCP's timeout covers the whole call, and that of a Unix socket each wait.
        if call.has_timeout() && query::is_unix_socket(call.fd) {
            call.restart_timeout();
        }
        let remainder = message::slice_buffers(buffers, offset, total_length - offset);
        match retry_after_progress(call, || check_length(transfer(&mut message::create_header(&remainder)))) {
            Ok(0) | Err(_) => break,
            Ok(length) => offset += length,
        }
    }
    offset
}

/// Receives into `buffers`. `attempt` makes the call with the flags that it is given.
///
/// # Safety
/// `buffers` are valid for writing.
#[inline]
pub(super) unsafe fn receive(
    caller: Caller<'_>,
    fd: c_int,
    buffers: &[iovec],
    flags: c_int,
    mut attempt: impl FnMut(c_int) -> isize,
) -> Option<Result<isize, Errno>> {
    let mut call = begin_receive(caller, fd, flags)?;
    let fills_buffers =
        flags & MSG_WAITALL != 0 && query::get_integer_option(fd, libc::SO_TYPE) == Some(libc::SOCK_STREAM);
    if fills_buffers && flags & MSG_PEEK != 0 {
        return None;
    }
    let attempt = |wait_flag| check_length(attempt(flags | wait_flag));
    let mut result = match flags {
        0 => call.retry_read(message::get_total_length(buffers), attempt),
        _ => call.retry_receive(attempt),
    };
    if fills_buffers && let Ok(offset @ 1..) = result {
        // SAFETY: the header refers to a part of `buffers`.
        let transfer = |header: &mut msghdr| unsafe { original::recvmsg(fd, header, flags | MSG_DONTWAIT) };
        result = Ok(transfer_remainder(&mut call, buffers, offset, transfer));
    }
    Some(result.map(usize::cast_signed))
}

/// Sends all of `buffers`. `attempt` sends the first part, which alone has control data and may raise `SIGPIPE`.
///
/// # Safety
/// `buffers` are valid for reading, and the address in `destination` is null or valid for its size.
#[inline]
pub(super) unsafe fn send_whole(
    caller: Caller<'_>,
    fd: c_int,
    buffers: &[iovec],
    flags: c_int,
    destination: (*const sockaddr, socklen_t),
    mut attempt: impl FnMut(c_int) -> isize,
) -> Option<Result<isize, Errno>> {
    let mut call = begin_send(caller, fd, flags)?;
    // SAFETY: the address is null or valid for its size.
    if unsafe { message::is_unix_address(destination.0, destination.1) } {
        call.use_backoff();
    }
    let offset = match call.retry(|| check_length(attempt(flags | MSG_DONTWAIT))) {
        Ok(offset) => offset,
        // With `TCP_FASTOPEN_CONNECT`, the attempt has started the handshake and has sent nothing.
        Err(Errno::EINPROGRESS) if query::get_flags_if_blocking(fd).is_some() => return None,
        Err(errno) => return Some(Err(errno)),
    };
    // SAFETY: `buffers` are valid for reading.
    Some(Ok(unsafe { send_remainder(&mut call, buffers, offset, flags) }.cast_signed()))
}

/// # Safety
/// `buffers` are valid for reading.
#[inline]
unsafe fn send_remainder(call: &mut Call<'_>, buffers: &[iovec], offset: usize, flags: c_int) -> usize {
    if offset >= message::get_total_length(buffers) {
        return offset;
    }
    let (fd, flags) = (call.fd, flags | MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    // SAFETY: the header refers to a part of `buffers`.
    transfer_remainder(call, buffers, offset, |header| unsafe { original::sendmsg(fd, header, flags) })
}

pub(in crate::interpose) unsafe fn recv(fd: c_int, start: *mut c_void, length: usize, flags: c_int) -> Option<isize> {
    // SAFETY: `recv` requires a valid buffer.
    run_hook(|caller| unsafe {
        let attempt = |flags| original::recv(fd, start, length, flags);
        receive(caller, fd, &message::create_buffer(start, length), flags, attempt)
    })
}

pub(in crate::interpose) unsafe fn recvfrom(
    fd: c_int,
    start: *mut c_void,
    length: usize,
    flags: c_int,
    address: *mut sockaddr,
    address_size: *mut socklen_t,
) -> Option<isize> {
    // SAFETY: `recvfrom` requires valid pointers.
    run_hook(|caller| unsafe {
        let attempt = |flags| original::recvfrom(fd, start, length, flags, address, address_size);
        receive(caller, fd, &message::create_buffer(start, length), flags, attempt)
    })
}

pub(in crate::interpose) unsafe fn recvmsg(fd: c_int, header: *mut msghdr, flags: c_int) -> Option<isize> {
    // SAFETY: `recvmsg` requires a valid header, with valid buffers.
    run_hook(|caller| unsafe {
        let msghdr { msg_iov, msg_iovlen, msg_controllen, .. } = *header.as_ref()?;
        // Control data may come with any part.
        if flags & MSG_WAITALL != 0 && msg_controllen != 0 {
            return None;
        }
        let buffers = message::borrow_buffers(msg_iov, msg_iovlen as _)?;
        receive(caller, fd, buffers, flags, |flags| original::recvmsg(fd, header, flags))
    })
}

pub(in crate::interpose) unsafe fn send(fd: c_int, start: *const c_void, length: usize, flags: c_int) -> Option<isize> {
    // SAFETY: `send` requires a valid buffer.
    run_hook(|caller| unsafe {
        let attempt = |flags| original::send(fd, start, length, flags);
        send_whole(caller, fd, &message::create_buffer(start, length), flags, (ptr::null(), 0), attempt)
    })
}

pub(in crate::interpose) unsafe fn sendto(
    fd: c_int,
    start: *const c_void,
    length: usize,
    flags: c_int,
    address: *const sockaddr,
    address_size: socklen_t,
) -> Option<isize> {
    // SAFETY: `sendto` requires valid pointers.
    run_hook(|caller| unsafe {
        let attempt = |flags| original::sendto(fd, start, length, flags, address, address_size);
        send_whole(caller, fd, &message::create_buffer(start, length), flags, (address, address_size), attempt)
    })
}

pub(in crate::interpose) unsafe fn sendmsg(fd: c_int, header: *const msghdr, flags: c_int) -> Option<isize> {
    // SAFETY: `sendmsg` requires a valid header, with valid buffers and a valid address.
    run_hook(|caller| unsafe {
        let msghdr { msg_iov, msg_iovlen, msg_name, msg_namelen, .. } = *header.as_ref()?;
        let buffers = message::borrow_buffers(msg_iov, msg_iovlen as _)?;
        let attempt = |flags| original::sendmsg(fd, header, flags);
        send_whole(caller, fd, buffers, flags, (msg_name.cast_const().cast(), msg_namelen), attempt)
    })
}

pub(in crate::interpose) unsafe fn recvmmsg(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
    timeout: *mut libc::timespec,
) -> Option<c_int> {
    run_hook(|caller| {
        let waits_for_one = flags & libc::MSG_WAITFORONE != 0;
        // The kernel looks at `timeout` only after each message, so it matters to a wait only between two.
        if flags & MSG_WAITALL != 0 || !(timeout.is_null() || waits_for_one) {
            return None;
        }
        let mut call = begin_receive(caller, fd, flags)?;
        let receive_from = |index: c_uint, wait_flag: c_int| {
            let remainder = messages.wrapping_add(index as usize);
            // SAFETY: `recvmmsg` requires `count` valid messages, and `timeout` is unchanged.
            Errno::result(unsafe { original::recvmmsg(fd, remainder, count - index, flags | wait_flag, timeout) })
        };
        let mut received_count = match call.retry_receive(|wait_flag| receive_from(0, wait_flag)) {
            Ok(received_count) => received_count,
            error => return Some(error),
        };
        call.record_progress();
        while !waits_for_one && received_count.cast_unsigned() < count {
            call.restart_timeout();
            let has_error = || query::poll_now(fd, 0) & libc::POLLERR != 0;
            match call.retry_receive(|wait_flag| {
                if has_error() { Ok(0) } else { receive_from(received_count.cast_unsigned(), wait_flag) }
            }) {
                Ok(0) | Err(_) => break,
                Ok(batch_count) => received_count += batch_count,
            }
        }
        Some(Ok(received_count))
    })
}

pub(in crate::interpose) unsafe fn sendmmsg(
    fd: c_int,
    messages: *mut mmsghdr,
    count: c_uint,
    flags: c_int,
) -> Option<c_int> {
    run_hook(|caller| {
        let count = count.min(libc::UIO_MAXIOV as c_uint) as usize;
        if count == 0 || messages.is_null() {
            return None;
        }
        let mut call = begin_send(caller, fd, flags)?;
        // SAFETY: `sendmmsg` requires `count` valid messages, with valid addresses.
        if unsafe { message::is_unix_address((*messages).msg_hdr.msg_name.cast(), (*messages).msg_hdr.msg_namelen) } {
            call.use_backoff();
        }
        let mut sent_count = 0;
        while sent_count < count {
            let (remainder, remaining_count) = (messages.wrapping_add(sent_count), (count - sent_count) as c_uint);
            // SAFETY: the remainder is a part of the messages.
            let attempt = || unsafe { original::sendmmsg(fd, remainder, remaining_count, flags | MSG_DONTWAIT) };
            match call.retry(|| Errno::result(attempt())) {
                Ok(batch_count) => sent_count += batch_count as usize,
                Err(errno) if sent_count == 0 => return Some(Err(errno)),
                Err(_) => break,
            }
            // On a stream, the batch ends with the first message that is sent in part.
            // SAFETY: a successful call has sent at least one message, so the kernel has accepted its buffers.
            let is_complete = unsafe {
                let last = &mut *messages.add(sent_count - 1);
                let buffers =
                    message::borrow_buffers(last.msg_hdr.msg_iov, last.msg_hdr.msg_iovlen as _).unwrap_or(&[]);
                last.msg_len = send_remainder(&mut call, buffers, last.msg_len as usize, flags) as c_uint;
                last.msg_len as usize >= message::get_total_length(buffers)
            };
            if !is_complete {
                break;
            }
            call.record_progress();
            call.restart_timeout();
        }
        Some(Ok(sent_count as c_int))
    })
}
