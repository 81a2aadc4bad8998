//! Which code a task may be switched out of.
//!
//! glibc's malloc keeps its cache and arena with the OS thread, and the runtime itself needs malloc's and the loader's
//! locks. So the code of libc, of the loader and of a preloaded allocator is *restricted*. The exceptions are calls from
//! unrestricted code to the [`INTERRUPTIBLE_FUNCTIONS`], and its futex waits in the [`WAITING_FUNCTIONS`].

use crate::fiber::frame_table::{Frame, FrameTable, ReturnSlot, decode_jump};
use crate::fiber::glibc::{Unsupported, find_symbol};
use crate::sys::loader;
use crate::sys::signal::frame::Registers;
use crate::sys::signal::futex_wait::FutexWait;
use std::ffi::CStr;
use std::ops::Range;
use std::{ptr, slice};

/// Functions in which tasks spend long times, and that take no lock of libc's and neither allocate nor call back.
#[rustfmt::skip]
const INTERRUPTIBLE_FUNCTIONS: &[&CStr] = &[
    c"memchr", c"memcmp", c"memcpy", c"memmove", c"memrchr", c"memset", c"strchr", c"strcmp", c"strlen", c"strncmp",
    c"clock_gettime", c"getrusage", c"sched_yield", c"syscall",
    c"close", c"fstat", c"lseek", c"open", c"poll", c"stat", c"statx",
    c"pread", c"pwrite", c"read", c"readv", c"recv", c"send", c"write", c"writev",
];

/// They call no other library, never unwind, and do not read their return address.
const ALLOCATOR_FUNCTIONS: &[&CStr] =
    &[c"aligned_alloc", c"calloc", c"free", c"malloc", c"memalign", c"posix_memalign", c"realloc"];

/// Functions that wait on a futex of the application's, and hold nothing of libc's meanwhile.
#[rustfmt::skip]
const WAITING_FUNCTIONS: &[&CStr] = &[
    c"pthread_barrier_wait", c"pthread_cond_wait", c"pthread_mutex_lock", c"pthread_once", c"pthread_rwlock_rdlock",
    c"pthread_rwlock_wrlock", c"sem_wait", c"syscall",
];

/// Deeper call chains within libc count as restricted.
const MAX_LIBC_FRAME_COUNT: usize = 8;

pub(super) enum CodeKind {
    Interruptible,
    /// A call of libc's allocator from unrestricted code.
    Allocator {
        return_slot: ReturnSlot,
        return_address: usize,
    },
    Restricted,
}

pub(super) struct CodeMap {
    libc: Range<usize>,
    loader: Range<usize>,
    /// The library that defines `malloc`, or an empty range if libc or the program does.
    allocator: Range<usize>,
    /// Empty unless the allocator is a library of its own, which may read the clock under its locks.
    restricted_vdso: Range<usize>,
    /// Whether the runtime is in a shared library, whose thread-locals are reached through the loader.
    has_dynamic_tls: bool,
    libc_frames: FrameTable<'static>,
    interruptible_functions: Vec<usize>,
    /// These two include the functions that the named ones tail-call.
    allocator_functions: Vec<usize>,
    waiting_functions: Vec<usize>,
    /// The function in which libc waits for its internal locks, such as malloc's.
    internal_lock_wait: Option<Range<usize>>,
}

impl CodeMap {
    pub(super) fn discover() -> Result<CodeMap, Unsupported> {
        (!cfg!(target_feature = "crt-static")).ok_or("libc is linked statically")?;
        // SAFETY: any symbol can be read as its address.
        let find_address = |name: &CStr| unsafe { find_symbol::<usize>(name) };
        let find_addresses =
            |names: &[&CStr]| names.iter().filter_map(|name| find_address(name).ok()).collect::<Vec<usize>>();
        let objects = list_objects();
        let find_object = |address: usize| {
            objects.iter().find(|object| object.range.contains(&address)).ok_or("a part of libc is in no loaded object")
        };
        let (libc, loader) = (find_object(find_address(c"malloc")?)?, find_object(find_address(c"_rtld_global")?)?);
        // SAFETY: the name is a C string.
        let allocator = find_object(unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"malloc".as_ptr()) }.addr())?;
        let libc_frames = libc.create_frame_table().ok_or("libc has no usable unwind table")?;
        // SAFETY: `getauxval` has no preconditions.
        let vdso = find_object(unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } as usize);
        let is_allocator_preloaded = !ptr::eq(allocator, libc) && !ptr::eq(allocator, &objects[0]);
        // SAFETY: the addresses are libc's, whose code is readable.
        let find_with_tail_calls =
            |names: &[&CStr]| unsafe { add_tail_call_targets(find_addresses(names), &libc_frames) };
        let mut interruptible_functions = find_addresses(INTERRUPTIBLE_FUNCTIONS);
        for function in find_addresses(&[c"memcpy", c"memmove", c"memset"]) {
            // SAFETY: the address is libc's, whose code is readable.
            interruptible_functions.extend(unsafe { find_shared_body(function, &libc_frames) });
        }
        Ok(CodeMap {
            restricted_vdso: vdso.ok().filter(|_| is_allocator_preloaded).map_or(0..0, |vdso| vdso.range.clone()),
            waiting_functions: find_with_tail_calls(WAITING_FUNCTIONS),
            libc: libc.range.clone(),
            loader: loader.range.clone(),
            allocator: if is_allocator_preloaded { allocator.range.clone() } else { 0..0 },
            has_dynamic_tls: !objects[0].range.contains(&(list_objects as *const ()).addr()),
            interruptible_functions,
            allocator_functions: find_with_tail_calls(ALLOCATOR_FUNCTIONS),
            internal_lock_wait: libc_frames.find_function(find_address(c"__lll_lock_wait_private").unwrap_or(0)),
            libc_frames,
        })
    }

    fn is_restricted(&self, address: usize) -> bool {
        [&self.libc, &self.loader, &self.allocator, &self.restricted_vdso]
            .iter()
            .any(|object| object.contains(&address))
    }

    /// Whether a handler that has interrupted `address` may use the runtime's thread-locals. The loader may allocate for that.
    pub(super) fn allows_tls_access(&self, address: usize) -> bool {
        !self.has_dynamic_tls || !self.is_restricted(address)
    }

    /// `read_stack` loads a word, if it is on the stack.
    pub(super) fn classify(&self, registers: Registers, read_stack: impl Fn(usize) -> Option<usize>) -> CodeKind {
        if !self.is_restricted(registers.program_counter) {
            return CodeKind::Interruptible;
        }
        let Some(Frame { function, return_slot, caller }) = self.find_libc_entry(registers, read_stack) else {
            return CodeKind::Restricted;
        };
        if self.interruptible_functions.contains(&function) {
            CodeKind::Interruptible
        } else if self.allocator_functions.contains(&function) {
            CodeKind::Allocator { return_slot, return_address: caller.program_counter }
        } else {
            CodeKind::Restricted
        }
    }

    pub(super) fn is_allocator_preloaded(&self) -> bool {
        !self.allocator.is_empty()
    }

    /// For a task in a futex wait: whether unrestricted code has asked for that wait.
    pub(super) fn is_wait_requested(&self, registers: Registers, read_stack: impl Fn(usize) -> Option<usize>) -> bool {
        !self.is_restricted(registers.program_counter)
            || self
                .find_libc_entry(registers, read_stack)
                .is_some_and(|entry| self.waiting_functions.contains(&entry.function))
    }

    /// The frame of libc's that unrestricted code has called.
    fn find_libc_entry(&self, registers: Registers, read_stack: impl Fn(usize) -> Option<usize>) -> Option<Frame> {
        let mut frame = self.libc_frames.unwind(registers.program_counter, registers, &read_stack)?;
        for _ in 0..MAX_LIBC_FRAME_COUNT {
            if !self.is_restricted(frame.caller.program_counter) {
                return Some(frame).filter(|frame| frame.caller.program_counter != 0);
            }
            // A return address may lie just past the end of its function.
            frame = self.libc_frames.unwind(frame.caller.program_counter - 1, frame.caller, &read_stack)?;
        }
        None
    }

    /// False if `wait` is for one of the internal locks of libc or of the loader.
    pub(super) fn is_application_wait(&self, wait: FutexWait) -> bool {
        let is_public_libc_code = self.libc.contains(&wait.resume_at)
            && self.internal_lock_wait.as_ref().is_some_and(|function| !function.contains(&wait.resume_at));
        (is_public_libc_code || !self.is_restricted(wait.resume_at)) && !self.is_restricted(wait.address)
    }
}

/// Yields the target of each jump in the function at `start`, with the start of the function that contains that target.
/// `decode` takes the code and each offset in it, and returns the distance from that offset to the target.
///
/// # Safety
/// The code that `table` describes is readable.
unsafe fn find_jump_targets(
    start: usize,
    table: &FrameTable<'_>,
    decode: fn(&[u8], usize) -> Option<isize>,
) -> impl Iterator<Item = (usize, usize)> {
    table.find_function(start).into_iter().flat_map(move |function| {
        // SAFETY: `table` describes the function, so its code is readable.
        let code = unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(function.start), function.len()) };
        (0..code.len()).filter_map(move |offset| {
            let target = (function.start + offset).wrapping_add_signed(decode(code, offset)?);
            Some((target, table.find_function(target)?.start))
        })
    })
}

/// Adds each function that one of `functions` jumps to, directly or not: it then is the outermost frame of the call.
///
/// # Safety
/// The code that `table` describes is readable.
unsafe fn add_tail_call_targets(mut functions: Vec<usize>, table: &FrameTable<'_>) -> Vec<usize> {
    let mut index = 0;
    while let Some(&start) = functions.get(index) {
        index += 1;
        // SAFETY: the code that `table` describes is readable.
        for (target, target_function) in unsafe { find_jump_targets(start, table, decode_jump) } {
            // x86 is decoded at every byte, so only a target that is exactly a function's start counts.
            if target == target_function && !functions.contains(&target) {
                functions.push(target);
            }
        }
    }
    functions
}

/// On an x86 CPU without ERMS, glibc's `memcpy` and `memset` branch into the middle of the ERMS variant, which follows them.
/// Returns the start of that variant.
///
/// # Safety
/// The code that `table` describes is readable.
unsafe fn find_shared_body(start: usize, table: &FrameTable<'_>) -> Option<usize> {
    let function = table.find_function(start).filter(|_| cfg!(target_arch = "x86_64"))?;
    let decode_branch = |code: &[u8], offset: usize| match code[offset..] {
        // A conditional jump by less than 1 KiB, with a 32-bit displacement.
        [0x0f, 0x80..=0x8f, low, high @ 0..4, 0, 0, ..] => Some(6 + isize::from(i16::from_le_bytes([low, high]))),
        _ => None,
    };
    // SAFETY: the code that `table` describes is readable.
    let targets = unsafe { find_jump_targets(start, table, decode_branch) };
    targets.map(|(_, target_function)| target_function).find(|&found| found != function.start)
}

/// A loaded program or library.
struct Object {
    range: Range<usize>,
    /// The address of `.eh_frame_hdr`, and the read-only segment that contains it.
    frame_header: Option<(usize, Range<usize>)>,
}

impl Object {
    /// Only for an object that is never unloaded.
    fn create_frame_table(&self) -> Option<FrameTable<'static>> {
        let (header, segment) = self.frame_header.clone()?;
        // SAFETY: the segment is mapped and read-only, and stays so.
        FrameTable::new(
            unsafe { slice::from_raw_parts(ptr::with_exposed_provenance(segment.start), segment.len()) },
            header,
        )
    }
}

/// The program comes first.
fn list_objects() -> Vec<Object> {
    loader::map_objects(|object| {
        let find_range = |segment: &[u8]| segment.as_ptr().addr()..segment.as_ptr().addr() + segment.len();
        let frame_header = object.find_frame_header().map(|(header, segment)| (header, find_range(segment)));
        Object { range: object.range(), frame_header }
    })
}
