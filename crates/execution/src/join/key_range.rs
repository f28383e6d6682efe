//! Pruning by key: lets the probe side's scan skip the sections of its table that contain no key of the build side.
//!
//! A small build side gives its sorted, distinct keys. A larger one gives only their minimum and maximum.

use std::sync::Arc;

use spilljoin_common::Reservation;
use spilljoin_planner::is_null_key;
use spilljoin_types::{DataType, Value};

use super::context::JoinContext;
use crate::build_keys::BuildKeys;
use crate::runtime_filter::ScanPushdown;

/// The keys of a build side up to this size are always visited.
const SMALL_TABLE_ROW_COUNT: u64 = 1 << 16;
/// One thread visits and sorts the keys, so more of them need a scan this many times their number.
const MIN_SCAN_TO_TABLE_RATIO: u64 = 16;
/// Up to this many distinct keys are listed for a scan of any size.
const SMALL_LIST_KEY_COUNT: u64 = 1 << 10;
const MAX_LIST_KEY_COUNT: u64 = 1 << 16;
/// The list may take the join's unused memory divided by this, which leaves the rest for the vectorized probe.
const LIST_MEMORY_DIVISOR: usize = 4;
/// Upper bound on the allocator's overhead for one text key.
const ALLOCATION_OVERHEAD_BYTES: usize = 32;

/// Gives `pushdown` the keys of the build side, if the probe side's key is one column that a scan may prune by. Returns
/// their memory in bytes. `list_keys` yields the `row_count` encoded keys of a build side of `used_bytes`.
pub(super) fn push_down_keys<'k, I: Iterator<Item = &'k [u8]>>(
    join: &JoinContext<'_>,
    list_keys: impl Fn() -> I,
    row_count: usize,
    used_bytes: usize,
    pushdown: &mut ScanPushdown<'_>,
) -> usize {
    let (input, key) = (&join.plan.inputs[join.probe_side()], &join.plan.logical.sides[join.probe_side()].key);
    let scans = input.list_scans().into_iter().filter(|scan| scan.logical.table.has_statistics());
    let scan_row_count = scans.map(|scan| scan.estimate.input_row_count.unwrap_or(u64::MAX)).max();
    let Some(max_row_count) = scan_row_count.map(|row_count| row_count / MIN_SCAN_TO_TABLE_RATIO) else { return 0 };
    if row_count as u64 > max_row_count.max(SMALL_TABLE_ROW_COUNT) {
        return 0;
    }
    let collector = KeyCollector {
        join,
        max_key_count: row_count.min(max_row_count.clamp(SMALL_LIST_KEY_COUNT, MAX_LIST_KEY_COUNT) as usize),
        max_bytes: join.memory_bytes().saturating_sub(used_bytes) / LIST_MEMORY_DIVISOR,
    };
    let list_keys = || list_keys().filter(|key| !is_null_key(key));
    let keys = if let Some(column) = key.as_ordinal_column() {
        let list_units = || list_keys().filter_map(|key| column.decode_key(key));
        collector.collect_keys(list_units, |units| column.create_value(units), |_| 0)
    } else if key.as_plain_column().is_some_and(|column| !column.is_numeric)
        && matches!(key.parts()[0].data_type(), DataType::Text | DataType::DelimitedText)
    {
        let create_value = |key: &[u8]| Value::Text(key.to_vec().into());
        collector.collect_keys(list_keys, create_value, |key| key.len() + ALLOCATION_OVERHEAD_BYTES)
    } else {
        None
    };
    pushdown.build_keys = keys.map(Arc::new);
    pushdown.build_keys.as_ref().map_or(0, |keys| keys.get_memory_bytes())
}

/// Collects keys as a list within its limits, and as a range beyond them.
struct KeyCollector<'a> {
    join: &'a JoinContext<'a>,
    max_key_count: usize,
    max_bytes: usize,
}

impl KeyCollector<'_> {
    /// Returns `None` if there is no key. `get_heap_bytes` gives the memory that `create_value` allocates for a key.
    fn collect_keys<T: Ord + Copy, I: Iterator<Item = T>>(
        &self,
        list_keys: impl Fn() -> I,
        create_value: impl Fn(T) -> Value<'static>,
        get_heap_bytes: impl Fn(T) -> usize,
    ) -> Option<BuildKeys> {
        let try_collect_list = || {
            let _buffer_reservation = self.try_reserve(2 * self.max_key_count * size_of::<T>())?;
            let keys = collect_distinct(list_keys(), self.max_key_count).filter(|keys| !keys.is_empty())?;
            let bytes = keys.iter().map(|key| size_of::<Value<'_>>() + get_heap_bytes(*key)).sum();
            let reservation = self.try_reserve(bytes)?;
            Some(BuildKeys::List { sorted: keys.iter().map(|key| create_value(*key)).collect(), reservation })
        };
        try_collect_list().or_else(|| {
            let ranges = list_keys().map(|key| (key, key));
            let (min, max) = ranges.reduce(|(min, max), (key, _)| (min.min(key), max.max(key)))?;
            Some(BuildKeys::Range { min: create_value(min), max: create_value(max) })
        })
    }

    fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        let execution = self.join.execution;
        (bytes <= self.max_bytes && !execution.tuning.no_index_pruning)
            .then(|| execution.env.memory_pool.try_reserve(bytes))?
    }
}

/// Returns the sorted, distinct `items`, if there are at most `max_count`. Its buffer holds twice that many.
fn collect_distinct<T: Ord>(mut items: impl Iterator<Item = T>, max_count: usize) -> Option<Vec<T>> {
    let mut distinct = Vec::with_capacity(2 * max_count);
    while distinct.len() <= max_count {
        let sorted_count = distinct.len();
        distinct.extend(items.by_ref().take(2 * max_count - sorted_count));
        if distinct.len() == sorted_count {
            return Some(distinct);
        }
        distinct.sort_unstable();
        distinct.dedup();
    }
    None
}

#[cfg(test)]
mod tests {
    use super::collect_distinct;

    #[test]
    fn distinct_items_are_collected_up_to_the_limit() {
        let list_items = || (0..100).map(|item| item * 3 % 5);
        assert_eq!(collect_distinct(list_items(), 5), Some(vec![0, 1, 2, 3, 4]));
        assert_eq!(collect_distinct(list_items(), 4), None);
        assert_eq!(collect_distinct(list_items().chain([9]), 5), None);
    }
}
