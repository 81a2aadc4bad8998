//! What glibc does for a thread's thread-locals when it ends, done for a fiber.

use std::ffi::{c_char, c_int, c_ulong, c_void};
use std::{mem, ptr};

use super::layout::{KEY_COUNT, Layout, WORD, find_control_field, get_field};
use super::symbols::{Unsupported, find_field_offset, find_symbol};

/// A thread keeps its values for pthread keys in blocks. The first is inside the control block; the rest are allocated.
const KEY_BLOCK_COUNT: usize = KEY_COUNT / KEYS_PER_BLOCK;
const KEYS_PER_BLOCK: usize = 32;
/// `PTHREAD_DESTRUCTOR_ITERATIONS`.
const ROUND_COUNT: usize = 4;

#[repr(C)]
struct Key {
    generation: usize,
    destructor: Option<unsafe extern "C" fn(*mut c_void)>,
}

/// The start of `<resolv.h>`'s `struct __res_state`.
#[repr(C)]
struct Resolver {
    timeouts: [c_int; 2],
    options: c_ulong,
    name_servers: c_int,
}

/// The functions that are optional are missing from a static program that does not need them.
pub(super) struct Destructors {
    /// Runs the destructors of Rust's and C++'s thread-locals.
    call_tls_dtors: Option<unsafe extern "C" fn()>,
    /// The address of the process's table of keys.
    keys: usize,
    /// The offset of a thread's pointers to its key blocks.
    key_blocks: isize,
    resolver: Option<(unsafe extern "C" fn() -> *mut Resolver, unsafe extern "C" fn(*mut Resolver))>,
    dlerror: Option<unsafe extern "C" fn() -> *mut c_char>,
}

impl Destructors {
    pub(super) fn discover(layout: &Layout) -> Result<Destructors, Unsupported> {
        find_field_offset(c"_thread_db___pthread_keys", size_of::<Key>(), KEY_COUNT)?;
        find_field_offset(c"_thread_db_pthread_key_data_level2_data", 2 * WORD, KEYS_PER_BLOCK)?;
        let destructor = find_field_offset(c"_thread_db_pthread_key_struct_destr", WORD, 1)?;
        (destructor as usize == mem::offset_of!(Key, destructor)).ok_or("glibc's key table is unknown")?;
        let key_blocks = find_control_field(&layout.control, c"_thread_db_pthread_specific", WORD, KEY_BLOCK_COUNT)?;
        // SAFETY: the fields have the symbols' types.
        unsafe {
            let call_tls_dtors = find_symbol(c"__call_tls_dtors");
            Ok(Destructors {
                call_tls_dtors: if cfg!(target_feature = "crt-static") {
                    call_tls_dtors.ok()
                } else {
                    Some(call_tls_dtors?)
                },
                keys: find_symbol(c"__pthread_keys")?,
                key_blocks,
                resolver: find_symbol(c"__res_state").ok().zip(find_symbol(c"__res_nclose").ok()),
                dlerror: find_symbol(c"dlerror").ok(),
            })
        }
    }

    /// # Safety
    /// `thread_pointer` is the caller's, and nothing refers to its thread-locals.
    pub(super) unsafe fn run(&self, thread_pointer: usize) {
        // SAFETY: each function acts on the calling thread's block, whose thread-locals are no longer referenced.
        unsafe {
            for _ in 0..ROUND_COUNT {
                if let Some(call_tls_dtors) = self.call_tls_dtors {
                    call_tls_dtors();
                }
                if !self.destroy_key_values(thread_pointer) {
                    break;
                }
            }
            if let Some((state, close)) = self.resolver
                && (*state()).name_servers != 0
            {
                close(state());
            }
            // The first call delivers a pending message, and the second frees it.
            if let Some(dlerror) = self.dlerror
                && !dlerror().is_null()
            {
                dlerror();
            }
        }
    }

    /// Returns whether any destructor ran, and so may have set new values.
    ///
    /// # Safety
    /// As for [`run`](Self::run).
    unsafe fn destroy_key_values(&self, thread_pointer: usize) -> bool {
        let mut has_run = false;
        // SAFETY: keys are below the table's size, and `pthread_getspecific` gives null for those that are not live.
        unsafe {
            for block in (0..KEY_BLOCK_COUNT).filter(|&block| !self.get_key_block(thread_pointer, block).is_null()) {
                for key in block * KEYS_PER_BLOCK..(block + 1) * KEYS_PER_BLOCK {
                    let value = libc::pthread_getspecific(key as libc::pthread_key_t);
                    if !value.is_null()
                        && let Some(destructor) = (*(self.keys as *const Key).add(key)).destructor
                    {
                        libc::pthread_setspecific(key as libc::pthread_key_t, ptr::null());
                        destructor(value);
                        has_run = true;
                    }
                }
            }
        }
        has_run
    }

    /// # Safety
    /// No thread uses the block at `thread_pointer`, now or later.
    pub(super) unsafe fn free_key_blocks(&self, thread_pointer: usize) {
        for block in 1..KEY_BLOCK_COUNT {
            // SAFETY: the pointer is null or from `calloc`.
            unsafe { libc::free(self.get_key_block(thread_pointer, block)) };
        }
    }

    /// # Safety
    /// The caller owns the block at `thread_pointer`, and `block` is below [`KEY_BLOCK_COUNT`].
    unsafe fn get_key_block(&self, thread_pointer: usize, block: usize) -> *mut c_void {
        // SAFETY: the caller owns the control block, which has `KEY_BLOCK_COUNT` pointers there.
        unsafe { *get_field::<*mut c_void>(thread_pointer, self.key_blocks).add(block) }
    }
}
