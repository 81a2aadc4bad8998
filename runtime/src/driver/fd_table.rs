//! State by descriptor number, for descriptors that the runtime does not own: those of `park_blocking_calls!`.
//!
//! Other code may close or replace such a descriptor at any time, also in a signal handler. So an entry is never freed,
//! and takes no lock: its generation, its shard and its flags are one word, and every update is `SeqCst`.
//!
//! # Registration
//!
//! epoll keys a registration by file and number. [`FdEntry::register`] repeats `EPOLL_CTL_ADD` in the recorded shard:
//! success shows that the number has a new file, and `EEXIST` that the file is watched. `io::Registration` may also hold
//! that key, with another source. It calls [`forget_registration`] before it adds, and `register` reads the record again
//! after `EEXIST`. So **a record that has survived an `EEXIST` describes the entry's own registration**, and only then is
//! that registration relied on or deleted.

use super::netpoll;
use super::readiness::Source;
use crate::sys::atomic::{AtomicU64, Ordering::SeqCst};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::ptr;
use std::sync::atomic::AtomicPtr;

const PAGE_LEN: usize = 256;
/// Covers four times the default of `fs.nr_open`.
const PAGE_COUNT: usize = 1 << 14;

/// The shard's index plus one, or 0.
const SHARD_MASK: u64 = 0xff;
/// The lowest of the flags, whose meanings the entry's users define.
pub(crate) const FIRST_FLAG: u64 = 1 << 8;
const GENERATION_SHIFT: u32 = 32;

static PAGES: [AtomicPtr<[FdEntry; PAGE_LEN]>; PAGE_COUNT] = [const { AtomicPtr::new(ptr::null_mut()) }; PAGE_COUNT];

pub(crate) struct FdEntry {
    pub(crate) source: Source,
    state: AtomicU64,
    /// When the file's kind was read. A hint.
    pub(crate) classified_at: AtomicU64,
    /// The read event count before the last short read, plus one. A hint.
    pub(crate) drained_at: AtomicU64,
}

/// A value of an entry's word.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct FdState(u64);

impl FdState {
    /// How many times the number has been closed or replaced.
    #[inline]
    pub(crate) fn generation(self) -> u32 {
        (self.0 >> GENERATION_SHIFT) as u32
    }

    #[inline]
    pub(crate) fn shard(self) -> Option<usize> {
        ((self.0 & SHARD_MASK) as usize).checked_sub(1)
    }

    #[inline]
    pub(crate) fn has_any(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    fn has_same_record(self, other: FdState) -> bool {
        (self.generation(), self.shard()) == (other.generation(), other.shard())
    }
}

/// `None` unless a number in `fd`'s page has been used. Async-signal-safe.
#[inline]
pub(crate) fn find_entry(fd: RawFd) -> Option<&'static FdEntry> {
    let index = usize::try_from(fd).ok()?;
    // SAFETY: a page pointer is null or a leaked box.
    let page = unsafe { PAGES.get(index / PAGE_LEN)?.load(SeqCst).as_ref() }?;
    Some(&page[index % PAGE_LEN])
}

/// `None` if `fd` is negative or beyond the table.
#[inline]
pub(crate) fn get_or_create_entry(fd: RawFd) -> Option<&'static FdEntry> {
    find_entry(fd).or_else(|| create_entry(fd))
}

#[cold]
fn create_entry(fd: RawFd) -> Option<&'static FdEntry> {
    let slot = PAGES.get(usize::try_from(fd).ok()? / PAGE_LEN)?;
    // Collected, because an array would be built on the caller's stack.
    let page: Box<[FdEntry]> = (0..PAGE_LEN).map(|_| FdEntry::new()).collect();
    let page = Box::into_raw(page);
    if slot.compare_exchange(ptr::null_mut(), page.cast(), SeqCst, SeqCst).is_err() {
        // SAFETY: `page` is from a box, and was not published.
        drop(unsafe { Box::from_raw(page) });
    }
    find_entry(fd)
}

/// Every entry that exists, with its number. Async-signal-safe.
pub(crate) fn iterate_entries() -> impl Iterator<Item = (RawFd, &'static FdEntry)> {
    let page_starts = (0..(PAGE_COUNT * PAGE_LEN) as RawFd).step_by(PAGE_LEN);
    page_starts.flat_map(|start| (start..start + PAGE_LEN as RawFd).map_while(|fd| Some((fd, find_entry(fd)?))))
}

/// Call before registering `fd` with a source that is not its entry's.
#[inline]
pub(crate) fn forget_registration(fd: RawFd) {
    if let Some(entry) = find_entry(fd) {
        release_shard(FdState(entry.state.fetch_and(!SHARD_MASK, SeqCst)));
    }
}

/// Undoes the count of the registration that `state` recorded.
fn release_shard(state: FdState) {
    if let Some(shard) = state.shard() {
        netpoll::deregister(shard, None);
    }
}

impl FdEntry {
    fn new() -> FdEntry {
        let [state, classified_at, drained_at] = [0; 3].map(AtomicU64::new);
        FdEntry { source: Source::new(), state, classified_at, drained_at }
    }

    #[inline]
    pub(crate) fn load_state(&self) -> FdState {
        FdState(self.state.load(SeqCst))
    }

    /// Returns false, and changes nothing, if `generation` has ended.
    pub(crate) fn set_flags(&self, generation: u32, flags: u64) -> bool {
        let set = |word: u64| (FdState(word).generation() == generation).then_some(word | flags);
        self.state.try_update(SeqCst, SeqCst, set).is_ok()
    }

    /// Async-signal-safe.
    pub(crate) fn clear_flags(&self, flags: u64) {
        self.state.fetch_and(!flags, SeqCst);
    }

    /// Clears the flags and the record, and returns the previous state. Async-signal-safe.
    ///
    /// The kernel removes the registration with the file's last descriptor. Until then its events are spurious.
    #[inline]
    pub(crate) fn end_generation(&self) -> FdState {
        let advance = |word: u64| u64::from(FdState(word).generation().wrapping_add(1)) << GENERATION_SHIFT;
        let previous = FdState(self.state.update(SeqCst, SeqCst, advance));
        release_shard(previous);
        previous
    }

    /// Makes the events of the file that `fd` has now reach [`FdEntry::source`], preferably through the shard that
    /// `select_shard` returns for the current one. Fails with epoll's error, or with `AlreadyExists` after a race.
    pub(crate) fn register(
        &'static self,
        fd: RawFd,
        select_shard: impl FnOnce(Option<usize>) -> usize,
    ) -> io::Result<()> {
        let state = self.load_state();
        let Some(current) = state.shard() else {
            self.source.had_exceptional_event.store(false, SeqCst);
            return self.add_to_shard(fd, state, select_shard(None));
        };
        self.confirm_registration(fd, state, current)?;
        let target = select_shard(Some(current));
        if target != current
            && let Ok(()) = self.add_to_shard(fd, state, target)
        {
            netpoll::deregister(current, Some(fd));
        }
        Ok(())
    }

    /// Deletes the entry's registration. The caller then wakes any waiters, which register again.
    pub(crate) fn deregister(&'static self, fd: RawFd) {
        let state = self.load_state();
        let Some(shard) = state.shard() else { return };
        if let Ok(()) = self.confirm_registration(fd, state, shard)
            && let Ok(()) = self.replace_shard(state, None)
        {
            netpoll::deregister(shard, Some(fd));
        }
    }

    /// Succeeds if `fd`'s file is now registered for this entry in `shard`, which `state` records.
    fn confirm_registration(&'static self, fd: RawFd, state: FdState, shard: usize) -> io::Result<()> {
        match netpoll::register(shard, fd, &self.source) {
            // The record already counts for the previous file.
            Ok(()) => netpoll::deregister(shard, None),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        self.load_state().has_same_record(state).ok_or(ErrorKind::AlreadyExists.into())
    }

    fn add_to_shard(&'static self, fd: RawFd, state: FdState, shard: usize) -> io::Result<()> {
        netpoll::register(shard, fd, &self.source)?;
        let result = self.replace_shard(state, Some(shard));
        if result.is_err() {
            // After a close, the number may have another file, whose registration is not this one.
            let is_same_file = self.load_state().generation() == state.generation();
            netpoll::deregister(shard, is_same_file.then_some(fd));
        }
        result
    }

    /// Fails if the generation or the shard is no longer that of `expected`.
    fn replace_shard(&self, expected: FdState, shard: Option<usize>) -> io::Result<()> {
        let shard_bits = shard.map_or(0, |shard| shard as u64 + 1);
        let replace = |word: u64| FdState(word).has_same_record(expected).then_some(word & !SHARD_MASK | shard_bits);
        self.state.try_update(SeqCst, SeqCst, replace).map(drop).map_err(|_| ErrorKind::AlreadyExists.into())
    }
}
