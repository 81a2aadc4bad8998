//! Seccomp filters whose action is to kill the process, as systemd's are.

use libc::*;
use runtime::net::{TcpListener, TcpStream};
use runtime::{chan, go, signal, time};
use std::io::{Read, Write};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use support::Child;

/// The part of `SystemCallFilter=@system-service ~@resources ~@privileged` that the runtime, std and libc need. Add a call
/// only if `systemd-analyze syscall-filter` shows it in that set.
#[rustfmt::skip]
const ALLOWED_CALLS: &[c_long] = &[
    // @default
    SYS_brk, SYS_clock_getres, SYS_clock_gettime, SYS_clock_nanosleep, SYS_exit, SYS_exit_group, SYS_futex, SYS_getpid,
    SYS_getrandom, SYS_gettid, SYS_membarrier, SYS_mmap, SYS_mprotect, SYS_munmap, SYS_nanosleep, SYS_prlimit64,
    SYS_restart_syscall, SYS_rseq, SYS_rt_sigreturn, SYS_sched_getaffinity, SYS_sched_yield, SYS_set_robust_list,
    // @basic-io, @file-system
    SYS_close, SYS_dup3, SYS_fcntl, SYS_fstat, SYS_getcwd, SYS_getdents64, SYS_lseek, SYS_newfstatat, SYS_openat,
    SYS_pread64, SYS_read, SYS_readlinkat, SYS_readv, SYS_statx, SYS_write, SYS_writev,
    // @io-event, @ipc, @memlock
    SYS_epoll_create1, SYS_epoll_ctl, SYS_epoll_pwait, SYS_eventfd2, SYS_ppoll, SYS_pipe2, SYS_munlock,
    // @network-io
    SYS_accept4, SYS_bind, SYS_connect, SYS_getpeername, SYS_getsockname, SYS_getsockopt, SYS_listen, SYS_recvfrom,
    SYS_sendto, SYS_setsockopt, SYS_socket,
    // @process, @signal, @timer
    SYS_clone, SYS_clone3, SYS_getrusage, SYS_kill, SYS_prctl, SYS_tgkill, SYS_tkill, SYS_rt_sigaction, SYS_rt_sigprocmask,
    SYS_sigaltstack, SYS_signalfd4, SYS_setitimer, SYS_timer_create, SYS_timer_delete, SYS_timer_settime,
    // Listed in @system-service itself
    SYS_getcpu, SYS_ioctl, SYS_madvise, SYS_mremap, SYS_sched_getscheduler, SYS_uname,
];

const LEGACY_CALLS: &[c_long] = cfg_select! {
    target_arch = "x86_64" => &[SYS_alarm, SYS_arch_prctl, SYS_epoll_wait, SYS_open, SYS_poll, SYS_readlink, SYS_stat],
    _ => &[],
};

/// Any other call by this thread, or by one that it creates, kills the process.
pub(crate) fn install_system_service_filter() {
    let create_instruction = |code: u32, jf: u8, k: u32| sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = vec![create_instruction(BPF_LD | BPF_W | BPF_ABS, 0, 0)];
    for &number in ALLOWED_CALLS.iter().chain(LEGACY_CALLS) {
        filter.push(create_instruction(BPF_JMP | BPF_JEQ, 1, number as u32));
        filter.push(create_instruction(BPF_RET, 0, SECCOMP_RET_ALLOW));
    }
    filter.push(create_instruction(BPF_RET, 0, SECCOMP_RET_KILL_PROCESS));
    let program = sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    nix::sys::prctl::set_no_new_privs().unwrap();
    // SAFETY: the kernel only reads `program` and `filter`.
    assert_eq!(unsafe { syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, &raw const program) }, 0);
}

#[test]
fn runtime_works_under_system_service_filter() {
    static IS_RELEASED: AtomicBool = AtomicBool::new(false);
    for settings in ["", "owntls=0,guardregions=0"] {
        let output = Child::new().procs(1).debug(settings).debug("asyncpreemptoff=0").output(|| {
            install_system_service_filter();
            runtime::run(|| {
                // Preemption and a hand-off.
                go(|| IS_RELEASED.store(true, Relaxed));
                while !IS_RELEASED.load(Relaxed) {
                    std::hint::spin_loop();
                }
                let (sender, receiver) = std::sync::mpsc::channel();
                go(move || sender.send(()).unwrap());
                receiver.recv().unwrap();

                let listener = TcpListener::bind("127.0.0.1:0").unwrap();
                let address = listener.local_addr().unwrap();
                go(move || TcpStream::connect(address).unwrap().write_all(b"x").unwrap());
                listener.accept().unwrap().0.read_exact(&mut [0]).unwrap();

                let signals = signal::notify(&[SIGUSR1]).unwrap();
                nix::sys::signal::raise(nix::sys::signal::SIGUSR1).unwrap();
                signals.recv().unwrap();

                // Without a filter, this many stacks are set up in batches.
                if support::tasks_migrate() {
                    (0..600).for_each(|_| go(|| time::sleep(Duration::from_secs(1))));
                }

                // The periodic work runs once a second.
                time::sleep(Duration::from_millis(1100));
                print!("{}{:?}", runtime::dump(), runtime::metrics());
                go(|| panic!("expected failure"));
                _ = chan::never::<()>().recv();
            });
        });
        assert!(output.status.code() == Some(101) && output.stderr.contains("expected failure"), "{output}");
    }
}
