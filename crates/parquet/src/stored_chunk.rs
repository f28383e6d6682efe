//! A column chunk as the footer describes it, and the chunks of an input that the writer may copy.

use std::sync::Arc;

use spilljoin_common::Result;
use spilljoin_types::StoredRowGroup;

use crate::native::ParquetColumnType;
use crate::primitive_type::PrimitiveType;

/// The `ColumnMetaData` of a chunk, without its position and its column.
#[derive(Clone, Debug, Default)]
pub struct ChunkMetadata {
    pub codec: i64,
    /// A bit set of the encodings of its values and levels.
    pub encodings: u32,
    /// Number of values, including nulls.
    pub value_count: u64,
    /// Sizes of all its pages, including their headers.
    pub compressed_bytes: u64,
    pub uncompressed_bytes: u64,
    /// Stored size of the dictionary page, which is the first; 0 if there is none.
    pub dictionary_bytes: u64,
    pub null_count: Option<u64>,
    /// The minimum and the maximum, and whether each is a value of the chunk.
    pub bounds: Option<[Vec<u8>; 2]>,
    pub are_bounds_exact: [bool; 2],
}

/// The callback that receives a file's bytes.
pub type WriteFn<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;

/// The pages of a chunk in an input file.
pub trait StoredPages: Send + Sync {
    /// Passes them, with their headers, through `buffer` to `write`.
    fn write_to(&self, buffer: &mut Vec<u8>, write: WriteFn<'_>) -> Result<()>;
}

/// The chunk of a leaf, as that of an optional column, whose page headers and checksums have been verified.
pub struct StoredChunk {
    pub primitive: PrimitiveType,
    /// The maximum repetition and definition levels.
    pub max_levels: [u8; 2],
    pub pages: Arc<dyn StoredPages>,
    pub metadata: ChunkMetadata,
}

/// The type of a column in one file, and the chunk of each of its leaves.
pub struct StoredColumn {
    pub column_type: Arc<ParquetColumnType>,
    pub chunks: Vec<StoredChunk>,
}

pub struct StoredChunks {
    pub row_count: u64,
    /// For each table column, its chunks if they can be copied.
    pub columns: Vec<Option<Box<StoredColumn>>>,
}

impl StoredRowGroup for StoredChunks {}
