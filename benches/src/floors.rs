//! What stacks like the runtime's cost with no runtime at all: lower bounds for `parked_time` and `gossip`.

use std::time::Instant;
use std::{io, ptr};

use harness::{compute_digest, elapsed_ns_per, exit_not_applicable, split_count};
use libc::{c_int, iovec};

use crate::blocking::run_on_threads;

const PAGE_SIZE: usize = 4096;
const GUARD_SIZE: usize = 64 << 10;
const SLOT_SIZE: usize = (1 << 20) + GUARD_SIZE + 9 * PAGE_SIZE;
const BATCH_SIZE: usize = 64;
/// From Linux 6.13 and 6.15.
const MADV_GUARD_INSTALL: c_int = 102;
const PIDFD_SELF: c_int = -10000;

/// Returns the address of `count` slots, which stay mapped.
fn map_slots(count: usize) -> usize {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE | libc::MAP_STACK;
    // SAFETY: a new mapping at an address of the kernel's choice overlaps nothing.
    let start =
        unsafe { libc::mmap(ptr::null_mut(), count * SLOT_SIZE, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    assert_ne!(start, libc::MAP_FAILED, "cannot map {count} slots");
    start.expose_provenance()
}

/// Applies `advice` to `ranges` of this process, and returns the number of bytes advised.
///
/// # Safety
///
/// `ranges` must hold no data that is in use.
unsafe fn advise_ranges(ranges: &[iovec], advice: c_int) -> io::Result<usize> {
    // SAFETY: the kernel reads `ranges.len()` entries, and the memory that they describe is unused.
    let size =
        unsafe { libc::syscall(libc::SYS_process_madvise, PIDFD_SELF, ranges.as_ptr(), ranges.len(), advice, 0) };
    usize::try_from(size).map_err(|_| io::Error::last_os_error())
}

/// Gives each of `n` stacks a guard region and two pages, in batches, on a thread for each P.
pub fn stacks_floor(n: usize) -> f64 {
    let guard = iovec { iov_base: ptr::with_exposed_provenance_mut(map_slots(1)), iov_len: GUARD_SIZE };
    // SAFETY: the range lies in a new mapping, which holds no data.
    let probe = unsafe { advise_ranges(&[guard], MADV_GUARD_INSTALL) };
    // An older kernel lacks the system call, `PIDFD_SELF` or the advice.
    if let Err(error) = probe
        && let Some(libc::ENOSYS | libc::EBADF | libc::EINVAL) = error.raw_os_error()
    {
        exit_not_applicable("stacks_floor", "needs_linux_6.15");
    }
    let thread_count = runtime::max_procs();
    let batch_count = split_count(n, thread_count * BATCH_SIZE);
    let start = Instant::now();
    run_on_threads(thread_count, &|_| {
        let slots = map_slots(batch_count * BATCH_SIZE);
        for batch in 0..batch_count {
            let top_pages = (libc::MADV_POPULATE_WRITE, SLOT_SIZE - 2 * PAGE_SIZE, 2 * PAGE_SIZE);
            for (advice, offset, iov_len) in [(MADV_GUARD_INSTALL, 0, GUARD_SIZE), top_pages] {
                let ranges: [iovec; BATCH_SIZE] = std::array::from_fn(|index| {
                    let address = slots + (batch * BATCH_SIZE + index) * SLOT_SIZE + offset;
                    iovec { iov_base: ptr::with_exposed_provenance_mut(address), iov_len }
                });
                // SAFETY: the ranges lie in this thread's mapping, which holds no data.
                let size = unsafe { advise_ranges(&ranges, advice) }.expect("process_madvise failed");
                assert_eq!(size, BATCH_SIZE * iov_len, "process_madvise with advice {advice} was partial");
            }
        }
    });
    elapsed_ns_per(start, thread_count * batch_count * BATCH_SIZE)
}

/// Reads a byte in each of the two top pages of one of 2,500 stacks, `n` times. Each choice depends on the last read.
pub fn resume_floor(n: usize) -> f64 {
    const STACK_COUNT: usize = 2500;
    let slots = map_slots(STACK_COUNT);
    let get_bytes = |index: usize| {
        let top = slots + (index + 1) * SLOT_SIZE - 1 - index % 16 * 64;
        [top, top - PAGE_SIZE].map(ptr::with_exposed_provenance_mut::<u8>)
    };
    // SAFETY: the bytes lie in the mapping, which only this thread uses.
    (0..STACK_COUNT).flat_map(get_bytes).for_each(|byte| unsafe { byte.write(1) });
    let (start, mut sum) = (Instant::now(), 0);
    for _ in 0..n {
        // SAFETY: the bytes were initialized above.
        let values = get_bytes(compute_digest(sum, 1) % STACK_COUNT).map(|byte| unsafe { byte.read_volatile() });
        sum += usize::from(values[0] + values[1]);
    }
    assert_eq!(sum, 2 * n);
    elapsed_ns_per(start, n)
}
