//! Hooks for `poll`, `select` and `epoll_wait`. Each attempt is the original with a timeout of 0.

use super::call::Call;
use super::caller::{Caller, EventRoute, Subscription, run_hook, run_uncancellable_hook};
use super::observers;
use super::query::{self, ZERO_TIMEOUT};
use crate::driver::fd_table;
use crate::interpose::interrupt::Restart;
use crate::interpose::symbols::original;
use crate::interpose::timeout::{self, TimeoutKind};
use crate::sched::{self, CriticalSection};
use crate::sys::clock::{self, MILLISECOND, NEVER, Nanos};
use crate::sys::fd::Direction;
use crate::task::WaitReason;
use libc::{
    POLLIN, POLLOUT, POLLPRI, c_int, c_short, epoll_event, fd_set, nfds_t, pollfd, sigset_t, timespec, timeval,
};
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use std::{ptr, slice};

const WRITE_EVENTS: c_short = POLLOUT | libc::POLLWRNORM | libc::POLLWRBAND;
const WORD_BITS: usize = u64::BITS as usize;

/// `None` for a timeout of 0.
fn convert_milliseconds(timeout: c_int) -> Option<Nanos> {
    (timeout != 0).then(|| Nanos::try_from(timeout).map_or(NEVER, |milliseconds| milliseconds * MILLISECOND))
}

/// `None` for a timeout that is 0 or invalid.
fn get_deadline(timeout: Option<&timespec>) -> Option<Nanos> {
    match timeout {
        None => Some(NEVER),
        Some(timespec { tv_sec: 0, tv_nsec: 0 }) => None,
        Some(timeout) => timeout::get_deadline(timeout, TimeoutKind::Relative),
    }
}

/// `None` if the call needs a thread with `mask`: to receive a signal that the thread blocks now, or to keep a signal from
/// interrupting the main task.
///
/// # Safety
/// `mask` is null or valid.
unsafe fn check_signal_mask(mask: *const sigset_t) -> Option<()> {
    if mask.is_null() {
        return Some(());
    }
    let thread_mask = SigSet::thread_get_mask().ok()?;
    // SAFETY: the first word of a set is the kernel's mask.
    let [requested, current] = [mask, thread_mask.as_ref()].map(|set| unsafe { set.cast::<u64>().read() });
    let is_main_task = sched::with_current_task(|task| task.is_main()) == Some(true);
    (requested == current || requested & current == current && !is_main_task).then_some(())
}

/// Repeats `attempt` until it returns anything but 0, or until `deadline`. `get_requests` lists what it waits for.
fn wait_for_any(
    caller: Caller<'_>,
    deadline: Nanos,
    get_requests: impl FnOnce() -> Vec<pollfd>,
    mut attempt: impl FnMut() -> c_int,
) -> Option<Result<c_int, Errno>> {
    match Errno::result(attempt()) {
        Ok(0) => {}
        result => return Some(result),
    }
    let requests = get_requests().into_iter().filter(|request| request.fd >= 0);
    if requests.clone().any(|request| query::has_one_shot_events(request.fd, request.events)) {
        return None;
    }
    let requests: Vec<_> =
        requests.map(|request| Some((request, fd_table::get_or_create_entry(request.fd)?))).collect::<Option<_>>()?;
    let mut queues = Vec::new();
    for (request, entry) in &requests {
        // Errors and hang-ups reach both queues, and urgent data the read queue.
        if request.events & WRITE_EVENTS != 0 {
            queues.push(&entry.source.write);
        }
        if request.events & !WRITE_EVENTS != 0 || request.events == 0 {
            queues.push(&entry.source.read);
        }
    }
    // A call with no descriptor is a sleep.
    let (caller, reason) =
        if queues.is_empty() { (caller.ignore_cancellation(), WaitReason::Sleep) } else { (caller, WaitReason::Poll) };
    loop {
        let subscriptions = Vec::from_iter(queues.iter().map(|queue| Subscription::new(queue, queue.event_count())));
        match Errno::result(attempt()) {
            Ok(0) if !clock::has_passed(deadline) => {}
            result => return Some(result),
        }
        let routes = Vec::from_iter(requests.iter().map(|(request, entry)| {
            EventRoute::open(request.fd, entry, entry.load_state().generation(), request.events)
        }));
        let wake_at = routes.iter().fold(deadline, |deadline, route| route.limit_deadline(deadline));
        if let Err(errno) = caller.wait(&subscriptions, reason, wake_at, Restart::Never) {
            // As in the kernel, a ready descriptor takes precedence.
            return Some(Errno::result(attempt()).and_then(|count| (count != 0).ok_or(errno).map(|()| count)));
        }
        // This call consumes nothing, so it passes every event on.
        for queue in queues.iter().filter(|queue| queue.has_stale_waiters()) {
            CriticalSection::enter().wake_all(queue.wake_stale_waiter());
        }
    }
}

/// # Safety
/// `requests` is valid for `count` elements.
unsafe fn poll_until(
    caller: Caller<'_>,
    requests: *mut pollfd,
    count: nfds_t,
    deadline: Nanos,
) -> Option<Result<c_int, Errno>> {
    // SAFETY: this runs after an attempt in which the kernel has accepted `count` requests.
    let get_requests = || Vec::from_iter((0..count as usize).map(|index| unsafe { requests.add(index).read() }));
    // SAFETY: `requests` is valid for `count` elements.
    wait_for_any(caller, deadline, get_requests, || unsafe { original::poll(requests, count, 0) })
}

pub(in crate::interpose) unsafe fn poll(requests: *mut pollfd, count: nfds_t, timeout: c_int) -> Option<c_int> {
    let timeout = convert_milliseconds(timeout)?;
    // SAFETY: `poll` requires `count` valid requests.
    run_hook(|caller| unsafe { poll_until(caller, requests, count, clock::get_timer_time().saturating_add(timeout)) })
}

pub(in crate::interpose) unsafe fn ppoll(
    requests: *mut pollfd,
    count: nfds_t,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> Option<c_int> {
    // SAFETY: `ppoll` requires `count` valid requests, and its other pointers are null or valid.
    run_hook(|caller| unsafe {
        let deadline = get_deadline(timeout.as_ref())?;
        check_signal_mask(mask)?;
        poll_until(caller, requests, count, deadline)
    })
}

/// # Safety
/// Each of `sets` is null, or valid for `fd_limit` bits or for the size of the descriptor table.
unsafe fn select_until(
    caller: Caller<'_>,
    fd_limit: c_int,
    sets: [*mut fd_set; 3],
    deadline: Nanos,
) -> Option<Result<c_int, Errno>> {
    let bit_count = usize::try_from(fd_limit).ok()?;
    // The kernel reads no more bits than its table has, and some programs pass `RLIMIT_NOFILE` with smaller sets.
    if bit_count > libc::FD_SETSIZE {
        query::get_status_flags(fd_limit - 1).ok()?;
    }
    // SAFETY: a set that is not null has this many words.
    let copy_set =
        |set: *mut fd_set| unsafe { slice::from_raw_parts(set.cast::<u64>(), bit_count.div_ceil(WORD_BITS)) }.to_vec();
    let inputs = sets.map(|set| if set.is_null() { Vec::new() } else { copy_set(set) });
    let get_requests = || {
        let mut requests = Vec::new();
        for (words, events) in inputs.iter().zip([POLLIN, POLLOUT, POLLPRI]) {
            let is_set = |&fd: &usize| words.get(fd / WORD_BITS).is_some_and(|word| word >> (fd % WORD_BITS) & 1 != 0);
            requests.extend((0..bit_count).filter(is_set).map(|fd| pollfd { fd: fd as c_int, events, revents: 0 }));
        }
        requests
    };
    // The attempts use copies, because a call that fails leaves the sets unchanged.
    let mut outputs = inputs.clone();
    let result = wait_for_any(caller, deadline, get_requests, || {
        outputs.clone_from(&inputs);
        let [read, write, except] =
            outputs.each_mut().map(|words| if words.is_empty() { ptr::null_mut() } else { words.as_mut_ptr().cast() });
        // SAFETY: each set is null or has `fd_limit` bits.
        unsafe { original::pselect(fd_limit, read, write, except, &ZERO_TIMEOUT, ptr::null()) }
    })?;
    if result.is_ok() {
        for (set, words) in sets.iter().zip(&outputs).filter(|(_, words)| !words.is_empty()) {
            // SAFETY: `words` is as long as the part of `set` that was read.
            unsafe { set.cast::<u64>().copy_from_nonoverlapping(words.as_ptr(), words.len()) };
        }
    }
    Some(result)
}

pub(in crate::interpose) unsafe fn select(
    fd_limit: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *mut timeval,
) -> Option<c_int> {
    run_hook(|caller| {
        // SAFETY: `timeout` is null or valid.
        let timeout = unsafe { timeout.as_mut() };
        let duration =
            timeout.as_ref().map(|time| timespec { tv_sec: time.tv_sec, tv_nsec: time.tv_usec.saturating_mul(1000) });
        let deadline = get_deadline(duration.as_ref())?;
        // SAFETY: `select` requires valid sets.
        let result = unsafe { select_until(caller, fd_limit, [read, write, except], deadline) }?;
        if let Some(timeout) = timeout {
            let remaining = timeout::get_remaining_time(deadline);
            *timeout = timeval { tv_sec: remaining.tv_sec, tv_usec: remaining.tv_nsec / 1000 };
        }
        Some(result)
    })
}

pub(in crate::interpose) unsafe fn pselect(
    fd_limit: c_int,
    read: *mut fd_set,
    write: *mut fd_set,
    except: *mut fd_set,
    timeout: *const timespec,
    mask: *const sigset_t,
) -> Option<c_int> {
    // SAFETY: `pselect` requires pointers that are null or valid.
    run_hook(|caller| unsafe {
        let deadline = get_deadline(timeout.as_ref())?;
        check_signal_mask(mask)?;
        select_until(caller, fd_limit, [read, write, except], deadline)
    })
}

pub(in crate::interpose) unsafe fn epoll_wait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    timeout: c_int,
) -> Option<c_int> {
    // SAFETY: this is the same call, without a mask.
    unsafe { epoll_pwait(fd, events, capacity, timeout, ptr::null()) }
}

pub(in crate::interpose) unsafe fn epoll_pwait(
    fd: c_int,
    events: *mut epoll_event,
    capacity: c_int,
    timeout: c_int,
    mask: *const sigset_t,
) -> Option<c_int> {
    let timeout = convert_milliseconds(timeout)?;
    run_uncancellable_hook(|caller| {
        // SAFETY: `mask` is null or valid.
        unsafe { check_signal_mask(mask) }?;
        let mut call = Call::begin(caller, fd, Direction::Read)?;
        call.set_timeout(timeout, Restart::Never);
        call.set_reason(WaitReason::Poll);
        let result = call.retry(|| {
            if observers::has_epoll_with_one_shot_events() {
                return Ok(None);
            }
            // SAFETY: `events` is valid for `capacity` elements.
            match Errno::result(unsafe { original::epoll_wait(fd, events, capacity, 0) })? {
                0 => Err(Errno::EAGAIN),
                event_count => Ok(Some(event_count)),
            }
        });
        if result == Ok(None) {
            call.entry.deregister(fd);
        }
        if result == Err(Errno::EAGAIN) { Some(Ok(0)) } else { result.transpose() }
    })
}
