//! Plans the buffers and memory of a reader, from the footer and, for larger chunks, from page headers.

use spilljoin_common::{KIB, Result};
use spilljoin_storage::{ReadAhead, ReadPlan};
use spilljoin_types::{OversizedRowGate, ScanRequest};

use super::buffer_sizes::BufferSizes;
use super::copied_pages::CopiedPages;
use super::file_schema::LeafType;
use super::footer::ColumnChunk;

use super::leaf_reader::{ENTRY_BYTES, LeafReader, MAX_BATCH_SIZE, VECTOR_ENTRY_BYTES};
use super::page_decoder::get_buffer_overhead;

use super::page_loader::{PageLoader, grow};
use super::spilled_column::BLOCK_BYTES;
use super::table_metadata::{SchemaState, TableMetadata};
use crate::file::ParquetFile;
use crate::stored_chunk::StoredChunk;

const MIN_READ_BUFFER_BYTES: usize = 4 * KIB;
/// Number of decoded entries, over all leaves, that should fit in the processor's cache.
const CACHED_ENTRY_COUNT: usize = 16_384;
/// The maximum number of rows that a filter selects from at a time, so that even a selective one yields long vectors.
const MAX_WINDOW_ROWS: usize = 8192;
/// The entries of such a window, over all leaves, may take this multiple of the requested batch size.
const WINDOW_BATCH_RATIO: usize = 4;
const MIN_BATCH_SIZE: usize = 16;
/// Leaves are spilled if one reader's columns need more than the memory limit divided by this.
const COLUMN_MEMORY_DIVISOR: usize = 6;

/// The columns and buffers of one reader, for the files of one schema.
#[derive(Clone, Debug, Default)]
pub struct ReaderPlan {
    /// Indexes of the required fields, in the order of the table's columns.
    pub fields: Vec<usize>,
    /// For each table column, its index in `fields`.
    pub field_indexes: Vec<Option<u32>>,
    /// For each leaf of `fields`.
    pub buffer_sizes: Vec<BufferSizes>,
    /// The buffer size from which a leaf is spilled to a temporary file; `None` if no leaf is.
    pub spill_threshold_bytes: Option<usize>,
    /// Number of entries that a leaf decodes at a time.
    pub batch_size: usize,
    /// Number of entries that a leaf decodes at a time under a filter; at least `batch_size`.
    pub window_size: usize,
    pub read_buffer_bytes: usize,
    pub is_flat: bool,
    /// See [`PageLoader::sample_row_count`].
    pub sample_row_count: Option<usize>,
    /// Total memory of one reader.
    pub memory_bytes: usize,
}

/// Returns the row capacity of a batch, at which its offsets take about `batch_bytes`.
pub fn get_max_batch_rows(batch_bytes: usize, field_count: usize) -> usize {
    (batch_bytes / (4 * (field_count + 1))).max(1)
}

impl ReaderPlan {
    pub fn new(metadata: &TableMetadata, schema_index: usize, request: &ScanRequest) -> Self {
        let SchemaState { file_schema, field_indexes: fields, buffer_sizes, .. } = &metadata.schemas[schema_index];
        let mut plan = Self::default();
        for column in 0..metadata.columns.len() {
            let is_required = request.required_columns.get(column) == Some(&true);
            let field = fields.get(column).copied().flatten().filter(|_| is_required);
            plan.field_indexes.push(field.map(|_| plan.fields.len() as u32));
            plan.fields.extend(field);
        }
        let leaves: Vec<_> =
            plan.fields.iter().flat_map(|field| file_schema.fields[*field].node.leaves.clone()).collect();
        let mut cached_sizes = buffer_sizes.lock();
        let unmeasured: Vec<_> = leaves.iter().copied().filter(|leaf| cached_sizes[*leaf].is_none()).collect();
        let measured = measure_leaves(metadata, schema_index, &unmeasured);
        unmeasured.into_iter().zip(measured).for_each(|(leaf, sizes)| cached_sizes[leaf] = Some(sizes));
        plan.buffer_sizes = leaves.iter().map(|leaf| cached_sizes[*leaf].unwrap_or_default()).collect();

        plan.batch_size =
            (CACHED_ENTRY_COUNT / leaves.len().max(1)).clamp(MIN_BATCH_SIZE, MAX_BATCH_SIZE).next_multiple_of(8);
        let window_bytes = WINDOW_BATCH_RATIO * request.batch_bytes;
        plan.window_size =
            (window_bytes / (VECTOR_ENTRY_BYTES * leaves.len().max(1))).clamp(plan.batch_size, MAX_WINDOW_ROWS);
        plan.read_buffer_bytes =
            plan.buffer_sizes.iter().map(|sizes| sizes.read_buffer_bytes).fold(MIN_READ_BUFFER_BYTES, usize::max);
        plan.is_flat = plan.fields.iter().all(|field| file_schema.fields[*field].is_flat());
        plan.memory_bytes = plan.choose_spilled_leaves(metadata.env.memory_pool.limit_bytes() / COLUMN_MEMORY_DIVISOR)
            + plan.get_fixed_bytes(metadata, schema_index, request.batch_bytes);
        plan
    }

    pub fn create_leaf_reader(&self, leaf_type: LeafType, sizes: &BufferSizes) -> LeafReader {
        LeafReader::new(leaf_type, self.batch_size, sizes.page_bytes, sizes.dictionary_entry_count)
    }

    pub fn is_spilled(&self, sizes: &BufferSizes) -> bool {
        self.spill_threshold_bytes.is_some_and(|threshold_bytes| sizes.get_leaf_bytes() >= threshold_bytes)
    }

    /// Spills the largest leaves until the columns take at most `max_bytes`, if possible. Returns their memory.
    fn choose_spilled_leaves(&mut self, max_bytes: usize) -> usize {
        let batch_bytes =
            size_of::<LeafReader>() + 512 + get_buffer_overhead(self.batch_size) + self.batch_size * ENTRY_BYTES;
        let mut sizes: Vec<_> = self.buffer_sizes.iter().map(BufferSizes::get_leaf_bytes).collect();
        sizes.sort_unstable_by(|a, b| b.cmp(a));
        let mut best_bytes = sizes.len() * batch_bytes + sizes.iter().sum::<usize>();
        // Spilled leaves are decoded one at a time, so they share the memory of the largest.
        let mut bytes = best_bytes + batch_bytes + sizes.first().unwrap_or(&0) + 2 * BLOCK_BYTES;
        for size in sizes.into_iter().take_while(|size| *size > BLOCK_BYTES) {
            bytes -= size - BLOCK_BYTES;
            if best_bytes > max_bytes && bytes < best_bytes {
                (best_bytes, self.spill_threshold_bytes) = (bytes, Some(size));
            }
        }
        best_bytes
    }

    fn get_fixed_bytes(&self, metadata: &TableMetadata, schema_index: usize, batch_bytes: usize) -> usize {
        let (schema, field_count) = (&metadata.schemas[schema_index], self.fields.len());
        let codec = self.buffer_sizes.iter().map(|sizes| sizes.codec_bytes).max().unwrap_or(0);
        // A row group that is copied has the metadata of its chunks twice more, in the reader and in the writer.
        let metadata_bytes = 3 * schema.max_metadata_bytes
            + 2 * self.buffer_sizes.len() * size_of::<(StoredChunk, CopiedPages)>()
            + schema.file_schema.leaves.len() * size_of::<ColumnChunk<'_>>();
        let cells = OversizedRowGate::get_threshold_bytes(batch_bytes) * if self.is_flat { 1 } else { 3 };
        let offsets = 4 * get_max_batch_rows(batch_bytes, field_count) * (field_count + 2);
        let bounds_and_vectors = 384 * metadata.columns.len();
        let window_entry_count = (self.window_size - self.batch_size) * self.buffer_sizes.len();
        // The selection exists twice, in buffers that double.
        let filter_bytes = window_entry_count * VECTOR_ENTRY_BYTES + 4 * size_of::<u32>() * self.window_size;
        size_of::<PageLoader>()
            + 16 * KIB
            + filter_bytes
            + self.read_buffer_bytes
            + codec
            + metadata_bytes
            + cells
            + offsets
            + bounds_and_vectors
    }
}

/// Returns the buffer sizes of `leaves`. Errors are ignored: the scan either reports them, or reserves what is missing.
fn measure_leaves(metadata: &TableMetadata, schema_index: usize, leaves: &[usize]) -> Vec<BufferSizes> {
    let (file_schema, env) = (&metadata.schemas[schema_index].file_schema, &metadata.env);
    let mut buffer_sizes = vec![BufferSizes::default(); leaves.len()];
    let (mut metadata_buffer, mut header) = (Vec::new(), vec![0; MIN_READ_BUFFER_BYTES]);
    let Some(mut reservation) = env.memory_pool.try_reserve(0).filter(|_| !leaves.is_empty()) else {
        return buffer_sizes;
    };
    let mut measure_chunk = |index: usize, chunk: &ColumnChunk<'_>, file: &ParquetFile| {
        let grow = |buffer: &mut Vec<u8>, len| grow(buffer, len, &mut reservation);
        let _ = buffer_sizes[index].measure_chunk(&file_schema.leaves[leaves[index]], chunk, file, &mut header, grow);
    };
    // Each page header of a remote file is a request, so only the largest remote chunk of each leaf is measured.
    let mut largest_chunks: Vec<Option<(ColumnChunk<'_>, &ParquetFile)>> = vec![None; leaves.len()];
    for source in metadata.files.iter().filter(|source| source.schema_index == schema_index) {
        let _: Result<()> = source.file.reopen().and_then(|file| {
            source.row_groups.iter().try_for_each(|row_group| {
                env.cancellation.check()?;
                let chunks = row_group.read_column_chunks(&file, file_schema.leaves.len(), &mut metadata_buffer)?;
                for (index, (largest, leaf)) in largest_chunks.iter_mut().zip(leaves).enumerate() {
                    let chunk = &chunks[*leaf];
                    if !file.is_remote() {
                        measure_chunk(index, chunk, &file);
                    } else if largest
                        .as_ref()
                        .is_none_or(|(other, _)| other.uncompressed_bytes < chunk.uncompressed_bytes)
                    {
                        *largest =
                            Some((ColumnChunk { bounds: [None; 2], signed_bounds: [None; 2], ..*chunk }, &source.file));
                    }
                }
                Ok(())
            })
        });
    }
    let largest_chunks = largest_chunks.into_iter().enumerate().filter_map(|(index, largest)| {
        let (chunk, file) = largest?;
        let get_header_range = |start: u64| start..start.saturating_add(MIN_READ_BUFFER_BYTES as u64);
        let plan =
            ReadPlan { file: file.input.clone(), ranges: [chunk.start, chunk.data_start].map(get_header_range).into() };
        Some(((index, chunk, file), Some(plan)))
    });
    for ((index, chunk, file), _prefetch) in ReadAhead::new(largest_chunks, 1, env) {
        measure_chunk(index, &chunk, file);
    }
    buffer_sizes
}
