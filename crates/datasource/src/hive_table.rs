//! A table of listed files with Hive partitions, of which a predicate selects those that are opened.

use std::cell::RefCell;

use spilljoin_common::{Error, KIB, Reservation, Result};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{
    Column, ColumnBounds, DataFile, MemoryRequirement, ReadOptions, RowBatch, RowId, ScanRequest, SectionStatistics,
    SkippedRows, TableProvider, TableScan, Value,
};

use crate::file_selection::FileSelection;
use crate::file_table::open_files;
use crate::listing::{ListedFile, PathListing, RESERVATION_PURPOSE, list_input_files};
use crate::partitioned_table::{PartitionedSchema, remove_partition_keys};
use crate::partitions::{DirectoryValues, Partitions, find_stored_column};

/// The memory that an open table uses for each file, excluding copies of its path.
const FILE_OVERHEAD_BYTES: usize = KIB;
/// Copies of a path that an open table keeps: the path, its display name, its key and its partition values.
const PATH_COPY_COUNT: usize = 4;

/// The files of an input, none of which is open.
pub(crate) struct HiveListing {
    paths: Vec<PathListing>,
    partitions: Partitions,
    /// For each partition column, whether some file is known to store it. The stored values take precedence, so that
    /// column's directories prune nothing.
    is_stored: RefCell<Vec<bool>>,
}

/// The files that a selection keeps.
struct SelectedFiles<'a> {
    files: Vec<ListedFile<'a>>,
    values: Vec<DirectoryValues>,
    pruned_count: usize,
    reservation: Reservation,
}

/// The partition values of one file, by the column indexes of a [`FileSelection`].
struct FileConstants<'a> {
    partitions: &'a Partitions,
    partition_indexes: &'a [Option<usize>],
    values: &'a DirectoryValues,
}

impl SectionStatistics for FileConstants<'_> {
    fn get_bounds(&self, _column: usize) -> Option<&ColumnBounds<'_>> {
        None
    }

    fn get_constant(&self, column: usize) -> Option<Value<'_>> {
        // A file outside the column's directories may store the column.
        let value = Some(&self.values[(*self.partition_indexes.get(column)?)?]).filter(|value| value.is_some())?;
        Some(self.partitions.get_text(value).map_or(Value::Null, Value::text))
    }
}

impl HiveListing {
    pub fn new(options: &ReadOptions, env: &RuntimeEnv) -> Result<Self> {
        let paths = list_input_files(&options.input, env)?;
        let files =
            paths.iter().flat_map(|path| path.list_files().map(|file| (path.partition_root.as_deref(), file.path)));
        let partitions =
            Partitions::discover(files.filter(|_| !options.input.no_hive_partitions), &options.input.null)?;
        Ok(Self { is_stored: vec![false; partitions.columns.len()].into(), paths, partitions })
    }

    pub fn partition_columns(&self) -> &[Column] {
        &self.partitions.columns
    }

    /// Returns whether there are partitions, and no path names a single file, which could be a pipe.
    pub fn can_prune(&self) -> bool {
        !self.partitions.columns.is_empty() && self.paths.iter().all(|path| path.partition_root.is_some())
    }

    /// Opens the selected files, or the first one if none is selected. Returns them with the number of pruned files.
    pub fn open(
        &self,
        selection: FileSelection<'_>,
        options: &ReadOptions,
        env: &RuntimeEnv,
    ) -> Result<(Box<dyn TableProvider>, usize)> {
        let file_options = ReadOptions {
            keys: remove_partition_keys(&options.keys, |name| self.partitions.find_index(name).is_some()),
            partition_columns: self.partitions.columns.iter().map(|column| column.name.clone()).collect(),
            ..options.clone()
        };
        loop {
            let SelectedFiles { files, values, pruned_count, reservation } = self.select_files(selection, env)?;
            let table = open_files(&files, &file_options, env)?;
            if self.record_stored_columns(&*table) && pruned_count > 0 && !selection.is_sample {
                continue;
            }
            let mut warnings = Vec::from_iter(self.paths.iter().filter_map(|path| path.warning.clone()));
            let partitioned = self.partitions.bind(&*table, values, options, &mut warnings)?;
            return Ok((
                Box::new(ListedTable { table, partitioned, warnings, _reservation: reservation }),
                pruned_count,
            ));
        }
    }

    /// Notes the partition columns that the files of `table` store. Returns whether any of them is new.
    fn record_stored_columns(&self, table: &dyn TableProvider) -> bool {
        let mut has_new_column = false;
        for (is_stored, column) in self.is_stored.borrow_mut().iter_mut().zip(&self.partitions.columns) {
            if !*is_stored && find_stored_column(table, &column.name).is_some() {
                (*is_stored, has_new_column) = (true, true);
            }
        }
        has_new_column
    }

    fn select_files(&self, selection: FileSelection<'_>, env: &RuntimeEnv) -> Result<SelectedFiles<'_>> {
        let (is_stored, file_system) = (self.is_stored.borrow(), &*env.file_system);
        let find_index = |column: &Column| self.partitions.find_index(&column.name).filter(|index| !is_stored[*index]);
        let partition_indexes = &Vec::from_iter(selection.columns.iter().map(find_index));
        let reservation = env.memory_pool.reserve(0, RESERVATION_PURPOSE)?;
        let mut selected = SelectedFiles { files: Vec::new(), values: Vec::new(), pruned_count: 0, reservation };
        let all_files = self.paths.iter().flat_map(|path| path.list_files().map(move |file| (path, file)));
        let parse_values = |path: &PathListing, file: ListedFile<'_>| {
            self.partitions.parse_values(path.partition_root.as_deref(), file.path)
        };
        for (path, file) in all_files.clone() {
            env.cancellation.check()?;
            if selected.files.len() == selection.max_file_count {
                selected.pruned_count += 1;
                continue;
            }
            let values = parse_values(path, file)?;
            if !selection.predicate.may_match(&FileConstants {
                partitions: &self.partitions,
                partition_indexes,
                values: &values,
            }) {
                selected.pruned_count += 1;
            } else if !path.is_redundant_alias(file, file_system) && !path.is_empty_text(file, file_system) {
                selected.add_file(file, values)?;
            }
        }
        // The table still needs a schema. One of only empty files reads as one empty file.
        if selected.files.is_empty()
            && let Some((path, file)) = (all_files.clone())
                .find(|(path, file)| {
                    !path.is_redundant_alias(*file, file_system) && !path.is_empty_text(*file, file_system)
                })
                .or_else(|| all_files.clone().next())
        {
            selected.add_file(file, parse_values(path, file)?)?;
            selected.pruned_count = selected.pruned_count.saturating_sub(1);
        }
        Ok(selected)
    }
}

impl<'a> SelectedFiles<'a> {
    fn add_file(&mut self, file: ListedFile<'a>, values: DirectoryValues) -> Result<()> {
        if self.files.len() == RowId::MAX_FILE_COUNT {
            return Err(Error::data(format!("a table may have at most {} files", RowId::MAX_FILE_COUNT)));
        }
        let file_bytes = FILE_OVERHEAD_BYTES + PATH_COPY_COUNT * file.path.as_os_str().len();
        self.reservation.grow_to(self.reservation.bytes() + file_bytes, RESERVATION_PURPOSE)?;
        self.files.push(file);
        self.values.push(values);
        Ok(())
    }
}

/// A table with what its file listing adds: partition columns, warnings and the memory of its files.
struct ListedTable {
    table: Box<dyn TableProvider>,
    partitioned: Option<PartitionedSchema>,
    warnings: Vec<String>,
    _reservation: Reservation,
}

#[deny(clippy::missing_trait_methods)]
impl TableProvider for ListedTable {
    fn columns(&self) -> &[Column] {
        self.partitioned.as_ref().map_or(self.table.columns(), |schema| &schema.columns)
    }

    fn files(&self) -> &[DataFile] {
        self.table.files()
    }

    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        match &self.partitioned {
            Some(schema) => schema.sample(&*self.table, request, visit),
            None => self.table.sample(request, visit),
        }
    }

    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement {
        match &self.partitioned {
            Some(schema) => schema.get_memory_requirement(&*self.table, request),
            None => self.table.get_memory_requirement(request),
        }
    }

    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        match &self.partitioned {
            Some(schema) => schema.scan(&*self.table, request),
            None => self.table.scan(request),
        }
    }

    fn is_columnar(&self) -> bool {
        self.table.is_columnar()
    }

    fn has_statistics(&self) -> bool {
        self.table.has_statistics()
    }

    fn get_skipped_rows(&self) -> SkippedRows {
        self.table.get_skipped_rows()
    }

    fn list_notes(&self) -> Vec<String> {
        self.table.list_notes()
    }

    fn list_warnings(&self) -> Vec<String> {
        [self.warnings.clone(), self.table.list_warnings()].concat()
    }
}
