//! Parking tasks in libc's blocking calls: the implementation of [`park_blocking_calls!`](crate::park_blocking_calls).
//!
//! The macro defines libc's symbols in the program, so that std, other crates and shared libraries call a *hook*. The
//! hook either returns the call's result, or declines, and the call continues in libc's *original* function. When in
//! doubt a hook declines: that blocks the thread, as it does without the macro.
//!
//! # Adding a hook
//!
//! 1. Add a line to the list in `symbols.rs`: the hook's module and name, the C signature, and the original in a
//!    static build. That line defines the symbol and `original::NAME`.
//!
//!    ```text
//!    sleep::nanosleep(request: *const timespec, remaining: *mut timespec) -> c_int = "__nanosleep";
//!    ```
//!
//! 2. Write `pub(super) unsafe fn NAME(PARAMETERS) -> Option<RESULT>` in that module. `None` declines: the hook's frames
//!    are gone before the original runs, so thread cancellation and lookups by return address still work.
//!
//! A hook that may wait puts its body in [`routing::run_in_task`], which decides whether the caller may park, manages
//! `errno`, and sends the body's own libc calls to the originals. The body parks with
//! [`ParkableTask::park`](routing::ParkableTask::park), which adds `EINTR` and the metrics. `sleep.rs` is the smallest
//! example.
//!
//! A hook runs for every caller: before `main`, in signal handlers, in the allocator and in forked children. Outside
//! `run_in_task` it must not lock, allocate or change `errno`; see [`routing::get_wake_mode`] for waking tasks there.

// Each module uses only those above it, except that `symbols` names every hook.
mod activation;
mod allocator;
mod interrupt;
mod task_state;

#[cfg(feature = "test-util")]
pub(crate) mod virtual_waits;

mod routing;
mod timeout;

mod entry;
#[cfg(all(target_feature = "crt-static", target_env = "gnu"))]
mod static_descriptor_calls;

mod symbols;

mod descriptors;
mod locks;
mod signals;
mod sleep;
mod thread_state;

mod futex;

pub(crate) use activation::start;
pub(crate) use futex::{can_wake_futex_waiters, sweep_waiters};
#[cfg(all(not(target_feature = "crt-static"), target_env = "gnu"))]
pub(crate) use symbols::get_original;

/// What the macros expand to.
#[doc(hidden)]
pub mod __private {
    pub use super::allocator::BypassAlloc;
    pub use super::symbols::{entry, initialize};
}

/// Whether preemption may switch the calling task out: where the hooks would not park it, it should not.
/// A task that is blocked may keep its pthread locks, since their other waiters are switched out too.
pub(crate) fn may_migrate(source: crate::sys::signal::preempt::SignalSource) -> bool {
    let mut state = task_state::TaskState::get();
    if let crate::sys::signal::preempt::SignalSource::Blocked(_) = source {
        state.lock_count = 0;
    }
    state.allows_parking()
}

/// Runs on the service thread, whenever that wakes.
pub(crate) fn deliver_deferred_wakes() {
    if activation::is_enabled() {
        futex::deliver_deferred_wakes();
        descriptors::deliver_deferred_wakes();
        interrupt::deliver_interrupts(&crate::sched::CriticalSection::enter());
    }
}

/// Makes libc's blocking calls park the calling task, instead of blocking its OS thread.
///
/// Write it once, as an item of a binary or test crate. Unmodified crates and C libraries then wait as cheaply as the
/// runtime's own types do: in `std::thread::sleep`, in std's locks and channels, in `parking_lot` and in `crossbeam`.
///
/// ```
/// runtime::park_blocking_calls!();
///
/// #[runtime::main]
/// fn main() {
///     let delay = std::time::Duration::from_millis(10);
///     let tasks: Vec<_> = (0..1000).map(|_| runtime::spawn(move || std::thread::sleep(delay))).collect();
///     for task in tasks {
///         task.join().unwrap();
///     }
/// }
/// ```
///
/// The macro defines the global allocator, because a task must not park inside it. To choose the allocator, pass it
/// here instead of using `#[global_allocator]`. It then keeps its caches per OS thread, as with
/// [`OsThreadAlloc`](crate::compat::OsThreadAlloc).
///
/// ```
/// # use std::alloc::System as MiMalloc;
/// runtime::park_blocking_calls!(allocator: MiMalloc = MiMalloc);
/// # fn main() {}
/// ```
///
/// A task may resume on another OS thread after any such call. Thread-locals move with it; code that depends on the
/// kernel's per-thread state needs [`lock_os_thread`](crate::lock_os_thread). Where calls cannot park, they block as
/// without the macro, and [`fallbacks`](crate::fallbacks()) says why. `RUNTIME_DEBUG=parkcalls=0` turns parking off.
/// `docs/blocking-calls.md` in the repository lists the calls and the exceptions.
#[macro_export]
macro_rules! park_blocking_calls {
    () => {
        $crate::__define_interposition! {
            $crate::__private::BypassAlloc<::std::alloc::System> = $crate::__private::BypassAlloc(::std::alloc::System)
        }
    };
    (allocator: $type:ty = $value:expr $(,)?) => {
        $crate::__define_interposition! {
            $crate::compat::OsThreadAlloc<$crate::__private::BypassAlloc<$type>> =
                $crate::compat::OsThreadAlloc($crate::__private::BypassAlloc($value))
        }
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __define_interposition {
    ($type:ty = $value:expr) => {
        #[global_allocator]
        static __RUNTIME_GLOBAL_ALLOCATOR: $type = $value;

        ::core::arch::global_asm!(
            ".pushsection .init_array, \"aw\"",
            ".balign 8",
            ".quad {initialize}",
            ".popsection",
            initialize = sym $crate::__private::initialize,
        );

        #[cfg(target_env = "gnu")]
        $crate::__with_interposed_symbols!($crate::__define_symbols);
    };
}
