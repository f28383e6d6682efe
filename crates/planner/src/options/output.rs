//! The destination of a result.

use std::path::PathBuf;

use spilljoin_common::{Error, Result, Size, impl_builder_methods};
use spilljoin_expr::list_column_names;
use spilljoin_storage::{get_output_name, is_directory_path};
use spilljoin_types::{Format, ParquetCompression};

/// Where a result goes. The default is CSV on standard output.
#[derive(Clone, Debug)]
pub struct Output {
    /// A file, whose extension picks format and compression, a directory that ends with `/`, or `-`.
    pub path: PathBuf,
    /// Overrides the extension's format.
    pub format: Option<Format>,
    /// Overrides the separator.
    pub delimiter: Option<u8>,
    /// The codec of Parquet pages. By default it is Snappy, and copied column chunks keep their own.
    pub parquet_compression: Option<ParquetCompression>,
    /// The list of columns whose values become the `name=value` subdirectories of a directory.
    pub partition_by: Option<String>,
    /// The size at which a part file of a directory ends.
    pub max_file_size: Option<Size>,
    /// Whether a directory replaces the earlier result at its path.
    pub overwrite: bool,
}

impl Output {
    /// Returns an output to the file at `path`, or to the directory if it ends with `/`. It is committed atomically.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        Self {
            path: path.into(),
            format: None,
            delimiter: None,
            parquet_compression: None,
            partition_by: None,
            max_file_size: None,
            overwrite: false,
        }
    }

    /// Returns whether it is a directory of part files.
    pub fn is_directory(&self) -> bool {
        is_directory_path(&self.path)
    }

    /// Returns the names in [`Self::partition_by`].
    pub fn list_partition_columns(&self) -> Vec<String> {
        self.partition_by.as_deref().map(list_column_names).unwrap_or_default()
    }

    /// Returns the flag of an option that is set and that only a directory has.
    fn find_directory_flag(&self) -> Option<&'static str> {
        let flags = [
            ("--partition-by", self.partition_by.is_some()),
            ("--max-file-size", self.max_file_size.is_some()),
            ("--overwrite", self.overwrite),
        ];
        flags.into_iter().find_map(|(flag, is_set)| is_set.then_some(flag))
    }

    /// Rejects the options of a directory unless it is one.
    pub fn validate(&self) -> Result<()> {
        let error = match self.find_directory_flag() {
            Some(flag) if !self.is_directory() => Error::usage(format!("{flag} applies only to a directory output"))
                .remedy("give --output a directory that ends with /, such as out/, or leave the flag out"),
            _ if self.max_file_size == Some(Size(0)) => {
                Error::usage("--max-file-size is 0").remedy("give it a size with its unit, such as 256MiB")
            }
            _ => return Ok(()),
        };
        Err(error.in_file(get_output_name(&self.path)))
    }
}

impl Default for Output {
    fn default() -> Self {
        Self::file("-")
    }
}

impl_builder_methods!(Output {
    with_format(format: Format => Some),
    with_delimiter(delimiter: u8 => Some),
    with_parquet_compression(parquet_compression: ParquetCompression => Some),
    with_partition_by(partition_by: &str => Some),
    with_max_file_size(max_file_size: Size => Some),
    with_overwrite(overwrite: bool),
});
