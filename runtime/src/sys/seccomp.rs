//! Whether a system call could kill the process.
//!
//! A seccomp filter cannot be queried, and its usual action for a denied call is to kill. So the runtime has two kinds of
//! system call. Those in systemd's `@system-service` set, less `@resources` and `@privileged`, are made freely; the test
//! `sandbox::runtime_works_under_system_service_filter` checks that. Any other is made only if [`is_filtered`] is false.

/// Whether the calling thread has a seccomp filter. Also true if the query itself is denied.
pub(crate) fn is_filtered() -> bool {
    // SAFETY: the call takes no pointer.
    let mode = unsafe { libc::prctl(libc::PR_GET_SECCOMP, 0_usize, 0_usize, 0_usize, 0_usize) };
    // A kernel without seccomp returns `EINVAL`.
    mode > 0 || (mode < 0 && nix::Error::last() != nix::Error::EINVAL)
}
