//! The Delta Lake log: a table's schema, data files, partition values and deletion vectors at one version.
//!
//! delta_kernel replays the log. It does so through a synchronous, read-only `engine`, which reads through the job's
//! file system (`log_store`), and reserves the memory of commits (`json_reader`) and checkpoints (`checkpoint_reader`).
#![forbid(unsafe_code)]

mod checkpoint_reader;
mod deletion_vector;
mod engine;
mod error;
mod file_entry;
mod json_reader;
mod location;
mod log_store;
mod replay_memory;
mod schema;
mod snapshot;
mod statistics;

pub use deletion_vector::DeletionVector;
pub use file_entry::{FileEntry, SnapshotFile};
pub use replay_memory::ResidentMemory;
pub use snapshot::Snapshot;

/// The subdirectory that makes a directory a Delta table.
pub const LOG_DIRECTORY: &str = "_delta_log";
/// The kernel sees every table at this URL, so that the table's own path, which need not be UTF-8, is never parsed.
const ROOT_URL: &str = "delta-table://root/";
/// The purpose of the reservations for reading the log.
const LOG_PURPOSE: &str = "reading the Delta Lake log";
