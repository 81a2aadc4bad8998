//! Guards in the page tables, which are installed once and need no mapping.
//!
//! They are guard regions, or else write-protected pages. Write protection suffices on x86-64, where calls, stack probes
//! and signal frames all write. A stack that has neither gets an [`mprotect` guard](super::guard) while it runs.
//!
//! An unmapped gap below each stack was rejected: `mmap` with an address hint could fill it, and it limits the number of
//! stacks to that of mappings.

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

use crate::fallback::Fallback;
use crate::fiber::arch;
use crate::sys::write_protect::WriteProtector;
use crate::sys::{memory, process, seccomp};

enum Mechanism {
    GuardRegions,
    WriteProtection(WriteProtector),
}

static MECHANISM: OnceLock<Mechanism> = OnceLock::new();

/// Selects the mechanism, and records any fallback. Call this before the first slot is allocated. The parameters are
/// the fields of [`Options`](crate::fiber::Options).
pub(in crate::fiber) fn init(guard_regions: bool, userfaultfd: Option<bool>) {
    if guard_regions && memory::probe_guard(install_guard_region) {
        _ = MECHANISM.set(Mechanism::GuardRegions);
        return;
    }
    let cause = if guard_regions { "no guard regions, which came with Linux 6.13" } else { "guardregions=0" };
    match open_write_protector(userfaultfd) {
        Ok(protector) => {
            _ = MECHANISM.set(Mechanism::WriteProtection(protector));
            Fallback::WriteProtectedGuards(cause).record();
        }
        Err(second_cause) => Fallback::MprotectGuards(format!("{cause}; {second_cause}")).record(),
    }
}

fn open_write_protector(userfaultfd: Option<bool>) -> Result<WriteProtector, String> {
    // On aarch64 LLVM probes a large frame with loads, which would pass a write-protected guard.
    if !cfg!(target_arch = "x86_64") {
        return Err("userfaultfd is used only on x86-64".into());
    }
    match userfaultfd {
        Some(false) => return Err("userfaultfd=0".into()),
        None if seccomp::is_filtered() => return Err("under a seccomp filter, userfaultfd needs userfaultfd=1".into()),
        _ => {}
    }
    // Valgrind warns of a system call that it does not know.
    if arch::is_valgrind_running() {
        return Err("valgrind is running".into());
    }
    let protector = WriteProtector::open().map_err(|errno| format!("userfaultfd was refused: {errno}"))?;
    let is_supported = memory::probe_guard(|page| {
        protector.register(page.clone())?;
        // SAFETY: the probe's page is readable, and holds no data.
        Ok(unsafe { protector.protect(page) }?)
    });
    is_supported.then_some(protector).ok_or_else(|| "userfaultfd cannot write-protect pages".into())
}

fn install_guard_region(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: both callers own `pages`, and a guard holds no data.
    unsafe { memory::install_guard_region(pages) }
}

pub(in crate::fiber) fn uses_guard_regions() -> bool {
    matches!(MECHANISM.get(), Some(Mechanism::GuardRegions))
}

/// Aborts if the guards have been removed.
pub(super) fn verify() {
    if let Some(Mechanism::WriteProtection(protector)) = MECHANISM.get()
        && protector.was_closed()
    {
        process::abort_with(format_args!(
            "fatal runtime error: the runtime's userfaultfd descriptor was closed, so tasks' stacks have no guards\n\
             Close only descriptors that you own, or set RUNTIME_DEBUG=userfaultfd=0."
        ));
    }
}

/// Call this for a new reservation, before [`install`] is called within it.
pub(super) fn prepare_reservation(pages: Range<usize>) {
    if let Some(Mechanism::WriteProtection(protector)) = MECHANISM.get() {
        // If this fails, so does `protect`.
        _ = protector.register(pages);
    }
}

/// Returns whether `pages` are now a permanent guard.
///
/// # Safety
/// The caller owns `pages`, which are readable and hold no live data.
pub(super) unsafe fn install(pages: Range<usize>) -> io::Result<bool> {
    match MECHANISM.get() {
        Some(Mechanism::GuardRegions) => install_guard_region(pages).map(|()| true).map_err(|error| {
            let hint = "it needs free memory; RUNTIME_DEBUG=guardregions=0 selects other guards";
            io::Error::new(error.kind(), format!("cannot install a stack's guard region: {error}; {hint}"))
        }),
        Some(Mechanism::WriteProtection(protector)) => {
            // SAFETY: `pages` are readable, and hold no live data.
            let result = unsafe { protector.protect(pages) };
            if let Err(errno) = result {
                verify();
                Fallback::MprotectGuards(format!("userfaultfd failed after start-up: {errno}")).record();
            }
            Ok(result.is_ok())
        }
        None => Ok(false),
    }
}
