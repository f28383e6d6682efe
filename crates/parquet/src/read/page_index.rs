//! Reads the page index (`ColumnIndex` and `OffsetIndex`) of a flat column chunk, and validates it.

use std::cmp::Ordering;
use std::ops::Range;

use parquet::basic::BoundaryOrder;
use parquet::data_type::AsBytes;
use parquet::file::page_index::column_index::ColumnIndexMetaData;
use parquet::file::page_index::index_reader::{decode_column_index, decode_offset_index};
use parquet::file::page_index::offset_index::PageLocation;
use spilljoin_common::Reservation;
use spilljoin_storage::RuntimeEnv;

use super::page_loader::grow;
use super::pages::PageCursor;
use super::statistics::FlatChunk;
use crate::error::catch_panic;
use crate::file::ParquetFile;
use crate::format::DICTIONARY_PAGE;

/// Upper bound on the memory of decoding an index, for each stored byte. The parquet crate limits a list's length to
/// the remaining bytes, and the largest element has 24 bytes.
const DECODED_BYTES_PER_BYTE: u64 = 32;
/// The indexes of all threads may take the memory limit divided by this.
const INDEX_MEMORY_DIVISOR: usize = 16;

/// A page index that is consistent with itself, with its chunk's statistics and with the row count.
pub struct PageIndex<'a> {
    column: &'a FlatChunk<'a>,
    statistics: ColumnIndexMetaData,
    locations: Vec<PageLocation>,
    reservation: Reservation,
}

impl<'a> PageIndex<'a> {
    /// Returns the index of `column`, unless it is absent, unreliable, of one page or too large for the memory pool.
    pub fn read(column: &'a FlatChunk<'a>, file: &ParquetFile, env: &RuntimeEnv) -> Option<Self> {
        let indexes = column.is_ordered.then_some(&column.chunk.indexes)?;
        let ranges = [indexes.offset_index.get_range(file)?, indexes.column_index.get_range(file)?];
        let stored_bytes: u64 = ranges.iter().map(|range| range.end - range.start).sum();
        let memory_bytes = usize::try_from(stored_bytes.checked_mul(DECODED_BYTES_PER_BYTE)?).ok()?;
        if memory_bytes > env.memory_pool.limit_bytes() / INDEX_MEMORY_DIVISOR / env.thread_count {
            return None;
        }
        let reservation = env.memory_pool.try_reserve(memory_bytes)?;
        let read_range = |range: &Range<u64>| {
            let mut bytes = vec![0; (range.end - range.start) as usize];
            file.read_exact_at(&mut bytes, range.start).ok().map(|()| bytes)
        };
        let offsets = read_range(&ranges[0]).and_then(|bytes| catch_panic(|| decode_offset_index(&bytes)).ok())?;
        let locations = Some(offsets.page_locations).filter(|locations| locations.len() > 1)?;
        let bytes = read_range(&ranges[1])?;
        let statistics = catch_panic(|| decode_column_index(&bytes, column.primitive.physical_type)).ok()?;
        let index = Self { column, statistics, locations, reservation };
        (index.has_valid_rows() && index.has_valid_null_counts() && index.has_valid_bounds()).then_some(index)
    }

    pub fn page_count(&self) -> usize {
        self.locations.len()
    }

    /// Returns the rows of `page` in the row group.
    pub fn get_rows(&self, page: usize) -> Range<u64> {
        let end = self.locations.get(page + 1).map(|next| next.first_row_index as u64);
        self.locations[page].first_row_index as u64..end.unwrap_or(self.column.chunk.value_count)
    }

    pub fn is_all_null(&self, page: usize) -> bool {
        self.statistics.is_null_page(page)
    }

    /// Returns the stored minimum and maximum of `page`, unless it is all null.
    pub fn get_stored_bounds(&self, page: usize) -> Option<[&[u8]; 2]> {
        macro_rules! get_bytes {
            ($index:ident) => {
                Some([$index.min_value(page)?.as_bytes(), $index.max_value(page)?.as_bytes()])
            };
        }
        match &self.statistics {
            ColumnIndexMetaData::BOOLEAN(index) => get_bytes!(index),
            ColumnIndexMetaData::INT32(index) => get_bytes!(index),
            ColumnIndexMetaData::INT64(index) => get_bytes!(index),
            ColumnIndexMetaData::FLOAT(index) => get_bytes!(index),
            ColumnIndexMetaData::DOUBLE(index) => get_bytes!(index),
            ColumnIndexMetaData::BYTE_ARRAY(index) | ColumnIndexMetaData::FIXED_LEN_BYTE_ARRAY(index) => {
                get_bytes!(index)
            }
            _ => None,
        }
    }

    /// Returns whether the chunk's page headers give the same row counts as the index. It reads every header.
    pub fn matches_page_headers(&mut self, file: &ParquetFile) -> bool {
        let Ok(mut pages) = PageCursor::new(self.column.chunk) else { return false };
        let (mut buffer, mut page) = (Vec::new(), 0);
        while let Ok(Some(header)) =
            pages.read_next(file, &mut buffer, |buffer, len| grow(buffer, len, &mut self.reservation))
        {
            if header.page_type == DICTIONARY_PAGE {
                continue;
            }
            if page == self.page_count() || header.value_count as u64 != self.count_rows(page) {
                return false;
            }
            page += 1;
        }
        page == self.page_count()
    }

    fn count_rows(&self, page: usize) -> u64 {
        let rows = self.get_rows(page);
        rows.end - rows.start
    }

    fn has_valid_rows(&self) -> bool {
        self.statistics.num_pages() == self.page_count() as u64
            && self.get_rows(0).start == 0
            && (0..self.page_count()).all(|page| !self.get_rows(page).is_empty())
    }

    /// A page is accepted as all null only if its null count agrees: some writers also flag pages without statistics.
    fn has_valid_null_counts(&self) -> bool {
        let mut total_count = 0;
        for page in 0..self.page_count() {
            let Some(null_count) = self.statistics.null_count(page) else {
                return !(0..self.page_count()).any(|page| self.is_all_null(page));
            };
            let (null_count, row_count) = (null_count as u64, self.count_rows(page));
            if null_count > row_count || self.is_all_null(page) != (null_count == row_count) {
                return false;
            }
            total_count += null_count;
        }
        self.column.chunk.null_count.is_none_or(|null_count| null_count == total_count)
    }

    fn has_valid_bounds(&self) -> bool {
        let column = self.column;
        let forbidden_step = match self.statistics.get_boundary_order() {
            Some(BoundaryOrder::ASCENDING) => Some(Ordering::Less),
            Some(BoundaryOrder::DESCENDING) => Some(Ordering::Greater),
            _ => None,
        };
        let (mut previous, mut union) = (None::<[&[u8]; 2]>, None::<[&[u8]; 2]>);
        for bounds in (0..self.page_count()).filter_map(|page| self.get_stored_bounds(page)) {
            if column.decode_bounds(bounds, &mut Default::default()).is_none() {
                return false;
            }
            let (previous, union) = (previous.replace(bounds).unwrap_or(bounds), union.get_or_insert(bounds));
            for (side, outward) in [Ordering::Less, Ordering::Greater].into_iter().enumerate() {
                if column.compare_stored(bounds[side], previous[side]) == forbidden_step {
                    return false;
                }
                if column.compare_stored(bounds[side], union[side]) == Some(outward) {
                    union[side] = bounds[side];
                }
            }
        }
        match (union, column.select_bounds()) {
            (_, None) => true,
            (None, Some(_)) => false,
            (Some(union), Some(chunk_bounds)) => self.agrees_with_chunk(union, chunk_bounds),
        }
    }

    /// Returns whether `union`, the bounds of all pages, can describe the same values as `chunk_bounds`.
    fn agrees_with_chunk(&self, union: [&[u8]; 2], chunk_bounds: [&[u8]; 2]) -> bool {
        let column = self.column;
        if !column.is_string() {
            return (0..2).all(|side| column.compare_stored(union[side], chunk_bounds[side]) == Some(Ordering::Equal));
        }
        // Either pair may be widened by truncation.
        let [exact_min, exact_max] = column.list_exact_bounds();
        column.get_reliable_bounds().is_some()
            && union[0] <= exact_min.unwrap_or(chunk_bounds[1])
            && union[1] >= exact_max.unwrap_or(chunk_bounds[0])
    }
}
