//! Errors for malformed lines.

use jiter::{JiterError, JiterErrorType, JsonErrorType};
use spilljoin_common::{Error, format_for_message};

/// Converts the `error` from parsing `line`, adding its character position and an excerpt.
#[cold]
pub(crate) fn create_syntax_error(error: &JiterError, line: &[u8]) -> Error {
    use JsonErrorType::{EofWhileParsingList, EofWhileParsingObject, EofWhileParsingString, EofWhileParsingValue};
    match &error.error_type {
        JiterErrorType::JsonError(
            EofWhileParsingList | EofWhileParsingObject | EofWhileParsingString | EofWhileParsingValue,
        ) => Error::data("invalid JSON: the line ends before its object does"),
        cause => {
            let (before, after) = line.split_at(error.index.min(line.len()));
            let character = 1 + before.iter().filter(|byte| !matches!(byte, 0x80..0xc0)).count();
            Error::data(format!(
                "invalid JSON at character {character}: {cause}, near `{}`",
                format_for_message(get_excerpt(after))
            ))
        }
    }
}

fn get_excerpt(rest: &[u8]) -> String {
    String::from_utf8_lossy(&rest[..rest.len().min(100)]).chars().take(20).collect()
}

#[cold]
pub(crate) fn create_duplicate_key_error(name: &str) -> Error {
    Error::data(format!("one object has the field \"{}\" twice", format_for_message(name)))
}
