//! The hook for `connect`. It sets `O_NONBLOCK` for the system call that starts the connection.

use super::call::Call;
use super::caller::run_hook;
use super::{message, query};
use crate::interpose::symbols::original;
use crate::sys::fd::Direction;
use libc::{c_int, sockaddr, socklen_t};
use nix::errno::Errno;

/// Fails with the error that ended the handshake, and resets the socket as a failed `connect` does. Another `connect` cannot
/// report it, because after a `shutdown` it would start a new handshake.
fn take_failure(fd: c_int) -> Result<(), Errno> {
    if query::poll_now(fd, 0) & libc::POLLHUP == 0 {
        return Ok(());
    }
    let Some(code @ 1..) = query::get_integer_option(fd, libc::SO_ERROR) else { return Ok(()) };
    let unspecified = sockaddr { sa_family: libc::AF_UNSPEC as libc::sa_family_t, sa_data: [0; _] };
    // SAFETY: `unspecified` is valid for its size.
    unsafe { original::connect(fd, &unspecified, size_of::<sockaddr>() as socklen_t) };
    Err(Errno::from_raw(code))
}

pub(in crate::interpose) unsafe fn connect(fd: c_int, address: *const sockaddr, size: socklen_t) -> Option<c_int> {
    run_hook(|caller| {
        let flags = query::get_flags_if_blocking(fd)?;
        // SAFETY: `connect` requires an address that is valid for `size` bytes.
        let is_unix = unsafe { message::is_unix_address(address, size) };
        // With vsock and SCTP, the second call below would fail with `EISCONN`, or start another connection.
        if !is_unix && query::get_integer_option(fd, libc::SO_PROTOCOL) != Some(libc::IPPROTO_TCP) {
            return None;
        }
        let mut call = Call::begin(caller, fd, Direction::Write)?;
        // SAFETY: the arguments are unchanged.
        let connect = || Errno::result(unsafe { original::connect(fd, address, size) });
        // SAFETY: `F_SETFL` takes an integer.
        let set_flags = |flags: c_int| unsafe { original::fcntl(fd, libc::F_SETFL, flags as usize) };
        let start_connecting = || {
            set_flags(flags | libc::O_NONBLOCK);
            let result = connect();
            set_flags(flags);
            result
        };
        if is_unix {
            call.use_backoff();
            return Some(call.retry(start_connecting));
        }
        Some(match start_connecting() {
            // Once the socket is writable, the blocking call returns the result at once. It reports a timeout as here.
            Err(pending @ (Errno::EINPROGRESS | Errno::EALREADY)) => call
                .retry(|| {
                    query::check_ready(fd, Direction::Write).and_then(|()| take_failure(fd)).and_then(|()| connect())
                })
                .map_err(|errno| if errno == Errno::EAGAIN { pending } else { errno }),
            result => result,
        })
    })
}
