//! Edge-triggered epoll shards, and the sockets that they watch.

pub(crate) use super::shipped::epoll::Event;

use super::atomic::{AtomicBool, Ordering::*};
use super::clock::Nanos;
use super::fd::Direction;
use crate::harness::threads::{self, WaitKey};
use crate::harness::{Data, StaticCell, StaticVec};
use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

pub(crate) const MAX_SHARDS: usize = 2;

/// By descriptor: its file, or `None` once it is closed.
static DESCRIPTORS: StaticVec<Option<&'static File>> = StaticVec::empty();
static REGISTRATIONS: StaticVec<Registration> = StaticVec::empty();
/// Orders an interrupt before the wait that consumes it.
static EVENTFD: AtomicBool = AtomicBool::new(false);
static IS_INTERRUPTED: StaticCell<bool> = StaticCell::new(false);

struct Registration {
    shard: usize,
    fd: RawFd,
    file: &'static File,
    token: usize,
    is_pending: bool,
}

impl Registration {
    fn has_event(&self) -> bool {
        self.is_pending && self.file.unread_count.get() > 0
    }
}

/// Makes a system call a point of preemption. It orders nothing; a wakeup does.
fn enter_kernel() {
    static KERNEL: AtomicBool = AtomicBool::new(false);
    KERNEL.swap(false, Relaxed);
}

fn get_file(fd: RawFd) -> &'static File {
    DESCRIPTORS.borrow()[fd as usize].unwrap_or_else(|| panic!("descriptor {fd} was used after it was closed"))
}

/// The kernel's side of a socket.
#[derive(Default)]
pub(crate) struct File {
    unread_count: StaticCell<usize>,
}

impl File {
    pub(crate) fn receive_bytes(&self, byte_count: usize) {
        enter_kernel();
        self.unread_count.update(|count| count + byte_count);
        for registration in REGISTRATIONS.borrow_mut().iter_mut() {
            registration.is_pending |= std::ptr::eq(registration.file, self);
        }
        threads::wake_sleepers(WaitKey::Epoll);
    }

    pub(crate) fn is_open(&self) -> bool {
        DESCRIPTORS.borrow().iter().flatten().any(|&file| std::ptr::eq(file, self))
    }
}

pub(crate) struct Socket {
    fd: RawFd,
    /// Each use reads it and the drop writes it, so a close that is concurrent with a use is a data race.
    close_count: Data,
}

impl Socket {
    pub(crate) fn open(file: &'static File) -> Socket {
        DESCRIPTORS.borrow_mut().push(Some(file));
        Socket { fd: DESCRIPTORS.borrow().len() as RawFd - 1, close_count: Data::new(0) }
    }

    pub(crate) fn read(&self, capacity: usize) -> io::Result<usize> {
        enter_kernel();
        let unread_count = &get_file(self.as_fd().as_raw_fd()).unread_count;
        match unread_count.replace(unread_count.get().saturating_sub(capacity)) {
            0 => Err(ErrorKind::WouldBlock.into()),
            count => Ok(count.min(capacity)),
        }
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        assert_eq!(self.close_count.get(), 0);
        // SAFETY: the number reaches only this module, and never the real kernel.
        unsafe { BorrowedFd::borrow_raw(self.fd) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        enter_kernel();
        self.close_count.increment();
        DESCRIPTORS.borrow_mut()[self.fd as usize] = None;
        REGISTRATIONS.borrow_mut().retain(|registration| registration.file.is_open());
    }
}

pub(crate) fn is_ready(fd: BorrowedFd<'_>, direction: Direction) -> io::Result<bool> {
    enter_kernel();
    Ok(direction == Direction::Read && get_file(fd.as_raw_fd()).unread_count.get() > 0)
}

pub(crate) struct Poller {
    shard_count: usize,
    uncollected: StaticCell<u32>,
}

impl Poller {
    pub(crate) fn new(proc_count: usize, _events_per_poll: usize) -> io::Result<Poller> {
        Ok(Poller { shard_count: proc_count.min(MAX_SHARDS), uncollected: StaticCell::new(0) })
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shard_count
    }

    pub(crate) fn is_registered(&self, shard: usize, fd: RawFd) -> bool {
        REGISTRATIONS.borrow().iter().any(|registration| (registration.shard, registration.fd) == (shard, fd))
    }

    pub(crate) fn register(&self, shard: usize, fd: RawFd, token: usize) -> io::Result<()> {
        enter_kernel();
        if self.is_registered(shard, fd) {
            return Err(ErrorKind::AlreadyExists.into());
        }
        REGISTRATIONS.borrow_mut().push(Registration { shard, fd, file: get_file(fd), token, is_pending: true });
        threads::wake_sleepers(WaitKey::Epoll);
        Ok(())
    }

    pub(crate) fn deregister(&self, shard: usize, fd: RawFd) -> io::Result<()> {
        enter_kernel();
        get_file(fd);
        REGISTRATIONS.borrow_mut().retain(|registration| (registration.shard, registration.fd) != (shard, fd));
        Ok(())
    }

    pub(crate) fn poll_events(&self, shard: usize, handle_event: impl FnMut(Event)) -> bool {
        enter_kernel();
        self.uncollected.update(|mask| mask & !(1 << shard));
        let mut events = Vec::new();
        for registration in REGISTRATIONS.borrow_mut().iter_mut().filter(|registration| registration.shard == shard) {
            if registration.has_event() {
                let token = registration.token;
                events.push(Event { token, is_readable: true, is_writable: false, is_exceptional: false });
            }
            registration.is_pending = false;
        }
        events.into_iter().for_each(handle_event);
        true
    }

    pub(crate) fn uncollected(&self) -> u32 {
        self.uncollected.get()
    }

    pub(crate) fn get_ready_shards(&self) -> u32 {
        let registrations = REGISTRATIONS.borrow();
        registrations.iter().fold(0, |mask, entry| mask | u32::from(entry.has_event()) << entry.shard)
    }

    pub(crate) fn has_events(&self) -> bool {
        self.uncollected.update(|mask| mask | self.get_ready_shards());
        self.get_ready_shards() != 0
    }

    pub(crate) fn wait(&self, deadline: Nanos) -> bool {
        enter_kernel();
        if !IS_INTERRUPTED.get() && !self.has_events() {
            threads::sleep(WaitKey::Epoll, deadline);
        }
        if IS_INTERRUPTED.get() {
            EVENTFD.swap(false, Acquire);
            IS_INTERRUPTED.set(false);
        }
        self.has_events()
    }

    pub(crate) fn interrupt(&self) {
        enter_kernel();
        EVENTFD.swap(true, Release);
        IS_INTERRUPTED.set(true);
        threads::wake_sleepers(WaitKey::Epoll);
    }
}
