//! The epoll instances, or shards, on mio's poller, with blocking separated from fetching events.
//!
//! The thread that blocks fetches no event and holds no lock, so it needs no P, and its deadline is exact where mio's
//! would be rounded up to a millisecond. The shards are not nested in another instance, whose lock every event would take.

use super::atomic::{AtomicU32, Ordering::Relaxed};
use super::clock::{self, MILLISECOND, Nanos};
use crossbeam_utils::CachePadded;
use mio::unix::SourceFd;
use mio::{Events, Interest, Poll, Registry, Token};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, ppoll};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::resource::{Resource, getrlimit};
use nix::sys::time::TimeSpec;
use parking_lot::Mutex;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, RawFd};

/// Each shard takes two descriptors, and adds one entry to each `ppoll`.
pub(crate) const MAX_SHARDS: usize = 16;
/// A process gets at most one shard for this many descriptors of its `RLIMIT_NOFILE`.
const DESCRIPTORS_PER_SHARD: u64 = 64;
/// How long a wait sleeps when `ppoll` refuses the shards. All of them are then reported as ready.
const FALLBACK_POLL_INTERVAL: Nanos = MILLISECOND;

pub(crate) struct Poller {
    shards: Box<[CachePadded<EpollShard>]>,
    interrupt: EventFd,
    /// A bit for each shard in which events were seen since it was last polled. Only a hint.
    uncollected: AtomicU32,
}

struct EpollShard {
    /// Only ever locked with `try_lock`, so no thread enters parking_lot's table of waiters for it.
    poll: Mutex<(Poll, Events)>,
    registry: Registry,
}

pub(crate) struct Event {
    pub(crate) token: usize,
    pub(crate) is_readable: bool,
    pub(crate) is_writable: bool,
    /// An end of stream, an error or urgent data: after one of these, a short read does not mean "drained".
    pub(crate) is_exceptional: bool,
}

impl Poller {
    pub(crate) fn new(proc_count: usize, events_per_poll: usize) -> io::Result<Poller> {
        let create_shard = |_| {
            let (poll, events) = (Poll::new()?, Events::with_capacity(events_per_poll));
            Ok(CachePadded::new(EpollShard {
                registry: poll.registry().try_clone()?,
                poll: Mutex::new((poll, events)),
            }))
        };
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(u64::MAX, |(soft, _)| soft);
        let max_shard_count = (limit / DESCRIPTORS_PER_SHARD).clamp(1, MAX_SHARDS as u64);
        Ok(Poller {
            shards: (0..proc_count.min(max_shard_count as usize)).map(create_shard).collect::<io::Result<_>>()?,
            interrupt: EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?,
            uncollected: AtomicU32::new(0),
        })
    }

    pub(crate) fn shard_count(&self) -> usize {
        self.shards.len()
    }

    /// Registers both directions, edge-triggered.
    pub(crate) fn register(&self, shard: usize, fd: RawFd, token: usize) -> io::Result<()> {
        let interest = Interest::READABLE | Interest::WRITABLE | Interest::PRIORITY;
        self.shards[shard].registry.register(&mut SourceFd(&fd), Token(token), interest)
    }

    pub(crate) fn deregister(&self, shard: usize, fd: RawFd) -> io::Result<()> {
        self.shards[shard].registry.deregister(&mut SourceFd(&fd))
    }

    /// Fetches the events that are in `shard` now, unless another thread is doing so. Returns whether it got them all.
    pub(crate) fn poll_events(&self, shard: usize, mut handle_event: impl FnMut(Event)) -> bool {
        let Some(mut guard) = self.shards[shard].poll.try_lock() else { return false };
        let (poll, events) = &mut *guard;
        if self.uncollected() & 1 << shard != 0 {
            self.uncollected.fetch_and(!(1 << shard), Relaxed);
        }
        // An error (a signal) leaves `events` empty, and the kernel's ready list unchanged.
        _ = poll.poll(events, Some(std::time::Duration::ZERO));
        for event in events.iter() {
            let has_ended = event.is_read_closed() || event.is_error();
            handle_event(Event {
                token: event.token().0,
                is_readable: event.is_readable() || has_ended,
                is_writable: event.is_writable() || event.is_write_closed() || event.is_error(),
                is_exceptional: has_ended || event.is_priority(),
            });
        }
        events.iter().count() < events.capacity()
    }

    /// A bit for each shard in which [`wait`](Self::wait) or [`has_events`](Self::has_events) has seen events since it
    /// was last polled.
    pub(crate) fn uncollected(&self) -> u32 {
        self.uncollected.load(Relaxed)
    }

    pub(crate) fn has_events(&self) -> bool {
        self.record_ready_shards(self.get_ready_shards())
    }

    /// A bit for each shard that has events. Unlike [`has_events`](Self::has_events), this does not record them.
    pub(crate) fn get_ready_shards(&self) -> u32 {
        self.poll_shards_until(0).0
    }

    /// Sleeps until there are events (true), or until `deadline`, a signal or an [`interrupt`](Self::interrupt).
    /// One thread at a time.
    pub(crate) fn wait(&self, deadline: Nanos) -> bool {
        let (ready, is_interrupted) = self.poll_shards_until(deadline);
        if is_interrupted {
            _ = self.interrupt.read();
        }
        self.record_ready_shards(ready)
    }

    fn record_ready_shards(&self, ready: u32) -> bool {
        if ready & !self.uncollected() != 0 {
            self.uncollected.fetch_or(ready, Relaxed);
        }
        ready != 0
    }

    /// Ends the current or the next [`wait`](Self::wait). Safe in a signal handler.
    pub(crate) fn interrupt(&self) {
        _ = self.interrupt.write(1);
    }

    /// Returns the shards that have events, and whether there is an interrupt.
    fn poll_shards_until(&self, deadline: Nanos) -> (u32, bool) {
        let get_fd = |index: usize| self.shards.get(index).map_or(self.interrupt.as_fd(), |shard| shard.as_fd());
        let mut fds: [PollFd<'_>; MAX_SHARDS + 1] =
            std::array::from_fn(|index| PollFd::new(get_fd(index), PollFlags::POLLIN));
        let poll = |fds: &mut [PollFd<'_>], deadline: Nanos| {
            ppoll(fds, clock::until(deadline).map(TimeSpec::from_duration), None)
        };
        // The kernel refuses more descriptors than `RLIMIT_NOFILE`, which a sandbox may have lowered to 0.
        let is_ppoll_unavailable = poll(&mut fds[..=self.shards.len()], deadline) == Err(Errno::EINVAL);
        if is_ppoll_unavailable {
            _ = poll(&mut [], deadline.min(clock::now() + FALLBACK_POLL_INTERVAL));
        }
        let is_ready = |index: usize| is_ppoll_unavailable || fds[index].any() == Some(true);
        let ready = (0..self.shards.len()).fold(0, |ready, shard| ready | u32::from(is_ready(shard)) << shard);
        (ready, is_ready(self.shards.len()))
    }
}

impl AsFd for EpollShard {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the registry owns this descriptor for as long as it lives.
        unsafe { BorrowedFd::borrow_raw(self.registry.as_raw_fd()) }
    }
}
