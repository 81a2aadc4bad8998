//! Starting the runtime, on first use.

use super::hooks::HOOKS;
use super::resize::init_procs;
use super::service_thread::run_service_thread;
use super::spawner::run_spawner;
use super::thread_registry::spawn_service_thread;
use crate::config;
use crate::driver::netpoll;
use crate::fiber::{self, Running, ThreadSetup};
use crate::sched::execute::{handle_preempt_signal, run_reserve};
use crate::sched::sysmon::{EnabledProcs, Scanner, run_monitor};
use crate::sched::worker::{WORKERS, Worker, find_fiber_of_current_stack};
use crate::sys::signal::preempt;
use crate::sys::{clock, membarrier, process};
use crate::thread_settings::run_with_main_thread_settings;
use nix::sys::signal::{SigSet, SigmaskHow};
use std::io;
use std::sync::Once;

/// Call outside a section, before the first task, timer or descriptor.
#[inline]
pub(crate) fn start() {
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        run_with_main_thread_settings(try_start)
            .unwrap_or_else(|error| process::fatal(format_args!("cannot start: {error}")))
    });
}

#[cold]
fn try_start() -> io::Result<()> {
    // The hooks of `park_blocking_calls!` must not take the runtime's signal handlers for the application's.
    let _bypass = crate::sys::syscall::BypassGuard::new();
    let config = config::get();
    clock::now();
    membarrier::init();
    fiber::init(fiber::Options {
        own_tls: config.own_tls,
        guard_regions: config.guard_regions,
        userfaultfd: config.userfaultfd,
    });
    fiber::install_overflow_handler(describe_running_fiber);
    if config.async_preempt {
        fiber::init_preemption();
        preempt::install_handler(|source, frame| handle_preempt_signal(source, frame, HOOKS.may_migrate));
    }
    init_procs(netpoll::init)?;

    // These threads inherit a full mask, so the application's handlers never run on them.
    let signal_mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_SETMASK)?;
    (HOOKS.on_start)();
    let (scanner, enabled_procs) = (Scanner::new(), EnabledProcs::new());
    if fiber::can_switch_in_handler() {
        let reserve = WORKERS.push(Worker::new);
        spawn_service_thread(c"runtime-reserve", move || {
            _ = signal_mask.thread_set_mask();
            // SAFETY: the entry is the first, and is new.
            ThreadSetup::new().map_or_else(drop, |setup| unsafe { run_reserve(reserve, setup) });
        })?;
    }
    spawn_service_thread(c"runtime-spawner", move || run_spawner(signal_mask))?;
    spawn_service_thread(c"runtime-monitor", || run_monitor(scanner, enabled_procs))?;
    spawn_service_thread(c"runtime-service", run_service_thread)?;
    Ok(signal_mask.thread_set_mask()?)
}

fn describe_running_fiber(report: &mut dyn FnMut(Running<'_>)) {
    let Some(fiber) = find_fiber_of_current_stack() else { return };
    // SAFETY: only the fiber's own code writes this, before and after its task runs.
    match unsafe { fiber.data.meta.as_ref_unchecked() } {
        Some(task) => report(Running { stack: fiber.stack(), task }),
        None => report(Running { stack: fiber.stack(), task: &"a thread-local destructor" }),
    }
}
