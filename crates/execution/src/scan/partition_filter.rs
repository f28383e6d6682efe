//! Applies a [`KeyPartition`] to vectors.

use spilljoin_expr::Key;
use spilljoin_sort::NULL_PREFIX;
use spilljoin_types::{ColumnBatch, NULL_INDEX};

use crate::context::ExecutionContext;
use crate::runtime_filter::KeyPartition;
use crate::vector::{KeyProbe, retain_rows};

pub(super) struct PartitionFilter<'a> {
    partition: &'a KeyPartition,
    keys: KeyProbe<'a>,
    results: Vec<u32>,
}

impl<'a> PartitionFilter<'a> {
    pub fn new(partition: &'a KeyPartition, key: &'a Key, context: &ExecutionContext<'_>) -> Self {
        Self { partition, keys: KeyProbe::new(key, partition.hash_order, &context.cache_pool), results: Vec::new() }
    }

    /// Removes from `selection` the rows of other partitions.
    pub fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) {
        // A probe reports null keys as absent, so the partition that owns the null keys inverts the test.
        let has_nulls = self.partition.contains(NULL_PREFIX);
        self.keys.probe(batch, selection, &mut self.results, |keys, results| {
            for (result, hash) in results.iter_mut().zip(keys.prefixes) {
                *result = if self.partition.contains(*hash) == has_nulls { NULL_INDEX } else { 0 };
            }
        });
        retain_rows(selection, &self.results, |result| (result == NULL_INDEX) == has_nulls);
    }
}
