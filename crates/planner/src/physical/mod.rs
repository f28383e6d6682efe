//! The physical plan: operators, record layouts and projections.

mod column_pruning;
mod column_sources;
mod layout;
mod plan;

pub(crate) use column_pruning::{LayoutBuilder, RequiredOutput};
pub use column_sources::{ColumnSource, PayloadColumn};
pub use layout::{
    FieldProjection, FieldSource, INDICATOR_COLUMN, JoinExpressions, KeyProjection, PayloadField, RecordLayout,
    RecordProjection, RowIdField, SECONDARY_SORT_FIELD, SORTED_ROW_FIELD, get_ordering_key, is_null_key,
};
pub use plan::{JoinMemory, JoinStrategy, PhysicalJoin, PhysicalPlan, PhysicalScan, TableOutput};
