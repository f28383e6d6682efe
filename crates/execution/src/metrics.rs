//! Operator metrics. Each thread counts privately and merges when it finishes; cluster tasks merge the same way.

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spilljoin_common::KIB;
use spilljoin_planner::{PhysicalPlan, Strategy};

/// The approximate size of the keys that are kept from each join input for warnings.
const KEY_SAMPLE_BYTES: usize = 32 * KIB;
/// The number of those keys that a cluster task reports.
const TASK_SAMPLE_COUNT: usize = 32;

/// The metrics of all operators of a plan.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct PlanMetrics {
    /// By input index.
    pub scans: Vec<Mutex<ScanMetrics>>,
    /// By step index.
    pub joins: Vec<JoinMetrics>,
    /// The keys that reach the operator above the topmost scan or join.
    pub root_keys: Mutex<KeyMetrics>,
    /// The stored keys of a key file that do not convert to the type of the table's key.
    pub unparsed_saved_keys: Mutex<UnparsedKeys>,
    /// The rows or keys that a plan without joins wrote.
    pub output_row_count: Mutex<u64>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct ScanMetrics {
    pub read_count: u64,
    /// The rows that satisfy the scan's predicate.
    pub selected_count: u64,
    /// The rows that the runtime filter of a later join rejected.
    pub pushed_filter_rejected_count: u64,
    /// Whether rows were pruned by a predicate that includes the keys of a later join.
    pub is_pruned_for_later_join: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct JoinMetrics {
    pub inputs: [Mutex<KeyMetrics>; 2],
    pub output: Mutex<JoinOutputMetrics>,
    /// The algorithm that ran.
    pub algorithm: Mutex<Strategy>,
}

/// The rows that reach one input of an operator.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct KeyMetrics {
    pub row_count: u64,
    pub null_key_count: u64,
    /// The rows that the operator's own runtime filter rejected.
    pub rejected_count: u64,
    pub unparsed: UnparsedKeys,
    /// The first keys.
    pub samples: Vec<Vec<u8>>,
    sample_bytes: usize,
}

/// The keys that do not parse as their comparison type. They also count as null keys.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct UnparsedKeys {
    pub key_count: u64,
    /// The row ID and the description of the first.
    pub first: Option<(u64, String)>,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct JoinOutputMetrics {
    /// The rows of each side that have a match.
    pub matched_counts: [u64; 2],
    pub row_count: u64,
    /// Whether any key occurs on both sides.
    pub has_common_key: bool,
    /// Of the keys that repeat on both sides, the one with the most pairs, and its row count on each side.
    pub largest_group: Option<(Vec<u8>, [u64; 2])>,
}

impl PlanMetrics {
    pub fn new(plan: &PhysicalPlan<'_>) -> Self {
        Self {
            scans: plan.list_scans().iter().map(|_| Mutex::default()).collect(),
            joins: plan.list_joins().iter().map(|_| JoinMetrics::default()).collect(),
            ..Self::default()
        }
    }

    /// Adds the scan and join metrics of a cluster task that ran the same plan.
    pub fn merge(&mut self, other: &Self) {
        self.scans.resize_with(self.scans.len().max(other.scans.len()), Mutex::default);
        self.joins.resize_with(self.joins.len().max(other.joins.len()), JoinMetrics::default);
        for (scan, other) in self.scans.iter_mut().zip(&other.scans) {
            scan.get_mut().merge(&other.lock());
        }
        for (join, other) in self.joins.iter_mut().zip(&other.joins) {
            for (input, other) in join.inputs.iter_mut().zip(&other.inputs) {
                let (input, other) = (input.get_mut(), other.lock());
                input.merge_counts(&other);
                input.samples.extend(other.samples.iter().take(TASK_SAMPLE_COUNT - input.samples.len()).cloned());
            }
            join.output.get_mut().merge(&other.output.lock());
        }
    }

    /// Returns the number of rows in the query's result.
    pub fn get_result_row_count(&self) -> u64 {
        self.joins.last().map_or(*self.output_row_count.lock(), |join| join.output.lock().row_count)
    }
}

impl ScanMetrics {
    pub fn merge(&mut self, other: &Self) {
        self.read_count += other.read_count;
        self.selected_count += other.selected_count;
        self.pushed_filter_rejected_count += other.pushed_filter_rejected_count;
        self.is_pruned_for_later_join |= other.is_pruned_for_later_join;
    }

    /// Returns whether rows may have been dropped because a later join cannot match them.
    pub fn has_dropped_rows(&self) -> bool {
        self.pushed_filter_rejected_count > 0 || self.is_pruned_for_later_join
    }
}

impl KeyMetrics {
    /// Adds everything but the samples of `other`.
    pub fn merge_counts(&mut self, other: &Self) {
        self.row_count += other.row_count;
        self.null_key_count += other.null_key_count;
        self.rejected_count += other.rejected_count;
        self.unparsed.key_count += other.unparsed.key_count;
        self.unparsed.first = self.unparsed.first.take().into_iter().chain(other.unparsed.first.clone()).min();
    }

    pub fn needs_samples(&self) -> bool {
        self.sample_bytes < KEY_SAMPLE_BYTES
    }

    /// Adds `keys` to the samples, and returns whether there is capacity for more.
    pub fn add_samples<'a>(&mut self, keys: impl Iterator<Item = &'a [u8]>) -> bool {
        for key in keys {
            if !self.needs_samples() {
                return false;
            }
            self.sample_bytes += key.len() + 2 * size_of::<Vec<u8>>();
            self.samples.push(key[..key.len().min(KEY_SAMPLE_BYTES)].to_vec());
        }
        true
    }
}

impl UnparsedKeys {
    /// Counts `key_count` keys. `describe` is called for the first, which is in the row `row_id`.
    #[cold]
    pub fn add_keys(&mut self, key_count: usize, row_id: u64, describe: impl FnOnce() -> String) {
        self.key_count += key_count as u64;
        self.first.get_or_insert_with(|| (row_id, describe()));
    }
}

impl JoinOutputMetrics {
    /// Updates [`Self::largest_group`]. Of two keys with equally many pairs, the lower wins.
    pub fn record_group(&mut self, key: &[u8], row_counts: [u64; 2]) {
        let count_pairs = |[left, right]: [u64; 2]| u128::from(left) * u128::from(right);
        let is_larger = |(largest_key, largest_counts): &(Vec<u8>, [u64; 2])| {
            (count_pairs(row_counts), &largest_key[..]) > (count_pairs(*largest_counts), key)
        };
        if self.largest_group.as_ref().is_none_or(is_larger) {
            self.largest_group = Some((key.to_vec(), row_counts));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.matched_counts = [0, 1].map(|side| self.matched_counts[side] + other.matched_counts[side]);
        self.row_count += other.row_count;
        self.has_common_key |= other.has_common_key;
        if let Some((key, row_counts)) = &other.largest_group {
            self.record_group(key, *row_counts);
        }
    }
}
