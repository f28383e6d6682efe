//! Reads from local files, pipes and standard input.

use std::fs::{File, Metadata};
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::event::PollFlags;
use spilljoin_common::CancellationToken;

use super::pipe::{open_for_reading, wait_until_ready};
use crate::file_system::is_standard_stream;
use crate::{FileId, FileMapping, FileVersion, ReadableFile};

#[derive(Debug)]
pub(super) struct LocalInput {
    file: File,
    version: Option<FileVersion>,
}

impl LocalInput {
    pub fn open(path: &Path) -> io::Result<Self> {
        let mut file = if is_standard_stream(path) { open_standard_input()? } else { open_for_reading(path)? };
        // An inherited descriptor that is partly consumed is read as a stream, from its current position.
        let is_at_start = file.stream_position().is_ok_and(|position| position == 0);
        Ok(Self { version: get_version(&file.metadata()?).filter(|_| is_at_start), file })
    }

    /// Opens a regular file with two system calls instead of four.
    pub fn reopen(path: &Path) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { version: get_version(&file.metadata()?), file })
    }
}

impl ReadableFile for LocalInput {
    fn version(&self) -> Option<FileVersion> {
        self.version
    }

    fn read_exact_at(&self, buffer: &mut [u8], offset: u64) -> io::Result<()> {
        self.file.read_exact_at(buffer, offset)
    }

    fn read_sequential(&self, buffer: &mut [u8], cancellation: &CancellationToken) -> io::Result<usize> {
        loop {
            wait_until_ready(&self.file, PollFlags::IN, cancellation)?;
            match (&self.file).read(buffer) {
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {}
                result => return result,
            }
        }
    }

    fn map(&self, offset: u64, len: usize) -> Option<FileMapping> {
        FileMapping::new(&self.file, offset, len).ok()
    }
}

fn open_standard_input() -> io::Result<File> {
    Ok(io::stdin().as_fd().try_clone_to_owned()?.into())
}

/// Returns the metadata of `path`, or of standard input for `-`.
pub(super) fn get_metadata(path: &Path) -> io::Result<Metadata> {
    if is_standard_stream(path) { open_standard_input()?.metadata() } else { path.metadata() }
}

/// Returns the version of a regular file, whose revision is its modification time.
pub(super) fn get_version(metadata: &Metadata) -> Option<FileVersion> {
    metadata.is_file().then(|| FileVersion {
        id: FileId(metadata.dev(), metadata.ino()),
        size: metadata.len(),
        revision: i128::from(metadata.mtime()) << 64 | i128::from(metadata.mtime_nsec()),
    })
}
