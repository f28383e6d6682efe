//! The logical type of a column as a tree, independent of how a writer encoded its lists and maps.

use std::collections::HashMap;
use std::mem::discriminant;
use std::sync::Arc;

use parquet::basic::{LogicalType, Repetition, TimeUnit, Type as Physical};
use parquet::errors::ParquetError;
use parquet::schema::types::{Type, TypePtr};
use spilljoin_common::{Error, Result};
use spilljoin_types::{Column, DataType, DeclaredType, TimeUnit as Unit, unify_columns};

use crate::annotations::crs::{check_same_crs, parse_crs};
use crate::primitive_type::{PrimitiveType, ValueType};

/// A column, a list's element or a struct's member.
#[derive(Clone, Debug, PartialEq)]
pub struct TypeNode {
    pub name: String,
    pub is_nullable: bool,
    pub content: Content,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Content {
    /// A primitive Parquet type, whose own name and repetition are ignored.
    Leaf(TypePtr),
    List(Box<TypeNode>),
    /// The entry type: a struct of a key and a value that is not nullable.
    Map(Box<TypeNode>),
    /// The members, and an annotation such as `VARIANT`.
    Struct(Vec<TypeNode>, Option<LogicalType>),
}

impl TypeNode {
    /// Returns the nullable type with which values of `data_type` are written.
    pub fn from_data_type(name: &str, data_type: &DataType, declared_type: Option<DeclaredType>) -> Result<Self> {
        let content = match (data_type, declared_type.or(DeclaredType::from_data_type(data_type))) {
            (_, Some(declared_type)) => {
                Content::Leaf(build_declared_leaf(declared_type, *data_type == DataType::Timestamp { zoned: true })?)
            }
            (DataType::List(element), _) => Content::List(Self::from_data_type("element", element, None)?.into()),
            (DataType::Struct(fields), _) if !fields.is_empty() => {
                let members = fields.iter().map(|(name, data_type)| Self::from_data_type(name, data_type, None));
                Content::Struct(members.collect::<Result<_>>()?, None)
            }
            _ => Content::Leaf(match data_type {
                DataType::Null => build_leaf(Physical::INT32, Some(LogicalType::Unknown), None)?,
                DataType::Bool => build_leaf(Physical::BOOLEAN, None, None)?,
                DataType::Date => build_leaf(Physical::INT32, Some(LogicalType::Date), None)?,
                DataType::Binary => build_leaf(Physical::BYTE_ARRAY, None, None)?,
                DataType::Struct(_) | DataType::Nested => {
                    build_leaf(Physical::BYTE_ARRAY, Some(LogicalType::Json), None)?
                }
                _ => build_leaf(Physical::BYTE_ARRAY, Some(LogicalType::String), None)?,
            }),
        };
        Ok(Self { name: name.to_owned(), is_nullable: true, content })
    }

    /// Returns the Parquet field, with lists and maps in the standard three levels. It has no field ids, since two
    /// tables may use the same ones.
    pub fn to_parquet(&self) -> Result<TypePtr, ParquetError> {
        self.build_field(if self.is_nullable { Repetition::OPTIONAL } else { Repetition::REQUIRED })
    }

    fn build_field(&self, repetition: Repetition) -> Result<TypePtr, ParquetError> {
        let (logical, fields) = match &self.content {
            Content::Leaf(leaf) => return copy_leaf(leaf, &self.name, repetition).map(Arc::new),
            Content::List(element) => {
                let list = Type::group_type_builder("list").with_repetition(Repetition::REPEATED);
                (Some(LogicalType::List), vec![list.with_fields(vec![element.to_parquet()?]).build()?.into()])
            }
            Content::Map(entry) => (Some(LogicalType::Map), vec![entry.build_field(Repetition::REPEATED)?]),
            Content::Struct(members, logical) => {
                (logical.clone(), members.iter().map(Self::to_parquet).collect::<Result<_, _>>()?)
            }
        };
        let group = Type::group_type_builder(&self.name).with_repetition(repetition).with_logical_type(logical);
        group.with_fields(fields).build().map(Arc::new)
    }

    /// Returns the leaf types in schema order.
    pub fn list_leaves(&self) -> Vec<TypePtr> {
        match &self.content {
            Content::Leaf(leaf) => vec![leaf.clone()],
            Content::List(inner) | Content::Map(inner) => inner.list_leaves(),
            Content::Struct(members, _) => members.iter().flat_map(Self::list_leaves).collect(),
        }
    }

    /// Replaces each leaf type, in schema order, with the result of `replace`.
    pub fn replace_leaves(&mut self, replace: &mut dyn FnMut(&TypePtr) -> Result<TypePtr>) -> Result<()> {
        match &mut self.content {
            Content::Leaf(leaf) => replace(leaf).map(|replacement| *leaf = replacement),
            Content::List(inner) | Content::Map(inner) => inner.replace_leaves(replace),
            Content::Struct(members, _) => members.iter_mut().try_for_each(|member| member.replace_leaves(replace)),
        }
    }

    pub fn get_primitive_type(&self) -> Option<PrimitiveType> {
        match &self.content {
            Content::Leaf(leaf) => PrimitiveType::from_field(leaf).ok(),
            _ => None,
        }
    }

    /// Returns a type with the names of `self` that holds the values of both types, or `None` if their structures differ.
    /// `column_name` is for the error of a zoned timestamp with an unzoned one.
    pub fn unify(&self, other: &Self, column_name: &str) -> Result<Option<Self>> {
        let is_null =
            |node: &Self| node.get_primitive_type().is_some_and(|primitive| primitive.value_type == ValueType::Null);
        let unify_inner = |left: &Self, right: &Self| left.unify(right, column_name);
        let content = match (&self.content, &other.content) {
            _ if is_null(other) => Some(self.content.clone()),
            _ if is_null(self) => Some(other.content.clone()),
            (Content::Leaf(left), Content::Leaf(right)) => Some(unify_leaves(left, right, column_name)?),
            (Content::List(left), Content::List(right)) => unify_inner(left, right)?.map(Box::new).map(Content::List),
            (Content::Map(left), Content::Map(right)) => {
                // Writers name the key and the value differently, so those match by position.
                let mut right = right.clone();
                if let (Content::Struct(names, _), Content::Struct(members, _)) = (&left.content, &mut right.content) {
                    members.iter_mut().zip(names).for_each(|(member, named)| member.name.clone_from(&named.name));
                }
                unify_inner(left, &right)?.map(Box::new).map(Content::Map)
            }
            // Annotations match by name alone: writers differ in whether they give a version.
            (Content::Struct(left, left_logical), Content::Struct(right, logical))
                if left_logical.as_ref().map(discriminant) == logical.as_ref().map(discriminant) =>
            {
                unify_members(left, right, column_name)?.map(|members| Content::Struct(members, left_logical.clone()))
            }
            _ => None,
        };
        let is_nullable = self.is_nullable || other.is_nullable;
        Ok(content.map(|content| Self { name: self.name.clone(), is_nullable, content }))
    }
}

/// Matches members by name. A member that one struct lacks becomes nullable.
fn unify_members(left: &[TypeNode], right: &[TypeNode], column_name: &str) -> Result<Option<Vec<TypeNode>>> {
    let indexes: HashMap<_, _> = left.iter().map(|member| &member.name).zip(0..).collect();
    if indexes.len() < left.len() {
        return Ok((left == right).then(|| left.to_vec()));
    }
    let mut members: Vec<_> = left.iter().map(|member| TypeNode { is_nullable: true, ..member.clone() }).collect();
    for member in right {
        let Some(&index) = indexes.get(&member.name) else {
            members.push(TypeNode { is_nullable: true, ..member.clone() });
            continue;
        };
        let Some(unified) = left[index].unify(member, column_name)? else { return Ok(None) };
        members[index] = unified;
    }
    Ok(Some(members))
}

fn unify_leaves(left: &TypePtr, right: &TypePtr, column_name: &str) -> Result<Content> {
    let get_primitive_type =
        |leaf: &Type| PrimitiveType::from_field(leaf).map_err(|error| error.into_error("the schema"));
    let (left_type, right_type) = (get_primitive_type(left)?, get_primitive_type(right)?);
    let (left_info, right_info) = (left.get_basic_info(), right.get_basic_info());
    let get_crs = |logical: Option<&LogicalType>| match logical? {
        LogicalType::Geometry(geometry) => Some(parse_crs(geometry.crs.as_deref())),
        LogicalType::Geography(geography) => Some(parse_crs(geography.crs.as_deref())),
        _ => None,
    };
    let logical_types = (left_info.logical_type_ref(), right_info.logical_type_ref());
    if let Some((left_crs, right_crs)) = get_crs(logical_types.0).zip(get_crs(logical_types.1)) {
        check_same_crs(&left_crs, &right_crs, column_name)?;
    }
    let has_same_details = match left_type.value_type {
        ValueType::Text => left_info.converted_type() == right_info.converted_type(),
        ValueType::Binary => match logical_types {
            (Some(LogicalType::Geometry(_)), Some(LogicalType::Geometry(_))) => true,
            (Some(LogicalType::Geography(left)), Some(LogicalType::Geography(right))) => {
                left.algorithm == right.algorithm
            }
            (left, right) => left_type.width == right_type.width && left == right,
        },
        ValueType::Float => left_type.width == right_type.width,
        ValueType::WideDecimal { .. } => left.get_precision() >= right.get_precision(),
        _ => left_type.range == right_type.range,
    };
    if left_type.value_type == right_type.value_type && has_same_details {
        return Ok(Content::Leaf(left.clone()));
    }
    let to_column = |primitive: PrimitiveType| match primitive.get_declared_type() {
        Some(declared_type) => Column::declared(column_name, primitive.data_type(), declared_type),
        None => Column::new(column_name, primitive.data_type()),
    };
    let unified = unify_columns(&to_column(left_type), &to_column(right_type))?;
    Ok(TypeNode::from_data_type("", &unified.data_type, unified.get_declared_type())?.content)
}

fn copy_leaf(leaf: &Type, name: &str, repetition: Repetition) -> Result<Type, ParquetError> {
    let Type::PrimitiveType { basic_info, physical_type, type_length, scale, precision } = leaf else {
        return Err(ParquetError::General("a leaf type is a group".into()));
    };
    let logical = basic_info.logical_type_ref().filter(|logical| !matches!(logical, LogicalType::_Unknown { .. }));
    Type::primitive_type_builder(name, *physical_type)
        .with_repetition(repetition)
        .with_converted_type(basic_info.converted_type())
        .with_logical_type(logical.cloned())
        .with_length(*type_length)
        .with_precision(*precision)
        .with_scale(*scale)
        .build()
}

/// Returns a leaf type. `length` is the byte width of a fixed-length byte array.
pub fn build_leaf(physical: Physical, logical: Option<LogicalType>, length: Option<i32>) -> Result<TypePtr> {
    let mut builder = Type::primitive_type_builder("", physical).with_length(length.unwrap_or(-1));
    if let Some(LogicalType::Decimal(decimal)) = &logical {
        builder = builder.with_precision(decimal.precision).with_scale(decimal.scale);
    }
    builder.with_logical_type(logical).build().map(Arc::new).map_err(Error::internal)
}

/// Returns the leaf type for `declared_type`. `is_zoned` applies to timestamps.
pub fn build_declared_leaf(declared_type: DeclaredType, is_zoned: bool) -> Result<TypePtr> {
    let convert_unit = |unit| match unit {
        Unit::Millisecond => TimeUnit::MILLIS,
        Unit::Microsecond => TimeUnit::MICROS,
        Unit::Nanosecond => TimeUnit::NANOS,
    };
    let (physical, logical) = match declared_type {
        DeclaredType::Integer { bits, signed } => {
            let physical = if bits == 64 { Physical::INT64 } else { Physical::INT32 };
            (physical, (bits < 32 || !signed).then(|| LogicalType::integer(bits as i8, signed)))
        }
        DeclaredType::Decimal { precision, scale } => {
            let physical = match precision {
                ..=9 => Physical::INT32,
                10..=18 => Physical::INT64,
                _ => Physical::FIXED_LEN_BYTE_ARRAY,
            };
            (physical, Some(LogicalType::decimal(scale.into(), precision.into())))
        }
        DeclaredType::Float32 => (Physical::FLOAT, None),
        DeclaredType::Float64 => (Physical::DOUBLE, None),
        DeclaredType::Time(unit) => {
            let physical = if unit == Unit::Millisecond { Physical::INT32 } else { Physical::INT64 };
            (physical, Some(LogicalType::time(false, convert_unit(unit))))
        }
        DeclaredType::Timestamp(unit) => (Physical::INT64, Some(LogicalType::timestamp(is_zoned, convert_unit(unit)))),
    };
    build_leaf(physical, logical, (physical == Physical::FIXED_LEN_BYTE_ARRAY).then_some(size_of::<i128>() as i32))
}
