//! Builds a Bloom filter or a key set from a spilled build side, to reduce what the probe side spills.

use std::ops::Range;

use spilljoin_common::{KIB, Result};
use spilljoin_filter::{BloomFilter, BloomFilterBuilder, KeySetBuilder};
use spilljoin_planner::{BATCH_ROWS, Strategy, estimate_bloom_filter_bytes};
use spilljoin_sort::{Cursor, END_PREFIX, JoinHashTable, RunSet};

use super::context::JoinContext;
use crate::runtime_filter::RuntimeFilter;
use spilljoin_types::ByteSpan;

/// The size at which a batch of keys is inserted into a key set.
const KEY_BATCH_BYTES: usize = 16 * KIB;

/// A runtime filter, and the algorithm that its use amounts to.
pub(super) struct BuildFilter {
    pub filter: Box<dyn RuntimeFilter>,
    pub algorithm: Strategy,
    pub memory_bytes: usize,
}

/// The keys of a build side that is in `runs`, but for the partition in `table`.
pub(super) struct BuildKeys<'k> {
    pub join: &'k JoinContext<'k>,
    pub runs: &'k RunSet<'k>,
    pub table: Option<&'k JoinHashTable>,
}

impl BuildKeys<'_> {
    /// Returns a filter within `available_bytes`, if the strategy forces one or a trial shows that it is effective.
    pub fn create_filter(&self, available_bytes: usize) -> Result<Option<BuildFilter>> {
        let strategy = &self.join.plan.strategy;
        let key_count = self.runs.count_rows() + self.table.map_or(0, JoinHashTable::row_count) as u64;
        let preferred_bytes = estimate_bloom_filter_bytes(key_count);
        let memory_bytes =
            preferred_bytes.min(available_bytes as u64 / 4 * 3).min(self.join.memory_bytes() as u64 / 2) as usize;
        let uses_bloom = match strategy.algorithm {
            // Far below five bits per key, a filter rejects too few rows to be worth its memory.
            _ if strategy.is_adaptive => {
                memory_bytes as u64 >= preferred_bytes / 3 && self.is_bloom_effective(memory_bytes)?
            }
            Strategy::KeySet => return self.create_key_set().map(Some),
            forced => forced == Strategy::Bloom,
        };
        if !uses_bloom {
            return Ok(None);
        }
        let filter = Box::new(self.create_bloom_filter(self.runs.partition_count, memory_bytes)?);
        Ok(Some(BuildFilter { filter, algorithm: Strategy::Bloom, memory_bytes }))
    }

    /// Returns whether a filter of the first partition rejects a quarter of the probe side's sampled keys in it.
    fn is_bloom_effective(&self, filter_bytes: usize) -> Result<bool> {
        let sample = self.join.get_estimate(self.join.probe_side()).hashes.iter();
        let hashes: Vec<_> = sample.copied().filter(|hash| self.runs.get_partition(*hash) == 0).collect();
        let mut may_match = Vec::new();
        if !hashes.is_empty() {
            self.create_bloom_filter(1, filter_bytes)?.test_membership(&hashes, &mut may_match);
        }
        Ok(may_match.iter().filter(|may_match| **may_match).count() * 4 <= hashes.len() * 3)
    }

    /// Returns a filter of the keys in the first `partition_count` partitions.
    fn create_bloom_filter(&self, partition_count: usize, bytes: usize) -> Result<BloomFilter> {
        let mut builder =
            BloomFilterBuilder::new(self.join.execution.env.memory_pool.reserve(bytes, "the Bloom filter")?)?;
        let table_hashes = self.table.into_iter().flat_map(JoinHashTable::prefixes);
        table_hashes
            .take_while(|hash| self.runs.get_partition(*hash) < partition_count)
            .for_each(|hash| builder.insert(hash));
        self.visit_records(0..partition_count, |cursor| {
            builder.insert(cursor.prefix());
            Ok(())
        })?;
        Ok(builder.finish())
    }

    fn create_key_set(&self) -> Result<BuildFilter> {
        let memory_bytes = self.join.memory_bytes() / 4 * 3;
        let set = KeySetBuilder::new(&self.join.execution.env.memory_pool, memory_bytes, 1)?;
        let (mut batch, mut total_key_bytes, mut fits) = (KeyBatch::default(), 0, true);
        self.visit_records(0..self.runs.partition_count, |cursor| {
            let (key, start) = (cursor.record().key(), batch.bytes.len());
            total_key_bytes += key.len() as u64;
            batch.bytes.extend_from_slice(key);
            batch.spans.push(ByteSpan::new(start..batch.bytes.len()));
            batch.hashes.push(cursor.prefix());
            if batch.hashes.len() == BATCH_ROWS || batch.bytes.len() > KEY_BATCH_BYTES {
                fits &= batch.drain_into(&set)?;
            }
            Ok(())
        })?;
        if !(batch.drain_into(&set)? && fits) {
            let required_bytes = KeySetBuilder::estimate_bytes(self.runs.count_rows(), total_key_bytes) / 3 * 4;
            return Err(self.join.create_shortfall_error("key set", required_bytes));
        }
        Ok(BuildFilter { filter: Box::new(set.finish()), algorithm: Strategy::KeySet, memory_bytes })
    }

    /// Calls `visit` on the records of `partitions`, one run at a time.
    fn visit_records(&self, partitions: Range<usize>, mut visit: impl FnMut(&dyn Cursor) -> Result<()>) -> Result<()> {
        let _memory = self.join.execution.env.memory_pool.reserve(self.runs.get_min_merger_bytes(), "reading a run")?;
        for run_index in 0..self.runs.runs.len() {
            let mut cursor = self.runs.create_merger(partitions.clone(), |index| index == run_index)?;
            while cursor.prefix() != END_PREFIX {
                visit(&cursor)?;
                cursor.advance()?;
            }
        }
        Ok(())
    }
}

#[derive(Default)]
struct KeyBatch {
    bytes: Vec<u8>,
    spans: Vec<ByteSpan>,
    hashes: Vec<u64>,
}

impl KeyBatch {
    /// Moves the keys to `set`, and returns whether all fit.
    fn drain_into(&mut self, set: &KeySetBuilder) -> Result<bool> {
        let mut overflow_indexes = Vec::new();
        set.insert(&self.hashes, |index| self.spans[index].slice(&self.bytes), &mut overflow_indexes)?;
        self.bytes.clear();
        self.spans.clear();
        self.hashes.clear();
        Ok(overflow_indexes.is_empty())
    }
}

#[cfg(test)]
mod tests {
    use spilljoin_planner::{Step, Strategy};

    use crate::test_support::{Fixture, create_key_table};

    #[test]
    fn filter_rejects_probe_rows_before_they_spill() {
        let fixture = Fixture::new(&create_key_table(0..2000), &create_key_table(0..100));
        for (strategy, expected) in
            [(Strategy::ReduceSide, 0..=0), (Strategy::Bloom, 1800..=1900), (Strategy::KeySet, 1900..=1900)]
        {
            let (rows, stats) = fixture.run_join(strategy, Step::on("", "k"));
            assert!(rows.len() == 100 && expected.contains(&stats.steps[0].left.rejected_by_key_filter), "{stats}");
        }
    }
}
