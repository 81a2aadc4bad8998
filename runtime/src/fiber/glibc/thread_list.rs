//! glibc's list of the threads whose stacks it did not allocate. `dlopen` walks it to initialize a new library's static
//! thread-locals, and to wait for symbol lookups in progress.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::{io, thread};

use super::layout::WORD;
use super::symbols::{Unsupported, find_field_offset, find_symbol};
use crate::sys::mutex::{CONTENDED, LOCKED, UNLOCKED, lock_word, unlock_word};
use crate::sys::syscall;

/// The lock follows this list's head, the stack cache's head and two words. glibc does not publish that.
const HEAD_TO_LOCK: usize = 6 * WORD;

#[repr(C)]
pub(super) struct Node {
    next: *mut Node,
    previous: *mut Node,
}

pub(super) struct ThreadList {
    head: usize,
    lock: &'static AtomicU32,
}

impl ThreadList {
    pub(super) fn discover() -> Result<ThreadList, Unsupported> {
        // SAFETY: the head is a `Node`, and the word assumed to be the lock is aligned and lies in the loader's data.
        let list = unsafe {
            if cfg!(target_feature = "crt-static") {
                ThreadList { head: find_symbol(c"_dl_stack_user")?, lock: find_symbol(c"_dl_stack_cache_lock")? }
            } else {
                let offset = find_field_offset(c"_thread_db_rtld_global__dl_stack_user", WORD, 2)?;
                let head = find_symbol::<usize>(c"_rtld_global")?.wrapping_add_signed(offset);
                ThreadList { head, lock: &*((head + HEAD_TO_LOCK) as *const AtomicU32) }
            }
        };
        let is_verified =
            list.verify_lock().map_err(|error| format!("cannot start a thread to check glibc: {error}"))?;
        is_verified.ok_or("the lock of glibc's thread list is not at the expected offset")?;
        Ok(list)
    }

    /// Holds the assumed lock while another thread is being created. If it is the lock, glibc marks it contended.
    fn verify_lock(&self) -> io::Result<bool> {
        let (tried, created) = (AtomicBool::new(false), AtomicBool::new(false));
        let hold = || {
            let held = self.try_lock_with_retries();
            tried.store(true, Release);
            while held && self.lock.load(Relaxed) == LOCKED && !created.load(Acquire) {
                syscall::yield_thread();
            }
            held && unlock_word(self.lock) == CONTENDED
        };
        thread::scope(|scope| {
            let holder = thread::Builder::new().spawn_scoped(scope, hold)?;
            while !tried.load(Acquire) {
                syscall::yield_thread();
            }
            let contender = thread::Builder::new().spawn_scoped(scope, || ());
            created.store(true, Release);
            let _ = contender?.join();
            Ok(holder.join().unwrap_or(false))
        })
    }

    /// Fails for a word that does not behave like a lock: one that holds another value, or is never free.
    fn try_lock_with_retries(&self) -> bool {
        for _ in 0..10_000 {
            match self.lock.compare_exchange(UNLOCKED, LOCKED, Acquire, Relaxed) {
                Ok(_) => return true,
                Err(LOCKED | CONTENDED) => syscall::sleep_thread(std::time::Duration::from_micros(100)),
                Err(_) => break,
            }
        }
        false
    }

    fn with_lock<R>(&self, f: impl FnOnce(*mut Node) -> R) -> R {
        lock_word(self.lock);
        let result = f(self.head as *mut Node);
        unlock_word(self.lock);
        result
    }

    pub(super) fn contains(&self, node: *mut Node) -> bool {
        self.with_lock(|head| {
            // SAFETY: under the lock the list is a ring of valid nodes.
            let next = |&node: &*mut Node| Some(unsafe { (*node).next });
            std::iter::successors(next(&head), next).take_while(|&listed| listed != head).any(|listed| listed == node)
        })
    }

    /// # Safety
    /// `node` is in a control block that stays valid until it is removed.
    pub(super) unsafe fn insert(&self, node: *mut Node) {
        // SAFETY: under the lock the list is a ring of valid nodes, and `node` is writable.
        self.with_lock(|head| unsafe {
            node.write(Node { next: (*head).next, previous: head });
            (*(*head).next).previous = node;
            (*head).next = node;
        });
    }

    /// # Safety
    /// `node` is in the list.
    pub(super) unsafe fn remove(&self, node: *mut Node) {
        // SAFETY: under the lock the list is a ring of valid nodes, which includes `node`.
        self.with_lock(|_| unsafe {
            let Node { next, previous } = node.read();
            (*next).previous = previous;
            (*previous).next = next;
        });
    }
}
