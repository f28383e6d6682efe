//! Output directories with a commit protocol: their files become visible together, and `_SUCCESS` last.

use std::fmt::Debug;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use spilljoin_common::{Operation, Result};

use crate::file_system::convert_error;
use crate::{DirectoryEntry, OutputFile, RuntimeEnv, WritableFile, format_location};

/// The empty file that marks a directory as complete.
pub const SUCCESS_FILE_NAME: &str = "_SUCCESS";
/// The prefix of the hidden names under which a backend stages an output.
pub const STAGING_PREFIX: &str = ".spilljoin-";

/// A directory whose new files are invisible until its commit. Dropping it before then discards them all.
pub trait WritableDirectory: Debug + Send + Sync {
    /// Starts a file at `relative_path`, which is new and may have subdirectories. Any thread may call it.
    ///
    /// [`WritableFile::sync`] ends the file, and releases its descriptor and buffers. The handle is then dropped, and
    /// the directory keeps the file. The handle's `commit` and `abort` are never called.
    fn create_file(&self, relative_path: &Path) -> io::Result<Box<dyn WritableFile>>;

    /// Makes the ended files durable. It is called once, before any output of the job is committed.
    fn sync(&self) -> io::Result<()> {
        Ok(())
    }

    /// Makes all files visible, removes the earlier result, and writes [`SUCCESS_FILE_NAME`] last. A failure should
    /// keep the earlier result. `obsolete_entries` are its files, with any marker, and its subdirectories, as
    /// [`FileSystem::list`](crate::FileSystem::list) returned them.
    fn commit(&self, obsolete_entries: &[DirectoryEntry]) -> io::Result<()>;
}

/// Returns whether the output `path` names a directory, by ending with `/`.
pub fn is_directory_path(path: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().ends_with(b"/")
}

/// A directory that is being written. Clones share it. If it is dropped before its commit, it is discarded.
#[derive(Clone, Debug)]
pub struct OutputDirectory(Arc<DirectoryState>);

#[derive(Debug)]
struct DirectoryState {
    handle: Box<dyn WritableDirectory>,
    path: PathBuf,
    has_files: AtomicBool,
    env: RuntimeEnv,
}

impl OutputDirectory {
    /// Starts writing the directory at `path`.
    pub fn create(path: &Path, env: &RuntimeEnv) -> Result<Self> {
        let create = || env.file_system.create_directory(path, &env.cancellation);
        let handle = run_operation(Operation::Open, "create the directory", path, env, create)?;
        Ok(Self(Arc::new(DirectoryState { handle, path: path.to_owned(), has_files: false.into(), env: env.clone() })))
    }

    /// Returns the path as it was given.
    pub fn path(&self) -> &Path {
        &self.0.path
    }

    /// Returns whether any file has been started.
    pub fn has_files(&self) -> bool {
        self.0.has_files.load(Relaxed)
    }

    /// Starts a file at `relative_path`. The caller ends it with [`OutputFile::sync`].
    pub fn create_file(&self, relative_path: &Path) -> Result<OutputFile> {
        let DirectoryState { handle, path, has_files, env } = &*self.0;
        has_files.store(true, Relaxed);
        let path = path.join(relative_path);
        let file = run_operation(Operation::Open, "create it", &path, env, || handle.create_file(relative_path))?;
        Ok(OutputFile::from_handle(file, format_location(&path), env))
    }

    /// See [`WritableDirectory::sync`].
    pub fn sync(&self) -> Result<()> {
        run_operation(Operation::Sync, "write it", &self.0.path, &self.0.env, || self.0.handle.sync())
    }

    /// See [`WritableDirectory::commit`].
    pub fn commit(&self, obsolete_entries: &[DirectoryEntry]) -> Result<()> {
        let commit = || self.0.handle.commit(obsolete_entries);
        run_operation(Operation::Rename, "commit it", &self.0.path, &self.0.env, commit)
    }
}

fn run_operation<T>(
    operation: Operation,
    verb: &str,
    path: &Path,
    env: &RuntimeEnv,
    action: impl FnOnce() -> io::Result<T>,
) -> Result<T> {
    env.faults.run_operation(operation, action).map_err(|error| convert_error(verb, error, &format_location(path)))
}
