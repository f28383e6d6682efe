//! Lists the files of an input: for each of its paths, one file, a directory or a glob. It opens none of them.

mod file_list;
mod pattern;
mod stray_files;
mod table_formats;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_storage::{DirectoryEntry, FileStatus, FileSystem, RuntimeEnv, format_location, is_url};
use spilljoin_types::{Extensions, Format, Input};

use file_list::FileList;
pub(crate) use file_list::{ListedFile, RESERVATION_PURPOSE};
pub use pattern::includes_file;
use pattern::{Glob, is_hidden};
use stray_files::check_stray_files;
pub(crate) use table_formats::find_parent_table;
use table_formats::{DELTA_DESCRIPTION, detect_table_root, find_enclosing_table, is_directory, is_metadata_directory};

use crate::partitions::list_partition_directories;

/// The files of one path of an input.
pub(crate) struct PathListing {
    /// At least one, in sorted order.
    files: FileList,
    /// The directory that was listed. `None` for a single file.
    root: Option<PathBuf>,
    /// The directory below which `name=value` directories are partitions. `None` for a single file.
    pub partition_root: Option<PathBuf>,
    pub warning: Option<String>,
}

/// Returns the files of each path of `input`.
pub(crate) fn list_input_files(input: &Input, env: &RuntimeEnv) -> Result<Vec<PathListing>> {
    if input.is_standard_input() && !input.additional_paths.is_empty() {
        return Err(Error::usage("standard input cannot be in a list of paths").remedy("pass it as a table of its own"));
    }
    input
        .list_paths()
        .map(|path| PathListing::new(path, env).map_err(|error| error.in_file(format_location(path))))
        .collect()
}

impl PathListing {
    fn new(path: &Path, env: &RuntimeEnv) -> Result<Self> {
        let glob = Glob::parse(path, &*env.file_system)?;
        let mut listing =
            Self { files: FileList::new(&env.memory_pool)?, root: None, partition_root: None, warning: None };
        match &glob {
            Some(glob) => listing.add_matches(glob, env)?,
            None if path != Path::new("-") && is_directory(&*env.file_system, path) => {
                listing.add_directory(path, env)?
            }
            None => return listing.files.push(path, None).map(|()| listing),
        }
        if listing.files.len() == 0 {
            let cause = if glob.is_some() { "no file matches this pattern" } else { "the directory has no data files" };
            return Err(Error::data(cause).remedy("check the path; names that start with . or _ are left out"));
        }
        if glob.is_some() {
            listing.files.sort_from(0);
            listing.files.dedup();
        }
        listing.root = Some(glob.as_ref().map_or(path, |glob| glob.root).to_owned());
        listing.partition_root = Some(glob.map_or(path, |glob| glob.get_partition_root()).to_owned());
        Ok(listing)
    }

    pub fn list_files(&self) -> impl Iterator<Item = ListedFile<'_>> + Clone {
        self.files.iter_from(0)
    }

    /// Returns whether `file` is a link that would only repeat the rows of another listed file. A link with a partition
    /// directory that its target lacks has different partition values.
    pub fn is_redundant_alias(&self, file: ListedFile<'_>, file_system: &dyn FileSystem) -> bool {
        let is_redundant_with = |target: &Path| {
            target != file.path
                && self.files.contains_from(0, target)
                && list_partition_directories(file.path)
                    .all(|name| list_partition_directories(target).any(|other| other == name))
        };
        self.root.as_ref().is_some_and(|root| file_system.is_alias(file.path, root, &is_redundant_with))
    }

    /// Returns whether `file` is the zero-byte text file that writers leave for a partition with no rows. A zero-byte
    /// Parquet or compressed file is corrupt.
    pub fn is_empty_text(&self, file: ListedFile<'_>, file_system: &dyn FileSystem) -> bool {
        let extensions = Extensions::from_path(file.path);
        let get_status = || file.version.map(FileStatus::File).or_else(|| file_system.get_status(file.path));
        self.root.is_some()
            && extensions.codec.is_none()
            && extensions.format() != Some(Format::Parquet)
            && matches!(get_status(), Some(FileStatus::File(version)) if version.size == 0)
    }

    /// Adds the files that `glob` matches. The glob crate's own traversal would skip names that are not UTF-8.
    fn add_matches(&mut self, glob: &Glob<'_>, env: &RuntimeEnv) -> Result<()> {
        let root = if glob.root.as_os_str().is_empty() { Path::new(".") } else { glob.root };
        // The listing of a URL reports why it is no directory.
        if !is_url(root) && !is_directory(&*env.file_system, root) {
            return Ok(());
        }
        // The one listing of a URL also has the contents of the directories that match, each after its directory.
        let is_flat = is_url(root);
        let filter = |depth, name: &OsStr| {
            glob.allows_entry(depth, name) || (is_flat && glob.is_below_match(depth) && is_table_entry(name))
        };
        let mut entries = env.file_system.list(root, &filter).peekable();
        while let Some(entry) = entries.next() {
            let entry = entry?;
            env.cancellation.check()?;
            let relative_path = entry.path.strip_prefix(root).unwrap_or(&entry.path);
            if !glob.matches(relative_path, entry.is_directory) || !glob.allows_path(relative_path) {
                continue;
            }
            let path = glob.root.join(relative_path);
            if entry.is_directory && is_flat {
                let is_inside =
                    |next: &Result<DirectoryEntry>| next.as_ref().is_ok_and(|next| next.path.starts_with(&path));
                self.add_directory_entries(&path, std::iter::from_fn(|| entries.next_if(is_inside)), env)?;
            } else if entry.is_directory {
                self.add_directory(&path, env)?;
            } else {
                self.add_table_format_warning(&path, &*env.file_system);
                self.files.push(&path, entry.version)?;
            }
        }
        Ok(())
    }

    /// A glob may select data files of a table format intentionally, so that is a warning and not an error. The check
    /// takes several requests for a URL, so only its first match is checked.
    fn add_table_format_warning(&mut self, path: &Path, file_system: &dyn FileSystem) {
        let previous = self.files.len().checked_sub(1).map(|index| self.files.get(index).path);
        if self.warning.is_none()
            && previous.is_none_or(|previous| previous.parent() != path.parent() && !is_url(path))
            && let Some((root, format)) = path.parent().and_then(|parent| find_enclosing_table(file_system, parent))
        {
            self.warning = Some(format!(
                "{} is {format}, and the glob ignores its metadata: deleted or uncommitted rows may be included",
                format_for_message(root.as_os_str().as_encoded_bytes())
            ));
        }
    }

    fn add_directory(&mut self, directory: &Path, env: &RuntimeEnv) -> Result<()> {
        self.add_directory_entries(directory, env.file_system.list(directory, &|_, name| is_table_entry(name)), env)
    }

    fn add_directory_entries(
        &mut self,
        directory: &Path,
        entries: impl Iterator<Item = Result<DirectoryEntry>>,
        env: &RuntimeEnv,
    ) -> Result<()> {
        let file_system = &*env.file_system;
        // The listing shows whether the directory itself is a table. For a URL, those above it are checked once.
        if (self.files.len() == 0 || !is_url(directory))
            && let Some((root, format)) = find_parent_table(file_system, directory)
        {
            return Err(create_table_format_error(&root, format));
        }
        let start_index = self.files.len();
        for entry in entries {
            let DirectoryEntry { path, is_directory, version } = entry?;
            env.cancellation.check()?;
            let name = path.file_name().unwrap_or_default();
            if !is_directory && !is_hidden(name) {
                self.files.push(&path, version)?;
            } else if is_directory
                && is_metadata_directory(name)
                && let Some(parent) = path.parent()
                && let Some(format) = detect_table_root(file_system, parent)
            {
                return Err(create_table_format_error(parent, format));
            }
        }
        self.files.sort_from(start_index);
        check_stray_files(&self.files, start_index, env)
    }
}

/// Returns whether an entry `name` of a directory may be data, or may show that the directory has a table format.
fn is_table_entry(name: &OsStr) -> bool {
    !is_hidden(name) || is_metadata_directory(name)
}

fn create_table_format_error(root: &Path, format: &str) -> Error {
    let root = format_for_message(root.as_os_str().as_encoded_bytes());
    if format == DELTA_DESCRIPTION && cfg!(feature = "delta") {
        return Error::data(format!("{root} is {format}, whose log says which of its files are current"))
            .remedy(format!("name {root} itself as the table, and select partitions with --where"));
    }
    Error::data(format!("{root} is {format}, which spilljoin does not read: its files can hold obsolete rows"))
        .remedy("export the table's current rows to plain Parquet files, and join those")
}
