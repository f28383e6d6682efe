//! Delta Lake tables: the log gives the schema, the files, their partition values and their deleted rows, and the
//! Parquet reader reads the files.

mod deleted_rows;
mod statistics;

use std::path::Path;

use spilljoin_common::{Error, ErrorKind, KIB, Reservation, Result};
use spilljoin_delta::{LOG_DIRECTORY, Snapshot, SnapshotFile};
use spilljoin_parquet::{TableSchema, open_parquet_with_schema};
use spilljoin_storage::{FileStatus, FileVersion, InputFile, RuntimeEnv, format_location, is_http_url};
use spilljoin_types::{Column, PartitionCell, PruningPredicate, ReadOptions, RowId, TableProvider, Value};

use crate::file_selection::FileSelection;
use crate::partitioned_table::{PartitionedSchema, PartitionedTable, encode_partition_value};
use deleted_rows::remove_deleted_rows;
use statistics::FileStatistics;

const RESERVATION_PURPOSE: &str = "the list of files";
/// The memory that an open table uses for each file, excluding its path and its partition values.
const FILE_OVERHEAD_BYTES: usize = KIB;
/// The memory of a partition value, excluding its cell.
const VALUE_OVERHEAD_BYTES: usize = 48;
/// Copies of a path that exist while a table is opened: the log's, the file's and its display name.
const PATH_COPY_COUNT: usize = 3;

/// One version of a Delta table, none of whose data files is open.
pub struct DeltaTable {
    snapshot: Snapshot,
    schema: TableSchema,
    partition_columns: Vec<Column>,
    options: ReadOptions,
    env: RuntimeEnv,
}

impl DeltaTable {
    /// Opens the input of `options` if it is a Delta table. Any other input must not require a version.
    pub fn open_input(options: &ReadOptions, env: &RuntimeEnv) -> Result<Option<Self>> {
        let input = &options.input;
        let has_one_path = input.source.is_none() && input.additional_paths.is_empty() && !input.is_standard_input();
        // The final slash tells an object store not to look for an object of that name.
        let log_path = input.path.join(format!("{LOG_DIRECTORY}/"));
        if has_one_path
            && !is_http_url(&input.path)
            && [&input.path, &log_path]
                .iter()
                .all(|path| env.file_system.get_status(path) == Some(FileStatus::Directory))
        {
            return Self::open(&input.path, options, env).map(Some);
        }
        if input.table_version.is_some() && !input.is_table_version_shared {
            let flag = format!("--{}table-version", options.flag_prefix);
            return Err(Error::usage(format!("{flag} applies only to a Delta table, and this is not one"))
                .in_file(input.get_display_name())
                .remedy(format!("name the directory that has {LOG_DIRECTORY}, or leave out {flag}")));
        }
        Ok(None)
    }

    /// Opens the table at `path`, at the version that `options` gives or else its latest. It reads only the log.
    pub fn open(path: &Path, options: &ReadOptions, env: &RuntimeEnv) -> Result<Self> {
        let snapshot = Snapshot::open(path, options.input.table_version, env)?;
        let schema = snapshot.build_fields().and_then(|fields| TableSchema::new(fields, &env.memory_pool));
        let schema = schema.map_err(|error| error.in_file(format_location(path)))?;
        let partition_columns =
            snapshot.partition_columns().iter().map(|index| schema.columns()[*index].clone()).collect();
        Ok(Self { snapshot, schema, partition_columns, options: options.clone(), env: env.clone() })
    }

    /// Returns the columns, with the names, order and types of the log.
    pub fn columns(&self) -> &[Column] {
        self.schema.columns()
    }

    /// Returns the columns whose values are in the log.
    pub fn partition_columns(&self) -> &[Column] {
        &self.partition_columns
    }

    /// Opens the files of `selection`, whose columns must be those of the table, and counts the others. The schema needs
    /// no file, so a sample has none.
    pub fn open_selection(&self, selection: FileSelection<'_>) -> Result<(Box<dyn TableProvider>, usize)> {
        let mut reservation = self.env.memory_pool.reserve(0, RESERVATION_PURPOSE)?;
        let mut pruned_count = 0;
        let selected = if selection.is_sample {
            Default::default()
        } else {
            self.select_files(selection.predicate, &mut pruned_count, &mut reservation)?
        };
        Ok((self.open_selected_files(selected, reservation)?, pruned_count))
    }

    /// Replays the log, and opens the files that `predicate` may match, in path order.
    pub fn open_files(&self, predicate: &dyn PruningPredicate) -> Result<Box<dyn TableProvider>> {
        Ok(self.open_selection(FileSelection { predicate, ..FileSelection::ALL })?.0)
    }

    fn open_selected_files(
        &self,
        (files, file_values): (Vec<SnapshotFile>, Vec<Vec<PartitionCell>>),
        reservation: Reservation,
    ) -> Result<Box<dyn TableProvider>> {
        let deletion_vectors = self.snapshot.read_deletion_vectors(&files)?;
        let inputs = files.iter().map(|file| self.open_data_file(file));
        let table = open_parquet_with_schema(inputs, &self.schema, &self.options, &self.env)
            .map_err(|error| self.explain_missing_file(error, &files))?;
        let partition_columns = self.snapshot.partition_columns().to_vec();
        Ok(Box::new(PartitionedTable {
            table: remove_deleted_rows(table, deletion_vectors),
            schema: PartitionedSchema::new(self.columns().to_vec(), partition_columns, file_values),
            _reservations: Box::new((reservation, self.snapshot.resident_memory().clone())),
        }))
    }

    /// Returns the files that `predicate` may match in path order, and the partition values of each.
    fn select_files(
        &self,
        predicate: &dyn PruningPredicate,
        pruned_count: &mut usize,
        reservation: &mut Reservation,
    ) -> Result<(Vec<SnapshotFile>, Vec<Vec<PartitionCell>>)> {
        let mut selected: Vec<(SnapshotFile, Vec<PartitionCell>)> = Vec::new();
        self.snapshot.visit_files(predicate.index_columns(), &mut |mut entry| {
            entry.partition_values.iter_mut().filter(|value| self.is_null_word(value)).for_each(|value| {
                *value = Value::Null;
            });
            if !predicate.may_match(&FileStatistics::new(&entry, self.snapshot.partition_columns())) {
                *pruned_count += 1;
                return Ok(());
            }
            if selected.len() == RowId::MAX_FILE_COUNT {
                return Err(Error::data(format!("a table may have at most {} files", RowId::MAX_FILE_COUNT)));
            }
            let file = entry.resolve_file()?;
            let cells = Vec::from_iter(entry.partition_values.iter().map(encode_partition_value));
            let measure_cell = |cell: &PartitionCell| VALUE_OVERHEAD_BYTES + cell.as_deref().map_or(0, <[u8]>::len);
            let file_bytes = FILE_OVERHEAD_BYTES
                + PATH_COPY_COUNT * file.path.as_os_str().len()
                + file.get_descriptor_bytes()
                + cells.iter().map(measure_cell).sum::<usize>();
            reservation.grow_to(reservation.bytes() + file_bytes, RESERVATION_PURPOSE)?;
            selected.push((file, cells));
            Ok(())
        })?;
        selected.sort_unstable_by(|(left, _), (right, _)| left.path.cmp(&right.path));
        if let Some([(file, _), _]) = selected.array_windows().find(|[(left, _), (right, _)]| left.path == right.path) {
            return Err(Error::data("the Delta Lake log is damaged: it lists this data file twice")
                .in_file(format_location(&file.path))
                .remedy("read an earlier version with --table-version"));
        }
        Ok(selected.into_iter().unzip())
    }

    fn is_null_word(&self, value: &Value<'_>) -> bool {
        matches!(value, Value::Text(text) if self.options.input.null.iter().any(|word| word.as_bytes() == &**text))
    }

    fn open_data_file(&self, SnapshotFile { path, size, .. }: &SnapshotFile) -> Result<InputFile> {
        let version = size.filter(|size| *size > 0).map(FileVersion::for_immutable_file);
        InputFile::open_listed(path, version, &self.env)
    }

    /// Replaces the remedy of `error` if it is about one of `files` that does not exist.
    fn explain_missing_file(&self, error: Error, files: &[SnapshotFile]) -> Error {
        let file = files.iter().find(|file| error.file() == Some(&format_location(&file.path)));
        if error.kind() != ErrorKind::Io
            || file.is_none_or(|file| self.env.file_system.get_status(&file.path).is_some())
        {
            return error;
        }
        error.remedy(format!(
            "version {} of the Delta table needs this file: restore it or, if VACUUM removed it, read a later version",
            self.snapshot.version()
        ))
    }
}
