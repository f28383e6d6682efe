//! Cardinality and size estimates from samples. A wrong estimate affects only the running time.

use spilljoin_common::KIB;
use spilljoin_sort::{ExternalSorter, KeyOrder};

use crate::join_side::JoinSide::{self, Left, Right};
use crate::logical::LogicalJoin;

/// A pipe whose sample is below both of these limits is assumed to have ended.
const SHORT_PIPE_BYTES: usize = 16 * KIB;
const SHORT_PIPE_ROWS: usize = 4096;
/// The number of segments into which a sample is divided to detect clustering.
const SAMPLE_SEGMENT_COUNT: usize = 4;
/// The ratio between two segments' selectivities above which the selected rows count as clustered.
const CLUSTERING_RATIO: f64 = 4.0;
/// The fraction of a seekable table that may lie between two sampled positions.
const UNSAMPLED_GAP_FRACTION: f64 = 1.0 / 16.0;
/// What an interval index needs for a row, beyond the size of its record.
const INDEX_ROW_BYTES: u64 = 7;

/// The result of running a scan on a sample of its table.
#[derive(Default)]
pub struct TableSample {
    /// The provider's estimate of the table's rows; `None` for a pipe.
    pub table_row_count: Option<u64>,
    /// The bytes of the sampled input.
    pub input_bytes: usize,
    /// The bytes of the records that the scan produced.
    pub record_bytes: usize,
    /// The rows read and the rows selected in each batch, in table order.
    pub batch_counts: Vec<(usize, usize)>,
    /// See [`Estimate::hashes`].
    pub hashes: Vec<u64>,
    /// See [`Estimate::keys`].
    pub keys: Vec<Vec<u8>>,
    /// See [`Estimate::sort_orders`].
    pub sort_orders: Vec<KeyOrder>,
}

/// The estimated output of a plan node.
#[derive(Clone, Debug, Default)]
pub struct Estimate {
    /// The row count before any predicate; `None` if it is unknown.
    pub input_row_count: Option<u64>,
    /// The fraction of those rows that is selected.
    pub selectivity: f64,
    /// How much higher the selectivity may be, given the parts of the table that were not sampled.
    selectivity_margin: f64,
    mean_record_bytes: f64,
    /// Whether the sample is the whole table, or comes from positions all over it.
    pub is_evenly_sampled: bool,
    /// The hashes of the sampled keys.
    pub hashes: Vec<u64>,
    /// The first sampled keys, for warnings about a scan that pruned every row.
    pub keys: Vec<Vec<u8>>,
    /// The key orders in which the sample is sorted.
    pub sort_orders: Vec<KeyOrder>,
}

impl Estimate {
    /// Derives the estimate of a scan. A table that is not `seekable` is sampled only at the start of each file or row
    /// group.
    pub(crate) fn from_sample(sample: TableSample, is_seekable: bool) -> Self {
        let (read_count, selected_count) = sum_counts(&sample.batch_counts);
        let is_whole_table = sample.table_row_count.is_some_and(|row_count| row_count <= read_count as u64);
        let unsampled_fraction = if is_seekable { UNSAMPLED_GAP_FRACTION } else { 1.0 };
        let is_uncertain = !is_whole_table && is_clustered(&sample.batch_counts);
        let is_short_pipe = sample.input_bytes < SHORT_PIPE_BYTES && read_count < SHORT_PIPE_ROWS;
        Self {
            input_row_count: sample.table_row_count.or(is_short_pipe.then_some(read_count as u64)),
            selectivity: if read_count == 0 { 1.0 } else { (selected_count as f64).max(0.5) / read_count as f64 },
            selectivity_margin: if is_uncertain { unsampled_fraction } else { 0.0 },
            mean_record_bytes: if selected_count == 0 {
                sample.input_bytes as f64 / read_count.max(1) as f64
            } else {
                sample.record_bytes as f64 / selected_count as f64
            },
            is_evenly_sampled: is_whole_table || is_seekable,
            hashes: sample.hashes,
            keys: sample.keys,
            sort_orders: sample.sort_orders,
        }
    }

    /// Estimates the output of `join` as a foreign-key join: each row of the larger input has one match.
    pub(crate) fn from_join(join: &LogicalJoin, inputs: [&Self; 2]) -> Self {
        let [left, right] = inputs;
        let input_row_count = match left.input_row_count.zip(right.input_row_count) {
            _ if !join.emits_pairs() || join.picks_one_right_row() => left.input_row_count,
            Some((left, right)) if !join.has_key() && join.range.is_none() => Some(left.saturating_mul(right)),
            row_counts => row_counts.map(|(left, right)| left.max(right)),
        };
        let get_selectivity =
            |side: JoinSide| if join.emits_unmatched(side.opposite()) { 1.0 } else { inputs[side].selectivity };
        let get_max_selectivity = |side: JoinSide| (get_selectivity(side) + inputs[side].selectivity_margin).min(1.0);
        let selectivity = get_selectivity(Left) * get_selectivity(Right);
        Self {
            input_row_count,
            selectivity,
            selectivity_margin: get_max_selectivity(Left) * get_max_selectivity(Right) - selectivity,
            mean_record_bytes: left.mean_record_bytes + if join.emits_pairs() { right.mean_record_bytes } else { 0.0 },
            ..Self::default()
        }
    }

    /// Returns the number of output rows.
    pub fn get_row_count(&self) -> Option<u64> {
        self.input_row_count.map(|row_count| (row_count as f64 * self.selectivity) as u64)
    }

    /// Returns the number of rows that share the key of a typical row, from the sample's collision probability.
    pub fn get_rows_per_key(&self) -> f64 {
        let mut hashes = self.hashes.clone();
        hashes.sort_unstable();
        let count_pairs = |row_count: usize| (row_count * row_count.saturating_sub(1)) as f64;
        let equal_pairs: f64 = hashes.chunk_by(PartialEq::eq).map(|group| count_pairs(group.len())).sum();
        1.0 + self.get_row_count().unwrap_or(0) as f64 * equal_pairs / count_pairs(hashes.len()).max(1.0)
    }

    /// Returns the total size of the output records.
    pub fn get_record_bytes(&self) -> Option<u64> {
        self.get_row_count().map(|row_count| (row_count as f64 * self.mean_record_bytes) as u64)
    }

    /// Returns the size of a hash table of the output; `u64::MAX` if it is unknown.
    pub fn get_table_bytes(&self) -> u64 {
        let Some((row_count, bytes)) = self.get_row_count().zip(self.get_record_bytes()) else { return u64::MAX };
        // The caps prevent overflow for a cross join.
        ExternalSorter::estimate_table_bytes(row_count.min(1 << 50), bytes.min(1 << 60))
    }

    /// Returns the size of an interval index of the output, whose arrays replace the bounds in its records.
    pub(crate) fn get_index_bytes(&self) -> u64 {
        let bytes = self.get_record_bytes().zip(self.get_row_count());
        bytes.map_or(u64::MAX, |(bytes, row_count)| bytes.saturating_add(row_count.saturating_mul(INDEX_ROW_BYTES)))
    }

    /// Returns [`Self::get_table_bytes`] at the highest selectivity that the sample allows.
    pub(crate) fn get_max_table_bytes(&self) -> u64 {
        let selectivity = (self.selectivity + self.selectivity_margin).min(1.0);
        Self { selectivity, hashes: Vec::new(), keys: Vec::new(), sort_orders: Vec::new(), ..*self }.get_table_bytes()
    }
}

fn sum_counts(batch_counts: &[(usize, usize)]) -> (usize, usize) {
    batch_counts.iter().fold((0, 0), |sums, counts| (sums.0 + counts.0, sums.1 + counts.1))
}

/// Returns whether the selectivity depends on the position in the table: some segment of the sample selects no row, or
/// far fewer than another.
fn is_clustered(batch_counts: &[(usize, usize)]) -> bool {
    let segments = batch_counts.chunks(batch_counts.len().div_ceil(SAMPLE_SEGMENT_COUNT).max(1));
    let selectivities = segments.map(sum_counts).map(|(read, selected)| selected as f64 / read as f64);
    let (min, max) = selectivities.fold((1.0, 0.0), |(min, max), value| (value.min(min), value.max(max)));
    min == 0.0 || CLUSTERING_RATIO * min < max
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn clustered_selection_widens_the_upper_bound() {
        let estimate = |selected_counts: [usize; 4]| {
            let batch_counts = selected_counts.map(|count| (100, count)).into();
            let sample = TableSample { table_row_count: Some(40_000), batch_counts, ..TableSample::default() };
            Estimate::from_sample(sample, false)
        };
        let (uniform, clustered) = (estimate([25; 4]), estimate([100, 0, 0, 0]));
        assert_eq!([uniform.get_row_count(), clustered.get_row_count()], [Some(10_000); 2]);
        assert_eq!(uniform.get_max_table_bytes(), uniform.get_table_bytes());
        assert_eq!(clustered.get_max_table_bytes(), 4 * clustered.get_table_bytes());
    }
}
