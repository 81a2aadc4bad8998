//! Having a task that computes copy its own stack, in the handler of the preemption signal.
//!
//! A request is found by the interrupted stack pointer, so the handler uses no thread-local. Each has a lock of its own,
//! since all CPUs take their ticks at the same time. The lock orders every access; the atomics are only hints. The handler
//! never waits for the lock: if it misses a request, the requester arms the timer again.

use super::StackSample;
use crate::fiber::Fiber;
use crate::sys::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sys::signal::frame::SignalFrame;
use crate::util::spin_lock::SpinLock;
use std::marker::PhantomData;
use std::ops::Range;

/// Further requests wait for a free slot.
static SLOTS: [Slot; 256] =
    [const { Slot { stack: [const { AtomicUsize::new(0) }; 2], request: SpinLock::new(None) } }; _];
static REQUEST_COUNT: AtomicUsize = AtomicUsize::new(0);

struct Slot {
    /// The bounds of the request's stack. Both are 0 if the slot is free.
    stack: [AtomicUsize; 2],
    /// The stack, which is mapped, and a sample that is empty until the request is answered.
    request: SpinLock<Option<(Range<usize>, StackSample)>>,
}

impl Slot {
    fn publish_stack(&self, stack: Range<usize>) {
        self.stack[0].store(stack.start, Relaxed);
        self.stack[1].store(stack.end, Relaxed);
    }

    fn load_stack(&self) -> Range<usize> {
        self.stack[0].load(Relaxed)..self.stack[1].load(Relaxed)
    }
}

/// The next preemption signal that interrupts the fiber answers it. Its holder is not preempted, and does not leak it.
pub(crate) struct SampleRequest<'a>(&'static Slot, PhantomData<&'a ()>);

impl<'a> SampleRequest<'a> {
    /// `None` if there are too many requests.
    pub(crate) fn post<T>(fiber: &'a Fiber<T>) -> Option<SampleRequest<'a>> {
        let (slot, stack) = (SLOTS.iter().find(|slot| slot.load_stack().is_empty())?, fiber.stack.frames());
        let sample = StackSample::allocate(&stack);
        let mut request = slot.request.lock();
        if request.is_some() {
            return None;
        }
        *request = Some((stack.clone(), sample));
        slot.publish_stack(stack);
        REQUEST_COUNT.fetch_add(1, Relaxed);
        Some(SampleRequest(slot, PhantomData))
    }

    pub(crate) fn get_answer(&self) -> Option<StackSample> {
        let request = self.0.request.try_lock()?;
        request.as_ref().filter(|(_, sample)| !sample.words.is_empty()).map(|(_, sample)| sample.to_compact())
    }
}

impl Drop for SampleRequest<'_> {
    fn drop(&mut self) {
        let mut request = self.0.request.lock();
        *request = None;
        self.0.publish_stack(0..0);
        REQUEST_COUNT.fetch_sub(1, Relaxed);
    }
}

/// Async-signal-safe.
pub(crate) fn answer_sample_request(frame: &SignalFrame) {
    if REQUEST_COUNT.load(Relaxed) == 0 {
        return;
    }
    let registers = frame.get_registers();
    if let Some(slot) = SLOTS.iter().find(|slot| slot.load_stack().contains(&registers.stack_pointer))
        && let Some(mut request) = slot.request.try_lock()
        && let Some((stack, sample)) = &mut *request
    {
        // SAFETY: the request borrows the fiber, and its removal waits for the lock.
        unsafe { sample.copy(stack, registers.stack_pointer, Some(registers)) };
    }
}
