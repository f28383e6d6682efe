//! Hive partitioning: directory names such as `day=01` become text columns after the files' own columns.
//!
//! If some files have a column of the same name, the directory supplies it for the other files.

use std::ffi::OsStr;
use std::path::Path;

use percent_encoding::percent_decode;
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{Column, DataType, ReadOptions, TableProvider, find_column};

use crate::partitioned_table::{PartitionValue, PartitionedSchema};

/// The directory value that Hive and Spark write for null.
pub(crate) const NULL_VALUE: &str = "__HIVE_DEFAULT_PARTITION__";

/// For each partition column, the decoded text of its directory, if a file's path has one.
pub(crate) type DirectoryValues = Vec<Option<String>>;

/// The partition columns of a list of files.
#[derive(Default)]
pub(crate) struct Partitions {
    pub columns: Vec<Column>,
    null_words: Vec<String>,
}

impl Partitions {
    /// Finds the columns in the directory names between the root and the path of each of `files`. A file with no root
    /// has none. A value among `null_words` is null.
    pub fn discover<'a>(
        files: impl Iterator<Item = (Option<&'a Path>, &'a Path)>,
        null_words: &[String],
    ) -> Result<Self> {
        let (mut partitions, mut last_directory) = (Self { columns: Vec::new(), null_words: null_words.into() }, None);
        for (root, path) in files.filter(|(_, path)| last_directory.replace(path.parent()) != Some(path.parent())) {
            for (name, _) in parse_directories(root, path)? {
                if partitions.find_index(&name).is_none() {
                    partitions.columns.push(Column::new(name, DataType::DelimitedText));
                }
            }
        }
        Ok(partitions)
    }

    /// Returns the values of the file at `path` below `root`.
    pub fn parse_values(&self, root: Option<&Path>, path: &Path) -> Result<DirectoryValues> {
        let mut values = vec![None; self.columns.len()];
        for (name, value) in parse_directories(root.filter(|_| !self.columns.is_empty()), path)? {
            let Some(index) = self.find_index(&name) else { continue };
            if values[index].replace(value.clone()).is_some_and(|outer_value| outer_value != value) {
                let name = format_for_message(&self.columns[index].name);
                return Err(create_partition_error(
                    format!("the path gives partition column \"{name}\" two values"),
                    path,
                ));
            }
        }
        Ok(values)
    }

    /// Returns the text of `value`, or `None` if it means null.
    pub fn get_text<'a>(&self, value: &'a Option<String>) -> Option<&'a [u8]> {
        let is_null = |value: &String| value.is_empty() || value == NULL_VALUE || self.null_words.contains(value);
        value.as_ref().filter(|value| !is_null(value)).map(String::as_bytes)
    }

    pub fn find_index(&self, name: &str) -> Option<usize> {
        find_column(self.columns.iter().map(|column| &*column.name), name).first().copied()
    }

    /// Returns the columns of `table`, whose files have `file_values`, with the partition columns if there are any.
    /// It adds to `warnings`.
    pub fn bind(
        &self,
        table: &dyn TableProvider,
        file_values: Vec<DirectoryValues>,
        options: &ReadOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Option<PartitionedSchema>> {
        if self.columns.is_empty() {
            return Ok(None);
        }
        let mut columns = table.columns().to_vec();
        let mut column_indexes = Vec::with_capacity(self.columns.len());
        for (partition_index, column @ Column { name, .. }) in self.columns.iter().enumerate() {
            if let Some(index) = find_stored_column(table, name) {
                if columns[index].data_type == DataType::Null {
                    columns[index] = Column::new(&*columns[index].name, DataType::Text);
                }
                column_indexes.push(index);
                continue;
            }
            if let Some(file_index) = file_values.iter().position(|values| values[partition_index].is_none()) {
                let (file, shown_name) = (table.files()[file_index].file.name(), format_for_message(name));
                let mut key_names = options.list_key_names();
                if key_names.any(|key_name| !find_column([&**name].into_iter(), key_name).is_empty()) {
                    let cause = format!("the path has no directory for the key's partition column \"{shown_name}\"");
                    return Err(Error::data(cause).in_file(file).remedy("check that the file belongs to this table"));
                }
                warnings.push(format!(
                    "partition column \"{shown_name}\" is missing from the path of {}, and is null in such files",
                    format_for_message(file)
                ));
            }
            column_indexes.push(columns.len());
            columns.push(column.clone());
        }
        let encode = |values: DirectoryValues| -> Vec<PartitionValue> {
            values.iter().map(|value| self.get_text(value).map(Box::from)).collect()
        };
        let file_values: Vec<_> = file_values.into_iter().map(encode).collect();
        Ok(Some(PartitionedSchema::from_text(columns, column_indexes, table.files(), file_values)))
    }
}

/// Returns the index of the column `name` among those that the files of `table` store.
pub(crate) fn find_stored_column(table: &dyn TableProvider, name: &str) -> Option<usize> {
    find_column(table.columns().iter().map(|column| &*column.name), name).first().copied()
}

/// Returns the names of the `name=value` directories in `file_path`.
pub(crate) fn list_partition_directories(file_path: &Path) -> impl Iterator<Item = &OsStr> {
    file_path.parent().into_iter().flatten().filter(|name| is_partition_directory(name))
}

/// Whether `directory_name` has the form `name=value`.
pub(crate) fn is_partition_directory(directory_name: &OsStr) -> bool {
    find_separator(directory_name.as_encoded_bytes()).is_some()
}

/// Returns the index of the `=` in a `name=value` directory.
fn find_separator(directory_name: &[u8]) -> Option<usize> {
    directory_name.iter().position(|byte| *byte == b'=').filter(|index| *index > 0)
}

/// Returns the decoded column name and value of each `name=value` directory between `root` and the file at `path`.
fn parse_directories(root: Option<&Path>, path: &Path) -> Result<Vec<(String, String)>> {
    let directory = root.and_then(|root| path.strip_prefix(root).unwrap_or(path).parent());
    let parse_name = |name: &[u8], separator: usize| {
        let decode = |encoded| {
            percent_decode(encoded).decode_utf8().map(String::from).map_err(|_| {
                create_partition_error(format!("partition '{}' is not valid UTF-8", format_for_message(name)), path)
            })
        };
        Ok((decode(&name[..separator])?, decode(&name[separator + 1..])?))
    };
    let names = directory.into_iter().flatten().map(OsStr::as_encoded_bytes);
    names.filter_map(|name| Some(parse_name(name, find_separator(name)?))).collect()
}

fn create_partition_error(cause: String, path: &Path) -> Error {
    Error::data(cause).in_file(path.display().to_string()).remedy("rename the directory, or pass --no-hive-partitions")
}
