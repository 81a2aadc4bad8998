//! The shipped wrappers of system calls, except those that the protocols depend on.

#[allow(unused, reason = "most are replaced")]
#[path = "../../../../runtime/src/sys/mod.rs"]
mod shipped;

pub(crate) use shipped::*;

pub(crate) mod atomic;
pub(crate) mod epoll;
pub(crate) mod membarrier;
pub(crate) mod thread;

pub(crate) mod affinity {
    pub(crate) fn count_cpus(_thread: super::thread::Tid) -> std::io::Result<usize> {
        Ok(crate::cpu_limit::CPU_LIMIT.get().affinity)
    }
}

pub(crate) mod clock {
    pub(crate) use super::shipped::clock::{MICROSECOND, MILLISECOND, NEVER, Nanos, SECOND, at, span, to_instant};
    pub(crate) use crate::harness::threads::{read_clock as get_timer_time, read_clock as now};
    use std::time::{Duration, Instant};

    pub(crate) fn has_passed(deadline: Nanos) -> bool {
        deadline <= now()
    }

    pub(crate) fn after(duration: Duration) -> Nanos {
        now().saturating_add(span(duration))
    }

    pub(crate) fn now_instant() -> Instant {
        to_instant(now())
    }
}

pub(crate) mod futex {
    use super::atomic::AtomicU32;
    use super::clock::Nanos;
    use crate::harness::threads::{self, WaitKey};

    pub(crate) fn wait(word: &AtomicU32, expected: u32, deadline: Nanos) {
        if word.0.load_latest() == u64::from(expected) {
            threads::sleep(WaitKey::Futex(std::ptr::from_ref(word).addr()), deadline);
        }
    }

    pub(crate) fn has_changed(_address: usize, _expected: u32) -> bool {
        unimplemented!("no model switches a task out of a futex wait")
    }

    pub(crate) fn wake(word: *const AtomicU32) {
        threads::wake_sleepers(WaitKey::Futex(word.addr()));
    }
}

pub(crate) mod fd {
    pub(crate) use super::epoll::is_ready;
    pub(crate) use super::shipped::fd::*;

    /// The real one would leak a pipe in each execution.
    pub(crate) fn init() -> std::io::Result<()> {
        Ok(())
    }
}

pub(crate) mod signal {
    pub(crate) mod frame {
        pub(crate) struct SignalFrame;
    }

    pub(crate) mod preempt {
        pub(crate) use crate::sys::shipped::signal::preempt::SignalSource;

        use super::frame::SignalFrame;
        use crate::harness::StaticCell;

        type Handler = fn(SignalSource, &SignalFrame);

        pub(super) static HANDLER: StaticCell<Option<Handler>> = StaticCell::new(None);

        pub(crate) fn install_handler(on_signal: Handler) {
            HANDLER.set(Some(on_signal));
        }
    }

    pub(crate) mod perf_timer {
        pub(crate) use crate::sys::shipped::signal::perf_timer::LAST_ERRNO;

        /// Never fires.
        #[derive(Clone, Default)]
        pub(crate) struct PerfTimer(());

        impl PerfTimer {
            pub(crate) fn arm(&mut self, _thread: crate::sys::thread::Tid, _period: crate::sys::clock::Nanos) {}
        }
    }

    pub(crate) mod futex_wait {
        pub(crate) use crate::sys::shipped::signal::futex_wait::FutexWait;

        /// Finds no thread in a futex wait.
        #[derive(Default)]
        pub(crate) struct FutexInterrupter(());

        impl FutexInterrupter {
            pub(crate) fn try_interrupt(&self, _thread: crate::sys::thread::Tid) -> bool {
                false
            }
        }
    }

    pub(crate) mod cpu_timer {
        pub(crate) use crate::sys::shipped::signal::cpu_timer::LAST_ERRNO;

        use crate::harness::StaticCell;
        use crate::harness::threads::get_thread_index;
        use crate::sys::clock::Nanos;

        /// By thread: whether its timer is armed.
        static TIMERS: [StaticCell<bool>; loom::MAX_THREADS] = [const { StaticCell::new(false) }; _];

        pub(crate) fn raise() {
            unimplemented!("only `with_thread_tls`, which has no model, repeats a signal")
        }

        pub(crate) fn signal() -> Option<libc::c_int> {
            Some(libc::SIGRTMIN())
        }

        /// For a task that computes: runs the handler of the thread's timer, which must be armed.
        pub(crate) fn deliver_pending_signal() {
            let thread = get_thread_index();
            assert!(TIMERS[thread].replace(false), "the CPU timer of thread {thread} is not armed");
            super::preempt::HANDLER.get().unwrap()(super::preempt::SignalSource::Tick, &super::frame::SignalFrame);
        }

        /// The index of its thread.
        #[derive(Clone, Copy)]
        pub(crate) struct CpuTimer(pub(crate) libc::c_int);

        impl CpuTimer {
            pub(crate) fn create() -> Option<CpuTimer> {
                TIMERS[get_thread_index()].set(false);
                Some(CpuTimer(get_thread_index() as libc::c_int))
            }

            pub(crate) fn arm(self, _cpu_time: Nanos) {
                TIMERS[self.0 as usize].set(true);
            }

            pub(crate) fn delete(self) {}
        }
    }
}
