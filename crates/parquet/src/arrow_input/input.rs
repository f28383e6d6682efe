//! [`ArrowInput`], which makes an [`Input`] of a record batch reader.

use std::fmt;
use std::sync::Arc;

use arrow_array::RecordBatchReader;
use arrow_schema::SchemaRef;
use spilljoin_common::{Result, impl_builder_methods};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Input, ReadOptions, TableProvider, TableSource};

use super::queue::SharedReader;
use super::table::ArrowTable;

/// A table that is read from Arrow record batches. Like a pipe, it can be read once; clones share the reader.
///
/// The reader runs on a thread of its own. Its batches do not count against the memory budget.
#[derive(Clone)]
pub struct ArrowInput {
    /// The name of the table in messages and statistics.
    pub name: String,
    /// The number of rows, if it is known. It affects only the plan.
    pub row_count: Option<u64>,
    schema: SchemaRef,
    reader: SharedReader,
}

impl_builder_methods!(ArrowInput {
    with_name(name: &str),
    with_row_count(row_count: u64 => Some),
});

impl ArrowInput {
    /// Returns the table of the batches of `reader`.
    pub fn new(reader: impl RecordBatchReader + Send + 'static) -> Self {
        let schema = reader.schema();
        Self { name: "<Arrow stream>".into(), row_count: None, schema, reader: SharedReader::new(Box::new(reader)) }
    }
}

impl fmt::Debug for ArrowInput {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, row_count, .. } = self;
        formatter.debug_struct("ArrowInput").field("name", name).field("row_count", row_count).finish_non_exhaustive()
    }
}

impl From<ArrowInput> for Input {
    fn from(table: ArrowInput) -> Self {
        Self { path: table.name.clone().into(), source: Some(Arc::new(table)), ..Self::default() }
    }
}

impl TableSource for ArrowInput {
    fn open_table(&self, options: &ReadOptions, env: &RuntimeEnv) -> Result<Box<dyn TableProvider>> {
        let table = ArrowTable::open(&self.schema, self.reader.clone(), self.row_count, &options.input, env);
        Ok(Box::new(table.map_err(|error| error.in_file(options.input.get_display_name()))?))
    }
}
