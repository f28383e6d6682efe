//! Options for spilling, and overrides of the planner's sizes.

use std::str::FromStr;

use spilljoin_common::{Error, FaultInjector, Result, format_for_message};
use spilljoin_sort::KeyOrder;

/// Whether temporary files are compressed. It parses from `auto`, `none`, `zstd` or `zstd:LEVEL`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum SpillCompression {
    /// Only if the spill is large relative to free RAM or free disk.
    #[default]
    Auto,
    /// Always, at this zstd level.
    Zstd(i32),
    /// Never.
    None,
}

impl FromStr for SpillCompression {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let level = |text: &str| text.strip_prefix("zstd:")?.parse().ok().filter(|level| (-99..=22).contains(level));
        match text.to_ascii_lowercase().as_str() {
            "auto" => Ok(Self::Auto),
            "none" => Ok(Self::None),
            "zstd" => Ok(Self::Zstd(1)),
            other => level(other).map(Self::Zstd).ok_or_else(|| {
                Error::usage(format!(
                    "'{}' is none of auto, none, zstd and zstd:LEVEL (up to 22)",
                    format_for_message(text)
                ))
            }),
        }
    }
}

/// Overrides that make small inputs take the code paths of large ones. They exist for tests and are not stable.
#[doc(hidden)]
#[derive(Clone, Debug, Default)]
pub struct Tuning {
    /// The target size of a scan's batches.
    pub batch_bytes: Option<usize>,
    /// The size of a spill block.
    pub block_bytes: Option<usize>,
    /// The maximum size of a hash table, key set or sort buffer.
    pub max_table_bytes: Option<usize>,
    /// The maximum size of one key's rows that a merge join buffers.
    pub max_group_bytes: Option<usize>,
    /// The maximum number of runs in one merge pass.
    pub fan_in: Option<usize>,
    /// The maximum size of inputs whose left order is kept without being requested.
    pub max_ordered_input_bytes: Option<u64>,
    /// Gives every key the same hash.
    pub constant_hash: bool,
    /// Disables predicate pushdown through joins.
    pub no_pushdown: bool,
    /// Makes columnar readers decode every column of every row.
    pub no_late_materialization: bool,
    /// Makes joins take and emit only records.
    pub no_vectors: bool,
    /// Makes hash tables hash the digits of integer keys.
    pub no_integer_tables: bool,
    /// Makes scans prune only whole row groups, by their bounds and by the one range of a build side's keys.
    pub no_index_pruning: bool,
    /// Opens every file of a partitioned table.
    pub no_file_pruning: bool,
    /// Prunes the files of a partitioned table by filters only, and not by the keys of another table.
    pub no_file_pruning_by_keys: bool,
    /// The minimum size of a row group whose column chunks are copied to the output.
    pub min_copied_row_count: Option<u64>,
    /// Selects the operations that fail.
    pub faults: FaultInjector,
}

impl Tuning {
    /// Returns `bytes`, capped at [`Self::max_table_bytes`].
    pub fn limit_table_bytes(&self, bytes: usize) -> usize {
        self.max_table_bytes.map_or(bytes, |max_bytes| max_bytes.min(bytes))
    }

    /// Returns the key order of hash tables and hash-sorted runs.
    pub fn get_hash_order(&self) -> KeyOrder {
        if self.constant_hash { KeyOrder::ConstantHash } else { KeyOrder::Hash }
    }
}
