//! Directory outputs. `unpartitioned` and `partitioned` are the two sinks, which write through ordinary file sinks
//! from `part_sinks`. `earlier_result` decides what a commit may replace.

mod direct_partitions;
mod earlier_result;
mod part_sinks;
mod partition_buffer;
mod partition_key;
mod partition_runs;
mod partitioned;
mod row_batcher;
mod unpartitioned;

use std::path::Path;

use spilljoin_common::Result;
use spilljoin_sort::CompressionPolicy;
use spilljoin_storage::RuntimeEnv;
use spilljoin_types::{Column, TableSink};

pub use earlier_result::EarlierResult;
use part_sinks::PartSinkFactory;
use partitioned::PartitionedSink;
use unpartitioned::UnpartitionedSink;

use crate::output::{WriteOptions, get_text_buffer_bytes};

/// Options that only a directory has.
#[derive(Clone, Debug)]
pub struct DirectoryOptions {
    /// The names of the partition columns, outermost first.
    pub partition_columns: Vec<String>,
    /// The size that a part file should not exceed.
    pub max_file_bytes: Option<u64>,
    /// The compression of spilled partitions.
    pub spill_compression: CompressionPolicy,
    /// A limit on the buffers of partitions, below their share of the memory. It lets tests spill small tables.
    pub max_buffer_bytes: usize,
}

/// Creates the sink for a table in the directory `path`, whose extension selects the format as a file's does. The
/// caller opens it with [`TableSink::open_directory`], and commits the directory once the sink is finished.
pub fn create_directory_sink(
    path: &Path,
    columns: &[Column],
    options: &WriteOptions,
    directory_options: &DirectoryOptions,
    env: &RuntimeEnv,
) -> Result<Box<dyn TableSink>> {
    let DirectoryOptions { partition_columns, max_file_bytes, spill_compression, max_buffer_bytes } = directory_options;
    let create_factory = |columns: &[Column], text_buffer_bytes| {
        PartSinkFactory::new(path, columns, options, *max_file_bytes, text_buffer_bytes, env)
    };
    if partition_columns.is_empty() {
        let factory = create_factory(columns, get_text_buffer_bytes(env))?;
        return Ok(Box::new(UnpartitionedSink::new(factory, options.memory_bytes)));
    }
    let partitioning = partition_key::Partitioning::new(columns, partition_columns);
    let partitioning = partitioning.map_err(|error| error.in_file(path.display().to_string()))?;
    // A thread has a writer for each open partition, so their buffers have the minimum size.
    let factories = [create_factory(&partitioning.list_file_columns(columns), 0)?, create_factory(columns, 0)?];
    Ok(Box::new(PartitionedSink::new(
        partitioning,
        factories,
        options.memory_bytes,
        *max_buffer_bytes,
        *spill_compression,
    )))
}
