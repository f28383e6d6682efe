//! Temporary files on a local disk. They are unlinked, so that even SIGKILL leaves nothing behind.

use std::fs::File;
use std::io::{self, BufRead};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use spilljoin_common::{CancellationToken, Error, ErrorKind, FaultInjector, Operation, Result, Size};

/// A directory for temporary files, with a limit on their total size. Clones share the accounting.
#[derive(Clone, Debug)]
pub struct TempSpace(Arc<TempSpaceState>);

#[derive(Debug)]
struct TempSpaceState {
    directory: PathBuf,
    limit_bytes: Option<u64>,
    used_bytes: AtomicU64,
    written_bytes: AtomicU64,
    faults: FaultInjector,
}

impl TempSpace {
    /// Creates a space in `directory` whose files may total `limit_bytes` at one time.
    pub fn new(directory: PathBuf, limit_bytes: Option<u64>, faults: FaultInjector) -> Self {
        Self(Arc::new(TempSpaceState { directory, limit_bytes, used_bytes: 0.into(), written_bytes: 0.into(), faults }))
    }

    /// Creates an empty file.
    pub fn create_file(&self) -> Result<TempFile> {
        let file = self.run_operation(Operation::Open, "create", || tempfile::tempfile_in(&self.0.directory))?;
        Ok(TempFile { file, space: self.clone(), len: 0.into(), allocated_bytes: 0.into() })
    }

    /// Copies the rest of `reader` to a new file. Errors of `reader` must wrap an [`Error`], as those of an
    /// [`InputFile`](crate::InputFile) do.
    pub fn copy_to_file(&self, mut reader: impl BufRead, cancellation: &CancellationToken) -> Result<TempFile> {
        let copy = self.create_file()?;
        loop {
            cancellation.check()?;
            let bytes = reader.fill_buf().map_err(|error| error.downcast().unwrap_or_else(Error::wrap_internal))?;
            let len @ 1.. = bytes.len() else { return Ok(copy) };
            copy.append(bytes)?;
            reader.consume(len);
        }
    }

    /// Returns the directory.
    pub fn directory(&self) -> &Path {
        &self.0.directory
    }

    /// Returns the total bytes written, including those since released.
    pub fn written_bytes(&self) -> u64 {
        self.0.written_bytes.load(Relaxed)
    }

    /// Returns the number of additional bytes that both the disk and the limit allow.
    pub fn get_free_bytes(&self) -> u64 {
        let disk = rustix::fs::statvfs(&self.0.directory).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
        self.0
            .limit_bytes
            .map_or(disk, |limit_bytes| disk.min(limit_bytes.saturating_sub(self.0.used_bytes.load(Relaxed))))
    }

    fn run_operation<T>(&self, operation: Operation, verb: &str, action: impl FnOnce() -> io::Result<T>) -> Result<T> {
        self.0.faults.run_operation(operation, action).map_err(|error| {
            Error::io(&format!("{verb} a temporary file"), &error)
                .in_file(self.0.directory.display().to_string())
                .remedy("give --temp-dir a directory on a disk with free space, or raise --memory to spill less")
        })
    }
}

/// A temporary file that any thread may append to or read.
#[derive(Debug)]
pub struct TempFile {
    file: File,
    space: TempSpace,
    len: AtomicU64,
    /// The bytes appended and not released, which count against the limit.
    allocated_bytes: AtomicU64,
}

impl TempFile {
    /// Appends `bytes`, and returns their offset.
    pub fn append(&self, bytes: &[u8]) -> Result<u64> {
        let (space, len) = (&self.space.0, bytes.len() as u64);
        self.allocated_bytes.fetch_add(len, Relaxed);
        let used_bytes = space.used_bytes.fetch_add(len, Relaxed) + len;
        if let Some(limit_bytes) = space.limit_bytes.filter(|limit_bytes| used_bytes > *limit_bytes) {
            return Err(Error::new(
                ErrorKind::Io,
                format!("temporary files need more than --max-temp {}", Size(limit_bytes)),
            )
            .in_file(space.directory.display().to_string())
            .remedy("raise --max-temp, or raise --memory to spill less"));
        }
        space.written_bytes.fetch_add(len, Relaxed);
        let offset = self.len.fetch_add(len, Relaxed);
        self.space.run_operation(Operation::Write, "write", || self.file.write_all_at(bytes, offset))?;
        Ok(offset)
    }

    /// Returns the number of bytes appended.
    pub fn size(&self) -> u64 {
        self.len.load(Relaxed)
    }

    /// Fills `buffer` from `offset`.
    pub fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> Result<()> {
        self.space.run_operation(Operation::Read, "read", || self.file.read_exact_at(buffer, offset))?;
        if !buffer.is_empty() && self.space.0.faults.should_fail(Operation::FlipBit) {
            buffer[offset as usize % buffer.len()] ^= 1 << (offset % 8);
        }
        Ok(())
    }

    /// Deallocates a range that will not be read again, if the file system can punch holes.
    pub fn release(&self, offset: u64, len: u64) {
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{FallocateFlags, fallocate};
            if fallocate(&self.file, FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE, offset, len).is_ok() {
                self.allocated_bytes.fetch_sub(len, Relaxed);
                self.space.0.used_bytes.fetch_sub(len, Relaxed);
            }
        }
    }
}

impl Drop for TempFile {
    fn drop(&mut self) {
        self.space.0.used_bytes.fetch_sub(self.allocated_bytes.load(Relaxed), Relaxed);
    }
}
