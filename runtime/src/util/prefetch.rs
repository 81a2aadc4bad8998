//! Hints to the CPU's cache.

pub(crate) const CACHE_LINE: usize = 64;

/// Starts to fetch the line at `address`, which need not be valid.
#[inline(always)]
pub(crate) fn prefetch(address: usize) {
    // SAFETY: a prefetch neither faults nor changes anything that a program can see.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(std::ptr::without_provenance(address));
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, nomem, preserves_flags));
    }
}
