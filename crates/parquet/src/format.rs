//! The `PageType`, `Encoding` and `CompressionCodec` enums of parquet.thrift.

pub const DATA_PAGE: usize = 0;
pub const DICTIONARY_PAGE: usize = 2;
pub const DATA_PAGE_V2: usize = 3;

pub const PLAIN: usize = 0;
pub const PLAIN_DICTIONARY: usize = 2;
pub const RLE: usize = 3;
pub const DELTA_BINARY_PACKED: usize = 5;
pub const DELTA_LENGTH_BYTE_ARRAY: usize = 6;
pub const DELTA_BYTE_ARRAY: usize = 7;
pub const RLE_DICTIONARY: usize = 8;
pub const BYTE_STREAM_SPLIT: usize = 9;
pub const ALP: usize = 10;

pub const UNCOMPRESSED: i64 = 0;
pub const SNAPPY: i64 = 1;
pub const GZIP: i64 = 2;
pub const LZO: i64 = 3;
pub const BROTLI: i64 = 4;
pub const LZ4: i64 = 5;
pub const ZSTD: i64 = 6;
pub const LZ4_RAW: i64 = 7;
