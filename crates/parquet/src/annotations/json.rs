//! The JSON metadata of pandas and GeoParquet, split into columns and joined again.

use jiter::Jiter;
use serde_json::{Map, Value, json};
use spilljoin_common::Result;

use super::column::AnnotatedColumn;
use super::crs::{DEFAULT_CRS, check_same_crs};

pub const PANDAS_KEY: &str = "pandas";
pub const GEO_KEY: &str = "geo";
/// A parsed document takes many times its length, so a longer description of one column is ignored.
const MAX_ENTRY_BYTES: usize = 64 * 1024;

/// Each column's name, and its entry as JSON.
pub type Entries = Vec<(String, String)>;

/// Returns a parser at the value of `key` in the JSON object `document`.
fn find_member<'a>(document: &'a [u8], key: &str) -> Option<Jiter<'a>> {
    let mut parser = Jiter::new(document);
    let mut is_found = parser.next_object().ok()?? == key;
    while !is_found {
        parser.next_skip().ok()?;
        is_found = parser.next_key().ok()?? == key;
    }
    Some(parser)
}

/// Consumes the next value of `parser`, and returns it if it is an object of at most [`MAX_ENTRY_BYTES`].
fn parse_entry(parser: &mut Jiter<'_>) -> Option<Map<String, Value>> {
    let start = parser.current_index();
    parser.next_skip().ok()?;
    serde_json::from_slice(Some(parser.slice_to_current(start)).filter(|entry| entry.len() <= MAX_ENTRY_BYTES)?).ok()
}

/// Splits the array at `array_key` into its objects, each named by its member `name_key` and changed by `normalize`.
pub fn split_array(
    document: &[u8],
    (array_key, name_key): (&str, &str),
    normalize: impl Fn(&mut Map<String, Value>),
) -> Option<Entries> {
    let (mut parser, mut entries) = (find_member(document, array_key)?, Vec::new());
    let mut next = parser.next_array().ok()?;
    while next.is_some() {
        if let Some(mut entry) = parse_entry(&mut parser)
            && let Some(Value::String(name)) = entry.remove(name_key)
        {
            normalize(&mut entry);
            entries.push((name, Value::Object(entry).to_string()));
        }
        next = parser.array_step().ok()?;
    }
    Some(entries)
}

/// Returns the JSON object `entry` with each of `name_keys` set to `name`.
pub fn name_entry(entry: &str, name_keys: &[&str], name: &str) -> Option<String> {
    let mut entry: Map<String, Value> = serde_json::from_str(entry).ok()?;
    entry.extend(name_keys.iter().map(|key| ((*key).to_owned(), name.into())));
    Some(Value::Object(entry).to_string())
}

/// Returns the length of the part of pandas' `document` that is parsed, which excludes a data frame's attributes.
pub fn measure_pandas_columns(document: &[u8]) -> Option<usize> {
    let mut parser = find_member(document, "columns")?;
    let start = parser.current_index();
    Some(parser.next_skip().map_or(document.len(), |()| parser.current_index()) - start)
}

pub fn split_pandas(document: &[u8]) -> Option<Entries> {
    split_array(document, ("columns", "field_name"), |entry| {
        entry.remove("name");
        // The number of categories differs between files, and readers take it from the data.
        if entry.get("pandas_type").is_some_and(|name| name == "categorical") {
            entry.insert("metadata".to_owned(), Value::Null);
        }
    })
}

/// An input's index columns are ordinary columns of the output.
pub fn join_pandas(columns: &[AnnotatedColumn<'_>]) -> Option<String> {
    let build_entry = |(tree, annotations): &AnnotatedColumn<'_>| {
        name_entry(annotations.pandas.as_deref()?, &["name", "field_name"], &tree.name)
    };
    let entries: Vec<_> = columns.iter().filter_map(build_entry).collect();
    let entries = Some(entries.join(",")).filter(|entries| !entries.is_empty())?;
    Some(format!(r#"{{"index_columns":[],"column_indexes":[],"columns":[{entries}]}}"#))
}

/// Each entry has the column's description, the file's `version`, and whether the column is the primary one.
pub fn split_geo(document: &[u8]) -> Option<Entries> {
    let get_string = |key| find_member(document, key)?.next_str().ok().map(str::to_owned);
    let (version, primary_column) = (get_string("version")?, get_string("primary_column"));
    let (mut parser, mut entries) = (find_member(document, "columns")?, Vec::new());
    let mut next = parser.next_object().ok()?.map(str::to_owned);
    while let Some(name) = next {
        if let Some(mut column) = parse_entry(&mut parser) {
            // These describe the file's rows and its other columns, not the type.
            column.remove("bbox");
            column.remove("covering");
            let is_primary = primary_column.as_ref() == Some(&name);
            entries.push((name, json!({ "version": version, "is_primary": is_primary, "column": column }).to_string()));
        }
        next = parser.next_key().ok()?.map(str::to_owned);
    }
    Some(entries)
}

pub fn join_geo(columns: &[AnnotatedColumn<'_>]) -> Option<String> {
    let parse_column = |(tree, annotations): &AnnotatedColumn<'_>| {
        Some((tree.name.clone(), serde_json::from_str::<Value>(annotations.geo.as_deref()?).ok()?))
    };
    let entries: Vec<_> = columns.iter().filter_map(parse_column).collect();
    let (primary_column, _) = entries.iter().find(|(_, entry)| entry["is_primary"] == true).or(entries.first())?;
    let version = entries.iter().filter_map(|(_, entry)| entry["version"].as_str()).max();
    let columns: Map<_, _> = entries.iter().map(|(name, entry)| (name.clone(), entry["column"].clone())).collect();
    Some(json!({ "version": version, "primary_column": primary_column, "columns": columns }).to_string())
}

/// Returns the entry for two geometry columns that differ at most in their geometry types. Different reference systems
/// are an error.
pub fn unify_geo(left: &str, right: &str, column_name: &str) -> Result<Option<String>> {
    if left == right {
        return Ok(Some(left.to_owned()));
    }
    let parse_without_types = |entry: &str| {
        let mut entry: Value = serde_json::from_str(entry).ok()?;
        // An empty list allows every geometry type.
        entry["column"]["geometry_types"] = json!([]);
        Some(entry)
    };
    let Some((left, right)) = parse_without_types(left).zip(parse_without_types(right)) else { return Ok(None) };
    let split_crs = |entry: &Value| {
        let mut column = entry["column"].as_object().cloned().unwrap_or_default();
        (column.remove("crs").unwrap_or(DEFAULT_CRS.into()), column)
    };
    let ((left_crs, left_column), (right_crs, right_column)) = (split_crs(&left), split_crs(&right));
    check_same_crs(&left_crs, &right_crs, column_name)?;
    Ok((left_column == right_column).then(|| left.to_string()))
}

pub fn convert_geo_to_geoarrow(entry: &str) -> Option<String> {
    let entry: Value = serde_json::from_str(entry).ok()?;
    let column = Some(&entry["column"]).filter(|column| column["encoding"] == "WKB")?;
    let mut metadata = json!({ "crs": column.get("crs").unwrap_or(&json!(DEFAULT_CRS)) });
    if column["edges"] == "spherical" {
        metadata["edges"] = column["edges"].clone();
    }
    Some(metadata.to_string())
}
