//! `/proc/self/mountinfo`: where a cgroup and its ancestors appear in the file system.

use std::borrow::Cow;
use std::ffi::{OsStr, OsString};
use std::iter;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Component, Path, PathBuf};

use super::membership::{Membership, Version, lists_controller};

/// The process's cgroup, or the ancestor that is `height` levels above it.
pub(super) struct Level {
    pub(super) height: usize,
    pub(super) directory: PathBuf,
}

/// The process's cgroup and each ancestor that some mount shows, leaf first within a mount.
pub(super) fn list_visible_levels(mountinfo: &[u8], membership: &Membership<'_>) -> Vec<Level> {
    let lines = mountinfo.split(|&byte| byte == b'\n');
    let mounts: Vec<Mount<'_>> = lines.filter_map(|line| Mount::parse(line, membership.controller)).collect();
    let mut levels = Vec::new();
    for (index, mount) in mounts.iter().enumerate() {
        let Some(below_root) = mount.locate(membership) else { continue };
        for (height, path) in below_root.ancestors().enumerate() {
            let directory: PathBuf = mount.point.components().chain(path.components()).collect();
            if !is_covered(&directory, &mounts, index) {
                levels.push(Level { height, directory });
            }
        }
    }
    levels
}

/// Whether `directory` of `mounts[index]` is hidden by a later mount, of whatever type.
///
/// Being listed later is not enough: after `pivot_root` or a move, a mount can be listed before its ancestors.
/// Nor does a mount on `/` hide anything, since look-ups start from the root that the process already holds.
fn is_covered(directory: &Path, mounts: &[Mount<'_>], index: usize) -> bool {
    let is_mounted_below = |other: &Mount<'_>| {
        iter::successors(Some(&mounts[index]), |child| mounts.iter().find(|mount| mount.id == child.parent_id))
            .take(mounts.len()) // The root may be its own parent.
            .any(|ancestor| ancestor.parent_id == other.id)
    };
    mounts[index + 1..]
        .iter()
        .any(|later| directory.starts_with(&later.point) && later.point != Path::new("/") && !is_mounted_below(later))
}

struct Mount<'a> {
    id: &'a [u8],
    parent_id: &'a [u8],
    /// The directory of the mounted file system that appears at `point`.
    root: Cow<'a, Path>,
    point: Cow<'a, Path>,
    /// Set if this is a cgroup hierarchy that can have the controller that it was parsed for.
    version: Option<Version>,
}

impl<'a> Mount<'a> {
    /// `id parent device root point options [optional fields] - type source super-options`
    fn parse(line: &'a [u8], controller: &str) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ');
        let (id, parent_id, root, point) = (fields.next()?, fields.next()?, fields.nth(1)?, fields.next()?);
        fields.find(|&field| field == b"-")?;
        let version = match fields.next()? {
            b"cgroup2" => Some(Version::V2),
            b"cgroup" if fields.nth(1).is_some_and(|options| lists_controller(options, controller)) => {
                Some(Version::V1)
            }
            _ => None,
        };
        point.starts_with(b"/").then(|| Self { id, parent_id, root: unescape(root), point: unescape(point), version })
    }

    /// The cgroup's path below the mount point, if this mount contains it.
    ///
    /// `..` stands for an ancestor of the namespace's root whose name is unknown, so it is compared but never followed.
    fn locate<'m>(&self, membership: &Membership<'m>) -> Option<&'m Path> {
        if self.version != Some(membership.version) {
            return None;
        }
        let below_root = membership.path.strip_prefix(&self.root).ok()?;
        below_root.components().all(|component| matches!(component, Component::Normal(_))).then_some(below_root)
    }
}

/// Decodes the kernel's octal escapes, such as `\040` for a space.
fn unescape(mut field: &[u8]) -> Cow<'_, Path> {
    if !field.contains(&b'\\') {
        return Cow::Borrowed(Path::new(OsStr::from_bytes(field)));
    }
    let mut decoded = Vec::with_capacity(field.len());
    loop {
        let (byte, rest) = match field {
            [b'\\', high @ b'0'..=b'3', middle @ b'0'..=b'7', low @ b'0'..=b'7', rest @ ..] => {
                ((high - b'0') * 64 + (middle - b'0') * 8 + (low - b'0'), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
            [] => return Cow::Owned(OsString::from_vec(decoded).into()),
        };
        decoded.push(byte);
        field = rest;
    }
}
