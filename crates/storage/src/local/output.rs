//! Writes to local files, pipes and devices. A regular file is staged as an unnamed file, and linked on commit.

use std::fs::{self, File, OpenOptions};
use std::io::ErrorKind::{Interrupted, WouldBlock};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::event::PollFlags;
use rustix::fs::{AtFlags, CWD, OFlags};
use spilljoin_common::CancellationToken;
use tempfile::TempPath;

use super::close::close_duplicate;
use super::input::get_version;
use super::links::{follow_links, is_descriptor_path, is_standard_output_path};
use super::pipe::{open_for_writing, try_open_for_writing, wait_until_ready};
use crate::file_system::is_standard_stream;
use crate::{OutputTarget, STAGING_PREFIX, WritableFile, is_directory_path};

/// Write-back of a staged file starts after each segment of this size, so that the final sync has little to do.
const WRITE_BACK_BYTES: u64 = 8 << 20;
/// The permissions of a new file, before the umask is applied.
const NEW_FILE_MODE: u32 = 0o666;

#[derive(Debug)]
pub(super) struct LocalOutput {
    file: File,
    target: OutputTarget,
    /// `None` for standard output, a device or a FIFO, which are written directly.
    pending_file: Option<PendingFile>,
}

/// A staged file that is not yet visible at `target`.
#[derive(Debug)]
struct PendingFile {
    target: PathBuf,
    /// Set only where `O_TMPFILE` is unavailable.
    temp_path: Option<TempPath>,
}

impl LocalOutput {
    pub fn create(path: &Path, cancellation: &CancellationToken) -> io::Result<Self> {
        if is_standard_output_path(path) {
            // Opening the path would reopen the placeholder of a closed descriptor, this time for writing.
            check_writable(io::stdout())?;
        }
        let (file, pending_file) = match path.metadata() {
            _ if is_standard_stream(path) => (open_standard_output()?, None),
            Ok(metadata) if !metadata.is_file() => (open_for_writing(path, cancellation)?, None),
            // A rename over the file behind /dev/stdout would leave the shell with a descriptor of the old file.
            Ok(_) if is_descriptor_path(path) => (OpenOptions::new().append(true).open(path)?, None),
            _ => PendingFile::create(path).map(|(file, pending_file)| (file, Some(pending_file)))?,
        };
        let is_staged = pending_file.is_some();
        let existing = if is_staged { path.metadata().ok() } else { Some(file.metadata()?) };
        if is_staged && let Some(metadata) = &existing {
            file.set_permissions(metadata.permissions())?;
        }
        #[cfg(target_os = "linux")]
        if existing.as_ref().is_some_and(|metadata| metadata.file_type().is_fifo()) {
            // A larger pipe buffer reduces context switches. It is optional, so the error is ignored.
            let _ = rustix::pipe::fcntl_setpipe_size(&file, spilljoin_common::MIB);
        }
        let replaced_file_id = existing.as_ref().and_then(get_version).map(|version| version.id);
        let path = match &pending_file {
            Some(pending_file) => Some(pending_file.target.clone()),
            None => replaced_file_id.and_then(|_| get_descriptor_path(&file).canonicalize().ok()),
        };
        Ok(Self { file, target: OutputTarget { path, replaced_file_id, is_staged }, pending_file })
    }
}

impl WritableFile for LocalOutput {
    fn target(&self) -> &OutputTarget {
        &self.target
    }

    fn append(&self, bytes: &[u8], cancellation: &CancellationToken) -> io::Result<()> {
        let mut remaining = bytes;
        while !remaining.is_empty() {
            match (&self.file).write(remaining) {
                Ok(0) => return Err(io::ErrorKind::WriteZero.into()),
                Ok(byte_count) => remaining = &remaining[byte_count..],
                Err(error) if matches!(error.kind(), WouldBlock | Interrupted) => {
                    wait_until_ready(&self.file, PollFlags::OUT, cancellation)?;
                }
                Err(error) => return Err(error),
            }
        }
        if self.target.is_staged {
            start_write_back(&self.file, bytes.len() as u64);
        }
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        if self.target.is_staged {
            self.file.sync_all()?;
        }
        close_duplicate(&self.file)
    }

    fn commit(&self) -> io::Result<()> {
        self.pending_file.as_ref().map_or(Ok(()), |pending_file| pending_file.commit(&self.file))
    }

    fn abort(&self) -> io::Result<()> {
        self.pending_file.as_ref().map_or(Ok(()), |pending_file| fs::remove_file(&pending_file.target))
    }
}

impl PendingFile {
    fn create(path: &Path) -> io::Result<(File, Self)> {
        let target = follow_links(path).last().filter(|last| !last.is_symlink()).ok_or(rustix::io::Errno::LOOP)?;
        let (target, is_directory) = (std::path::absolute(target)?, is_directory_path(path));
        let (Some(directory), Some(name), false) = (target.parent(), target.file_name(), is_directory) else {
            return Err(io::ErrorKind::IsADirectory.into());
        };
        let directory = directory.canonicalize()?;
        let target = directory.join(name);
        #[cfg(target_os = "linux")]
        {
            use rustix::fs::{Mode, open};
            let unnamed =
                open(&directory, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from(NEW_FILE_MODE));
            if let Some(file) = unnamed.ok().map(File::from).filter(|file| get_descriptor_path(file).exists()) {
                return Ok((file, Self { target, temp_path: None }));
            }
        }
        let (file, name) = create_temp_builder()
            .permissions(fs::Permissions::from_mode(NEW_FILE_MODE))
            .tempfile_in(directory)?
            .into_parts();
        Ok((file, Self { target, temp_path: Some(name) }))
    }

    fn commit(&self, file: &File) -> io::Result<()> {
        if let Some(name) = &self.temp_path {
            return fs::rename(name, &self.target);
        }
        let link = |name: &Path| -> io::Result<()> {
            Ok(rustix::fs::linkat(CWD, get_descriptor_path(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
        };
        match link(&self.target) {
            // A link cannot replace a file, so the output is linked under a temporary name and then renamed.
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {
                Ok(create_temp_builder().make_in(self.target.with_file_name(""), link)?.persist(&self.target)?)
            }
            linked => linked,
        }
    }
}

/// Starts asynchronous write-back of the segments of `file` that its last `byte_count` bytes completed.
pub(super) fn start_write_back(file: &File, byte_count: u64) {
    let Ok(size) = rustix::fs::tell(file) else { return };
    let [start, end] = [size.saturating_sub(byte_count), size].map(|offset| offset - offset % WRITE_BACK_BYTES);
    #[cfg(target_os = "linux")]
    if let Some(length) = std::num::NonZero::new(end - start) {
        // Linux answers this advice by writing dirty pages back. Any error reappears in the final sync.
        let _ = rustix::fs::fadvise(file, start, Some(length), rustix::fs::Advice::DontNeed);
    }
}

/// Returns a descriptor for standard output, non-blocking if it is a pipe.
fn open_standard_output() -> io::Result<File> {
    let file = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    check_writable(&file)?;
    if !file.metadata()?.file_type().is_fifo() {
        return Ok(file);
    }
    // Other processes share the flags of the inherited descriptor, so the pipe is opened again where `/proc` allows.
    Ok(try_open_for_writing(&get_descriptor_path(&file)).unwrap_or(file))
}

fn check_writable(descriptor: impl AsFd) -> io::Result<()> {
    if rustix::fs::fcntl_getfl(descriptor)? & OFlags::RWMODE == OFlags::RDONLY {
        return Err(io::Error::other("it is closed, or not open for writing"));
    }
    Ok(())
}

fn get_descriptor_path(file: &File) -> PathBuf {
    format!("/proc/self/fd/{}", file.as_raw_fd()).into()
}

pub(super) fn create_temp_builder() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(STAGING_PREFIX);
    builder
}
