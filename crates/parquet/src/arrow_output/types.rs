//! The Arrow type of an output column, and the Parquet type whose conversions give its values.

use std::sync::Arc;

use arrow_schema::{DataType as ArrowType, Field, FieldRef, IntervalUnit, TimeUnit};
use parquet::basic::LogicalType;
use spilljoin_common::{Error, Result, format_for_message};
use spilljoin_types::{DeclaredType, TimeUnit as Unit};

use crate::annotations::Annotations;
use crate::annotations::arrow::{get_hint, infer_field, list_leaf_types, map_children, map_leaves, set_extension};
use crate::primitive_type::{PrimitiveType, ValueType};
use crate::type_tree::{Content, TypeNode, build_declared_leaf};

/// Maximum size of an offset or a view for each value.
const OFFSET_BYTES: usize = 16;

/// How one column becomes an Arrow array.
pub struct ArrowColumn {
    /// The column's Parquet type, with a 64-bit timestamp for each `INT96`.
    pub tree: TypeNode,
    pub field: FieldRef,
    /// The values with which the dictionary of a flat column starts, in the plain encoding.
    pub categories: Option<Arc<[u8]>>,
}

impl ArrowColumn {
    pub fn new(tree: &TypeNode, annotations: &Annotations) -> Result<Self> {
        let hint = get_hint(&(tree, annotations));
        let hinted_types = hint.map(list_leaf_types).unwrap_or_default();
        let (mut output_tree, mut interval_leaves, mut value_types) = (tree.clone(), Vec::new(), Vec::new());
        output_tree.replace_leaves(&mut |leaf| {
            let get_value_type = |leaf| {
                PrimitiveType::from_field(leaf).map(|primitive| primitive.value_type).unwrap_or(ValueType::Binary)
            };
            let output_leaf = match (get_value_type(leaf), hinted_types.get(value_types.len())) {
                (ValueType::Int96 { .. }, hinted_type) => {
                    let unit = match hinted_type {
                        Some(ArrowType::Timestamp(TimeUnit::Second | TimeUnit::Millisecond, _)) => Unit::Millisecond,
                        Some(ArrowType::Timestamp(TimeUnit::Microsecond, _)) => Unit::Microsecond,
                        _ => Unit::Nanosecond,
                    };
                    build_declared_leaf(DeclaredType::Timestamp(unit), false)?
                }
                (ValueType::Interval, hinted_type) if !matches!(hinted_type, Some(ArrowType::Interval(_))) => {
                    interval_leaves.push(value_types.len());
                    leaf.clone()
                }
                _ => leaf.clone(),
            };
            value_types.push(
                PrimitiveType::from_field(&output_leaf).map_or(ValueType::Binary, |primitive| primitive.value_type),
            );
            Ok(output_leaf)
        })?;
        let hint = hint
            .map(|hint| map_leaves(hint, |index, leaf| match_timestamp(restrict_dictionary(leaf), value_types[index])));
        let inferred = infer_field(&output_tree, hint.as_ref()).or_else(|_| infer_field(&output_tree, None));
        let inferred = inferred.map_err(|cause| {
            Error::data(format!("Arrow cannot hold column \"{}\": {cause}", format_for_message(&tree.name)))
        })?;
        // The parquet crate infers an interval type that has no months.
        let mut field = map_leaves(&inferred, |index, leaf| {
            let is_interval = interval_leaves.contains(&index);
            if is_interval { leaf.with_data_type(ArrowType::Interval(IntervalUnit::MonthDayNano)) } else { leaf }
        });
        if let Some(metadata) = annotations.get_geoarrow_metadata() {
            field = set_extension(field, "geoarrow.wkb", &metadata);
        }
        let field = tag_variants(&field, tree).into();
        Ok(Self { tree: output_tree, field, categories: annotations.categories.clone() })
    }
}

/// Returns `field`, whose type is `tree`, with the extension type on each variant in it.
fn tag_variants(field: &Field, tree: &TypeNode) -> Field {
    let inner_trees = match &tree.content {
        Content::Leaf(_) => return field.clone(),
        Content::Struct(_, Some(LogicalType::Variant(_))) => {
            return set_extension(field.clone(), "arrow.parquet.variant", "");
        }
        Content::Struct(members, _) => &members[..],
        Content::List(inner) | Content::Map(inner) => std::slice::from_ref(&**inner),
    };
    let mut inner_trees = inner_trees.iter();
    map_children(field, |child| inner_trees.next().map_or_else(|| child.clone(), |tree| tag_variants(child, tree)))
}

/// Keeps a hinted dictionary only for strings, as pyarrow does.
fn restrict_dictionary(hint: Field) -> Field {
    let ArrowType::Dictionary(index, value) = hint.data_type().clone() else { return hint };
    hint.with_data_type(match *value {
        ArrowType::Utf8 | ArrowType::LargeUtf8 | ArrowType::Binary | ArrowType::LargeBinary => {
            ArrowType::Dictionary(index, value)
        }
        ArrowType::Utf8View => ArrowType::Dictionary(index, ArrowType::Utf8.into()),
        other => other,
    })
}

/// Gives a hinted timestamp the unit in which it is stored, without which the parquet crate ignores its time zone.
fn match_timestamp(hint: Field, value_type: ValueType) -> Field {
    let (ArrowType::Timestamp(_, zone), ValueType::Timestamp { unit, zoned }) = (hint.data_type().clone(), value_type)
    else {
        return hint;
    };
    let unit = match unit {
        1 => TimeUnit::Nanosecond,
        1000 => TimeUnit::Microsecond,
        _ => TimeUnit::Millisecond,
    };
    hint.with_data_type(ArrowType::Timestamp(unit, zone.filter(|_| zoned)))
}

/// Returns the fields directly inside `data_type`.
pub fn list_children(data_type: &ArrowType) -> &[FieldRef] {
    match data_type {
        ArrowType::List(inner)
        | ArrowType::LargeList(inner)
        | ArrowType::ListView(inner)
        | ArrowType::LargeListView(inner)
        | ArrowType::FixedSizeList(inner, _)
        | ArrowType::Map(inner, _) => std::slice::from_ref(inner),
        ArrowType::Struct(members) => members,
        _ => &[],
    }
}

/// Returns the bytes that one value of `data_type` takes in an array even if it is null.
pub fn get_slot_bytes(data_type: &ArrowType) -> usize {
    match data_type {
        ArrowType::FixedSizeBinary(width) => *width as usize,
        ArrowType::FixedSizeList(inner, length) => get_slot_bytes(inner.data_type()).saturating_mul(*length as usize),
        ArrowType::Struct(members) => members.iter().map(|member| get_slot_bytes(member.data_type())).sum(),
        ArrowType::Null | ArrowType::Boolean => 1,
        ArrowType::Utf8 | ArrowType::Binary | ArrowType::List(_) => size_of::<i32>(),
        _ => data_type.primitive_width().unwrap_or(OFFSET_BYTES),
    }
}
