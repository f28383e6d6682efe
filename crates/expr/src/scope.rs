//! Name resolution for expressions.

use spilljoin_common::format_for_message;
use spilljoin_types::{find_column, find_similar_name};

use crate::error::{SqlError, SqlResult};
use crate::{Expr, ExpressionMemory};

/// The names that an expression may use, and the expression that each resolves to.
#[derive(Default, Clone, Debug)]
pub struct Scope {
    entries: Vec<ScopeEntry>,
    source_name: Option<String>,
    pub(crate) memory: ExpressionMemory,
}

#[derive(Clone, Debug)]
pub(crate) struct ScopeEntry {
    qualifier: Option<&'static str>,
    pub name: String,
    pub expr: Expr,
}

impl Scope {
    /// Creates an empty scope whose expressions are charged to `memory`.
    pub fn new(memory: &ExpressionMemory) -> Self {
        Self { entries: Vec::new(), source_name: None, memory: memory.clone() }
    }

    /// Adds `name`. With a `qualifier` it resolves `left.x` and `left.*`; without one, `x` and `*`.
    pub fn add(&mut self, qualifier: Option<&'static str>, name: &str, expr: Expr) {
        self.entries.push(ScopeEntry { qualifier, name: name.into(), expr });
    }

    /// Sets the name of the file or files, for error messages.
    #[must_use]
    pub fn with_source_name(self, name: &str) -> Self {
        Self { source_name: Some(name.into()), ..self }
    }

    /// Splits `left.x` after a qualifier that this scope has, if it starts with one.
    pub(crate) fn split_qualifier<'a>(&self, text: &'a str) -> (Option<&'static str>, &'a str) {
        let split = text.split_once('.').map(|(word, name)| (self.find_qualifier(word), name));
        split.filter(|(qualifier, _)| qualifier.is_some()).unwrap_or((None, text))
    }

    pub(crate) fn find_qualifier(&self, word: &str) -> Option<&'static str> {
        self.entries.iter().find_map(|entry| entry.qualifier.filter(|known| known.eq_ignore_ascii_case(word)))
    }

    pub(crate) fn entries(&self, qualifier: Option<&'static str>) -> impl Iterator<Item = &ScopeEntry> + Clone {
        self.entries.iter().filter(move |entry| entry.qualifier == qualifier)
    }

    fn list_names(&self, qualifier: Option<&'static str>) -> impl Iterator<Item = &str> + Clone {
        self.entries(qualifier).map(|entry| entry.name.as_str())
    }

    /// Returns the entry that `name` resolves to, if any. An ambiguous name is an error.
    pub(crate) fn find(&self, qualifier: Option<&'static str>, name: &str) -> SqlResult<Option<&ScopeEntry>> {
        let indexes = find_column(self.list_names(qualifier), name);
        if indexes.len() < 2 {
            return Ok(indexes.first().and_then(|index| self.entries(qualifier).nth(*index)));
        }
        let is_unique_on = |side| find_column(self.list_names(Some(side)), name).len() == 1;
        let name = format_for_message(name);
        let remedy = if qualifier.is_none() && is_unique_on("left") && is_unique_on("right") {
            format!("write left.{name} or right.{name}")
        } else {
            "write it exactly as in the header, or give the columns distinct names with --columns".into()
        };
        let candidates =
            format_name_list(indexes.iter().filter_map(|index| self.list_names(qualifier).nth(*index)), indexes.len());
        Err(SqlError::new(
            format!("the name {name} is ambiguous{}: it matches {candidates}", self.format_location(None)),
            remedy,
        ))
    }

    /// Returns the error for a `name` that does not resolve.
    pub(crate) fn create_unknown_name_error(&self, qualifier: Option<&'static str>, name: &str) -> SqlError {
        let names = self.list_names(qualifier);
        let columns = format_name_list(names.clone(), names.clone().count());
        let cause = format!(
            "no column named {}{}; the columns are {columns}",
            format_for_message(name),
            self.format_location(qualifier)
        );
        let remedy = match find_similar_name(names, name) {
            Some(similar_name) => format!("did you mean \"{}\"?", format_for_message(similar_name)),
            None => "text goes in 'single quotes'; if a file's first line is data, add --no-header and name its \
                columns by number; name those of an empty file with --columns"
                .into(),
        };
        SqlError::new(cause, remedy)
    }

    fn format_location(&self, qualifier: Option<&str>) -> String {
        let side = qualifier.map(|side| format!(" on the {side}")).unwrap_or_default();
        side + &self
            .source_name
            .as_ref()
            .map(|source_name| format!(" in {}", format_for_message(source_name)))
            .unwrap_or_default()
    }
}

fn format_name_list<'a>(names: impl Iterator<Item = &'a str>, count: usize) -> String {
    const MAX_LISTED_COUNT: usize = 50;
    let list = names.take(MAX_LISTED_COUNT).map(format_for_message).collect::<Vec<_>>().join(", ");
    if count > MAX_LISTED_COUNT { format!("{list} and {} more", count - MAX_LISTED_COUNT) } else { list }
}
