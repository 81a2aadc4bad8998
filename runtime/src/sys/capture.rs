//! The test harness's capture of `print!`, passed on to tasks and threads.
//!
//! std keeps the buffer in a private thread-local, an `Option<Arc<_>>`, and has no stable way to set it. It takes the
//! value out while it formats a message, so the thread-local is the one word that is null only then. A std that does
//! otherwise leaves no such word, and output is not captured.

use libc::{c_int, c_void, dl_phdr_info};
use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::sync::Arc;
use std::{fmt, ptr, slice};

/// A capture buffer. It is never freed, since a task may outlive its test.
#[derive(Clone, Copy)]
pub(crate) struct OutputCapture {
    /// The offset of std's thread-local from [`get_base_address`], which is the same in every static TLS block.
    offset: usize,
    /// The bits of the `Arc`.
    buffer: usize,
}

impl OutputCapture {
    /// The buffer of the calling thread, or `None` if its output is not captured.
    pub(crate) fn find() -> Option<OutputCapture> {
        let print = |on_format: &dyn Fn()| {
            eprint!(
                "{}",
                fmt::from_fn(|_| {
                    on_format();
                    Ok(())
                })
            )
        };
        // The first use of a thread-local changes its state.
        print(&|| {});
        let addresses = list_tls_blocks().into_iter().flat_map(|block| block.step_by(size_of::<usize>()));
        let words: Vec<(usize, Cell<usize>)> = addresses.map(|address| (address, Cell::new(0))).collect();
        // SAFETY: each address is in one of this thread's TLS blocks.
        let read = |address: usize| unsafe { ptr::with_exposed_provenance::<usize>(address).read_volatile() };

        // Nothing allocates from here on, which could change an allocator's thread-locals.
        words.iter().for_each(|(address, value)| value.set(read(*address)));
        print(&|| words.iter().filter(|(address, _)| read(*address) != 0).for_each(|(_, value)| value.set(0)));
        let mut matches = words.iter().filter(|(address, value)| value.get() != 0 && read(*address) == value.get());
        let (Some((address, buffer)), None) = (matches.next(), matches.next()) else { return None };
        let capture = OutputCapture { offset: address.wrapping_sub(get_base_address()), buffer: buffer.get() };
        capture.leak_reference();
        Some(capture)
    }

    /// Sends the caller's output to the buffer.
    pub(crate) fn install(self) {
        // std drops this one if the caller's thread-locals are destroyed before `uninstall`.
        self.leak_reference();
        self.store(self.buffer);
    }

    pub(crate) fn uninstall(self) {
        self.store(0);
    }

    fn leak_reference(self) {
        let buffer = ptr::with_exposed_provenance::<()>(self.buffer);
        // SAFETY: these are the bits of a live `Arc`, and cloning one does not depend on the type of its value.
        let buffer = unsafe { std::mem::transmute::<*const (), ManuallyDrop<Arc<()>>>(buffer) };
        std::mem::forget(Arc::clone(&buffer));
    }

    fn store(self, value: usize) {
        let address = get_base_address().wrapping_add(self.offset);
        // SAFETY: this is the caller's instance of std's thread-local, a `Cell`, and `value` is `None` or an owned `Arc`.
        unsafe { ptr::with_exposed_provenance_mut::<usize>(address).write_volatile(value) };
    }
}

fn get_base_address() -> usize {
    std::thread_local!(static BASE: u8 = const { 0 });
    BASE.with(|base| ptr::from_ref(base).addr())
}

/// The whole, aligned words of each of the calling thread's TLS blocks.
fn list_tls_blocks() -> Vec<Range<usize>> {
    unsafe extern "C" fn add_block(object: *mut dl_phdr_info, _size: usize, blocks: *mut c_void) -> c_int {
        const WORD: usize = size_of::<usize>();
        // SAFETY: the loader passes a valid description, and the pointer that it was given below.
        let (object, blocks) = unsafe { (&*object, &mut *blocks.cast::<Vec<Range<usize>>>()) };
        // SAFETY: a loaded object has `dlpi_phnum` program headers.
        let headers = unsafe { slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let start = object.dlpi_tls_data.expose_provenance();
        if let Some(header) = headers.iter().find(|header| header.p_type == libc::PT_TLS && start != 0) {
            blocks.push(start.next_multiple_of(WORD)..(start + header.p_memsz as usize) / WORD * WORD);
        }
        0
    }

    let mut blocks = Vec::new();
    // SAFETY: `add_block` expects this type, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(add_block), (&raw mut blocks).cast()) };
    blocks
}
