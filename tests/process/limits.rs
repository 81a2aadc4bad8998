//! The CPU quota survives a failure to read it.

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use support::{Child, ChildCgroup};

#[test]
fn cpu_quota_is_kept_while_descriptors_are_exhausted() {
    let Some(cgroup) = ChildCgroup::new() else { return };
    cgroup.set_quota(Some(0.5));
    Child::new().cgroup(&cgroup).run(|| {
        assert_eq!(runtime::max_procs(), 1);
        let (soft_limit, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE).unwrap();
        setrlimit(Resource::RLIMIT_NOFILE, 0, hard_limit).unwrap();
        runtime::set_default_max_procs();
        assert_eq!((runtime::cpu_limit().quota, runtime::max_procs()), (Some(0.5), 1));
        setrlimit(Resource::RLIMIT_NOFILE, soft_limit, hard_limit).unwrap();
        cgroup.set_quota(Some(1.25));
        assert_eq!(runtime::cpu_limit().quota, Some(1.25));
    });
}
