//! Late materialization: applies a scan's predicate and runtime filters inside a columnar reader, before the other
//! columns are decoded.
//!
//! It is only an optimization. The rows that it keeps go through the scan like any others, so it counts only the rows
//! that it rejects, and keeps all rows of a batch in which an expression fails.

use parking_lot::Mutex;
use spilljoin_expr::Key;
use spilljoin_planner::{PhysicalScan, list_key_columns};
use spilljoin_types::{ColumnBatch, NULL_INDEX, RowFilter};

use super::partition_filter::PartitionFilter;
use crate::context::ExecutionContext;
use crate::metrics::ScanMetrics;
use crate::pass_rate::PassRateTracker;
use crate::runtime_filter::{MeteredFilterProbe, RuntimeFilter, ScanPushdown};
use crate::vector::{ALL_ROWS, KeyProbe, VectorPredicate, retain_rows};

/// A row that passes is tested twice.
const MAX_PASSED_EIGHTHS: usize = 4;

pub(super) struct Prefilter<'a> {
    pushdown: &'a ScanPushdown<'a>,
    columns: Vec<usize>,
    predicate: Option<VectorPredicate>,
    checks: Vec<VectorPredicate>,
    partition_filter: Option<PartitionFilter<'a>>,
    pushed_filters: Vec<KeyFilter<'a>>,
    own_filter: Option<KeyFilter<'a>>,
    /// Whether it has key filters, and the sample of the keys is complete.
    tests_keys: bool,
    pass_rate: PassRateTracker,
    key_meter: MeteredFilterProbe<'a>,
    local_metrics: ScanMetrics,
    shared_metrics: &'a Mutex<ScanMetrics>,
}

/// A runtime filter, with the key that it tests.
struct KeyFilter<'a> {
    keys: KeyProbe<'a>,
    filter: &'a dyn RuntimeFilter,
    results: Vec<u32>,
}

impl<'a> KeyFilter<'a> {
    fn new(key: &'a Key, filter: &'a dyn RuntimeFilter, context: &ExecutionContext<'_>) -> Self {
        let key_order = filter.get_key_order().unwrap_or(context.hash_order);
        Self { keys: KeyProbe::new(key, key_order, &context.cache_pool), filter, results: Vec::new() }
    }

    /// Removes the rejected rows from `selection`, and returns how many of them have a null key.
    fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) -> u64 {
        let mut may_match = Vec::new();
        let null_key_count = self.keys.probe(batch, selection, &mut self.results, |keys, results| {
            self.filter.test_membership(keys.prefixes, &mut may_match);
            for (result, may_match) in results.iter_mut().zip(&may_match) {
                *result = if *may_match { 0 } else { NULL_INDEX };
            }
        });
        retain_rows(selection, &self.results, |result| result != NULL_INDEX);
        null_key_count
    }
}

impl<'a> Prefilter<'a> {
    /// Returns `None` if the scan rejects no rows. If it `yields_vectors`, they are partitioned just as cheaply later.
    pub fn new(
        plan: &'a PhysicalScan<'a>,
        pushdown: &'a ScanPushdown<'a>,
        yields_vectors: bool,
        context: &'a ExecutionContext<'a>,
    ) -> Option<Self> {
        let (scan, key) = (plan.logical, &plan.layout.key);
        // A key that fails or does not parse must reach the operator that reports it.
        let may_drop_rows = !pushdown.keeps_unmatched && key.is_total();
        let pushed =
            Vec::from_iter(pushdown.pushed_filters.iter().filter(|pushed| may_drop_rows && pushed.key.is_total()));
        let own_filter = pushdown.runtime_filter.filter(|_| may_drop_rows);
        let partition = pushdown.partition.as_ref().filter(|_| !yields_vectors);
        let own_key = (own_filter.is_some() || partition.is_some()).then_some(key);
        let keys = pushed.iter().map(|pushed| &pushed.key).chain(own_key);
        let mut columns = Vec::from_iter(scan.list_predicate_columns().chain(keys.flat_map(list_key_columns)));
        columns.sort_unstable();
        columns.dedup();
        let create_predicate = |predicate| VectorPredicate::new(predicate, &context.cache_pool);
        (scan.predicate.is_some() || own_key.is_some() || !pushed.is_empty()).then(|| Self {
            pushdown,
            columns,
            predicate: scan.predicate.as_ref().map(create_predicate),
            checks: scan.checks.iter().map(create_predicate).collect(),
            partition_filter: partition.map(|partition| PartitionFilter::new(partition, key, context)),
            pushed_filters: pushed.iter().map(|pushed| KeyFilter::new(&pushed.key, pushed.filter, context)).collect(),
            own_filter: own_filter.map(|filter| KeyFilter::new(key, filter, context)),
            tests_keys: false,
            pass_rate: PassRateTracker::new(MAX_PASSED_EIGHTHS),
            key_meter: MeteredFilterProbe::new(pushdown),
            local_metrics: ScanMetrics::default(),
            shared_metrics: &context.metrics.scans[scan.input_index],
        })
    }

    fn has_key_filters(&self) -> bool {
        self.own_filter.is_some() || !self.pushed_filters.is_empty()
    }

    fn apply_key_filters(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) {
        let selected_count = selection.len();
        self.pushed_filters.iter_mut().for_each(|filter| _ = filter.select_rows(batch, selection));
        self.local_metrics.pushed_filter_rejected_count += (selected_count - selection.len()) as u64;
        if let Some(filter) = &mut self.own_filter {
            let tested_count = selection.len();
            let null_key_count = filter.select_rows(batch, selection);
            let (metrics, dropped_count) = (&mut self.key_meter.local_metrics, (tested_count - selection.len()) as u64);
            metrics.row_count += dropped_count;
            metrics.null_key_count += null_key_count;
            metrics.rejected_count += dropped_count - null_key_count;
        }
    }
}

impl RowFilter for Prefilter<'_> {
    fn columns(&self) -> &[usize] {
        &self.columns
    }

    fn should_apply(&mut self, row_count: usize) -> bool {
        // The sample must have each key once, so it is taken from the rows that the reader returns.
        self.tests_keys = self.tests_keys || (self.has_key_filters() && !self.pushdown.metrics.lock().needs_samples());
        (self.predicate.is_some() || self.partition_filter.is_some() || self.tests_keys)
            && self.pass_rate.should_apply(row_count)
    }

    fn select_rows(&mut self, batch: &ColumnBatch<'_>, selection: &mut Vec<u32>) {
        let has_no_error = self.predicate.as_mut().is_none_or(|predicate| predicate.select_rows(batch, selection))
            && self.checks.iter_mut().all(|check| check.select_rows(batch, &mut selection.clone()));
        if !has_no_error {
            return ALL_ROWS[..batch.row_count].clone_into(selection);
        }
        let selected_count = selection.len();
        if let Some(filter) = &mut self.partition_filter {
            filter.select_rows(batch, selection);
        }
        if self.tests_keys {
            self.apply_key_filters(batch, selection);
        }
        self.local_metrics.selected_count += (selected_count - selection.len()) as u64;
        self.local_metrics.read_count += (batch.row_count - selection.len()) as u64;
        if self.tests_keys || !self.has_key_filters() {
            self.pass_rate.record_batch(batch.row_count, selection.len());
        }
    }
}

impl Drop for Prefilter<'_> {
    fn drop(&mut self) {
        self.shared_metrics.lock().merge(&self.local_metrics);
    }
}
