//! The broadcast of a build side: its records, its distinct keys or a Bloom filter. Records and keys are serialized as
//! consecutive length-prefixed slices.

use parking_lot::Mutex;
use spilljoin_common::{Error, ErrorKind, KIB, Reservation, Result, Size};
use spilljoin_filter::{BloomFilter, BloomFilterBuilder, KeySet, KeySetBuilder};
use spilljoin_planner::{BATCH_ROWS, ExchangePlan, Order, Strategy};
use spilljoin_sort::{ExternalSorter, JoinHashTable, NULL_PREFIX, hash_key};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{LengthPrefixedIter, push_length_prefixed};

use crate::join::{JoinContext, task_phases};
use crate::pipeline::{LocalSink, LocalSinks, PhysicalSink};
use crate::record::RecordBuffer;
use crate::runtime_filter::RuntimeFilter;

/// Accumulates a broadcast.
pub(super) struct BroadcastBuilder<'a> {
    exchange: &'a ExchangePlan,
    /// `None` once it has exceeded its memory.
    content: Mutex<Option<Content>>,
}

enum Content {
    Records { bytes: Vec<u8>, row_count: u64, memory: Reservation },
    Keys(KeySetBuilder),
    Bloom(BloomFilterBuilder),
}

impl<'a> BroadcastBuilder<'a> {
    /// Starts with the union of the serialized `broadcasts`. A key set may take `max_key_set_bytes`.
    pub fn new(
        exchange: &'a ExchangePlan,
        broadcasts: &[&[u8]],
        max_key_set_bytes: usize,
        env: &RuntimeEnv,
    ) -> Result<Self> {
        let reserve_memory = || env.memory_pool.reserve(exchange.broadcast_bytes, "the broadcast");
        let mut content = match exchange.algorithm {
            Strategy::Replicated => Content::Records { bytes: Vec::new(), row_count: 0, memory: reserve_memory()? },
            Strategy::KeySet => Content::Keys(KeySetBuilder::new(&env.memory_pool, max_key_set_bytes, 1)?),
            _ => Content::Bloom(BloomFilterBuilder::new(reserve_memory()?)?),
        };
        let mut fits = true;
        for broadcast in broadcasts {
            fits = fits && content.add_serialized(broadcast)?;
        }
        Ok(Self { exchange, content: Mutex::new(fits.then_some(content)) })
    }

    /// Serializes the broadcast. Returns `None` if it did not fit.
    pub fn into_bytes(self) -> Result<Option<Vec<u8>>> {
        Ok(Some(match self.content.into_inner() {
            None => return handle_overflow(self.exchange),
            Some(Content::Records { bytes, .. }) => bytes,
            Some(Content::Bloom(bloom)) => bloom.to_bytes(),
            Some(Content::Keys(keys)) => {
                let mut bytes = Vec::new();
                keys.drain(|key| {
                    push_length_prefixed(key, &mut bytes);
                    Ok(())
                })?;
                bytes
            }
        }))
    }
}

impl Content {
    /// Adds the records that can match, and returns whether they fit.
    fn add_records(&mut self, records: &RecordBuffer) -> Result<bool> {
        let mut records = records.iter().filter(|(hash, _)| *hash != NULL_PREFIX);
        match self {
            Self::Records { .. } => Ok(records.all(|(_, record)| self.add_record(record.0))),
            Self::Keys(set) => add_keys(set, records.map(|(_, record)| record.key())),
            Self::Bloom(bloom) => {
                records.for_each(|(hash, _)| bloom.insert(hash));
                Ok(true)
            }
        }
    }

    /// Adds a serialized broadcast, and returns whether it fits.
    fn add_serialized(&mut self, broadcast: &[u8]) -> Result<bool> {
        match self {
            Self::Records { .. } => Ok(LengthPrefixedIter(broadcast).all(|record| self.add_record(record))),
            Self::Keys(set) => add_keys(set, LengthPrefixedIter(broadcast)),
            Self::Bloom(bloom) => bloom.merge(broadcast).map(|()| true),
        }
    }

    fn add_record(&mut self, record: &[u8]) -> bool {
        let Self::Records { bytes, row_count, memory } = self else { return false };
        *row_count += 1;
        let fits = ExternalSorter::estimate_table_bytes(*row_count, (bytes.len() + record.len()) as u64)
            <= memory.bytes() as u64;
        if fits {
            push_length_prefixed(record, bytes);
        }
        fits
    }
}

fn add_keys<'k>(set: &KeySetBuilder, mut keys: impl Iterator<Item = &'k [u8]>) -> Result<bool> {
    let mut overflow_indexes = Vec::new();
    loop {
        let batch: Vec<_> = keys.by_ref().take(BATCH_ROWS).collect();
        if batch.is_empty() || !overflow_indexes.is_empty() {
            return Ok(overflow_indexes.is_empty());
        }
        let hashes: Vec<_> = batch.iter().map(|key| hash_key(key)).collect();
        set.insert(&hashes, |index| batch[index], &mut overflow_indexes)?;
    }
}

impl PhysicalSink for BroadcastBuilder<'_> {
    fn create_local_sinks(&self, _: Option<Order>) -> Result<LocalSinks<'_>> {
        Ok(vec![Box::new(self)])
    }
}

impl LocalSink for &BroadcastBuilder<'_> {
    fn push_records(&mut self, records: &RecordBuffer) -> Result<()> {
        let mut content = self.content.lock();
        if content.as_mut().map(|content| content.add_records(records)).transpose()? == Some(false) {
            *content = handle_overflow(self.exchange)?;
        }
        Ok(())
    }

    fn finish(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// A complete build side that a map task probes.
pub(super) enum BroadcastRelation {
    Table(JoinHashTable),
    Keys(KeySet),
    Bloom(BloomFilter),
}

impl BroadcastRelation {
    pub fn load(exchange: &ExchangePlan, bytes: &[u8], join: &JoinContext<'_>) -> Result<Self> {
        if exchange.algorithm == Strategy::Replicated {
            let table = task_phases::load_hash_table(join, LengthPrefixedIter(bytes))?;
            return table.map(Self::Table).ok_or_else(|| create_overflow_error(exchange));
        }
        let builder =
            BroadcastBuilder::new(exchange, &[bytes], get_loaded_key_set_bytes(exchange), join.execution.env)?;
        match builder.content.into_inner() {
            Some(Content::Keys(set)) => Ok(Self::Keys(set.finish())),
            Some(Content::Bloom(bloom)) => Ok(Self::Bloom(bloom.finish())),
            _ => Err(create_overflow_error(exchange)),
        }
    }

    pub fn as_filter(&self) -> &dyn RuntimeFilter {
        match self {
            Self::Table(table) => table,
            Self::Keys(set) => set,
            Self::Bloom(bloom) => bloom,
        }
    }

    pub fn get_memory_bytes(&self, exchange: &ExchangePlan) -> usize {
        if let Self::Bloom(bloom) = self { bloom.size_bytes() } else { get_loaded_key_set_bytes(exchange) }
    }
}

/// The same keys may need slightly more memory when they are inserted in another order.
fn get_loaded_key_set_bytes(exchange: &ExchangePlan) -> usize {
    exchange.broadcast_bytes + exchange.broadcast_bytes / 4 + 16 * KIB
}

/// Returns no broadcast, so that the driver tries its next plan, or an error if the plan was forced.
fn handle_overflow<T>(exchange: &ExchangePlan) -> Result<Option<T>> {
    if exchange.is_forced { Err(create_overflow_error(exchange)) } else { Ok(None) }
}

fn create_overflow_error(ExchangePlan { algorithm, build_side, broadcast_bytes, .. }: &ExchangePlan) -> Error {
    let limit = Size::of(*broadcast_bytes);
    let cause = format!("under --strategy {algorithm}, the {build_side} table's broadcast outgrows the {limit} for it");
    Error::new(ErrorKind::Budget, cause).remedy("raise --memory, or use another --strategy")
}
