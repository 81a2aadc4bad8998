//! The hook for `syscall`, through which std, parking_lot and crossbeam make their futex calls.
//!
//! Tasks wait on private futexes in [`FUTEX_TABLE`], and threads wait in the kernel. A wake serves both. Shared
//! futexes, the real-time clock, bit sets and priority inheritance stay in the kernel.

use super::activation::FUTEX_TABLE;
use super::interrupt::{INTERRUPTED, Restart};
use super::routing::{self, ParkableTask, WakeMode};
use super::symbols::original;
use super::timeout::{self, TimeoutKind};
use super::{signals, sleep, thread_state};
use crate::park::address::{self, AddressTable, Sweep, WOKEN};
use crate::sched::{self, CriticalSection};
use crate::sys;
use crate::sys::clock::NEVER;
use crate::task::{Node, WaitReason};
use libc::{FUTEX_CLOCK_REALTIME, FUTEX_PRIVATE_FLAG, c_int, c_long, timespec};
use nix::errno::Errno;
use std::ptr;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MATCH_ANY: u32 = u32::MAX;

/// By the hash of the address: how many threads wait in the kernel. Only fairness depends on it.
static THREAD_WAITER_COUNTS: [AtomicU32; 4096] = [const { AtomicU32::new(0) }; 4096];

/// The arguments of `futex(2)`.
struct FutexCall([usize; 6]);

#[inline(always)]
pub(super) unsafe fn syscall(
    number: c_long,
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
    sixth: usize,
) -> Option<c_long> {
    // The most frequent call: a `Condvar` makes it for every notification.
    let is_wake = number == libc::SYS_futex && second as c_int == libc::FUTEX_WAKE | FUTEX_PRIVATE_FLAG;
    if is_wake {
        AddressTable::get_if_contended(&FUTEX_TABLE, first)?;
    }
    // SAFETY: the arguments are the caller's.
    unsafe { run_system_call(number, [first, second, third, fourth, fifth, sixth]) }
}

/// # Safety
/// `arguments` are valid for system call `number`.
#[inline(never)]
unsafe fn run_system_call(number: c_long, arguments: [usize; 6]) -> Option<c_long> {
    let [first, second, ..] = arguments;
    // SAFETY: the arguments of each system call are valid for its hook, as they are for the kernel.
    unsafe {
        match number {
            libc::SYS_futex => FutexCall(arguments).run(),
            libc::SYS_sched_yield => sleep::sched_yield().map(c_long::from),
            libc::SYS_nanosleep => {
                let (request, remaining) =
                    (ptr::with_exposed_provenance(first), ptr::with_exposed_provenance_mut(second));
                sleep::nanosleep(request, remaining).map(c_long::from)
            }
            _ => thread_state::observe_system_call(number, second),
        }
    }
}

impl FutexCall {
    fn address(&self) -> usize {
        self.0[0]
    }

    /// The expected value of a wait, or the number of waiters to wake.
    fn value(&self) -> u32 {
        self.0[2] as u32
    }

    fn second_address(&self) -> usize {
        self.0[4]
    }

    fn bit_set(&self) -> u32 {
        self.0[5] as u32
    }

    fn get_thread_waiter_count(&self) -> &'static AtomicU32 {
        &THREAD_WAITER_COUNTS[address::hash_address(self.address(), THREAD_WAITER_COUNTS.len())]
    }

    /// # Safety
    /// The arguments are valid for the kernel. The same holds for the other unsafe methods.
    #[inline]
    unsafe fn run(&self) -> Option<c_long> {
        let operation = self.0[1] as c_int;
        if operation & FUTEX_PRIVATE_FLAG == 0 || self.address() == 0 || !self.address().is_multiple_of(4) {
            return None;
        }
        // SAFETY: each method gets the operation that it implements.
        unsafe {
            match operation & !FUTEX_PRIVATE_FLAG {
                libc::FUTEX_WAIT => Some(self.wait(TimeoutKind::Relative)),
                libc::FUTEX_WAIT_BITSET if self.bit_set() == MATCH_ANY => Some(self.wait(TimeoutKind::Absolute)),
                command if command & !FUTEX_CLOCK_REALTIME == libc::FUTEX_WAIT_BITSET => Some(self.wait_in_kernel()),
                libc::FUTEX_WAKE => self.wake(),
                libc::FUTEX_WAKE_BITSET if self.bit_set() != 0 => self.wake(),
                libc::FUTEX_REQUEUE | libc::FUTEX_CMP_REQUEUE => Some(self.call_and_wake_all(&[self.address()])),
                libc::FUTEX_WAKE_OP => Some(self.call_and_wake_all(&[self.address(), self.second_address()])),
                _ => None,
            }
        }
    }

    /// Calls the original with `value` as the third argument.
    #[inline]
    unsafe fn call_original(&self, value: u32) -> c_long {
        let [address, operation, _, timeout, second_address, bit_set] = self.0;
        // SAFETY: the arguments are valid for the kernel, and every `value` is.
        unsafe {
            original::syscall(libc::SYS_futex, address, operation, value as usize, timeout, second_address, bit_set)
        }
    }

    #[inline]
    unsafe fn wait(&self, kind: TimeoutKind) -> c_long {
        // SAFETY: the operation is a wait with valid arguments.
        let result = routing::run_in_task(|task| unsafe { self.wait_in_table(task, FUTEX_TABLE.get()?, kind) });
        #[cfg(feature = "test-util")]
        // SAFETY: the operation is a wait with valid arguments.
        let result = result.or_else(|| unsafe { self.wait_in_virtual_time(kind) });
        // SAFETY: the operation is a wait with valid arguments.
        result.unwrap_or_else(|| unsafe { self.wait_in_kernel() })
    }

    /// `None` unless the wait has a timeout on a virtual clock.
    #[cfg(feature = "test-util")]
    unsafe fn wait_in_virtual_time(&self, kind: TimeoutKind) -> Option<c_long> {
        if self.0[3] == 0
            || sys::virtual_clock::VirtualClock::get_current().is_none()
            || sys::syscall::BypassGuard::is_active()
        {
            return None;
        }
        // The kernel reports an invalid timeout. A caller that cannot call the runtime gets a spurious wakeup.
        // SAFETY: a wait's fourth argument is null or points to its timeout.
        timeout::get_deadline(unsafe { &*ptr::with_exposed_provenance(self.0[3]) }, kind)?;
        // SAFETY: the operation is a wait with valid arguments.
        routing::run_in_virtual_time(|task, table| unsafe { self.wait_in_table(task, table, kind) }).or(Some(0))
    }

    unsafe fn wait_in_kernel(&self) -> c_long {
        let waiter_count = self.get_thread_waiter_count();
        waiter_count.fetch_add(1, Relaxed);
        // SAFETY: the call is unchanged.
        let result = unsafe { self.call_original(self.value()) };
        waiter_count.fetch_sub(1, Relaxed);
        result
    }

    #[inline]
    unsafe fn wait_in_table(
        &self,
        task: &ParkableTask,
        table: &AddressTable,
        kind: TimeoutKind,
    ) -> Option<Result<c_long, Errno>> {
        // SAFETY: a wait's fourth argument is null or points to its timeout.
        let (deadline, restart) = match unsafe { ptr::with_exposed_provenance::<timespec>(self.0[3]).as_ref() } {
            Some(timeout) => (timeout::get_deadline(timeout, kind)?, Restart::Never),
            None => (NEVER, Restart::IfRequested),
        };
        #[cfg(feature = "test-util")]
        let deadline = super::virtual_waits::extend_repeated_deadline(deadline);
        let mut section = CriticalSection::enter();
        let waiter = task.create_waiter(&section, 1, deadline);
        let node = Node::new(());
        // SAFETY: the word is valid when a wait begins, and `run` has checked its alignment.
        let word = unsafe { &*ptr::with_exposed_provenance::<AtomicU32>(self.address()) };
        // SAFETY: `node` and `waiter` stay in this frame until the table has claimed the waiter or removed the node.
        if !unsafe { table.enqueue(word, self.value(), &node, &waiter) } {
            return Some(Err(Errno::EAGAIN));
        }
        // SAFETY: the waiter was created with `deadline`, and the bucket is unlocked.
        let outcome = unsafe { task.park(&mut section, &waiter, WaitReason::Futex, deadline, restart) };
        if outcome == WOKEN {
            return Some(Ok(0));
        }
        // SAFETY: `node` was enqueued for this address.
        unsafe { table.remove(self.address(), &node) };
        Some(Err(if outcome == INTERRUPTED { Errno::EINTR } else { Errno::ETIMEDOUT }))
    }

    #[inline]
    unsafe fn wake(&self) -> Option<c_long> {
        // The kernel wakes one waiter if the limit is 0 or negative.
        let limit = self.value().cast_signed().max(1).cast_unsigned();
        let task_count = wake_tasks(self.address(), limit as usize) as u32;
        if task_count == 0 {
            return None;
        }
        // A thread would starve if tasks took every wake. Waking both is a spurious wakeup, which futexes allow.
        let has_thread_waiters = self.get_thread_waiter_count().load(Relaxed) != 0;
        let thread_limit = (limit - task_count).max(has_thread_waiters.into());
        // SAFETY: the operation is a wake, whose third argument is the limit.
        let thread_count = if thread_limit == 0 { 0 } else { unsafe { self.call_original(thread_limit) } };
        Some((c_long::from(task_count) + thread_count.max(0)).min(limit.into()))
    }

    /// For the operations that move waiters or wake conditionally. The tasks wake, and compare their words again.
    #[cold]
    unsafe fn call_and_wake_all(&self, addresses: &[usize]) -> c_long {
        // SAFETY: the call is unchanged.
        let mut result = unsafe { self.call_original(self.value()) };
        if result >= 0 {
            for &address in addresses {
                result += wake_tasks(address, usize::MAX) as c_long;
            }
        }
        result
    }
}

/// Wakes up to `limit` tasks that wait on `address`. Returns their number, which is 0 if the wake is deferred.
#[inline]
fn wake_tasks(address: usize, limit: usize) -> usize {
    let Some(table) = AddressTable::get_if_contended(&FUTEX_TABLE, address) else { return 0 };
    let wake = || {
        routing::run_as_runtime(|| {
            let section = CriticalSection::enter();
            let wakeups = table.wake(address, limit);
            let count = wakeups.len();
            section.wake_all(wakeups);
            count
        })
    };
    match routing::get_wake_mode() {
        Some(WakeMode::Direct) => wake(),
        Some(WakeMode::AsThread) => sched::with_thread_tls(wake),
        Some(WakeMode::Deferred) => {
            table.defer_wake(address);
            sched::wake_service_thread();
            0
        }
        None => 0,
    }
}

pub(super) fn deliver_deferred_wakes() {
    if let Some(table) = FUTEX_TABLE.get() {
        CriticalSection::enter().wake_all(table.take_deferred_wakes());
    }
}

/// Wakes the tasks whose wake has bypassed the hook. Runs on the service thread, once a second.
pub(crate) fn sweep_waiters() {
    #[cfg(feature = "test-util")]
    super::virtual_waits::wake_changed_futexes();
    if let Some(table) = FUTEX_TABLE.get() {
        CriticalSection::enter().wake_all(table.sweep(Sweep::Periodic, sys::futex::has_changed));
    }
}

/// For the deadlock check, which has found that no task or thread can run: whether a signal handler could still wake a
/// futex waiter, or a wake was still undelivered. Delivers such wakes.
pub(crate) fn can_wake_futex_waiters() -> bool {
    let Some(table) = FUTEX_TABLE.get().filter(|table| !table.is_empty()) else { return false };
    if signals::has_application_handler() {
        return true;
    }
    let section = CriticalSection::enter();
    let wakeups = [table.take_deferred_wakes(), table.sweep(Sweep::Full, sys::futex::has_changed)];
    let has_woken = wakeups.iter().any(|wakeups| wakeups.len() != 0);
    for wakeups in wakeups {
        section.wake_all(wakeups);
    }
    has_woken
}
