//! S3, Google Cloud Storage, Azure Blob Storage and HTTP as a [`FileSystem`](spilljoin_storage::FileSystem), on the
//! object_store crate.
//!
//! Callers block, and one thread drives all connections (`network`). It starts when the first URL is used. Reads are
//! served from blocks in a fixed pool (`block_cache`), which sliding windows fetch ahead of the readers (`object`).
//! Outputs are multipart uploads that stay pending until the job commits (`upload`, `directory`).
#![forbid(unsafe_code)]

mod block_cache;
mod config;
mod connector;
mod directory;
mod errors;
mod file_system;
mod http_stream;
mod listing;
mod network;
mod object;
mod store;
mod upload;

pub use file_system::RoutingFileSystem;
