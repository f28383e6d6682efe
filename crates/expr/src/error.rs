//! Errors in parsing and binding, with their location in the expression's text.

use spilljoin_common::{Error, ErrorKind, format_for_message};
use sqlparser::tokenizer::Span;

pub(crate) type SqlResult<T> = Result<T, SqlError>;

/// A parse or bind error, before it is rendered with an excerpt of the expression.
#[derive(Debug)]
pub(crate) struct SqlError {
    cause: String,
    remedy: String,
    location: Option<Span>,
    /// Whether the expression is valid, and only the memory budget is too small for it.
    exceeds_budget: bool,
    source: Option<Box<dyn std::error::Error + Send + Sync>>,
}

impl SqlError {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), location: None, exceeds_budget: false, source: None }
    }

    pub fn remedy(self, remedy: &str) -> Self {
        Self { remedy: remedy.into(), ..self }
    }

    pub fn with_source(self, source: impl std::error::Error + Send + Sync + 'static) -> Self {
        Self { source: Some(Box::new(source)), ..self }
    }

    /// Sets the location, unless an inner expression has already set one.
    pub fn with_location(self, location: impl FnOnce() -> Span) -> Self {
        Self { location: self.location.or_else(|| Some(location()).filter(|location| location.start.line > 0)), ..self }
    }

    /// Converts to an [`Error`], with the part of `text` around the location underlined.
    pub fn into_error(self, text: &str) -> Error {
        const CONTEXT_CHARACTERS: usize = 50;
        let mut message = self.cause;
        if let Some(Span { start, end }) = self.location {
            let line = text.split('\n').nth(start.line as usize - 1).unwrap_or_default();
            let column = (start.column as usize).saturating_sub(1);
            let skipped = column.saturating_sub(CONTEXT_CHARACTERS);
            let characters = line.chars().skip(skipped).take(2 * CONTEXT_CHARACTERS);
            let excerpt: String =
                characters.map(|character| if character.is_control() { ' ' } else { character }).collect();
            let width = if end.line == start.line { end.column.saturating_sub(start.column) as usize } else { 1 };
            let (indent, carets) = (" ".repeat(column - skipped), "^".repeat(width.clamp(1, CONTEXT_CHARACTERS)));
            message += &format!("\n    {excerpt}\n    {indent}{carets}");
        }
        let error_kind = if self.exceeds_budget { ErrorKind::Budget } else { ErrorKind::Usage };
        let error = Error::new(error_kind, message).remedy(self.remedy);
        if let Some(source) = self.source { error.with_source(source) } else { error }
    }
}

/// Wraps an error from constant folding, or a failed reservation.
impl From<Error> for SqlError {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        let (cause, remedy) = message.split_once("\n  help: ").unwrap_or((&message, "check the constants in it"));
        Self { exceeds_budget: error.kind() == ErrorKind::Budget, ..Self::new(cause, remedy) }.with_source(error)
    }
}

pub(crate) fn create_unsupported_error(construct: &impl ToString) -> SqlError {
    let cause = format!("expressions do not support {}", format_for_message(construct.to_string()));
    SqlError::new(cause, "docs/expressions.md lists the operators, functions and types")
}
