//! The field ids of parquet.thrift that this crate reads or writes, with one module for each struct.

pub mod file_metadata {
    pub const SCHEMA: i64 = 2;
    pub const NUM_ROWS: i64 = 3;
    pub const ROW_GROUPS: i64 = 4;
    pub const KEY_VALUE_METADATA: i64 = 5;
    pub const CREATED_BY: i64 = 6;
    pub const COLUMN_ORDERS: i64 = 7;
}

pub mod schema_element {
    pub const NAME: i64 = 4;
    pub const NUM_CHILDREN: i64 = 5;
    pub const CONVERTED_TYPE: i64 = 6;
    pub const LOGICAL_TYPE: i64 = 10;
}

pub mod key_value {
    pub const KEY: i64 = 1;
    pub const VALUE: i64 = 2;
}

pub mod column_order {
    pub const TYPE_ORDER: i64 = 1;
    pub const IEEE_754_TOTAL_ORDER: i64 = 2;
}

pub mod row_group {
    pub const COLUMNS: i64 = 1;
    pub const TOTAL_BYTE_SIZE: i64 = 2;
    pub const NUM_ROWS: i64 = 3;
    pub const FILE_OFFSET: i64 = 5;
    pub const TOTAL_COMPRESSED_SIZE: i64 = 6;
}

pub mod column_chunk {
    pub const FILE_PATH: i64 = 1;
    pub const FILE_OFFSET: i64 = 2;
    pub const META_DATA: i64 = 3;
    pub const OFFSET_INDEX_OFFSET: i64 = 4;
    pub const OFFSET_INDEX_LENGTH: i64 = 5;
    pub const COLUMN_INDEX_OFFSET: i64 = 6;
    pub const COLUMN_INDEX_LENGTH: i64 = 7;
    pub const CRYPTO_METADATA: i64 = 8;
    pub const ENCRYPTED_COLUMN_METADATA: i64 = 9;
}

pub mod column_metadata {
    pub const TYPE: i64 = 1;
    pub const ENCODINGS: i64 = 2;
    pub const PATH_IN_SCHEMA: i64 = 3;
    pub const CODEC: i64 = 4;
    pub const NUM_VALUES: i64 = 5;
    pub const TOTAL_UNCOMPRESSED_SIZE: i64 = 6;
    pub const TOTAL_COMPRESSED_SIZE: i64 = 7;
    pub const DATA_PAGE_OFFSET: i64 = 9;
    pub const DICTIONARY_PAGE_OFFSET: i64 = 11;
    pub const STATISTICS: i64 = 12;
}

pub mod statistics {
    pub const MAX: i64 = 1;
    pub const MIN: i64 = 2;
    pub const NULL_COUNT: i64 = 3;
    pub const MAX_VALUE: i64 = 5;
    pub const MIN_VALUE: i64 = 6;
    pub const IS_MAX_VALUE_EXACT: i64 = 7;
    pub const IS_MIN_VALUE_EXACT: i64 = 8;
}

pub mod column_index {
    pub const NULL_PAGES: i64 = 1;
    pub const MIN_VALUES: i64 = 2;
    pub const MAX_VALUES: i64 = 3;
    pub const BOUNDARY_ORDER: i64 = 4;
    pub const NULL_COUNTS: i64 = 5;
}

pub mod offset_index {
    pub const PAGE_LOCATIONS: i64 = 1;
}

pub mod page_location {
    pub const OFFSET: i64 = 1;
    pub const COMPRESSED_PAGE_SIZE: i64 = 2;
    pub const FIRST_ROW_INDEX: i64 = 3;
}

pub mod page_header {
    pub const TYPE: i64 = 1;
    pub const UNCOMPRESSED_PAGE_SIZE: i64 = 2;
    pub const COMPRESSED_PAGE_SIZE: i64 = 3;
    pub const CRC: i64 = 4;
    pub const DATA_PAGE_HEADER: i64 = 5;
    pub const DICTIONARY_PAGE_HEADER: i64 = 7;
    pub const DATA_PAGE_HEADER_V2: i64 = 8;
}

pub mod data_page {
    pub const NUM_VALUES: i64 = 1;
    pub const ENCODING: i64 = 2;
    pub const DEFINITION_LEVEL_ENCODING: i64 = 3;
    pub const REPETITION_LEVEL_ENCODING: i64 = 4;
}

pub mod dictionary_page {
    pub const NUM_VALUES: i64 = 1;
    pub const ENCODING: i64 = 2;
}

pub mod data_page_v2 {
    pub const NUM_VALUES: i64 = 1;
    pub const NUM_NULLS: i64 = 2;
    pub const NUM_ROWS: i64 = 3;
    pub const ENCODING: i64 = 4;
    pub const DEFINITION_LEVELS_BYTE_LENGTH: i64 = 5;
    pub const REPETITION_LEVELS_BYTE_LENGTH: i64 = 6;
    pub const IS_COMPRESSED: i64 = 7;
}
