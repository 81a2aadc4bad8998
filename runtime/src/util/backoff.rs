//! Waiting for another thread to finish a few instructions.

use crate::sys::syscall;
use std::time::Duration;

/// Spins, then yields the CPU, then sleeps: the other thread may be off its CPU, or have a lower priority.
///
/// Even the first pause is long, so that two CPUs that contend for a lock alternate in batches, and not at each operation.
pub(crate) struct Backoff {
    step: u32,
}

impl Backoff {
    const SPINNING_STEPS: u32 = 8;
    const YIELDING_STEPS: u32 = 64;

    pub(crate) fn new() -> Backoff {
        Backoff { step: 0 }
    }

    pub(crate) fn pause(&mut self) {
        match self.step {
            ..Self::SPINNING_STEPS => (0..32 << self.step.min(2)).for_each(|_| std::hint::spin_loop()),
            Self::SPINNING_STEPS..Self::YIELDING_STEPS => syscall::yield_thread(),
            _ => return syscall::sleep_thread(Duration::from_micros(50)),
        }
        self.step += 1;
    }
}
