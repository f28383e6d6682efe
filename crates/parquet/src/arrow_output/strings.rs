//! Converts strings with 32-bit offsets to each of Arrow's string layouts: offsets, views and dictionaries.

use std::sync::Arc;

use arrow_array::builder::make_view;
use arrow_array::{Array, ArrayRef, StringArray, make_array};
use arrow_buffer::{ArrowNativeType, Buffer, NullBuffer, OffsetBuffer};
use arrow_data::ArrayData;
use arrow_schema::{ArrowError, DataType as ArrowType};
use xxhash_rust::xxh3::xxh3_64;

use crate::write::PlainStrings;

const EMPTY_BUCKET: u32 = u32::MAX;

pub struct Strings {
    pub bytes: Vec<u8>,
    /// Zero, and then the end of each string in `bytes`.
    pub offsets: Vec<i32>,
    pub nulls: Option<NullBuffer>,
}

impl Strings {
    fn count_strings(&self) -> usize {
        self.offsets.len() - 1
    }

    fn get_string(&self, index: usize) -> &[u8] {
        &self.bytes[self.offsets[index] as usize..self.offsets[index + 1] as usize]
    }

    /// Returns an array of `data_type`. A dictionary starts with the plain strings `categories`, used or not.
    pub fn into_array(self, data_type: &ArrowType, categories: &[u8]) -> Result<ArrayRef, ArrowError> {
        if i32::try_from(self.bytes.len() + categories.len()).is_err() {
            return Err(ArrowError::OffsetOverflowError(self.bytes.len()));
        }
        let builder = ArrayData::builder(data_type.clone()).len(self.count_strings()).nulls(self.nulls.clone());
        let index_buffer = match data_type {
            // The typed constructor validates faster than `ArrayData`.
            ArrowType::Utf8 => {
                let offsets = OffsetBuffer::new(self.offsets.into());
                return Ok(Arc::new(StringArray::try_new(offsets, self.bytes.into(), self.nulls)?));
            }
            ArrowType::Dictionary(key_type, value_type) => {
                let (keys, dictionary) = self.encode_dictionary(categories);
                let dictionary = dictionary.into_array(value_type, &[])?.to_data();
                return builder
                    .add_buffer(convert_keys(&keys, key_type)?)
                    .add_child_data(dictionary)
                    .build()
                    .map(make_array);
            }
            ArrowType::LargeUtf8 | ArrowType::LargeBinary => self.offsets.into_iter().map(i64::from).collect(),
            ArrowType::Utf8View | ArrowType::BinaryView => {
                let get_view = |index| make_view(self.get_string(index), 0, self.offsets[index] as u32);
                (0..self.count_strings()).map(get_view).collect()
            }
            _ => Buffer::from_vec(self.offsets),
        };
        builder.add_buffer(index_buffer).add_buffer(self.bytes.into()).build().map(make_array)
    }

    /// Returns each string's key, and the distinct strings in order of first occurrence after `categories`.
    fn encode_dictionary(&self, categories: &[u8]) -> (Vec<u32>, Self) {
        let bytes = Vec::with_capacity(self.bytes.len() + categories.len());
        let mut dictionary = Self { bytes, offsets: vec![0], nulls: None };
        let max_entry_count = self.count_strings() + PlainStrings(categories).count();
        // An open-addressing table of keys, at most two thirds full.
        let mut buckets = vec![EMPTY_BUCKET; (max_entry_count + max_entry_count / 2 + 1).next_power_of_two()];
        let mut find_or_insert = |string: &[u8]| {
            let mask = buckets.len() - 1;
            let mut index = xxh3_64(string) as usize & mask;
            while buckets[index] != EMPTY_BUCKET && dictionary.get_string(buckets[index] as usize) != string {
                index = (index + 1) & mask;
            }
            if buckets[index] == EMPTY_BUCKET {
                buckets[index] = dictionary.count_strings() as u32;
                dictionary.bytes.extend_from_slice(string);
                dictionary.offsets.push(dictionary.bytes.len() as i32);
            }
            buckets[index]
        };
        for (category, _) in PlainStrings(categories) {
            find_or_insert(category);
        }
        let is_null = |index| self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(index));
        let get_key = |index| if is_null(index) { 0 } else { find_or_insert(self.get_string(index)) };
        let keys = (0..self.count_strings()).map(get_key).collect();
        dictionary.bytes.shrink_to_fit();
        (keys, dictionary)
    }
}

/// Returns `keys` as integers of `key_type`, or an error if one does not fit.
fn convert_keys(keys: &[u32], key_type: &ArrowType) -> Result<Buffer, ArrowError> {
    fn convert_to<T: ArrowNativeType>(keys: &[u32]) -> Option<Buffer> {
        T::from_usize(keys.iter().copied().max().unwrap_or(0) as usize)?;
        Some(keys.iter().map(|key| T::usize_as(*key as usize)).collect())
    }
    let buffer = match key_type {
        ArrowType::Int8 => convert_to::<i8>(keys),
        ArrowType::UInt8 => convert_to::<u8>(keys),
        ArrowType::Int16 => convert_to::<i16>(keys),
        ArrowType::UInt16 => convert_to::<u16>(keys),
        ArrowType::Int32 | ArrowType::UInt32 => convert_to::<i32>(keys),
        _ => convert_to::<i64>(keys),
    };
    buffer.ok_or(ArrowError::DictionaryKeyOverflowError)
}
