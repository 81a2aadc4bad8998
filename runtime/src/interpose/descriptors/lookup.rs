//! The hook for `getaddrinfo`. The resolver blocks a thread, so calls beyond the limit on lookups park until one ends.

use crate::context::Context;
use crate::interpose::routing;
use crate::interpose::symbols::original;
use crate::net::lookup_pool;
use libc::{addrinfo, c_char, c_int};
use nix::errno::Errno;
use std::ffi::CStr;
use std::net::IpAddr;

pub(in crate::interpose) unsafe fn getaddrinfo(
    host: *const c_char,
    service: *const c_char,
    hints: *const addrinfo,
    addresses: *mut *mut addrinfo,
) -> Option<c_int> {
    let mut errno = 0;
    let status = routing::run_in_task(|_| {
        // SAFETY: `host` is null or a C string.
        if host.is_null() || unsafe { CStr::from_ptr(host) }.to_string_lossy().parse::<IpAddr>().is_ok() {
            return None;
        }
        // SAFETY: the arguments are unchanged.
        let lookup = || (unsafe { original::getaddrinfo(host, service, hints, addresses) }, Errno::last_raw());
        let status;
        (status, errno) = lookup_pool::run_lookup(&Context::background(), lookup).ok()?;
        Some(Ok(status))
    })?;
    if status == libc::EAI_SYSTEM {
        Errno::set_raw(errno);
    }
    Some(status)
}
