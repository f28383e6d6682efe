//! Parsing of key lists and select lists, whose items may be bare column names that SQL would require to be quoted.

use spilljoin_common::Result;
use spilljoin_types::{DataType, KeyName};
use sqlparser::ast::{BinaryOperator, Expr as Sql};

use crate::binder::{Binder, collect_names};
use crate::cast::CastTarget;
use crate::error::{SqlError, SqlResult};
use crate::parser;
use crate::scope::ScopeEntry;
use crate::type_family::TypeFamily;
use crate::{Expr, Scope};

/// One column of the output.
#[derive(Clone, Debug, PartialEq)]
pub struct SelectItem {
    /// The alias, else the column's name, else the text of the item.
    pub name: String,
    /// Whether the name was given with `AS`.
    pub is_aliased: bool,
    /// The expression that computes it.
    pub expr: Expr,
}

/// Returns the column names that each item of the key `list` refers to.
pub fn list_key_names(list: &str) -> Vec<KeyName> {
    let key_name = |item: &str| {
        let mut names = Vec::new();
        parser::parse(item).iter().for_each(|sql| collect_names(sql, &mut names));
        KeyName { text: item.into(), referenced_columns: names }
    };
    split_items(list).into_iter().map(key_name).collect()
}

/// Returns the distinct column names that `predicates` refer to.
pub fn list_predicate_names(predicates: &[&str]) -> Vec<String> {
    let mut names = Vec::new();
    predicates.iter().flat_map(|text| parser::parse(text)).for_each(|sql| collect_names(&sql, &mut names));
    names.sort_unstable();
    names.dedup();
    names
}

/// Returns the items of a `list` of column names, each bare or quoted.
pub fn list_column_names(list: &str) -> Vec<String> {
    split_items(list).into_iter().map(|item| unquote_identifier(item).unwrap_or(item.into())).collect()
}

impl Expr {
    /// Parses a comma-separated list of keys, each a bare column name or an expression.
    pub fn parse_keys(list: &str, scope: &Scope) -> Result<Vec<Self>> {
        split_items(list)
            .into_iter()
            .map(|item| bind_key(item, scope).map_err(|error| error.into_error(item)))
            .collect()
    }

    /// Parses a comma-separated list of bare column names, `*`, `left.*`, `right.x` and `expression [AS name]`.
    pub fn parse_select(list: &str, scope: &Scope) -> Result<Vec<SelectItem>> {
        let mut selected = Vec::new();
        for item in split_items(list) {
            bind_select_item(item, scope, &mut selected).map_err(|error| error.into_error(item))?;
        }
        Ok(selected)
    }
}

fn bind_key(item: &str, scope: &Scope) -> SqlResult<Expr> {
    // As a key, `a=b` would be a boolean, which would match nearly every row with every other.
    let is_equation = |sql| matches!(sql, Sql::BinaryOp { op: BinaryOperator::Eq, .. });
    if find_bare_column(item, scope)?.is_none() && parser::parse(item).is_ok_and(is_equation) {
        let remedy = "for keys that are named differently, write --left-on a --right-on b; to join on whether a test \
            holds, put it in parentheses";
        return Err(SqlError::new("this is a test, not a key", remedy));
    }
    let (_, expr) = bind_item(item, scope)?;
    if expr.as_literal().is_some() {
        return Err(scope.create_unknown_name_error(None, item));
    }
    if expr.get_family() == TypeFamily::Nested {
        let remedy = format!("to compare its JSON, write text({})", expr.format_briefly());
        return Err(SqlError::new(format!("{}, which cannot be a key", expr.format_with_type()), remedy));
    }
    Ok(expr)
}

fn bind_select_item(item: &str, scope: &Scope, selected: &mut Vec<SelectItem>) -> SqlResult<()> {
    let (qualifier, rest) = scope.split_qualifier(item);
    if rest == "*" {
        let entries = scope.entries(qualifier);
        selected.extend(entries.map(|entry| SelectItem {
            name: entry.name.clone(),
            is_aliased: false,
            expr: entry.expr.clone(),
        }));
        return Ok(());
    }
    let is_name = find_bare_column(item, scope)?.is_some();
    let (item, alias) =
        split_alias(item).filter(|_| !is_name).map_or((item, None), |(item, alias)| (item, Some(alias)));
    let (name, expr) = bind_item(item, scope)?;
    // A missing column such as 2024-03 must not be parsed as a subtraction.
    let is_like_name =
        item.starts_with(|first: char| first.is_ascii_digit()) && !item.contains([' ', '.']) && looks_like_name(item);
    if alias.is_none() && !is_name && is_like_name && expr.as_literal().is_some() {
        return Err(scope.create_unknown_name_error(None, item));
    }
    // An output column needs one type, so an unresolved zone is fixed here.
    let target = expr
        .has_unresolved_zone()
        .then(|| CastTarget::timestamp(expr.data_type == DataType::Timestamp { zoned: true }));
    selected.push(SelectItem { is_aliased: alias.is_some(), name: alias.unwrap_or(name), expr: expr.cast_to(target)? });
    Ok(())
}

/// Returns the column whose name is all of `item`, or all that follows its qualifier, bare or quoted.
fn find_bare_column<'a>(item: &str, scope: &'a Scope) -> SqlResult<Option<&'a ScopeEntry>> {
    let (qualifier, name) = scope.split_qualifier(item);
    let unquoted = unquote_identifier(name).unwrap_or(name.into());
    let candidates = [(None, item), (qualifier, name), (qualifier, &unquoted)];
    candidates.into_iter().find_map(|(qualifier, name)| scope.find(qualifier, name).transpose()).transpose()
}

/// Binds `item`, and returns its default name and its expression.
fn bind_item(item: &str, scope: &Scope) -> SqlResult<(String, Expr)> {
    if let Some(entry) = find_bare_column(item, scope)? {
        return Ok((entry.name.clone(), entry.expr.clone()));
    }
    let (qualifier, name) = scope.split_qualifier(item);
    if item.is_empty() {
        return Err(SqlError::new("a list has an empty item", "remove the extra comma"));
    }
    match parser::parse(item).and_then(|sql| Binder::new(scope).bind(&sql)) {
        Ok(expr) => Ok((item.into(), expr)),
        Err(_) if looks_like_name(name) => Err(scope.create_unknown_name_error(qualifier, name)),
        Err(error) => Err(error),
    }
}

fn looks_like_name(text: &str) -> bool {
    let is_operator = |word: &str| ["-", "/", "case", "is"].iter().any(|known| word.eq_ignore_ascii_case(known));
    text.chars().all(|character| character.is_alphanumeric() || " _-./#$".contains(character))
        && !text.split(' ').any(is_operator)
}

/// Returns the identifier, if all of `text` is one double-quoted identifier.
fn unquote_identifier(text: &str) -> Option<String> {
    let inner = text.strip_prefix('"')?.strip_suffix('"')?;
    (!inner.replace("\"\"", "").contains('"')).then(|| inner.replace("\"\"", "\""))
}

fn split_alias(item: &str) -> Option<(&str, String)> {
    let lower = item.to_ascii_lowercase().replace(['\n', '\r', '\t'], " ");
    // Only the last two matches can be the keyword, since one may be inside a quoted alias.
    lower.rmatch_indices(" as ").take(2).find_map(|(offset, word)| {
        let alias = item[offset + word.len()..].trim();
        let is_word = alias.chars().all(|character| character.is_alphanumeric() || character == '_');
        Some((item[..offset].trim_end(), if is_word { alias.into() } else { unquote_identifier(alias)? }))
    })
}

/// Splits `list` at the commas outside quotes and parentheses. A quote inside a word, as in `Owner's name`, is literal.
fn split_items(list: &str) -> Vec<&str> {
    let (mut items, mut start, mut depth, mut quote, mut previous) = (Vec::new(), 0, 0usize, None, ' ');
    for (offset, character) in list.char_indices() {
        match (quote, character) {
            (Some(open), _) => quote = quote.filter(|_| character != open),
            (None, '\'' | '"') if depth > 0 || !previous.is_alphanumeric() => quote = Some(character),
            (None, '(') => depth += 1,
            (None, ')') => depth = depth.saturating_sub(1),
            (None, ',') if depth == 0 => {
                items.push(list[start..offset].trim());
                start = offset + 1;
            }
            _ => {}
        }
        previous = character;
    }
    items.push(list[start..].trim());
    items
}
