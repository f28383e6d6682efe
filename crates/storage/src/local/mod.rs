//! The POSIX backend: regular files, pipes, devices, the standard streams and symbolic links.

mod close;
mod directory;
mod input;
mod links;
mod output;
mod pipe;

use std::io;
use std::path::{Path, PathBuf};

use spilljoin_common::{CancellationToken, Error, Result};
use walkdir::WalkDir;

pub use links::read_link_target;

use crate::{DirectoryEntry, EntryFilter, FileStatus, FileSystem, ReadableFile, WritableDirectory, WritableFile};

/// The maximum number of directory descriptors that one listing keeps open.
const MAX_OPEN_DIRECTORIES: usize = 2;

/// Returns the number of descriptors that this process may have open.
pub fn get_descriptor_limit() -> u64 {
    rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX)
}

/// The file system of the operating system. The path `-` is standard input or standard output.
#[derive(Debug)]
pub struct LocalFileSystem;

impl FileSystem for LocalFileSystem {
    fn open(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        Ok(Box::new(input::LocalInput::open(path)?))
    }

    fn reopen(&self, path: &Path) -> io::Result<Box<dyn ReadableFile>> {
        Ok(Box::new(input::LocalInput::reopen(path)?))
    }

    fn create(&self, path: &Path, cancellation: &CancellationToken) -> io::Result<Box<dyn WritableFile>> {
        Ok(Box::new(output::LocalOutput::create(path, cancellation)?))
    }

    fn list<'a>(
        &'a self,
        directory: &'a Path,
        filter: EntryFilter<'a>,
    ) -> Box<dyn Iterator<Item = Result<DirectoryEntry>> + 'a> {
        let walk = WalkDir::new(directory).follow_links(true).max_open(MAX_OPEN_DIRECTORIES).min_depth(1);
        let entries = walk.into_iter().filter_entry(|entry| filter(entry.depth(), entry.file_name()));
        Box::new(entries.filter_map(move |result| {
            let error = match result {
                Ok(entry) => {
                    return Some(Ok(DirectoryEntry {
                        is_directory: entry.file_type().is_dir(),
                        path: entry.into_path(),
                        version: None,
                    }));
                }
                Err(error) => error,
            };
            let path = error.path().unwrap_or(directory).to_owned();
            // A dangling link, such as an editor's lock file, fails before `filter_entry` can reject it.
            if error.depth() > 0 && !filter(error.depth(), path.file_name()?) {
                return None;
            }
            let cause = error.into_io_error().unwrap_or(io::Error::other("it links to a directory above it"));
            Some(Err(Error::io("list it", &cause).in_file(path.display().to_string())))
        }))
    }

    fn get_status(&self, path: &Path) -> Option<FileStatus> {
        match input::get_metadata(path) {
            Ok(metadata) if metadata.is_dir() => Some(FileStatus::Directory),
            Ok(metadata) => Some(input::get_version(&metadata).map_or(FileStatus::Other, FileStatus::File)),
            Err(_) => path.is_symlink().then_some(FileStatus::Other),
        }
    }

    fn canonicalize(&self, path: &Path) -> Option<PathBuf> {
        // The empty path is the current directory.
        Path::new(".").join(path).canonicalize().ok()
    }

    fn is_alias(&self, path: &Path, root: &Path, is_target: &dyn Fn(&Path) -> bool) -> bool {
        links::is_link_to(path, root, is_target)
    }

    fn create_directory(&self, path: &Path, _: &CancellationToken) -> io::Result<Box<dyn WritableDirectory>> {
        Ok(Box::new(directory::LocalDirectory::create(path)?))
    }
}
