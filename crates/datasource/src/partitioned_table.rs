//! Adds columns that are constant within a file to a table's batches, which reference the values and copy no row.

use std::sync::Arc;

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{
    BatchReader, BinaryRow, ByteSpan, Column, ColumnBatch, ColumnBounds, ColumnVector, DataFile, DataType,
    DictionaryId, KeyName, MAX_VECTOR_ROW_BYTES, MAX_VECTOR_ROWS, MemoryRequirement, PartitionCell, RowBatch,
    RowFilter, ScanBatch, ScanRequest, SkippedRows, StoredRowGroup, TableProvider, TableScan, Value, VectorValues,
    push_cell,
};

/// A scan yields no vectors if the partition values of one row may be longer than this.
const MAX_VECTOR_VALUE_BYTES: usize = MAX_VECTOR_ROW_BYTES / 8;
/// The consumer of a batch sizes its buffers by the stored fields, and may hold this many copies of a partition value.
const VALUE_COPY_COUNT: usize = 512;

/// The text of a partition directory's value, or `None` for null.
pub(crate) type PartitionValue = Option<Box<[u8]>>;

/// Reads a table of files as if it had the partition columns.
pub(crate) struct PartitionedSchema {
    /// The columns of the underlying table, then the partition columns that it lacks.
    pub columns: Vec<Column>,
    /// For each partition column, its index in `columns`.
    column_indexes: Arc<[usize]>,
    /// For each file, the value of each partition column.
    file_values: Arc<[Vec<PartitionCell>]>,
    /// For each partition column, the size of its longest cell.
    max_cell_bytes: Vec<usize>,
    /// The files, if their values are text whatever the column's type.
    untyped_files: Option<Arc<[DataFile]>>,
}

/// Returns `value` in the form that [`PartitionedSchema::new`] takes.
pub(crate) fn encode_partition_value(value: &Value<'_>) -> PartitionCell {
    let mut cell = Vec::new();
    push_cell(value, &mut cell);
    (!value.is_null()).then(|| cell.into())
}

/// Returns `keys` without the names of partition columns, which the files need not have.
pub(crate) fn remove_partition_keys(keys: &[KeyName], is_partition_column: impl Fn(&str) -> bool) -> Vec<KeyName> {
    let reduce_key = |key: &KeyName| {
        let names: Vec<_> = key.referenced_columns.iter().filter(|name| !is_partition_column(name)).cloned().collect();
        let has_file_columns =
            !is_partition_column(&key.text) && (key.referenced_columns.is_empty() || !names.is_empty());
        has_file_columns.then(|| KeyName { text: key.text.clone(), referenced_columns: names })
    };
    keys.iter().filter_map(reduce_key).collect()
}

impl PartitionedSchema {
    /// Returns the schema in which each file without a field for the columns at `column_indexes` has its `file_values`,
    /// which must have the types of those columns.
    pub fn new(columns: Vec<Column>, column_indexes: Vec<usize>, file_values: Vec<Vec<PartitionCell>>) -> Self {
        let measure_column = |index: usize| {
            file_values.iter().filter_map(|values| values[index].as_deref().map(<[u8]>::len)).max().unwrap_or(0)
        };
        let max_cell_bytes = (0..column_indexes.len()).map(measure_column).collect();
        let (column_indexes, file_values) = (column_indexes.into(), file_values.into());
        Self { columns, column_indexes, file_values, max_cell_bytes, untyped_files: None }
    }

    /// Like [`Self::new`], for the text of directory names. A scan fails if it needs one for a column of another type.
    pub fn from_text(
        columns: Vec<Column>,
        column_indexes: Vec<usize>,
        files: &[DataFile],
        file_values: Vec<Vec<PartitionValue>>,
    ) -> Self {
        let encode_text = |text: &PartitionValue| encode_partition_value(&Value::text(text.as_deref()?));
        let file_values = file_values.into_iter().map(|values| values.iter().map(encode_text).collect()).collect();
        Self { untyped_files: Some(files.into()), ..Self::new(columns, column_indexes, file_values) }
    }

    /// See [`TableProvider::sample`].
    pub fn sample(
        &self,
        table: &dyn TableProvider,
        request: &ScanRequest,
        visit: &mut dyn FnMut(&RowBatch<'_>),
    ) -> Result<Option<u64>> {
        let mut appender = self.create_appender();
        table.sample(&self.create_file_request(table, request), &mut |batch| visit(&appender.extend_batch(*batch)))
    }

    /// See [`TableProvider::get_memory_requirement`].
    pub fn get_memory_requirement(&self, table: &dyn TableProvider, request: &ScanRequest) -> MemoryRequirement {
        let requirement = table.get_memory_requirement(&self.create_file_request(table, request));
        let column_bytes = size_of::<(Option<u32>, PartitionCell, ByteSpan, DictionaryId, ColumnVector<'_>)>();
        let appender_bytes = self.columns.len() * column_bytes + VALUE_COPY_COUNT * self.get_row_bytes(request);
        MemoryRequirement { per_thread_bytes: requirement.per_thread_bytes + appender_bytes, ..requirement }
    }

    /// See [`TableProvider::scan`].
    pub fn scan(&self, table: &dyn TableProvider, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        let mut file_request = self.create_file_request(table, request);
        if let Some(predicate) =
            request.pruning_predicate.as_deref().filter(|_| table.has_statistics() && request.single_file.is_none())
        {
            let is_pruned = |file_index: usize| {
                request.is_file_pruned.get(file_index) == Some(&true)
                    || !predicate.may_match(&self.get_file_bounds(file_index, table.columns().len()))
            };
            file_request.is_file_pruned = (0..self.file_values.len()).map(is_pruned).collect();
        }
        Ok(Box::new(PartitionedScan {
            scan: table.scan(&file_request)?,
            appender: self.create_appender(),
            type_check: self.create_type_check(request).map(Arc::new),
            allows_vectors: self.get_row_bytes(request) <= MAX_VECTOR_VALUE_BYTES,
        }))
    }

    /// Returns the bounds of the partition columns in the file at `file_index`. A directory says nothing of the first
    /// `stored_column_count` columns, which the file may store.
    fn get_file_bounds(&self, file_index: usize, stored_column_count: usize) -> Vec<Option<ColumnBounds<'_>>> {
        let mut bounds = vec![None; self.columns.len()];
        for (&column, cell) in self.column_indexes.iter().zip(&self.file_values[file_index]) {
            // Bounds leave out NaN.
            let is_known = (self.untyped_files.is_none() || column >= stored_column_count)
                && self.columns[column].data_type != DataType::Float;
            bounds[column] =
                cell.as_deref().filter(|_| is_known).map(BinaryRow::read_first).map(|value| (value.clone(), value));
        }
        bounds
    }

    /// Returns the index among the partition columns and in the table of each one that `request` requires.
    fn list_required_columns(&self, request: &ScanRequest) -> impl Iterator<Item = (usize, usize)> {
        let indexes = self.column_indexes.iter().copied().enumerate();
        indexes.filter(|(_, index)| request.required_columns.get(*index) == Some(&true))
    }

    /// Returns an upper bound on the size of the partition values of one row of `request`.
    fn get_row_bytes(&self, request: &ScanRequest) -> usize {
        self.list_required_columns(request).map(|(partition_index, _)| self.max_cell_bytes[partition_index]).sum()
    }

    /// Returns `request` in terms of the columns of `table`.
    fn create_file_request(&self, table: &dyn TableProvider, request: &ScanRequest) -> ScanRequest {
        let mut file_request = request.clone();
        file_request.required_columns.truncate(table.columns().len());
        file_request
    }

    fn create_type_check(&self, request: &ScanRequest) -> Option<TypeCheck> {
        let files = self.untyped_files.clone()?;
        let typed_columns: Vec<_> = (self.list_required_columns(request))
            .filter(|(_, index)| !accepts_text(&self.columns[*index].data_type))
            .map(|(partition_index, index)| TypedColumn {
                name: self.columns[index].name.clone(),
                index,
                partition_index,
            })
            .collect();
        (!typed_columns.is_empty()).then(|| TypeCheck { typed_columns, files, file_values: self.file_values.clone() })
    }

    fn create_appender(&self) -> ColumnAppender {
        ColumnAppender {
            file_values: self.file_values.clone(),
            column_indexes: self.column_indexes.clone(),
            field_indexes: vec![None; self.columns.len()],
            file_index: None,
            values: vec![None; self.columns.len()],
            has_inherited_values: false,
            dictionaries: vec![(ByteSpan::default(), DictionaryId::generate()); self.column_indexes.len()],
        }
    }
}

/// A table with columns that are constant within a file. It may wrap another such table.
pub(crate) struct PartitionedTable {
    pub table: Box<dyn TableProvider>,
    pub schema: PartitionedSchema,
    /// The reservations that cover the values of `schema`, and whatever else opening the table left resident.
    pub _reservations: Box<dyn Send + Sync>,
}

#[deny(clippy::missing_trait_methods)]
impl TableProvider for PartitionedTable {
    fn columns(&self) -> &[Column] {
        &self.schema.columns
    }

    fn files(&self) -> &[DataFile] {
        self.table.files()
    }

    fn sample(&self, request: &ScanRequest, visit: &mut dyn FnMut(&RowBatch<'_>)) -> Result<Option<u64>> {
        self.schema.sample(&*self.table, request, visit)
    }

    fn get_memory_requirement(&self, request: &ScanRequest) -> MemoryRequirement {
        self.schema.get_memory_requirement(&*self.table, request)
    }

    fn scan(&self, request: &ScanRequest) -> Result<Box<dyn TableScan>> {
        self.schema.scan(&*self.table, request)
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
        self.table.list_warnings()
    }
}

/// Returns whether a column of `data_type` can contain a directory's value.
fn accepts_text(data_type: &DataType) -> bool {
    matches!(data_type, DataType::DelimitedText | DataType::Text | DataType::Mixed)
}

/// Adds the partition columns to the batches of one reader.
#[derive(Clone)]
struct ColumnAppender {
    file_values: Arc<[Vec<PartitionCell>]>,
    /// For each partition column, its index in the table.
    column_indexes: Arc<[usize]>,
    /// The field indexes of the current batch, then `None` for each column that the underlying table lacks.
    field_indexes: Vec<Option<u32>>,
    /// The file that `values` was filled for.
    file_index: Option<usize>,
    /// For each table column, its value in that file.
    values: Vec<PartitionCell>,
    /// Whether `values` includes the partition values of the underlying table.
    has_inherited_values: bool,
    /// For each partition column, the span of its vector's value in its cell, and its id as a dictionary.
    dictionaries: Vec<(ByteSpan, DictionaryId)>,
}

impl ColumnAppender {
    /// Prepares for batches of the file at `file_index`, which have `field_indexes`.
    fn begin_file(&mut self, file_index: usize, field_indexes: &[Option<u32>]) {
        if self.file_index.replace(file_index) != Some(file_index) {
            self.has_inherited_values = false;
            let cells = self.column_indexes.iter().zip(&self.file_values[file_index]);
            for ((index, cell), dictionary) in cells.zip(&mut self.dictionaries) {
                self.values[*index].clone_from(cell);
                let cell = cell.as_deref().unwrap_or_default();
                let start = match BinaryRow::read_first(cell) {
                    Value::Text(text) => cell.len() - text.len(),
                    _ => 0,
                };
                *dictionary = (ByteSpan::new(start..cell.len()), DictionaryId::generate());
            }
        }
        self.field_indexes[..field_indexes.len()].copy_from_slice(field_indexes);
    }

    fn begin_batch(&mut self, batch: &RowBatch<'_>) {
        self.begin_file(batch.file_index, batch.field_indexes);
        if !std::mem::replace(&mut self.has_inherited_values, true) {
            self.values[..batch.partition_values.len()].clone_from_slice(batch.partition_values);
        }
    }

    fn extend_batch<'a>(&'a mut self, batch: RowBatch<'a>) -> RowBatch<'a> {
        self.begin_batch(&batch);
        self.extend_rows(batch)
    }

    fn extend_rows<'a>(&'a self, batch: RowBatch<'a>) -> RowBatch<'a> {
        RowBatch { field_indexes: &self.field_indexes, partition_values: &self.values, ..batch }
    }

    /// Gives each partition column that the file lacks a dictionary of one value.
    fn extend_vectors<'a>(&'a self, vectors: &mut Vec<ColumnVector<'a>>) {
        vectors.resize(self.field_indexes.len(), ColumnVector::NULL);
        for (&index, (span, id)) in self.column_indexes.iter().zip(&self.dictionaries) {
            if let (None, Some(cell)) = (self.field_indexes[index], &self.values[index]) {
                let (is_text, spans) = (span.range().start > 0, std::slice::from_ref(span));
                vectors[index] = ColumnVector {
                    values: if is_text { VectorValues::Text(cell, spans) } else { VectorValues::Cells(cell, spans) },
                    indexes: Some(&[0; MAX_VECTOR_ROWS]),
                    dictionary_id: Some(*id),
                    max_value_bytes: span.range().len(),
                };
            }
        }
    }
}

/// A requested partition column that some file has with a type other than text.
struct TypedColumn {
    name: String,
    /// The index among the table's columns.
    index: usize,
    /// The index among the partition columns.
    partition_index: usize,
}

/// Rejects a file whose directory would supply text to a typed column.
struct TypeCheck {
    typed_columns: Vec<TypedColumn>,
    files: Arc<[DataFile]>,
    file_values: Arc<[Vec<PartitionCell>]>,
}

impl TypeCheck {
    fn check_batch(&self, batch: &RowBatch<'_>) -> Result<()> {
        let uses_directory = |column: &&TypedColumn| {
            batch.field_indexes[column.index].is_none()
                && self.file_values[batch.file_index][column.partition_index].is_some()
        };
        let Some(column) = self.typed_columns.iter().find(uses_directory).filter(|_| batch.row_count() > 0) else {
            return Ok(());
        };
        let name = format_for_message(&column.name);
        let cause = format!("column \"{name}\" is text in this file's partition directory, and typed in other files");
        Err(Error::data(cause)
            .in_file(self.files[batch.file_index].file.name())
            .remedy("join the files with and without that column in separate runs: name each set with a glob"))
    }
}

struct PartitionedScan {
    scan: Box<dyn TableScan>,
    appender: ColumnAppender,
    type_check: Option<Arc<TypeCheck>>,
    allows_vectors: bool,
}

impl TableScan for PartitionedScan {
    fn create_reader(&self) -> Result<Box<dyn BatchReader>> {
        Ok(Box::new(PartitionedReader {
            reader: self.scan.create_reader()?,
            appender: self.appender.clone(),
            type_check: self.type_check.clone(),
            allows_vectors: self.allows_vectors,
        }))
    }
}

struct PartitionedReader {
    reader: Box<dyn BatchReader>,
    appender: ColumnAppender,
    type_check: Option<Arc<TypeCheck>>,
    allows_vectors: bool,
}

impl BatchReader for PartitionedReader {
    fn next_batch(&mut self) -> Result<Option<RowBatch<'_>>> {
        let Some(batch) = self.reader.next_batch()? else { return Ok(None) };
        self.type_check.iter().try_for_each(|type_check| type_check.check_batch(&batch))?;
        Ok(Some(self.appender.extend_batch(batch)))
    }

    fn next_scan_batch(
        &mut self,
        filter: Option<&mut dyn RowFilter>,
        accepts_vectors: bool,
    ) -> Result<Option<ScanBatch<'_>>> {
        // The type check needs a row of each file.
        if self.type_check.is_some() || !self.allows_vectors {
            return Ok(self.next_batch()?.map(ScanBatch::from));
        }
        let mut filter = filter.map(|filter| PartitionedFilter { filter, appender: &mut self.appender });
        let filter = filter.as_mut().map(|filter| filter as _);
        let Some(mut batch) = self.reader.next_scan_batch(filter, accepts_vectors)? else { return Ok(None) };
        self.appender.begin_batch(&batch.rows);
        if batch.vector_row_count > 0 {
            self.appender.extend_vectors(&mut batch.vectors);
        }
        Ok(Some(ScanBatch { rows: self.appender.extend_rows(batch.rows), ..batch }))
    }

    fn peek_row_group(
        &mut self,
        min_row_count: u64,
        check: &mut dyn RowFilter,
    ) -> Result<Option<Box<dyn StoredRowGroup>>> {
        // The type check would take a skipped column for one that the file lacks.
        if self.type_check.is_some() {
            return Ok(None);
        }
        self.reader
            .peek_row_group(min_row_count, &mut PartitionedFilter { filter: check, appender: &mut self.appender })
    }

    fn skip_columns(&mut self, is_skipped: Vec<bool>) {
        self.reader.skip_columns(is_skipped);
    }
}

/// Adds the partition columns to the batches that `filter` tests.
struct PartitionedFilter<'a> {
    filter: &'a mut dyn RowFilter,
    appender: &'a mut ColumnAppender,
}

impl RowFilter for PartitionedFilter<'_> {
    fn columns(&self) -> &[usize] {
        self.filter.columns()
    }

    fn should_apply(&mut self, row_count: usize) -> bool {
        self.filter.should_apply(row_count)
    }

    fn begin_morsel(&mut self, file_index: usize, field_indexes: &[Option<u32>]) {
        self.appender.begin_file(file_index, field_indexes);
        self.filter.begin_morsel(file_index, &self.appender.field_indexes);
    }

    fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) {
        let mut vectors = batch.vectors.to_vec();
        self.appender.extend_vectors(&mut vectors);
        self.filter.select_rows(&ColumnBatch { vectors: &vectors, ..*batch }, selection);
    }
}
