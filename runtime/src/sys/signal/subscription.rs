//! Catching the application's signals, and restoring their actions.
//!
//! The handler sets its signal's bit in `PENDING` (`Release`) and then writes to an eventfd. The dispatcher drains the
//! eventfd and then takes the bits (`Acquire`). So no signal is lost, though repeats may merge, as they do in the kernel.
//!
//! Other code may install a handler over the runtime's and chain to it, and a later subscription then installs the
//! runtime's over that one. To keep such a chain acyclic, each distinct previous action of a signal gets a *link*: an
//! instance of [`handle`] with an address of its own, which only ever calls that action.

use super::action::{self, Action, Handler};
use super::chain::{self, PreviousAction};
use super::cpu_timer;
use crate::sys::atomic::{AtomicU64, Ordering::*};
use libc::{c_int, c_void, siginfo_t};
use nix::errno::Errno;
use nix::sys::epoll::{Epoll, EpollCreateFlags, EpollEvent, EpollFlags, EpollTimeout};
use nix::sys::eventfd::{EfdFlags, EventFd};
use nix::sys::signal::{SigSet, SigmaskHow};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::OnceLock;

const MAX_SIGNAL: c_int = 64;

macro_rules! instantiate_handlers {
    ($($link_index:literal)*) => { [$(handle::<$link_index>),*] };
}

/// How many distinct actions a signal can have had at the start of a subscription.
const MAX_LINKS: usize = 16;
static HANDLERS: [Handler; MAX_LINKS] = instantiate_handlers!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);

/// Sets of signals; see [`get_bit`].
static SUBSCRIBED: AtomicU64 = AtomicU64::new(0);
static PENDING: AtomicU64 = AtomicU64::new(0);
static NOTIFIER: OnceLock<Notifier> = OnceLock::new();
static STATES: [SignalState; MAX_SIGNAL as usize] = [const { SignalState::new() }; MAX_SIGNAL as usize];

struct SignalState {
    /// The action that each of `HANDLERS` calls.
    links: [OnceLock<Box<PreviousAction>>; MAX_LINKS],
    /// How often a link has set the signal's bit in `PENDING`.
    record_count: AtomicU64,
}

impl SignalState {
    const fn new() -> SignalState {
        SignalState { links: [const { OnceLock::new() }; MAX_LINKS], record_count: AtomicU64::new(0) }
    }

    fn of(signal: c_int) -> &'static SignalState {
        &STATES[signal as usize - 1]
    }
}

fn get_bit(signal: c_int) -> u64 {
    1 << (signal - 1)
}

fn list_signals(bits: u64) -> impl Iterator<Item = c_int> {
    (1..=MAX_SIGNAL).filter(move |&signal| bits & get_bit(signal) != 0)
}

pub(crate) fn has_subscribers() -> bool {
    SUBSCRIBED.load(Relaxed) != 0
}

/// Returns the reason if `signal` cannot be subscribed to. The runtime must have started.
pub(crate) fn validate_signal(signal: c_int) -> Result<(), &'static str> {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP, SIGSYS, SIGTRAP};
    match signal {
        SIGKILL | SIGSTOP => Err("it cannot be caught"),
        SIGSEGV | SIGBUS | SIGILL | SIGFPE | SIGTRAP | SIGSYS => {
            Err("it reports a fault, which cannot wait for a task")
        }
        _ if !(1..=MAX_SIGNAL).contains(&signal) => Err("there is no such signal"),
        _ if action::is_reserved_by_libc(signal) => Err("the C library uses it"),
        _ if cpu_timer::signal() == Some(signal) => Err("the runtime uses it to preempt tasks"),
        _ => Ok(()),
    }
}

/// Returns and clears the signals that have arrived.
pub(crate) fn take_pending() -> impl Iterator<Item = c_int> {
    list_signals(PENDING.swap(0, AcqRel))
}

/// If [`take_pending`] has made this false, the caller sees what preceded that call.
#[cfg(feature = "test-util")]
pub(crate) fn has_pending() -> bool {
    PENDING.load(Acquire) != 0
}

extern "C" fn handle<const LINK_INDEX: usize>(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let state = SignalState::of(signal);
    let Some(previous) = state.links[LINK_INDEX].get() else { return };
    let errno = Errno::last_raw();
    let record_count = state.record_count.load(Relaxed);
    // SAFETY: `previous` was installed for `signal`, and the arguments are the kernel's.
    let was_handled = unsafe { previous.call(signal, info, context) };
    if SUBSCRIBED.load(Relaxed) & get_bit(signal) != 0 {
        // If the count has changed, an inner link has recorded this signal, or it merges with a concurrent one.
        if state.record_count.compare_exchange(record_count, record_count + 1, Relaxed, Relaxed).is_ok() {
            PENDING.fetch_or(get_bit(signal), Release);
            notify_dispatcher();
        }
    } else if !was_handled && previous.get().is_default() && find_installed_link(signal) == Some(LINK_INDEX) {
        // Other code saved this handler during a subscription, and has reinstalled it since that ended.
        chain::raise_with_default_action(signal);
    }
    Errno::set_raw(errno);
}

/// The index in `HANDLERS` of the current handler of `signal`, if it is the runtime's.
fn find_installed_link(signal: c_int) -> Option<usize> {
    let current = Action::get(signal).ok()?;
    HANDLERS.iter().position(|&handler| current.has_same_handler(&Action::new(handler, 0)))
}

/// The right to change the subscribed signals. There is one, under a lock.
pub(crate) struct Dispositions {
    /// Readable while a subscribed signal is pending because every thread blocks it. It is never read, so that the signal
    /// still reaches its handlers. Created when first needed.
    signalfd: Option<SignalFd>,
}

impl Dispositions {
    pub(crate) const fn new() -> Dispositions {
        Dispositions { signalfd: None }
    }

    /// Makes the runtime's handler the current one for `signal`, which has passed [`validate_signal`].
    pub(crate) fn catch(&mut self, signal: c_int) -> io::Result<()> {
        if SUBSCRIBED.load(Relaxed) & get_bit(signal) == 0 {
            PENDING.fetch_and(!get_bit(signal), Relaxed);
            SUBSCRIBED.fetch_or(get_bit(signal), Relaxed);
        }
        if find_installed_link(signal).is_some() {
            return Ok(());
        }
        let current = Action::get(signal)?;
        let links = &SignalState::of(signal).links;
        let is_usable =
            |link: &OnceLock<Box<PreviousAction>>| link.get().is_none_or(|old| old.was_created_from(&current));
        let Some(link_index) = links.iter().position(is_usable) else {
            let message =
                format!("cannot subscribe to signal {signal}: it has had more than {MAX_LINKS} other handlers");
            return Err(io::Error::other(message));
        };
        links[link_index].get_or_init(|| Box::new(PreviousAction::new(current))).rearm();
        // A task's stack may be too small for a signal frame, but the alternate stack may be for a foreign handler.
        let uses_alternate_stack = !current.has_handler() || current.has_flag(libc::SA_ONSTACK);
        let flags = libc::SA_RESTART | if uses_alternate_stack { libc::SA_ONSTACK } else { 0 };
        // SAFETY: `handle` preserves `errno`, and calls only async-signal-safe functions and the previous handler.
        unsafe { Action::new(HANDLERS[link_index], flags).install(signal) }?;
        Ok(())
    }

    /// Restores the previous action of `signal`, unless other code has installed a handler since.
    pub(crate) fn restore(&mut self, signal: c_int) {
        if let Some(previous) = find_installed_link(signal).and_then(|index| SignalState::of(signal).links[index].get())
        {
            // SAFETY: this action was installed for `signal` before.
            _ = unsafe { previous.get().install(signal) };
        }
        SUBSCRIBED.fetch_and(!get_bit(signal), Relaxed);
    }

    /// Handles the subscribed signals that are pending only because they are blocked, as in a mask inherited through
    /// `exec`, and has the notifier report later ones. The calling thread's mask stands for that of all workers.
    pub(crate) fn accept_blocked_signals(&mut self) -> io::Result<()> {
        let subscribed = super::create_set(list_signals(SUBSCRIBED.load(Relaxed)));
        // The kernel delivers pending signals before this call returns.
        let worker_mask = subscribed.thread_swap_mask(SigmaskHow::SIG_UNBLOCK)?;
        let is_any_blocked = !have_same_signals(&SigSet::thread_get_mask()?, &worker_mask);
        worker_mask.thread_set_mask()?;
        if let Some(signalfd) = &self.signalfd {
            signalfd.set_mask(&subscribed)?;
        } else if is_any_blocked {
            let signalfd = SignalFd::with_flags(&subscribed, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)?;
            Notifier::get_or_create()?.epoll.add(&signalfd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
            self.signalfd = Some(signalfd);
        }
        Ok(())
    }
}

fn have_same_signals(first: &SigSet, second: &SigSet) -> bool {
    action::get_kernel_mask(first.as_ref()) == action::get_kernel_mask(second.as_ref())
}

/// The descriptor that the dispatcher waits for: an epoll instance with the handlers' eventfd, and the signalfd if any.
pub(crate) struct Notifier {
    epoll: Epoll,
    eventfd: EventFd,
}

impl Notifier {
    pub(crate) fn get_or_create() -> io::Result<&'static Notifier> {
        if let Some(notifier) = NOTIFIER.get() {
            return Ok(notifier);
        }
        let epoll = Epoll::new(EpollCreateFlags::EPOLL_CLOEXEC)?;
        let eventfd = EventFd::from_flags(EfdFlags::EFD_CLOEXEC | EfdFlags::EFD_NONBLOCK)?;
        epoll.add(&eventfd, EpollEvent::new(EpollFlags::EPOLLIN, 0))?;
        Ok(NOTIFIER.get_or_init(|| Notifier { epoll, eventfd }))
    }

    /// Consumes a notification. Fails with `WouldBlock` if there is none.
    pub(crate) fn try_receive(&self) -> io::Result<()> {
        if self.epoll.wait(&mut [EpollEvent::empty()], EpollTimeout::ZERO)? == 0 {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        _ = self.eventfd.read();
        Ok(())
    }
}

impl AsFd for Notifier {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.epoll.0.as_fd()
    }
}

/// Async-signal-safe.
pub(crate) fn notify_dispatcher() {
    if let Some(notifier) = NOTIFIER.get() {
        _ = notifier.eventfd.write(1);
    }
}
