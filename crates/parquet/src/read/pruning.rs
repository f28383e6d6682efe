//! Finds the rows of a row group that a predicate excludes: by chunk statistics, then by Bloom filters, then by page
//! indexes.

use std::ops::Range;

use spilljoin_common::Reservation;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{ColumnBounds, PruningPredicate, SectionStatistics, Value};

use super::bloom_filter;
use super::footer::ColumnChunk;
use super::page_index::PageIndex;
use super::statistics::FlatChunk;
use super::table_metadata::{FileMetadata, TableMetadata};
use crate::file::ParquetFile;

/// The rows of one row group that a scan skips.
#[derive(Default)]
pub struct PrunedRows {
    /// Ascending, and neither overlapping nor adjacent.
    ranges: Vec<Range<u64>>,
    reservations: Vec<Reservation>,
}

impl PrunedRows {
    /// Returns the rows that `predicate` excludes, of the row group of `source` with `row_count` rows in `chunks`.
    /// `file` is `source`, opened. An index or a filter that cannot be read excludes nothing.
    pub fn find(
        metadata: &TableMetadata,
        (source, file): (&FileMetadata, &ParquetFile),
        (chunks, row_count): (&[ColumnChunk<'_>], u64),
        predicate: &dyn PruningPredicate,
    ) -> Self {
        let schema = &metadata.schemas[source.schema_index];
        let get_chunk = |column: usize| {
            let field = &schema.file_schema.fields[(*schema.field_indexes.get(column)?)?];
            // If this file's type differs from the table's, its values may be ordered differently.
            let is_comparable = field.is_flat() && field.native.data_type == metadata.columns[column].data_type;
            let leaf = field.node.leaves.start;
            is_comparable.then(|| FlatChunk::new(metadata, source, leaf, &chunks[leaf]))
        };
        let mut scratch_buffers = vec![[Vec::new(), Vec::new()]; metadata.columns.len()];
        let bounds = Vec::from_iter(scratch_buffers.iter_mut().enumerate().map(|(column, scratch_buffers)| {
            let chunk = get_chunk(column)?;
            chunk.decode_bounds(chunk.select_bounds()?, scratch_buffers)
        }));
        let is_readable =
            |chunk: &FlatChunk<'_>| chunk.chunk.unsupported_feature.is_none() && chunk.chunk.value_count == row_count;
        // The indexes of a remote file would cost more requests than the chunks, which are prefetched whole.
        let index_columns = predicate.index_columns().iter().filter(|_| !file.is_remote());
        let indexed_chunks =
            Vec::from_iter(index_columns.filter_map(|&column| Some((column, get_chunk(column).filter(is_readable)?))));

        let mut pruned = Self::default();
        let with_filters = BloomFilterStatistics { bounds: &bounds, indexed_chunks: &indexed_chunks, file };
        if !predicate.may_match(&bounds) || !predicate.may_match(&with_filters) {
            pruned.ranges.push(0..row_count);
            return pruned;
        }
        for (column, chunk) in &indexed_chunks {
            let may_match_page = |page_bounds: Option<ColumnBounds<'_>>| {
                predicate.may_match(&PageStatistics { row_group: &bounds, column: *column, page_bounds })
            };
            // If a page without values would not be pruned, no page is.
            if pruned.get_pruned_end(0) != Some(row_count) && !may_match_page(None) {
                pruned.prune_pages(chunk, may_match_page, file, &metadata.env);
            }
        }
        pruned
    }

    /// Adds the rows of each page of `chunk` that is all null, or whose bounds `may_match_page` rejects.
    fn prune_pages(
        &mut self,
        chunk: &FlatChunk<'_>,
        may_match_page: impl Fn(Option<ColumnBounds<'_>>) -> bool,
        file: &ParquetFile,
        env: &RuntimeEnv,
    ) {
        let Some(mut index) = PageIndex::read(chunk, file, env) else { return };
        let Some(reservation) = env.memory_pool.try_reserve(index.page_count() * size_of::<Range<u64>>()) else {
            return;
        };
        let (previous_count, mut scratch_buffers) = (self.ranges.len(), Default::default());
        self.ranges.reserve_exact(index.page_count());
        self.reservations.push(reservation);
        for page in 0..index.page_count() {
            let bounds =
                index.get_stored_bounds(page).and_then(|stored| chunk.decode_bounds(stored, &mut scratch_buffers));
            if index.is_all_null(page) || bounds.is_some_and(|bounds| !may_match_page(Some(bounds))) {
                self.ranges.push(index.get_rows(page));
            }
        }
        if self.ranges.len() > previous_count && !index.matches_page_headers(file) {
            self.ranges.truncate(previous_count);
        }
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges.dedup_by(|next, merged| {
            let is_joined = next.start <= merged.end;
            if is_joined {
                merged.end = merged.end.max(next.end);
            }
            is_joined
        });
    }

    pub fn is_empty(&self) -> bool {
        self.ranges.is_empty()
    }

    /// Returns the end of the pruned range that contains `row`, if there is one.
    pub fn get_pruned_end(&self, row: u64) -> Option<u64> {
        self.find_next_range(row).filter(|range| range.start <= row).map(|range| range.end)
    }

    /// Returns the first pruned range that ends after `row`.
    pub fn find_next_range(&self, row: u64) -> Option<&Range<u64>> {
        self.ranges.get(self.ranges.partition_point(|range| range.end <= row))
    }
}

/// The statistics of a row group, with the Bloom filters of `indexed_chunks`.
struct BloomFilterStatistics<'a> {
    bounds: &'a dyn SectionStatistics,
    indexed_chunks: &'a [(usize, FlatChunk<'a>)],
    file: &'a ParquetFile,
}

impl SectionStatistics for BloomFilterStatistics<'_> {
    fn get_bounds(&self, column: usize) -> Option<&ColumnBounds<'_>> {
        self.bounds.get_bounds(column)
    }

    fn may_contain_any(&self, column: usize, values: &[Value<'_>]) -> bool {
        let chunk = self.indexed_chunks.iter().find(|(index, _)| *index == column);
        !chunk.is_some_and(|(_, chunk)| bloom_filter::excludes_values(chunk, values, self.file))
    }
}

/// The statistics of the rows of one page of `column`. The other columns have the bounds of the row group.
struct PageStatistics<'a> {
    row_group: &'a dyn SectionStatistics,
    column: usize,
    /// `None` if the page is all null.
    page_bounds: Option<ColumnBounds<'a>>,
}

impl SectionStatistics for PageStatistics<'_> {
    fn get_bounds(&self, column: usize) -> Option<&ColumnBounds<'_>> {
        if column == self.column { self.page_bounds.as_ref() } else { self.row_group.get_bounds(column) }
    }

    fn is_all_null(&self, column: usize) -> bool {
        column == self.column && self.page_bounds.is_none()
    }
}
