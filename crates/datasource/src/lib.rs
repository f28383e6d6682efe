//! Opens a location as a table ([`open_table`]) or as a sink ([`create_sink`]): file listing, format detection, Hive
//! partitioning and output compression.
#![forbid(unsafe_code)]

mod compress;
#[cfg(feature = "delta")]
mod delta;
mod detect;
mod directory;
mod field_scanner;
mod file_selection;
mod file_table;
mod filename_column;
mod hive_table;
mod input;
mod listing;
mod output;
mod partitioned_table;
mod partitions;
mod text_sink;

#[cfg(feature = "delta")]
pub use delta::DeltaTable;
pub use directory::{DirectoryOptions, EarlierResult, create_directory_sink};
pub use file_selection::FileSelection;
pub use input::{TableListing, open_table};
pub use listing::includes_file;
pub use output::{WriteOptions, create_sink, get_output_format};
pub use spilljoin_types::Format;
