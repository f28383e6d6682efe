//! Schema unification: matches the columns of a table's files by name and unifies their types.

use std::collections::HashMap;

use spilljoin_common::{Error, Result, format_for_message};

use crate::{Column, DataType, KeyName, find_column, normalize_column_name, unify_columns};

/// The maximum number of columns in a table.
pub const MAX_COLUMNS: usize = 65_536;

/// Number of missing columns that get a warning each. One more warning counts the rest.
const MAX_MISSING_COLUMN_WARNINGS: usize = 3;
/// Bytes of bookkeeping per column, excluding copies of its name.
const COLUMN_OVERHEAD_BYTES: usize = 512;
/// Number of copies of a column's name that the memory estimate allows for.
const NAME_COPY_COUNT: usize = 5;

/// Builds the schema of a table from the columns of its files.
///
/// A name matches an equal name first, then one that differs only in case and outer spaces. Two fields of one file
/// never share a column: repeated names match in order of appearance.
#[derive(Default)]
pub struct SchemaUnifier {
    columns: Vec<Column>,
    /// For each column, the index in `origin_files` of the file that gave it its current data type.
    type_origins: Vec<usize>,
    origin_files: Vec<String>,
    columns_by_exact_name: HashMap<String, Vec<usize>>,
    columns_by_normalized_name: HashMap<String, Vec<usize>>,
    /// Each distinct mapping, as the column index of each field, with its index in `mappings`.
    mapping_indexes: HashMap<Vec<usize>, usize>,
    mappings: Vec<ColumnMapping>,
    name_bytes: usize,
}

/// The schema of a table, and the position of its columns in each file.
pub struct UnifiedSchema {
    /// The table's columns in order of first appearance, each with the name that it has in its first file.
    pub columns: Vec<Column>,
    /// The distinct mappings, at the indexes that [`SchemaUnifier::add_file`] returned.
    pub mappings: Vec<ColumnMapping>,
}

/// The column positions shared by one or more files.
pub struct ColumnMapping {
    /// For each table column, the index of its field in the file, or `None` if the file lacks it.
    pub field_indexes: Vec<Option<u32>>,
    /// The name of the first file with this mapping.
    pub first_file: String,
    /// The number of files with this mapping.
    pub file_count: usize,
}

impl SchemaUnifier {
    /// Adds the `fields` of the file `file_name`, and returns the index of its mapping. A file with no fields is an
    /// empty file: it lacks no column.
    pub fn add_file(&mut self, file_name: &str, fields: Vec<Column>) -> Result<usize> {
        let matches = self.match_names(&fields);
        if self.columns.len() + matches.iter().filter(|column| column.is_none()).count() > MAX_COLUMNS {
            let cause = format!("with this file the table has over {MAX_COLUMNS} columns, the most allowed");
            return Err(Error::data(cause).in_file(file_name).remedy("check that the files belong to one table"));
        }
        let mut column_indexes = Vec::with_capacity(fields.len());
        let mut retyped_columns = Vec::new();
        for (field, matched_index) in fields.into_iter().zip(matches) {
            let Some(index) = matched_index else {
                retyped_columns.push(self.columns.len());
                column_indexes.push(self.columns.len());
                self.push_column(field);
                continue;
            };
            let unified = unify_columns(&self.columns[index], &field)
                .map_err(|error| self.create_conflict_error(error, index, &field, file_name))?;
            if unified.data_type != self.columns[index].data_type {
                retyped_columns.push(index);
            }
            self.columns[index] = unified;
            column_indexes.push(index);
        }
        let mapping_index = *self.mapping_indexes.entry(column_indexes).or_insert(self.mappings.len());
        if mapping_index == self.mappings.len() {
            self.name_bytes += file_name.len();
            self.mappings.push(ColumnMapping {
                field_indexes: Vec::new(),
                first_file: file_name.to_owned(),
                file_count: 0,
            });
        }
        if !retyped_columns.is_empty() {
            self.name_bytes += file_name.len();
            self.origin_files.push(file_name.to_owned());
        }
        for index in retyped_columns {
            self.type_origins[index] = self.origin_files.len() - 1;
        }
        self.count_repeated_file(mapping_index);
        Ok(mapping_index)
    }

    /// Counts another file whose names and types equal those of a file that got `mapping_index`.
    pub fn count_repeated_file(&mut self, mapping_index: usize) {
        self.mappings[mapping_index].file_count += 1;
    }

    /// Returns the columns of the files added so far.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// Returns an upper bound on the memory of this unifier and of its result. The caller reserves it.
    pub fn get_memory_bytes(&self) -> usize {
        let mapping_bytes = size_of::<usize>() + size_of::<Option<u32>>();
        self.name_bytes + self.columns.len() * (COLUMN_OVERHEAD_BYTES + self.mappings.len() * mapping_bytes)
    }

    /// Returns the schema of all the files.
    pub fn finish(mut self) -> UnifiedSchema {
        for (column_indexes, mapping_index) in self.mapping_indexes {
            let mut field_indexes = vec![None; self.columns.len()];
            for (column_index, field_index) in column_indexes.into_iter().zip(0..) {
                field_indexes[column_index] = Some(field_index);
            }
            self.mappings[mapping_index].field_indexes = field_indexes;
        }
        UnifiedSchema { columns: self.columns, mappings: self.mappings }
    }

    /// Returns the index of the existing column that each of `fields` matches.
    fn match_names(&self, fields: &[Column]) -> Vec<Option<usize>> {
        let mut matches = vec![None; fields.len()];
        let mut is_matched = vec![false; self.columns.len()];
        let copy_name: fn(&str) -> String = str::to_owned;
        let passes =
            [(&self.columns_by_exact_name, copy_name), (&self.columns_by_normalized_name, normalize_column_name)];
        for (columns_by_name, normalize_name) in passes {
            // One iterator per name keeps a header of many equal names linear.
            let mut candidates_by_name = HashMap::new();
            for (field, matched_index) in fields.iter().zip(&mut matches).filter(|(_, index)| index.is_none()) {
                let Some((name, indexes)) = columns_by_name.get_key_value(&normalize_name(&field.name)) else {
                    continue;
                };
                let candidates = candidates_by_name.entry(name).or_insert_with(|| indexes.iter().copied());
                *matched_index = candidates.find(|index| !is_matched[*index]);
                if let Some(index) = *matched_index {
                    is_matched[index] = true;
                }
            }
        }
        matches
    }

    fn push_column(&mut self, column: Column) {
        self.name_bytes += NAME_COPY_COUNT * column.name.len();
        self.columns_by_exact_name.entry(column.name.clone()).or_default().push(self.columns.len());
        self.columns_by_normalized_name
            .entry(normalize_column_name(&column.name))
            .or_default()
            .push(self.columns.len());
        self.type_origins.push(0);
        self.columns.push(column);
    }

    /// Returns the error for `field`, whose union with the column at `index` failed with `error`.
    fn create_conflict_error(&self, error: Error, index: usize, field: &Column, file_name: &str) -> Error {
        let (name, other_file) =
            (format_for_message(&field.name), format_for_message(&self.origin_files[self.type_origins[index]]));
        let error = match field.data_type {
            DataType::Timestamp { zoned } => {
                let (own, other) = if zoned { ("a zoned", "an unzoned") } else { ("an unzoned", "a zoned") };
                Error::data(format!(
                    "column \"{name}\" is {own} timestamp in this file and {other} one in {other_file}"
                ))
                .in_file(file_name)
            }
            _ => error.in_file(format!("{other_file} and {file_name}")),
        };
        error.remedy("join the files of each type in a separate run: name each set with a glob")
    }
}

impl ColumnMapping {
    /// Whether the files have no fields at all.
    fn is_empty(&self) -> bool {
        self.field_indexes.iter().all(Option::is_none)
    }
}

impl UnifiedSchema {
    /// Rejects the first non-empty file that lacks a column named by one of `keys`.
    pub fn check_keys(&self, keys: &[KeyName]) -> Result<()> {
        for mapping in self.mappings.iter().filter(|mapping| !mapping.is_empty()) {
            let present = self.columns.iter().zip(&mapping.field_indexes).filter(|(_, field)| field.is_some());
            let names = present.map(|(column, _)| &*column.name);
            for key in keys {
                key.check_file(&self.columns, names.clone()).map_err(|error| error.in_file(&mapping.first_file))?;
            }
        }
        Ok(())
    }

    /// Returns a warning for each column that a non-empty file lacks, for [`crate::TableProvider::list_warnings`]. Such
    /// a column is null in that file, unless it is one of `partition_columns`.
    pub fn list_warnings(&self, partition_columns: &[String]) -> Vec<String> {
        let names = self.columns.iter().map(|column| &*column.name);
        let resolve_name = |name: &String| Some(&self.columns[*find_column(names.clone(), name).first()?].name);
        let partition_names: Vec<_> = partition_columns.iter().filter_map(resolve_name).collect();
        let mappings: Vec<_> = self.mappings.iter().filter(|mapping| !mapping.is_empty()).collect();
        let mut warnings = Vec::new();
        let mut unlisted_count = 0;
        for (index, column) in self.columns.iter().enumerate() {
            let mut lacking = mappings.iter().filter(|mapping| mapping.field_indexes[index].is_none()).peekable();
            let Some(first) = lacking.peek().copied() else { continue };
            if warnings.len() == MAX_MISSING_COLUMN_WARNINGS {
                unlisted_count += 1;
                continue;
            }
            let other_files = match lacking.map(|mapping| mapping.file_count).sum::<usize>() - 1 {
                0 => String::new(),
                1 => " and 1 other file".to_owned(),
                count => format!(" and {count} other files"),
            };
            let (name, file) = (format_for_message(&column.name), format_for_message(&first.first_file));
            let is_partition_column = partition_names.contains(&&column.name);
            let effect =
                if is_partition_column { "has the value of the partition directory, if any," } else { "is null" };
            warnings.push(format!("column \"{name}\" is missing from {file}{other_files}, and {effect} in those rows"));
        }
        match unlisted_count {
            0 => {}
            1 => warnings.push("1 more column is missing from some files of the same table".to_owned()),
            count => warnings.push(format!("{count} more columns are missing from some files of the same table")),
        }
        warnings
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn unify_headers(headers: &[&[&str]]) -> UnifiedSchema {
        let mut unifier = SchemaUnifier::default();
        for (index, header) in headers.iter().enumerate() {
            let fields = header.iter().map(|name| Column::new(*name, DataType::DelimitedText)).collect();
            unifier.add_file(&format!("{index}.csv"), fields).unwrap();
        }
        unifier.finish()
    }

    #[test]
    fn exact_names_match_before_case_insensitive_names() {
        let schema = unify_headers(&[&["id", "name", "Name"], &["NAME", "name", "ID"], &["id", "name", "Name"]]);
        assert_eq!(schema.columns.iter().map(|column| &*column.name).collect::<Vec<_>>(), ["id", "name", "Name"]);
        assert_eq!(schema.mappings.len(), 2);
        assert_eq!(schema.mappings[1].field_indexes, [Some(2), Some(1), Some(0)]);
        assert!(schema.list_warnings(&[]).is_empty());
    }

    #[test]
    fn missing_columns_get_a_bounded_number_of_warnings() {
        let schema = unify_headers(&[&[], &["id"], &["id", "a", "b", "c", "d", "e"], &["ID"]]);
        let warnings = schema.list_warnings(&[]);
        assert_eq!(warnings[0], "column \"a\" is missing from 1.csv and 1 other file, and is null in those rows");
        assert_eq!(warnings[3..], ["2 more columns are missing from some files of the same table"]);
    }

    #[test]
    fn missing_partition_column_is_not_reported_as_null() {
        let warnings = unify_headers(&[&["id", "Day", "a"], &["id"]]).list_warnings(&["day".to_owned()]);
        assert_eq!(
            warnings,
            [
                "column \"Day\" is missing from 1.csv, and has the value of the partition directory, if any, in those rows",
                "column \"a\" is missing from 1.csv, and is null in those rows"
            ]
        );
    }

    #[test]
    fn file_without_the_key_column_is_rejected() {
        let key = |name: &str| [KeyName { text: name.to_owned(), referenced_columns: Vec::new() }];
        let schema = unify_headers(&[&["id", "a"], &[], &["ID"]]);
        assert!(schema.check_keys(&key("id")).is_ok());
        assert_eq!(schema.check_keys(&key("a")).unwrap_err().file(), Some("2.csv"));
    }

    #[test]
    fn time_zone_conflict_names_both_files() {
        let mut unifier = SchemaUnifier::default();
        let mut add_file = |file, data_type| unifier.add_file(file, vec![Column::new("at", data_type)]);
        add_file("a", DataType::Null).unwrap();
        add_file("b", DataType::Timestamp { zoned: true }).unwrap();
        let message = add_file("c", DataType::Timestamp { zoned: false }).unwrap_err().to_string();
        assert!(message.starts_with("c: column \"at\" is an unzoned timestamp in this file and a zoned one in b\n"));
    }
}
