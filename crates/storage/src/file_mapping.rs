//! Read-only memory maps of input files.
#![allow(unsafe_code, reason = "mapping a file cannot be done in safe code")]

use std::fs::File;
use std::io;
use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use memmap2::{Mmap, MmapOptions};

static IS_ENABLED: AtomicBool = AtomicBool::new(false);

/// Enables memory mapping of inputs. The caller must handle SIGBUS, which is raised when a mapped file is truncated. By
/// default inputs are read and never mapped, so that truncation cannot kill a library user's process.
pub fn enable_file_mapping() {
    IS_ENABLED.store(true, Relaxed);
}

/// A read-only map of part of a file. All of it counts as resident until it is dropped.
#[derive(Debug)]
pub struct FileMapping(Mmap);

impl FileMapping {
    pub(crate) fn is_enabled() -> bool {
        IS_ENABLED.load(Relaxed)
    }

    pub(crate) fn new(file: &File, offset: u64, len: usize) -> io::Result<Self> {
        // SAFETY: another process may modify the mapped file. Its bytes are only read with checked indexes, the process
        // handles truncation (see `enable_file_mapping`), and a changed file fails the job.
        unsafe { MmapOptions::new().offset(offset).len(len).map(file) }.map(Self)
    }
}

impl Deref for FileMapping {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.0
    }
}
