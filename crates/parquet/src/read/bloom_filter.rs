//! Probes the split-block Bloom filter of a column chunk. Only the block of each value is read, so a filter of any
//! size needs no buffer.

use std::ops::Range;

use parquet::bloom_filter::Sbbf;
use spilljoin_types::Value;
use xxhash_rust::xxh64::xxh64;

use super::index_field_ids::bloom_filter_header::{ALGORITHM, COMPRESSION, NUM_BYTES, STANDARD_MEMBER};
use super::index_location::IndexLocation;
use super::statistics::FlatChunk;
use crate::calendar::Calendar;
use crate::file::ParquetFile;
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::thrift::Decoder;
use crate::write::push_plain;

const BLOCK_BYTES: usize = 32;
const MAX_HEADER_BYTES: usize = 64;
/// Among more values, a false positive is all but certain. Probing stops at the first positive, so a filter with a
/// false positive rate of 1% costs about 100 reads at most.
const MAX_PROBED_VALUES: usize = 1024;
/// The length prefix of a plain byte array, which is not hashed.
const LENGTH_BYTES: usize = 4;

/// Returns whether the Bloom filter of `column` proves that the chunk has none of `values`.
pub fn excludes_values(column: &FlatChunk<'_>, values: &[Value<'_>], file: &ParquetFile) -> bool {
    let check_values = || {
        let (filter, mut buffer) = (StoredFilter::open(column.chunk.indexes.bloom_filter, file)?, Vec::new());
        for value in values {
            if filter.may_contain(encode_value(column.primitive, value, &mut buffer)?)? {
                return None;
            }
        }
        // A filter that lacks a value which the statistics name is damaged, or hashes another encoding.
        let mut known_values = column.list_exact_bounds().into_iter().flatten();
        known_values.all(|stored| filter.may_contain(stored) == Some(true)).then_some(())
    };
    values.len() <= MAX_PROBED_VALUES && has_unique_encoding(column.primitive) && check_values().is_some()
}

/// Returns whether equal values of `primitive` have equal stored bytes, which [`push_plain`] produces.
fn has_unique_encoding(primitive: &PrimitiveType) -> bool {
    match primitive.value_type {
        ValueType::Int | ValueType::Unsigned | ValueType::Time { .. } => true,
        ValueType::Text | ValueType::Uuid | ValueType::Binary => true,
        ValueType::Decimal { .. } => primitive.width.is_some(),
        ValueType::Date | ValueType::Timestamp { .. } => primitive.calendar == Calendar::Proleptic,
        _ => false,
    }
}

/// Returns the bytes that a writer hashes for `value`, if `primitive` represents it exactly.
fn encode_value<'a>(primitive: &PrimitiveType, value: &'a Value<'_>, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    if primitive.value_type == ValueType::Text {
        return if let Value::Text(text) = value { Some(text) } else { None };
    }
    buffer.clear();
    push_plain(primitive, value, buffer)?;
    buffer.get(if primitive.width.is_some() { 0 } else { LENGTH_BYTES }..)
}

struct StoredFilter<'a> {
    file: &'a ParquetFile,
    bitset: Range<u64>,
}

impl<'a> StoredFilter<'a> {
    /// Returns the filter at `location`, if its header is valid and names the standard algorithm.
    fn open(location: IndexLocation, file: &'a ParquetFile) -> Option<Self> {
        let offset = IndexLocation { length: 1, ..location }.get_range(file)?.start;
        let mut header = [0; MAX_HEADER_BYTES];
        let header = &mut header[..(file.size() - offset).min(MAX_HEADER_BYTES as u64) as usize];
        file.read_exact_at(header, offset).ok()?;
        let (mut decoder, mut bitset_bytes, mut is_standard) = (Decoder::new(header, 0), 0, [false; 3]);
        let parsed = decoder.visit_fields(|decoder, id| match id {
            NUM_BYTES => decoder.read_size().map(|bytes| bitset_bytes = bytes),
            ALGORITHM..=COMPRESSION => decoder.visit_fields(|_, member| {
                is_standard[(id - ALGORITHM) as usize] = member == STANDARD_MEMBER;
                Ok(())
            }),
            _ => Ok(()),
        });
        let length = (decoder.position + bitset_bytes) as i64;
        let is_valid = parsed.is_ok()
            && is_standard == [true; 3]
            && bitset_bytes > 0
            && bitset_bytes.is_multiple_of(BLOCK_BYTES)
            && [0, length].contains(&location.length);
        let range = IndexLocation { length, ..location }.get_range(file).filter(|_| is_valid)?;
        Some(Self { file, bitset: range.end - bitset_bytes as u64..range.end })
    }

    /// Returns whether the value with these `stored` bytes may be in the filter, or `None` if reading fails.
    fn may_contain(&self, stored: &[u8]) -> Option<bool> {
        let block_count = (self.bitset.end - self.bitset.start) / BLOCK_BYTES as u64;
        let block_index = ((xxh64(stored, 0) >> 32) * block_count) >> 32;
        let mut block = [0; BLOCK_BYTES];
        self.file.read_exact_at(&mut block, self.bitset.start + block_index * BLOCK_BYTES as u64).ok()?;
        // The bits that a value sets in its block do not depend on the number of blocks.
        Some(Sbbf::new(&block).check(stored))
    }
}
