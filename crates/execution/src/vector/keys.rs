//! Encodes, hashes and looks up the keys of vectors. Integers are not formatted if the table can do without their digits.

use spilljoin_common::MemoryPool;
use spilljoin_expr::{Key, KeyStatus};
use spilljoin_planner::{BATCH_BYTES, list_key_columns};
use spilljoin_sort::{KeyOrder, NULL_PREFIX};
use spilljoin_types::{
    ByteSpan, ColumnBatch, ColumnVector, FixedType, MAX_INTEGER_BYTES, NULL_INDEX, VectorValues, write_integer,
};

use super::dictionary_cache::DictionaryCache;
use super::selection::map_values;

/// The result of a null key, until it is counted.
const NULL_KEY: u32 = NULL_INDEX - 1;

/// The keys of some rows.
pub(crate) struct VectorKeys<'a> {
    /// [`NULL_PREFIX`] marks a null key.
    pub prefixes: &'a [u64],
    bytes: &'a [u8],
    spans: &'a [ByteSpan],
}

impl<'a> VectorKeys<'a> {
    /// Returns the key at `index`. The keys may be missing in an [integer order](KeyOrder::is_integer).
    #[inline(always)]
    pub fn get_key(&self, index: usize) -> &'a [u8] {
        self.spans[index].slice(self.bytes)
    }
}

/// One thread's state for looking up a key that is [total](Key::is_total) in one table or filter.
pub(crate) struct KeyProbe<'a> {
    encoder: KeyEncoder<'a>,
    key_order: KeyOrder,
    cache: DictionaryCache<u32>,
}

impl<'a> KeyProbe<'a> {
    /// An upper bound on its memory, outside `cache_pool`.
    pub const BYTES: usize = 3 * BATCH_BYTES;

    pub fn new(key: &'a Key, key_order: KeyOrder, cache_pool: &MemoryPool) -> Self {
        let encoder = KeyEncoder { key, prefixes: Vec::new(), spans: Vec::new(), encoded: Vec::new() };
        Self { encoder, key_order, cache: DictionaryCache::new(&list_key_columns(key), false, cache_pool) }
    }

    /// Sets `results` to what `lookup` finds for the key of each row in `selection`, which must be [`NULL_INDEX`] for
    /// an absent key. A null key is absent too. Returns the number of null keys.
    pub fn probe(
        &mut self,
        batch: &ColumnBatch<'_>,
        selection: &[u32],
        results: &mut Vec<u32>,
        mut lookup: impl FnMut(&VectorKeys<'_>, &mut [u32]),
    ) -> u64 {
        self.cache.evaluate(batch, selection, results, |batch, mut selection, mut results| {
            while !selection.is_empty() {
                let keys = self.encoder.encode(self.key_order, batch, selection);
                let encoded_results;
                (encoded_results, results) = std::mem::take(&mut results).split_at_mut(keys.prefixes.len());
                lookup(&keys, encoded_results);
                if keys.prefixes.contains(&NULL_PREFIX) {
                    for (result, prefix) in encoded_results.iter_mut().zip(keys.prefixes) {
                        *result = if *prefix == NULL_PREFIX { NULL_KEY } else { *result };
                    }
                }
                selection = &selection[keys.prefixes.len()..];
            }
        });
        let null_count: u32 = results.iter().map(|result| u32::from(*result == NULL_KEY)).sum();
        if null_count > 0 {
            results.iter_mut().for_each(|result| *result += u32::from(*result == NULL_KEY));
        }
        null_count.into()
    }

    /// Passes the keys of the rows in `selection`, with their bytes, to `visit`.
    pub fn visit_keys(
        &mut self,
        batch: &ColumnBatch<'_>,
        mut selection: &[u32],
        mut visit: impl FnMut(&VectorKeys<'_>),
    ) {
        while !selection.is_empty() {
            let keys = self.encoder.encode(KeyOrder::Hash, batch, selection);
            visit(&keys);
            selection = &selection[keys.prefixes.len()..];
        }
    }
}

struct KeyEncoder<'a> {
    key: &'a Key,
    prefixes: Vec<u64>,
    spans: Vec<ByteSpan>,
    encoded: Vec<u8>,
}

impl KeyEncoder<'_> {
    /// Returns the keys of a prefix of `selection`: of all rows, unless their encodings exceed [`BATCH_BYTES`].
    fn encode<'s>(&'s mut self, key_order: KeyOrder, batch: &ColumnBatch<'s>, selection: &[u32]) -> VectorKeys<'s> {
        self.prefixes.resize(selection.len(), NULL_PREFIX);
        self.spans.resize(selection.len(), ByteSpan::default());
        let plain_column = self.key.as_plain_column().map(|column| (batch.vectors[column.index], column.is_numeric));
        match plain_column {
            Some((ColumnVector { values: VectorValues::Fixed32(FixedType::Int, values), indexes, .. }, _)) => {
                self.encode_integers(key_order, (values, indexes), selection, |bytes| i32::from_le_bytes(bytes).into())
            }
            Some((ColumnVector { values: VectorValues::Fixed64(FixedType::Int, values), indexes, .. }, _)) => {
                self.encode_integers(key_order, (values, indexes), selection, i64::from_le_bytes)
            }
            Some((ColumnVector { values: VectorValues::Text(bytes, spans), indexes, .. }, false)) => {
                let get_prefix = |span: ByteSpan| key_order.get_prefix(span.slice(bytes));
                map_values((spans, indexes), selection, &mut self.prefixes, NULL_PREFIX, get_prefix);
                map_values((spans, indexes), selection, &mut self.spans, ByteSpan::default(), |span| span);
                return VectorKeys { prefixes: &self.prefixes, bytes, spans: &self.spans };
            }
            _ => self.encode_rows(key_order, batch, selection),
        }
        VectorKeys { prefixes: &self.prefixes, bytes: &self.encoded, spans: &self.spans }
    }

    #[inline(always)]
    fn encode_integers<V: Copy>(
        &mut self,
        key_order: KeyOrder,
        vector @ (values, indexes): (&[V], Option<&[u32]>),
        selection: &[u32],
        read: impl Fn(V) -> i64,
    ) {
        // Each order has its own loop, which can be vectorized.
        let prefixes = &mut self.prefixes[..];
        if key_order == KeyOrder::Integer {
            let get_prefix = |value| KeyOrder::Integer.get_integer_prefix(read(value));
            return map_values(vector, selection, prefixes, NULL_PREFIX, get_prefix);
        }
        if key_order == KeyOrder::IntegerHash {
            let get_prefix = |value| KeyOrder::IntegerHash.get_integer_prefix(read(value));
            return map_values(vector, selection, prefixes, NULL_PREFIX, get_prefix);
        }
        // Slots of a fixed size make each key's address independent of the previous key's length.
        self.encoded.resize(selection.len() * MAX_INTEGER_BYTES, 0);
        let slots = self.encoded.as_chunks_mut().0.iter_mut().zip((0..).step_by(MAX_INTEGER_BYTES));
        for ((row, span), (slot, start)) in selection.iter().zip(&mut self.spans).zip(slots) {
            let value = values.get(indexes.map_or(*row, |indexes| indexes[*row as usize]) as usize);
            *span = ByteSpan::new(start..start + value.map_or(0, |value| write_integer(read(*value), slot)));
        }
        for (prefix, span) in prefixes.iter_mut().zip(&self.spans) {
            let digits = span.slice(&self.encoded);
            *prefix = if digits.is_empty() { NULL_PREFIX } else { key_order.get_prefix(digits) };
        }
    }

    #[inline(never)]
    fn encode_rows(&mut self, key_order: KeyOrder, batch: &ColumnBatch<'_>, selection: &[u32]) {
        self.encoded.clear();
        self.prefixes.clear();
        for (row, span) in selection.iter().zip(&mut self.spans) {
            let start = self.encoded.len();
            let get_value = |column: usize| batch.vectors[column].get_value(*row as usize);
            let is_valid = matches!(self.key.encode(&get_value, &[], &mut self.encoded), Ok(KeyStatus::Valid));
            self.prefixes.push(if is_valid { !NULL_PREFIX } else { NULL_PREFIX });
            *span = ByteSpan::new(start..self.encoded.len());
            if self.encoded.len() >= BATCH_BYTES {
                break;
            }
        }
        for (span, prefix) in self.spans.iter().zip(&mut self.prefixes).filter(|(_, prefix)| **prefix != NULL_PREFIX) {
            *prefix = key_order.get_prefix(span.slice(&self.encoded));
        }
    }
}
