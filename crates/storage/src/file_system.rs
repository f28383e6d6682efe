//! The traits that a storage backend implements. A path is an opaque, `/`-separated name that the backend interprets.
//!
//! A backend only moves bytes. [`InputFile`](crate::InputFile) and [`OutputFile`](crate::OutputFile) add error messages,
//! fault injection, change detection and the commit protocol. An `io::Error` may wrap an
//! [`Error`], such as a cancellation, which then reaches the caller with its own message.

use std::any::Any;
use std::ffi::OsStr;
use std::fmt::Debug;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use spilljoin_common::{CancellationToken, Error, ErrorKind, Result};

use crate::FileMapping;

/// Returns whether `path` is `-`, which names standard input or standard output.
pub(crate) fn is_standard_stream(path: &Path) -> bool {
    path == Path::new("-")
}

/// Returns the [`Error`] that a backend's `error` wraps, or else "cannot `action`: `error`", in `file_name`.
pub(crate) fn convert_error(action: &str, error: io::Error, file_name: &str) -> Error {
    match error.downcast::<Error>() {
        Ok(error) if error.kind() == ErrorKind::Stopped => error,
        error => error.unwrap_or_else(|error| Error::io(action, &error)).in_file(file_name),
    }
}

/// A namespace of files: a local file system or an object store.
pub trait FileSystem: Debug + Send + Sync {
    /// Opens `path` for reading.
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>>;

    /// Like [`Self::open`], for a `path` that was a regular file. A scan that holds no descriptor calls it for each read.
    fn reopen(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        self.open(path)
    }

    /// Like [`Self::open`], for a `path` that was listed with `version`. An object store needs no request for it.
    fn open_listed(&self, path: &Path, _version: FileVersion) -> io::Result<Box<dyn ReadableFile>> {
        self.open(path)
    }

    /// Returns the total size of the windows that [`ReadableFile::prefetch`] can buffer.
    fn get_read_ahead_bytes(&self) -> usize {
        0
    }

    /// Returns the totals of the requests so far.
    fn get_traffic(&self) -> NetworkTraffic {
        NetworkTraffic::default()
    }

    /// Starts writing the file at `path`. `cancellation` ends any wait, such as for the reader of a FIFO.
    fn create(&self, path: &Path, cancellation: &CancellationToken) -> io::Result<Box<dyn WritableFile>>;

    /// Lists `directory` recursively, in any order. An entry that `filter` rejects is skipped with its descendants.
    fn list<'a>(
        &'a self,
        directory: &'a Path,
        filter: EntryFilter<'a>,
    ) -> Box<dyn Iterator<Item = Result<DirectoryEntry>> + 'a>;

    /// Returns the status of `path`, or `None` if it does not exist or is inaccessible.
    fn get_status(&self, path: &Path) -> Option<FileStatus>;

    /// Returns the canonical form of the existing `path`. The default suits a backend with one name per file.
    fn canonicalize(&self, path: &Path) -> Option<PathBuf> {
        Some(path.to_owned())
    }

    /// Returns whether `path` is a link to a path under `root` that `is_target`. The default suits a backend with one
    /// name per file.
    fn is_alias(&self, _path: &Path, _root: &Path, _is_target: &dyn Fn(&Path) -> bool) -> bool {
        false
    }

    /// Starts writing new files below the directory `path`, which need not exist. `cancellation` ends any wait.
    fn create_directory(
        &self,
        _path: &Path,
        _cancellation: &CancellationToken,
    ) -> io::Result<Box<dyn crate::WritableDirectory>> {
        Err(io::ErrorKind::Unsupported.into())
    }

    /// Returns the memory that each file at or below `path` needs while it is open for writing.
    fn get_write_buffer_bytes(&self, _path: &Path) -> usize {
        0
    }
}

/// A file or a stream that is open for reading.
pub trait ReadableFile: Debug + Send + Sync {
    /// Returns the version that was opened, or `None` for a stream, which can be read only once and in order.
    fn version(&self) -> Option<FileVersion>;

    /// Fills `buffer` from `offset` of a file.
    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()>;

    /// Reads the next bytes of a stream or of a file of size 0, waiting until there are some or `cancellation` is set.
    /// Returns 0 at the end. The default suits a backend without streams.
    fn read_sequential(&self, _buffer: &mut [u8], _cancellation: &CancellationToken) -> io::Result<usize> {
        Ok(0)
    }

    /// Starts fetching `range`, which will be read in order, at most `window_bytes` ahead of the reads. Dropping the
    /// result ends that. The default suits a backend whose reads have little latency.
    fn prefetch(&self, _range: Range<u64>, _window_bytes: usize) -> Option<Box<dyn Any + Send + Sync>> {
        None
    }

    /// Maps `len` bytes at `offset` of a file into memory, if the backend can.
    fn map(&self, _offset: u64, _len: usize) -> Option<FileMapping> {
        None
    }
}

/// A file or a stream that is open for writing. Dropping a staged file before its commit discards it.
pub trait WritableFile: Debug + Send + Sync {
    /// Returns where the bytes go.
    fn target(&self) -> &OutputTarget;

    /// Writes all of `bytes`. `cancellation` ends any wait.
    fn append(&self, bytes: &[u8], cancellation: &CancellationToken) -> io::Result<()>;

    /// Reports deferred write errors, and makes the data of a staged file durable.
    fn sync(&self) -> io::Result<()>;

    /// Atomically makes a staged file visible at its path.
    fn commit(&self) -> io::Result<()>;

    /// Removes a committed file that replaced nothing, because another output of the same job failed to commit.
    fn abort(&self) -> io::Result<()>;
}

/// The destination of a [`WritableFile`].
#[derive(Debug)]
pub struct OutputTarget {
    /// The canonical path, if the destination is a regular file.
    pub path: Option<PathBuf>,
    /// The existing regular file that the output replaces or writes into.
    pub replaced_file_id: Option<FileId>,
    /// Whether the data is invisible until the commit. Standard output, devices and FIFOs are written directly.
    pub is_staged: bool,
}

/// The identity of a regular file, which is equal for all its paths. Locally, its device and inode numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileId(pub u64, pub u64);

/// The state of a regular file. Two unequal versions of one path mean that the file has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    /// The identity of the file.
    pub id: FileId,
    /// The size in bytes.
    pub size: u64,
    /// A value that changes with the content, such as a modification time or a generation number.
    pub revision: i128,
}

impl FileVersion {
    const UNKNOWN_REVISION: i128 = i128::MIN;

    /// Returns the version with which to [open](FileSystem::open_listed) a file of `size` that is never rewritten.
    pub fn for_immutable_file(size: u64) -> Self {
        Self { id: FileId(0, 0), size, revision: Self::UNKNOWN_REVISION }
    }

    /// Returns whether the `current` version of the same path shows that the file has changed since this one.
    pub fn is_superseded_by(self, current: Self) -> bool {
        self.size != current.size || ![current.revision, Self::UNKNOWN_REVISION].contains(&self.revision)
    }
}

/// What exists at a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileStatus {
    /// A regular file.
    File(FileVersion),
    /// A directory, or a common prefix of objects.
    Directory,
    /// A pipe, a device or a dangling link.
    Other,
}

/// Decides from an entry's depth (1 for a direct child) and name whether [`FileSystem::list`] includes it.
pub type EntryFilter<'a> = &'a dyn Fn(usize, &OsStr) -> bool;

/// One result of [`FileSystem::list`].
#[derive(Debug)]
pub struct DirectoryEntry {
    /// The listed directory, joined with the entry's relative path.
    pub path: PathBuf,
    /// Whether the entry is a directory.
    pub is_directory: bool,
    /// The version of a file, if the listing gives it.
    pub version: Option<FileVersion>,
}

/// The requests of a job to object stores and HTTP servers.
#[derive(Clone, Copy, Debug, Default)]
pub struct NetworkTraffic {
    /// The number of requests, including retries.
    pub request_count: u64,
    /// The bytes of objects that were downloaded.
    pub received_bytes: u64,
}
