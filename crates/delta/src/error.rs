//! Converts the errors of the kernel, Arrow and Parquet libraries.

use std::fmt::Display;
use std::panic::{AssertUnwindSafe, catch_unwind};

use spilljoin_common::{Error, Result};

use crate::ROOT_URL;

/// A library's message is cut to this many characters, since it may quote a whole line of the log.
const MAX_CAUSE_CHARACTERS: usize = 300;

/// Returns the error for a log that cannot be interpreted.
pub(crate) fn create_log_error(cause: impl Display) -> Error {
    Error::data(format!("the Delta Lake log cannot be read: {}", summarize_cause(cause)))
        .remedy("restore the log, or read another version with --table-version")
}

/// Returns the error for a table that uses `feature`, which is worded as in "uses *reader version 4*".
pub(crate) fn create_unsupported_error(feature: impl Display) -> Error {
    Error::data(format!("the Delta Lake table uses {}, which spilljoin does not read", summarize_cause(feature)))
        .remedy("export the table's current rows to plain Parquet files, and join those")
}

/// Returns the start of the first line of `cause`, without control characters. Later lines are a backtrace.
pub(crate) fn summarize_cause(cause: impl Display) -> String {
    let text = cause.to_string().replace(ROOT_URL, "");
    let characters = text.lines().next().unwrap_or_default().chars().take(MAX_CAUSE_CHARACTERS);
    characters.map(|character| if character.is_control() { char::REPLACEMENT_CHARACTER } else { character }).collect()
}

/// Runs a `call` into a library that may panic on damaged input, and converts a panic to an error.
pub(crate) fn catch_panic<T>(call: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(call)).unwrap_or_else(|_| Err(create_log_error("a library failed on it")))
}
