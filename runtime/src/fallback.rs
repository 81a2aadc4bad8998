//! The mechanisms that the runtime cannot use on this system, and why. A fallback stays active once it is recorded.

use crate::config;
use crate::sys::signal::{cpu_timer, perf_timer};
use crate::sys::{membarrier, process};
use nix::errno::Errno;
use std::fmt::{self, Display};
use std::fs::File;
use std::mem::discriminant;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Once, OnceLock};

/// Each field is the cause.
#[derive(Clone)]
pub(crate) enum Fallback {
    SharedTls(String),
    WriteProtectedGuards(&'static str),
    MprotectGuards(String),
    SwitchBySystemCall,
    FullFences(Errno),
    PreemptionDisabled,
    NoHandOff(Errno),
    NoPreemptionTimer(Errno),
    NoPreemptionSignal,
    PreemptionKeepsThreads(String),
    NoPerfTimer(Errno),
    ProcUnreadable(String),
    InheritedAffinity(String),
    InheritedPriority(String),
    NoParkedCalls(String),
    NoParkedFutexWaits(&'static str),
}

struct Slot {
    fallback: OnceLock<Fallback>,
    is_printed: AtomicBool,
}

/// More than the number of variants.
const SLOT_COUNT: usize = 32;

/// The first fallback of each variant, in the order of recording. Reading takes no lock, which a preempted task could hold.
static SLOTS: [Slot; SLOT_COUNT] =
    [const { Slot { fallback: OnceLock::new(), is_printed: AtomicBool::new(false) } }; SLOT_COUNT];

impl Fallback {
    /// Makes it active, unless one of the same variant is.
    pub(crate) fn record(self) {
        for slot in &SLOTS {
            let recorded = slot.fallback.get_or_init(|| self.clone());
            if discriminant(recorded) == discriminant(&self) {
                return;
            }
        }
    }

    /// Whether it weakens a guarantee without the user having requested that.
    fn needs_warning(&self) -> bool {
        use Fallback::*;
        matches!(
            self,
            NoHandOff(_)
                | NoPreemptionTimer(_)
                | NoPreemptionSignal
                | ProcUnreadable(_)
                | InheritedAffinity(_)
                | InheritedPriority(_)
        )
    }
}

impl Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        use Fallback::*;
        const NO_PREEMPTION: &str =
            "no preemption: a task that only computes loses its processor, but keeps using a CPU";
        match self {
            SharedTls(cause) => write!(f, "started tasks keep their threads ({cause})"),
            WriteProtectedGuards(cause) => write!(f, "stack guards use userfaultfd ({cause})"),
            MprotectGuards(cause) => write!(f, "stack guards use mprotect ({cause})"),
            SwitchBySystemCall => write!(f, "each switch makes a system call (no FSGSBASE)"),
            FullFences(errno) => {
                write!(f, "each runtime call pays for a memory fence (membarrier was refused: {errno})")
            }
            PreemptionDisabled => write!(f, "no preemption (asyncpreemptoff=1)"),
            NoHandOff(errno) => {
                write!(f, "a task that blocks keeps its processor (membarrier was refused after start-up: {errno})")
            }
            NoPreemptionTimer(errno) => write!(f, "{NO_PREEMPTION} (timer_create was refused: {errno})"),
            NoPreemptionSignal => write!(f, "{NO_PREEMPTION} (no real-time signal is free)"),
            PreemptionKeepsThreads(cause) => write!(f, "preempted tasks keep their threads ({cause})"),
            NoPerfTimer(errno) => {
                write!(f, "preemption waits for the kernel's tick (perf_event_open is not available: {errno})")
            }
            ProcUnreadable(error) => {
                write!(
                    f,
                    "cgroup quotas are not seen, and blocking is judged by CPU time (/proc cannot be read: {error})"
                )
            }
            NoParkedCalls(cause) => write!(f, "blocking calls block their threads ({cause})"),
            NoParkedFutexWaits(cause) => write!(f, "futex waits block their threads ({cause})"),
            InheritedAffinity(cause) => {
                write!(f, "workers keep the CPU affinity of the thread that started the runtime ({cause})")
            }
            InheritedPriority(cause) => {
                write!(f, "workers keep the priority of the thread that started the runtime ({cause})")
            }
        }
    }
}

/// Describes each active fallback. The runtime must have started.
pub(crate) fn describe_all() -> Vec<String> {
    record_system_failures();
    SLOTS.iter().filter_map(|slot| slot.fallback.get()).map(Fallback::to_string).collect()
}

/// Prints each fallback that needs a warning and has not had one. The runtime must have started.
pub(crate) fn print_new_warnings() {
    record_system_failures();
    for slot in &SLOTS {
        let Some(fallback) = slot.fallback.get().filter(|fallback| fallback.needs_warning()) else { continue };
        let was_printed = slot.is_printed.swap(true, Relaxed);
        if !was_printed {
            process::warn(fallback);
        }
    }
}

/// Records the failures that `sys` has stored as error numbers, from threads that may neither allocate nor print.
fn record_system_failures() {
    match membarrier::LAST_ERRNO.get() {
        Some(errno) if membarrier::is_asymmetric() => Fallback::NoHandOff(errno).record(),
        Some(errno) => Fallback::FullFences(errno).record(),
        None => {}
    }
    match cpu_timer::LAST_ERRNO.get() {
        Some(errno) => Fallback::NoPreemptionTimer(errno).record(),
        None if !config::get().async_preempt => Fallback::PreemptionDisabled.record(),
        None if cpu_timer::signal().is_none() => Fallback::NoPreemptionSignal.record(),
        None => {}
    }
    if let Some(errno) = perf_timer::LAST_ERRNO.get() {
        Fallback::NoPerfTimer(errno).record();
    }
    static PROC_CHECK: Once = Once::new();
    PROC_CHECK.call_once(|| {
        if let Err(error) = File::open("/proc/self/stat")
            && !matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE | libc::ENOMEM))
        {
            Fallback::ProcUnreadable(error.to_string()).record();
        }
    });
}
