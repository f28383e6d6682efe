//! The error type of all crates: a kind, a location, a cause, a remedy and an optional source error.

use std::fmt;
use std::io;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;

/// The result type of all fallible operations in spilljoin.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The category of an [`Error`], for callers that handle categories differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The request is invalid, regardless of the data.
    Usage,
    /// An input contains malformed or disallowed data.
    Data,
    /// A single allocation does not fit in the memory budget.
    Budget,
    /// An operating system call failed.
    Io,
    /// The reader closed the output pipe.
    ClosedPipe,
    /// The job was cancelled.
    Stopped,
    /// A bug in spilljoin.
    Internal,
}

/// An error with its file, line, cause and remedy.
///
/// The message includes the text of the underlying error, which [`std::error::Error::source`] also returns.
#[derive(Clone, Debug)]
pub struct Error(Box<ErrorDetails>);

#[derive(Clone, Debug)]
struct ErrorDetails {
    kind: ErrorKind,
    file: Option<String>,
    /// The unit ("line" or "row") and the number.
    position: Option<(&'static str, u64)>,
    cause: String,
    remedy: Option<String>,
    source: Option<Arc<dyn std::error::Error + Send + Sync>>,
}

impl Error {
    /// Creates an error of `kind` with the message `cause`.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<String>) -> Self {
        Self(Box::new(ErrorDetails {
            kind,
            file: None,
            position: None,
            cause: cause.into(),
            remedy: None,
            source: None,
        }))
    }

    /// Creates an [`ErrorKind::Usage`] error.
    pub fn usage(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Usage, cause)
    }

    /// Creates an [`ErrorKind::Data`] error.
    pub fn data(cause: impl Into<String>) -> Self {
        Self::new(ErrorKind::Data, cause)
    }

    /// Creates an [`ErrorKind::Internal`] error, for a violated invariant.
    pub fn internal(cause: impl fmt::Display) -> Self {
        Self::new(ErrorKind::Internal, format!("internal error: {cause}")).remedy("please report this as a bug")
    }

    /// Creates an [`ErrorKind::Internal`] error from a library call that should not fail.
    pub fn wrap_internal(source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self::internal(&source).with_source(source)
    }

    /// Creates the error "cannot `action`: `error`". Its source is a copy of `error`, with the same kind, OS error code
    /// and text.
    pub fn io(action: &str, error: &io::Error) -> Self {
        let source = match error.raw_os_error() {
            Some(code) => io::Error::from_raw_os_error(code),
            None => io::Error::new(error.kind(), error.to_string()),
        };
        let create_error = |kind| Self::new(kind, format!("cannot {action}: {error}")).with_source(source);
        match error.kind() {
            io::ErrorKind::BrokenPipe => create_error(ErrorKind::ClosedPipe),
            io::ErrorKind::NotFound => create_error(ErrorKind::Io).remedy("check the path"),
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded | io::ErrorKind::FileTooLarge => {
                create_error(ErrorKind::Io).remedy("free some space, or write to another disk")
            }
            _ => create_error(ErrorKind::Io),
        }
    }

    /// Sets the file name, unless one is already set.
    #[must_use]
    pub fn in_file(mut self, file: impl Into<String>) -> Self {
        self.0.file.get_or_insert_with(|| file.into());
        self
    }

    /// Sets the 1-based line number, unless a position is already set.
    #[must_use]
    pub fn at_line(mut self, line: u64) -> Self {
        self.0.position.get_or_insert(("line", line));
        self
    }

    /// Sets the 1-based row number for a format without lines, unless a position is already set.
    #[must_use]
    pub fn at_row(mut self, row: u64) -> Self {
        self.0.position.get_or_insert(("row", row));
        self
    }

    /// Sets the help text that says how to fix the error.
    #[must_use]
    pub fn remedy(mut self, remedy: impl Into<String>) -> Self {
        self.0.remedy = Some(remedy.into());
        self
    }

    /// Sets the underlying error. The message does not change.
    #[must_use]
    pub fn with_source(mut self, source: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Self {
        self.0.source = Some(Arc::from(source.into()));
        self
    }

    /// Returns the category.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Returns the name of the file that caused the error, if known.
    pub fn file(&self) -> Option<&str> {
        self.0.file.as_deref()
    }

    /// Returns the line or row number that caused the error, if known.
    pub fn line(&self) -> Option<u64> {
        self.0.position.map(|(_, line)| line)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let file = self.0.file.as_ref().map(|file| escape_control_characters(file));
        match (file, self.0.position) {
            (Some(file), Some((unit, line))) => write!(out, "{file}, {unit} {line}: ")?,
            (Some(file), None) => write!(out, "{file}: ")?,
            (None, _) => {}
        }
        out.write_str(&self.0.cause)?;
        self.0.remedy.iter().try_for_each(|remedy| write!(out, "\n  help: {remedy}"))
    }
}

impl std::error::Error for Error {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        Some(self.0.source.as_deref()?)
    }
}

// The source is only ever read, so a panic cannot leave it in an inconsistent state.
impl UnwindSafe for Error {}
impl RefUnwindSafe for Error {}

/// Wraps an error so that it can pass through `Read` and `Write` adapters. `io::Error::downcast` recovers it.
impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        io::Error::other(error)
    }
}

/// Formats user `data` for a message: truncated to 120 characters, with control characters escaped.
pub fn format_for_message(data: impl AsRef<[u8]>) -> String {
    const MAX_CHARACTERS: usize = 120;
    let data = data.as_ref();
    let text = String::from_utf8_lossy(&data[..data.len().min(4 * MAX_CHARACTERS + 4)]);
    match text.char_indices().nth(MAX_CHARACTERS) {
        Some((end, _)) => escape_control_characters(&text[..end]) + "…",
        None => escape_control_characters(&text),
    }
}

fn escape_control_characters(text: &str) -> String {
    let mut out = String::new();
    for character in text.chars() {
        if character.is_control() {
            out.extend(character.escape_default());
        } else {
            out.push(character);
        }
    }
    out
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn message_contains_file_line_cause_and_remedy() {
        let error = Error::data("too few fields").in_file("a.csv").at_line(3).in_file("other").remedy("pad them");
        assert_eq!(error.to_string(), "a.csv, line 3: too few fields\n  help: pad them");
    }

    #[test]
    fn source_returns_the_underlying_error() {
        let get_io_source = |error: &Error| {
            let source = std::error::Error::source(error)?.downcast_ref::<io::Error>()?;
            Some((source.kind(), source.raw_os_error(), source.to_string()))
        };
        for original in [io::Error::from_raw_os_error(2), io::Error::other("reset")] {
            let expected = Some((original.kind(), original.raw_os_error(), original.to_string()));
            assert_eq!(get_io_source(&Error::io("read it", &original).in_file("a.csv").clone()), expected);
            let error = Error::data("bad page").with_source(original);
            assert_eq!((get_io_source(&error), &*error.to_string()), (expected, "bad page"));
        }
        assert_eq!(get_io_source(&Error::usage("no key")), None);
        assert_eq!(size_of::<Error>(), size_of::<usize>());
    }

    #[test]
    fn user_data_is_escaped_and_truncated() {
        assert_eq!(format_for_message("a\x1b[2J\né"), "a\\u{1b}[2J\\né");
        assert_eq!(format_for_message("é".repeat(500)), "é".repeat(120) + "…");
    }
}
