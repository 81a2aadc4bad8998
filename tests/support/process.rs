//! The resource use of this process. Other tests share the process, so measure in a child.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};

/// Raises the soft descriptor limit to the hard limit. If that is under `required_count`, calls [`skip`](crate::skip)
/// and returns false.
pub fn has_descriptors(required_count: u64) -> bool {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).expect("get RLIMIT_NOFILE");
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit).expect("set RLIMIT_NOFILE");
    if hard_limit < required_count {
        crate::skip(&format!("needs {required_count} descriptors, and the hard limit is {hard_limit}"));
    }
    hard_limit >= required_count
}

/// The number of OS threads, the test harness's two included.
pub fn thread_count() -> usize {
    read_status_field("Threads:")
}

/// The number of open sockets. Other descriptors are left out, since the runtime has files in `/proc` open periodically.
pub fn socket_count() -> usize {
    let targets =
        std::fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| entry.unwrap().path().read_link().ok());
    targets.filter(|target| target.to_string_lossy().starts_with("socket:")).count()
}

/// Resident memory plus page tables.
pub fn memory_bytes() -> usize {
    (read_status_field("VmRSS:") + read_status_field("VmPTE:")) * 1024
}

/// User and system time of all threads so far.
pub fn cpu_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: `time` is valid for writing.
    assert_eq!(unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) }, 0);
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

/// Spins until [`cpu_time`] has advanced by `duration`.
pub fn compute_for(duration: Duration) {
    let start = cpu_time();
    while cpu_time() - start < duration {}
}

fn read_status_field(label: &str) -> usize {
    let status = std::fs::read_to_string("/proc/self/status").expect("read /proc/self/status");
    let number = status.lines().find_map(|line| line.strip_prefix(label)?.split_whitespace().next()?.parse().ok());
    number.unwrap_or_else(|| panic!("no {label} in /proc/self/status"))
}
