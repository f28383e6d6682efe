//! Decodes the pages of one leaf column in batches of entries, whose values stay in the page where their type allows.
//!
//! An entry is a value or a null, with its repetition and definition levels.

use std::ops::Range;

use parquet::basic::Type as Physical;
use spilljoin_common::Reservation;
use spilljoin_types::{ColumnVector, DictionaryId, NULL_INDEX};

use super::encodings::{ByteStreamSplitDecoder, DeltaByteArrayDecoder, DeltaDecoder};
use super::file_schema::LeafType;
use super::page_loader::{PAGE_PURPOSE, PageLoader, grow};
use super::pages::PageHeader;
use super::value_array::{NARROW_BYTES, ValueArray, ValueLayout};
use crate::error::{FormatError, FormatResult, ensure_valid};
use crate::format::*;
use crate::hybrid::{HybridDecoder, PADDING, get_bit_width};
use crate::primitive_type::read_array;
use crate::thrift::Decoder;

const BAD_INDEX: FormatError = FormatError::Corrupt("a dictionary index is out of range");
/// The mean length of a list up to which a prefix of a page suffices for a sample.
const SAMPLED_LIST_LENGTH: usize = 16;
/// If under one entry in this many is selected, only those dictionary indexes are unpacked.
const SPARSE_SELECTION_RATIO: usize = 8;
const MAX_BUFFER_BYTES: usize = i32::MAX as usize;

enum ValueDecoder {
    Plain(Range<usize>),
    Indices(HybridDecoder),
    Bits(HybridDecoder),
    Delta(DeltaDecoder),
    DeltaByteArray(Box<DeltaByteArrayDecoder>),
    ByteStreamSplit(ByteStreamSplitDecoder),
}

pub struct PageDecoder {
    pub leaf_type: LeafType,
    pub layout: ValueLayout,
    batch_size: usize,
    /// A null cell, the dictionary, the data page, the decode area and padding, in that order.
    pub buffer: Vec<u8>,
    dictionary: ValueArray,
    /// The number of decoded dictionary entries whose memory is reserved.
    reserved_entry_count: usize,
    /// Present once the chunk's dictionary is loaded.
    dictionary_id: Option<DictionaryId>,
    /// The file index and the offset of the data page in `buffer`, if decoding leaves it unchanged. Consecutive morsels
    /// that share a page decompress it once.
    loaded_page: Option<(usize, u64)>,
    /// The range of `buffer` into which other encodings are decoded as plain values.
    decode_area: Range<usize>,
    /// Number of entries of the page that are not yet decoded.
    pub page_remaining: usize,
    levels: [HybridDecoder; 2],
    values: ValueDecoder,
    /// The number of entries in the decoded batch.
    pub entry_count: usize,
    /// The batch's own values, unless it `uses_dictionary`.
    batch_values: ValueArray,
    uses_dictionary: bool,
    /// As in [`ColumnVector::indexes`], if the batch `has_indexes`.
    indexes: Vec<u32>,
    has_indexes: bool,
    /// The levels of the batch. They are empty if the repetition is always 0, or if no entry is null.
    pub repetitions: Vec<u32>,
    pub definitions: Vec<u32>,
}

/// Returns the size of a leaf's buffer excluding its pages, for batches of `batch_size` entries.
pub fn get_buffer_overhead(batch_size: usize) -> usize {
    1 + batch_size * NARROW_BYTES + PADDING
}

/// Returns the additional decode area that `page` may need, in bytes. No value is longer than its page.
pub fn get_extra_decode_bytes(leaf_type: &LeafType, page: &PageHeader) -> usize {
    match page.encoding {
        DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY => 2 * page.uncompressed_bytes,
        BYTE_STREAM_SPLIT => leaf_type.primitive.width.unwrap_or(0).min(page.uncompressed_bytes),
        _ => 0,
    }
}

impl PageDecoder {
    pub fn new(leaf_type: LeafType, batch_size: usize, page_bytes: usize, dictionary_entry_count: usize) -> Self {
        let layout = ValueLayout::for_type(&leaf_type.primitive);
        Self {
            leaf_type,
            layout,
            batch_size,
            buffer: vec![0; page_bytes + get_buffer_overhead(batch_size)],
            dictionary: ValueArray::with_capacity(layout, dictionary_entry_count),
            reserved_entry_count: dictionary_entry_count,
            dictionary_id: None,
            loaded_page: None,
            decode_area: 0..0,
            page_remaining: 0,
            levels: Default::default(),
            values: ValueDecoder::Plain(0..0),
            entry_count: 0,
            batch_values: ValueArray::with_capacity(layout, batch_size),
            uses_dictionary: false,
            indexes: Vec::new(),
            has_indexes: false,
            repetitions: Vec::new(),
            definitions: Vec::new(),
        }
    }

    /// Prepares for the pages of a chunk.
    pub fn reset(&mut self) {
        (self.dictionary_id, self.page_remaining, self.entry_count) = (None, 0, 0);
    }

    /// Frees the memory of batches that were larger than the batch size.
    pub fn shrink_batch(&mut self) {
        for numbers in [&mut self.indexes, &mut self.definitions] {
            numbers.clear();
            numbers.shrink_to(self.batch_size);
        }
        self.batch_values.shrink_to(self.batch_size);
    }

    pub fn load_page(&mut self, page: &PageHeader, loader: &mut PageLoader) -> FormatResult<()> {
        let start = if self.dictionary_id.is_some() { self.dictionary.stored.end } else { 1 };
        let body = start..start + page.uncompressed_bytes;
        self.decode_area =
            body.end..body.end + self.batch_size * NARROW_BYTES + get_extra_decode_bytes(&self.leaf_type, page);
        if self.decode_area.end > MAX_BUFFER_BYTES {
            return Err(FormatError::Unsupported("pages of 2 GiB"));
        }
        grow(&mut self.buffer, self.decode_area.end + PADDING, &mut loader.extra_reservation)?;
        let values_per_row = if self.leaf_type.levels.repetition > 0 { SAMPLED_LIST_LENGTH } else { 1 };
        if let Some(len) = loader.try_load_prefix(page, values_per_row, &mut self.buffer[body.clone()]) {
            self.loaded_page = None;
            return self.begin_page(page, start..start + len);
        }
        let page_id = (loader.file_index, page.offset);
        if self.loaded_page.take() != Some(page_id) {
            loader.load_page(page, &mut self.buffer[body.clone()])?;
        }
        if page.page_type == DICTIONARY_PAGE {
            self.reserve_dictionary(page, &mut loader.extra_reservation)?;
            return self.begin_dictionary(page, body, &mut loader.scratch);
        }
        self.loaded_page = matches!(self.layout, ValueLayout::Fixed(_)).then_some(page_id);
        self.begin_page(page, body)
    }

    /// Adds the memory of the dictionary `page` to `extra_reservation`, if it has more entries than were planned.
    fn reserve_dictionary(&mut self, page: &PageHeader, extra_reservation: &mut Reservation) -> FormatResult<()> {
        let entry_count = self.layout.limit_decoded_count(page.value_count.min(page.uncompressed_bytes));
        if entry_count > self.reserved_entry_count {
            let bytes = (entry_count - self.reserved_entry_count) * self.layout.get_decoded_bytes();
            extra_reservation.grow_to(extra_reservation.bytes() + bytes, PAGE_PURPOSE)?;
            self.dictionary = ValueArray::with_capacity(self.layout, entry_count);
            self.reserved_entry_count = entry_count;
        }
        Ok(())
    }

    fn begin_dictionary(
        &mut self,
        page: &PageHeader,
        mut body: Range<usize>,
        scratch: &mut Vec<u8>,
    ) -> FormatResult<()> {
        let primitive = &self.leaf_type.primitive;
        let is_expected = self.dictionary_id.is_none() && primitive.physical_type != Physical::BOOLEAN;
        ensure_valid(
            is_expected && matches!(page.encoding, PLAIN | PLAIN_DICTIONARY),
            "it has an unexpected dictionary page",
        )?;
        self.dictionary.locate_values(primitive, &self.buffer, &mut body, page.value_count)?;
        if self.layout.is_dictionary_decoded(page.value_count) {
            self.dictionary.decode_values(primitive, &self.buffer, None, scratch)?;
            self.dictionary.write_cell_headers(&mut self.buffer);
        }
        self.dictionary_id = Some(DictionaryId::generate());
        Ok(())
    }

    fn begin_page(&mut self, page: &PageHeader, body: Range<usize>) -> FormatResult<()> {
        let (buffer, LeafType { primitive, levels, .. }) = (&self.buffer[..], self.leaf_type);
        let mut decoder = Decoder::new(&buffer[..body.end], body.start);
        let read_length =
            |decoder: &mut Decoder<'_>| decoder.read_bytes(4).map(|len| u32::from_le_bytes(read_array(len)) as usize);
        let read_section = |decoder: &mut Decoder<'_>, len| {
            decoder.read_bytes(len).map(drop).map(|()| decoder.position - len..decoder.position)
        };
        for (index, max_level) in [levels.repetition, levels.definition].into_iter().enumerate() {
            let len = match page.level_encodings[index] {
                _ if page.page_type == DATA_PAGE_V2 || max_level == 0 => page.level_bytes[index],
                RLE => read_length(&mut decoder)?,
                _ => return Err(FormatError::Unsupported("the obsolete BIT_PACKED encoding")),
            };
            self.levels[index] = HybridDecoder::new(read_section(&mut decoder, len)?, get_bit_width(max_level.into()));
        }
        let (rest, is_bool) = (decoder.position..body.end, primitive.physical_type == Physical::BOOLEAN);
        self.values = match (page.encoding, primitive.width) {
            // A page of only nulls may have no value section.
            _ if rest.is_empty() => ValueDecoder::Plain(rest),
            (PLAIN, _) if is_bool => ValueDecoder::Bits(HybridDecoder::from_bits(rest)),
            (PLAIN, _) => ValueDecoder::Plain(rest),
            (RLE, _) if is_bool => {
                let len = read_length(&mut decoder)?;
                ValueDecoder::Bits(HybridDecoder::new(read_section(&mut decoder, len)?, 1))
            }
            (PLAIN_DICTIONARY | RLE_DICTIONARY, _) => {
                ensure_valid(buffer[rest.start] <= 32, "a page's indices are too wide")?;
                ValueDecoder::Indices(HybridDecoder::new(rest.start + 1..rest.end, buffer[rest.start].into()))
            }
            (DELTA_BINARY_PACKED, _) if primitive.is_integer() => {
                ValueDecoder::Delta(DeltaDecoder::new(buffer, rest, page.value_count)?)
            }
            (DELTA_LENGTH_BYTE_ARRAY | DELTA_BYTE_ARRAY, _) => ValueDecoder::DeltaByteArray(
                DeltaByteArrayDecoder::new(buffer, rest, page.value_count, page.encoding == DELTA_BYTE_ARRAY)?.into(),
            ),
            (BYTE_STREAM_SPLIT, Some(width)) => {
                ValueDecoder::ByteStreamSplit(ByteStreamSplitDecoder::new(rest, width)?)
            }
            (ALP, _) => return Err(FormatError::Unsupported("the ALP encoding")),
            _ => return Err(FormatError::Unsupported("an unknown encoding")),
        };
        self.page_remaining = page.value_count;
        Ok(())
    }

    /// Returns how many of the page's next `max_count` entries can be decoded at once. Only values that need neither
    /// the decode area nor a conversion can exceed the batch size.
    pub fn get_batch_size(&self, max_count: usize) -> FormatResult<usize> {
        let max_count = max_count.min(self.page_remaining);
        let limited_count = max_count.min(self.batch_size);
        Ok(match (&self.values, self.leaf_type.primitive.width) {
            (ValueDecoder::DeltaByteArray(strings), _) => {
                strings.count_fitting(&self.buffer, limited_count, self.decode_area.len())?
            }
            (ValueDecoder::ByteStreamSplit(_), Some(width)) => limited_count.min(self.decode_area.len() / width),
            (ValueDecoder::Plain(_) | ValueDecoder::Indices(_), _) if !self.layout.is_converted() => max_count,
            _ => limited_count,
        })
    }

    /// Replaces the batch with the page's next `count` entries, or with the `selected` ones among them.
    pub fn decode_entries(
        &mut self,
        count: usize,
        selected: Option<&[u32]>,
        scratch: &mut Vec<u8>,
    ) -> FormatResult<()> {
        self.page_remaining -= count;
        self.entry_count = count;
        let value_count = self.decode_levels(count)?;
        let sparse =
            selected.filter(|selected| value_count == count && selected.len() * SPARSE_SELECTION_RATIO < count);
        let selected = selected.filter(|_| sparse.is_none() || !matches!(self.values, ValueDecoder::Indices(_)));
        self.locate_values(value_count, sparse)?;
        if value_count < count {
            self.insert_nulls(value_count);
        }
        if let Some(selected) = selected {
            self.retain_entries(0..count, selected);
        }
        let is_dictionary_decoded = self.layout.is_dictionary_decoded(self.dictionary.count);
        if self.uses_dictionary && is_dictionary_decoded {
            return Ok(());
        }
        if std::mem::take(&mut self.uses_dictionary) {
            self.batch_values.stored = self.dictionary.stored.clone();
        }
        let indexes = self.has_indexes.then_some(&mut self.indexes[..]);
        self.batch_values.decode_values(&self.leaf_type.primitive, &self.buffer, indexes, scratch)
    }

    /// Replaces the batch with the `selected` ones of its entries in `window`, followed by the entries after `window`.
    /// It does not keep their levels.
    pub fn retain_entries(&mut self, window: Range<usize>, selected: &[u32]) {
        let start = window.start as u32;
        if std::mem::replace(&mut self.has_indexes, true) {
            let indexes = &mut self.indexes[..];
            for (position, offset) in selected.iter().enumerate() {
                indexes[position] = indexes[(start + offset) as usize];
            }
            self.indexes.drain(selected.len()..window.end);
        } else {
            self.indexes.clear();
            self.indexes.extend(selected.iter().map(|offset| start + offset));
            self.indexes.extend(window.end as u32..self.entry_count as u32);
        }
        self.entry_count = self.indexes.len();
    }

    /// Returns the entries of the batch. Values in the [`ValueLayout::Stored`] layout appear as binary.
    #[inline]
    pub fn get_vector(&self) -> ColumnVector<'_> {
        let array = if self.uses_dictionary { &self.dictionary } else { &self.batch_values };
        ColumnVector {
            values: array.get_values(&self.buffer),
            indexes: self.has_indexes.then_some(&self.indexes),
            dictionary_id: self.dictionary_id.filter(|_| self.uses_dictionary),
            max_value_bytes: array.max_value_bytes,
        }
    }

    /// Returns the buffer of the batch's values in the [`ValueLayout::Cells`] layout.
    #[inline]
    pub fn get_converted_bytes(&self) -> &[u8] {
        if self.uses_dictionary { &self.dictionary.converted } else { &self.batch_values.converted }
    }

    /// Gives the short strings of the batch's entries in `range` the headers of cells.
    pub fn write_cell_headers(&mut self, range: Range<usize>) {
        match (self.uses_dictionary, self.has_indexes) {
            (true, _) => {}
            (false, true) => {
                let indexes = self.indexes[range].iter().map(|index| *index as usize);
                self.batch_values.write_cell_headers_at(indexes, &mut self.buffer);
            }
            (false, false) => self.batch_values.write_cell_headers_at(range, &mut self.buffer),
        }
    }

    /// Spreads the indexes of the batch's `value_count` values over its entries, by their definition levels.
    fn insert_nulls(&mut self, mut value_count: usize) {
        if !std::mem::replace(&mut self.has_indexes, true) {
            self.indexes.clear();
            self.indexes.extend(0..value_count as u32);
        }
        self.indexes.resize(self.entry_count, NULL_INDEX);
        let (indexes, max_definition) = (&mut self.indexes[..], u32::from(self.leaf_type.levels.definition));
        for (entry, definition) in self.definitions.iter().enumerate().rev() {
            let has_value = *definition == max_definition;
            value_count -= usize::from(has_value);
            indexes[entry] = std::hint::select_unpredictable(has_value, indexes[value_count], NULL_INDEX);
        }
    }

    /// Decodes the levels of `count` entries, and returns how many of them have a value.
    fn decode_levels(&mut self, count: usize) -> FormatResult<usize> {
        let max_repetition = u32::from(self.leaf_type.levels.repetition);
        let max_definition = u32::from(self.leaf_type.levels.definition);
        let check = |levels: &[u32], max_level| ensure_valid(find_max(levels) <= max_level, "a level is too high");
        if max_repetition > 0 {
            self.levels[0].read(&self.buffer, count, &mut self.repetitions)?;
            check(&self.repetitions, max_repetition)?;
        }
        if max_definition == 0 || self.levels[1].skip_repeats(&self.buffer, max_definition, count)? {
            self.definitions.clear();
            return Ok(count);
        }
        self.levels[1].read(&self.buffer, count, &mut self.definitions)?;
        check(&self.definitions, max_definition)?;
        Ok(self.definitions.iter().filter(|level| **level == max_definition).count())
    }

    /// Advances past `count` values, and finds them in the dictionary, the page or the decode area. Of dictionary
    /// indexes, the batch keeps only the `selected` ones.
    fn locate_values(&mut self, count: usize, selected: Option<&[u32]>) -> FormatResult<()> {
        let (primitive, width) = (&self.leaf_type.primitive, self.leaf_type.primitive.width.unwrap_or(0));
        let mut decoded = self.decode_area.start..self.decode_area.start + count * width;
        (self.uses_dictionary, self.has_indexes) = (false, false);
        let plain = match &mut self.values {
            _ if count == 0 => &mut decoded,
            ValueDecoder::Plain(rest) => rest,
            ValueDecoder::Indices(runs) => {
                if let Some(selected) = selected {
                    runs.read_selected(&self.buffer, count, selected, &mut self.indexes)?;
                    self.entry_count = selected.len();
                } else {
                    runs.read(&self.buffer, count, &mut self.indexes)?;
                }
                (self.uses_dictionary, self.has_indexes) = (true, true);
                let is_valid =
                    self.dictionary_id.is_some() && (find_max(&self.indexes) as usize) < self.dictionary.count;
                return if is_valid { Ok(()) } else { Err(BAD_INDEX) };
            }
            ValueDecoder::Bits(runs) => {
                runs.read(&self.buffer, count, &mut self.indexes)?;
                self.buffer[decoded.clone()].iter_mut().zip(&self.indexes).for_each(|(byte, bit)| *byte = *bit as u8);
                &mut decoded
            }
            ValueDecoder::Delta(deltas) => {
                // For 4-byte values, the excess of the last 8-byte store goes into the padding.
                for offset in decoded.clone().step_by(width) {
                    let number = deltas.read_value(&self.buffer)?;
                    self.buffer[offset..offset + 8].copy_from_slice(&number.to_le_bytes());
                }
                &mut decoded
            }
            ValueDecoder::DeltaByteArray(strings) => {
                decoded = strings.decode(&mut self.buffer, self.decode_area.start, count, primitive.width)?;
                &mut decoded
            }
            ValueDecoder::ByteStreamSplit(streams) => {
                let (page, output) = self.buffer.split_at_mut(decoded.start);
                streams.decode(page, width, &mut output[..decoded.len()])?;
                &mut decoded
            }
        };
        self.batch_values.locate_values(primitive, &self.buffer, plain, count)
    }
}

fn find_max(numbers: &[u32]) -> u32 {
    spilljoin_common::dispatch_simd(
        #[inline(always)]
        || numbers.iter().fold(0, |max, number| max.max(*number)),
    )
}
