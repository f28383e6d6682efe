//! Creates the file sinks of a directory, and divides memory and descriptors among them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use spilljoin_common::{Error, Result};
use spilljoin_storage::{OutputDirectory, PartFiles, RuntimeEnv, get_descriptor_limit, get_output_name};
use spilljoin_types::{Codec, Column, Extensions, SinkFile, TableSink};

use crate::output::{FileFormat, WriteOptions, get_output_format};

/// Open part files use at most the process's descriptor limit divided by this.
const DESCRIPTOR_LIMIT_DIVISOR: u64 = 8;
const MAX_OPEN_FILE_COUNT: u64 = 256;

pub(super) struct PartSinkFactory {
    pub env: RuntimeEnv,
    pub name: String,
    /// A sink without a file, which supplies the encoding and the memory requirement.
    pub prototype: Box<dyn TableSink>,
    /// The memory of one open file, excluding its writers and row groups.
    pub file_bytes: usize,
    /// The memory of one writer.
    pub writer_bytes: usize,
    pub max_open_file_count: usize,
    pub format: FileFormat,
    extension: String,
    max_file_bytes: Option<u64>,
    directory: OnceLock<OutputDirectory>,
}

impl PartSinkFactory {
    pub fn new(
        path: &Path,
        columns: &[Column],
        options: &WriteOptions,
        max_file_bytes: Option<u64>,
        text_buffer_bytes: usize,
        env: &RuntimeEnv,
    ) -> Result<Self> {
        let (format, name) = (FileFormat::new(path, columns, options, text_buffer_bytes)?, get_output_name(path));
        let prototype = format.create_sink(SinkFile::new(name.clone()).with_max_bytes(max_file_bytes), 0, env);
        let requirement = prototype.get_memory_requirement(0);
        Ok(Self {
            env: env.clone(),
            name,
            prototype,
            file_bytes: (requirement.shared_bytes + env.file_system.get_write_buffer_bytes(path)).max(1),
            writer_bytes: requirement.per_thread_bytes,
            max_open_file_count: (get_descriptor_limit() / DESCRIPTOR_LIMIT_DIVISOR).clamp(1, MAX_OPEN_FILE_COUNT)
                as usize,
            format,
            extension: get_part_extension(path, options),
            max_file_bytes,
            directory: OnceLock::new(),
        })
    }

    pub fn open(&self, directory: OutputDirectory) {
        self.directory.get_or_init(|| directory);
    }

    /// Returns how many of `thread_count` threads can have a file of their own. The files beyond the first may take half
    /// of `memory_bytes`.
    pub fn count_parallel_files(&self, thread_count: usize, memory_bytes: usize) -> usize {
        thread_count.min(self.max_open_file_count).min(1 + memory_bytes / 2 / self.file_bytes)
    }

    /// Returns the row group memory of each of `file_count` files, from [`Self::count_parallel_files`].
    pub fn get_row_group_bytes(&self, file_count: usize, memory_bytes: usize) -> usize {
        (memory_bytes - (file_count - 1) * self.file_bytes) / file_count
    }

    /// Starts a sequence of part files in `subdirectory`.
    pub fn create_parts(&self, subdirectory: PathBuf) -> Result<PartFiles> {
        let directory = self.directory.get().ok_or_else(|| Error::internal("a directory sink was not opened"))?;
        Ok(PartFiles::new(directory, subdirectory, &self.extension))
    }

    /// Creates a sink that writes `parts`, one at a time. It creates no file unless it has rows.
    pub fn create_sink(&self, parts: PartFiles, row_group_bytes: usize) -> Box<dyn TableSink> {
        let file = SinkFile::new(self.name.clone()).with_parts(parts).with_max_bytes(self.max_file_bytes);
        self.format.create_sink(file, row_group_bytes, &self.env)
    }

    /// Writes a part with no rows if the directory has none, so that the result still has its columns.
    pub fn ensure_part_exists(&self) -> Result<()> {
        if self.directory.get().is_some_and(OutputDirectory::has_files) {
            return Ok(());
        }
        let file = self.create_parts(PathBuf::new())?.create_file()?;
        self.prototype.open(file.clone());
        self.prototype.finish()?;
        file.sync()
    }
}

/// Returns the extensions of the part files of the directory `path`, such as `csv.gz`.
fn get_part_extension(path: &Path, options: &WriteOptions) -> String {
    let extensions = Extensions::from_path(path);
    let suffix = match extensions.codec {
        Some(Codec::Gzip) => ".gz",
        Some(Codec::Zstd) => ".zst",
        None => "",
    };
    if options.format.is_none() && extensions.format().is_some() {
        extensions.inner + suffix
    } else {
        format!("{}{suffix}", get_output_format(path, options.format))
    }
}
