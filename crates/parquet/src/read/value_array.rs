//! The values of a dictionary or of one batch, in the form that a vector borrows.

use std::ops::Range;

use spilljoin_common::prefetch;
use spilljoin_types::{ByteSpan, FixedType, NULL_INDEX, VectorValues, push_cell, push_null_cells};

use super::cells::{BINARY_HEADERS, NARROW_CELL_BYTES, TEXT_HEADERS};
use crate::calendar::Calendar;
use crate::error::{FormatError, FormatResult, ensure_valid};
use crate::hybrid::PADDING;
use crate::primitive_type::{PrimitiveType, ValueType, read_array};
use crate::thrift::TRUNCATED;

/// The maximum stored width of a value that is converted a batch at a time.
pub const NARROW_BYTES: usize = 16;
/// To save memory, a larger dictionary is converted on lookup and not when it is loaded.
const MAX_CONVERTED_ENTRIES: usize = 4096;
const PREFETCH_BYTES: usize = 1024;

/// How the stored values of a type become the values of a vector.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ValueLayout {
    /// Little-endian numbers, which are used in place.
    Fixed(FixedType),
    /// Length-prefixed strings, which are used in place.
    Text,
    Binary,
    /// Big-endian decimals of at most 8 bytes and of this scale, which are converted to 64-bit numbers.
    ShortDecimal(u8),
    /// Other narrow values, which are converted to cells.
    Cells,
    /// Values that are decoded one at a time, when a row consumes them.
    Stored,
}

impl ValueLayout {
    pub fn for_type(primitive: &PrimitiveType) -> Self {
        let is_proleptic = primitive.calendar == Calendar::Proleptic;
        match (primitive.value_type, primitive.width) {
            (ValueType::Int, _) => Self::Fixed(FixedType::Int),
            (ValueType::Date, _) if is_proleptic => Self::Fixed(FixedType::Date),
            (ValueType::Timestamp { unit, zoned }, _) if is_proleptic => {
                Self::Fixed(FixedType::Timestamp { unit_nanos: unit, zoned })
            }
            (ValueType::Float, Some(4)) => Self::Fixed(FixedType::Float32),
            (ValueType::Float, Some(8)) => Self::Fixed(FixedType::Float),
            (ValueType::Decimal { scale }, _) if primitive.is_integer() => Self::Fixed(FixedType::Decimal { scale }),
            (ValueType::Decimal { scale }, Some(..=8)) => Self::ShortDecimal(scale),
            (ValueType::Text, None) => Self::Text,
            (ValueType::Binary, None) => Self::Binary,
            (ValueType::Interval | ValueType::WideDecimal { .. }, _) => Self::Stored,
            (_, Some(..=NARROW_BYTES)) => Self::Cells,
            _ => Self::Stored,
        }
    }

    pub fn is_converted(self) -> bool {
        matches!(self, Self::ShortDecimal(_) | Self::Cells)
    }

    fn has_spans(self) -> bool {
        !matches!(self, Self::Fixed(_) | Self::ShortDecimal(_))
    }

    /// Returns whether a dictionary of `entry_count` entries is decoded when it is loaded.
    pub fn is_dictionary_decoded(self, entry_count: usize) -> bool {
        !self.is_converted() || entry_count <= MAX_CONVERTED_ENTRIES
    }

    /// Returns the most entries that are decoded of any dictionary of up to `entry_count` entries.
    pub fn limit_decoded_count(self, entry_count: usize) -> usize {
        if self.is_dictionary_decoded(entry_count) { entry_count } else { MAX_CONVERTED_ENTRIES }
    }

    /// Returns the memory of one decoded value, outside its page.
    pub fn get_decoded_bytes(self) -> usize {
        self.get_converted_bytes() + if self.has_spans() { size_of::<ByteSpan>() } else { 0 }
    }

    fn get_converted_bytes(self) -> usize {
        match self {
            Self::ShortDecimal(_) => size_of::<i64>(),
            Self::Cells => NARROW_CELL_BYTES,
            _ => 0,
        }
    }

    /// Returns the cell header for each length of string that can become a cell in place.
    pub fn get_cell_headers(self) -> &'static [(u8, [u8; 4])] {
        match self {
            Self::Text => &*TEXT_HEADERS,
            Self::Binary => &*BINARY_HEADERS,
            _ => &[],
        }
    }
}

/// A sequence of plain-encoded values in a leaf's buffer.
pub struct ValueArray {
    layout: ValueLayout,
    /// Their range in the buffer, and their number.
    pub stored: Range<usize>,
    pub count: usize,
    /// For a converted layout, the numbers, or else a null cell, the cells and padding.
    pub converted: Vec<u8>,
    spans: Vec<ByteSpan>,
    pub max_value_bytes: usize,
}

impl ValueArray {
    pub fn with_capacity(layout: ValueLayout, count: usize) -> Self {
        let converted_bytes =
            if layout.is_converted() { 1 + count * layout.get_converted_bytes() + PADDING } else { 0 };
        Self {
            layout,
            stored: 0..0,
            count: 0,
            converted: Vec::with_capacity(converted_bytes),
            spans: Vec::with_capacity(if layout.has_spans() { count } else { 0 }),
            max_value_bytes: 0,
        }
    }

    pub fn shrink_to(&mut self, count: usize) {
        self.spans.clear();
        self.spans.shrink_to(count);
    }

    /// Takes the first `count` values of the range `plain` of `buffer`, and advances `plain` past them.
    pub fn locate_values(
        &mut self,
        primitive: &PrimitiveType,
        buffer: &[u8],
        plain: &mut Range<usize>,
        count: usize,
    ) -> FormatResult<()> {
        let (buffer, mut offset) = (&buffer[..plain.end], plain.start);
        ensure_valid(count * primitive.width.unwrap_or(size_of::<u32>()) <= plain.len(), TRUNCATED)?;
        if self.layout.has_spans() && !self.layout.is_converted() {
            self.spans.reserve_exact(count.saturating_sub(self.spans.len()));
            self.spans.resize(count, ByteSpan::default());
        }
        if let Some(width) = primitive.width {
            if self.layout == ValueLayout::Stored {
                let starts = (offset..).step_by(width);
                self.spans.iter_mut().zip(starts).for_each(|(span, start)| *span = ByteSpan::new(start..start + width));
            }
            (offset, self.max_value_bytes) = (offset + count * width, width);
        } else {
            let mut max_len = 0;
            for span in &mut self.spans {
                let Some(prefix) = buffer.get(offset..offset + 4) else { return Err(FormatError::Corrupt(TRUNCATED)) };
                // Each length is found only through the previous one, so a cache miss would stall the whole loop.
                prefetch(buffer, offset + PREFETCH_BYTES);
                let len = u32::from_le_bytes(read_array(prefix)) as usize;
                *span = ByteSpan::new(offset + 4..offset + 4 + len);
                (offset, max_len) = (offset + 4 + len, max_len.max(len));
            }
            ensure_valid(offset <= buffer.len(), TRUNCATED)?;
            self.max_value_bytes = max_len;
        }
        (self.stored, self.count, plain.start) = (plain.start..offset, count, offset);
        Ok(())
    }

    /// Validates or converts the located values, or only those at `indexes`, which a conversion renumbers.
    pub fn decode_values(
        &mut self,
        primitive: &PrimitiveType,
        buffer: &[u8],
        indexes: Option<&mut [u32]>,
        scratch: &mut Vec<u8>,
    ) -> FormatResult<()> {
        if self.layout == ValueLayout::Text {
            return ensure_valid(self.is_utf8(buffer, indexes.as_deref()), "its text is not valid UTF-8");
        }
        if !self.layout.is_converted() {
            return Ok(());
        }
        let (stored, width) = (&buffer[self.stored.clone()], primitive.width.unwrap_or(1));
        let count = indexes.as_ref().map_or(self.count, |indexes| indexes.len());
        // A null occupies a slot, so that the entries keep their positions.
        let offsets = (0..count).map(|entry| indexes.as_ref().map_or(entry, |indexes| indexes[entry] as usize) * width);
        self.converted.clear();
        self.spans.clear();
        if self.layout == ValueLayout::Cells {
            push_null_cells(1, &mut self.converted);
            for offset in offsets {
                let start = self.converted.len();
                if let Some(bytes) = stored.get(offset..offset + width) {
                    push_cell(&primitive.decode_value(bytes, scratch)?, &mut self.converted);
                }
                self.spans.push(ByteSpan::new(start..self.converted.len()));
            }
            self.converted.extend_from_slice(&[0; PADDING]);
            self.max_value_bytes = NARROW_CELL_BYTES;
        } else {
            // The buffer is padded, and the shift drops the bytes of the next value.
            let padded = &buffer[self.stored.start..];
            self.converted.resize(count * size_of::<i64>(), 0);
            for (units, offset) in self.converted.as_chunks_mut().0.iter_mut().zip(offsets) {
                let word = i64::from_be_bytes(read_array(&padded[offset.min(stored.len())..]));
                *units = (word >> (64 - 8 * width)).to_le_bytes();
            }
            self.max_value_bytes = size_of::<i64>();
        }
        for (index, entry) in indexes.into_iter().flatten().zip(0..) {
            *index = if *index == NULL_INDEX { NULL_INDEX } else { entry };
        }
        Ok(())
    }

    fn is_utf8(&self, buffer: &[u8], indexes: Option<&[u32]>) -> bool {
        let is_utf8 = |bytes: &[u8]| simdutf8::basic::from_utf8(bytes).is_ok();
        let is_valid = |span: &ByteSpan| span.slice(buffer).is_ascii() || is_utf8(span.slice(buffer));
        let stored = &buffer[self.stored.clone()];
        // Length prefixes under 128 are ASCII, so one check of all bytes covers most batches.
        if indexes.is_none_or(|indexes| indexes.len() > self.count / 32)
            && self.max_value_bytes < 128
            && is_utf8(stored)
        {
            return true;
        }
        match indexes {
            Some(indexes) => indexes.iter().filter_map(|index| self.spans.get(*index as usize)).all(is_valid),
            None => self.spans.iter().all(is_valid),
        }
    }

    #[inline]
    pub fn get_values<'a>(&'a self, buffer: &'a [u8]) -> VectorValues<'a> {
        match self.layout {
            ValueLayout::Fixed(fixed_type) if self.max_value_bytes == size_of::<i32>() => {
                VectorValues::Fixed32(fixed_type, buffer[self.stored.clone()].as_chunks().0)
            }
            ValueLayout::Fixed(fixed_type) => {
                VectorValues::Fixed64(fixed_type, buffer[self.stored.clone()].as_chunks().0)
            }
            ValueLayout::ShortDecimal(scale) => {
                VectorValues::Fixed64(FixedType::Decimal { scale }, self.converted.as_chunks().0)
            }
            ValueLayout::Text => VectorValues::Text(buffer, &self.spans),
            ValueLayout::Binary | ValueLayout::Stored => VectorValues::Binary(buffer, &self.spans),
            ValueLayout::Cells => VectorValues::Cells(&self.converted, &self.spans),
        }
    }

    /// Turns each short string into a cell in place: the cell header overwrites its length prefix.
    pub fn write_cell_headers(&self, buffer: &mut [u8]) {
        self.write_cell_headers_at(0..self.spans.len(), buffer);
    }

    /// Like [`Self::write_cell_headers`], for the values at `indexes`.
    pub fn write_cell_headers_at(&self, indexes: impl Iterator<Item = usize>, buffer: &mut [u8]) {
        let headers = self.layout.get_cell_headers();
        if headers.is_empty() {
            return;
        }
        for Range { start, end } in indexes.filter_map(|index| self.spans.get(index)).map(|span| span.range()) {
            if let Some((_, header)) = headers.get(end - start) {
                buffer[start - header.len()..start].copy_from_slice(header);
            }
        }
    }
}
