//! Hooks for `accept`, which has no form that does not wait: a call polls, and then makes the real call.
//!
//! Two calls that saw the same connection would block a thread. So the calls on one listener, through any duplicate, form
//! a queue, and only its front polls. A connection wakes that one call, which wakes its successor when it leaves. Only a
//! plain thread or another process can still take the connection first.

use super::call::Call;
use super::caller::{Caller, run_hook};
use super::query;
use crate::driver::readiness::Readiness;
use crate::interpose::symbols::original;
use crate::sched::CriticalSection;
use crate::sys::fd::Direction;
use crate::util::spin_lock::SpinLock;
use libc::{c_int, sockaddr, socklen_t};
use nix::errno::Errno;
use std::collections::BTreeMap;
use std::sync::Arc;

static ACCEPTORS: SpinLock<Acceptors> = SpinLock::new(Acceptors { last_id: 0, by_key: BTreeMap::new() });

/// The listener's inode, and the order of arrival.
type Key = (u64, u64);

struct Acceptors {
    last_id: u64,
    /// Each call's descriptor, and the queue that is notified when it reaches the front.
    by_key: BTreeMap<Key, (c_int, Arc<Readiness>)>,
}

impl Acceptors {
    fn update<R>(update: impl FnOnce(&mut Acceptors) -> R) -> R {
        let _section = CriticalSection::enter();
        update(&mut ACCEPTORS.lock())
    }

    fn get_front(&self, inode: u64) -> Option<(&Key, &(c_int, Arc<Readiness>))> {
        self.by_key.range((inode, 0)..=(inode, u64::MAX)).next()
    }

    fn is_front(&self, key: Key) -> bool {
        self.get_front(key.0).is_some_and(|(&front, _)| front == key)
    }
}

fn accept_in_order(caller: Caller<'_>, fd: c_int, accept: impl Fn() -> c_int) -> Option<Result<c_int, Errno>> {
    query::get_flags_if_blocking(fd)?;
    query::get_integer_option(fd, libc::SO_ACCEPTCONN).filter(|&is_listening| is_listening != 0)?;
    let mut call = Call::begin(caller, fd, Direction::Read)?;
    let (inode, promotion) = (query::get_file_status(fd)?.st_ino, Arc::new(Readiness::new()));
    let key = Acceptors::update(|acceptors| {
        acceptors.last_id += 1;
        acceptors.by_key.insert((inode, acceptors.last_id), (fd, promotion.clone()));
        (inode, acceptors.last_id)
    });

    let result = call
        .wait_on_listener(&promotion, || Acceptors::update(|acceptors| acceptors.is_front(key)))
        .and_then(|()| call.retry(|| query::check_ready(fd, Direction::Read).and_then(|()| Errno::result(accept()))));

    let successor = Acceptors::update(|acceptors| {
        let was_front = acceptors.is_front(key);
        acceptors.by_key.remove(&key);
        acceptors.get_front(inode).filter(|_| was_front).map(|(_, successor)| successor.clone())
    });
    if let Some((successor_fd, promotion)) = successor {
        // Otherwise each connection would be an event for every duplicate that has been at the front.
        if successor_fd != fd && result != Err(Errno::EBADF) {
            call.entry.deregister(fd);
            CriticalSection::enter().wake_all(call.entry.source.read.notify_all());
        }
        CriticalSection::enter().wake_all(promotion.notify_all());
    }
    Some(result)
}

pub(in crate::interpose) unsafe fn accept(fd: c_int, address: *mut sockaddr, size: *mut socklen_t) -> Option<c_int> {
    // SAFETY: the arguments are unchanged.
    run_hook(|caller| accept_in_order(caller, fd, || unsafe { original::accept(fd, address, size) }))
}

pub(in crate::interpose) unsafe fn accept4(
    fd: c_int,
    address: *mut sockaddr,
    size: *mut socklen_t,
    flags: c_int,
) -> Option<c_int> {
    if flags & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) != 0 {
        return None;
    }
    // SAFETY: the arguments are unchanged.
    run_hook(|caller| accept_in_order(caller, fd, || unsafe { original::accept4(fd, address, size, flags) }))
}
