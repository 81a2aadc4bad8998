use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use serde_json::Value;

use super::{Cgroup, CpuLimit, MAX_PROCS, QuotaPolicy, UsageCounter};

/// An in-memory file system.
#[derive(Debug, Default)]
struct Files(BTreeMap<PathBuf, Vec<u8>>);

impl Files {
    fn new(membership: impl Into<Vec<u8>>, mountinfo: impl Into<Vec<u8>>) -> Self {
        Self::default().with("/proc/self/cgroup", membership).with("/proc/self/mountinfo", mountinfo)
    }

    fn from_case(case: &Value) -> Self {
        let files = case["files"].as_object().unwrap();
        files.iter().fold(Self::default(), |files, (path, text)| files.with(path, text.as_str().unwrap()))
    }

    /// A container that sees its own v2 cgroup at `/cg`.
    fn container(cpu_max: &str) -> Self {
        Self::new("0::/\n", "2 1 0:9 / /cg rw - cgroup2 none rw\n").with("/cg/cpu.max", cpu_max)
    }

    fn with(mut self, path: impl Into<PathBuf>, contents: impl Into<Vec<u8>>) -> Self {
        self.0.insert(path.into(), contents.into());
        self
    }

    fn limit(&self, affinity: usize) -> CpuLimit {
        CpuLimit::new(affinity, QuotaPolicy::RoundDown, self.find_cgroup())
    }

    fn get_paced_limit(&self, affinity: usize) -> CpuLimit {
        CpuLimit::new(affinity, QuotaPolicy::Pace, self.find_cgroup())
    }

    fn find_cgroup(&self) -> Option<Cgroup> {
        Cgroup::find_most_restrictive(&|path| self.0.get(path).cloned())
    }

    fn quota(&self) -> Option<f64> {
        self.limit(8).quota
    }

    fn throttled(&self) -> Option<Duration> {
        self.find_cgroup()?.read_throttled_time(&|path| self.0.get(path).cloned())
    }
}

static CASES: LazyLock<Vec<Value>> = LazyLock::new(|| serde_json::from_str(include_str!("cases.json")).unwrap());

fn get_test_name(case: &Value) -> String {
    case["name"].as_str().unwrap().replace('-', "_")
}

fn check_case(name: &str) {
    let case = CASES.iter().find(|case| get_test_name(case) == name).unwrap();
    let limit = Files::from_case(case).limit(case["affinity_cpus"].as_u64().unwrap() as usize);
    assert_eq!(limit.quota, case["quota"].as_f64());
    assert_eq!(Some(limit.procs as u64), case["procs"].as_u64());
}

macro_rules! cases {
    ($($name:ident)*) => {
        $(#[test] fn $name() { check_case(stringify!($name)) })*

        #[test]
        fn case_list_matches_json_file() {
            assert_eq!(CASES.iter().map(get_test_name).collect::<Vec<_>>(), [$(stringify!($name)),*]);
        }
    };
}

cases! {
    docker_v2_fractional
    docker_v2_unlimited_with_weight
    docker_v2_quota_above_affinity
    docker_v1_root_prefix
    docker_v1_unlimited_with_shares
    kubernetes_v2_250_millicores
    kubernetes_v1_colons_in_path
    systemd_v2_root_cgroup
    systemd_v2_parent_tighter_with_other_period
    systemd_v2_leaf_lacks_cpu_controller
    ecs_v1_task_limit_on_visible_parent
    ecs_v1_task_limit_hidden_above_mount
    lxc_v1_sibling_mount_shares_name_prefix
    hybrid_cpu_on_v1
    v1_cpu_cpuset_cpuacct_mounted_apart
    nested_v2_later_mount_covers_earlier
    namespace_dotdot_out_of_reach
    namespace_dotdot_reachable
    namespace_inherited_mount_path_unknown
    mountinfo_escaped_spaces_and_optional_fields
    no_cgroup_mount
    malformed_empty_proc_files
    malformed_lines_skipped
    malformed_v2_zero_period
    malformed_v2_garbage_leaf_valid_parent
    malformed_v1_period_file_missing
}

#[test]
fn covered_mount_is_not_read_through_covering_mount() {
    let mounts = "2 1 0:9 / /cg rw - cgroup2 none rw\n3 2 0:9 /a /cg rw - cgroup2 none rw\n";
    // `/cg/a` is now a child of the process's cgroup, not the cgroup itself.
    let files = Files::new("0::/a\n", mounts).with("/cg/cpu.max", "4 1").with("/cg/a/cpu.max", "1 1");
    assert_eq!(files.quota(), Some(4.0));

    let mounts = "2 1 0:9 / /x/cg rw - cgroup2 none rw\n3 1 0:7 / /x rw - tmpfs none rw\n";
    assert_eq!(Files::new("0::/\n", mounts).with("/x/cg/cpu.max", "1 1").quota(), None);
}

#[test]
fn mount_is_not_covered_by_its_ancestors() {
    let mounts = "4 3 0:9 / /sys/fs/cg rw - cgroup2 none rw\n3 2 0:8 / /sys/fs rw - tmpfs none rw\n\
                  2 1 0:7 / /sys rw - sysfs none rw\n1 1 8:1 / / rw - ext4 /dev/sda1 rw\n";
    assert_eq!(Files::new("0::/\n", mounts).with("/sys/fs/cg/cpu.max", "3 1").quota(), Some(3.0));
}

#[test]
fn ancestor_cgroup_is_found_through_any_mount() {
    let (own, host) = ("2 1 0:9 /pod/app /cg rw - cgroup2 none rw\n", "3 1 0:9 / /host rw - cgroup2 none rw\n");
    for mounts in [[own, host], [host, own]] {
        let files = Files::new("0::/pod/app\n", mounts.concat());
        assert_eq!(files.with("/cg/cpu.max", "4 1").with("/host/pod/cpu.max", "2 1").quota(), Some(2.0));
    }
}

#[test]
fn hybrid_uses_v2_only_when_v1_lacks_cpu() {
    let quota = |membership: &str| {
        Files::new(membership, "2 1 0:9 / /unified rw - cgroup2  rw\n").with("/unified/a/cpu.max", "2 1").quota()
    };
    assert_eq!(quota("3:cpuset,cpuacct:/b\n2:name=cpu:/b\n0::/a\n"), Some(2.0));
    assert_eq!(quota("0::/a\n3:cpu:/a\n"), None);
}

#[test]
fn throttled_time_comes_from_limiting_cgroup() {
    let v2 = Files::container("1 1").with("/proc/self/cgroup", "0::/a\n").with("/cg/a/cpu.max", "2 1");
    assert_eq!(v2.throttled(), None);
    let v2 = v2.with("/cg/a/cpu.stat", "throttled_usec 1\n").with("/cg/cpu.stat", "nr_throttled 3\nthrottled_usec 7\n");
    assert_eq!(v2.throttled(), Some(Duration::from_micros(7)));

    let v1 = Files::new("1:cpu:/\n", "2 1 0:9 / /cg rw - cgroup none rw,cpu\n")
        .with("/cg/cpu.cfs_quota_us", "1\n")
        .with("/cg/cpu.cfs_period_us", "1\n")
        .with("/cg/cpu.stat", "nr_throttled 3\nthrottled_time 7\n");
    assert_eq!(v1.throttled(), Some(Duration::from_nanos(7)));
}

#[test]
fn display_names_limiting_factor() {
    let format_limit = |cpu_max: &str, affinity: usize| Files::container(cpu_max).limit(affinity).to_string();
    assert_eq!(
        format_limit("7 3", 8),
        "2 Ps: limited by a quota of 2.333 CPUs in cgroup /cg (8 CPUs in the affinity mask)"
    );
    assert_eq!(format_limit("4 1", 1), "1 P: limited by 1 CPU in the affinity mask (a quota of 4 CPUs in cgroup /cg)");
    assert_eq!(format_limit("max 1", 8), "8 Ps: limited by 8 CPUs in the affinity mask (no cgroup quota)");
    assert_eq!(
        format_limit("max 1", 4096),
        "1024 Ps: limited by the runtime's maximum (4096 CPUs in the affinity mask; no cgroup quota)"
    );
}

#[test]
fn quota_is_paced_only_if_the_rounded_count_exceeds_it() {
    for (cpu_max, affinity, expected) in [
        ("1000 100000", 8, (1, true)),
        ("50000 100000", 1, (1, true)),
        ("100000 100000", 8, (1, false)),
        ("100001 100000", 8, (2, true)),
        ("150000 100000", 2, (2, true)),
        ("150000 100000", 1, (1, false)),
        ("21000 7000", 8, (3, false)),
        ("6350000 100000", 64, (64, true)),
        ("102450000 100000", 4096, (1024, false)),
        ("max 100000", 8, (8, false)),
    ] {
        let files = Files::container(cpu_max);
        let limit = files.get_paced_limit(affinity);
        assert_eq!((limit.procs, limit.paced), expected, "{cpu_max} on {affinity} CPUs");
        assert_eq!(limit.to_string().ends_with("; the last P is paced"), limit.paced);
        assert!(!files.limit(affinity).paced);
    }
}

#[test]
fn period_and_burst_are_read() {
    let v2 = Files::container("30000 20000\n");
    assert_eq!(v2.find_cgroup().unwrap().bandwidth.burst, 0);
    let v1 = Files::new("1:cpu:/\n", "2 1 0:9 / /cg rw - cgroup none rw,cpu\n")
        .with("/cg/cpu.cfs_quota_us", "30000\n")
        .with("/cg/cpu.cfs_period_us", "20000\n");
    for files in [v2.with("/cg/cpu.max.burst", "7000\n"), v1.with("/cg/cpu.cfs_burst_us", "7000\n")] {
        let expected = super::Bandwidth { quota: 30_000_000, period: 20_000_000, burst: 7_000_000 };
        assert_eq!(files.find_cgroup().unwrap().bandwidth, expected);
    }
}

#[test]
fn equal_quotas_select_the_ancestor() {
    let files = Files::container("3 2").with("/proc/self/cgroup", "0::/a\n").with("/cg/a/cpu.max", "3 2");
    let cgroup = files.find_cgroup().unwrap();
    assert_eq!((cgroup.directory, cgroup.usage_counter), ("/cg".into(), UsageCounter::Stat));
}

#[test]
fn cpuacct_counts_only_if_it_mirrors_the_limiting_cgroup() {
    let find_counter = |membership: &str, mounts: &str| {
        let files = Files::new(membership, mounts).with("/cpu/pod/cpu.cfs_quota_us", "3");
        files.with("/cpu/pod/cpu.cfs_period_us", "2").find_cgroup().unwrap().usage_counter
    };
    let together = "2 1 0:9 / /cpu rw - cgroup none rw,cpu,cpuacct\n";
    let expected = UsageCounter::Cpuacct("/cpu/pod/cpuacct.usage".into());
    assert_eq!(find_counter("1:cpu,cpuacct:/pod/app\n", together), expected);

    let cpu_only = "2 1 0:9 / /cpu rw - cgroup none rw,cpu\n";
    let apart = format!("{cpu_only}3 1 0:8 / /acct rw - cgroup none rw,cpuacct\n4 1 0:7 / /v2 rw - cgroup2 none rw\n");
    let mirrored = "2:cpuacct:/pod/app\n1:cpu:/pod/app\n";
    assert_eq!(find_counter(mirrored, &apart), UsageCounter::Cpuacct("/acct/pod/cpuacct.usage".into()));
    assert_eq!(find_counter(mirrored, cpu_only), UsageCounter::None);
    assert_eq!(find_counter("2:cpuacct:/\n1:cpu:/pod/app\n", &apart), UsageCounter::None);
    assert_eq!(find_counter("1:cpu:/pod/app\n0::/pod/app\n", &apart), UsageCounter::None);
}

#[test]
fn cgroups_can_be_ignored() {
    let limit = super::read(QuotaPolicy::Ignore);
    assert_eq!((limit.quota, limit.throttled(), limit.procs), (None, None, limit.affinity.min(MAX_PROCS)));
    assert!(limit.to_string().ends_with("(cgroup quotas are ignored)"));
}

/// A directory name made of separators and escape sequences.
fn generate_unusual_name() -> impl Strategy<Value = Vec<u8>> {
    let pieces: &[&[u8]] = &[b"a", b" ", b"\t", b"\r", b":", b",", b" - ", b"\\", b"\\040", b"\\x2d", b"\xff", b"..x"];
    vec(select(pieces), 1..4).prop_map(|pieces| pieces.concat())
}

fn build_path(names: &[Vec<u8>]) -> PathBuf {
    names.iter().fold(PathBuf::from("/"), |path, name| path.join(OsStr::from_bytes(name)))
}

fn escape_path(path: &Path) -> Vec<u8> {
    let escape = |&byte: &u8| if b" \t\n\\".contains(&byte) { format!("\\{byte:03o}").into() } else { vec![byte] };
    path.as_os_str().as_bytes().iter().flat_map(escape).collect()
}

proptest! {
    #![proptest_config(crate::property::seeded())]

    #[test]
    fn smallest_visible_quota_is_found(
        v2: bool,
        root in vec(generate_unusual_name(), 0..3),
        point in generate_unusual_name(),
        below in vec(generate_unusual_name(), 0..4),
        quotas in vec(proptest::option::of((1_000..4_000_000u64, 1_000..1_000_000u64)), 4),
        optional_fields in 0..4usize,
        affinity in 1..2048usize,
    ) {
        let (prefix, kind) = if v2 { ("0::", "cgroup2 x rw") } else { ("4:cpuacct,cpu:", "cgroup x rw,cpu,cpuacct") };
        let point = [point];
        let membership = [prefix.as_bytes(), build_path(&[&root[..], &below].concat()).as_os_str().as_bytes()].concat();
        let tail = format!("rw{} - {kind}\n", " shared:1".repeat(optional_fields));
        let mount = [b"2 1 0:9".to_vec(), escape_path(&build_path(&root)), escape_path(&build_path(&point)), tail.into()].join(&b' ');

        let mut files = Files::new(membership, mount);
        let quotas = &quotas[..=below.len()];
        for (depth, level) in quotas.iter().enumerate() {
            let directory = build_path(&[&point[..], &below[..depth]].concat());
            let unlimited = (if v2 { "max" } else { "-1" }.to_owned(), 100_000);
            let (quota, period) = level.map_or(unlimited, |(quota, period)| (quota.to_string(), period));
            files = if v2 {
                files.with(directory.join("cpu.max"), format!("{quota} {period}\n"))
            } else {
                files
                    .with(directory.join("cpu.cfs_quota_us"), format!("{quota}\n"))
                    .with(directory.join("cpu.cfs_period_us"), format!("{period}\n"))
            };
        }

        let limit = files.limit(affinity);
        let set = || quotas.iter().flatten();
        prop_assert_eq!(limit.quota, set().map(|&(quota, period)| quota as f64 / period as f64).reduce(f64::min));
        let whole_cpus = set().map(|&(quota, period)| (quota / period).max(1) as usize);
        prop_assert_eq!(limit.procs, whole_cpus.fold(affinity.min(MAX_PROCS), usize::min));
        let started_cpus = set().map(|&(quota, period)| quota.div_ceil(period) as usize);
        prop_assert_eq!(files.get_paced_limit(affinity).procs, started_cpus.fold(affinity.min(MAX_PROCS), usize::min));
    }

    #[test]
    fn corrupt_files_give_valid_proc_count(
        case: Index,
        damage in vec((any::<Index>(), any::<Index>(), 0..40usize, vec(select(&b"\0\n -/.:\\019\xff"[..]), 0..24)), 1..6),
    ) {
        let mut files = Files::from_case(case.get(&CASES));
        for (file, position, removed, inserted) in damage {
            let file = file.index(files.0.len());
            let contents = files.0.values_mut().nth(file).unwrap();
            let start = position.index(contents.len() + 1);
            contents.splice(start..contents.len().min(start + removed), inserted);
        }
        let limit = files.limit(8);
        prop_assert!((1..=8).contains(&limit.procs));
        prop_assert!(limit.quota.is_none_or(|quota| quota.is_finite() && quota > 0.0));
        prop_assert!(limit.to_string().contains("limited by"));
    }
}
