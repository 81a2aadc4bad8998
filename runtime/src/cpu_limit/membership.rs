//! `/proc/self/cgroup`: which cgroup controls this process's CPU time.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// The kind of a cgroup hierarchy.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Version {
    V1,
    V2,
}

/// The process's cgroup in the hierarchy that has `controller`.
#[derive(Debug, PartialEq)]
pub(super) struct Membership<'a> {
    pub(super) controller: &'a str,
    pub(super) version: Version,
    /// Relative to the root of the cgroup namespace, so it may start with `/..`.
    pub(super) path: &'a Path,
}

impl<'a> Membership<'a> {
    /// A controller lives in one hierarchy only, so a v1 line that names it wins over the v2 line.
    pub(super) fn parse(file: &'a [u8], controller: &'a str) -> Option<Self> {
        let lines = || file.split(|&byte| byte == b'\n').filter_map(|line| Self::parse_line(line, controller));
        lines().find(|line| line.version == Version::V1).or_else(|| lines().next())
    }

    /// `id:controllers:path`, where the path is raw bytes and may hold more colons.
    fn parse_line(line: &'a [u8], controller: &'a str) -> Option<Self> {
        let mut fields = line.splitn(3, |&byte| byte == b':');
        let version = match (fields.next()?, fields.next()?) {
            (b"0", b"") => Version::V2,
            (_, controllers) if lists_controller(controllers, controller) => Version::V1,
            _ => return None,
        };
        let path = Path::new(OsStr::from_bytes(fields.next()?));
        path.has_root().then_some(Self { controller, version, path })
    }
}

/// Whether a comma-separated list has `controller` as a whole word: `cpuset` is not `cpu`.
pub(super) fn lists_controller(list: &[u8], controller: &str) -> bool {
    list.split(|&byte| byte == b',').any(|word| word == controller.as_bytes())
}
