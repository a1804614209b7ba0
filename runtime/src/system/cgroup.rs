//! The CPU quota of a process's control group, which is how a container is given fewer cores than it can see.
//!
//! `/proc/self/cgroup` names the group in each hierarchy, and `/proc/self/mountinfo` says where a part of each hierarchy
//! is mounted. A quota on any group above binds too. See cgroups(7) and proc(5).

use alloc::string::String;

/// Gives the text of the file at a path.
pub type Reader<'r> = &'r dyn Fn(&str) -> Option<String>;

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}

fn has_cpu(controllers: &str) -> bool {
    controllers.split(',').any(|controller| controller == "cpu")
}

/// The group of a line `ID:CONTROLLERS:PATH`, if its hierarchy can hold a CPU quota.
fn group(line: &str) -> Option<(Version, &str)> {
    match line.split_once(':')?.1.split_once(':')? {
        ("", path) => Some((Version::V2, path)),
        (controllers, path) => has_cpu(controllers).then_some((Version::V1, path)),
    }
}

struct Mount {
    version: Version,
    /// The group that shows at the mount point.
    root: String,
    point: String,
}

impl Mount {
    /// From a line `ID PARENT DEVICE ROOT POINT OPTIONS... - TYPE SOURCE OPTIONS`.
    fn parse(line: &str) -> Option<Self> {
        let mut system = line.split(' ').skip_while(|&field| field != "-").skip(1);
        let version = match system.next()? {
            "cgroup2" => Version::V2,
            "cgroup" if has_cpu(system.nth(1)?) => Version::V1,
            _ => return None,
        };
        let mut paths = line.split(' ').skip(3).map(|path| path.replace("\\040", " ").replace("\\134", "\\"));
        Some(Mount { version, root: paths.next()?, point: paths.next()? })
    }

    /// The quota of one group, in cores. "No limit" is written `max` or `-1`, which are no such numbers.
    fn quota(&self, below_root: &str, read: Reader) -> Option<u64> {
        let number = |file: &str, position: usize| -> Option<u64> {
            read(&[&self.point, below_root, file].concat())?.split_ascii_whitespace().nth(position)?.parse().ok()
        };
        match self.version {
            Version::V1 => number("/cpu.cfs_quota_us", 0)?.checked_div(number("/cpu.cfs_period_us", 0)?),
            Version::V2 => number("/cpu.max", 0)?.checked_div(number("/cpu.max", 1)?),
        }
    }

    /// The least quota of a group and those above it, as far as this mount shows them.
    fn least_quota(&self, group: &str, read: Reader) -> Option<u64> {
        let below_root = group.trim_end_matches('/').strip_prefix(self.root.trim_end_matches('/'))?;
        if !below_root.is_empty() && !below_root.starts_with('/') {
            return None;
        }
        let ancestors = core::iter::successors(Some(below_root), |path| Some(path.rsplit_once('/')?.0));
        ancestors.filter_map(|path| self.quota(path, read)).min()
    }
}

/// How many cores the quota keeps busy, if there is one. It is rounded down, as a group that overdraws is stopped for
/// the rest of its period, but is at least 1.
pub fn cores(read: Reader) -> Option<usize> {
    let (groups, mounts) = (read("/proc/self/cgroup")?, read("/proc/self/mountinfo")?);
    let quota = |mount: Mount| {
        let (_, path) = groups.lines().filter_map(group).find(|(version, _)| *version == mount.version)?;
        mount.least_quota(path, read)
    };
    mounts.lines().filter_map(Mount::parse).filter_map(quota).min()?.max(1).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cores_with(groups: &str, mounts: &str, files: &[(&str, &str)]) -> Option<usize> {
        let own = [("/proc/self/cgroup", groups), ("/proc/self/mountinfo", mounts)];
        cores(&|path| own.iter().chain(files).find(|(name, _)| *name == path).map(|&(_, text)| text.into()))
    }

    #[test]
    fn the_least_quota_above_a_group_counts() {
        let mounts = "20 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 20 0:26 / /c\\040g rw shared:4 - cgroup2 cgroup2 rw\n";
        let with =
            |pod, job| cores_with("0::/pod/job\n", mounts, &[("/c g/pod/cpu.max", pod), ("/c g/pod/job/cpu.max", job)]);
        assert_eq!(with("max 100000\n", "max 100000\n"), None);
        assert_eq!(with("350000 100000\n", "max 100000\n"), Some(3));
        assert_eq!(with("350000 100000\n", "100000 50000\n"), Some(2));
        assert_eq!(with("10000 100000\n", "400000 100000\n"), Some(1));
        assert_eq!(cores_with("0::/\n", mounts, &[("/c g/cpu.max", "400000 100000\n")]), Some(4));
    }

    #[test]
    fn a_container_of_version_1_sees_its_own_group_at_the_mount_point() {
        let mounts = "31 20 0:27 /box/a /cg/cpuset rw - cgroup cgroup rw,cpuset\n\
            32 20 0:28 /box/a /cg/cpu rw - cgroup cgroup rw,cpu,cpuacct\n";
        let with = |groups, quota| {
            cores_with(
                groups,
                mounts,
                &[("/cg/cpu/cpu.cfs_quota_us", quota), ("/cg/cpu/cpu.cfs_period_us", "100000\n")],
            )
        };
        assert_eq!(with("3:cpuset:/other\n2:cpu,cpuacct:/box/a\n0::/\n", "200000\n"), Some(2));
        assert_eq!(with("2:cpu,cpuacct:/box/a\n", "-1\n"), None);
        assert_eq!(with("2:cpu,cpuacct:/box/ab\n", "200000\n"), None);
    }
}
