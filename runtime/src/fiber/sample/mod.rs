//! Copies of the stacks of tasks that are not parked.
//!
//! Such a task may be at any instruction and hold any lock, so its thread only ever copies memory. The copy is unwound
//! later, on another thread, by code that checks every address. No method signals a thread that is in a system call:
//!
//! | The task | Its registers come from | The copy is consistent because |
//! |---|---|---|
//! | Computes | The signal frame of its CPU timer: see `request` | Its own thread makes it |
//! | Sleeps in the kernel | `/proc`, which has only the stack pointer and the program counter | Its thread's CPU time is the same before and after |
//! | Was switched out | Its saved context | The caller keeps it from being resumed |

mod code_index;
mod request;
mod unwinder;

pub(crate) use request::{SampleRequest, answer_sample_request};
pub(crate) use unwinder::Unwinder;

use super::{Fiber, UnwindRegisters};
use crate::sys::memory;
use crate::sys::signal::frame::Registers;
use crate::sys::thread::{KernelState, Tid};
use std::hint::black_box;
use std::ops::Range;
use std::ptr;

const WORD: usize = size_of::<usize>();
/// A deeper stack loses its outer frames. This covers one of the default size.
const MAX_SAMPLE_SIZE: usize = 5 << 18;
/// On x86-64, the unwind tables of an epilogue refer to slots below the stack pointer.
const RED_ZONE_SIZE: usize = 128;
/// Without a stack pointer, this many zeros mark the end of the frames. A zeroed buffer of 64 KiB does not.
const UNUSED_STACK_SIZE: usize = 72 << 10;

pub(crate) struct StackSample {
    /// `None` if the kernel withholds them. One that is unknown is 0.
    registers: Option<Registers>,
    /// The address of the first of `words`.
    start: usize,
    /// The end of the stack, which `words` reach unless there are too many.
    top: usize,
    words: Vec<usize>,
}

impl StackSample {
    /// An empty sample with the capacity for any copy of `stack`.
    fn allocate(stack: &Range<usize>) -> StackSample {
        let words = Vec::with_capacity(stack.len().min(MAX_SAMPLE_SIZE) / WORD);
        StackSample { registers: None, start: 0, top: stack.end, words }
    }

    /// A copy without spare capacity.
    pub(crate) fn to_compact(&self) -> StackSample {
        StackSample { words: self.words.clone(), ..*self }
    }

    pub(crate) fn byte_count(&self) -> usize {
        self.words.len() * WORD
    }

    /// Copies the frames from `stack_pointer` up, unless that is outside `stack`. Async-signal-safe.
    ///
    /// # Safety
    /// `stack` is mapped.
    unsafe fn copy(&mut self, stack: &Range<usize>, stack_pointer: usize, registers: Option<Registers>) -> bool {
        if !stack.contains(&stack_pointer) {
            return false;
        }
        self.start = memory::align_down(stack_pointer - RED_ZONE_SIZE, WORD).max(stack.start);
        (self.top, self.registers) = (stack.end, registers);
        let length = self.words.capacity().min((stack.end - self.start) / WORD);
        // The stack may be uninitialized or changing, so only C code that the compiler cannot identify reads it.
        let memcpy = black_box(libc::memcpy as unsafe extern "C" fn(_, _, _) -> _);
        // SAFETY: the source lies within `stack`, and the call initializes `length` words of the capacity.
        unsafe {
            memcpy(self.words.as_mut_ptr().cast(), ptr::with_exposed_provenance(self.start), length * WORD);
            self.words.set_len(length);
        }
        true
    }

    fn end(&self) -> usize {
        self.start + self.byte_count()
    }

    fn read_word(&self, address: usize) -> Option<usize> {
        self.words.get(address.checked_sub(self.start)? / WORD).copied()
    }
}

/// A buffer that samples are copied into. Copying does not allocate.
pub(crate) struct Sampler(StackSample);

impl Sampler {
    pub(crate) fn new() -> Sampler {
        Sampler(StackSample::allocate(&(0..MAX_SAMPLE_SIZE)))
    }

    /// `None` unless the caller is on `fiber`'s stack.
    #[inline(never)]
    pub(crate) fn sample_caller<T>(&mut self, fiber: &Fiber<T>) -> Option<&StackSample> {
        // Not a tail call, since the registers refer to this frame.
        black_box(self.sample_at(fiber, UnwindRegisters::capture().into()))
    }

    /// `None` unless `fiber` is saved on its own stack.
    ///
    /// # Safety
    /// If `fiber` is saved, no thread resumes it during the call.
    pub(crate) unsafe fn sample_saved<T>(&mut self, fiber: &Fiber<T>) -> Option<&StackSample> {
        self.sample_at(fiber, UnwindRegisters::read_saved(fiber.context())?.into())
    }

    /// `None` unless `thread`, which runs `fiber`, sleeps in the kernel throughout the call.
    pub(crate) fn sample_blocked<T>(&mut self, fiber: &Fiber<T>, thread: Tid) -> Option<&StackSample> {
        let (stack, cpu_time) = (fiber.stack.frames(), thread.cpu_time()?);
        match thread.read_kernel_state() {
            Some(KernelState::Running) => return None,
            Some(KernelState::Asleep { stack_pointer, program_counter }) if stack.contains(&stack_pointer) => {
                self.sample_at(fiber, Registers { program_counter, stack_pointer, frame_pointer: 0, link: 0 });
            }
            None if thread.is_asleep() == Some(false) => return None,
            // The file is unreadable, or describes an alternate signal stack or an emulator.
            // SAFETY: a fiber's stack is mapped.
            _ => _ = unsafe { self.0.copy(&stack, find_lowest_used_address(&stack), None) },
        }
        (thread.cpu_time()? == cpu_time).then_some(&self.0)
    }

    fn sample_at<T>(&mut self, fiber: &Fiber<T>, registers: Registers) -> Option<&StackSample> {
        // SAFETY: a fiber's stack is mapped.
        unsafe { self.0.copy(&fiber.stack.frames(), registers.stack_pointer, Some(registers)) }.then_some(&self.0)
    }
}

/// Returns an address within `stack`, and near enough to its end for a sample to reach that.
///
/// # Safety
/// `stack` is mapped.
unsafe fn find_lowest_used_address(stack: &Range<usize>) -> usize {
    static ZEROS: [u8; 1024] = [0; _];
    let (mut lowest, limit) = (stack.end - WORD, stack.start.max(stack.end - MAX_SAMPLE_SIZE + RED_ZONE_SIZE));
    let memcmp = black_box(libc::memcmp as unsafe extern "C" fn(_, _, _) -> _);
    for chunk in (limit..=stack.end - ZEROS.len()).rev().step_by(ZEROS.len()) {
        // SAFETY: the chunk lies within `stack`.
        if unsafe { memcmp(ptr::with_exposed_provenance(chunk), ZEROS.as_ptr().cast(), ZEROS.len()) } != 0 {
            lowest = chunk;
        } else if lowest - chunk > UNUSED_STACK_SIZE {
            break;
        }
    }
    lowest
}
