//! `ARROW:schema`, and the Arrow field of a Parquet column.

use std::sync::Arc;

use arrow_schema::extension::{EXTENSION_TYPE_METADATA_KEY, EXTENSION_TYPE_NAME_KEY};
use arrow_schema::{DataType as ArrowType, Field, FieldRef, Schema};
use base64::prelude::{BASE64_STANDARD, Engine};
use flatbuffers::VerifierOptions;
use parquet::arrow::{ARROW_SCHEMA_META_KEY, PARQUET_FIELD_ID_META_KEY, encode_arrow_schema, parquet_to_arrow_schema};
use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::file::metadata::KeyValue;
use parquet::schema::types::{SchemaDescriptor, Type, TypePtr};
use serde_json::json;
use spilljoin_common::{Error, Result, format_for_message};

use super::column::AnnotatedColumn;
use super::crs::parse_crs;
use crate::error::catch_panic;
use crate::type_tree::{Content, TypeNode};

pub const KEY: &str = ARROW_SCHEMA_META_KEY;
/// The start of the field metadata keys under which Polars lists all the values of an enum.
const POLARS_ENUM_KEY_PREFIX: &str = "_PL_ENUM_VALUES";
/// The continuation marker and the length that precede an IPC message.
const MESSAGE_PREFIX_BYTES: usize = 8;
/// Tables of a flatbuffer may be shared, so its decoded size is limited to this multiple of its length.
const MAX_EXPANSION: usize = 8;

/// Returns the fields of the base64 IPC schema `encoded`, without field ids. The Arrow library has no type for the
/// 128-bit integers of Polars: they become 64-bit integers here, and [`encode_schema`] widens them again.
/// `charge` is called with the bytes of each step before it allocates them.
pub fn decode_fields(encoded: &[u8], mut charge: impl FnMut(usize) -> Result<()>) -> Result<Option<Vec<Field>>> {
    charge(base64::decoded_len_estimate(encoded.len()))?;
    let Ok(mut bytes) = BASE64_STANDARD.decode(encoded) else { return Ok(None) };
    let message = strip_prefix(&mut bytes);
    let Some(metadata_bytes) = clear_schema_metadata(message) else { return Ok(None) };
    let max_decoded_bytes = MAX_EXPANSION * message.len().saturating_sub(metadata_bytes);
    if verify_message(message, max_decoded_bytes).is_none() {
        return Ok(None);
    }
    charge(max_decoded_bytes)?;
    Ok(convert_fields(message))
}

/// Empties the schema-level metadata of `message` in place, so that it is never copied. Returns the bytes of its strings.
fn clear_schema_metadata(message: &mut [u8]) -> Option<usize> {
    let Some(entries) = parse_message(message)?.custom_metadata() else { return Some(0) };
    let strings = entries.iter().flat_map(|entry| [entry.key(), entry.value()]).flatten();
    let metadata_bytes = strings.map(str::len).sum();
    // The length of a flatbuffer vector precedes its elements.
    let elements_offset = entries.bytes().as_ptr().addr() - message.as_ptr().addr();
    *message.get_mut(..elements_offset)?.last_chunk_mut()? = 0_u32.to_le_bytes();
    Some(metadata_bytes)
}

fn convert_fields(message: &mut [u8]) -> Option<Vec<Field>> {
    resize_integers(message, (128, 64), |_| true)?;
    let schema = catch_panic(|| Ok(parse_message(message).map(arrow_ipc::convert::try_fb_to_schema))).ok()??.ok()?;
    let remove_id = |mut field: Field| {
        field.metadata_mut().remove(PARQUET_FIELD_ID_META_KEY);
        field
    };
    Some(schema.fields().iter().map(|field| map_fields(field, &mut |field| remove_id(field))).collect())
}

/// Returns `schema` as a base64 IPC schema, for a file whose leaf types are `leaves`.
pub fn encode_schema(schema: &Schema, leaves: &[TypePtr]) -> Option<String> {
    let mut bytes = BASE64_STANDARD.decode(catch_panic(|| Ok(encode_arrow_schema(schema))).ok()?).ok()?;
    let is_byte_array = |leaf: &TypePtr| leaf.get_physical_type() == Physical::FIXED_LEN_BYTE_ARRAY;
    resize_integers(strip_prefix(&mut bytes), (64, 128), |index| leaves.get(index).is_some_and(is_byte_array))?;
    Some(BASE64_STANDARD.encode(bytes))
}

fn strip_prefix(bytes: &mut [u8]) -> &mut [u8] {
    let has_prefix = bytes.len() > MESSAGE_PREFIX_BYTES && bytes.starts_with(&[0xff; 4]);
    &mut bytes[if has_prefix { MESSAGE_PREFIX_BYTES } else { 0 }..]
}

fn parse_message(message: &[u8]) -> Option<arrow_ipc::Schema<'_>> {
    verify_message(message, MAX_EXPANSION * message.len())
}

fn verify_message(message: &[u8], max_apparent_size: usize) -> Option<arrow_ipc::Schema<'_>> {
    let options = VerifierOptions { max_apparent_size, ..VerifierOptions::default() };
    arrow_ipc::root_as_message_with_opts(&options, message).ok()?.header_as_schema()
}

/// Changes the integer leaves of `old_bits` whose leaf index `is_selected` to `new_bits`, in place.
fn resize_integers(
    message: &mut [u8],
    (old_bits, new_bits): (i32, i32),
    is_selected: impl Fn(usize) -> bool,
) -> Option<()> {
    let mut pending: Vec<_> = parse_message(message)?.fields()?.iter().rev().collect();
    let (mut offsets, mut leaf_index) = (Vec::new(), 0);
    while let Some(field) = pending.pop() {
        if let Some(children) = field.children().filter(|children| !children.is_empty()) {
            pending.extend(children.iter().rev());
            continue;
        }
        if let Some(integer) = field.type_as_int().filter(|integer| integer.bitWidth() == old_bits)
            && is_selected(leaf_index)
        {
            offsets.push(integer._tab.loc() + usize::from(integer._tab.vtable().get(arrow_ipc::Int::VT_BITWIDTH)));
        }
        leaf_index += 1;
    }
    for offset in offsets {
        *message.get_mut(offset..)?.first_chunk_mut()? = new_bits.to_le_bytes();
    }
    Some(())
}

/// Returns `field` with `replace` applied to each of its children.
pub fn map_children(field: &Field, mut replace: impl FnMut(&Field) -> Field) -> Field {
    let mut map_inner = |inner: &FieldRef| Arc::new(replace(inner));
    let data_type = match field.data_type() {
        ArrowType::List(inner) => ArrowType::List(map_inner(inner)),
        ArrowType::LargeList(inner) => ArrowType::LargeList(map_inner(inner)),
        ArrowType::ListView(inner) => ArrowType::ListView(map_inner(inner)),
        ArrowType::LargeListView(inner) => ArrowType::LargeListView(map_inner(inner)),
        ArrowType::FixedSizeList(inner, length) => ArrowType::FixedSizeList(map_inner(inner), *length),
        ArrowType::Map(inner, is_sorted) => ArrowType::Map(map_inner(inner), *is_sorted),
        ArrowType::Struct(members) => ArrowType::Struct(members.iter().map(map_inner).collect()),
        leaf => leaf.clone(),
    };
    field.clone().with_data_type(data_type)
}

/// Returns `field` with `replace` applied to it and to each field inside it, inner fields first.
fn map_fields(field: &Field, replace: &mut dyn FnMut(Field) -> Field) -> Field {
    let field = map_children(field, |child| map_fields(child, replace));
    replace(field)
}

/// Returns `field` with `replace` applied to each leaf and its index.
pub fn map_leaves(field: &Field, mut replace: impl FnMut(usize, Field) -> Field) -> Field {
    let mut leaf_count = 0;
    map_fields(field, &mut |field| {
        if field.data_type().is_nested() {
            return field;
        }
        leaf_count += 1;
        replace(leaf_count - 1, field)
    })
}

pub fn list_leaf_types(field: &Field) -> Vec<ArrowType> {
    let mut data_types = Vec::new();
    map_leaves(field, |_, leaf| {
        data_types.push(leaf.data_type().clone());
        leaf
    });
    data_types
}

/// Returns the encoded values of `leaf`, if it is a Polars enum.
fn get_enum_values(leaf: &Field) -> Option<String> {
    leaf.metadata().iter().find(|(key, _)| key.starts_with(POLARS_ENUM_KEY_PREFIX)).map(|(_, values)| values.clone())
}

fn list_enum_values(field: &Field) -> Vec<Option<String>> {
    let mut enum_values = Vec::new();
    map_leaves(field, |_, leaf| {
        enum_values.push(get_enum_values(&leaf));
        leaf
    });
    enum_values
}

/// Returns `field` with dictionaries that fit the values of several sources: unordered, with indexes of 32 bits or more.
/// An unsigned index stays unsigned, which Polars requires. The index of a Polars enum already fits all its values.
pub fn widen_dictionaries(field: &Field) -> Field {
    map_leaves(field, |_, leaf| match leaf.data_type().clone() {
        ArrowType::Dictionary(index, value) => {
            let index = match *index {
                _ if get_enum_values(&leaf).is_some() => index,
                ArrowType::Int8 | ArrowType::Int16 => ArrowType::Int32.into(),
                ArrowType::UInt8 | ArrowType::UInt16 => ArrowType::UInt32.into(),
                _ => index,
            };
            leaf.with_data_type(ArrowType::Dictionary(index, value)).with_dict_is_ordered(false)
        }
        _ => leaf,
    })
}

/// Returns a field that describes the values of both `left` and `right`, if there is one.
pub fn unify_fields(
    left: &Field,
    right: &Field,
    has_same_categories: bool,
    column_name: &str,
) -> Result<Option<Field>> {
    for pair in list_leaf_types(left).into_iter().zip(list_leaf_types(right)) {
        if let (ArrowType::Duration(left), ArrowType::Duration(right)) = pair
            && left != right
        {
            let cause = format!(
                "column \"{}\" mixes durations in {left} with durations in {right}",
                format_for_message(column_name)
            );
            return Err(Error::data(cause).remedy("write both files with the same unit, or join them in separate runs"));
        }
    }
    if has_same_categories && left == right {
        return Ok(Some(left.clone()));
    }
    // Writers name list elements and map entries differently.
    let (left, right) = (widen_dictionaries(left), widen_dictionaries(right));
    let is_equal = left.data_type().equals_datatype(right.data_type()) && left.metadata() == right.metadata();
    Ok((is_equal && list_enum_values(&left) == list_enum_values(&right)).then_some(left))
}

/// Returns the field that the parquet crate reads `tree` as, with as much of `hint` as it applies.
pub fn infer_field(tree: &TypeNode, hint: Option<&Field>) -> Result<Field, String> {
    let mut fields = catch_panic(|| {
        let root = Type::group_type_builder("schema").with_fields(vec![tree.to_parquet()?]).build()?;
        let encode_hint = |hint: &Field| {
            let schema = Schema::new(vec![hint.clone().with_name(&tree.name)]);
            vec![KeyValue::new(KEY.to_owned(), encode_arrow_schema(&schema))]
        };
        let schema = parquet_to_arrow_schema(&SchemaDescriptor::new(root.into()), hint.map(encode_hint).as_ref())?;
        Ok(schema.fields().to_vec())
    })?;
    let field = Arc::unwrap_or_clone(fields.pop().ok_or("the column has no Arrow field")?);
    let leaves = tree.list_leaves();
    Ok(map_leaves(&field, |index, leaf| match leaves.get(index) {
        Some(parquet_leaf) => annotate_leaf(leaf, parquet_leaf),
        None => leaf,
    }))
}

/// Returns `field` with the extension type that stands for the annotation of `leaf`.
fn annotate_leaf(field: Field, leaf: &Type) -> Field {
    let info = leaf.get_basic_info();
    match (info.logical_type_ref(), info.converted_type()) {
        (Some(LogicalType::Uuid), _) => set_extension(field, "arrow.uuid", ""),
        (Some(LogicalType::Geometry(geometry)), _) => {
            set_extension(field, "geoarrow.wkb", &json!({ "crs": parse_crs(geometry.crs.as_deref()) }).to_string())
        }
        (Some(LogicalType::Geography(geography)), _) => {
            let edges = geography.algorithm.map_or("spherical".into(), |name| name.to_string().to_lowercase());
            set_extension(
                field,
                "geoarrow.wkb",
                &json!({ "crs": parse_crs(geography.crs.as_deref()), "edges": edges }).to_string(),
            )
        }
        (_, ConvertedType::JSON) => set_extension(field, "arrow.json", ""),
        (_, ConvertedType::ENUM) if *field.data_type() == ArrowType::Binary => field.with_data_type(ArrowType::Utf8),
        _ => field,
    }
}

/// Returns `field` with the extension type `name`, unless it has one.
pub fn set_extension(mut field: Field, name: &str, metadata: &str) -> Field {
    if field.extension_type_name().is_none() {
        field.metadata_mut().insert(EXTENSION_TYPE_NAME_KEY, name);
        field.metadata_mut().insert(EXTENSION_TYPE_METADATA_KEY, metadata);
    }
    field
}

/// Returns the annotated field of a column, if its structure is that of `tree`.
pub fn get_hint<'a>((tree, annotations): &AnnotatedColumn<'a>) -> Option<&'a Field> {
    let hint = annotations.arrow.as_ref()?;
    let is_leaf = matches!(tree.content, Content::Leaf(_));
    (is_leaf != hint.data_type().is_nested() && list_leaf_types(hint).len() == tree.list_leaves().len()).then_some(hint)
}

/// Returns the fields of `ARROW:schema` for `columns`; `None` if readers would infer the same ones.
pub fn list_file_fields(columns: &[AnnotatedColumn<'_>]) -> Option<Vec<Field>> {
    if columns.iter().all(|(_, annotations)| annotations.arrow.is_none()) {
        return None;
    }
    let (mut fields, mut is_informative) = (Vec::new(), false);
    for column @ (tree, _) in columns {
        let inferred = infer_field(tree, None).ok();
        let hint = get_hint(column).map(|hint| hint.clone().with_name(&tree.name));
        // Polars reads a column of nulls as integers unless the Arrow schema says otherwise.
        let has_null_type = hint.as_ref().is_some_and(|hint| list_leaf_types(hint).contains(&ArrowType::Null));
        is_informative |= has_null_type || (hint.is_some() && hint != inferred);
        fields.push(hint.or(inferred)?);
    }
    is_informative.then_some(fields)
}
