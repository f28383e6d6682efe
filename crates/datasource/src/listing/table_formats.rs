//! Recognizes table formats whose metadata decides which data files are current. Reading all the files of such a
//! table would return deleted, replaced or uncommitted rows.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use spilljoin_storage::{FileStatus, FileSystem, is_url};

pub(super) const DELTA_DESCRIPTION: &str = "a Delta Lake table";

struct TableFormat {
    name: &'static str,
    /// Whether a directory is the root of such a table.
    is_table_root: fn(&dyn FileSystem, &Path) -> bool,
    /// Whether a subdirectory of the root with this name holds data files.
    is_data_directory: fn(&str) -> bool,
}

const TABLE_FORMATS: [TableFormat; 5] = [
    TableFormat {
        name: DELTA_DESCRIPTION,
        is_table_root: |file_system, directory| is_directory(file_system, &directory.join("_delta_log/")),
        // Column mapping replaces partition directories with random prefixes of two characters.
        is_data_directory: |name| name.contains('=') || name.len() == 2,
    },
    TableFormat {
        name: "an Apache Iceberg table",
        is_table_root: |file_system, directory| {
            has_entry(file_system, &directory.join("metadata"), |name| name.contains(".metadata.json"))
        },
        is_data_directory: |name| name == "data",
    },
    TableFormat {
        name: "an Apache Hudi table",
        is_table_root: |file_system, directory| is_directory(file_system, &directory.join(".hoodie/")),
        is_data_directory: |_| true,
    },
    TableFormat {
        name: "an Apache Paimon table",
        is_table_root: |file_system, directory| {
            is_directory(file_system, &directory.join("snapshot/"))
                && has_entry(file_system, &directory.join("schema"), |name| name.starts_with("schema-"))
        },
        is_data_directory: |name| name.contains('=') || name.starts_with("bucket-"),
    },
    TableFormat {
        name: "a Spark streaming output with a _spark_metadata log",
        is_table_root: |file_system, directory| is_directory(file_system, &directory.join("_spark_metadata/")),
        is_data_directory: |name| name.contains('='),
    },
];

/// Returns whether a directory `name` is one by which [`detect_table_root`] recognizes its parent.
pub(super) fn is_metadata_directory(name: &OsStr) -> bool {
    ["_delta_log", "metadata", ".hoodie", "snapshot", "_spark_metadata"].iter().any(|marker| name == *marker)
}

pub(super) fn is_directory(file_system: &dyn FileSystem, path: &Path) -> bool {
    file_system.get_status(path) == Some(FileStatus::Directory)
}

fn has_entry(file_system: &dyn FileSystem, directory: &Path, is_match: fn(&str) -> bool) -> bool {
    let filter = |depth, name: &OsStr| depth == 1 && is_match(&name.to_string_lossy());
    is_directory(file_system, &directory.join("")) && file_system.list(directory, &filter).any(|entry| entry.is_ok())
}

/// Returns the description of the table format whose root is `directory`.
pub(super) fn detect_table_root(file_system: &dyn FileSystem, directory: &Path) -> Option<&'static str> {
    TABLE_FORMATS.iter().find(|format| (format.is_table_root)(file_system, directory)).map(|format| format.name)
}

/// Returns the root and the description of the table that is `directory`, or has it as a data directory.
pub(super) fn find_enclosing_table(file_system: &dyn FileSystem, directory: &Path) -> Option<(PathBuf, &'static str)> {
    let directory = file_system.canonicalize(directory)?;
    if let Some(name) = detect_table_root(file_system, &directory) {
        return Some((directory, name));
    }
    find_parent_table(file_system, &directory)
}

/// Returns the root and the description of the table that has `directory` as a data directory.
pub(crate) fn find_parent_table(file_system: &dyn FileSystem, directory: &Path) -> Option<(PathBuf, &'static str)> {
    file_system.canonicalize(directory)?.ancestors().find_map(|child| {
        let (parent, child_name) =
            (child.parent().filter(|parent| is_url(parent) == is_url(child))?, child.file_name()?.to_string_lossy());
        let is_match = |format: &&TableFormat| {
            (format.is_data_directory)(&child_name) && (format.is_table_root)(file_system, parent)
        };
        TABLE_FORMATS.iter().find(is_match).map(|format| (parent.to_owned(), format.name))
    })
}
