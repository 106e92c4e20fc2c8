//! The memory limit of this process's control group.

use std::{fs, path::Path};

/// Version 1 has no word for no limit, and shows a number of exabytes.
const UNLIMITED: usize = usize::MAX >> 2;

pub fn memory_limit() -> Option<usize> {
    limit_in(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

/// The lowest limit on the way up from our group. In a container, only the last of those directories may exist.
fn limit_in(mount: &Path, memberships: &str) -> Option<usize> {
    let files = memberships.lines().filter_map(|line| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let group = Path::new(group.trim_start_matches('/'));
        match controllers {
            "" => Some((mount.to_owned(), group, "memory.max")),
            "memory" => Some((mount.join("memory"), group, "memory.limit_in_bytes")),
            _ => None,
        }
    });
    let limits = files.flat_map(|(root, group, file)| {
        group
            .ancestors()
            .filter_map(move |it| fs::read_to_string(root.join(it).join(file)).ok()?.trim().parse().ok())
    });
    limits.min().filter(|limit| *limit < UNLIMITED)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_of_either_version_counts() {
        for (memberships, files, limit) in [
            ("0::/\n", &[("memory.max", "268435456\n")][..], Some(268_435_456)),
            ("0::/\n", &[("memory.max", "max\n")], None),
            ("0::/a/b\n", &[("a/memory.max", "5\n"), ("a/b/memory.max", "9\n")], Some(5)),
            (
                "4:memory:/kubepods/pod/c\n1:cpu:/\n0::/\n",
                &[("memory/memory.limit_in_bytes", "7\n")],
                Some(7),
            ),
            ("4:memory:/\n", &[("memory/memory.limit_in_bytes", "9223372036854771712\n")], None),
        ] {
            let mount = tempfile::tempdir().unwrap();
            for (file, text) in files {
                fs::create_dir_all(mount.path().join(file).parent().unwrap()).unwrap();
                fs::write(mount.path().join(file), text).unwrap();
            }
            assert_eq!(limit_in(mount.path(), memberships), limit, "{memberships}");
        }
    }
}
