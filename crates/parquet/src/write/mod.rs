//! The Parquet writer.
//!
//! Each thread's `writer` chooses a row group for its rows, whose memory `active_group` limits. Rows are appended to
//! the open page of each leaf column (`row_group`, `shred`, `plain`), and so are vectors (`column_slice`,
//! `vector_writer`). A full page is encoded and compressed (`column_chunk`, `page`), and buffered until its row group
//! is written (`file`). A chunk that is copied from an input goes straight to `file`. Page indexes (`page_index`)
//! and chunk metadata are buffered in `footer_spool` until the end of the file.

mod active_group;
mod code_map;
mod column_chunk;
mod column_slice;
mod dictionary;
mod dictionary_bounds;
mod dictionary_budget;
mod encoded_chunk;
mod fast_path;
mod file;
mod finished_pages;
mod footer_spool;
mod page;
mod page_compressor;
mod page_index;
mod page_spill;
mod plain;
mod plain_vector;
mod row_group;
mod schema;
mod shred;
mod spool;
mod staging;
mod statistics;
mod vector_writer;
mod writer;

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::Result;
use spilljoin_storage::{OutputFile, RuntimeEnv};
use spilljoin_types::{
    Column, CopiedColumn, Encoding, MemoryRequirement, ParquetCompression, SinkFile, SinkWriter, StoredRowGroup,
    TableSink,
};

use active_group::ActiveRowGroup;
use file::FileWriter;
use page_compressor::get_codec_id;
pub(crate) use plain::{PlainStrings, create_conversion_error, push_plain};
pub(crate) use row_group::LARGE_ROW_PURPOSE;
use schema::OutputSchema;
pub(crate) use schema::resolve_types;
pub(crate) use shred::{LeafSink, ShredNode, Shredder};
use writer::ParquetWriter;

use crate::stored_chunk::{StoredChunks, StoredColumn};
use crate::type_tree::Content;

/// The schema and the codec of Parquet files. Clones share the schema.
#[derive(Clone)]
pub struct ParquetFormat {
    schema: Arc<OutputSchema>,
    compression: Option<ParquetCompression>,
}

impl ParquetFormat {
    /// Maps `columns` to a schema. Without a `compression`, pages use the default, and copied chunks keep theirs.
    pub fn new(columns: &[Column], compression: Option<ParquetCompression>) -> Result<Self> {
        Ok(Self { schema: OutputSchema::for_file(columns)?.into(), compression })
    }

    /// Creates a sink whose row groups being built may together use `memory_bytes`.
    pub fn create_sink(&self, file: SinkFile, memory_bytes: usize, env: &RuntimeEnv) -> Box<dyn TableSink> {
        Box::new(ParquetSink {
            output: file,
            leaf_bytes: self.schema.get_leaf_bytes(),
            plain_leaves: self.schema.leaves.iter().map(|_| false.into()).collect(),
            schema: self.schema.clone(),
            compression: self.compression,
            limit_bytes: memory_bytes.into(),
            file: Mutex::new(FileWriter::new(env.temp_space.clone())),
            shared_builder: Mutex::new(None),
            ordered_writer_count: 0.into(),
            builder_count: 0.into(),
            used_bytes: 0.into(),
            env: env.clone(),
        })
    }
}

struct ParquetSink {
    output: SinkFile,
    schema: Arc<OutputSchema>,
    compression: Option<ParquetCompression>,
    leaf_bytes: usize,
    /// Total memory allowed for the row groups being built.
    limit_bytes: AtomicUsize,
    file: Mutex<FileWriter>,
    /// The row group that ordered writers share.
    shared_builder: Mutex<Option<ActiveRowGroup>>,
    ordered_writer_count: AtomicUsize,
    /// For each leaf, whether a shared row group last had plain values in it. Staged pages are compressed accordingly.
    plain_leaves: Vec<AtomicBool>,
    /// Number of row groups being built, and their total memory.
    builder_count: AtomicUsize,
    used_bytes: AtomicUsize,
    env: RuntimeEnv,
}

impl ParquetSink {
    /// Returns the chunks of `source` for `column`, if they have the output's types, levels and any requested codec.
    fn find_column<'s>(
        &self,
        source: &'s dyn StoredRowGroup,
        column: CopiedColumn,
    ) -> Option<(&'s StoredChunks, &'s StoredColumn)> {
        let source = (source as &dyn Any).downcast_ref::<StoredChunks>()?;
        let (stored, output) =
            (source.columns.get(column.input_index)?.as_deref()?, &self.schema.columns[column.output_index]);
        let has_same_structure = match (&stored.column_type.tree.content, &output.nested_content) {
            (Content::Leaf(_), None) => output.categories.is_none(),
            (content, nested_content) => Some(content) == nested_content.as_ref(),
        };
        let has_same_leaves = || {
            stored.chunks.iter().zip(output.first_leaf..).all(|(chunk, leaf)| {
                let descriptor = self.schema.descriptor.column(leaf);
                chunk.primitive == self.schema.leaves[leaf]
                    && self.compression.is_none_or(|compression| chunk.metadata.codec == get_codec_id(compression))
                    && chunk.max_levels.map(i16::from) == [descriptor.max_rep_level(), descriptor.max_def_level()]
            })
        };
        (has_same_structure && has_same_leaves()).then_some((source, stored))
    }

    fn add_file_name(&self, result: Result<()>) -> Result<()> {
        result.map_err(|error| error.in_file(self.output.name()))
    }
}

impl TableSink for ParquetSink {
    fn encoding(&self) -> Encoding {
        Encoding::Binary
    }

    fn accepts_native_values(&self) -> bool {
        true
    }

    fn copies_chunks(&self) -> bool {
        true
    }

    fn can_copy(&self, source: &dyn StoredRowGroup, column: CopiedColumn) -> bool {
        // A copied row group cannot be divided among part files, so it must leave space for the other columns.
        let fits_in_part = |source: &StoredChunks, max_bytes: u64| {
            let chunks = source.columns.iter().flatten().flat_map(|column| &column.chunks);
            chunks.map(|chunk| chunk.metadata.compressed_bytes).sum::<u64>() <= max_bytes / 2
        };
        self.find_column(source, column)
            .is_some_and(|(source, _)| self.output.max_bytes().is_none_or(|max_bytes| fits_in_part(source, max_bytes)))
    }

    fn get_memory_requirement(&self, _batch_bytes: usize) -> MemoryRequirement {
        // The shared row group has a compressor too.
        let fixed_bytes = FileWriter::BYTES + self.schema.get_memory_bytes() + self.get_compressor_bytes();
        MemoryRequirement {
            shared_bytes: self.limit_bytes.load(Relaxed) + fixed_bytes,
            per_thread_bytes: self.get_builder_bytes(),
        }
    }

    fn shrink_buffers(&self) -> bool {
        self.limit_bytes.update(Relaxed, Relaxed, |bytes| bytes / 2) > 0
    }

    fn open(&self, file: OutputFile) {
        self.output.open(file);
    }

    fn create_writer(&self, is_ordered: bool) -> Result<Box<dyn SinkWriter + '_>> {
        Ok(Box::new(ParquetWriter::new(self, is_ordered)?))
    }

    fn finish(&self) -> Result<()> {
        self.add_file_name(self.close_shared_builder())?;
        let mut file = self.file.lock();
        if !file.has_row_groups() && !self.output.is_required() {
            return Ok(());
        }
        self.add_file_name(self.finish_file(&mut file))
    }
}
