//! Finds glibc's private symbols without making the program depend on them: a missing one selects the fallback.

use std::ffi::CStr;
use std::mem;

/// Why fibers cannot own their thread-locals.
pub(in crate::fiber) type Unsupported = String;

/// The address of glibc's own definition of `name`, even if another library interposes it.
#[cfg(not(target_feature = "crt-static"))]
fn find_address(name: &CStr) -> usize {
    // SAFETY: both names are C strings. The library is already loaded, and is never unloaded.
    unsafe {
        let library = libc::dlopen(c"libc.so.6".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let address = if library.is_null() { 0 } else { libc::dlsym(library, name.as_ptr()) as usize };
        // Clear the error, so that the program's own `dlerror` does not report it.
        libc::dlerror();
        address
    }
}

/// A static program has no symbol table to search, so the linker fills one in, with zero for what it lacks.
#[cfg(target_feature = "crt-static")]
fn find_address(name: &CStr) -> usize {
    macro_rules! weak_symbols {
        ($($name:literal)*) => {{
            let table: *const usize;
            // SAFETY: this only defines constant data and takes its address.
            unsafe {
                std::arch::asm!(
                    ".pushsection .data.rel.ro, \"aw\"",
                    ".balign 8",
                    "2:",
                    $(concat!(".weak ", $name, "\n.quad ", $name),)*
                    ".popsection",
                    #[cfg(target_arch = "x86_64")]
                    "lea {0}, [rip + 2b]",
                    #[cfg(target_arch = "aarch64")]
                    "adrp {0}, 2b\nadd {0}, {0}, :lo12:2b",
                    out(reg) table,
                    options(nostack, nomem, preserves_flags),
                );
            }
            ([$($name),*], table)
        }};
    }

    let (names, table) = weak_symbols!(
        "__call_tls_dtors" "__libc_free" "__libc_malloc" "__pthread_create" "__pthread_keys" "__res_nclose"
        "__res_state" "__rseq_offset"
        "_dl_allocate_tls" "_dl_deallocate_tls" "_dl_get_tls_static_info" "_dl_stack_cache_lock" "_dl_stack_user"
        "_thread_db___pthread_keys" "_thread_db_pthread_key_data_level2_data" "_thread_db_pthread_key_struct_destr"
        "_thread_db_pthread_list" "_thread_db_pthread_nextevent" "_thread_db_pthread_specific" "_thread_db_pthread_tid"
        "_thread_db_pthread_cancelhandling" "_thread_db_sizeof_pthread" "dlerror"
    );
    // SAFETY: the table has a word for each name.
    names.iter().position(|known| known.as_bytes() == name.to_bytes()).map_or(0, |index| unsafe { *table.add(index) })
}

/// The symbol `name` as a `T`.
///
/// # Safety
/// `T` is a function pointer or a reference that matches the symbol, or `usize`.
pub(in crate::fiber) unsafe fn find_symbol<T: Copy>(name: &CStr) -> Result<T, Unsupported> {
    const { assert!(size_of::<T>() == size_of::<usize>()) };
    match find_address(name) {
        0 => Err(format!("glibc has no {}", name.to_string_lossy())),
        // SAFETY: `T` has the size of an address, and matches the symbol.
        address => Ok(unsafe { mem::transmute_copy(&address) }),
    }
}

/// The offset in the debugger's descriptor `name`, provided that it describes `count` elements of `size` bytes.
pub(super) fn find_field_offset(name: &CStr, size: usize, count: usize) -> Result<isize, Unsupported> {
    // SAFETY: every `_thread_db_` descriptor of a field is three `u32`s.
    let &[bits, elements, offset]: &[u32; 3] = unsafe { find_symbol(name)? };
    // An array is described either element by element or as a whole.
    if bits as usize * elements as usize == 8 * size * count {
        Ok(offset as isize)
    } else {
        Err(format!("glibc's {} has an unknown size", name.to_string_lossy()))
    }
}
