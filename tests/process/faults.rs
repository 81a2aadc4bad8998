//! A `SIGSEGV` handler that was installed before the runtime's behaves as if the kernel had called it.

use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, raise, sigaction};
use std::os::unix::process::ExitStatusExt;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use support::Child;

fn install_handler_and_start(handler: extern "C" fn(i32), flags: SaFlags, mask: SigSet) {
    // SAFETY: the callers' handlers use only atomics and async-signal-safe calls.
    unsafe { sigaction(Signal::SIGSEGV, &SigAction::new(SigHandler::Handler(handler), flags, mask)) }.unwrap();
    runtime::run(|| ());
}

#[test]
fn resethand_handler_runs_once() {
    extern "C" fn report_crash(_signal: i32) {
        static CALL_COUNT: AtomicU32 = AtomicU32::new(0);
        if CALL_COUNT.fetch_add(1, Relaxed) > 0 {
            // SAFETY: `_exit` has no preconditions.
            unsafe { libc::_exit(99) }
        }
        _ = nix::unistd::write(std::io::stdout(), b"crashed");
    }
    let output = Child::new().output(|| {
        install_handler_and_start(report_crash, SaFlags::SA_RESETHAND, SigSet::empty());
        // SAFETY: the first page is never mapped, so the write faults and changes no memory.
        runtime::run(|| unsafe { std::ptr::without_provenance_mut::<u8>(8).write_volatile(1) });
    });
    assert!(output.status.signal() == Some(libc::SIGSEGV) && output.stdout.starts_with("crashed"), "{output}");
}

#[test]
fn handler_runs_with_its_mask_and_nodefer() {
    static CORRECT_CALL_COUNT: AtomicU32 = AtomicU32::new(0);
    extern "C" fn check_mask(_signal: i32) {
        if SigSet::thread_get_mask().is_ok_and(|mask| mask.contains(Signal::SIGUSR1) && !mask.contains(Signal::SIGSEGV))
        {
            CORRECT_CALL_COUNT.fetch_add(1, Relaxed);
        }
    }
    support::run_in_child_process(|| {
        install_handler_and_start(check_mask, SaFlags::SA_NODEFER, Signal::SIGUSR1.into());
        raise(Signal::SIGSEGV).unwrap();
        assert_eq!(CORRECT_CALL_COUNT.load(Relaxed), 1);
        assert!(!SigSet::thread_get_mask().unwrap().contains(Signal::SIGUSR1));
    });
}
