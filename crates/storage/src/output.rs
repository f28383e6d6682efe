//! Output files with atomic commit: a regular file becomes visible complete, or not at all.

use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;

use spilljoin_common::{Operation, Result};

use crate::file_system::{convert_error, is_standard_stream};
use crate::{FileId, RuntimeEnv, WritableFile};

/// A file or a stream that is being written. Clones share it. A file that is dropped before its commit is discarded.
///
/// As a [`Write`], its errors wrap an [`Error`](spilljoin_common::Error).
#[derive(Clone, Debug)]
pub struct OutputFile(Arc<OutputState>);

#[derive(Debug)]
struct OutputState {
    handle: Box<dyn WritableFile>,
    name: String,
    env: RuntimeEnv,
}

/// Returns the name by which messages refer to the output at `path`.
pub fn get_output_name(path: &Path) -> String {
    if is_standard_stream(path) { "standard output".into() } else { crate::format_location(path) }
}

impl OutputFile {
    /// Starts writing the file at `path`, or standard output for `-`.
    pub fn create(path: &Path, env: &RuntimeEnv) -> Result<Self> {
        let name = get_output_name(path);
        let action = if is_standard_stream(path) { "write it" } else { "create it" };
        let created = env.faults.run_operation(Operation::Open, || env.file_system.create(path, &env.cancellation));
        let handle = created.map_err(|error| convert_error(action, error, &name))?;
        Ok(Self::from_handle(handle, name, env))
    }

    pub(crate) fn from_handle(handle: Box<dyn WritableFile>, name: String, env: &RuntimeEnv) -> Self {
        Self(Arc::new(OutputState { handle, name, env: env.clone() }))
    }

    /// Returns the canonical path that the output has or will have, if it is a regular file.
    pub fn path(&self) -> Option<&Path> {
        self.0.handle.target().path.as_deref()
    }

    /// Returns the name for messages.
    pub fn name(&self) -> &str {
        &self.0.name
    }

    /// Returns the identity of the existing regular file that this output replaces or writes into.
    pub fn replaced_file_id(&self) -> Option<FileId> {
        self.0.handle.target().replaced_file_id
    }

    /// Returns whether both outputs resolve to the same regular file.
    pub fn collides_with(&self, other: &Self) -> bool {
        (self.is_staged() && other.is_staged() && self.path() == other.path())
            || self.replaced_file_id().is_some_and(|id| Some(id) == other.replaced_file_id())
    }

    /// Writes all of `bytes`. Callers on several threads must serialize their calls.
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        if bytes.is_empty() {
            return Ok(());
        }
        self.run_operation(Operation::Write, "write it", || self.0.handle.append(bytes, &self.0.env.cancellation))
    }

    /// Ends the write, and reports deferred errors.
    pub fn sync(&self) -> Result<()> {
        self.run_operation(Operation::Sync, "write it", || self.0.handle.sync())
    }

    /// Syncs all of `outputs`, and then commits the staged ones. Those that replace an existing file are committed
    /// last: if a commit fails, a new file can be removed again, but a replaced file cannot be restored.
    pub fn commit(outputs: &[Self]) -> Result<()> {
        Self::commit_before(outputs, || Ok(()))
    }

    /// Like [`Self::commit`], and then calls `commit_last`, whose failure also removes the new files.
    pub fn commit_before(outputs: &[Self], commit_last: impl FnOnce() -> Result<()>) -> Result<()> {
        for output in outputs.iter().filter(|output| output.is_staged() || output.replaced_file_id().is_some()) {
            output.sync()?;
        }
        let mut staged: Vec<_> = outputs.iter().filter(|output| output.is_staged()).collect();
        staged.sort_by_key(|output| output.replaced_file_id().is_some());
        let abort_new_files = |committed: &[&Self]| {
            for output in committed.iter().filter(|output| output.replaced_file_id().is_none()) {
                let _ = output.0.handle.abort();
            }
        };
        for (index, output) in staged.iter().enumerate() {
            let result = output.run_operation(Operation::Rename, "name it", || output.0.handle.commit());
            result.inspect_err(|_| abort_new_files(&staged[..index]))?;
        }
        commit_last().inspect_err(|_| abort_new_files(&staged))
    }

    fn is_staged(&self) -> bool {
        self.0.handle.target().is_staged
    }

    fn run_operation(&self, operation: Operation, verb: &str, action: impl FnOnce() -> io::Result<()>) -> Result<()> {
        self.0.env.faults.run_operation(operation, action).map_err(|error| convert_error(verb, error, self.name()))
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(self.append(bytes).map(|()| bytes.len())?)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
