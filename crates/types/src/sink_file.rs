//! The destination of a sink's bytes: one file, or part files that each end near a maximum size.

use parking_lot::Mutex;
use spilljoin_common::{Error, Result};
use spilljoin_storage::{OutputFile, PartFiles};

/// The file of a [`TableSink`](crate::TableSink), whose name is known when the sink is planned and whose handle once
/// it is opened. The sink serializes its writes.
#[derive(Debug)]
pub struct SinkFile {
    name: String,
    /// If present, a file is created by the first write, and by the first one after each [`Self::end_part`].
    parts: Option<PartFiles>,
    max_bytes: Option<u64>,
    current: Mutex<Option<CurrentFile>>,
}

#[derive(Debug)]
struct CurrentFile {
    file: OutputFile,
    /// The size of the file; `None` before its first write.
    written_bytes: Option<u64>,
}

impl SinkFile {
    /// Creates an unopened file that messages call `name`.
    pub fn new(name: String) -> Self {
        Self { name, parts: None, max_bytes: None, current: Mutex::default() }
    }

    /// Returns a destination that creates its own files in `parts`, and none if it has no rows.
    #[must_use]
    pub fn with_parts(self, parts: PartFiles) -> Self {
        Self { parts: Some(parts), ..self }
    }

    /// Sets the size that a part file should not exceed.
    #[must_use]
    pub fn with_max_bytes(self, max_bytes: Option<u64>) -> Self {
        Self { max_bytes, ..self }
    }

    /// Returns the name for messages.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the size that a part file should not exceed.
    pub fn max_bytes(&self) -> Option<u64> {
        self.max_bytes
    }

    /// Returns whether a table without rows still needs a file.
    pub fn is_required(&self) -> bool {
        self.parts.is_none()
    }

    /// Sets the handle, for [`TableSink::open`](crate::TableSink::open).
    pub fn open(&self, file: OutputFile) {
        self.current.lock().get_or_insert(CurrentFile { file, written_bytes: None });
    }

    /// Returns the size of the current file, or `None` if the next write starts a file.
    pub fn get_written_bytes(&self) -> Option<u64> {
        self.current.lock().as_ref()?.written_bytes
    }

    /// Returns whether a part file of `bytes` would be too large.
    pub fn exceeds_max_bytes(&self, bytes: u64) -> bool {
        self.parts.is_some() && self.max_bytes.is_some_and(|max_bytes| bytes > max_bytes)
    }

    /// Writes all of `bytes`.
    pub fn append(&self, bytes: &[u8]) -> Result<()> {
        let mut guard = self.current.lock();
        let current = match (&mut *guard, &self.parts) {
            (Some(current), _) => current,
            (empty, Some(parts)) => empty.insert(CurrentFile { file: parts.create_file()?, written_bytes: None }),
            (None, None) => return Err(Error::internal("a sink was written before it was opened")),
        };
        *current.written_bytes.get_or_insert(0) += bytes.len() as u64;
        current.file.append(bytes)
    }

    /// Ends the current file, if it is a part file.
    pub fn end_part(&self) -> Result<()> {
        self.current.lock().take_if(|_| self.parts.is_some()).map_or(Ok(()), |current| current.file.sync())
    }
}
