//! Writes a local directory: its files are staged in a hidden directory, which one rename commits.
//!
//! An existing target is exchanged with the staging directory. Where that is impossible or would change the target's
//! owner, as for a mount point or the current directory, the entries are moved one by one, with a rollback.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use parking_lot::Mutex;
use spilljoin_common::CancellationToken;
use walkdir::WalkDir;

use super::MAX_OPEN_DIRECTORIES;
use super::close::close_file;
use super::output::{create_temp_builder, start_write_back};
use crate::{DirectoryEntry, OutputTarget, PendingCleanup, SUCCESS_FILE_NAME, WritableDirectory, WritableFile};

/// The permissions of a new directory, before the umask is applied.
const NEW_DIRECTORY_MODE: u32 = 0o777;
/// With more files, the whole file system is synced, which takes one journal commit but also writes unrelated data.
#[cfg(target_os = "linux")]
const MAX_SYNCED_FILE_COUNT: usize = 256;

#[derive(Debug)]
pub(super) struct LocalDirectory {
    /// The path as it was given, with which listed entries start.
    path: PathBuf,
    /// The absolute path, without symbolic links.
    target: PathBuf,
    staging: PathBuf,
    file_count: AtomicUsize,
    is_committed: AtomicBool,
    _cleanup: PendingCleanup,
}

impl LocalDirectory {
    pub fn create(path: &Path) -> io::Result<Self> {
        let (existing, target) = resolve_target(path)?;
        let staging = create_hidden_directory(&existing)?;
        let mut directory = Self {
            path: path.to_owned(),
            target,
            staging,
            file_count: 0.into(),
            is_committed: false.into(),
            _cleanup: PendingCleanup::register(),
        };
        if existing == directory.target {
            directory.try_stage_beside_target()?;
        }
        Ok(directory)
    }

    /// Moves the staging directory out of the existing target, if the two can be exchanged. It keeps the group and the
    /// default access list that it has inherited.
    fn try_stage_beside_target(&mut self) -> io::Result<()> {
        let (target, staging) = (self.target.metadata()?, self.staging.metadata()?);
        let is_in_use = std::env::current_dir().is_ok_and(|current| current.starts_with(&self.target));
        if is_in_use || (target.uid(), target.gid()) != (staging.uid(), staging.gid()) {
            return Ok(());
        }
        let sibling = self.target.with_file_name(self.staging.file_name().unwrap_or_default());
        // This fails if the target is a mount point, or its parent is not writable.
        if fs::set_permissions(&self.staging, target.permissions()).is_ok()
            && fs::rename(&self.staging, &sibling).is_ok()
        {
            self.staging = sibling;
        }
        Ok(())
    }

    /// Moves the entries `obsolete_names` out of the target, and the staged ones into it. The marker is removed
    /// first and created last, so it never marks a partial result.
    fn move_entries(&self, obsolete_names: &BTreeSet<&OsStr>) -> io::Result<()> {
        let staged_names = fs::read_dir(&self.staging)?.map(|entry| Ok(entry?.file_name()));
        let mut staged_names = staged_names.collect::<io::Result<Vec<_>>>()?;
        staged_names.sort_by_key(|name| name == SUCCESS_FILE_NAME);
        let mut obsolete_names = Vec::from_iter(obsolete_names.iter().copied());
        obsolete_names.sort_by_key(|name| *name != SUCCESS_FILE_NAME);

        let backup = create_hidden_directory(&self.target)?;
        let removals = obsolete_names.iter().map(|name| (*name, &self.target, &backup));
        let additions = staged_names.iter().map(|name| (&**name, &self.staging, &self.target));
        let moves = Vec::from_iter(removals.chain(additions));
        for (index, (name, source, destination)) in moves.iter().enumerate() {
            if let Err(error) = fs::rename(source.join(name), destination.join(name)) {
                for (name, source, destination) in moves[..index].iter().rev() {
                    let _ = fs::rename(destination.join(name), source.join(name));
                }
                // The backup stays if it still has an entry.
                let _ = fs::remove_dir(&backup);
                return Err(error);
            }
        }
        let _ = fs::remove_dir_all(&backup);
        Ok(())
    }
}

impl WritableDirectory for LocalDirectory {
    fn create_file(&self, relative_path: &Path) -> io::Result<Box<dyn WritableFile>> {
        let path = self.staging.join(relative_path);
        if let Some(parent) = path.parent().filter(|parent| *parent != self.staging) {
            fs::create_dir_all(parent)?;
        }
        let file = Mutex::new(Some(File::create_new(path)?));
        self.file_count.fetch_add(1, Relaxed);
        let target = OutputTarget { path: None, replaced_file_id: None, is_staged: true };
        Ok(Box::new(StagedFile { file, target }))
    }

    fn sync(&self) -> io::Result<()> {
        #[cfg(target_os = "linux")]
        if self.file_count.load(Relaxed) > MAX_SYNCED_FILE_COUNT {
            return Ok(rustix::fs::syncfs(File::open(&self.staging)?)?);
        }
        let mut entries = WalkDir::new(&self.staging).max_open(MAX_OPEN_DIRECTORIES).into_iter();
        entries.try_for_each(|entry| File::open(entry?.path())?.sync_all())
    }

    fn commit(&self, obsolete_entries: &[DirectoryEntry]) -> io::Result<()> {
        File::create_new(self.staging.join(SUCCESS_FILE_NAME))?;
        // The rename fails if a file has appeared at the target.
        if !self.target.is_dir() {
            self.target.parent().map_or(Ok(()), fs::create_dir_all)?;
            return fs::rename(&self.staging, &self.target);
        }
        // Only direct children are removed by name, so that no removal follows a symbolic link.
        let relative_paths = obsolete_entries.iter().filter_map(|entry| entry.path.strip_prefix(&self.path).ok());
        let obsolete_names = BTreeSet::from_iter(relative_paths.filter_map(|path| path.iter().next()));
        if self.staging.starts_with(&self.target) || exchange_paths(&self.staging, &self.target).is_err() {
            return self.move_entries(&obsolete_names);
        }
        self.is_committed.store(true, Relaxed);
        for path in obsolete_names.iter().map(|name| self.staging.join(name)) {
            let _ = fs::remove_file(&path).or_else(|_| fs::remove_dir_all(&path));
        }
        // An entry that was created after the listing is not this job's to remove, and keeps the directory.
        let _ = fs::remove_dir(&self.staging);
        Ok(())
    }
}

impl Drop for LocalDirectory {
    fn drop(&mut self) {
        if !self.is_committed.load(Relaxed) {
            let _ = fs::remove_dir_all(&self.staging);
        }
    }
}

/// Returns the canonical forms of the nearest existing ancestor of `path`, which may be itself, and of `path`.
fn resolve_target(path: &Path) -> io::Result<(PathBuf, PathBuf)> {
    let path = PathBuf::from_iter(std::path::absolute(path)?.components());
    let ancestor = path.ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok()).unwrap_or(&path);
    let (existing, missing) = (ancestor.canonicalize()?, path.strip_prefix(ancestor).unwrap_or(Path::new("")));
    if missing.iter().any(|name| name == "..") {
        return Err(rustix::io::Errno::NOENT.into());
    }
    let target = PathBuf::from_iter(existing.iter().chain(missing));
    Ok((existing, target))
}

fn create_hidden_directory(parent: &Path) -> io::Result<PathBuf> {
    let create = |path: &Path| fs::DirBuilder::new().mode(NEW_DIRECTORY_MODE).create(path);
    let directory = create_temp_builder().disable_cleanup(true).make_in(parent, create)?;
    Ok(directory.path().to_owned())
}

fn exchange_paths(first: &Path, second: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, RenameFlags, renameat_with};
    Ok(renameat_with(CWD, first, CWD, second, RenameFlags::EXCHANGE)?)
}

/// A file of a staging directory.
#[derive(Debug)]
struct StagedFile {
    /// `None` once it has ended.
    file: Mutex<Option<File>>,
    target: OutputTarget,
}

impl WritableFile for StagedFile {
    fn target(&self) -> &OutputTarget {
        &self.target
    }

    fn append(&self, bytes: &[u8], _cancellation: &CancellationToken) -> io::Result<()> {
        let mut file = self.file.lock();
        let file = file.as_mut().ok_or(rustix::io::Errno::BADF)?;
        file.write_all(bytes)?;
        start_write_back(file, bytes.len() as u64);
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let Some(file) = self.file.lock().take() else { return Ok(()) };
        // This starts the write-back that the directory's sync waits for. Any error reappears there.
        #[cfg(target_os = "linux")]
        let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
        close_file(file)
    }

    fn commit(&self) -> io::Result<()> {
        Ok(())
    }

    fn abort(&self) -> io::Result<()> {
        Ok(())
    }
}
