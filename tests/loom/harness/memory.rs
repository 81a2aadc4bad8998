//! Loom's atomics behind a `const fn new`, with a bound on stale loads.
//!
//! Loom requires an atomic to be created before any thread that uses it. So each execution begins with a pool of them,
//! from which a [`Word`] takes one at its first use. That atomic holds a *version*: an index into the word's values.
//!
//! Two things compensate for loom's approximations:
//! - A store is an exchange. Loom leaves a store unordered with a concurrent exchange, and a spin lock then never ends.
//! - Loom remembers only an atomic's last access, so one load hides the race between an earlier load and the next write.
//!   Each thread therefore loads a *shadow* of its own too, and a write also writes the shadows of hidden loads.

use super::threads::{self, WaitKey, call_loom, get_thread_index, is_preparing};
use super::{StaticCell, StaticVec};
use crate::sys::clock::NEVER;
use loom::MAX_THREADS;
use loom::sync::atomic::AtomicUsize as LoomAtomic;
use std::cell::{Cell, RefCell};
use std::sync::atomic::Ordering::{self, Relaxed};

/// The pool's size in a model's first execution, and its margin over the highest use in later ones.
const INITIAL_POOL_SIZE: usize = 512;
const POOL_MARGIN: usize = 96;

std::thread_local! {
    static MAX_POOL_USE: Cell<Option<usize>> = const { Cell::new(None) };
}

static POOL: StaticVec<LoomAtomic> = StaticVec::empty();
static POOL_USE: StaticCell<usize> = StaticCell::new(0);
static HISTORIES: StaticVec<&'static History> = StaticVec::empty();
static STALE_LOAD_BUDGET: StaticCell<usize> = StaticCell::new(0);
static CHECKS_DROP_ORDER: StaticCell<bool> = StaticCell::new(true);
/// By thread: each word that its spin loop has read since the last pause, with the value.
static SPIN_READS: [StaticVec<(&'static History, u64)>; MAX_THREADS] = [const { StaticVec::empty() }; _];

pub(super) fn begin_execution(max_stale_loads: usize) {
    STALE_LOAD_BUDGET.set(max_stale_loads);
    let pool_size = MAX_POOL_USE.get().map_or(INITIAL_POOL_SIZE, |count| count + POOL_MARGIN);
    POOL.replace((0..pool_size).map(|_| LoomAtomic::new(0)).collect());
}

fn take_from_pool() -> LoomAtomic {
    POOL_USE.set(POOL_USE.get() + 1);
    MAX_POOL_USE.set(MAX_POOL_USE.get().max(Some(POOL_USE.get())));
    POOL.borrow_mut().pop().unwrap_or_else(|| panic!("POOL_MARGIN is too small for {} atomics", POOL_USE.get()))
}

/// Dropping an atomic fails a model unless every access happened before. This disables that check, for atomics in an
/// `Arc`, whose orderings loom does not see.
pub(crate) fn disable_drop_order_check() {
    CHECKS_DROP_ORDER.set(false);
}

pub(crate) fn fence(order: Ordering) {
    if !is_preparing() {
        loom::sync::atomic::fence(order);
    }
}

pub(crate) fn clear_spin_reads() {
    SPIN_READS[get_thread_index()].borrow_mut().clear();
}

/// Sleeps until a word that the caller has read since [`clear_spin_reads`] has another value.
pub(crate) fn wait_for_spin_reads() {
    if !has_changed_spin_read(get_thread_index()) {
        threads::sleep(WaitKey::Spin, NEVER);
    }
}

fn has_changed_spin_read(thread: usize) -> bool {
    SPIN_READS[thread].borrow().iter().any(|&(history, value)| history.get_latest() != value)
}

struct History {
    version: RefCell<LoomAtomic>,
    values: RefCell<Vec<u64>>,
    readers: [Reader; MAX_THREADS],
    last_accessor: Cell<usize>,
}

/// One thread's view of a word.
#[derive(Default)]
struct Reader {
    shadow: std::cell::OnceCell<LoomAtomic>,
    seen_version: Cell<usize>,
    has_loaded_since_write: Cell<bool>,
}

impl History {
    fn get_latest_version(&self) -> usize {
        self.values.borrow().len() - 1
    }

    fn get_latest(&self) -> u64 {
        self.values.borrow()[self.get_latest_version()]
    }

    fn record_read(&'static self, version: usize) -> u64 {
        let (thread, value) = (get_thread_index(), self.values.borrow()[version]);
        self.readers[thread].seen_version.set(version);
        self.last_accessor.set(thread);
        SPIN_READS[thread].borrow_mut().push((self, value));
        value
    }

    /// Appends `update` of the latest value, which it returns.
    fn record_write(&'static self, update: impl FnOnce(u64) -> u64) -> u64 {
        let previous = self.get_latest();
        self.values.borrow_mut().push(update(previous));
        self.record_read(self.get_latest_version());
        threads::wake_if(|thread, key, _| key == WaitKey::Spin && has_changed_spin_read(thread));
        previous
    }

    fn expose_hidden_loads(&self) {
        for (thread, reader) in self.readers.iter().enumerate() {
            if reader.has_loaded_since_write.take()
                && thread != get_thread_index()
                && thread != self.last_accessor.get()
            {
                call_loom(|| reader.shadow.get().unwrap().swap(0, Relaxed));
            }
        }
    }

    /// Increments the version if it is `expected`.
    fn try_advance(&self, expected: usize, success: Ordering, failure: Ordering) -> bool {
        let new = expected.wrapping_add(1);
        call_loom(|| self.version.borrow().compare_exchange(expected, new, success, failure)).is_ok()
    }
}

/// A version that no word reaches. An exchange that expects it is a load of the latest value.
const NO_VERSION: usize = usize::MAX;

#[derive(Default)]
pub(crate) struct Word {
    /// The value until the word has a history, which it gets at its first use outside [`threads::prepare`].
    initial: StaticCell<u64>,
    /// One more than the index in [`HISTORIES`], or 0.
    history_id: StaticCell<usize>,
}

impl std::panic::RefUnwindSafe for Word {}

impl Word {
    pub(crate) const fn new(value: u64) -> Word {
        Word { initial: StaticCell::new(value), history_id: StaticCell::new(0) }
    }

    fn find_history(&self) -> Option<&'static History> {
        let index = self.history_id.get().checked_sub(1)?;
        Some(*HISTORIES.borrow().get(index).expect("an atomic was used after it was freed"))
    }

    fn get_history(&self) -> Option<&'static History> {
        if is_preparing() {
            return self.find_history();
        }
        threads::defer_main_thread_if_due();
        if self.history_id.get() == 0 {
            HISTORIES.borrow_mut().push(Box::leak(Box::new(History {
                version: take_from_pool().into(),
                values: vec![self.initial.get()].into(),
                readers: Default::default(),
                last_accessor: Cell::new(get_thread_index()),
            })));
            self.history_id.set(HISTORIES.borrow().len());
        }
        self.find_history()
    }

    /// Call after each access, during which another thread may have freed the word.
    fn assert_alive(&self) {
        self.find_history();
    }

    pub(crate) fn load(&self, order: Ordering) -> u64 {
        let Some(history) = self.get_history() else { return self.initial.get() };
        let reader = &history.readers[get_thread_index()];
        call_loom(|| reader.shadow.get_or_init(take_from_pool).load(Relaxed));
        let version = if STALE_LOAD_BUDGET.get() == 0 && reader.seen_version.get() < history.get_latest_version() {
            history.try_advance(NO_VERSION, Relaxed, order);
            history.get_latest_version()
        } else {
            call_loom(|| history.version.borrow().load(order))
        };
        if version < history.get_latest_version() {
            STALE_LOAD_BUDGET.set(STALE_LOAD_BUDGET.get().saturating_sub(1));
        }
        reader.has_loaded_since_write.set(true);
        self.assert_alive();
        history.record_read(version)
    }

    /// Returns the previous value.
    pub(crate) fn modify(&self, order: Ordering, update: impl FnOnce(u64) -> u64) -> u64 {
        let Some(history) = self.get_history() else { return self.initial.replace(update(self.initial.get())) };
        history.expose_hidden_loads();
        call_loom(|| history.version.borrow().fetch_add(1, order));
        self.assert_alive();
        history.record_write(update)
    }

    pub(crate) fn exchange(&self, expected: u64, new: u64, success: Ordering, failure: Ordering) -> Result<u64, u64> {
        let Some(history) = self.get_history() else {
            return if self.initial.get() == expected {
                Ok(self.initial.replace(new))
            } else {
                Err(self.initial.get())
            };
        };
        history.expose_hidden_loads();
        // It repeats only if loom has switched threads, and the outcome has changed.
        loop {
            let version = if history.get_latest() == expected { history.get_latest_version() } else { NO_VERSION };
            let is_exchanged = history.try_advance(version, success, failure);
            self.assert_alive();
            if is_exchanged {
                return Ok(history.record_write(|_| new));
            } else if history.get_latest() != expected {
                return Err(history.record_read(history.get_latest_version()));
            }
        }
    }

    /// Reads the latest value without ordering, as the kernel does for a futex.
    pub(crate) fn load_latest(&self) -> u64 {
        let Some(history) = self.get_history() else { return self.initial.get() };
        history.try_advance(NO_VERSION, Relaxed, Relaxed);
        history.record_read(history.get_latest_version())
    }
}

impl Drop for Word {
    fn drop(&mut self) {
        if let Some(history) = self.find_history()
            && CHECKS_DROP_ORDER.get()
        {
            history.version.try_borrow_mut().expect("an atomic was dropped during an access").with_mut(|_| ());
        }
        self.history_id.set(usize::MAX);
    }
}
