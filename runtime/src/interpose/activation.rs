//! Decides once, when the runtime starts, which calls can park in this process.

use crate::fallback::Fallback;
use crate::park::address::AddressTable;
use crate::{config, fiber};
use libc::{c_int, c_void, dl_phdr_info};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{io, ptr, slice};

/// 256 KiB. With 200,000 tasks on distinct words, a lookup scans 50 entries.
const FUTEX_BUCKET_COUNT: usize = 4096;

/// Whether the program uses `park_blocking_calls!`.
static IS_REQUESTED: AtomicBool = AtomicBool::new(false);
static ACTIVATION: OnceLock<Activation> = OnceLock::new();
/// The tasks that are parked in futex calls. It is set only if those calls park.
pub(super) static FUTEX_TABLE: OnceLock<AddressTable> = OnceLock::new();

struct Activation {
    /// True in this process and false in a forked child, which has copies of the tasks but none of the workers.
    is_original_process: &'static AtomicBool,
    /// The code of a shared library that replaces `malloc`. C code calls it past the global allocator's wrapper.
    malloc_code: Range<usize>,
    process_id: u32,
}

pub(super) fn request() {
    IS_REQUESTED.store(true, Relaxed);
}

#[inline]
pub(super) fn is_enabled() -> bool {
    ACTIVATION.get().is_some_and(|activation| activation.is_original_process.load(Relaxed))
}

/// Unlike [`is_enabled`], this is also false in the child of a `vfork`. It makes a system call.
pub(super) fn is_original_process_id() -> bool {
    ACTIVATION.get().is_some_and(|activation| activation.process_id == std::process::id())
}

#[inline]
pub(super) fn is_in_malloc_library(code_address: usize) -> bool {
    ACTIVATION.get().is_some_and(|activation| activation.malloc_code.contains(&code_address))
}

/// Call it once, before the first task.
pub(crate) fn start() {
    if !IS_REQUESTED.load(Relaxed) {
        return;
    }
    match activate() {
        Err(cause) => Fallback::NoParkedCalls(cause).record(),
        Ok(activation) => {
            if hooks_every_futex_call() {
                FUTEX_TABLE.get_or_init(|| AddressTable::new(FUTEX_BUCKET_COUNT));
            } else {
                let cause = "other libraries' calls bypass the hooks: park_blocking_calls! is not in the executable";
                Fallback::NoParkedFutexWaits(cause).record();
            }
            _ = ACTIVATION.set(activation);
        }
    }
}

fn activate() -> Result<Activation, String> {
    if !config::get().park_calls {
        return Err("parkcalls=0".into());
    }
    if !fiber::owns_tls() {
        return Err("tasks have no thread-locals of their own".into());
    }
    let malloc_code = find_malloc_library()?;
    let is_original_process = create_fork_flag().map_err(|error| format!("mmap failed: {error}"))?;
    Ok(Activation { is_original_process, malloc_code, process_id: std::process::id() })
}

/// Returns a flag that is true, and that a fork resets in the child.
fn create_fork_flag() -> io::Result<&'static AtomicBool> {
    extern "C" fn reset_flag() {
        if let Some(activation) = ACTIVATION.get() {
            activation.is_original_process.store(false, Relaxed);
        }
    }

    let (protection, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
    // SAFETY: the kernel chooses the address, so no mapping is replaced.
    let page = unsafe { libc::mmap(ptr::null_mut(), 1, protection, flags, -1, 0) };
    if page == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    // The advice covers raw `clone` calls. The handler covers emulators and sandboxes that do not implement the advice.
    // SAFETY: the page holds only the flag and is never unmapped, and `reset_flag` is async-signal-safe.
    let flag = unsafe {
        libc::madvise(page, 1, libc::MADV_WIPEONFORK);
        libc::pthread_atfork(None, None, Some(reset_flag));
        AtomicBool::from_ptr(page.cast())
    };
    flag.store(true, Relaxed);
    Ok(flag)
}

/// A task may wait in the table only if every library's wakes reach the table.
fn hooks_every_futex_call() -> bool {
    cfg!(target_feature = "crt-static") || find_defining_segment(c"syscall").contains(&get_own_code_address())
}

/// Returns an empty range if `malloc` is glibc's, which calls no hooked symbol.
fn find_malloc_library() -> Result<Range<usize>, String> {
    let malloc_code = find_defining_segment(c"malloc");
    if malloc_code == find_defining_segment(c"gnu_get_libc_version") {
        Ok(0..0)
    } else if malloc_code.contains(&get_own_code_address()) {
        Err("the program defines malloc, whose calls cannot be told from others".into())
    } else {
        Ok(malloc_code)
    }
}

fn get_own_code_address() -> usize {
    (start as *const ()).addr()
}

/// The loaded segment that contains the process-wide definition of `symbol`. Empty in a static build.
fn find_defining_segment(symbol: &CStr) -> Range<usize> {
    struct Search {
        address: usize,
        segment: Range<usize>,
    }

    unsafe extern "C" fn search_object(object: *mut dl_phdr_info, _size: usize, search: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        let (object, search) = unsafe { (&*object, &mut *search.cast::<Search>()) };
        // SAFETY: a loaded object has `dlpi_phnum` program headers.
        let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        for header in headers.iter().filter(|header| header.p_type == libc::PT_LOAD) {
            let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            let segment = start..start + header.p_memsz as usize;
            if segment.contains(&search.address) {
                search.segment = segment;
            }
        }
        0
    }

    if cfg!(target_feature = "crt-static") {
        return 0..0;
    }
    // SAFETY: `symbol` is a C string.
    let address = unsafe { libc::dlsym(libc::RTLD_DEFAULT, symbol.as_ptr()) }.addr();
    let mut search = Search { address, segment: 0..0 };
    // SAFETY: `search_object` expects a `Search`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(search_object), (&raw mut search).cast()) };
    search.segment
}
