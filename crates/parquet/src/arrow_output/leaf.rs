//! Builds the array of a flat column, or of one leaf of a nested column.

use arrow_array::{ArrayRef, make_array};
use arrow_buffer::{BooleanBuffer, NullBufferBuilder};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType as ArrowType};
use parquet::schema::types::Type;
use spilljoin_common::{Result, append_slices};
use spilljoin_types::{FixedType, Value};

use super::layout::{FastPath, LeafLayout};
use super::strings::Strings;

/// The next batch's buffers start larger than the last one's by this fraction, so that they seldom grow.
const SPARE_CAPACITY_DIVISOR: usize = 8;

pub struct LeafBuilder {
    pub layout: LeafLayout,
    data_type: ArrowType,
    pub slot_count: usize,
    /// The slots in Arrow's layout, or the bytes of the strings.
    pub values: Vec<u8>,
    /// For strings, zero and then the end of each slot in `values`.
    pub offsets: Vec<i32>,
    /// The validity up to the last null, so that appending a value writes only its bytes.
    validity: NullBufferBuilder,
}

impl LeafBuilder {
    /// Creates a builder of `data_type`, which is the Arrow type of the Parquet `leaf`.
    pub fn new(leaf: &Type, data_type: &ArrowType) -> Result<Self> {
        Ok(Self {
            layout: LeafLayout::new(leaf, data_type)?,
            data_type: data_type.clone(),
            slot_count: 0,
            values: Vec::new(),
            offsets: vec![0],
            validity: NullBufferBuilder::new(0),
        })
    }

    /// Appends `value` and returns true, if it is not null and needs no conversion.
    #[inline(always)]
    pub fn try_push_unconverted(&mut self, value: &Value<'_>) -> bool {
        match (value, self.layout.fast_path) {
            (Value::Text(text), FastPath::Text) => self.push_string(text),
            (Value::Binary(bytes), FastPath::Binary) => self.push_string(bytes),
            (Value::Int(number), FastPath::Fixed(FixedType::Int)) => self.try_push_number(*number),
            (Value::Decimal { units, scale }, FastPath::Fixed(FixedType::Decimal { scale: leaf_scale })) => {
                *scale == leaf_scale && i64::try_from(*units).is_ok_and(|units| self.try_push_number(units))
            }
            (Value::Date(days), FastPath::Fixed(FixedType::Date)) => self.push_slot(days.to_le_bytes()),
            (Value::Float(number), FastPath::Fixed(FixedType::Float)) => self.push_slot(number.to_le_bytes()),
            (Value::Float32(number), FastPath::Fixed(FixedType::Float32)) => self.push_slot(number.to_le_bytes()),
            _ => false,
        }
    }

    #[inline(always)]
    fn push_string(&mut self, bytes: &[u8]) -> bool {
        append_slices(&mut self.values, [bytes]);
        self.offsets.push(self.values.len() as i32);
        self.slot_count += 1;
        true
    }

    #[inline(always)]
    fn push_slot<const WIDTH: usize>(&mut self, bytes: [u8; WIDTH]) -> bool {
        self.values.extend_from_slice(&bytes);
        self.slot_count += 1;
        true
    }

    #[inline(always)]
    fn try_push_number(&mut self, number: i64) -> bool {
        let (min, max) = self.layout.range;
        match self.layout.width {
            _ if !(min..=max).contains(&number) => false,
            Some(4) => self.push_slot((number as i32).to_le_bytes()),
            Some(8) => self.push_slot(number.to_le_bytes()),
            _ => self.push_slot(i128::from(number).to_le_bytes()),
        }
    }

    /// Appends the non-null `value`. Returns `None` if the type cannot represent it.
    pub fn push_converted(&mut self, value: &Value<'_>) -> Option<()> {
        self.layout.push_converted(value, &mut self.values)?;
        if self.layout.width.is_none() {
            self.offsets.push(self.values.len() as i32);
        }
        self.slot_count += 1;
        Some(())
    }

    /// Appends any `value`. Returns `None` if the type cannot represent it.
    #[inline(never)]
    pub fn push_value(&mut self, value: &Value<'_>) -> Option<()> {
        if matches!(value, Value::Null) {
            self.push_nulls(1);
        } else if !self.try_push_unconverted(value) {
            self.push_converted(value)?;
        }
        Some(())
    }

    pub fn push_nulls(&mut self, null_count: usize) {
        match self.layout.width {
            Some(width) => self.values.resize(self.values.len() + null_count * width, 0),
            None => self.offsets.resize(self.offsets.len() + null_count, self.values.len() as i32),
        }
        (self.slot_count..self.slot_count + null_count).for_each(|slot_index| self.mark_null(slot_index));
        self.slot_count += null_count;
    }

    /// Marks the slot at `slot_index`, which follows every earlier null, as null.
    #[inline]
    pub fn mark_null(&mut self, slot_index: usize) {
        self.validity.append_n_non_nulls(slot_index - self.validity.len());
        self.validity.append_null();
    }

    /// Returns the array, and empties the builder. A dictionary starts with the plain strings `categories`.
    /// If `preallocates`, the builder reserves capacity for another array of this size.
    pub fn finish(&mut self, categories: &[u8], preallocates: bool) -> Result<ArrayRef, ArrowError> {
        let slot_count = std::mem::take(&mut self.slot_count);
        self.validity.append_n_non_nulls(slot_count - self.validity.len());
        let nulls = self.validity.finish();
        // A dictionary needs that memory for the copy of its distinct strings.
        let preallocates = preallocates && !matches!(self.data_type, ArrowType::Dictionary(..));
        let values = take_buffer(&mut self.values, preallocates);
        let builder = ArrayData::builder(self.data_type.clone()).len(slot_count).align_buffers(true);
        let builder = match self.data_type {
            ArrowType::Null => builder,
            ArrowType::Boolean => {
                let bits = BooleanBuffer::collect_bool(slot_count, |index| values[index] != 0);
                builder.nulls(nulls).add_buffer(bits.into_inner())
            }
            _ if self.layout.width.is_some() => builder.nulls(nulls).add_buffer(values.into()),
            _ => {
                let offsets = take_buffer(&mut self.offsets, preallocates);
                self.offsets.push(0);
                return Strings { bytes: values, offsets, nulls }.into_array(&self.data_type, categories);
            }
        };
        builder.build().map(make_array)
    }
}

/// Takes the contents of `buffer`, with at most twice the capacity that they need.
fn take_buffer<T>(buffer: &mut Vec<T>, preallocates: bool) -> Vec<T> {
    let mut contents = std::mem::take(buffer);
    if contents.capacity() > 2 * contents.len() {
        contents.shrink_to_fit();
    }
    if preallocates {
        buffer.reserve_exact(contents.len() + contents.len() / SPARE_CAPACITY_DIVISOR);
    }
    contents
}
