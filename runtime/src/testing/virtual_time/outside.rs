//! Work that a test's tasks may be waiting for, and that its clock does not govern.

use crate::driver::netpoll;
use crate::sched::CriticalSection;
use crate::sys::syscall;
use libc::{c_int, socklen_t, tcp_info};
use nix::errno::Errno;
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use std::{fs, mem, ptr};

/// Wakes every task whose descriptor is ready. Returns false if events may remain, or another thread is delivering some.
pub(super) fn deliver_ready_io() -> bool {
    let section = CriticalSection::enter();
    (0..netpoll::poller().shard_count()).all(|shard| netpoll::poll(shard, |wakeup| section.wake(wakeup)))
}

/// Whether the process has a child that has not been reaped. The kernel does not say which test started it.
pub(super) fn has_child_process() -> bool {
    waitid(Id::All, WaitPidFlag::WEXITED | WaitPidFlag::WNOHANG | WaitPidFlag::WNOWAIT) != Err(Errno::ECHILD)
}

/// Whether a TCP socket of the process withholds data until an acknowledgement arrives, which the peer's kernel may
/// delay by 40 ms. Any other loopback data is delivered before `send` returns.
pub(super) fn has_delayed_tcp_data() -> bool {
    let Ok(entries) = fs::read_dir("/proc/self/fd") else { return false };
    entries.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok()).any(is_awaiting_acknowledgement)
}

fn is_awaiting_acknowledgement(fd: usize) -> bool {
    const SIOCOUTQNSD: usize = 0x894b;
    // SAFETY: every field is an integer.
    let mut info: tcp_info = unsafe { mem::zeroed() };
    let (mut info_size, mut unsent_count) = (size_of::<tcp_info>() as socklen_t, 0 as c_int);
    let info_address = ptr::from_mut(&mut info).expose_provenance();
    let size_address = ptr::from_mut(&mut info_size).expose_provenance();
    let arguments = [fd, libc::IPPROTO_TCP as usize, libc::TCP_INFO as usize, info_address, size_address];
    // SAFETY: the kernel writes at most `info_size` bytes, and refuses any descriptor but a TCP socket.
    if unsafe { syscall::call(libc::SYS_getsockopt, arguments) }.is_err() || info.tcpi_unacked == 0 {
        return false;
    }
    // SAFETY: the request only writes one `int`.
    _ = unsafe {
        syscall::call(libc::SYS_ioctl, [fd, SIOCOUTQNSD, ptr::from_mut(&mut unsent_count).expose_provenance()])
    };
    unsent_count > 0
}
