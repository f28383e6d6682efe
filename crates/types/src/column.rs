//! Column definitions and name resolution.

use std::collections::HashSet;
use std::sync::Arc;

use spilljoin_common::{Error, Result, format_for_message};

use crate::{DataType, DeclaredType, NativeType};

/// The Jaro-Winkler similarity above which a name is suggested as a correction.
const MIN_NAME_SIMILARITY: f64 = 0.8;

/// One column of a table or of the output.
#[derive(Clone, Debug)]
pub struct Column {
    /// The name, exactly as in the input.
    pub name: String,
    /// The logical type.
    pub data_type: DataType,
    /// A refinement of `data_type` for typed sinks: a format's own type or a [`DeclaredType`].
    pub native_type: Option<Arc<dyn NativeType>>,
}

impl Column {
    /// Creates a column with no native type.
    pub fn new(name: impl Into<String>, data_type: DataType) -> Self {
        Self { name: name.into(), data_type, native_type: None }
    }

    /// Creates a column that typed sinks write as exactly `declared_type`, which must be a type of `data_type`.
    pub fn declared(name: impl Into<String>, data_type: DataType, declared_type: DeclaredType) -> Self {
        Self { name: name.into(), data_type, native_type: Some(Arc::new(declared_type)) }
    }

    /// Returns the width, precision or unit with which typed sinks write this column; `None` if its data type has none.
    pub fn get_declared_type(&self) -> Option<DeclaredType> {
        let declared_type = self.native_type.as_ref().and_then(|native| native.get_declared_type());
        declared_type
            .filter(|declared| declared.is_type_of(&self.data_type))
            .or(DeclaredType::from_data_type(&self.data_type))
    }
}

/// Returns the indexes of the `names` that equal `target` or, if there are none, that equal it after
/// [`normalize_column_name`]. More than one index means that `target` is ambiguous.
pub fn find_column<'a>(names: impl Iterator<Item = &'a str> + Clone, target: &str) -> Vec<usize> {
    let find_indexes = |is_match: &dyn Fn(&str) -> bool| -> Vec<usize> {
        names.clone().enumerate().filter(|(_, name)| is_match(name)).map(|(index, _)| index).collect()
    };
    let exact = find_indexes(&|name| name == target);
    let normalized = normalize_column_name(target);
    if exact.is_empty() { find_indexes(&|name| normalize_column_name(name) == normalized) } else { exact }
}

/// Returns `name` trimmed and in lower case.
pub fn normalize_column_name(name: &str) -> String {
    name.trim().to_lowercase()
}

/// Returns the one of `names` of which `target` is most likely a misspelling.
pub fn find_similar_name<'a>(names: impl Iterator<Item = &'a str>, target: &str) -> Option<&'a str> {
    let target = target.to_lowercase();
    names
        .filter(|name| name.len() <= 4 * target.len() + 16)
        .map(|name| (strsim::jaro_winkler(&normalize_column_name(name), &target), name))
        .filter(|(similarity, _)| *similarity > MIN_NAME_SIMILARITY)
        .max_by(|a, b| a.0.total_cmp(&b.0))
        .map(|(_, name)| name)
}

/// Rejects duplicate column names, because readers of `format` would keep only one of the columns.
pub fn check_distinct_names(columns: &[Column], format: &str) -> Result<()> {
    let mut names = HashSet::new();
    let Some(duplicate) = columns.iter().find(|column| !names.insert(&column.name)) else { return Ok(()) };
    Err(Error::usage(format!(
        "{format} cannot hold two columns that are both named \"{}\"",
        format_for_message(&duplicate.name)
    ))
    .remedy("rename one with --columns or with AS in --select, or write CSV"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exact_name_takes_precedence_over_normalized_name() {
        let names = ["ID ", "id", "Name", "name "].into_iter();
        assert_eq!(find_column(names.clone(), "id"), [1]);
        assert_eq!(find_column(names.clone(), "NAME"), [2, 3]);
        assert_eq!(find_similar_name(names.clone(), "nmae"), Some("name "));
        assert_eq!(find_similar_name(names, "price"), None);
    }
}
