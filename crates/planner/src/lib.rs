//! Turns a request into an executable plan. This crate creates no file and starts no thread.
//!
//! [`Binder`] resolves names and yields a [`LogicalPlan`], [`optimize`] rewrites it, and [`create_query_plan`] derives
//! the [`PhysicalPlan`] and the [`MemoryPlan`].
#![forbid(unsafe_code)]

mod binder;
mod estimate;
mod exchange;
mod explain;
mod file_pruning;
mod join_side;
mod key_file_rules;
mod logical;
mod memory_plan;
mod operator_memory;
mod optimizer;
mod options;
mod pair_count;
mod physical;
mod physical_planner;
mod strategy;
#[cfg(test)]
mod test_support;
mod text_tree;

pub use binder::{Binder, BoundQuery, Catalog, KeyedTable, OpenTable, TableRequest, check_chain};
pub use estimate::{Estimate, TableSample};
pub use exchange::ExchangePlan;
pub use explain::format_plan;
pub use file_pruning::{KeyRequirement, list_key_requirements};
pub use join_side::JoinSide;
pub use key_file_rules::encode_match_rules;
pub use logical::{
    JoinInput, KeyFileFilter, LogicalJoin, LogicalPlan, LogicalScan, OutputColumn, SortKey, list_key_columns,
};
pub use memory_plan::{BATCH_BYTES, BATCH_ROWS, MemoryPlan};
pub use optimizer::optimize;
pub use options::{How, Keep, Order, Output, PlannerOptions, SpillCompression, Step, Strategy, Tuning, Validate};
pub use pair_count::list_pair_count_warnings;
pub use physical::{
    ColumnSource, FieldProjection, FieldSource, INDICATOR_COLUMN, JoinExpressions, JoinMemory, JoinStrategy,
    KeyProjection, PayloadColumn, PayloadField, PhysicalJoin, PhysicalPlan, PhysicalScan, RecordLayout,
    RecordProjection, RowIdField, SECONDARY_SORT_FIELD, SORTED_ROW_FIELD, TableOutput, get_ordering_key, is_null_key,
};
pub use physical_planner::{QueryPlan, Sampler, SinkFactory, WriteTarget, create_query_plan};
pub use strategy::{MAX_PASS_COUNT, estimate_bloom_filter_bytes};
pub use text_tree::{TextTree, format_count};
