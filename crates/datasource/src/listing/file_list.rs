//! The listed files of one path, in two allocations that go back to the system when the list is dropped.

use std::ffi::OsStr;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use spilljoin_common::{MemoryPool, Reservation, Result};
use spilljoin_storage::FileVersion;

pub(crate) const RESERVATION_PURPOSE: &str = "the list of files";

struct Entry {
    path: Range<usize>,
    version: Option<FileVersion>,
}

/// A file that is not yet open.
#[derive(Clone, Copy)]
pub(crate) struct ListedFile<'a> {
    pub path: &'a Path,
    /// Present if the listing gave it.
    pub version: Option<FileVersion>,
}

pub(crate) struct FileList {
    path_bytes: Vec<u8>,
    entries: Vec<Entry>,
    reservation: Reservation,
}

fn get_path<'a>(path_bytes: &'a [u8], entry: &Entry) -> &'a Path {
    Path::new(OsStr::from_bytes(&path_bytes[entry.path.clone()]))
}

impl FileList {
    pub fn new(memory_pool: &MemoryPool) -> Result<Self> {
        let reservation = memory_pool.reserve(0, RESERVATION_PURPOSE)?;
        Ok(Self { path_bytes: Vec::new(), entries: Vec::new(), reservation })
    }

    pub fn push(&mut self, path: &Path, version: Option<FileVersion>) -> Result<()> {
        let (start, path) = (self.path_bytes.len(), path.as_os_str().as_bytes());
        // Unused capacity is not resident.
        self.reservation.grow_to(self.reservation.bytes() + path.len() + size_of::<Entry>(), RESERVATION_PURPOSE)?;
        self.path_bytes.extend_from_slice(path);
        self.entries.push(Entry { path: start..self.path_bytes.len(), version });
        Ok(())
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn get(&self, index: usize) -> ListedFile<'_> {
        ListedFile { path: get_path(&self.path_bytes, &self.entries[index]), version: self.entries[index].version }
    }

    /// Returns the files from `start_index` on.
    pub fn iter_from(&self, start_index: usize) -> impl Iterator<Item = ListedFile<'_>> + Clone {
        (start_index..self.len()).map(|index| self.get(index))
    }

    /// Sorts the files from `start_index` on by path.
    pub fn sort_from(&mut self, start_index: usize) {
        self.entries[start_index..].sort_unstable_by_key(|entry| get_path(&self.path_bytes, entry));
    }

    /// Removes consecutive equal paths.
    pub fn dedup(&mut self) {
        self.entries.dedup_by_key(|entry| get_path(&self.path_bytes, entry));
    }

    /// Returns whether the sorted files from `start_index` on include `path`.
    pub fn contains_from(&self, start_index: usize, path: &Path) -> bool {
        self.entries[start_index..].binary_search_by_key(&path, |entry| get_path(&self.path_bytes, entry)).is_ok()
    }
}
