//! The layout of a block. Every offset is from the thread pointer.
//!
//! ```text
//! x86-64    | spare | thread-locals |TP control block |
//! aarch64   | control block |TP dtv | thread-locals | spare |
//! ```

use std::ffi::{CStr, c_void};
use std::ops::Range;

use super::symbols::{Unsupported, find_field_offset, find_symbol};
use crate::fiber::arch;

pub(super) const WORD: usize = size_of::<usize>();
/// The pointer to the table of a thread's dynamic thread-locals. The ABI fixes its offset.
pub(super) const DTV: isize = if cfg!(target_arch = "x86_64") { 8 } else { 0 };
/// `PTHREAD_KEYS_MAX`.
pub(super) const KEY_COUNT: usize = 1024;
/// The part of the restartable-sequences area that the kernel writes.
pub(super) const RSEQ_SIZE: isize = 32;

/// The field at `offset` of the block at `thread_pointer`.
pub(super) fn get_field<T>(thread_pointer: usize, offset: isize) -> *mut T {
    thread_pointer.wrapping_add_signed(offset) as *mut T
}

pub(super) struct Layout {
    pub(super) block: Range<isize>,
    pub(super) control: Range<isize>,
    pub(super) alignment: usize,
    pub(super) tid: isize,
    pub(super) list_node: isize,
    /// A word that only debuggers use, and that is null otherwise.
    pub(super) unused_word: isize,
    /// From glibc 2.35.
    pub(super) rseq: Option<isize>,
    /// Gives a zeroed block its dtv and initial values. Returns zero when out of memory.
    pub(super) allocate_tls: unsafe extern "C" fn(thread_pointer: usize) -> usize,
    pub(super) deallocate_tls: unsafe extern "C" fn(thread_pointer: usize, free_block: bool),
}

impl Layout {
    pub(super) fn discover() -> Result<Layout, Unsupported> {
        let (mut static_size, mut alignment) = (0, 0);
        // SAFETY: these symbols have had these types for as long as glibc has exported them.
        let (control_size, rseq, allocate_tls, deallocate_tls) = unsafe {
            let control_size = *find_symbol::<&u32>(c"_thread_db_sizeof_pthread")? as isize;
            find_symbol::<extern "C" fn(&mut isize, &mut usize)>(c"_dl_get_tls_static_info")?(
                &mut static_size,
                &mut alignment,
            );
            let rseq = find_symbol::<&isize>(c"__rseq_offset").ok().copied();
            (control_size, rseq, find_symbol(c"_dl_allocate_tls")?, find_symbol(c"_dl_deallocate_tls")?)
        };
        let (block, control) = if cfg!(target_arch = "x86_64") {
            (control_size - static_size..control_size, 0..control_size)
        } else {
            (-control_size..static_size, -control_size..0)
        };
        let layout = Layout {
            tid: find_control_field(&control, c"_thread_db_pthread_tid", size_of::<libc::pid_t>(), 1)?,
            list_node: find_control_field(&control, c"_thread_db_pthread_list", WORD, 2)?,
            unused_word: find_control_field(&control, c"_thread_db_pthread_nextevent", WORD, 1)?,
            block,
            control,
            alignment,
            rseq,
            allocate_tls,
            deallocate_tls,
        };
        (layout.is_consistent() && layout.matches_this_thread()).ok_or("glibc's thread layout is unknown")?;
        Ok(layout)
    }

    fn is_consistent(&self) -> bool {
        let Layout { block, control, .. } = self;
        self.alignment.is_power_of_two()
            && self.alignment >= WORD
            && block.len() > control.len()
            && i32::try_from(block.len()).is_ok()
            && (block.start | block.end | control.start | control.end) % WORD as isize == 0
            && self.rseq.is_none_or(|rseq| block.start <= rseq && rseq + RSEQ_SIZE <= block.end)
    }

    fn matches_this_thread(&self) -> bool {
        let thread_pointer = arch::thread_pointer();
        // SAFETY: the tid is read only once the control block is known to be where `pthread_self` points.
        unsafe {
            thread_pointer.is_multiple_of(self.alignment)
                && libc::pthread_self() as usize == thread_pointer.wrapping_add_signed(self.control.start)
                && *get_field::<libc::pid_t>(thread_pointer, self.tid) == libc::gettid()
                && self.block.contains(&get_errno_offset())
        }
    }

    /// The offset of every word in a block.
    pub(super) fn word_offsets(&self) -> impl Iterator<Item = isize> {
        self.block.clone().step_by(WORD)
    }
}

/// The offset of the control block's field that the descriptor `name` describes.
pub(super) fn find_control_field(
    control: &Range<isize>,
    name: &CStr,
    size: usize,
    count: usize,
) -> Result<isize, Unsupported> {
    let offset = control.start + find_field_offset(name, size, count)?;
    (offset + (size * count) as isize <= control.end).ok_or("a field lies outside glibc's control block")?;
    Ok(offset)
}

pub(super) fn get_errno_offset() -> isize {
    // SAFETY: `__errno_location` has no preconditions.
    get_offset(unsafe { libc::__errno_location() })
}

/// The offsets of the pointers to the locale's character tables, which glibc sets when a thread starts.
pub(super) fn get_locale_table_offsets() -> [isize; 3] {
    unsafe extern "C" {
        safe fn __ctype_b_loc() -> *mut *const c_void;
        safe fn __ctype_tolower_loc() -> *mut *const c_void;
        safe fn __ctype_toupper_loc() -> *mut *const c_void;
    }

    [__ctype_b_loc(), __ctype_tolower_loc(), __ctype_toupper_loc()].map(get_offset)
}

/// The offset of one of the calling thread's static thread-locals.
fn get_offset<T>(thread_local: *mut T) -> isize {
    thread_local.addr().wrapping_sub(arch::thread_pointer()) as isize
}
