//! Coordinate reference systems of geometry columns.

use serde_json::Value;
use spilljoin_common::{Error, Result, format_for_message};

/// The coordinate reference system of a geometry column that names none.
pub const DEFAULT_CRS: &str = "OGC:CRS84";
/// Differs from [`DEFAULT_CRS`] only in axis order, which Parquet fixes as longitude, latitude.
const DEFAULT_CRS_ALIAS: &str = "EPSG:4326";

/// Returns the `crs` parameter of a Parquet logical type as a PROJJSON object or a string.
pub fn parse_crs(crs: Option<&str>) -> Value {
    let crs = crs.unwrap_or(DEFAULT_CRS);
    serde_json::from_str(crs).ok().filter(Value::is_object).unwrap_or(crs.into())
}

/// Returns the authority and code of `crs`, as in `EPSG:3857`. Writers differ in the rest of a PROJJSON object.
fn get_identifier(crs: &Value) -> Option<String> {
    let identifier = match (crs, &crs["id"]["authority"], &crs["id"]["code"]) {
        (Value::String(identifier), ..) => identifier.clone(),
        (_, Value::String(authority), Value::String(code)) => format!("{authority}:{code}"),
        (_, Value::String(authority), Value::Number(code)) => format!("{authority}:{code}"),
        _ => return None,
    };
    Some(identifier)
}

/// Rejects the column `column_name` unless `left` and `right` are the same reference system.
pub fn check_same_crs(left: &Value, right: &Value, column_name: &str) -> Result<()> {
    let normalize =
        |crs| get_identifier(crs).map(|name| if name == DEFAULT_CRS_ALIAS { DEFAULT_CRS.to_owned() } else { name });
    if left == right || normalize(left).is_some_and(|identifier| Some(identifier) == normalize(right)) {
        return Ok(());
    }
    let describe = |crs: &Value| {
        let name = get_identifier(crs).or_else(|| crs["name"].as_str().map(str::to_owned));
        format_for_message(name.as_deref().unwrap_or("an unnamed one")).to_string()
    };
    let (name, left, right) = (format_for_message(column_name), describe(left), describe(right));
    let cause = format!("column \"{name}\" mixes geometries in two coordinate reference systems, {left} and {right}");
    Err(Error::data(cause).remedy("reproject the files to one reference system, or join them in separate runs"))
}
