//! Runs a scan on a sample of its table, for the planner's estimates.

use parking_lot::Mutex;
use spilljoin_common::Result;
use spilljoin_planner::{PhysicalScan, TableSample};
use spilljoin_sort::{KeyOrder, NULL_PREFIX};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::ScanRequest;

use super::batch_scanner::BatchScanner;
use super::order_check::OrderCheck;
use crate::record::RecordBuffer;
use crate::runtime_filter::ScanPushdown;

const MAX_HASH_COUNT: usize = 8192;

pub(crate) fn sample_scan(
    scan: &PhysicalScan<'_>,
    request: &ScanRequest,
    hash_order: KeyOrder,
    env: &RuntimeEnv,
) -> Result<TableSample> {
    let (key_metrics, scan_metrics) = (Mutex::default(), Mutex::default());
    let pushdown = ScanPushdown::new(hash_order, &key_metrics);
    let mut scanner = BatchScanner::new(scan.logical, &scan.layout, &pushdown, &scan_metrics, env);
    let (mut sample, mut records, mut order_check) =
        (TableSample::default(), RecordBuffer::default(), OrderCheck::default());
    let table_row_count = scan.logical.table.sample(request, &mut |batch| {
        sample.input_bytes += batch.bytes.len();
        for rows in BatchScanner::list_row_ranges(batch) {
            records.clear();
            // The real scan reports an invalid value, with its true line.
            if scanner
                .select_rows(batch, rows.clone())
                .and_then(|()| scanner.materialize_rows(batch, &mut records))
                .is_err()
            {
                continue;
            }
            sample.record_bytes += records.bytes.len();
            sample.batch_counts.push((rows.len(), records.len()));
            for (hash, record) in records.iter().filter(|(hash, _)| *hash != NULL_PREFIX) {
                sample.hashes.extend((sample.hashes.len() < MAX_HASH_COUNT).then_some(hash));
                order_check.add_key(batch.file_index, record.key(), || batch.get_row_id(0));
            }
        }
    })?;
    let keys = std::mem::take(&mut key_metrics.lock().samples);
    Ok(TableSample { table_row_count, keys, sort_orders: order_check.list_valid_orders().collect(), ..sample })
}
