//! Returns a fiber's stack bounds to code that queries its own, such as `stacker` or a garbage collector.
//!
//! glibc's `pthread_getattr_np` also asks the kernel about the thread, which fails for a fiber's id. This definition
//! replaces it at link time. The symbol is weak, so that a program may hold two versions of this crate; the first
//! then answers for its own fibers only.

use libc::{c_int, pthread_attr_t, pthread_t};

use crate::fiber::stack::overflow;

// Stable Rust has no attribute for weak symbols. The condition is for LTO, which joins all crates' assembly.
std::arch::global_asm!(
    ".ifndef pthread_getattr_np",
    ".pushsection .text.pthread_getattr_np, \"ax\"",
    ".balign 4",
    ".weak pthread_getattr_np",
    ".type pthread_getattr_np, STT_FUNC",
    "pthread_getattr_np:",
    #[cfg(target_arch = "x86_64")]
    "jmp {0}",
    #[cfg(target_arch = "aarch64")]
    "bti c\nb {0}",
    ".size pthread_getattr_np, . - pthread_getattr_np",
    ".popsection",
    ".endif",
    sym pthread_getattr_np,
);

/// Refers to the symbol, without which a linker would leave its definition in this crate's archive.
pub(super) fn link() {
    std::hint::black_box(libc::pthread_getattr_np as *const ());
}

pub(in crate::fiber) unsafe extern "C" fn pthread_getattr_np(
    thread: pthread_t,
    attributes: *mut pthread_attr_t,
) -> c_int {
    let mut fiber = None;
    // SAFETY: the caller passes a live thread and writable attributes, which are initialized before they are set.
    unsafe {
        if thread == libc::pthread_self() {
            overflow::with_running(|running| fiber = Some((running.stack.bounds(), running.stack.slot.guard())));
        }
        let Some((frames, guard)) = fiber else { return call_glibc_getattr(thread, attributes) };
        libc::pthread_attr_init(attributes);
        libc::pthread_attr_setguardsize(attributes, guard.len());
        libc::pthread_attr_setstack(attributes, frames.start as *mut _, frames.len())
    }
}

#[cfg(target_feature = "crt-static")]
unsafe extern "C" {
    #[link_name = "__pthread_getattr_np"]
    fn call_glibc_getattr(thread: pthread_t, attributes: *mut pthread_attr_t) -> c_int;
}

#[cfg(not(target_feature = "crt-static"))]
unsafe fn call_glibc_getattr(thread: pthread_t, attributes: *mut pthread_attr_t) -> c_int {
    use std::sync::atomic::AtomicPtr;
    use std::sync::atomic::Ordering::Relaxed;

    type Getattr = unsafe extern "C" fn(pthread_t, *mut pthread_attr_t) -> c_int;

    // No lock: a thread that waited here for `dlsym` could be holding the loader's.
    static NEXT: AtomicPtr<libc::c_void> = AtomicPtr::new(std::ptr::null_mut());
    // SAFETY: the next definition of this function has its signature, and the arguments are the caller's.
    unsafe {
        if NEXT.load(Relaxed).is_null() {
            NEXT.store(libc::dlsym(libc::RTLD_NEXT, c"pthread_getattr_np".as_ptr()), Relaxed);
        }
        let next = std::mem::transmute::<*mut libc::c_void, Option<Getattr>>(NEXT.load(Relaxed));
        next.map_or(libc::ENOSYS, |next| next(thread, attributes))
    }
}
