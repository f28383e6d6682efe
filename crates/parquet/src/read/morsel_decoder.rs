//! Decodes one morsel after another into rows, with buffers that last while the schema stays the same.

use std::ops::Range;
use std::sync::Arc;

use spilljoin_common::{Error, Result};
use spilljoin_storage::SpooledRanges;
use spilljoin_types::{ColumnVector, NullValues, RowBatch, RowFilter, ScanRequest};

use super::assembly::NestedValue;
use super::batch_memory::BatchMemory;
use super::chunk_inspection::inspect_chunk;
use super::column_readers::ColumnReaders;
use super::file_schema::FileSchema;
use super::filter_columns::FilterColumns;
use super::footer::{RowGroup, parse_column_chunks};
use super::page_loader::{PAGE_PURPOSE, PageLoader};
use super::pruning::PrunedRows;
use super::reader_plan::{ReaderPlan, get_max_batch_rows};
use super::row_selection::RowSelection;
use super::row_skipping::skip_rows;
use super::spilled_column::SpilledColumnWriter;
use super::statistics::FlatChunk;
use super::table_metadata::{FileMetadata, TableMetadata};
use super::transpose::{BatchLimits, RowBuffer};
use crate::error::FormatResult;
use crate::stored_chunk::{StoredChunks, StoredColumn};

/// A filtered batch ends after this many rows, selected or not, so that cancellation and progress are prompt.
const MAX_BATCH_SPAN: u64 = 1 << 18;

/// The unit of work of a reader: a range of rows in one row group.
#[derive(Clone, Debug)]
pub struct Morsel {
    pub file_index: usize,
    pub row_group_index: usize,
    pub rows: Range<u64>,
}

/// The unread rows of a morsel, with the metadata that describes them.
pub struct MorselContext<'a> {
    pub metadata: &'a TableMetadata,
    pub request: &'a ScanRequest,
    pub plan: &'a ReaderPlan,
    pub file: &'a FileMetadata,
    pub file_index: usize,
    pub file_schema: &'a FileSchema,
    pub row_group: &'a RowGroup,
    pub rows: Range<u64>,
}

impl<'a> MorselContext<'a> {
    /// Returns a batch with no rows that starts at the first row of the row group.
    pub fn create_batch_template(&self) -> RowBatch<'a> {
        RowBatch {
            null_words: NullValues::new(&self.metadata.null_words),
            file_index: self.file_index,
            first_line: self.row_group.first_row + 1,
            ..RowBatch::EMPTY
        }
    }
}

#[derive(Default)]
pub struct MorselDecoder {
    /// For each table column, whether the next morsel omits it. Empty if it omits none.
    pub is_skipped: Vec<bool>,
    /// See [`ParquetFile::spooled_chunks`](crate::file::ParquetFile::spooled_chunks).
    pub spooled_chunks: Option<Arc<SpooledRanges>>,
    /// The readers, with the index of their schema.
    readers: Option<(usize, ColumnReaders, PageLoader)>,
    filter_columns: FilterColumns,
    metadata_buffer: Vec<u8>,
    /// The pruned rows of the last row group, with its position. Keeping them makes the scan of a row group agree
    /// with its inspection.
    pruned_rows: (Option<(usize, u64)>, PrunedRows),
    /// The row of the row group at which the readers are positioned.
    reader_row: u64,
    /// The number of rows that the last batch has in vectors.
    pub vector_row_count: usize,
}

impl MorselDecoder {
    /// Returns the field index of each table column in the rows of `morsel`, and the number of fields.
    pub fn get_fields<'a>(&'a self, morsel: &MorselContext<'a>) -> (&'a [Option<u32>], usize) {
        match &self.readers {
            Some((_, columns, _)) if !self.is_skipped.is_empty() => (&columns.field_indexes, columns.fields.len()),
            _ => (&morsel.plan.field_indexes, morsel.plan.fields.len()),
        }
    }

    /// Returns the vectors of the last batch, if it has any.
    pub fn list_vectors(&self) -> Vec<ColumnVector<'_>> {
        let readers = self.readers.as_ref().filter(|_| self.vector_row_count > 0);
        readers.map_or_default(|(_, columns, _)| columns.list_vectors(self.vector_row_count))
    }

    /// Frees the buffer that an oversized row has grown.
    pub fn release_nested_value(&mut self) {
        self.readers.iter_mut().for_each(|(_, columns, _)| columns.nested_value = NestedValue::default());
    }

    /// Positions the column readers at `morsel`, to be filtered by `filter` if its columns allow that. Returns false
    /// if all its rows are pruned.
    pub fn begin_morsel(
        &mut self,
        morsel: &MorselContext<'_>,
        filter: Option<&mut (dyn RowFilter + '_)>,
    ) -> Result<bool> {
        let &MorselContext { metadata, request, plan, file: source, file_schema, row_group, .. } = morsel;
        let mut file = if request.single_file.is_some() { source.file.clone() } else { source.file.reopen()? };
        file.spooled_chunks = self.spooled_chunks.clone();
        let chunks = row_group.read_column_chunks(&file, file_schema.leaves.len(), &mut self.metadata_buffer)?;
        let position = Some((morsel.file_index, row_group.first_row));
        if let Some(predicate) = request.pruning_predicate.as_deref().filter(|_| self.pruned_rows.0 != position) {
            let chunks = (&chunks[..], row_group.row_count);
            self.pruned_rows = (position, PrunedRows::find(metadata, (source, &file), chunks, predicate));
        }
        if self.pruned_rows.1.get_pruned_end(morsel.rows.start).is_some_and(|end| end >= morsel.rows.end) {
            return Ok(false);
        }

        let readers = match self.readers.take().filter(|(index, ..)| *index == source.schema_index) {
            Some(readers) => readers,
            None => {
                let columns = ColumnReaders::new(file_schema, plan, request.keeps_native_values);
                let reservation = metadata.env.memory_pool.reserve(0, PAGE_PURPOSE)?;
                (source.schema_index, columns, PageLoader::new(file.clone(), plan.read_buffer_bytes, reservation))
            }
        };
        let (_, columns, loader) = self.readers.insert(readers);
        (loader.file, loader.file_index, loader.sample_row_count) = (file, morsel.file_index, plan.sample_row_count);
        columns.choose_fields(file_schema, plan, &self.is_skipped);
        self.reader_row = 0;
        let is_filtered = filter.is_some_and(|filter| {
            filter.begin_morsel(morsel.file_index, &plan.field_indexes);
            plan.spill_threshold_bytes.is_none()
                && metadata.null_words.is_empty()
                && self.filter_columns.resolve(filter.columns(), columns, file_schema)
        });
        columns.begin_morsel(morsel.rows.start, is_filtered.then_some(&self.filter_columns.leaf_indexes));

        let spill_file =
            plan.spill_threshold_bytes.map(|_| metadata.env.temp_space.create_file().map(Arc::new)).transpose()?;
        for (field_index, leaves) in columns.fields.clone() {
            let field = &file_schema.fields[field_index];
            for (index, chunk) in leaves.zip(&chunks[field.node.leaves.clone()]) {
                let (leaf, sizes) = (&mut columns.leaves[index], &plan.buffer_sizes[index]);
                let mut start_leaf = || -> FormatResult<()> {
                    let Some(spill_file) = spill_file.as_ref().filter(|_| plan.is_spilled(sizes)) else {
                        return leaf.start_chunk(chunk, row_group.row_count);
                    };
                    metadata.env.cancellation.check()?;
                    let reservation = metadata.env.memory_pool.reserve(0, PAGE_PURPOSE)?;
                    let mut page_reader = plan.create_leaf_reader(*leaf.leaf_type(), sizes);
                    page_reader.start_chunk(chunk, row_group.row_count)?;
                    let mut writer = SpilledColumnWriter::new(spill_file.clone(), plan.batch_size);
                    page_reader.spill_rows(morsel.rows.end, &mut writer, loader)?;
                    leaf.start_spilled(writer.finish(reservation)?);
                    Ok(())
                };
                start_leaf().map_err(|error| field.convert_error(error))?;
            }
        }
        Ok(true)
    }

    /// Fills `rows` or, if the caller `accepts_vectors`, possibly the vectors. Returns the number of rows of `morsel`
    /// that were read, rejected or pruned.
    pub fn read_rows(
        &mut self,
        morsel: &MorselContext<'_>,
        (filter, accepts_vectors): (Option<&mut dyn RowFilter>, bool),
        batch_memory: &mut BatchMemory,
        rows: &mut RowBuffer,
    ) -> Result<u64> {
        let &MorselContext { request, plan, file_schema, row_group, rows: Range { start, mut end }, .. } = morsel;
        let Some((_, columns, loader)) = &mut self.readers else {
            return Err(Error::internal("a morsel was read before its columns were opened"));
        };
        // A batch is either one pruned range, or rows before the next one.
        match self.pruned_rows.1.find_next_range(start) {
            Some(pruned) if pruned.start <= start => {
                if pruned.end >= end {
                    loader.file.input.check_unchanged()?;
                }
                return Ok(pruned.end.min(end) - start);
            }
            Some(pruned) => end = end.min(pruned.start),
            None => {}
        }
        if self.reader_row < start {
            skip_rows(self.reader_row..start, (columns, loader), file_schema, plan)?;
        }
        let accepts_vectors = accepts_vectors && morsel.metadata.null_words.is_empty();
        let max_rows = get_max_batch_rows(request.batch_bytes, columns.fields.len()).min((end - start) as usize);
        rows.bytes.reserve_exact(batch_memory.threshold_bytes.saturating_sub(rows.bytes.len()));
        let limits = BatchLimits { max_rows, max_bytes: request.batch_bytes };
        let add_location = |error: Error, row: u64| error.at_row(row_group.first_row + row + 1);
        let next_row = if let Some(filter) = filter.filter(|_| columns.is_filtered()) {
            let end_row = end.min(start + MAX_BATCH_SPAN);
            while rows.has_capacity(limits)
                && let next_row = columns.selection.get_next_row()
                && next_row < end_row
            {
                let selected_count = columns.selection.get_unconsumed().len();
                if selected_count == 0 {
                    self.filter_columns
                        .select_window(filter, end_row - next_row, (columns, loader), file_schema)
                        .map_err(|error| add_location(error, next_row))?;
                    continue;
                }
                if accepts_vectors && rows.row_offsets.is_empty() {
                    self.vector_row_count = columns
                        .take_vector_rows(selected_count, file_schema, loader)
                        .map_err(|error| add_location(error, next_row))?;
                    if self.vector_row_count > 0 {
                        break;
                    }
                }
                let first_index = columns.selection.consumed_count;
                let max_rows = max_rows.min(rows.row_offsets.len() + selected_count);
                columns
                    .fill_batch(file_schema, BatchLimits { max_rows, ..limits }, loader, batch_memory, rows)
                    .map_err(|error| add_location(error, columns.selection.get_next_row()))?;
                let RowSelection { window, offsets, consumed_count } = &columns.selection;
                let get_line_offset = |offset: &u32| (window.start + u64::from(*offset) - start) as u32;
                rows.line_offsets.extend(offsets[first_index..*consumed_count].iter().map(get_line_offset));
            }
            columns.selection.get_next_row()
        } else if accepts_vectors
            && let row_count @ 1.. = columns
                .take_vector_rows((end - start) as usize, file_schema, loader)
                .map_err(|error| add_location(error, start))?
        {
            self.vector_row_count = row_count;
            start + row_count as u64
        } else {
            let filled = columns.fill_batch(file_schema, limits, loader, batch_memory, rows);
            let next_row = start + rows.row_offsets.len() as u64;
            filled.map(|()| next_row).map_err(|error| add_location(error, next_row))?
        };
        if next_row == row_group.row_count {
            columns.check_end(row_group.row_count, file_schema, loader)?;
        }
        self.reader_row = next_row;
        if next_row == morsel.rows.end {
            loader.file.input.check_unchanged()?;
        }
        Ok(next_row - start)
    }

    /// Returns the chunks of `morsel`, a whole row group, if none of its rows is pruned and `check` selects them all.
    /// It returns `None` on any error, which decoding the morsel then reports.
    pub fn inspect_row_group(&mut self, morsel: &MorselContext<'_>, check: &mut dyn RowFilter) -> Option<StoredChunks> {
        let &MorselContext { metadata, plan, file, file_schema, row_group, .. } = morsel;
        let has_check = !check.columns().is_empty();
        if !metadata.null_words.is_empty() || (has_check && plan.spill_threshold_bytes.is_some()) {
            return None;
        }
        self.is_skipped.extend((0..plan.field_indexes.len()).map(|column| !check.columns().contains(&column)));
        let is_unpruned = self.begin_morsel(morsel, Some(check));
        self.is_skipped.clear();
        let is_whole = matches!(is_unpruned, Ok(true)) && self.pruned_rows.1.is_empty();
        let (_, columns, loader) = self.readers.as_mut().filter(|_| is_whole)?;
        let is_filtered = columns.is_filtered();
        let (cancellation, row_count) = (&metadata.env.cancellation, row_group.row_count);
        let mut check_rows =
            || self.filter_columns.check_rows(check, row_count, (columns, loader), file_schema, cancellation);
        if has_check && !(is_filtered && check_rows().ok()?) {
            return None;
        }
        let chunks = parse_column_chunks(&self.metadata_buffer, file_schema.leaves.len()).ok()?;
        let inspect_column = |index: &Option<u32>| {
            // The output's nested columns have the levels of optional ones, and its variants are not shredded.
            let field = Some(&file_schema.fields[plan.fields[(*index)? as usize]])
                .filter(|field| (field.is_flat() || field.node.definition == 1) && !field.node.has_variant())?;
            let inspect_leaf = |leaf: usize| {
                let bounds = FlatChunk::new(metadata, file, leaf, &chunks[leaf]).get_reliable_bounds();
                inspect_chunk(&file_schema.leaves[leaf], (&chunks[leaf], row_count), bounds, loader, cancellation)
            };
            let chunks = field.node.leaves.clone().map(inspect_leaf).collect::<Option<_>>()?;
            Some(Box::new(StoredColumn { column_type: field.native.clone(), chunks }))
        };
        let columns = plan.field_indexes.iter().map(inspect_column).collect();
        Some(StoredChunks { row_count, columns })
    }
}
