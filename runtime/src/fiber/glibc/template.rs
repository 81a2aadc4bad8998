//! The words that `pthread_create` writes to a new thread's block, deduced from a [`ReferenceThread`].
//!
//! Every fiber receives a copy of them, so they must not refer to anything that one thread owns. A reference thread that
//! starts with more than glibc's own state selects the fallback.

use std::ops::Range;

use super::layout::{DTV, Layout, RSEQ_SIZE, WORD, get_errno_offset, get_field, get_locale_table_offsets};
use super::reference_thread::ReferenceThread;
use super::symbols::Unsupported;
use crate::sys::memory::align_down;

/// An rseq area's first word with `cpu_id` at -2, "not registered", which makes `sched_getcpu` call the kernel.
const RSEQ_UNREGISTERED: usize = (-2_i32 as u32 as usize) << 32;
/// Marks a thread's `getrandom` state as busy, so that glibc makes the system call and allocates no state.
const GETRANDOM_BUSY: usize = 1;

#[derive(Clone, Copy)]
enum Word {
    Plain(usize),
    /// A pointer into the block itself, as an offset from the thread pointer.
    SelfRelative(isize),
}

pub(super) struct Template {
    control_block: Vec<(isize, Word)>,
    /// Only the words that thread start-up sets, so that libraries loaded later keep their initial values.
    thread_locals: Vec<(isize, Word)>,
    /// The offset of the stack's address, which its size follows.
    stack_bounds_offset: isize,
    pub(super) malloc_words: [i32; 2],
}

impl Template {
    pub(super) fn deduce(layout: &Layout, reference: &ReferenceThread) -> Result<Template, Unsupported> {
        (!reference.has_key_values).ok_or("a new thread starts with values for pthread keys")?;
        let (initial_words, stack) = (read_initial_words(layout)?, &reference.stack);
        let (errno, locale_tables) = (get_errno_offset() & -(WORD as isize), get_locale_table_offsets());
        // Words that change asynchronously, or that `create_block` sets in another way.
        let is_excluded = |offset: isize| {
            offset == DTV
                || offset == errno
                || (layout.list_node..layout.list_node + 2 * WORD as isize).contains(&offset)
                || layout.rseq.is_some_and(|rseq| (rseq..rseq + RSEQ_SIZE).contains(&offset))
        };
        let (mut control_block, mut thread_locals, mut stack_bounds_offset) = (Vec::new(), Vec::new(), None);
        let (mut malloc_words, mut getrandom_words) = (Vec::new(), Vec::new());

        for (index, offset) in layout.word_offsets().enumerate().filter(|&(_, offset)| !is_excluded(offset)) {
            let (value, is_in_control_block) = (reference.at_start[index], layout.control.contains(&offset));
            if value != reference.after_use[index] {
                if is_in_control_block { &mut getrandom_words } else { &mut malloc_words }.push(offset);
            }
            let target_offset = value.wrapping_sub(reference.thread_pointer) as isize;
            let word = if layout.block.contains(&target_offset) {
                Word::SelfRelative(target_offset)
            } else if is_in_control_block && reference.at_start[index..].starts_with(&[stack.start, stack.len()]) {
                stack_bounds_offset = Some(offset);
                continue;
            } else if value == 0 || value == initial_words[index] || stack.contains(&value) {
                // The last case is a pointer to one of the reference thread's frames, which a fiber does not have.
                continue;
            } else if is_in_control_block || locale_tables.contains(&offset) {
                Word::Plain(value)
            } else {
                return Err(format!("a new thread starts with a modified thread-local at offset {offset}"));
            };
            if is_in_control_block { &mut control_block } else { &mut thread_locals }.push((offset, word));
        }

        (malloc_words.len() <= 2).ok_or("glibc's malloc has unknown per-thread state")?;
        (getrandom_words.len() <= 1).ok_or("glibc's getrandom has unknown per-thread state")?;
        control_block.extend(getrandom_words.iter().map(|&offset| (offset, Word::Plain(GETRANDOM_BUSY))));
        thread_locals.extend(layout.rseq.map(|offset| (offset, Word::Plain(RSEQ_UNREGISTERED))));
        Ok(Template {
            control_block,
            thread_locals,
            stack_bounds_offset: stack_bounds_offset.ok_or("glibc's control block does not hold the stack's bounds")?,
            // If glibc's malloc has been replaced entirely, as by valgrind, the switch copies an unused word.
            malloc_words: [0, 1].map(|index| *malloc_words.get(index).unwrap_or(&layout.unused_word) as i32),
        })
    }

    /// # Safety
    /// The caller owns the zeroed block at `thread_pointer`.
    pub(super) unsafe fn write_control_block(&self, thread_pointer: usize, stack: Range<usize>) {
        // SAFETY: `deduce` took every offset from within a block, and no other code uses this block.
        unsafe {
            write_words(&self.control_block, thread_pointer);
            *get_field(thread_pointer, self.stack_bounds_offset) = [stack.start, stack.len()];
        }
    }

    /// # Safety
    /// The caller owns the block at `thread_pointer`, which has its initial values.
    pub(super) unsafe fn write_thread_locals(&self, thread_pointer: usize) {
        // SAFETY: `deduce` took every offset from within a block, and no other code uses this block.
        unsafe { write_words(&self.thread_locals, thread_pointer) }
    }
}

/// # Safety
/// The caller owns the block at `thread_pointer`, and each offset is that of a word in a block.
unsafe fn write_words(words: &[(isize, Word)], thread_pointer: usize) {
    for &(offset, word) in words {
        let value = match word {
            Word::Plain(value) => value,
            Word::SelfRelative(target_offset) => thread_pointer.wrapping_add_signed(target_offset),
        };
        // SAFETY: the word lies in a block that no other code uses.
        unsafe { *get_field(thread_pointer, offset) = value };
    }
}

/// The words of a block that has only its initial values.
fn read_initial_words(layout: &Layout) -> Result<Vec<usize>, Unsupported> {
    let word_count = layout.block.len() / WORD;
    let mut buffer = vec![0_usize; word_count + layout.alignment / WORD];
    let Range { start, end } = buffer.as_mut_ptr_range();
    let thread_pointer = align_down(end as usize - layout.block.end as usize, layout.alignment);
    let first_index = (thread_pointer.wrapping_add_signed(layout.block.start) - start as usize) / WORD;
    // SAFETY: the block is zeroed, aligned and within `buffer`.
    unsafe {
        let result = (layout.allocate_tls)(thread_pointer);
        (result == thread_pointer).ok_or("glibc could not set up thread-locals")?;
        let has_dtv = *get_field::<usize>(thread_pointer, DTV) != 0;
        (layout.deallocate_tls)(thread_pointer, false);
        has_dtv.ok_or("glibc's dtv is not at the expected offset")?;
    }
    Ok(buffer[first_index..first_index + word_count].to_vec())
}

#[cfg(all(test, target_env = "gnu"))]
mod tests {
    use std::cell::Cell;
    use std::ffi::{c_int, c_void};
    use std::hint::black_box;
    use std::sync::OnceLock;

    use super::*;
    use crate::fiber::glibc::thread_list::ThreadList;
    use crate::sys::thread::StartRoutine;

    static PROLOGUE: OnceLock<fn()> = OnceLock::new();
    static ROUTINE: OnceLock<StartRoutine> = OnceLock::new();

    /// A `pthread_create` whose thread calls [`PROLOGUE`] before its start routine.
    unsafe extern "C" fn create_with_prologue(
        thread: *mut libc::pthread_t,
        attributes: *const libc::pthread_attr_t,
        routine: StartRoutine,
        argument: *mut c_void,
    ) -> c_int {
        extern "C" fn run_thread(argument: *mut c_void) -> *mut c_void {
            PROLOGUE.get().unwrap()();
            ROUTINE.get().unwrap()(argument)
        }

        ROUTINE.set(routine).unwrap();
        // SAFETY: `run_thread` passes `argument` to `routine`, and the other arguments are unchanged.
        unsafe { libc::pthread_create(thread, attributes, run_thread, argument) }
    }

    fn check_prologue(prologue: fn(), expected_error: Option<&str>) {
        support::run_in_child_process(|| {
            PROLOGUE.set(prologue).unwrap();
            let (layout, list) = (Layout::discover().unwrap(), ThreadList::discover().unwrap());
            let reference = ReferenceThread::observe_with(create_with_prologue, &layout, &list).unwrap();
            let error = Template::deduce(&layout, &reference).err();
            assert_eq!(error.as_deref().and_then(|error| error.split(" at offset").next()), expected_error);
        });
    }

    #[test]
    fn template_rejects_a_thread_that_is_not_pristine() {
        thread_local!(static VALUE: Cell<u8> = const { Cell::new(0) });

        fn set_key() {
            let mut key = 0;
            // SAFETY: `key` is writable, and has no destructor that could use the value.
            unsafe {
                libc::pthread_key_create(&mut key, None);
                libc::pthread_setspecific(key, std::ptr::dangling());
            }
        }

        let modified_thread_local = Some("a new thread starts with a modified thread-local");
        check_prologue(|| (), None);
        check_prologue(|| drop(black_box(Box::new(1))), modified_thread_local);
        check_prologue(|| VALUE.set(1), modified_thread_local);
        check_prologue(set_key, Some("a new thread starts with values for pthread keys"));
    }
}
