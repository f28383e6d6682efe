//! The settings of a job.

use std::path::PathBuf;

use spilljoin_common::{Error, Result, Size, impl_builder_methods};
use spilljoin_planner::{SpillCompression, Tuning};
use spilljoin_storage::{Credentials, StorageOption};

use crate::monitor::Monitor;

/// The resources of a job, and its outputs besides the result.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The memory budget, at least 16 MiB. The default is half of RAM or of the container's limit.
    pub memory: Option<Size>,
    /// Whether the budget covers the whole process, as it does for the command line, and not just the job.
    pub covers_process: bool,
    /// The maximum number of threads; by default one for each core. Fewer start if the budget is too small.
    pub threads: Option<usize>,
    /// The directory for temporary files. The default is `TMPDIR`, or else one on disk.
    pub temp_dir: Option<PathBuf>,
    /// The maximum total size of the temporary files at any time.
    pub max_temp: Option<Size>,
    /// Whether temporary files are compressed.
    pub spill_compression: SpillCompression,
    /// Receives the rows that [`BadRows::Skip`](spilljoin_types::BadRows::Skip) leaves out.
    pub rejects: Option<PathBuf>,
    /// Receives the [`Stats`](crate::Stats) as JSON.
    pub stats: Option<PathBuf>,
    /// Whether a warning fails the job, before any output is replaced.
    pub strict: bool,
    /// Settings of the object stores, besides those in the environment.
    pub storage_options: Vec<StorageOption>,
    /// The source of the object stores' credentials.
    pub credentials: Credentials,
    /// Lets another thread watch or stop the job.
    pub monitor: Option<Monitor>,
    #[doc(hidden)]
    pub tuning: Tuning,
}

impl Settings {
    /// Fails with all of `warnings` if there are any and [`Self::strict`] is set.
    pub(crate) fn check_warnings(&self, warnings: &[String]) -> Result<()> {
        if !self.strict || warnings.is_empty() {
            return Ok(());
        }
        Err(Error::data(format!("--strict stopped the job at a warning: {}", warnings.join("\nand at another: "))))
    }
}

impl_builder_methods!(Settings {
    with_memory(memory: Size => Some),
    with_covers_process(covers_process: bool),
    with_threads(threads: usize => Some),
    with_temp_dir(temp_dir: impl Into<PathBuf> => Some),
    with_max_temp(max_temp: Size => Some),
    with_spill_compression(spill_compression: SpillCompression),
    with_rejects(rejects: impl Into<PathBuf> => Some),
    with_stats(stats: impl Into<PathBuf> => Some),
    with_strict(strict: bool),
    with_storage_options(storage_options: Vec<StorageOption>),
    with_credentials(credentials: Credentials),
    with_monitor(monitor: Monitor => Some),
});
