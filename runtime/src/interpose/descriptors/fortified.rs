//! Hooks for the calls that `_FORTIFY_SOURCE` substitutes. If the buffer is too small they decline, and the original aborts.

use super::{files, polling, sockets};
use libc::{c_int, c_void, nfds_t, pollfd, sigset_t, sockaddr, socklen_t, timespec};

pub(in crate::interpose) unsafe fn __read_chk(
    fd: c_int,
    start: *mut c_void,
    length: usize,
    capacity: usize,
) -> Option<isize> {
    // SAFETY: the other arguments are those of `read`.
    if length <= capacity { unsafe { files::read(fd, start, length) } } else { None }
}

pub(in crate::interpose) unsafe fn __recv_chk(
    fd: c_int,
    start: *mut c_void,
    length: usize,
    capacity: usize,
    flags: c_int,
) -> Option<isize> {
    // SAFETY: the other arguments are those of `recv`.
    if length <= capacity { unsafe { sockets::recv(fd, start, length, flags) } } else { None }
}

pub(in crate::interpose) unsafe fn __recvfrom_chk(
    fd: c_int,
    start: *mut c_void,
    length: usize,
    capacity: usize,
    flags: c_int,
    address: *mut sockaddr,
    address_size: *mut socklen_t,
) -> Option<isize> {
    if length > capacity {
        return None;
    }
    // SAFETY: the other arguments are those of `recvfrom`.
    unsafe { sockets::recvfrom(fd, start, length, flags, address, address_size) }
}

fn has_capacity(size: usize, request_count: nfds_t) -> bool {
    request_count as usize <= size / size_of::<pollfd>()
}

pub(in crate::interpose) unsafe fn __poll_chk(
    requests: *mut pollfd,
    count: nfds_t,
    timeout: c_int,
    size: usize,
) -> Option<c_int> {
    // SAFETY: the other arguments are those of `poll`.
    if has_capacity(size, count) { unsafe { polling::poll(requests, count, timeout) } } else { None }
}

pub(in crate::interpose) unsafe fn __ppoll_chk(
    requests: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
    size: usize,
) -> Option<c_int> {
    // SAFETY: the other arguments are those of `ppoll`.
    if has_capacity(size, count) { unsafe { polling::ppoll(requests, count, timeout, mask) } } else { None }
}
