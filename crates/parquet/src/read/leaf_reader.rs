//! Positions a [`PageDecoder`] in its column chunk, and returns its entries as a vector or as cells.

use spilljoin_types::{BinaryRow, ColumnVector, MAX_VECTOR_ROWS, Value};

use super::cells::{self, NARROW_CELL_BYTES, Span};
use super::file_schema::LeafType;
use super::footer::ColumnChunk;
use super::page_decoder::PageDecoder;
use super::page_loader::PageLoader;
use super::pages::PageCursor;
use super::row_selection::RowSelection;
use super::spilled_column::{SpilledColumn, SpilledColumnWriter};
use super::value_array::ValueLayout;
use crate::error::{FormatError, FormatResult, ensure_valid};
use crate::format::DICTIONARY_PAGE;

/// Memory for each entry of a batch, apart from its cell: its index, its levels and two spans.
pub const VECTOR_ENTRY_BYTES: usize = 3 * size_of::<u32>() + 2 * size_of::<Span>();
pub const ENTRY_BYTES: usize = VECTOR_ENTRY_BYTES + NARROW_CELL_BYTES;
pub const MAX_BATCH_SIZE: usize = MAX_VECTOR_ROWS;
pub const TOO_FEW_VALUES: FormatError = FormatError::Corrupt("it has fewer values than its row group has rows");

/// After rows are skipped, this many entries are converted to cells, and twice as many each time until the next skip.
const MIN_CELL_BATCH_SIZE: usize = 4;
/// The number of repetition levels whose row starts are counted together.
const SKIPPED_BLOCK_LEN: usize = 32;

pub struct LeafReader {
    decoder: PageDecoder,
    batch_size: usize,
    pages: PageCursor,
    /// If present, it is read instead of `pages`, and only as cells.
    spilled: Option<SpilledColumn>,
    /// Number of entries of the decoded batch that rows have consumed.
    pub consumed_count: usize,
    /// The index in the chunk of the first entry that is neither decoded nor skipped.
    next_entry: u64,
    /// The spans of the cells of the batch's entries from `first_cell_entry` on.
    spans: Vec<Span>,
    first_cell_entry: usize,
    cell_batch_size: usize,
    /// The cells, if they are not in the decoder's buffers.
    cells: Vec<u8>,
}

impl LeafReader {
    pub fn new(leaf_type: LeafType, batch_size: usize, page_bytes: usize, dictionary_entry_count: usize) -> Self {
        Self {
            decoder: PageDecoder::new(leaf_type, batch_size, page_bytes, dictionary_entry_count),
            batch_size,
            pages: PageCursor::default(),
            spilled: None,
            consumed_count: 0,
            next_entry: 0,
            spans: Vec::new(),
            first_cell_entry: 0,
            cell_batch_size: batch_size,
            cells: Vec::new(),
        }
    }

    pub fn leaf_type(&self) -> &LeafType {
        &self.decoder.leaf_type
    }

    /// Returns whether [`Self::get_vector`] can represent the values.
    pub fn has_vectors(&self) -> bool {
        self.spilled.is_none() && self.decoder.layout != ValueLayout::Stored
    }

    /// Positions the reader at the start of `chunk`, in a row group of `row_count` rows.
    pub fn start_chunk(&mut self, chunk: &ColumnChunk<'_>, row_count: u64) -> FormatResult<()> {
        (self.pages, self.next_entry) = (PageCursor::new(chunk)?, 0);
        self.decoder.reset();
        self.decoder.shrink_batch();
        self.begin_batch();
        ensure_valid(
            self.leaf_type().levels.repetition > 0 || chunk.value_count == row_count,
            "it does not have one value for each row",
        )
    }

    /// Positions the reader at the start of a spilled chunk.
    pub fn start_spilled(&mut self, spilled: SpilledColumn) {
        self.spilled = Some(spilled);
        self.decoder.reset();
        self.begin_batch();
    }

    /// Writes the entries of the next `row_count` rows, and the entry after them if there is one.
    pub fn spill_rows(
        &mut self,
        row_count: u64,
        writer: &mut SpilledColumnWriter,
        loader: &mut PageLoader,
    ) -> FormatResult<()> {
        let mut started_rows = 0;
        while started_rows <= row_count && self.fill_cells(loader)? > 0 {
            let (bytes, spans) = self.get_cells();
            let (repetition, definition) = self.peek_levels();
            writer.push_entry(bytes, spans[0], (repetition, definition))?;
            started_rows += u64::from(repetition == 0);
            self.consumed_count += 1;
        }
        Ok(())
    }

    /// Skips to the entry at `index` in the chunk, without reading pages that are skipped entirely. Every decoded entry
    /// must have been consumed.
    pub fn seek_entry(&mut self, index: u64, loader: &mut PageLoader) -> FormatResult<()> {
        while let skip_count @ 1.. = index - self.next_entry {
            if self.decoder.page_remaining > 0 {
                let count = self.decoder.get_batch_size(self.batch_size.min(skip_count as usize))?;
                self.decode_entries(count, Some(&[]), &mut loader.scratch)?;
                continue;
            }
            match loader.next_page(&mut self.pages)?.ok_or(TOO_FEW_VALUES)? {
                page if page.page_type != DICTIONARY_PAGE && page.value_count as u64 <= skip_count => {
                    self.next_entry += page.value_count as u64
                }
                page => self.decoder.load_page(&page, loader)?,
            }
        }
        Ok(())
    }

    /// Consumes the entries of a flat column that precede the one at `index` in the chunk. No entry after the consumed
    /// ones may have been dropped.
    pub fn skip_to_entry(&mut self, index: u64, loader: &mut PageLoader) -> FormatResult<()> {
        let kept_count = self.next_entry.saturating_sub(index) as usize;
        self.consumed_count = self.decoder.entry_count - kept_count;
        self.seek_entry(index.max(self.next_entry), loader)
    }

    /// Consumes the entries of `row_count` rows, which another row must follow.
    pub fn skip_rows(&mut self, mut row_count: u64, loader: &mut PageLoader) -> FormatResult<()> {
        self.cell_batch_size = MIN_CELL_BATCH_SIZE;
        while let count @ 1.. = self.fill_batch(self.batch_size, loader)? {
            let repetitions = self.decoder.repetitions.get(self.consumed_count..).unwrap_or_default();
            if repetitions.is_empty() {
                let skipped_count = row_count.min(count as u64);
                (self.consumed_count, row_count) =
                    (self.consumed_count + skipped_count as usize, row_count - skipped_count);
                if skipped_count < count as u64 {
                    return Ok(());
                }
            }
            for block in repetitions.chunks(SKIPPED_BLOCK_LEN) {
                let mut row_starts = (0..block.len()).filter(|entry| block[*entry] == 0);
                let start_count = block.iter().map(|level| u32::from(*level == 0)).sum::<u32>().into();
                if row_count < start_count {
                    self.consumed_count += row_starts.nth(row_count as usize).unwrap_or(0);
                    return Ok(());
                }
                (self.consumed_count, row_count) = (self.consumed_count + block.len(), row_count - start_count);
            }
        }
        Err(TOO_FEW_VALUES)
    }

    #[inline]
    fn count_unconsumed(&self) -> usize {
        self.decoder.entry_count - self.consumed_count
    }

    /// Decodes up to `max_count` entries if none is left, and returns the number of unconsumed entries; 0 only at the
    /// end of the chunk.
    #[inline]
    pub fn fill_batch(&mut self, max_count: usize, loader: &mut PageLoader) -> FormatResult<usize> {
        if self.count_unconsumed() == 0 {
            self.decode_batch(max_count, loader)?;
        }
        Ok(self.count_unconsumed())
    }

    /// Like [`Self::fill_batch`] for a flat column, but decodes only the unconsumed rows of `selection`, within a range
    /// of `max_count` rows.
    #[inline]
    pub fn fill_selected(
        &mut self,
        selection: &RowSelection,
        max_count: usize,
        loader: &mut PageLoader,
    ) -> FormatResult<usize> {
        if self.count_unconsumed() == 0 {
            self.decode_selected(selection, max_count, loader)?;
        }
        Ok(self.count_unconsumed())
    }

    /// Like [`Self::fill_batch`], but returns the number of unconsumed cells.
    #[inline]
    pub fn fill_cells(&mut self, loader: &mut PageLoader) -> FormatResult<usize> {
        if self.consumed_count >= self.first_cell_entry + self.spans.len() {
            self.convert_to_cells(loader)?;
        }
        Ok(self.first_cell_entry + self.spans.len() - self.consumed_count)
    }

    /// Drops those of the next `count` decoded entries of a flat column whose offsets are not in `selected`.
    pub fn retain_entries(&mut self, count: usize, selected: &[u32]) {
        if selected.len() < count {
            self.decoder.retain_entries(self.consumed_count..self.consumed_count + count, selected);
            self.begin_batch();
        }
    }

    /// Returns the decoded entries from the one at `first_entry` in the batch.
    #[inline]
    pub fn get_vector(&self, first_entry: usize) -> ColumnVector<'_> {
        self.decoder.get_vector().skip_rows(first_entry)
    }

    /// Returns the padded buffer that spans point into, and the spans of the unconsumed cells.
    #[inline]
    pub fn get_cells(&self) -> (&[u8], &[Span]) {
        let bytes = match self.decoder.layout {
            _ if self.spilled.is_some() => &self.decoder.buffer,
            ValueLayout::Fixed(_) | ValueLayout::ShortDecimal(_) => &self.cells,
            ValueLayout::Cells => self.decoder.get_converted_bytes(),
            ValueLayout::Text | ValueLayout::Binary | ValueLayout::Stored => &self.decoder.buffer,
        };
        (bytes, &self.spans[self.consumed_count - self.first_cell_entry..])
    }

    /// Returns the repetition and definition levels of the next decoded entry.
    #[inline]
    pub fn peek_levels(&self) -> (u8, u8) {
        let level = |levels: &[u32], default| levels.get(self.consumed_count).map_or(default, |level| *level as u8);
        (level(&self.decoder.repetitions, 0), level(&self.decoder.definitions, self.leaf_type().levels.definition))
    }

    /// Consumes the next cell, and returns its value.
    #[inline]
    pub fn take_value<'a>(&'a mut self, scratch: &'a mut Vec<u8>) -> FormatResult<Value<'a>> {
        let span = self.spans[self.consumed_count - self.first_cell_entry];
        self.consumed_count += 1;
        let bytes = &self.get_cells().0[span.range()];
        if span.is_stored() {
            self.decoder.leaf_type.primitive.decode_value(bytes, scratch)
        } else {
            Ok(BinaryRow::read_first(bytes))
        }
    }

    fn begin_batch(&mut self) {
        (self.consumed_count, self.first_cell_entry) = (0, 0);
        self.spans.clear();
    }

    #[inline(never)]
    fn convert_to_cells(&mut self, loader: &mut PageLoader) -> FormatResult<()> {
        let count = self.fill_batch(self.batch_size, loader)?.min(self.cell_batch_size);
        self.cell_batch_size = self.batch_size.min(2 * self.cell_batch_size);
        if self.spilled.is_none() {
            self.first_cell_entry = self.consumed_count;
            self.decoder.write_cell_headers(self.consumed_count..self.consumed_count + count);
            let vector = self.decoder.get_vector().skip_rows(self.consumed_count);
            self.spans.resize(count, Span::NULL);
            cells::locate_cells(&vector, self.decoder.layout.get_cell_headers(), &mut self.cells, &mut self.spans);
        }
        Ok(())
    }

    #[inline(never)]
    fn decode_batch(&mut self, max_count: usize, loader: &mut PageLoader) -> FormatResult<()> {
        if let Some(mut spilled) = self.spilled.take() {
            self.begin_batch();
            let PageDecoder { buffer, repetitions, definitions, entry_count, .. } = &mut self.decoder;
            let result = spilled.read_entries(buffer, &mut self.spans, [repetitions, definitions]);
            (*entry_count, self.spilled) = (self.spans.len(), Some(spilled));
            return Ok(result?);
        }
        if self.load_data_page(loader)? {
            self.decode_entries(self.decoder.get_batch_size(max_count)?, None, &mut loader.scratch)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn decode_selected(
        &mut self,
        selection: &RowSelection,
        max_count: usize,
        loader: &mut PageLoader,
    ) -> FormatResult<()> {
        let offsets = selection.get_unconsumed();
        let (Some(first), Some(last)) = (offsets.first(), offsets.last()) else { return Ok(()) };
        self.seek_entry(selection.get_next_row(), loader)?;
        if !self.load_data_page(loader)? {
            return Err(TOO_FEW_VALUES);
        }
        let count = self.decoder.get_batch_size(max_count.min((last - first) as usize + 1))?;
        let offsets = &offsets[..offsets.partition_point(|offset| offset - first < count as u32)];
        let PageLoader { selected_indexes, scratch, .. } = loader;
        selected_indexes.clear();
        selected_indexes.extend(offsets.iter().map(|offset| offset - first));
        self.decode_entries(count, (offsets.len() < count).then_some(selected_indexes), scratch)
    }

    /// Loads pages until one has entries to decode. Returns false at the end of the chunk.
    fn load_data_page(&mut self, loader: &mut PageLoader) -> FormatResult<bool> {
        while self.decoder.page_remaining == 0 {
            let Some(page) = loader.next_page(&mut self.pages)? else { return Ok(false) };
            self.decoder.load_page(&page, loader)?;
        }
        Ok(true)
    }

    fn decode_entries(&mut self, count: usize, selected: Option<&[u32]>, scratch: &mut Vec<u8>) -> FormatResult<()> {
        self.begin_batch();
        self.next_entry += count as u64;
        self.decoder.decode_entries(count, selected, scratch)
    }
}
