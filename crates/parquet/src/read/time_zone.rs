//! Preserves the time zone of a column whose files agree on it but differ in type, as with timestamps of two units.

use std::sync::Arc;

use arrow_schema::DataType as ArrowType;
use spilljoin_types::Column;

use crate::annotations::arrow::{get_hint, infer_field, list_leaf_types, map_leaves};
use crate::native::ParquetColumnType;
use crate::primitive_type::{PrimitiveType, ValueType};

/// Gives the zoned timestamps in `column` the time zone of its `file_types`, if unification dropped its Arrow field.
pub fn restore_time_zone<'a>(column: &mut Column, file_types: impl Iterator<Item = &'a ParquetColumnType>) {
    if let Some(ParquetColumnType { tree, data_type, annotations }) = ParquetColumnType::of_column(column)
        && annotations.arrow.is_none()
        && let Some(zone) = find_common_time_zone(file_types)
        && let Ok(field) = infer_field(tree, None)
    {
        let mut annotations = annotations.clone();
        annotations.arrow = Some(map_leaves(&field.with_name(""), |_, leaf| match *leaf.data_type() {
            ArrowType::Timestamp(unit, Some(_)) => leaf.with_data_type(ArrowType::Timestamp(unit, Some(zone.clone()))),
            _ => leaf,
        }));
        column.native_type =
            Some(Arc::new(ParquetColumnType { tree: tree.clone(), data_type: data_type.clone(), annotations }));
    }
}

/// Returns the time zone that every zoned timestamp in `file_types` names, if there is one.
fn find_common_time_zone<'a>(file_types: impl Iterator<Item = &'a ParquetColumnType>) -> Option<Arc<str>> {
    let mut common_zone = None;
    for ParquetColumnType { tree, annotations, .. } in file_types {
        let hinted_types = get_hint(&(tree, annotations)).map(list_leaf_types).unwrap_or_default();
        for (index, leaf) in tree.list_leaves().iter().enumerate() {
            if matches!(PrimitiveType::from_field(leaf).ok()?.value_type, ValueType::Timestamp { zoned: true, .. }) {
                let ArrowType::Timestamp(_, Some(zone)) = hinted_types.get(index)? else { return None };
                if common_zone.get_or_insert_with(|| zone.clone()) != zone {
                    return None;
                }
            }
        }
    }
    common_zone
}
