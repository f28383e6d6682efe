//! Non-blocking opening and polling of pipes, so that cancellation ends every wait.

use std::fs::{File, OpenOptions};
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::Path;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use spilljoin_common::{CancellationToken, Result};

/// The longest wait between two cancellation checks.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
/// The interval between attempts to open a FIFO that has no reader.
const OPEN_RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// Returns open options for `path`: non-blocking if it is a FIFO.
fn create_open_options(path: &Path) -> OpenOptions {
    let mut options = OpenOptions::new();
    if is_fifo(path) {
        options.custom_flags(libc::O_NONBLOCK);
    }
    options
}

fn is_fifo(path: &Path) -> bool {
    path.metadata().is_ok_and(|metadata| metadata.file_type().is_fifo())
}

/// Opens `path` for reading. On a FIFO, [`wait_until_ready`] then waits for the first writer.
pub(super) fn open_for_reading(path: &Path) -> io::Result<File> {
    create_open_options(path).read(true).open(path)
}

/// Opens the existing device or FIFO at `path` for writing. A FIFO with no reader fails with `ENXIO`.
pub(super) fn try_open_for_writing(path: &Path) -> io::Result<File> {
    create_open_options(path).write(true).open(path)
}

/// Like [`try_open_for_writing`], but waits until a FIFO has a reader or `cancellation` is set.
pub(super) fn open_for_writing(path: &Path, cancellation: &CancellationToken) -> io::Result<File> {
    loop {
        match try_open_for_writing(path) {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::NXIO) && is_fifo(path) => cancellation.check()?,
            result => return result,
        }
        std::thread::sleep(OPEN_RETRY_INTERVAL);
    }
}

/// Waits until `file` is ready for `event`, or fails when `cancellation` is set.
pub(super) fn wait_until_ready(file: &File, event: PollFlags, cancellation: &CancellationToken) -> Result<()> {
    while matches!(poll(&mut [PollFd::new(file, event)], Some(&POLL_TIMEOUT)), Ok(0) | Err(Errno::INTR)) {
        cancellation.check()?;
    }
    Ok(())
}
