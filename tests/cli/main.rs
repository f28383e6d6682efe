//! End-to-end tests of the command, and fault injection into the library. They share one binary so that it links once.

mod bad_input;
mod cancellation;
mod command_line;
mod delta;
mod directories;
mod docs;
mod faults;
mod file_pruning;
mod filename_column;
mod formats;
mod joins;
mod key_files;
mod layouts;
mod limits;
mod memory;
mod mock_s3;
mod object_stores;
mod outputs;
mod process;
mod reports;
mod sorting;
mod spilling;
mod support;
mod text_defaults;
mod typed_keys;
