//! The page index of a column chunk: the bounds of each page (`ColumnIndex`) and its position (`OffsetIndex`).

use super::finished_pages::DataPage;
use crate::field_ids::{column_index, offset_index, page_location};
use crate::primitive_type::PrimitiveType;
use crate::thrift::{self, StructEncoder, push_binary, push_bool, push_int};

/// The `BoundaryOrder` that declares no order, so that readers test every page.
const UNORDERED: usize = 0;

struct PageEntry {
    stored_bytes: u32,
    is_all_null: bool,
    first_row: u64,
    null_count: u64,
}

#[derive(Default)]
pub struct PageIndex {
    entries: Vec<PageEntry>,
    /// The elements of the Thrift lists of minimums and maximums.
    bounds: [Vec<u8>; 2],
    /// Whether a page has values but no bounds, which a `ColumnIndex` cannot express.
    lacks_bounds: bool,
}

impl PageIndex {
    pub fn get_memory_bytes(&self) -> usize {
        self.entries.capacity() * size_of::<PageEntry>() + self.bounds[0].capacity() + self.bounds[1].capacity()
    }

    /// Adds `page`, which starts at the index `first_row` of its row group.
    pub fn push_page(&mut self, page: &DataPage, first_row: usize, primitive: &PrimitiveType) {
        let is_all_null = page.null_count == page.entry_count;
        self.entries.push(PageEntry {
            stored_bytes: page.page.bytes.len() as u32,
            is_all_null,
            first_row: first_row as u64,
            null_count: page.null_count as u64,
        });
        let bounds = if is_all_null { Some(Default::default()) } else { page.statistics.encode_bounds(primitive) };
        match bounds.filter(|_| !self.lacks_bounds) {
            Some(bounds) => bounds.iter().zip(&mut self.bounds).for_each(|(bound, list)| push_binary(bound, list)),
            None => (self.bounds, self.lacks_bounds) = (Default::default(), true),
        }
    }

    /// Appends the `ColumnIndex` struct, unless a page lacks bounds.
    pub fn write_column_index(&self, out: &mut Vec<u8>) {
        if self.lacks_bounds {
            return;
        }
        let page_count = self.entries.len();
        StructEncoder::write_struct(out, |index| {
            let list = index.begin_list(column_index::NULL_PAGES, thrift::BOOL, page_count);
            self.entries.iter().for_each(|entry| push_bool(entry.is_all_null, list));
            index.begin_list(column_index::MIN_VALUES, thrift::BINARY, page_count).extend_from_slice(&self.bounds[0]);
            index.begin_list(column_index::MAX_VALUES, thrift::BINARY, page_count).extend_from_slice(&self.bounds[1]);
            index.write_i32(column_index::BOUNDARY_ORDER, UNORDERED);
            let list = index.begin_list(column_index::NULL_COUNTS, thrift::I64, page_count);
            self.entries.iter().for_each(|entry| push_int(entry.null_count, list));
        });
    }

    /// Appends the `OffsetIndex` struct for data pages that start at the file `offset`.
    pub fn write_offset_index(&self, mut offset: u64, out: &mut Vec<u8>) {
        StructEncoder::write_struct(out, |index| {
            let list = index.begin_list(offset_index::PAGE_LOCATIONS, thrift::STRUCT, self.entries.len());
            for entry in &self.entries {
                StructEncoder::write_struct(list, |location| {
                    location.write_i64(page_location::OFFSET, offset);
                    location.write_i32(page_location::COMPRESSED_PAGE_SIZE, entry.stored_bytes as usize);
                    location.write_i64(page_location::FIRST_ROW_INDEX, entry.first_row);
                });
                offset += u64::from(entry.stored_bytes);
            }
        });
    }
}
