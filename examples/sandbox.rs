//! Entering a sandbox before the runtime starts.
//!
//! `NO_NEW_PRIVS`, a seccomp filter and a Landlock ruleset each apply to the calling thread, and to the threads that it
//! creates afterwards. Set from a task, they would restrict one worker and no other. So this `main` is a plain function,
//! not `#[runtime::main]`: it restricts its own thread, and only then starts the runtime.
//!
//! The system calls are made directly. The `landlock` and `seccompiler` crates are safe wrappers for them.

use nix::errno::Errno;
use nix::libc;
use std::fs::File;
use std::io;
use std::net::UdpSocket;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::path::Path;
use std::sync::Barrier;

fn main() -> io::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    // The runtime reads its CPU quota and its threads' states from these.
    if let Err(error) = restrict_reading_to(&["/proc", "/sys/fs/cgroup"]) {
        eprintln!("Landlock is unavailable: {error}");
    }
    deny_system_call(libc::SYS_socket)?;

    runtime::run(|| {
        // A blocked task keeps its thread, so these four tasks run on four workers.
        let barrier = Barrier::new(4);
        runtime::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    barrier.wait();
                    let file = File::open("/dev/null").map(drop).map_err(|error| error.kind());
                    let socket = UdpSocket::bind("127.0.0.1:0").map(drop).map_err(|error| error.kind());
                    println!("file: {file:?}, socket: {socket:?}");
                });
            }
        });
    });
    Ok(())
}

/// Landlock: only files below `directories` can be opened for reading.
fn restrict_reading_to(directories: &[&str]) -> io::Result<()> {
    const ACCESS_FS_READ_FILE: u64 = 1 << 2;
    const RULE_PATH_BENEATH: libc::c_int = 1;
    #[repr(C, packed)]
    struct PathBeneath {
        allowed_access: u64,
        parent_fd: libc::c_int,
    }

    // SAFETY: the kernel reads the 8 bytes of the attribute, and returns a new descriptor.
    let ruleset = unsafe {
        let fd = libc::syscall(libc::SYS_landlock_create_ruleset, &ACCESS_FS_READ_FILE, size_of::<u64>(), 0);
        OwnedFd::from_raw_fd(Errno::result(fd)? as libc::c_int)
    };
    for directory in directories.iter().filter(|directory| Path::new(directory).exists()) {
        let directory = File::open(directory)?;
        let rule = PathBeneath { allowed_access: ACCESS_FS_READ_FILE, parent_fd: directory.as_raw_fd() };
        // SAFETY: the kernel only reads `rule`, which has the layout of this rule type.
        Errno::result(unsafe {
            libc::syscall(libc::SYS_landlock_add_rule, ruleset.as_raw_fd(), RULE_PATH_BENEATH, &rule, 0)
        })?;
    }
    // SAFETY: the call takes no pointer.
    Errno::result(unsafe { libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0) })?;
    Ok(())
}

/// seccomp: the system call `number` fails with `EPERM`. A filter for production must also check the architecture.
fn deny_system_call(number: libc::c_long) -> io::Result<()> {
    let create_instruction = |code: u32, jf: u8, k: u32| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut filter = [
        create_instruction(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, 0),
        create_instruction(libc::BPF_JMP | libc::BPF_JEQ, 1, number as u32),
        create_instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::EPERM as u32),
        create_instruction(libc::BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_mut_ptr() };
    // SAFETY: the kernel only reads `program` and `filter`.
    Errno::result(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &program) })?;
    Ok(())
}
