//! The Arrow sink: converts binary rows and column vectors to record batches.
//!
//! A column has the Arrow type of its Parquet type (`types`), and its values take the Parquet writer's conversions and
//! shredding, so both outputs have one type mapping. `batch` fills a builder for each column (`leaf`, `nested`).
//!
//! A null takes one byte as a cell and a whole slot in Arrow, so record batches are limited by their size in Arrow.

mod batch;
mod layout;
mod leaf;
mod nested;
mod strings;
mod types;
mod vectors;

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::{Schema, SchemaRef};
use spilljoin_common::{KIB, MIB, MemoryPool, Result};
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, ColumnBatch, Encoding, MemoryRequirement, SinkWriter, TableSink, WaitFn};

use crate::annotations::build_schema_metadata;
use crate::write::resolve_types;
use batch::{BatchBuilder, BatchLayout, ROW_HEADROOM_BYTES};
use types::ArrowColumn;

/// The size of a record batch is this fraction of the budget, within the two limits.
const BATCHES_PER_BUDGET: usize = 64;
const MIN_BATCH_BYTES: usize = 256 * KIB;
const MAX_BATCH_BYTES: usize = 2 * MIB;
/// The memory of a record batch that is being built, as a multiple of its size: buffers that double, and the copy that a
/// reallocation or a dictionary makes.
const BUILDER_COPIES: usize = 5;
/// The memory for the builder and the array of one leaf, excluding their buffers.
const LEAF_BYTES: usize = 2 * KIB;
/// The memory of a column's types, as a multiple of the size of its field.
const FIELD_COPIES: usize = 8;
/// The capacity of a finished record batch, as a multiple of its size.
const ARRAY_COPIES: usize = 2;

type Deliver = Box<dyn Fn(RecordBatch) -> Result<()> + Send + Sync>;

/// A sink that passes each record batch to a callback.
pub struct ArrowSink {
    layout: BatchLayout,
    queue_length: usize,
    memory_pool: MemoryPool,
    deliver: Deliver,
}

/// Creates a sink for `columns` whose writers call `deliver`: on any thread, and in order for ordered writers. Its memory
/// requirement covers `queue_length` delivered batches; the receiver accounts for any others.
pub fn create_arrow_sink(
    columns: &[Column],
    queue_length: usize,
    env: &RuntimeEnv,
    deliver: impl Fn(RecordBatch) -> Result<()> + Send + Sync + 'static,
) -> Result<ArrowSink> {
    let types = resolve_types(columns)?;
    let annotated: Vec<_> = types.iter().map(|(tree, annotations)| (tree, annotations)).collect();
    let arrow_columns = annotated.iter().map(|(tree, annotations)| ArrowColumn::new(tree, annotations));
    let arrow_columns = arrow_columns.collect::<Result<Vec<_>>>()?;
    let fields: Vec<_> = arrow_columns.iter().map(|column| column.field.clone()).collect();
    let schema = Arc::new(Schema::new_with_metadata(fields, build_schema_metadata(&annotated)));
    let batch_bytes = (env.memory_pool.limit_bytes() / BATCHES_PER_BUDGET).clamp(MIN_BATCH_BYTES, MAX_BATCH_BYTES);
    let layout = BatchLayout::new(schema, arrow_columns, batch_bytes)?;
    Ok(ArrowSink { layout, queue_length, memory_pool: env.memory_pool.clone(), deliver: Box::new(deliver) })
}

impl ArrowSink {
    /// Returns the schema of every batch.
    pub fn schema(&self) -> SchemaRef {
        self.layout.schema.clone()
    }
}

impl TableSink for ArrowSink {
    fn encoding(&self) -> Encoding {
        Encoding::Binary
    }

    fn accepts_native_values(&self) -> bool {
        true
    }

    fn get_memory_requirement(&self, _batch_bytes: usize) -> MemoryRequirement {
        let BatchLayout { columns, batch_bytes, row_slot_bytes, .. } = &self.layout;
        let get_type_bytes =
            |column: &ArrowColumn| FIELD_COPIES * column.field.size() + LEAF_BYTES * column.tree.list_leaves().len();
        let type_bytes: usize = columns.iter().map(get_type_bytes).sum();
        let category_bytes: usize = columns.iter().flat_map(|column| &column.categories).map(|plain| plain.len()).sum();
        let batch_bytes = batch_bytes + row_slot_bytes + category_bytes;
        MemoryRequirement {
            shared_bytes: type_bytes + self.queue_length * ARRAY_COPIES * batch_bytes,
            per_thread_bytes: type_bytes + 2 * ROW_HEADROOM_BYTES + BUILDER_COPIES * batch_bytes,
        }
    }

    fn create_writer(&self, is_ordered: bool) -> Result<Box<dyn SinkWriter + '_>> {
        let builder = BatchBuilder::new(&self.layout, &self.memory_pool)?;
        Ok(Box::new(ArrowWriter { deliver: &self.deliver, builder, is_ordered }))
    }

    fn finish(&self) -> Result<()> {
        Ok(())
    }
}

struct ArrowWriter<'a> {
    deliver: &'a Deliver,
    /// Between calls, it holds only rows from vectors.
    builder: BatchBuilder<'a>,
    is_ordered: bool,
}

impl ArrowWriter<'_> {
    /// Converts one record batch, and advances `rows` past it. Returns `None` if no row is left.
    fn convert_batch(&mut self, rows: &mut &[u8]) -> Result<Option<RecordBatch>> {
        self.builder.release_extra();
        self.builder.push_rows(rows)?;
        self.builder.finish()
    }

    fn deliver_buffered_rows(&mut self) -> Result<()> {
        self.builder.finish()?.map_or(Ok(()), self.deliver)
    }
}

impl SinkWriter for ArrowWriter<'_> {
    fn push_rows(&mut self, mut rows: &[u8], wait: WaitFn<'_>) -> Result<()> {
        while let Some(batch) = self.convert_batch(&mut rows)? {
            wait()?;
            (self.deliver)(batch)?;
        }
        Ok(())
    }

    fn try_push_columns(&mut self, batch: &ColumnBatch<'_>, _wait: WaitFn<'_>) -> Result<bool> {
        if self.is_ordered {
            return Ok(false);
        }
        let mut next_row = 0;
        while next_row < batch.row_count {
            next_row = self.builder.push_vectors(batch.vectors, next_row..batch.row_count)?;
            if self.builder.is_full() {
                self.deliver_buffered_rows()?;
                self.builder.release_extra();
            }
        }
        Ok(true)
    }

    fn close(&mut self) -> Result<()> {
        self.deliver_buffered_rows()
    }
}
