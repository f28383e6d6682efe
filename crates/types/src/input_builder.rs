//! The constructor, accessors and builder methods of [`Input`].

use std::path::{Path, PathBuf};
use std::str::FromStr;

use spilljoin_common::{Error, Result, impl_builder_methods};
use spilljoin_storage::{Credentials, StorageOption, format_location};

use crate::{BadRows, Format, Input};

impl Input {
    /// Returns an input at `path` whose format and layout are detected.
    pub fn new(path: impl Into<PathBuf>) -> Self {
        path.into().into()
    }

    /// Returns the files, globs and directories of the table; none if it has a source.
    pub fn list_paths(&self) -> impl Iterator<Item = &Path> {
        [&self.path].into_iter().chain(&self.additional_paths).filter(|_| self.source.is_none()).map(PathBuf::as_path)
    }

    /// Returns whether a path is `-`.
    pub fn is_standard_input(&self) -> bool {
        self.list_paths().any(|path| path.as_os_str() == "-")
    }

    /// Returns the name by which messages and statistics refer to this input.
    pub fn get_display_name(&self) -> String {
        match self.additional_paths.len() {
            0 if self.is_standard_input() => "standard input".into(),
            0 => format_location(&self.path),
            count => format!("{} and {count} more", format_location(&self.path)),
        }
    }
}

impl_builder_methods!(Input {
    with_additional_paths(additional_paths: Vec<PathBuf>),
    with_format(format: Format => Some),
    with_delimiter(delimiter: u8 => Some),
    with_quote(quote: Option<u8> => Some),
    with_no_header(no_header: bool),
    with_header(header: bool),
    with_columns(columns: Vec<String> => Some),
    with_skip(skip: usize => Some),
    with_null(null: Vec<String>),
    with_no_backslash_null(no_backslash_null: bool),
    with_no_hive_partitions(no_hive_partitions: bool),
    with_encoding(encoding: &str => Some),
    with_bad_rows(bad_rows: BadRows),
    with_table_version(table_version: u64 => Some),
    with_filename_column(filename_column: &str => Some),
    with_storage_options(storage_options: Vec<StorageOption>),
    with_credentials(credentials: Credentials => Some),
});

impl FromStr for BadRows {
    type Err = Error;

    fn from_str(keyword: &str) -> Result<Self> {
        match keyword.to_ascii_lowercase().as_str() {
            "error" => Ok(Self::Error),
            "pad" => Ok(Self::Pad),
            "skip" => Ok(Self::Skip),
            _ => Err(Error::usage("expected one of error, pad, skip")),
        }
    }
}
