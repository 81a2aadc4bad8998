//! Changing the number of Ps, which stops nothing.
//!
//! New Ps are idle at once. A disabled P is released at its owner's next switch, or by the monitor; its tasks and timers
//! stay where they are until other Ps take them.

use crate::config;
use crate::cpu_limit::{self, CpuLimit, MAX_PROCS};
use crate::pacing;
use crate::sched::dispatch::{SYSMON, wake_workers_and_poller};
use crate::sched::execute::CriticalSection;
use crate::sched::instrument::trace_buffer;
use crate::sched::proc::{IDLE, PROCS, Request, get_proc_count};
use crate::sys::affinity;
use crate::sys::mutex::Mutex;
use crate::sys::thread::Tid;
use std::io;
use std::sync::OnceLock;

/// Every change of the count is made under this lock.
static SIZING: Mutex<Sizing> = Mutex::new(Sizing { follows_limit: false, cpu_count: 1 });

/// The thread whose affinity mask stands for the workers'. It runs no task, so none can have pinned it.
static REFERENCE_THREAD: OnceLock<Tid> = OnceLock::new();

struct Sizing {
    follows_limit: bool,
    cpu_count: usize,
}

pub(crate) fn read_cpu_limit() -> CpuLimit {
    cpu_limit::read(config::get().get_quota_policy())
}

/// Returns the previous count.
pub(crate) fn set_proc_count(count: usize) -> usize {
    let mut sizing = SIZING.lock();
    sizing.follows_limit = false;
    configure_pacing(None);
    sizing.resize(count)
}

pub(crate) fn set_default_proc_count() {
    let mut sizing = SIZING.lock();
    sizing.follows_limit = config::get().update_max_procs;
    sizing.apply_cpu_limit();
}

/// Calls `prepare` with the initial count, before any P exists.
pub(super) fn init_procs(prepare: impl FnOnce(usize) -> io::Result<()>) -> io::Result<()> {
    let (config, limit, mut sizing) = (config::get(), read_cpu_limit(), SIZING.lock());
    *sizing =
        Sizing { follows_limit: config.max_procs.is_none() && config.update_max_procs, cpu_count: limit.affinity };
    let count = config.max_procs.unwrap_or(limit.procs);
    prepare(count)?;
    sizing.resize(count);
    configure_pacing(config.max_procs.is_none().then_some(&limit));
    Ok(())
}

/// For the service thread, when it starts.
pub(super) fn register_reference_thread() {
    _ = REFERENCE_THREAD.set(Tid::current());
}

/// For the service thread, which must not wait for a task.
pub(super) fn refresh_proc_count() {
    if let Some(mut sizing) = SIZING.try_lock().filter(|sizing| sizing.follows_limit) {
        sizing.apply_cpu_limit();
    }
}

fn configure_pacing(limit: Option<&CpuLimit>) {
    if pacing::configure(limit) {
        SYSMON.unpark();
    }
}

impl Sizing {
    fn apply_cpu_limit(&mut self) {
        if let Some(&thread) = REFERENCE_THREAD.get()
            && let Ok(cpu_count) = affinity::count_cpus(thread)
        {
            self.cpu_count = cpu_count;
        }
        let limit = read_cpu_limit().with_affinity(self.cpu_count);
        self.resize(limit.procs);
        configure_pacing(Some(&limit));
    }

    fn resize(&self, count: usize) -> usize {
        let (previous, count) = (get_proc_count(), count.clamp(1, MAX_PROCS));
        let _section = CriticalSection::enter();
        if count != previous {
            trace_buffer::record_resize(previous, count);
            PROCS.grow(count);
        }
        IDLE.set_proc_count(count, self.cpu_count);
        if count != previous {
            (count..previous).for_each(|disabled| PROCS.get(disabled).send_request(Request::ServeEvents));
            wake_workers_and_poller();
        }
        previous
    }
}
