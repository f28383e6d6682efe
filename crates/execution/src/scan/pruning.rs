//! The pruning predicate of a scan: the conjunction of its own predicate and the keys of the joins above it.

use std::sync::Arc;

use spilljoin_expr::Expr;
use spilljoin_planner::{PhysicalScan, Tuning};
use spilljoin_types::{PruningPredicate, SectionStatistics};

use crate::build_keys::BuildKeys;
use crate::runtime_filter::ScanPushdown;

struct ScanPredicate {
    predicate: Option<Expr>,
    /// Each key column, with the keys that it must match.
    key_columns: Vec<(usize, Arc<BuildKeys>)>,
    index_columns: Vec<usize>,
}

/// Returns the predicate that prunes the table of `scan`, if that has statistics.
pub(super) fn create_pruning_predicate(
    scan: &PhysicalScan<'_>,
    pushdown: Option<&ScanPushdown<'_>>,
    tuning: &Tuning,
) -> Option<Arc<dyn PruningPredicate>> {
    let (logical, own_key) = (scan.logical, &scan.layout.key);
    let mut key_columns = Vec::new();
    // Pruning by key must not hide a value that would be an error.
    if let Some(pushdown) = pushdown.filter(|_| !logical.can_fail() && own_key.is_total()) {
        let pushed_filters = pushdown.pushed_filters.iter().filter(|_| !tuning.no_index_pruning);
        let pushed_keys = pushed_filters.map(|pushed| (&pushed.key, &pushed.build_keys));
        for (key, build_keys) in pushed_keys.chain([(own_key, &pushdown.build_keys)]) {
            key_columns.extend(key.parts().first().and_then(Expr::as_column).zip(build_keys.clone()));
        }
    }
    let mut index_columns = Vec::new();
    if !tuning.no_index_pruning {
        index_columns.extend(logical.predicate.iter().flat_map(Expr::list_columns));
        index_columns.extend(key_columns.iter().map(|(column, _)| column));
        index_columns.sort_unstable();
        index_columns.dedup();
    }
    let predicate = ScanPredicate { predicate: logical.predicate.clone(), key_columns, index_columns };
    logical.table.has_statistics().then(|| Arc::new(predicate) as _)
}

impl PruningPredicate for ScanPredicate {
    fn may_match(&self, statistics: &dyn SectionStatistics) -> bool {
        self.predicate.as_ref().is_none_or(|predicate| predicate.may_match_statistics(statistics))
            && self.key_columns.iter().all(|(column, keys)| keys.may_match(statistics, *column))
    }

    fn index_columns(&self) -> &[usize] {
        &self.index_columns
    }
}
