//! Input files and streams, with detection of concurrent modification.

use std::any::Any;
use std::io::{self, Read};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use spilljoin_common::{Error, Operation, Result};

use crate::file_system::{convert_error, is_standard_stream};
use crate::{FileId, FileMapping, FileStatus, FileVersion, ReadableFile, RuntimeEnv, format_location, is_url};

/// A regular file or a stream that is being read. Clones share the handle.
///
/// As a [`Read`], each clone of a regular file has its own position, and errors wrap an [`Error`].
#[derive(Clone, Debug)]
pub struct InputFile {
    state: Arc<InputState>,
    /// `None` after [`Self::close`].
    handle: Option<Arc<dyn ReadableFile>>,
    position: u64,
}

#[derive(Debug)]
struct InputState {
    path: PathBuf,
    name: String,
    /// The version that was first opened. `None` for a stream.
    version: Option<FileVersion>,
    /// The size of a regular file, or the estimate that a source gave.
    estimated_size: Option<u64>,
    is_remote: bool,
    env: RuntimeEnv,
}

impl InputFile {
    /// Opens `path`, or standard input for `-`.
    pub fn open(path: &Path, env: &RuntimeEnv) -> Result<Self> {
        Self::open_listed(path, None, env)
    }

    /// Opens `path`, for which a listing may have given the `version`.
    pub fn open_listed(path: &Path, version: Option<FileVersion>, env: &RuntimeEnv) -> Result<Self> {
        let name = if is_standard_stream(path) { "standard input".into() } else { format_location(path) };
        let opened = env.faults.run_operation(Operation::Open, || match version {
            Some(version) => env.file_system.open_listed(path, version),
            None => env.file_system.open(path),
        });
        let handle = opened.map_err(|error| convert_error("open it", error, &name))?;
        // A file of size 0 is read as a stream, because files in /proc report that size and have content.
        let version = handle.version().filter(|version| version.size > 0);
        let estimated_size = version.map(|version| version.size);
        let is_remote = version.is_some() && is_url(path);
        let state = InputState { path: path.to_owned(), name, version, estimated_size, is_remote, env: env.clone() };
        Ok(Self { state: Arc::new(state), handle: Some(handle.into()), position: 0 })
    }

    /// Returns a stream that only names a table whose rows come from elsewhere. It must not be read.
    pub fn for_source(name: &str, estimated_size: u64, env: &RuntimeEnv) -> Self {
        let estimated_size = Some(estimated_size);
        let state = InputState {
            path: PathBuf::new(),
            name: name.into(),
            version: None,
            estimated_size,
            is_remote: false,
            env: env.clone(),
        };
        Self { state: Arc::new(state), handle: None, position: 0 }
    }

    /// Drops the handle if the file can be reopened, so that a table of thousands of files holds no descriptors.
    pub fn close(&mut self) {
        if self.state.version.is_some() && !self.is_remote() && !is_standard_stream(&self.state.path) {
            self.handle = None;
        }
    }

    /// Returns an open clone at offset 0. Reopening a closed file fails if it has changed since it was first opened.
    pub fn reopen(&self) -> Result<Self> {
        Ok(Self { state: self.state.clone(), handle: Some(self.get_handle()?), position: 0 })
    }

    /// Returns the name for messages.
    pub fn name(&self) -> &str {
        &self.state.name
    }

    /// Returns the size of a regular file, or `None` for a stream, which can be read only once and in order.
    pub fn size(&self) -> Option<u64> {
        self.state.version.map(|version| version.size)
    }

    /// Returns the size of a regular file, or the approximate size of a stream if that is known.
    pub fn estimated_size(&self) -> Option<u64> {
        self.state.estimated_size
    }

    /// Returns whether this is an object of a store, in which each read that was not prefetched waits for a request.
    pub fn is_remote(&self) -> bool {
        self.state.is_remote
    }

    /// See [`ReadableFile::prefetch`].
    pub fn prefetch(&self, range: Range<u64>, window_bytes: usize) -> Option<Box<dyn Any + Send + Sync>> {
        self.handle.as_ref()?.prefetch(range, window_bytes)
    }

    /// Returns the identity of a regular file.
    pub fn id(&self) -> Option<FileId> {
        self.state.version.map(|version| version.id)
    }

    /// Fills `buffer` from `offset` of a regular file. A closed file is reopened for the duration of the call.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        let handle = self.get_handle()?;
        self.run_operation(Operation::Read, || handle.read_exact_at(buffer, offset))
            .or_else(|error| self.check_unchanged().and(Err(error)))
    }

    /// Maps `len` bytes at `offset` of a regular file. The caller reserves `len` bytes.
    /// Returns `None` if mapping is disabled or unsupported: use [`Self::read_exact_at`] instead.
    pub fn map(&self, offset: u64, len: usize) -> Result<Option<FileMapping>> {
        if !FileMapping::is_enabled() {
            return Ok(None);
        }
        let handle = self.get_handle()?;
        self.run_operation(Operation::Read, || Ok(handle.map(offset, len)))
    }

    /// Fails if a regular file has been truncated, appended to, rewritten or replaced since it was opened. Every
    /// response of an object store is checked against its version instead.
    pub fn check_unchanged(&self) -> Result<()> {
        let InputState { path, version: Some(version), is_remote: false, env, .. } = &*self.state else {
            return Ok(());
        };
        if env.file_system.get_status(path) != Some(FileStatus::File(*version)) {
            return Err(create_changed_error().in_file(self.name()));
        }
        Ok(())
    }

    fn get_handle(&self) -> Result<Arc<dyn ReadableFile>> {
        if let Some(handle) = &self.handle {
            return Ok(handle.clone());
        }
        let handle = self.run_operation(Operation::Open, || self.state.env.file_system.reopen(&self.state.path))?;
        if handle.version() != self.state.version {
            return Err(create_changed_error().in_file(self.name()));
        }
        Ok(handle.into())
    }

    fn run_operation<T>(&self, operation: Operation, action: impl FnOnce() -> io::Result<T>) -> Result<T> {
        let result = self.state.env.faults.run_operation(operation, action);
        result.map_err(|error| convert_error("read it", error, self.name()))
    }
}

/// Returns the error for an input whose version is no longer the one that was opened.
pub fn create_changed_error() -> Error {
    Error::data("the file changed while it was being read")
        .remedy("wait until whatever writes it has finished, or work on a copy")
}

impl Read for InputFile {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Some(size) = self.size() else {
            let (handle, cancellation) = (self.get_handle()?, &self.state.env.cancellation);
            return Ok(self.run_operation(Operation::Read, || handle.read_sequential(buffer, cancellation))?);
        };
        let len = buffer.len().min((size - self.position).try_into().unwrap_or(usize::MAX));
        self.read_exact_at(&mut buffer[..len], self.position)?;
        self.position += len as u64;
        Ok(len)
    }
}
