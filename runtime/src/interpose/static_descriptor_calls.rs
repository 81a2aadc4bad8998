//! Replacements for the descriptor functions that have no second name in `libc.a`, and that differ from their system calls.
//!
//! Each has the contract of its libc function, and passes its arguments on.
#![allow(unsafe_op_in_unsafe_fn)]

use libc::*;
use std::{hint, ptr};

/// The size of the kernel's signal mask.
const MASK_SIZE: usize = 8;

unsafe extern "C" {
    safe fn __chk_fail() -> !;
}

pub(super) unsafe extern "C" fn ppoll(requests: usize, count: usize, timeout: *const timespec, mask: usize) -> c_long {
    // The kernel writes the remaining time.
    let mut timeout = timeout.as_ref().copied();
    let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut).expose_provenance();
    libc::syscall(SYS_ppoll, requests, count, timeout, mask, MASK_SIZE, 0)
}

pub(super) unsafe extern "C" fn epoll_wait(fd: usize, events: usize, capacity: usize, timeout: usize) -> c_long {
    epoll_pwait(fd, events, capacity, timeout, 0)
}

pub(super) unsafe extern "C" fn epoll_pwait(
    fd: usize,
    events: usize,
    capacity: usize,
    timeout: usize,
    mask: usize,
) -> c_long {
    libc::syscall(SYS_epoll_pwait, fd, events, capacity, timeout, mask, MASK_SIZE)
}

pub(super) unsafe extern "C" fn preadv2(
    fd: usize,
    buffers: usize,
    count: usize,
    offset: usize,
    flags: usize,
) -> c_long {
    libc::syscall(SYS_preadv2, fd, buffers, count, offset, 0, flags)
}

pub(super) unsafe extern "C" fn pwritev2(
    fd: usize,
    buffers: usize,
    count: usize,
    offset: usize,
    flags: usize,
) -> c_long {
    libc::syscall(SYS_pwritev2, fd, buffers, count, offset, 0, flags)
}

/// `freeaddrinfo` links glibc's object file, whose strong `getaddrinfo` then replaces the hook.
pub(super) unsafe extern "C" fn getaddrinfo(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    addresses: *mut *mut addrinfo,
) -> c_int {
    hint::black_box(freeaddrinfo as *const ());
    libc::getaddrinfo(host, service, hints, addresses)
}

pub(super) unsafe extern "C" fn read_chk(fd: c_int, start: *mut c_void, length: usize, capacity: usize) -> isize {
    if length <= capacity { libc::read(fd, start, length) } else { __chk_fail() }
}

pub(super) unsafe extern "C" fn recv_chk(
    fd: c_int,
    start: *mut c_void,
    length: usize,
    capacity: usize,
    flags: c_int,
) -> isize {
    recvfrom_chk(fd, start, length, capacity, flags, ptr::null_mut(), ptr::null_mut())
}

pub(super) unsafe extern "C" fn recvfrom_chk(
    fd: c_int,
    start: *mut c_void,
    length: usize,
    capacity: usize,
    flags: c_int,
    address: *mut sockaddr,
    address_size: *mut socklen_t,
) -> isize {
    if length <= capacity { libc::recvfrom(fd, start, length, flags, address, address_size) } else { __chk_fail() }
}

pub(super) unsafe extern "C" fn poll_chk(requests: *mut pollfd, count: nfds_t, timeout: c_int, size: usize) -> c_int {
    if count as usize <= size / size_of::<pollfd>() { libc::poll(requests, count, timeout) } else { __chk_fail() }
}

pub(super) unsafe extern "C" fn ppoll_chk(
    requests: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
    size: usize,
) -> c_int {
    if count as usize <= size / size_of::<pollfd>() {
        libc::ppoll(requests, count, timeout, mask)
    } else {
        __chk_fail()
    }
}
