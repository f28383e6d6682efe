//! Errors that lack context, until a caller adds the column or part of the file.

use std::panic::{AssertUnwindSafe, catch_unwind};

use parquet::errors::ParquetError;
use spilljoin_common::Error;

pub type FormatResult<T> = Result<T, FormatError>;

#[derive(Debug)]
pub enum FormatError {
    /// Malformed data, with its cause.
    Corrupt(&'static str),
    /// An unsupported feature of the format, worded as in "uses *LZO compression*".
    Unsupported(&'static str),
    /// Valid data that has no single correct interpretation.
    Ambiguous(&'static Ambiguity),
    /// An error that needs no further context.
    Other(Error),
}

#[derive(Debug)]
pub struct Ambiguity {
    /// The rest of a sentence whose subject is the part of the file.
    pub cause: &'static str,
    pub remedy: &'static str,
}

impl FormatError {
    /// Converts this error, naming the `part` of the file in which it occurred, such as "the footer".
    pub fn into_error(self, part: &str) -> Error {
        match self {
            Self::Corrupt(cause) => create_corruption_error(part, cause),
            Self::Unsupported(feature) => Error::data(format!("{part} uses {feature}, which spilljoin does not read"))
                .remedy("write the file again without it"),
            Self::Ambiguous(Ambiguity { cause, remedy }) => Error::data(format!("{part} {cause}")).remedy(*remedy),
            Self::Other(error) => error,
        }
    }
}

impl From<Error> for FormatError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

pub fn create_corruption_error(part: &str, cause: &str) -> Error {
    Error::data(format!("{part} is damaged: {cause}")).remedy("write or fetch the file again")
}

/// Fails with a corruption error for `cause` unless `is_valid`.
#[inline]
pub fn ensure_valid(is_valid: bool, cause: &'static str) -> FormatResult<()> {
    if is_valid { Ok(()) } else { Err(FormatError::Corrupt(cause)) }
}

/// Runs a `call` into the parquet crate, which may panic on unexpected input, and converts a panic to an error.
pub fn catch_panic<T>(call: impl FnOnce() -> Result<T, ParquetError>) -> Result<T, String> {
    match catch_unwind(AssertUnwindSafe(call)) {
        Ok(result) => result.map_err(|error| error.to_string()),
        Err(_) => Err("the Parquet library failed on it".into()),
    }
}
