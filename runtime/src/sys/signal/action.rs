//! The crate's only `sigaction` wrapper. Every function here is async-signal-safe.

use libc::{c_int, c_void, siginfo_t};
use nix::errno::Errno;
use nix::sys::signal::SigSet;
use std::{io, mem, ptr};

/// A handler with the `SA_SIGINFO` signature.
pub(crate) type Handler = unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void);

/// A signal's disposition. Invariant: `SA_SIGINFO` in the flags matches the signature of the handler.
#[derive(Clone, Copy)]
pub(crate) struct Action(libc::sigaction);

impl Action {
    /// `SIG_DFL`.
    // SAFETY: every field is an integer or an optional function pointer, and `SIG_DFL` is 0.
    pub(crate) const DEFAULT: Action = Action(unsafe { mem::zeroed() });

    /// Calls `handler`, with the `SA_*` bits of `flags` and an empty mask.
    pub(crate) fn new(handler: Handler, flags: c_int) -> Action {
        Action(libc::sigaction { sa_flags: flags, ..Action::DEFAULT.0 }).with_handler(handler)
    }

    /// Replaces the handler, and keeps the flags and the mask.
    pub(crate) fn with_handler(self, handler: Handler) -> Action {
        let sa_flags = self.0.sa_flags | libc::SA_SIGINFO;
        Action(libc::sigaction { sa_sigaction: handler as usize, sa_flags, ..self.0 })
    }

    /// Blocks the signals of `mask` while the handler runs.
    pub(crate) fn with_mask(self, mask: SigSet) -> Action {
        Action(libc::sigaction { sa_mask: *mask.as_ref(), ..self.0 })
    }

    /// Blocks every signal while the handler runs, including libc's reserved signals, which `SigSet::all` omits.
    pub(crate) fn with_full_mask(mut self) -> Action {
        set_kernel_mask(&mut self.0.sa_mask, u64::MAX);
        self
    }

    /// Reads the current action of `signal`.
    pub(crate) fn get(signal: c_int) -> io::Result<Action> {
        // SAFETY: nothing is installed.
        unsafe { exchange(signal, None) }
    }

    /// Installs this action for `signal`, and returns the previous one.
    ///
    /// # Safety
    /// The handler, if any, is sound to run for `signal` at any instruction of any thread.
    pub(crate) unsafe fn install(self, signal: c_int) -> io::Result<Action> {
        // SAFETY: the handler is sound for `signal`, by this function's contract.
        unsafe { exchange(signal, Some(self)) }
    }

    /// Installs `SIG_DFL` for `signal`.
    pub(crate) fn reset(signal: c_int) {
        // SAFETY: the default action has no handler.
        _ = unsafe { Action::DEFAULT.install(signal) };
    }

    pub(super) fn mask(&self) -> SigSet {
        // SAFETY: the mask is initialized.
        unsafe { SigSet::from_sigset_t_unchecked(self.0.sa_mask) }
    }

    pub(crate) fn is_default(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_DFL
    }

    pub(crate) fn is_ignored(&self) -> bool {
        self.0.sa_sigaction == libc::SIG_IGN
    }

    /// Whether the disposition is a function: neither `SIG_DFL` nor `SIG_IGN`.
    pub(crate) fn has_handler(&self) -> bool {
        !self.is_default() && !self.is_ignored()
    }

    pub(crate) fn has_same_handler(&self, other: &Action) -> bool {
        self.0.sa_sigaction == other.0.sa_sigaction
    }

    pub(crate) fn has_flag(&self, flag: c_int) -> bool {
        self.0.sa_flags & flag != 0
    }

    /// Calls the handler, if there is one. Uses no thread-local.
    ///
    /// # Safety
    /// The caller is a signal handler, and passes on the three arguments that the kernel gave it. This action was
    /// installed for `signal`.
    pub(crate) unsafe fn call(&self, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
        if !self.has_handler() {
            return;
        }
        if self.has_flag(libc::SA_SIGINFO) {
            // SAFETY: with `SA_SIGINFO` the handler takes the kernel's three arguments.
            unsafe { mem::transmute::<usize, Handler>(self.0.sa_sigaction)(signal, info, context) }
        } else {
            // SAFETY: without `SA_SIGINFO` the handler takes only the signal number.
            unsafe { mem::transmute::<usize, unsafe extern "C" fn(c_int)>(self.0.sa_sigaction)(signal) }
        }
    }
}

impl PartialEq for Action {
    fn eq(&self, other: &Action) -> bool {
        self.has_same_handler(other)
            && self.0.sa_flags == other.0.sa_flags
            && get_kernel_mask(&self.0.sa_mask) == get_kernel_mask(&other.0.sa_mask)
    }
}

/// The 64 bits of `set` that the kernel uses. libc leaves the others unspecified.
pub(super) fn get_kernel_mask(set: &libc::sigset_t) -> u64 {
    // SAFETY: a `sigset_t` is an array of `u64`.
    unsafe { ptr::from_ref(set).cast::<u64>().read() }
}

fn set_kernel_mask(set: &mut libc::sigset_t, mask: u64) {
    // SAFETY: a `sigset_t` is an array of `u64`.
    unsafe { ptr::from_mut(set).cast::<u64>().write(mask) }
}

/// Whether libc reserves `signal` for thread cancellation or `setuid`.
pub(crate) fn is_reserved_by_libc(signal: c_int) -> bool {
    (32..libc::SIGRTMIN()).contains(&signal)
}

/// # Safety
/// `new` meets the condition of [`Action::install`].
unsafe fn exchange(signal: c_int, new: Option<Action>) -> io::Result<Action> {
    if is_reserved_by_libc(signal) {
        // SAFETY: the two functions have the same contract.
        return unsafe { exchange_reserved(signal, new) };
    }
    let mut old = Action::DEFAULT;
    // SAFETY: both pointers are valid for the call, and the new handler is sound for `signal`.
    Errno::result(unsafe { libc::sigaction(signal, new.as_ref().map_or(ptr::null(), |new| &new.0), &mut old.0) })?;
    Ok(old)
}

/// libc's `sigaction` rejects its reserved signals, so this makes the system call. Derive `new` from the current action
/// with [`Action::with_handler`]: on x86-64 the kernel needs libc's `sa_restorer`.
///
/// # Safety
/// `new` meets the condition of [`Action::install`].
unsafe fn exchange_reserved(signal: c_int, new: Option<Action>) -> io::Result<Action> {
    #[derive(Default)]
    #[repr(C)]
    struct KernelAction {
        handler: usize,
        flags: u64,
        restorer: Option<extern "C" fn()>,
        mask: u64,
    }

    let new = new.map(|new| KernelAction {
        handler: new.0.sa_sigaction,
        flags: new.0.sa_flags.cast_unsigned().into(),
        restorer: new.0.sa_restorer,
        mask: get_kernel_mask(&new.0.sa_mask),
    });
    let new_pointer = new.as_ref().map_or(ptr::null(), ptr::from_ref);
    let mut old = KernelAction::default();
    // SAFETY: both pointers are null or point to the kernel's `struct sigaction`, whose mask has the size given.
    Errno::result(unsafe {
        libc::syscall(libc::SYS_rt_sigaction, signal, new_pointer, &raw mut old, size_of::<u64>())
    })?;
    let mut action = Action::DEFAULT;
    action.0.sa_sigaction = old.handler;
    action.0.sa_flags = old.flags as c_int;
    action.0.sa_restorer = old.restorer;
    set_kernel_mask(&mut action.0.sa_mask, old.mask);
    Ok(action)
}
