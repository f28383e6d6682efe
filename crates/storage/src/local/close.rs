//! Collects the write errors that network and FUSE file systems report only at `close`.
#![allow(unsafe_code, reason = "the standard library discards the result of close")]

use std::fs::File;
use std::io;
use std::os::fd::IntoRawFd;

/// Closes a duplicate of `file` and returns the result. Every `close` flushes, and `file` itself stays open.
pub(super) fn close_duplicate(file: &File) -> io::Result<()> {
    close_file(file.try_clone()?)
}

/// Closes `file` and returns the result.
pub(super) fn close_file(file: File) -> io::Result<()> {
    let descriptor = file.into_raw_fd();
    // SAFETY: `into_raw_fd` transferred ownership of the descriptor, and it is not used after this call.
    if unsafe { libc::close(descriptor) } == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
