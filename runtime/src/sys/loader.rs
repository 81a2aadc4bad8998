//! The loaded program and its libraries.

use libc::{PF_R, PF_W, PF_X, PT_GNU_EH_FRAME, PT_LOAD, c_int, c_void, dl_phdr_info};
use std::ffi::CStr;
use std::ops::Range;
use std::{ptr, slice};

/// A program or library that stays loaded for `'a`.
#[derive(Clone, Copy)]
pub(crate) struct LoadedObject<'a>(&'a dl_phdr_info);

/// Calls `visit` with each object, the program first, until it returns a value. It runs under the loader's lock.
pub(crate) fn find_in_objects<R>(mut visit: impl FnMut(LoadedObject<'_>) -> Option<R>) -> Option<R> {
    type IsDone<'a> = &'a mut dyn FnMut(LoadedObject<'_>) -> bool;
    unsafe extern "C" fn call(info: *mut dl_phdr_info, _size: usize, is_done: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid `info`, and the pointer given below.
        unsafe { (*is_done.cast::<IsDone<'_>>())(LoadedObject(&*info)).into() }
    }

    let mut result = None;
    let mut is_done: IsDone<'_> = &mut |object| {
        result = visit(object);
        result.is_some()
    };
    // SAFETY: `call` expects an `IsDone`, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut is_done).cast()) };
    result
}

/// Describes each object, the program first.
pub(crate) fn map_objects<R>(mut describe: impl FnMut(LoadedObject<'_>) -> R) -> Vec<R> {
    let mut descriptions = Vec::new();
    find_in_objects(|object| {
        descriptions.push(describe(object));
        None::<()>
    });
    descriptions
}

impl<'a> LoadedObject<'a> {
    /// Empty for the program.
    pub(crate) fn path(self) -> &'a CStr {
        // SAFETY: a name that is not null is a C string that lives as long as the object.
        if self.0.dlpi_name.is_null() { c"" } else { unsafe { CStr::from_ptr(self.0.dlpi_name) } }
    }

    /// What the loader has added to the addresses in the file.
    pub(crate) fn bias(self) -> usize {
        self.0.dlpi_addr as usize
    }

    /// From the start of the first segment to the end of the last.
    pub(crate) fn range(self) -> Range<usize> {
        self.iterate_segments(PT_LOAD, 0, 0).reduce(|first, last| first.start..last.end).unwrap_or(0..0)
    }

    pub(crate) fn iterate_code_segments(self) -> impl Iterator<Item = Range<usize>> {
        self.iterate_segments(PT_LOAD, PF_X, 0)
    }

    /// The address of `.eh_frame_hdr`, and the read-only segment that contains it.
    pub(crate) fn find_frame_header(self) -> Option<(usize, &'a [u8])> {
        let header = self.iterate_segments(PT_GNU_EH_FRAME, 0, 0).next()?.start;
        Some((header, self.find_read_only_segment(header)?))
    }

    /// `None` unless `range` lies within one read-only segment.
    pub(crate) fn get_bytes(self, range: Range<usize>) -> Option<&'a [u8]> {
        let segment = self.find_read_only_segment(range.start)?;
        segment[range.start - segment.as_ptr().addr()..].get(..range.len())
    }

    /// Loads an entry of the global offset table, or any other aligned word of the object.
    pub(crate) fn read_word(self, address: usize) -> Option<usize> {
        self.iterate_segments(PT_LOAD, PF_R, 0).find(|segment| segment.contains(&address))?;
        let pointer = Some(ptr::with_exposed_provenance::<usize>(address)).filter(|pointer| pointer.is_aligned())?;
        // SAFETY: the word is aligned, so all of it is on a readable page of the object.
        Some(unsafe { super::memory::read_word(pointer.addr()) })
    }

    fn find_read_only_segment(self, address: usize) -> Option<&'a [u8]> {
        let segment = self.iterate_segments(PT_LOAD, PF_R, PF_W).find(|segment| segment.contains(&address))?;
        // SAFETY: the segment is mapped and read-only while the object is loaded.
        Some(unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(segment.start), segment.len()) })
    }

    fn iterate_segments(self, kind: u32, flags: u32, excluded_flags: u32) -> impl Iterator<Item = Range<usize>> {
        // SAFETY: the loader has provided the address and the count of the object's program headers.
        let headers = unsafe { slice::from_raw_parts(self.0.dlpi_phdr, self.0.dlpi_phnum.into()) };
        let selected = headers
            .iter()
            .filter(move |header| header.p_type == kind && header.p_flags & (flags | excluded_flags) == flags);
        selected.map(move |header| {
            let start = self.bias().wrapping_add(header.p_vaddr as usize);
            start..start + header.p_memsz as usize
        })
    }
}
