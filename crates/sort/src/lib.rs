//! External merge sort of records by key. The result is an in-memory [`JoinHashTable`] or a [`RunSet`] on disk, and an
//! [`IntervalTable`] can be built from either. This crate does not depend on join semantics or file formats.
#![forbid(unsafe_code)]

mod bound;
mod entry;
mod external_sorter;
mod hash_directory;
mod hash_table;
mod integer_directory;
mod interval_blocks;
mod interval_table;
mod max_tree;
mod merge;
mod order;
mod pass_queue;
mod run;
mod run_set;
mod slab;
mod sort_result;
mod spill_manager;

pub use bound::{BoundFields, BoundRef, Interval};
pub use external_sorter::{ExternalSorter, LocalSorter};
pub use hash_table::{JoinHashTable, KeyGroupRange, ProbeBatch};
pub use interval_blocks::{IntervalBlocks, TableLimit};
pub use interval_table::{IntervalSearch, IntervalTable, TableSize};
pub use merge::{Cursor, Merger};
pub use order::{END_PREFIX, KeyOrder, NULL_PREFIX, SortOrder, get_prefix_partition, hash_key, parse_integer};
pub use pass_queue::{LocalPassQueue, PassQueue, QueuedRecord};
pub use run::{Run, RunCursor, RunWriter};
pub use run_set::RunSet;
pub use sort_result::{SortResult, SortedReader};
pub use spill_manager::{CompressionPolicy, SpillManager};
