//! Runtime filters: the keys of a join's build side, applied to the probe side before its rows are copied or spilled.

use std::hint::select_unpredictable;
use std::ops::Range;

use std::sync::Arc;

use parking_lot::Mutex;
use spilljoin_common::dispatch_simd;
use spilljoin_expr::Key;
use spilljoin_filter::{BloomFilter, KeyFileContents, KeySet};
use spilljoin_sort::{JoinHashTable, KeyOrder, NULL_PREFIX, get_prefix_partition};

use crate::build_keys::BuildKeys;
use crate::chunk_copy::ChunkCopyRequest;
use crate::metrics::KeyMetrics;
use crate::pass_rate::PassRateTracker;

const MAX_PASSED_EIGHTHS: usize = 7;

/// A complete set of key hashes. It may have false positives, but no false negatives.
pub(crate) trait RuntimeFilter: Sync {
    /// Sets `may_match` to one flag for each of `hashes`.
    fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>);

    /// Returns the order that the hashes must be prefixes of, if it is not the plan's hash order.
    fn get_key_order(&self) -> Option<KeyOrder> {
        None
    }
}

impl RuntimeFilter for JoinHashTable {
    fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
        Self::test_membership(self, hashes, may_match);
    }

    fn get_key_order(&self) -> Option<KeyOrder> {
        Some(self.key_order())
    }
}

macro_rules! impl_runtime_filter {
    ($($filter:ty),+) => {$(
        impl RuntimeFilter for $filter {
            fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
                <$filter>::test_membership(self, hashes, may_match);
            }
        }
    )+};
}
impl_runtime_filter!(BloomFilter, KeySet);

impl RuntimeFilter for KeyFileContents {
    fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
        match self {
            Self::Exact(set) => set.test_membership(hashes, may_match),
            Self::Bloom(bloom) => bloom.test_membership(hashes, may_match),
        }
    }
}

/// The filter of a later join in a chain. A row whose `key` it rejects cannot reach the result.
#[derive(Clone)]
pub(crate) struct PushedRuntimeFilter<'a> {
    pub key: Key,
    pub filter: &'a dyn RuntimeFilter,
    /// The order of the filter's hashes.
    pub key_order: KeyOrder,
    /// See [`ScanPushdown::build_keys`].
    pub build_keys: Option<Arc<BuildKeys>>,
}

/// Some of the hash partitions of the keys. The first partition also has the null keys.
#[derive(Clone)]
pub(crate) struct KeyPartition {
    pub partitions: Range<usize>,
    pub partition_count: usize,
    pub hash_order: KeyOrder,
}

impl KeyPartition {
    /// Returns whether it has the key with `hash`, which is [`NULL_PREFIX`] for a null key.
    #[inline(always)]
    pub fn contains(&self, hash: u64) -> bool {
        self.partitions.contains(&get_prefix_partition(hash, self.partition_count))
    }
}

/// What an operator requests of its input at run time. It is pushed down to the scans.
#[derive(Clone)]
pub(crate) struct ScanPushdown<'a> {
    /// Determines the prefixes of the records.
    pub key_order: KeyOrder,
    /// The filter on the records' own key.
    pub runtime_filter: Option<&'a dyn RuntimeFilter>,
    /// Whether `runtime_filter` may be bypassed while it rejects few rows.
    pub allows_filter_bypass: bool,
    /// Whether the operator needs the rows that are known to have no match.
    pub keeps_unmatched: bool,
    /// Whether a scan must report its morsels, so that the output keeps the input order.
    pub preserves_order: bool,
    pub pushed_filters: Vec<PushedRuntimeFilter<'a>>,
    /// Restricts a scan, exactly, to the rows whose own key is in it. That key must be [total](Key::is_total).
    pub partition: Option<KeyPartition>,
    /// The keys of `runtime_filter`, by which a scan prunes its table. Only for a key of one column.
    pub build_keys: Option<Arc<BuildKeys>>,
    pub chunk_copy: Option<ChunkCopyRequest<'a>>,
    /// Receives the counts of the records.
    pub metrics: &'a Mutex<KeyMetrics>,
}

impl<'a> ScanPushdown<'a> {
    /// Requests all rows, in any order.
    pub fn new(key_order: KeyOrder, metrics: &'a Mutex<KeyMetrics>) -> Self {
        Self {
            key_order,
            runtime_filter: None,
            allows_filter_bypass: true,
            keeps_unmatched: true,
            preserves_order: false,
            pushed_filters: Vec::new(),
            partition: None,
            build_keys: None,
            chunk_copy: None,
            metrics,
        }
    }
}

/// One thread's state for a runtime filter, which tracks its pass rate.
pub(crate) struct RuntimeFilterProbe<'a> {
    filter: &'a dyn RuntimeFilter,
    may_match: Vec<bool>,
    pass_rate: PassRateTracker,
}

impl<'a> RuntimeFilterProbe<'a> {
    pub fn new(filter: &'a dyn RuntimeFilter) -> Self {
        Self { filter, may_match: Vec::new(), pass_rate: PassRateTracker::new(MAX_PASSED_EIGHTHS) }
    }

    /// Returns whether to apply the filter to the next `row_count` rows, or to bypass it.
    pub fn should_apply(&mut self, row_count: usize) -> bool {
        self.pass_rate.should_apply(row_count)
    }

    /// Replaces the rejected `hashes` with [`NULL_PREFIX`].
    #[inline(always)]
    pub fn apply_filter(&mut self, hashes: &mut [u64]) {
        self.filter.test_membership(hashes, &mut self.may_match);
        for (hash, may_match) in hashes.iter_mut().zip(&self.may_match) {
            *hash = select_unpredictable(*may_match, *hash, NULL_PREFIX);
        }
        self.pass_rate.record_batch(hashes.len(), self.may_match.iter().filter(|may_match| **may_match).count());
    }
}

/// Applies [`ScanPushdown::runtime_filter`] on one thread, and counts and samples the keys that reach it.
pub(crate) struct MeteredFilterProbe<'a> {
    probe: Option<RuntimeFilterProbe<'a>>,
    allows_bypass: bool,
    pub local_metrics: KeyMetrics,
    shared_metrics: &'a Mutex<KeyMetrics>,
    pub needs_samples: bool,
}

impl<'a> MeteredFilterProbe<'a> {
    pub fn new(pushdown: &ScanPushdown<'a>) -> Self {
        Self {
            probe: pushdown.runtime_filter.map(RuntimeFilterProbe::new),
            allows_bypass: pushdown.allows_filter_bypass,
            local_metrics: KeyMetrics::default(),
            shared_metrics: pushdown.metrics,
            needs_samples: true,
        }
    }

    /// Samples the keys of a batch, which `get_key` returns by index. Call it before [`Self::apply_filter`].
    pub fn sample_keys<'k>(&mut self, prefixes: &[u64], get_key: impl Fn(usize) -> &'k [u8]) {
        if self.needs_samples {
            let keys = (0..prefixes.len()).filter(|index| prefixes[*index] != NULL_PREFIX).map(get_key);
            self.needs_samples = self.shared_metrics.lock().add_samples(keys);
        }
    }

    /// Counts a batch, and replaces the rejected `prefixes` with [`NULL_PREFIX`].
    pub fn apply_filter(&mut self, prefixes: &mut [u64]) {
        dispatch_simd(
            #[inline(always)]
            || {
                let null_key_count = count_null_prefixes(prefixes);
                self.local_metrics.row_count += prefixes.len() as u64;
                self.local_metrics.null_key_count += null_key_count;
                if let Some(probe) = &mut self.probe
                    && (!self.allows_bypass || probe.should_apply(prefixes.len()))
                {
                    probe.apply_filter(prefixes);
                    self.local_metrics.rejected_count += count_null_prefixes(prefixes) - null_key_count;
                }
            },
        );
    }
}

impl Drop for MeteredFilterProbe<'_> {
    fn drop(&mut self) {
        self.shared_metrics.lock().merge_counts(&self.local_metrics);
    }
}

#[inline(always)]
fn count_null_prefixes(prefixes: &[u64]) -> u64 {
    prefixes.iter().filter(|prefix| **prefix == NULL_PREFIX).count() as u64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pass_rate::{BYPASS_ROW_COUNT, TRIAL_ROW_COUNT};

    struct OddHashes;

    impl RuntimeFilter for OddHashes {
        fn test_membership(&self, hashes: &[u64], may_match: &mut Vec<bool>) {
            *may_match = hashes.iter().map(|hash| hash % 2 == 1).collect();
        }
    }

    #[test]
    fn filter_is_bypassed_only_while_it_rejects_few_rows() {
        let mut probe = RuntimeFilterProbe::new(&OddHashes);
        let mut hashes = [1, 2].repeat(TRIAL_ROW_COUNT / 2);
        probe.apply_filter(&mut hashes);
        assert_eq!(hashes[..2], [1, NULL_PREFIX]);
        assert!(probe.should_apply(1));
        probe.apply_filter(&mut [1; TRIAL_ROW_COUNT]);
        assert!(!probe.should_apply(BYPASS_ROW_COUNT - 1) && probe.should_apply(1));
    }
}
