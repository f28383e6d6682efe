//! A sequence of part files in an output directory.

use std::hash::{BuildHasher, RandomState};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use spilljoin_common::{Error, Result};

use crate::{OutputDirectory, OutputFile};

/// The width of a file's number. It is fixed, so that name order is creation order.
const NUMBER_DIGITS: usize = 6;

/// Creates files named `part-NUMBER-ID.EXTENSION` in one subdirectory. Clones share the numbers. The id is random, so
/// no name is that of an earlier result.
#[derive(Clone, Debug)]
pub struct PartFiles {
    directory: OutputDirectory,
    subdirectory: PathBuf,
    suffix: String,
    next_number: Arc<AtomicU32>,
}

impl PartFiles {
    /// Starts a sequence in `subdirectory` of `directory`, which may be empty. It creates no file yet.
    pub fn new(directory: &OutputDirectory, subdirectory: PathBuf, extension: &str) -> Self {
        let suffix = format!("{:016x}.{extension}", RandomState::new().hash_one(()));
        Self { directory: directory.clone(), subdirectory, suffix, next_number: Arc::default() }
    }

    /// Starts the next file. The caller ends it with [`OutputFile::sync`].
    pub fn create_file(&self) -> Result<OutputFile> {
        let (number, max_count) = (self.next_number.fetch_add(1, Relaxed), 10_u32.pow(NUMBER_DIGITS as u32));
        if number >= max_count {
            let error = Error::usage(format!("a directory may have at most {max_count} part files"));
            return Err(error.in_file(self.directory.path().display().to_string()).remedy("raise --max-file-size"));
        }
        self.directory.create_file(&self.subdirectory.join(format!("part-{number:0NUMBER_DIGITS$}-{}", self.suffix)))
    }
}
