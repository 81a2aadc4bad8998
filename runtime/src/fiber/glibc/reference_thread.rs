//! A real thread whose block shows what glibc sets up for a new thread.
//!
//! It copies its block as soon as it starts, calls `malloc` and `getrandom`, and copies the block again. The differences
//! show where those two functions keep their per-thread state.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::{io, ptr};

use nix::sys::signal::{SigSet, SigmaskHow};

use super::layout::{KEY_COUNT, Layout, WORD, get_field};
use super::symbols::{Unsupported, find_symbol};
use super::thread_list::ThreadList;
use crate::fiber::arch;
use crate::sys::memory;
use crate::sys::thread::{PthreadCreate, RawThread, ThreadStack};

const FRAMES_SIZE: usize = 256 << 10;

/// The observations of a thread that has exited.
pub(super) struct ReferenceThread {
    pub(super) stack: Range<usize>,
    pub(super) thread_pointer: usize,
    pub(super) at_start: Vec<usize>,
    pub(super) after_use: Vec<usize>,
    pub(super) has_key_values: bool,
}

/// The thread has exclusive access to `result` until it sets `is_done`.
struct ReferenceThreadArgs {
    result: *mut ReferenceThread,
    block_start: isize,
    /// Absent from a static program that links another malloc.
    malloc_and_free: Option<(unsafe extern "C" fn(usize) -> *mut c_void, unsafe extern "C" fn(*mut c_void))>,
    is_done: AtomicBool,
}

impl ReferenceThread {
    /// Uses glibc's own `pthread_create`, since an interposer runs its code on the new thread before the start routine.
    pub(super) fn observe(layout: &Layout, list: &ThreadList) -> Result<ReferenceThread, Unsupported> {
        // In a static program an interposer replaces the public name.
        let name = if cfg!(target_feature = "crt-static") { c"__pthread_create" } else { c"pthread_create" };
        // SAFETY: both names have the type `PthreadCreate`.
        ReferenceThread::observe_with(unsafe { find_symbol(name)? }, layout, list)
    }

    /// Supplies the stack, so that it is zeroed, its bounds are known, and the thread is in the same list as fibers.
    pub(super) fn observe_with(
        pthread_create: PthreadCreate,
        layout: &Layout,
        list: &ThreadList,
    ) -> Result<ReferenceThread, Unsupported> {
        let describe_error = |error: io::Error| format!("cannot start the reference thread: {error}");
        let size = (FRAMES_SIZE + 2 * (layout.block.len() + layout.alignment)).next_multiple_of(memory::page_size());
        let copy = vec![0; layout.block.len() / WORD];
        let mut result = ReferenceThread {
            stack: memory::reserve(size).map_err(describe_error)?,
            thread_pointer: 0,
            at_start: copy.clone(),
            after_use: copy,
            has_key_values: false,
        };
        let is_listed = result.run(pthread_create, layout, list);
        // SAFETY: the thread has been joined, or was never created.
        _ = unsafe { memory::unreserve(result.stack.clone()) };
        is_listed.map_err(describe_error)?.ok_or("a new thread is missing from glibc's thread list")?;
        Ok(result)
    }

    /// Returns whether the thread was in `list`.
    fn run(&mut self, pthread_create: PthreadCreate, layout: &Layout, list: &ThreadList) -> io::Result<bool> {
        let stack = ThreadStack::Caller(self.stack.clone());
        let args = ReferenceThreadArgs {
            result: self,
            block_start: layout.block.start,
            // SAFETY: these are `malloc` and `free`.
            malloc_and_free: unsafe { find_symbol(c"__libc_malloc").ok().zip(find_symbol(c"__libc_free").ok()) },
            is_done: AtomicBool::new(false),
        };
        // The thread inherits this mask, so none of the program's handlers modifies its thread-locals.
        let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
        // SAFETY: the stack and `args` outlive the thread, which is joined below.
        let thread =
            unsafe { RawThread::create(pthread_create, stack, copy_block, (&raw const args).cast_mut().cast()) };
        // Restoring a mask that was just read cannot fail.
        _ = mask.thread_set_mask();
        let thread = thread?;

        // Joining writes to the control block, so it must wait for the copies.
        while !args.is_done.load(Acquire) {
            crate::sys::syscall::yield_thread();
        }
        let is_listed = list.contains(get_field(self.thread_pointer, layout.list_node));
        // SAFETY: the thread runs on the caller's stack.
        unsafe { thread.join() };
        Ok(is_listed)
    }
}

/// The start routine. It uses no Rust thread-local, and no allocator but glibc's.
extern "C" fn copy_block(args: *mut c_void) -> *mut c_void {
    // SAFETY: `run` passes its arguments, and does not access `result` before `is_done` is set.
    let (args, result) = unsafe {
        let args = &*args.cast::<ReferenceThreadArgs>();
        (args, &mut *args.result)
    };
    result.thread_pointer = arch::thread_pointer();
    let block = get_field::<usize>(result.thread_pointer, args.block_start);
    let copy_to = |copy: &mut [usize]| {
        for (index, word) in copy.iter_mut().enumerate() {
            // SAFETY: `copy` has the length of a block.
            *word = unsafe { block.add(index).read_volatile() };
        }
    };

    copy_to(&mut result.at_start);
    if let Some((malloc, free)) = args.malloc_and_free {
        // SAFETY: the allocation is freed once.
        unsafe { free(malloc(WORD)) };
    }
    // SAFETY: the buffer has the length given.
    unsafe { libc::getrandom([0_u8].as_mut_ptr().cast(), 1, libc::GRND_NONBLOCK) };
    copy_to(&mut result.after_use);
    // SAFETY: glibc returns null for a key that does not exist.
    result.has_key_values = (0..KEY_COUNT).any(|key| !unsafe { libc::pthread_getspecific(key as _) }.is_null());
    args.is_done.store(true, Release);
    ptr::null_mut()
}
