//! Threads that wait with `poll` for the descriptors that the netpoller cannot register.
//!
//! The kernel allows a file 500 wakeup paths through two nested epoll instances, and all of tokio's runtimes watch one
//! signal pipe. `poll` has no such limit. It also serves a number that `runtime::net` has registered for itself.
//!
//! A watch fires once. A thread copies its watches under their lock and then polls, and every change is followed by an
//! interrupt that persists until it is read. So the thread never sleeps on an outdated copy.

use crate::driver::readiness::Source;
use crate::sched::{self, CriticalSection};
use crate::sync::Mutex;
use crate::sys::atomic::Ordering::Relaxed;
use crate::sys::syscall;
use crate::util::spin_lock::SpinLock;
use libc::{c_int, c_short, pollfd};
use nix::errno::Errno;
use nix::sys::eventfd::{EfdFlags, EventFd};
use std::collections::BTreeMap;
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::time::Duration;

/// Each `poll` costs time for all its descriptors, so a thread serves a range of numbers. Neither value is tuned.
const NUMBERS_PER_THREAD: usize = 2048;
const MAX_THREAD_COUNT: usize = 16;
/// How long a thread sleeps after `poll` has failed. It then fires every watch.
const ERROR_DELAY: Duration = Duration::from_millis(5);

static WATCHERS: [Mutex<Option<Arc<Watcher>>>; MAX_THREAD_COUNT] = [const { Mutex::new(None) }; MAX_THREAD_COUNT];

struct Watcher {
    interrupt: EventFd,
    watches: SpinLock<WatchList>,
}

#[derive(Default)]
struct WatchList {
    last_id: u64,
    by_id: BTreeMap<u64, (pollfd, &'static Source)>,
}

/// Dropping it ends the watch.
pub(super) struct Watch {
    watcher: Arc<Watcher>,
    id: u64,
}

impl Watch {
    /// Wakes the waiters of `source` once `fd` has one of `events`. `None` if no thread can be started.
    pub(super) fn start(fd: c_int, events: c_short, source: &'static Source) -> Option<Watch> {
        let watcher = Watcher::get_or_start(fd)?;
        let id = watcher.update_watches(|list| {
            list.last_id += 1;
            list.by_id.insert(list.last_id, (pollfd { fd, events, revents: 0 }, source));
            list.last_id
        });
        _ = watcher.interrupt.write(1);
        Some(Watch { watcher, id })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        // A `poll` in progress keeps the file open.
        if self.watcher.update_watches(|list| list.by_id.remove(&self.id)).is_some() {
            _ = self.watcher.interrupt.write(1);
        }
    }
}

impl Watcher {
    fn get_or_start(fd: c_int) -> Option<Arc<Watcher>> {
        let slot = &WATCHERS[fd as usize / NUMBERS_PER_THREAD % MAX_THREAD_COUNT];
        let mut slot = slot.lock();
        if slot.is_none() {
            let interrupt = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK).ok()?;
            let watcher = Arc::new(Watcher { interrupt, watches: SpinLock::new(WatchList::default()) });
            let thread_watcher = watcher.clone();
            sched::spawn_service_thread(c"runtime-watcher", move || thread_watcher.run()).ok()?;
            *slot = Some(watcher);
        }
        slot.clone()
    }

    fn update_watches<R>(&self, update: impl FnOnce(&mut WatchList) -> R) -> R {
        let _section = CriticalSection::enter();
        update(&mut self.watches.lock())
    }

    fn run(&self) {
        loop {
            let (ids, mut requests): (Vec<u64>, Vec<pollfd>) =
                self.update_watches(|list| list.by_id.iter().map(|(&id, &(request, _))| (id, request)).unzip());
            requests.push(pollfd { fd: self.interrupt.as_raw_fd(), events: libc::POLLIN, revents: 0 });
            // SAFETY: `requests` is valid for its length, and there is no timeout or signal mask.
            let result =
                unsafe { syscall::call(libc::SYS_ppoll, [requests.as_mut_ptr().expose_provenance(), requests.len()]) };
            let has_failed = result.is_err_and(|errno| errno != Errno::EINTR);
            if has_failed {
                syscall::sleep_thread(ERROR_DELAY);
            }
            _ = self.interrupt.read();
            for (id, request) in ids.iter().zip(&requests) {
                if (has_failed || request.revents != 0)
                    && let Some((_, source)) = self.update_watches(|list| list.by_id.remove(id))
                {
                    // The event may be exceptional, and the mark only costs the waiters further checks.
                    source.had_exceptional_event.store(true, Relaxed);
                    CriticalSection::enter().wake_all(source.notify_all());
                }
            }
        }
    }
}
