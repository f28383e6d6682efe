//! The memory and the temporary directory of the machine or the container.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::{Resource, getrlimit};
use spilljoin_common::GIB;

/// The RAM that is assumed if the system does not report it.
const DEFAULT_RAM_BYTES: u64 = 4 * GIB as u64;

/// The RAM that this process can use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct SystemMemory {
    pub total_bytes: u64,
    pub available_bytes: u64,
}

impl SystemMemory {
    /// Reads the machine's RAM, capped at the container's limit, from the `/proc` and `/sys` under `root`.
    pub fn read(root: &Path) -> Self {
        let info = read_text(&root.join("proc/meminfo"));
        let total_bytes = parse_kib_field(&info, "MemTotal:").unwrap_or(DEFAULT_RAM_BYTES);
        let total_bytes = read_cgroup_limit(root).map_or(total_bytes, |limit| limit.min(total_bytes));
        Self {
            total_bytes,
            available_bytes: parse_kib_field(&info, "MemAvailable:").unwrap_or(total_bytes / 2).min(total_bytes),
        }
    }
}

/// Returns the lowest memory limit of this process's cgroup and its ancestors, in cgroup v1 or v2.
fn read_cgroup_limit(root: &Path) -> Option<u64> {
    let read_limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        let (mount, file) = match controllers {
            "" => ("sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let groups = Path::new(group.trim_start_matches('/')).ancestors();
        groups.filter_map(|group| read_text(&root.join(mount).join(group).join(file)).trim().parse().ok()).min()
    };
    read_text(&root.join("proc/self/cgroup")).lines().filter_map(read_limit).min()
}

/// Returns the address space that `ulimit -v` and `ulimit -d` still allow.
pub(crate) fn get_free_address_space() -> Option<u64> {
    let get_free_bytes = |(resource, field)| {
        let limit = getrlimit(resource).current?;
        Some(limit.saturating_sub(read_process_status(field).unwrap_or(0)))
    };
    [(Resource::As, "VmSize:"), (Resource::Data, "VmData:")].into_iter().filter_map(get_free_bytes).min()
}

/// Returns the process's resident set size.
pub(crate) fn get_resident_bytes() -> Option<u64> {
    read_process_status("VmRSS:")
}

/// Returns the part of the resident set that is mapped from files: outside a scan, the program's code.
pub(crate) fn get_resident_file_bytes() -> Option<u64> {
    read_process_status("RssFile:")
}

/// Returns the process's peak resident set size.
pub(crate) fn get_peak_resident_bytes() -> Option<u64> {
    read_process_status("VmHWM:")
}

/// Returns `TMPDIR`, or else the first conventional directory that is writable and on a disk.
pub(crate) fn find_temp_directory() -> PathBuf {
    let is_on_disk = |directory: &&str| {
        rustix::fs::access(*directory, rustix::fs::Access::WRITE_OK).is_ok() && !is_ram_backed(directory.as_ref())
    };
    let chosen = std::env::var_os("TMPDIR").filter(|directory| !directory.is_empty());
    chosen.unwrap_or_else(|| ["/tmp", "/var/tmp", "."].into_iter().find(is_on_disk).unwrap_or("/tmp").into()).into()
}

/// Returns whether files in `directory` would take memory.
pub(crate) fn is_ram_backed(directory: &Path) -> bool {
    const TMPFS_AND_RAMFS: [u32; 2] = [0x0102_1994, 0x8584_58f6];
    rustix::fs::statfs(directory).is_ok_and(|disk| TMPFS_AND_RAMFS.contains(&(disk.f_type as u32)))
}

fn read_process_status(field: &str) -> Option<u64> {
    parse_kib_field(&read_text(Path::new("/proc/self/status")), field)
}

fn parse_kib_field(text: &str, field: &str) -> Option<u64> {
    let value = text.lines().find_map(|line| line.strip_prefix(field))?;
    Some(value.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}

fn read_text(path: &Path) -> String {
    fs::read_to_string(path).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn get_total_bytes_with(files: &[(&str, &str)]) -> u64 {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("proc/meminfo", "MemTotal: 8000 kB\nMemAvailable: 5000 kB\n")].iter().chain(files) {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        }
        SystemMemory::read(root.path()).total_bytes
    }

    #[test]
    fn lowest_cgroup_limit_replaces_total_ram() {
        let nested = ("proc/self/cgroup", "0::/pod/job\n");
        let unlimited = ("sys/fs/cgroup/pod/job/memory.max", "max\n");
        assert_eq!(get_total_bytes_with(&[nested, unlimited]), 8000 << 10);
        assert_eq!(get_total_bytes_with(&[nested, unlimited, ("sys/fs/cgroup/pod/memory.max", "70000\n")]), 70_000);
        assert_eq!(get_total_bytes_with(&[nested, ("sys/fs/cgroup/memory.max", "60000\n")]), 60_000);

        let cgroup_v1 = ("proc/self/cgroup", "5:cpu,cpuacct:/other\n4:memory:/job\n");
        let limit = "sys/fs/cgroup/memory/job/memory.limit_in_bytes";
        assert_eq!(get_total_bytes_with(&[cgroup_v1, (limit, "50000\n")]), 50_000);
        assert_eq!(get_total_bytes_with(&[cgroup_v1, (limit, "9223372036854771712\n")]), 8000 << 10);
    }
}
