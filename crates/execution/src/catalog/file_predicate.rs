//! Decides from the partition values and the statistics of a file whether a scan needs it.

use std::collections::HashSet;

use spilljoin_common::{ErrorKind, KIB, Reservation, Result};
use spilljoin_expr::{Expr, Key, KeyStatus};
use spilljoin_planner::{KeyRequirement, list_key_columns};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{PruningPredicate, ScanRequest, SectionStatistics, Value};
use xxhash_rust::xxh3::xxh3_64;

const BATCH_BYTES: usize = 64 * KIB;
/// A source with more distinct keys is unlikely to exclude a partition.
const MAX_KEY_COUNT: usize = 1 << 16;
/// The memory of a hash in a set that has just doubled.
const HASH_BYTES: usize = 32;
const PURPOSE: &str = "the keys that prune partitions";

/// The hashes of the keys that a file's `key` must be among. A collision only keeps a file.
pub(super) struct RequiredKeys {
    key: Key,
    hashes: HashSet<u64>,
    _reservation: Reservation,
}

impl RequiredKeys {
    /// Scans the source of `requirement`. Returns `None` if it has too many keys, or an error that its own scan will
    /// report with the right location.
    pub fn collect(requirement: KeyRequirement<'_>, env: &RuntimeEnv) -> Result<Option<Self>> {
        match Self::scan_source(requirement, env) {
            Err(error) if matches!(error.kind(), ErrorKind::Data | ErrorKind::Budget) => Ok(None),
            result => result,
        }
    }

    fn scan_source(
        KeyRequirement { key, source, source_key }: KeyRequirement<'_>,
        env: &RuntimeEnv,
    ) -> Result<Option<Self>> {
        let mut required_columns = vec![false; source.table.columns().len()];
        let predicate_columns = source.predicate.iter().flat_map(Expr::list_columns);
        predicate_columns.chain(list_key_columns(&source_key)).for_each(|column| required_columns[column] = true);
        let request = ScanRequest::new(required_columns, BATCH_BYTES);
        let _scan_memory =
            env.memory_pool.reserve(source.table.get_memory_requirement(&request).get_total_bytes(1), PURPOSE)?;
        let (mut hashes, mut reservation, mut encoded) =
            (HashSet::new(), env.memory_pool.reserve(0, PURPOSE)?, Vec::new());
        let mut reader = source.table.scan(&request)?.create_reader()?;
        while let Some(batch) = reader.next_batch()? {
            env.cancellation.check()?;
            reservation.grow_to((hashes.len() + batch.row_count()) * HASH_BYTES, PURPOSE)?;
            for row in 0..batch.row_count() {
                let get_value = |column| batch.get_value(row, column);
                match source.predicate.as_ref().map_or(Ok(true), |predicate| predicate.evaluate_predicate(&get_value)) {
                    Ok(true) => encoded.clear(),
                    Ok(false) => continue,
                    Err(_) => return Ok(None),
                }
                let Ok(status) = source_key.encode(&get_value, &[], &mut encoded) else { return Ok(None) };
                hashes.extend((status == KeyStatus::Valid).then(|| xxh3_64(&encoded)));
            }
            if hashes.len() > MAX_KEY_COUNT {
                return Ok(None);
            }
        }
        Ok(Some(Self { key, hashes, _reservation: reservation }))
    }

    /// A key that does not parse keeps its file, so that the scan warns about it.
    fn may_match(&self, file: &dyn SectionStatistics) -> bool {
        if list_key_columns(&self.key).into_iter().any(|column| file.get_constant(column).is_none()) {
            return true;
        }
        let (get_value, mut encoded) = (|column| file.get_constant(column).unwrap_or(Value::Null), Vec::new());
        match self.key.encode(&get_value, &[], &mut encoded) {
            Ok(KeyStatus::Valid) => self.hashes.contains(&xxh3_64(&encoded)),
            Ok(KeyStatus::Null) => false,
            _ => true,
        }
    }
}

/// Each conjunct prunes by itself: the errors in a file that has no row of the result need not be found.
pub(super) struct FilePredicate {
    conjuncts: Vec<Expr>,
    required_keys: Vec<RequiredKeys>,
    columns: Vec<usize>,
}

impl FilePredicate {
    pub fn new(conjuncts: Vec<Expr>, required_keys: Vec<RequiredKeys>) -> Self {
        let mut columns = Vec::from_iter(conjuncts.iter().flat_map(Expr::list_columns));
        columns.sort_unstable();
        columns.dedup();
        Self { conjuncts, required_keys, columns }
    }
}

impl PruningPredicate for FilePredicate {
    fn may_match(&self, file: &dyn SectionStatistics) -> bool {
        self.conjuncts.iter().all(|conjunct| conjunct.may_match_statistics(file))
            && self.required_keys.iter().all(|keys| keys.may_match(file))
    }

    fn index_columns(&self) -> &[usize] {
        &self.columns
    }
}
