//! `SIGSEGV` and `SIGBUS`: their handler, and the alternate stack that it runs on.

use std::sync::OnceLock;
use std::{io, ops::Range};

use libc::{c_int, c_void, siginfo_t};

use super::action::Action;
use super::chain::{self, PreviousAction};

const SIGNALS: [c_int; 2] = [libc::SIGSEGV, libc::SIGBUS];

pub(crate) struct Fault {
    /// The faulting address. `None` if the kernel reports none, as when it could not push a signal frame.
    pub(crate) address: Option<usize>,
    pub(crate) stack_pointer: usize,
}

struct Handlers {
    observer: fn(&Fault),
    previous: [PreviousAction; SIGNALS.len()],
}

static HANDLERS: OnceLock<Handlers> = OnceLock::new();

/// Calls `observer` for every fault, on the alternate stack. If that returns, the signal's previous action
/// applies. Only the first call has an effect.
pub(crate) fn observe(observer: fn(&Fault)) {
    let previous = SIGNALS.map(|signal| PreviousAction::new(Action::get(signal).unwrap_or(Action::DEFAULT)));
    if HANDLERS.set(Handlers { observer, previous }).is_ok() {
        for signal in SIGNALS {
            // SAFETY: `on_fault` calls only `observer` and the previous handler, which are async-signal-safe.
            _ = unsafe { Action::new(on_fault, libc::SA_ONSTACK).install(signal) };
        }
    }
}

unsafe extern "C" fn on_fault(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(handlers) = HANDLERS.get() else { return };
    // SAFETY: the kernel passes both to an `SA_SIGINFO` handler.
    let (code, address, registers) =
        unsafe { ((*info).si_code, (*info).si_addr() as usize, &(*context.cast::<libc::ucontext_t>()).uc_mcontext) };
    let stack_pointer = cfg_select! {
        target_arch = "x86_64" => registers.gregs[libc::REG_RSP as usize] as usize,
        target_arch = "aarch64" => registers.sp as usize,
    };

    let is_sent_by_process = code <= 0;
    if !is_sent_by_process {
        (handlers.observer)(&Fault { address: (code != libc::SI_KERNEL).then_some(address), stack_pointer });
    }

    let previous = &handlers.previous[usize::from(signal == SIGNALS[1])];
    // SAFETY: `previous` was installed for `signal`, and the arguments are the kernel's.
    let was_handled = unsafe { previous.call(signal, info, context) };
    if was_handled || (is_sent_by_process && previous.get().is_ignored()) {
        return;
    }
    if is_sent_by_process || code == libc::SI_KERNEL {
        chain::raise_with_default_action(signal);
    } else {
        // The faulting instruction runs again.
        Action::reset(signal);
    }
}

/// Unblocks the fault signals on the calling thread. A fault that is blocked kills the process without a report.
pub(crate) fn unblock() {
    _ = super::create_set(SIGNALS).thread_unblock();
}

/// An upper bound on the stack that the kernel needs to deliver a signal.
pub(crate) fn signal_frame_size() -> usize {
    const AT_MINSIGSTKSZ: libc::c_ulong = 51;
    const RED_ZONE: usize = 128;
    // SAFETY: `getauxval` has no preconditions. Kernels that lack the entry have frames below `SIGSTKSZ`.
    libc::SIGSTKSZ.max(unsafe { libc::getauxval(AT_MINSIGSTKSZ) } as usize) + RED_ZONE
}

/// Sets the calling thread's alternate signal stack, where an empty range means none. Returns the previous one.
///
/// # Safety
/// `stack` stays writable, and has no other use, until it is replaced.
pub(crate) unsafe fn replace_alternate_stack(stack: Range<usize>) -> io::Result<Range<usize>> {
    let ss_flags = if stack.is_empty() { libc::SS_DISABLE } else { 0 };
    let new = libc::stack_t { ss_sp: stack.start as *mut _, ss_flags, ss_size: stack.len() };
    let mut old = new;
    // SAFETY: both pointers are valid, and `stack` stays writable and unused until it is replaced.
    nix::errno::Errno::result(unsafe { libc::sigaltstack(&new, &mut old) })?;
    Ok(if old.ss_flags & libc::SS_DISABLE == 0 { old.ss_sp as usize..old.ss_sp as usize + old.ss_size } else { 0..0 })
}
