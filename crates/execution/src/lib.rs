//! Executes physical plans as push-based pipelines.
//!
//! [`Query`] is the driver. It builds one operator for each plan node, and each operator pushes its output to the
//! thread-local sinks of its parent.
#![forbid(unsafe_code)]

mod build_keys;
mod catalog;
mod chunk_copy;
mod context;
mod driver;
pub mod exchange;
mod host;
mod job;
mod join;
mod key_file;
mod metrics;
mod monitor;
mod output_directory;
mod pass_rate;
mod pipeline;
mod record;
mod report;
mod runtime_filter;
mod scan;
mod settings;
mod sort;
#[cfg(test)]
mod test_support;
mod vector;
mod write;

pub use driver::Query;
pub use monitor::{Monitor, Progress};
pub use report::{InputStats, SideStats, StageStats, Stats, StepStats};
pub use settings::Settings;
