//! Recognizes an earlier result in an output directory, by the names that spilljoin, Spark and Hadoop write.

use std::ffi::OsStr;
use std::path::Path;

use spilljoin_common::{Error, Reservation, Result, format_for_message};
use spilljoin_storage::{
    DirectoryEntry, FileStatus, RuntimeEnv, STAGING_PREFIX, SUCCESS_FILE_NAME, format_location, is_url,
};
use spilljoin_types::Extensions;

use crate::listing::find_parent_table;
use crate::partitions::is_partition_directory;

const RESERVATION_PURPOSE: &str = "the list of files to overwrite";
/// The memory of an entry excluding its path, in a vector that doubles and in the commit's own lists.
const ENTRY_OVERHEAD_BYTES: usize = 192;
/// The prefix of the directory in which Spark and Hadoop stage their files.
const TEMPORARY_PREFIX: &str = "_temporary";
const DRIVER_ID_LEN: usize = 32;
const MIN_PART_NUMBER_DIGITS: usize = 5;
/// The extensions, besides those of spilljoin's formats, that Spark and Hadoop give a part.
const OTHER_EXTENSIONS: [&str; 8] = ["", "txt", "orc", "avro", "snappy", "deflate", "lz4", "bz2"];

/// The entries of an output directory that its commit removes.
pub struct EarlierResult {
    /// The files and subdirectories.
    pub entries: Vec<DirectoryEntry>,
    _reservation: Reservation,
}

impl EarlierResult {
    /// Lists `directory`. It fails on an entry that is no part of a result, and on any entry unless `may_overwrite`.
    pub fn list(directory: &Path, may_overwrite: bool, env: &RuntimeEnv) -> Result<Self> {
        let (mut entries, mut reservation) = (Vec::new(), env.memory_pool.reserve(0, RESERVATION_PURPOSE)?);
        // The status of a URL may be cached, and hides a listing that is denied.
        if !is_url(directory) && env.file_system.get_status(directory) != Some(FileStatus::Directory) {
            return Ok(Self { entries, _reservation: reservation });
        }
        let reject = |cause: &str, remedy| Err(Error::usage(cause).in_file(format_location(directory)).remedy(remedy));
        let is_listed =
            |depth, name: &OsStr| depth > 1 || !name.as_encoded_bytes().starts_with(STAGING_PREFIX.as_bytes());
        for entry in env.file_system.list(directory, &is_listed) {
            env.cancellation.check()?;
            let entry = entry?;
            let relative_path = entry.path.strip_prefix(directory).unwrap_or(&entry.path);
            if !may_overwrite {
                let remedy = "name a new directory, or pass --overwrite to replace an earlier result";
                return reject("the output directory is not empty", remedy);
            }
            if !is_result_entry(relative_path, entry.is_directory) {
                let name = format_for_message(relative_path.as_os_str().as_encoded_bytes());
                let cause = format!("{name} is not part of an earlier result, so --overwrite does not remove it");
                return reject(&cause, "move it out of the directory, or name another directory");
            }
            let entry_bytes = ENTRY_OVERHEAD_BYTES + entry.path.capacity();
            reservation.grow_to(reservation.bytes() + entry_bytes, RESERVATION_PURPOSE)?;
            entries.push(entry);
        }
        if !entries.is_empty()
            && let Some((root, format)) = find_parent_table(&*env.file_system, directory)
        {
            let cause =
                format!("its files belong to {}, which is {format}", format_for_message(format_location(&root)));
            return reject(&cause, "name a directory outside that table");
        }
        Ok(Self { entries, _reservation: reservation })
    }
}

fn is_result_entry(relative_path: &Path, is_directory: bool) -> bool {
    let mut names = relative_path.iter().peekable();
    while let Some(name) = names.next() {
        if names.peek().is_none() && !is_directory {
            return name.to_str().is_some_and(is_result_file);
        }
        if !is_partition_directory(name) {
            // The Spark driver adds `-ID`, and perhaps `-replaced`, to the name.
            let is_id = |id: &str| id.len() == DRIVER_ID_LEN && id.bytes().all(|byte| byte.is_ascii_hexdigit());
            let suffix = name.to_str().and_then(|name| name.strip_prefix(TEMPORARY_PREFIX));
            return suffix.is_some_and(|suffix| suffix.is_empty() || suffix.split('-').nth(1).is_some_and(is_id));
        }
    }
    true
}

/// Returns whether `name` is the marker, a part file, or Hadoop's checksum of one of them.
fn is_result_file(name: &str) -> bool {
    let name = name.strip_prefix('.').and_then(|name| name.strip_suffix(".crc")).unwrap_or(name);
    let Some(rest) = name.strip_prefix("part-") else { return name == SUCCESS_FILE_NAME };
    // The parts of a map or reduce task have its kind, and perhaps its side, before their number.
    let rest = match rest.split_once('-') {
        Some(("m" | "r" | "m0" | "m1", number)) => number,
        _ => rest,
    };
    let number = rest.split(['-', '.']).next().unwrap_or(rest);
    let extensions = Extensions::from_path(Path::new(name));
    (extensions.format().is_some() || OTHER_EXTENSIONS.contains(&&*extensions.inner))
        && (number == "plan"
            || (number.len() >= MIN_PART_NUMBER_DIGITS && number.bytes().all(|byte| byte.is_ascii_digit())))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_part_files_markers_and_partitions_belong_to_a_result() {
        let result_files = [
            "_SUCCESS",
            "._SUCCESS.crc",
            "part-plan.csv",
            "part-m0-00003.csv",
            "part-r-00000",
            "a=1/b=2/part-000000-0f.parquet",
            "a=1/.part-00000-9c-c000.snappy.parquet.crc",
            "_temporary/0/any.txt",
        ];
        for path in result_files {
            assert!(is_result_entry(Path::new(path), false), "{path}");
        }
        for path in ["notes.txt", "part-1.csv", "part-list.csv", ".x.crc", "a=1", "a=1/x.csv", "old/part-00000.csv"] {
            assert!(!is_result_entry(Path::new(path), false), "{path}");
        }
        for path in ["part-plan.docx", "part-10442-datasheet.pdf", "_temporary-notes/thesis.txt"] {
            assert!(!is_result_entry(Path::new(path), false), "{path}");
        }
        assert!(is_result_entry(Path::new("a=1/b=2"), true));
        assert!(!is_result_entry(Path::new("_delta_log"), true) && !is_result_entry(Path::new("part-00000"), true));
    }
}
