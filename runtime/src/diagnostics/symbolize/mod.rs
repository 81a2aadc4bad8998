//! From stacks to text, by a deadline.
//!
//! The work reads files and takes the loader's lock, so another thread does it, and publishes each result at once. Names come
//! first, from the symbol tables. Source locations and inlined calls follow, since debug information is much slower to read.

mod format;
mod resolve;

use crate::fiber::{StackSample, Trace, Unwinder};
use crate::sys::clock::{self, Nanos};
use crate::sys::thread;
use resolve::{Frame, Resolver};
use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

/// A symbolizing thread may block indefinitely, so repeated dumps must not accumulate them.
const MAX_THREADS: usize = 8;

pub(super) enum RawStack {
    Unwound(Trace),
    Sampled(StackSample),
}

#[derive(Default)]
struct Results {
    /// One for each of the first stacks.
    traces: Vec<Arc<Trace>>,
    /// By address.
    frames: HashMap<usize, Vec<Frame>>,
    is_done: bool,
}

/// Not a channel, whose first use on a thread registers a thread-local's destructor: that waits for any `dlopen` to end.
#[derive(Default)]
struct Progress {
    results: Mutex<Results>,
    done: Condvar,
}

impl Progress {
    fn lock(&self) -> MutexGuard<'_, Results> {
        self.results.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn take_results(&self, deadline: Nanos) -> Results {
        // The dump must not depend on the scheduler, which may be stuck.
        let _bypass = crate::sys::syscall::BypassGuard::new();
        let timeout = clock::until(deadline).unwrap_or(std::time::Duration::MAX);
        let outcome = self.done.wait_timeout_while(self.lock(), timeout, |results| !results.is_done);
        std::mem::take(&mut outcome.unwrap_or_else(PoisonError::into_inner).0)
    }
}

/// Returns the text of each of the first `stacks`, as far as they are symbolized by `deadline`, and whether all source
/// locations were read.
pub(super) fn symbolize_until(stacks: Vec<RawStack>, deadline: Nanos) -> (Vec<Arc<str>>, bool) {
    let Results { traces, frames, is_done } =
        start_thread(stacks, deadline).map_or_default(|progress| progress.take_results(deadline));
    let (formatter, mut texts) = (format::TraceFormatter::new(&frames), HashMap::new());
    let mut get_text = |trace: &Arc<Trace>| {
        Arc::clone(texts.entry(Arc::as_ptr(trace)).or_insert_with(|| formatter.format(trace).into()))
    };
    (traces.iter().map(&mut get_text).collect(), is_done || traces.is_empty())
}

/// `None` if there are no `stacks`, or no thread can start.
fn start_thread(stacks: Vec<RawStack>, deadline: Nanos) -> Option<Arc<Progress>> {
    static THREAD_COUNT: AtomicUsize = AtomicUsize::new(0);

    if stacks.is_empty() {
        return None;
    }
    THREAD_COUNT.try_update(Relaxed, Relaxed, |count| (count < MAX_THREADS).then_some(count + 1)).ok()?;
    let count_guard = std::mem::DropGuard::new((), |()| _ = THREAD_COUNT.fetch_sub(1, Relaxed));
    let progress = Arc::new(Progress::default());
    let shared = progress.clone();
    let body = move || {
        symbolize(stacks, deadline, &shared);
        drop(count_guard);
    };
    thread::spawn(c"runtime-symbols", body).ok()?;
    Some(progress)
}

fn symbolize(stacks: Vec<RawStack>, deadline: Nanos, progress: &Progress) {
    // Half of the time remains for the names.
    let unwind_deadline = clock::now().midpoint(deadline);
    let (mut unwinder, mut traces) = (Unwinder::new(), Vec::new());
    let mut addresses = BTreeSet::from([format::get_marker_address()]);
    for stack in stacks {
        let trace = match stack {
            RawStack::Unwound(trace) => Arc::new(trace),
            RawStack::Sampled(_) if clock::has_passed(unwind_deadline) => break,
            RawStack::Sampled(sample) => unwinder.unwind(&sample),
        };
        // The unwinder has one reference to a trace that it may repeat.
        if Arc::strong_count(&trace) <= 2 {
            addresses.extend(&trace.addresses);
        }
        traces.push(trace);
    }
    let (resolver, addresses) = (Resolver::new(), Vec::from_iter(addresses));
    let frames = resolver.read_symbol_tables(&addresses);
    *progress.lock() = Results { traces, frames, is_done: false };
    let Some(_guard) = lock_debug_information(deadline) else { return };
    // The marker is first: without its location, the runtime's inlined calls would be taken for the program's.
    for address in std::iter::once(format::get_marker_address()).chain(addresses) {
        if clock::has_passed(deadline) {
            return;
        }
        if let Some(frames) = resolver.read_debug_information(address) {
            progress.lock().frames.insert(address, frames);
        }
    }
    progress.lock().is_done = true;
    progress.done.notify_one();
}

/// The `backtrace` crate's own lock has no timeout, so threads would accumulate behind one slow look-up until no dump got
/// even names.
fn lock_debug_information(deadline: Nanos) -> Option<MutexGuard<'static, ()>> {
    static LOCK: Mutex<()> = Mutex::new(());

    while !clock::has_passed(deadline) {
        if let Ok(guard) = LOCK.try_lock() {
            return Some(guard);
        }
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    None
}
