//! File access behind the [`FileSystem`] trait, atomic output commit, temporary files and the spill block format.

mod block;
mod cleanup;
mod directory;
mod file_mapping;
mod file_system;
mod input;
mod local;
mod location;
mod options;
mod output;
mod part_files;
mod read_ahead;
mod runtime_env;
mod spooled_ranges;
mod temp;

pub use block::{
    BLOCK_ARCHIVE_BYTES, BLOCK_HEADER_BYTES, BlockDecoder, BlockEncoder, BlockHeader, create_corrupt_block_error,
};
pub use cleanup::PendingCleanup;
pub use directory::{OutputDirectory, STAGING_PREFIX, SUCCESS_FILE_NAME, WritableDirectory, is_directory_path};
pub use file_mapping::{FileMapping, enable_file_mapping};
pub use file_system::{
    DirectoryEntry, EntryFilter, FileId, FileStatus, FileSystem, FileVersion, NetworkTraffic, OutputTarget,
    ReadableFile, WritableFile,
};
pub use input::{InputFile, create_changed_error};
pub use local::{LocalFileSystem, get_descriptor_limit, read_link_target};
pub use location::{Location, Service, format_location, is_http_url, is_url};
pub use options::{Credentials, StorageOption};
pub use output::{OutputFile, get_output_name};
pub use part_files::PartFiles;
pub use read_ahead::{HEAD_BYTES, PREFETCH_PAGE_BYTES, Prefetch, ReadAhead, ReadPlan, prefetch_heads};
pub use runtime_env::RuntimeEnv;
pub use spooled_ranges::SpooledRanges;
pub use temp::{TempFile, TempSpace};
