//! Address space: reserving it, guarding it and releasing its pages.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::ptr;

use libc::c_int;
use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use super::syscall;

/// Makes pages fault without splitting their mapping (Linux 6.13).
const MADV_GUARD_INSTALL: c_int = 102;
/// Stands for a pidfd of the calling thread (Linux 6.15).
const PIDFD_SELF: c_int = -10_000;
/// The kernel's default for `vm.max_map_count`.
const DEFAULT_MAPPING_LIMIT: usize = 65_530;

/// The access that pages allow.
#[derive(Clone, Copy)]
#[repr(i32)]
pub(crate) enum Access {
    None = libc::PROT_NONE,
    ReadWrite = libc::PROT_READ | libc::PROT_WRITE,
}

pub(crate) fn page_size() -> usize {
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_PAGESZ) as usize }
}

/// Rounds `address` down to a multiple of `alignment`, a power of two.
pub(crate) fn align_down(address: usize, alignment: usize) -> usize {
    address & !(alignment - 1)
}

/// Loads a word that may be uninitialized, or written through a borrow, so that a Rust load would be unsound.
///
/// # Safety
/// `address` is mapped.
#[inline(always)]
pub(crate) unsafe fn read_word(address: usize) -> usize {
    let word;
    // SAFETY: `address` is mapped.
    unsafe {
        std::arch::asm!(
            cfg_select! {
                target_arch = "x86_64" => "mov {0}, [{0}]",
                target_arch = "aarch64" => "ldr {0}, [{0}]",
            },
            inout(reg) address => word,
            options(nostack, readonly, preserves_flags),
        );
    }
    word
}

/// Reserves `len` zeroed, writable bytes that cost memory only where they are touched, one small page at a time.
pub(crate) fn reserve(len: usize) -> io::Result<Range<usize>> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    // After `mlockall(MCL_FUTURE)` the kernel would populate an accessible mapping, so this one starts inaccessible.
    // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
    let start = unsafe { libc::mmap(ptr::null_mut(), len, Access::None as c_int, flags, -1, 0) };
    if start == libc::MAP_FAILED {
        return Err(io::Error::last_os_error());
    }
    let pages = start as usize..start as usize + len;
    // SAFETY: the mapping is new, so no other code uses it and it holds no data.
    unsafe {
        if is_locked(pages.clone()) {
            lock_on_fault(pages.clone());
        }
        // This fails only on a kernel without huge pages.
        _ = advise(pages.clone(), libc::MADV_NOHUGEPAGE);
        if let Err(error) = set_access(pages.clone(), Access::ReadWrite) {
            _ = unreserve(pages);
            return Err(error);
        }
    }
    Ok(pages)
}

/// Ends a reservation, and frees its page tables.
///
/// # Safety
/// `pages` came from [`reserve`], and no code uses them any more.
pub(crate) unsafe fn unreserve(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: no reference into `pages` is live.
    check_status(unsafe { libc::munmap(pages.start as *mut _, pages.len()) })
}

/// Frees the memory behind `pages`, which then read as zeros. Fails with `EINVAL` if they are locked.
///
/// # Safety
/// The caller owns `pages`, and they hold no live data.
pub(crate) unsafe fn discard(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: `pages` hold no live data.
    unsafe { advise(pages, libc::MADV_DONTNEED) }
}

/// Zeroes `pages`, locked or not, and frees their memory. Before Linux 5.18, locked pages stay resident.
///
/// # Safety
/// As for [`discard`], and `pages` are writable.
pub(crate) unsafe fn reset(pages: Range<usize>) {
    // SAFETY: `pages` are writable, and hold no live data.
    unsafe {
        if discard(pages.clone()).is_err() && advise(pages.clone(), libc::MADV_DONTNEED_LOCKED).is_err() {
            (pages.start as *mut u8).write_bytes(0, pages.len());
        }
    }
}

/// Makes `pages` fault for as long as they are reserved, without using a mapping.
///
/// # Safety
/// As for [`discard`].
pub(crate) unsafe fn install_guard_region(pages: Range<usize>) -> io::Result<()> {
    // SAFETY: `pages` hold no live data.
    unsafe {
        let result = advise(pages.clone(), MADV_GUARD_INSTALL);
        if result.is_ok() || !is_locked(pages.clone()) {
            return result;
        }
        // The kernel installs no guard region in a locked mapping. Locking the pages again merges it with its neighbors.
        check_status(libc::munlock(pages.start as *const _, pages.len()))?;
        let result = advise(pages.clone(), MADV_GUARD_INSTALL);
        lock_on_fault(pages);
        result
    }
}

/// Installs a guard region in each of `guards`, and makes each of `populated` resident, with one system call for each
/// list. Returns whether all the guards are installed. It needs Linux 6.15, and a seccomp filter may forbid it.
///
/// # Safety
/// As for [`discard`], for each of `guards`.
pub(crate) unsafe fn prepare_stacks(
    guards: impl Iterator<Item = Range<usize>>,
    populated: impl Iterator<Item = Range<usize>>,
) -> bool {
    // SAFETY: the guards hold no live data, and populating changes no contents.
    unsafe {
        let is_guarded = advise_all(guards, MADV_GUARD_INSTALL);
        if is_guarded {
            advise_all(populated, libc::MADV_POPULATE_WRITE);
        }
        is_guarded
    }
}

/// Whether a write to an unused page faults after `install_guard`. Emulators accept requests that they then ignore.
pub(crate) fn probe_guard(install_guard: impl FnOnce(Range<usize>) -> io::Result<()>) -> bool {
    let Ok(page) = reserve(page_size()) else { return false };
    let is_installed = install_guard(page.clone()).is_ok();
    // SAFETY: no other code uses `page`. `uname` writes less than a page there, or reports the fault as an error.
    unsafe {
        let is_supported = is_installed && Errno::result(libc::uname(page.start as *mut _)) == Err(Errno::EFAULT);
        _ = unreserve(page);
        is_supported
    }
}

/// Changes the protection of `pages`. Differing from their neighbors splits their mapping in three.
///
/// # Safety
/// As for [`discard`].
pub(crate) unsafe fn set_access(pages: Range<usize>, access: Access) -> io::Result<()> {
    // SAFETY: no reference into `pages` is live.
    check_status(unsafe { libc::mprotect(pages.start as *mut _, pages.len(), access as c_int) })
}

/// Has the calling thread's malloc arena grow by about `size` bytes in a few steps, which stay accessible once they are free.
pub(crate) fn grow_heap(size: usize) {
    /// Below malloc's threshold for a mapping of its own.
    const STEP_SIZE: usize = 120 << 10;
    // SAFETY: `malloc` has no preconditions.
    let blocks: Vec<*mut libc::c_void> = (0..size / STEP_SIZE).map(|_| unsafe { libc::malloc(STEP_SIZE) }).collect();
    // SAFETY: each pointer is null or from `malloc`, and is freed once.
    std::hint::black_box(blocks).into_iter().for_each(|block| unsafe { libc::free(block) });
}

/// Has malloc return its free pages to the kernel. It locks each arena, and walks all its free blocks.
pub(crate) fn trim_heap() {
    #[cfg(target_env = "gnu")]
    // SAFETY: `malloc_trim` has no preconditions.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// The maximum number of mappings of a process.
pub(crate) fn read_mapping_limit() -> usize {
    let setting = fs::read_to_string("/proc/sys/vm/max_map_count").ok();
    setting.and_then(|text| text.trim().parse().ok()).unwrap_or(DEFAULT_MAPPING_LIMIT)
}

/// The number of mappings of this process. The kernel takes about 1 µs to list each.
pub(crate) fn count_mappings() -> Option<usize> {
    let mut maps = BufReader::new(File::open("/proc/self/maps").ok()?);
    let mut mapping_count = 0;
    while maps.skip_until(b'\n').ok()? > 0 {
        mapping_count += 1;
    }
    Some(mapping_count)
}

/// The total size of this process's mappings, in pages.
pub(crate) fn read_virtual_page_count() -> Option<usize> {
    fs::read_to_string("/proc/self/statm").ok()?.split(' ').next()?.parse().ok()
}

/// Names the limits that can have made [`reserve`] fail with `error`.
pub(crate) fn describe_reservation_limits(error: &io::Error) -> String {
    let describe_limit = |resource: Resource, name: &str| {
        let (limit, _) = getrlimit(resource).ok()?;
        (limit != libc::RLIM_INFINITY).then(|| format!("{name} of {limit} bytes"))
    };
    if error.raw_os_error() == Some(libc::EAGAIN)
        && let Some(limit) = describe_limit(Resource::RLIMIT_MEMLOCK, "RLIMIT_MEMLOCK (ulimit -l)")
    {
        return format!("{limit}, which counts whole stacks after mlockall");
    }
    // The kernel reports all of these as `ENOMEM`.
    let limits = [
        describe_limit(Resource::RLIMIT_AS, "RLIMIT_AS (ulimit -v)"),
        describe_limit(Resource::RLIMIT_DATA, "RLIMIT_DATA"),
        Some(format!("vm.max_map_count of {}, vm.overcommit_memory or the address space", read_mapping_limit())),
    ];
    limits.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// Whether `pages` are locked. It makes no locking system call, which a sandbox may forbid to a program that makes none.
///
/// # Safety
/// As for [`discard`].
unsafe fn is_locked(pages: Range<usize>) -> bool {
    // SAFETY: `pages` hold no live data.
    unsafe { discard(pages) }.is_err_and(|error| error.raw_os_error() == Some(libc::EINVAL))
}

/// Locks each of `pages` when it is first touched. A failure leaves them as they were.
fn lock_on_fault(pages: Range<usize>) {
    // SAFETY: locking changes no contents.
    unsafe { libc::mlock2(pages.start as *const _, pages.len(), libc::MLOCK_ONFAULT) };
}

/// # Safety
/// `advice` destroys no live data in `pages`.
unsafe fn advise(pages: Range<usize>, advice: c_int) -> io::Result<()> {
    // SAFETY: `advice` destroys no live data.
    check_status(unsafe { libc::madvise(pages.start as *mut _, pages.len(), advice) })
}

/// Returns whether `advice` was applied to all of `ranges`.
///
/// # Safety
/// As for [`advise`], for each of `ranges`.
unsafe fn advise_all(ranges: impl Iterator<Item = Range<usize>>, advice: c_int) -> bool {
    let vectors: Vec<libc::iovec> =
        ranges.map(|pages| libc::iovec { iov_base: pages.start as *mut _, iov_len: pages.len() }).collect();
    let arguments = [PIDFD_SELF as usize, vectors.as_ptr().expose_provenance(), vectors.len(), advice as usize];
    // SAFETY: the kernel only reads `vectors`, and `advice` destroys no live data.
    let result = unsafe { syscall::call(libc::SYS_process_madvise, arguments) };
    result == Ok(vectors.iter().map(|vector| vector.iov_len).sum())
}

fn check_status(status: c_int) -> io::Result<()> {
    (status == 0).ok_or_else(io::Error::last_os_error)
}
