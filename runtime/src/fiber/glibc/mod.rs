//! Everything that the runtime knows about glibc's internals: how to create a *block*, the static thread-locals and the
//! control block (`struct pthread`) around a thread pointer, that glibc accepts as a thread's.
//!
//! These are private interfaces, so every assumption is probed; there is no version check. Offsets come from the
//! descriptors that glibc publishes for debuggers, or from a reference thread, and [`init`] fails unless the two agree.

#[cfg(target_env = "gnu")]
pub(super) mod bounds;
mod destructors;
mod layout;
mod reference_thread;
mod setxid;
mod symbols;
mod template;
mod thread_list;
mod tid;

use std::io;
use std::ops::Range;
use std::sync::OnceLock;

pub(super) use setxid::ThreadPointerRecord;
pub(super) use symbols::{Unsupported, find_symbol};

use super::arch;
use crate::sys::memory::align_down;
use destructors::Destructors;
use layout::{Layout, get_field};
use reference_thread::ReferenceThread;
use template::Template;
use thread_list::ThreadList;

pub(super) struct Glibc {
    layout: Layout,
    list: ThreadList,
    template: Template,
    destructors: Destructors,
}

static GLIBC: OnceLock<Glibc> = OnceLock::new();

/// Probes this process's glibc. Call it once, on an OS thread's own stack.
pub(super) fn init() -> Result<(), Unsupported> {
    cfg!(target_env = "gnu").ok_or("the C library is not glibc")?;
    #[cfg(target_env = "gnu")]
    bounds::link();
    (!arch::has_shadow_stack()).ok_or("shadow stacks are on")?;
    let layout = Layout::discover()?;
    let destructors = Destructors::discover(&layout)?;
    let list = ThreadList::discover()?;
    let template = Template::deduce(&layout, &ReferenceThread::observe(&layout, &list)?)?;
    setxid::wrap_handler(&layout)?;
    tid::init();
    GLIBC.get_or_init(|| Glibc { layout, list, template, destructors });
    Ok(())
}

/// `None` in the fallback.
#[inline]
pub(super) fn get() -> Option<&'static Glibc> {
    GLIBC.get()
}

impl Glibc {
    /// The most bytes that [`fit_block_below`](Self::fit_block_below) uses.
    pub(super) fn max_block_size(&self) -> usize {
        self.layout.block.len() + self.layout.alignment
    }

    /// Fits a block below `end`. Returns its thread pointer and its lowest address.
    pub(super) fn fit_block_below(&self, end: usize) -> (usize, usize) {
        let Layout { block, alignment, .. } = &self.layout;
        let thread_pointer = align_down(end - block.end as usize, *alignment);
        (thread_pointer, thread_pointer.wrapping_add_signed(block.start))
    }

    /// The offsets of the thread-locals that must stay with the OS thread.
    pub(super) fn malloc_words(&self) -> [i32; 2] {
        self.template.malloc_words
    }

    /// Creates the block of a new thread that runs on `stack`.
    ///
    /// # Safety
    /// `thread_pointer` is from `fit_block_below`, in zeroed memory that the caller keeps until `destroy_block`.
    pub(super) unsafe fn create_block(&self, thread_pointer: usize, stack: Range<usize>) -> io::Result<()> {
        let layout = &self.layout;
        // SAFETY: no other code uses the zeroed block yet, and every offset was checked to lie within a block.
        unsafe {
            self.template.write_control_block(thread_pointer, stack);
            *get_field(thread_pointer, layout.tid) = tid::allocate();
            // Listed first, so that a concurrent `dlopen` either finds the block or is seen by the next step.
            self.list.insert(get_field(thread_pointer, layout.list_node));
            if (layout.allocate_tls)(thread_pointer) == 0 {
                self.unlist_block(thread_pointer);
                return Err(io::Error::new(io::ErrorKind::OutOfMemory, "no memory for a task's thread-locals"));
            }
            self.template.write_thread_locals(thread_pointer);
        }
        Ok(())
    }

    /// Does for the calling fiber's thread-locals what glibc does when a thread ends.
    ///
    /// # Safety
    /// The caller is on a fiber, and nothing refers to its thread-locals.
    pub(super) unsafe fn run_destructors(&self) {
        // SAFETY: this is the calling fiber's block, and nothing refers to its thread-locals.
        unsafe { self.destructors.run(arch::thread_pointer()) }
    }

    /// Frees what glibc allocated for a block.
    ///
    /// # Safety
    /// `create_block` created it, and no thread uses it now or later.
    pub(super) unsafe fn destroy_block(&self, thread_pointer: usize) {
        // SAFETY: the block is listed and has a dtv, and no thread uses it.
        unsafe {
            self.unlist_block(thread_pointer);
            self.destructors.free_key_blocks(thread_pointer);
            (self.layout.deallocate_tls)(thread_pointer, false);
        }
    }

    /// # Safety
    /// The block is in the thread list and has a tid, and no thread uses it.
    unsafe fn unlist_block(&self, thread_pointer: usize) {
        // SAFETY: the block's node is in the list, and its tid field is initialized.
        unsafe {
            self.list.remove(get_field(thread_pointer, self.layout.list_node));
            tid::free(*get_field(thread_pointer, self.layout.tid));
        }
    }
}
