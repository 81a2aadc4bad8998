use super::*;
use support::Child;

pub fn send_quit() {
    // SAFETY: the calls have no preconditions.
    unsafe { libc::kill(libc::getpid(), libc::SIGQUIT) };
}

/// A shell ignores the signal for what it runs in the background.
pub fn set_disposition(handler: libc::sighandler_t) {
    // SAFETY: the callers pass a disposition or a handler.
    unsafe { libc::signal(libc::SIGQUIT, handler) };
}

#[test]
fn sigquit_dumps_and_exits_while_stderr_is_locked() {
    let output = Child::new().procs(1).output(|| {
        set_disposition(libc::SIG_DFL);
        spawn_named("cpu-bound", spin_forever);
        spawn_named("parked", || {
            let _stderr = std::io::stderr().lock();
            wait_forever();
        });
        poll_until(runtime::dump, |dump| find_group(dump, "parked").is_some_and(|group| group.wait_reason().is_some()));
        send_quit();
        block_forever();
    });
    assert_eq!(output.status.code(), Some(2), "{output}");
    for expected in ["SIGQUIT", "\"cpu-bound\"", "\"parked\" [waiting: chan receive", "wait_forever"] {
        assert!(output.stderr.contains(expected), "{expected}: {output}");
    }
}

#[test]
fn sigquit_goes_to_subscriber_while_subscribed() {
    let output = Child::new().output(|| {
        set_disposition(libc::SIG_DFL);
        let signals = runtime::signal::notify(&[libc::SIGQUIT]).unwrap();
        // A dump would end the process by the second.
        for _ in 0..3 {
            send_quit();
            signals.recv().unwrap();
        }
        eprintln!("received");
        drop(signals);
        send_quit();
        block_forever();
    });
    assert_eq!(output.status.code(), Some(2), "{output}");
    assert!(output.stderr.starts_with("received\nruntime: SIGQUIT"), "{output}");
}

#[test]
fn sigquit_keeps_earlier_disposition() {
    extern "C" fn handle(_: libc::c_int) {}
    for handler in [handle as *const () as usize, libc::SIG_IGN] {
        support::run_in_child_process(|| {
            set_disposition(handler);
            runtime::run(|| ());
            // SAFETY: a disposition.
            assert_eq!(unsafe { libc::signal(libc::SIGQUIT, libc::SIG_DFL) }, handler);
        });
    }
}

#[test]
fn sigquit_uses_no_stack_of_interrupted_task() {
    /// Less than any signal frame.
    const FREE_STACK_BYTES: usize = 768;

    #[inline(never)]
    fn quit_above(floor: usize, ids: &[libc::pid_t; 2]) {
        if (&raw const floor).addr() > floor {
            quit_above(floor, ids);
        }
        // SAFETY: neither call takes a pointer.
        unsafe { (libc::syscall(libc::SYS_tgkill, ids[0], ids[1], libc::SIGQUIT), libc::pause()) };
    }

    let output = Child::new().debug("owntls=1,asyncpreemptoff=1").output(|| {
        set_disposition(libc::SIG_DFL);
        // SAFETY: the first call initialises the attributes.
        let task = spawn_named("deep", || unsafe {
            let (mut attributes, mut start, mut size) = (std::mem::zeroed(), std::ptr::null_mut(), 0);
            assert_eq!(libc::pthread_getattr_np(libc::pthread_self(), &mut attributes), 0);
            libc::pthread_attr_getstack(&attributes, &mut start, &mut size);
            quit_above(start.addr() + FREE_STACK_BYTES, &[libc::getpid(), libc::gettid()]);
        });
        task.join().unwrap();
    });
    assert_eq!(output.status.code(), Some(2), "{output}");
    assert!(output.stderr.contains("\"deep\""), "{output}");
}
