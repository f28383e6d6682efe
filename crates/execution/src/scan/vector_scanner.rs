//! One thread's scan state for vectors: applies the predicate, and pushes them to the sink. The join above tests the keys.

use parking_lot::Mutex;
use spilljoin_common::Result;
use spilljoin_planner::PhysicalScan;
use spilljoin_types::ColumnBatch;

use super::partition_filter::PartitionFilter;
use crate::context::ExecutionContext;
use crate::metrics::ScanMetrics;
use crate::pipeline::LocalSink;
use crate::runtime_filter::ScanPushdown;
use crate::vector::{ALL_ROWS, VectorPredicate, VectorSelector};

pub(super) struct VectorScanner<'a> {
    predicate: Option<VectorPredicate>,
    partition_filter: Option<PartitionFilter<'a>>,
    selection: Vec<u32>,
    selector: VectorSelector,
    local_metrics: ScanMetrics,
    shared_metrics: &'a Mutex<ScanMetrics>,
}

impl<'a> VectorScanner<'a> {
    /// Returns `None` if the scan can fail, because only rows have the location for an error.
    pub fn new(
        plan: &'a PhysicalScan<'a>,
        pushdown: &'a ScanPushdown<'a>,
        context: &'a ExecutionContext<'a>,
    ) -> Option<Self> {
        let scan = plan.logical;
        let create_filter = |partition| PartitionFilter::new(partition, &plan.layout.key, context);
        (!scan.can_fail()).then(|| Self {
            predicate: scan.predicate.as_ref().map(|predicate| VectorPredicate::new(predicate, &context.cache_pool)),
            partition_filter: pushdown.partition.as_ref().map(create_filter),
            selection: Vec::new(),
            selector: VectorSelector::default(),
            local_metrics: ScanMetrics::default(),
            shared_metrics: &context.metrics.scans[scan.input_index],
        })
    }

    /// Pushes the selected rows of `batch` to `sink`.
    pub fn push_batch(&mut self, batch: &ColumnBatch<'_>, sink: &mut dyn LocalSink) -> Result<()> {
        ALL_ROWS[..batch.row_count].clone_into(&mut self.selection);
        if let Some(predicate) = &mut self.predicate {
            predicate.select_rows(batch, &mut self.selection);
        }
        self.local_metrics.read_count += batch.row_count as u64;
        self.local_metrics.selected_count += self.selection.len() as u64;
        if let Some(filter) = &mut self.partition_filter {
            filter.select_rows(batch, &mut self.selection);
        }
        let row_count = self.selection.len();
        if row_count == batch.row_count {
            return sink.push_vectors(batch);
        }
        let vectors = self.selector.select(batch.vectors.iter().map(|vector| (*vector, Some(&self.selection[..]))));
        sink.push_vectors(&ColumnBatch { vectors: &vectors, row_count })
    }
}

impl Drop for VectorScanner<'_> {
    fn drop(&mut self) {
        self.shared_metrics.lock().merge(&self.local_metrics);
    }
}
