//! `signal::notify`. Each child signals only itself.

use crate::*;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, kill, sigaction};
use nix::unistd::Pid;
use runtime::signal::{SIGHUP, SIGTERM, SIGUSR1, SIGUSR2, notify};
use std::os::unix::process::ExitStatusExt;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// Returns once the handler has run, unless the calling thread blocks `signal`.
fn raise(signal: i32) {
    // SAFETY: the call takes no pointer.
    assert_eq!(unsafe { libc::syscall(libc::SYS_tgkill, libc::getpid(), libc::gettid(), signal) }, 0);
}

fn set_action(signal: i32, action: libc::sighandler_t) {
    // SAFETY: callers pass `SIG_IGN`, or a handler that only counts.
    assert_ne!(unsafe { libc::signal(signal, action) }, libc::SIG_ERR);
}

#[test]
fn subscriber_receives_each_of_its_signals_once() {
    run_on_thread_and_task(|| {
        let (both, one) = (notify(&[SIGUSR1, SIGUSR2, SIGUSR1]).unwrap(), notify(&[SIGUSR2]).unwrap());
        for _ in 0..50 {
            raise(SIGUSR1);
            assert_eq!(both.recv(), Ok(SIGUSR1));
            raise(SIGUSR2);
            assert_eq!(both.recv(), Ok(SIGUSR2));
        }
        assert!(both.is_empty() && one.iter().take(50).all(|signal| signal == SIGUSR2));
        drop(both);
        raise(SIGUSR2);
        assert_eq!(one.recv(), Ok(SIGUSR2));
    });
}

#[test]
fn default_action_is_restored_after_last_subscriber() {
    let output = support::Child::new().output(|| {
        for _ in 0..100 {
            let signals = notify(&[SIGTERM]).unwrap().clone();
            raise(SIGTERM);
            assert_eq!(signals.recv(), Ok(SIGTERM));
        }
        support::wait_until("the dispatcher has ended", || runtime::metrics().tasks == 0);
        println!("survived");
        raise(SIGTERM);
    });
    assert!(output.status.signal() == Some(SIGTERM) && output.stdout.contains("survived"), "{output}");
}

#[test]
fn closing_receiver_ends_subscription() {
    let output = support::Child::new().output(|| {
        let (first, second) = (notify(&[SIGTERM]).unwrap(), notify(&[SIGTERM]).unwrap());
        first.close();
        raise(SIGTERM);
        assert_eq!((second.recv(), first.recv().ok()), (Ok(SIGTERM), None));
        second.close();
        println!("survived");
        raise(SIGTERM);
    });
    assert!(output.status.signal() == Some(SIGTERM) && output.stdout.contains("survived"), "{output}");
}

#[test]
fn earlier_handler_is_chained_and_sig_ign_is_restored() {
    support::run_in_child_process(|| {
        set_action(SIGUSR1, count_call::<0> as *const () as usize);
        set_action(SIGHUP, libc::SIG_IGN);
        let signals = notify(&[SIGUSR1, SIGHUP]).unwrap();
        for signal in [SIGUSR1, SIGHUP] {
            raise(signal);
            assert_eq!(signals.recv(), Ok(signal));
        }
        drop(signals);
        raise(SIGUSR1);
        raise(SIGHUP);
        assert_eq!(get_call_counts(), [2, 0]);
    });
}

#[test]
fn invalid_signal_is_named_and_nothing_is_subscribed() {
    use libc::{SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGSTOP};
    let output = support::Child::new().debug("asyncpreemptoff=0").output(|| {
        assert_eq!(get_error_kind(notify(&[])), ErrorKind::InvalidInput);
        for signal in [SIGKILL, SIGSTOP, SIGSEGV, SIGBUS, SIGILL, SIGFPE, 0, -1, 32, 33, 65, i32::MIN, i32::MAX] {
            let error = notify(&[SIGTERM, signal]).unwrap_err();
            assert!(error.kind() == ErrorKind::InvalidInput && error.to_string().contains(&format!(" {signal}: ")));
        }
        let errors = (libc::SIGRTMIN()..libc::SIGRTMAX() - 2).filter_map(|signal| notify(&[signal]).err());
        errors.for_each(|error| println!("{error}"));
        raise(SIGTERM);
    });
    assert_eq!(output.status.signal(), Some(SIGTERM), "{output}");
    assert!(output.stdout.lines().count() == 1 && output.stdout.contains("the runtime uses it"), "{output}");
}

/// Installs `handler` for `SIGUSR1`, and returns the previous action.
fn install_handler(handler: SigHandler, flags: SaFlags) -> SigAction {
    // SAFETY: the callers' handlers only update atomics and call the previous handler.
    unsafe { sigaction(Signal::SIGUSR1, &SigAction::new(handler, flags, SigSet::empty())) }.unwrap()
}

static CALL_COUNTS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

extern "C" fn count_call<const INDEX: usize>(_signal: i32) {
    CALL_COUNTS[INDEX].fetch_add(1, Relaxed);
}

fn get_call_counts() -> [usize; 2] {
    CALL_COUNTS.each_ref().map(|count| count.load(Relaxed))
}

#[test]
fn subscription_chains_to_current_handler() {
    support::run_in_child_process(|| {
        let handlers = [count_call::<0>, count_call::<1>];
        for round in 1..=40 {
            for (index, handler) in handlers.into_iter().enumerate() {
                install_handler(SigHandler::Handler(handler), SaFlags::empty());
                let signals = notify(&[SIGUSR1]).unwrap();
                raise(SIGUSR1);
                assert_eq!((signals.recv(), get_call_counts()), (Ok(SIGUSR1), [round, round - 1 + index]));
            }
        }
    });
}

/// This is how `signal-hook` installs its handler.
#[test]
fn later_chaining_handler_outlives_subscription_and_forms_no_cycle() {
    static PREVIOUS: OnceLock<SigAction> = OnceLock::new();
    extern "C" fn count_and_chain(signal: i32, info: *mut libc::siginfo_t, context: *mut libc::c_void) {
        count_call::<0>(signal);
        if let Some(SigHandler::SigAction(previous)) = PREVIOUS.get().map(SigAction::handler) {
            previous(signal, info, context);
        }
    }
    support::run_in_child_process(|| {
        let first = notify(&[SIGUSR1]).unwrap();
        PREVIOUS.get_or_init(|| install_handler(SigHandler::SigAction(count_and_chain), SaFlags::empty()));
        drop(first);
        raise(SIGUSR1);
        let second = notify(&[SIGUSR1, SIGUSR2]).unwrap();
        for signal in [SIGUSR1, SIGUSR2, SIGUSR1, SIGUSR2] {
            raise(signal);
            assert_eq!(second.recv(), Ok(signal));
        }
        assert_eq!(get_call_counts(), [3, 0]);
    });
}

#[test]
fn default_action_applies_when_stale_handler_is_reinstalled() {
    let output = support::Child::new().output(|| {
        let signals = notify(&[SIGUSR1]).unwrap();
        let saved = install_handler(SigHandler::SigIgn, SaFlags::empty());
        drop(signals);
        install_handler(saved.handler(), saved.flags());
        raise(SIGUSR1);
    });
    assert_eq!(output.status.signal(), Some(SIGUSR1), "{output}");
}

#[test]
fn resethand_handler_runs_once_during_subscription() {
    let output = support::Child::new().output(|| {
        install_handler(SigHandler::Handler(count_call::<0>), SaFlags::SA_RESETHAND);
        let signals = notify(&[SIGUSR1]).unwrap();
        for _ in 0..2 {
            raise(SIGUSR1);
            assert_eq!((signals.recv(), get_call_counts()), (Ok(SIGUSR1), [1, 0]));
        }
        drop(signals);
        raise(SIGUSR1);
    });
    assert_eq!(output.status.signal(), Some(SIGUSR1), "{output}");
}

#[test]
fn blocked_signal_is_delivered_only_while_subscribed() {
    support::Child::new().block_signals(SigSet::from(Signal::SIGTERM) | Signal::SIGUSR1).run(|| {
        let send = |signal: Signal| kill(Pid::this(), signal).unwrap();
        for _ in 0..20 {
            // This stays pending, where an unblocked one would end the process.
            send(Signal::SIGTERM);
            let first = notify(&[SIGTERM]).unwrap();
            assert_eq!(first.recv(), Ok(SIGTERM));
            let second = notify(&[SIGUSR1]).unwrap();
            for (signal, receiver) in [(Signal::SIGUSR1, &second), (Signal::SIGTERM, &first)].repeat(2) {
                send(signal);
                assert_eq!(receiver.recv(), Ok(signal as i32));
            }
        }
        assert!(runtime::run(|| SigSet::thread_get_mask().unwrap().contains(Signal::SIGTERM)));
    });
}
