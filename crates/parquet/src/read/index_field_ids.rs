//! The field ids of parquet.thrift that locate page indexes and Bloom filters, with one module for each struct.

pub mod column_chunk {
    pub const OFFSET_INDEX_OFFSET: i64 = 4;
    pub const OFFSET_INDEX_LENGTH: i64 = 5;
    pub const COLUMN_INDEX_OFFSET: i64 = 6;
    pub const COLUMN_INDEX_LENGTH: i64 = 7;
}

pub mod column_metadata {
    pub const BLOOM_FILTER_OFFSET: i64 = 14;
    pub const BLOOM_FILTER_LENGTH: i64 = 15;
}

pub mod bloom_filter_header {
    pub const NUM_BYTES: i64 = 1;
    pub const ALGORITHM: i64 = 2;
    pub const COMPRESSION: i64 = 4;
    /// The member `BLOCK`, `XXHASH` or `UNCOMPRESSED` of the unions from `ALGORITHM` to `COMPRESSION`.
    pub const STANDARD_MEMBER: i64 = 1;
}
