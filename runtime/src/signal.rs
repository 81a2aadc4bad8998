//! Signals as messages on a channel, like Go's `os/signal`.

use crate::chan::{self, Receiver, Sender};
use crate::io::Pollable;
use crate::sys::mutex::Mutex;
use crate::sys::signal::subscription::{self, Dispositions, Notifier};
use crate::task::TestContext;
use crate::{sched, spawn, time};
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use libc::{
    SIGALRM, SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGPIPE, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2, SIGWINCH,
};

/// How often the dispatcher polls for signals while it cannot wait for them, as when descriptors are exhausted.
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// Held only across code that enters no critical section, so its holder is never parked.
static REGISTRY: Mutex<Registry> = Mutex::new(Registry {
    subscribers: BTreeMap::new(),
    last_id: 0,
    dispositions: Dispositions::new(),
    has_dispatcher: false,
});

/// Set before the dispatcher takes the pending signals, and cleared once it has sent them.
static IS_DISPATCHING: AtomicBool = AtomicBool::new(false);

struct Registry {
    subscribers: BTreeMap<u64, Subscriber>,
    last_id: u64,
    dispositions: Dispositions,
    /// The dispatcher is a task that lives while there are subscribers.
    has_dispatcher: bool,
}

struct Subscriber {
    signals: Vec<i32>,
    sender: Sender<i32>,
}

/// Subscribes to `signals`, like Go's `signal.Notify`: they come on the channel instead of having their default effect.
///
/// Every subscriber gets each of its signals, however late it receives. As in the kernel, repeats of one signal in quick
/// succession may merge. A handler that was installed earlier still runs, and so does one of
/// `signal-hook` or `tokio::signal`, whenever it is installed. A signal that the process inherited as blocked is delivered
/// too.
///
/// Closing the receiver, or dropping it and its clones, ends the subscription, like Go's `signal.Stop`. Once a signal has no
/// subscriber it does what it did before, so a second Ctrl-C can end a slow shutdown:
///
/// ```no_run
/// use runtime::signal::{SIGINT, SIGTERM, notify};
///
/// let signals = notify(&[SIGINT, SIGTERM])?;
/// println!("stopping on signal {}", signals.recv().unwrap());
/// drop(signals);
/// # Ok::<(), std::io::Error>(())
/// ```
///
/// # Errors
/// [`ErrorKind::InvalidInput`], with nothing subscribed, for an empty list, a number that is no signal, `SIGKILL`,
/// `SIGSTOP`, a fault (`SIGSEGV`, `SIGBUS`, `SIGILL`, `SIGFPE`, `SIGTRAP`, `SIGSYS`), or a real-time signal that the C
/// library or the runtime uses.
pub fn notify(signals: &[i32]) -> io::Result<Receiver<i32>> {
    sched::start();
    if signals.is_empty() {
        return Err(io::Error::new(ErrorKind::InvalidInput, "no signal to subscribe to: `signals` is empty"));
    }
    for &signal in signals {
        subscription::validate_signal(signal).map_err(|reason| {
            io::Error::new(ErrorKind::InvalidInput, format!("cannot subscribe to signal {signal}: {reason}"))
        })?;
    }
    let notifier = Pollable::new(Notifier::get_or_create()?)?;
    let (sender, receiver) = chan::unbounded();
    let subscriber = Subscriber { signals: signals.to_vec(), sender };

    let mut registry = REGISTRY.lock();
    registry.last_id += 1;
    let id = registry.last_id;
    registry.subscribers.insert(id, subscriber);
    let result = signals.iter().try_for_each(|&signal| registry.dispositions.catch(signal));
    let needs_dispatcher = !std::mem::replace(&mut registry.has_dispatcher, true);
    drop(registry);

    receiver.attach(Box::new(Subscription(id)));
    // The dispatcher waits for a descriptor on the caller's behalf, and a child process may send the signal.
    TestContext::get_current_activity().notify(|observer| observer.record_async_io());
    if needs_dispatcher {
        // The task serves the whole process.
        let _guard = TestContext::spawn_into(None);
        spawn::go(move || dispatch_signals(&notifier));
    }
    // The dispatcher checks whether the new signals are blocked.
    subscription::notify_dispatcher();
    result.map(|()| receiver)
}

/// Dropped when its receiver is closed, or with the last clone of it.
struct Subscription(u64);

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut registry = REGISTRY.lock();
        let removed = registry.subscribers.remove(&self.0);
        for &signal in removed.iter().flat_map(|removed| &removed.signals) {
            if registry.find_senders(signal).next().is_none() {
                registry.dispositions.restore(signal);
            }
        }
        drop(registry);
        subscription::notify_dispatcher();
    }
}

impl Registry {
    fn find_senders(&self, signal: i32) -> impl Iterator<Item = &Sender<i32>> {
        self.subscribers
            .values()
            .filter(move |subscriber| subscriber.signals.contains(&signal))
            .map(|subscriber| &subscriber.sender)
    }
}

fn dispatch_signals(notifier: &Pollable<&'static Notifier>) {
    let mut must_poll = false;
    loop {
        let notification = if must_poll { None } else { notifier.read_with(|notifier| notifier.try_receive()).ok() };
        if notification.is_none() {
            time::sleep(POLL_INTERVAL);
        }
        let mut registry = REGISTRY.lock();
        must_poll = registry.dispositions.accept_blocked_signals().is_err();
        if !subscription::has_subscribers() {
            registry.has_dispatcher = false;
            return;
        }
        IS_DISPATCHING.store(true, Ordering::Relaxed);
        let deliveries: Vec<(Sender<i32>, i32)> = subscription::take_pending()
            .flat_map(|signal| registry.find_senders(signal).map(move |sender| (sender.clone(), signal)))
            .collect();
        drop(registry);
        for (sender, signal) in deliveries {
            _ = sender.send(signal);
        }
        IS_DISPATCHING.store(false, Ordering::Release);
    }
}

/// Whether a signal that was sent to the process may not have reached its subscribers yet. The checks are in the order of
/// the signal's stages, so none is missed. The first is the main thread, which the kernel wakes to run the handler. A signal
/// that every thread blocks has no such stage, and is not seen until the dispatcher has accepted it.
#[cfg(feature = "test-util")]
pub(crate) fn may_be_in_transit() -> bool {
    subscription::has_subscribers()
        && (crate::sys::thread::Tid::main().is_asleep() == Some(false)
            || subscription::has_pending()
            || IS_DISPATCHING.load(Ordering::Acquire))
}
