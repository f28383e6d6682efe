//! Accumulates the fields and types of JSON values. The merged result is independent of how values are partitioned.

use std::collections::HashMap;
use std::sync::Arc;

use jiter::{Jiter, JiterError, Peek};
use spilljoin_common::{Error, Result};
use spilljoin_types::DataType;

use crate::context::{InferenceContext, SequenceNumber};
use crate::file_set::FileSet;
use crate::numbers::NumberRange;
use crate::scalar::{ValueClass, parse_non_finite, with_text};

/// A column with more nested fields and lists than this is treated as a map, and its structure is not inferred.
const MAX_NODE_COUNT: usize = 1024;
/// Maximum memory of a field excluding its name, and of the children of a list or object.
const FIELD_BYTES: usize = 3 * (size_of::<ObservedField>() + size_of::<(Arc<str>, u32)>());
const CHILDREN_BYTES: usize = size_of::<Children>() + FIELD_BYTES;

/// The fields of an object, indexed in insertion order.
#[derive(Debug, Default)]
pub(crate) struct ObservedFields {
    pub list: Vec<ObservedField>,
    indexes: HashMap<Arc<str>, u32>,
}

#[derive(Debug)]
pub(crate) struct ObservedField {
    pub name: Arc<str>,
    /// `None` while the field has occurred only in skipped rows.
    pub first_seen: Option<SequenceNumber>,
    pub observed_type: ObservedType,
    /// For a top-level field, the files in which a row has it.
    pub files: FileSet,
}

impl ObservedFields {
    /// Returns the index of the field `name`, adding it if it is new.
    pub fn get_or_insert(&mut self, name: &str, context: &mut InferenceContext) -> Result<usize> {
        if let Some(index) = self.indexes.get(name) {
            return Ok(*index as usize);
        }
        context.charge(FIELD_BYTES + name.len())?;
        let name = Arc::<str>::from(name);
        self.indexes.insert(name.clone(), self.list.len() as u32);
        self.list.push(ObservedField {
            name,
            first_seen: None,
            observed_type: ObservedType::default(),
            files: FileSet::default(),
        });
        Ok(self.list.len() - 1)
    }

    pub fn merge(&mut self, other: &Self, context: &mut InferenceContext) -> Result<()> {
        for source in other.list.iter().filter(|field| field.first_seen.is_some()) {
            let index = self.get_or_insert(&source.name, context)?;
            let target = &mut self.list[index];
            target.first_seen = target.first_seen.into_iter().chain(source.first_seen).min();
            target.observed_type.merge(&source.observed_type, context)?;
            target.files.merge(&source.files, context)?;
        }
        Ok(())
    }

    /// Returns the names and types of the fields, in order of first appearance.
    pub fn list_data_types(&self) -> Vec<(String, DataType)> {
        self.list_in_order()
            .into_iter()
            .map(|field| (field.name.to_string(), field.observed_type.data_type()))
            .collect()
    }

    /// Returns the fields that some row has, in order of first appearance.
    pub fn list_in_order(&self) -> Vec<&ObservedField> {
        let mut seen: Vec<_> = self.list.iter().filter(|field| field.first_seen.is_some()).collect();
        seen.sort_unstable_by_key(|field| field.first_seen);
        seen
    }
}

const BOOL: u8 = 1;
const NUMBER: u8 = 2;
const TEXT: u8 = 4;
const LIST: u8 = 8;
const OBJECT: u8 = 16;
/// A string that represents NaN or an infinity. It is a float among numbers, and otherwise text.
const NON_FINITE: u8 = 32;

/// The union of the types of all values at one JSON path.
#[derive(Debug, Default)]
pub(crate) struct ObservedType {
    type_flags: u8,
    numbers: NumberRange,
    children: Option<Box<Children>>,
    /// Number of lists and fields found below a column. Above `MAX_NODE_COUNT`, `children` stays empty.
    node_count: usize,
}

#[derive(Debug, Default)]
struct Children {
    element: ObservedType,
    fields: ObservedFields,
}

impl ObservedType {
    /// Adds the valid value `json` to the type of a column.
    #[inline(always)]
    pub fn add_value(&mut self, class: ValueClass, json: &[u8], context: &mut InferenceContext) -> Result<()> {
        if class == ValueClass::Nested {
            return self.add_nested(json, context);
        }
        if class == ValueClass::Plain
            && self.type_flags & TEXT == 0
            && with_text(class, json, parse_non_finite).is_some()
        {
            self.type_flags |= NON_FINITE;
            return Ok(());
        }
        self.add_scalar(class, json);
        Ok(())
    }

    #[inline(always)]
    fn add_scalar(&mut self, class: ValueClass, json: &[u8]) {
        self.type_flags |= match class {
            ValueClass::Null | ValueClass::Nested => 0,
            ValueClass::Bool => BOOL,
            ValueClass::Plain | ValueClass::Escaped => TEXT,
            ValueClass::Integer => {
                self.numbers.add_integer(json);
                NUMBER
            }
            ValueClass::Real => {
                self.numbers.add_real(json);
                NUMBER
            }
        };
    }

    #[inline(never)]
    fn add_nested(&mut self, json: &[u8], context: &mut InferenceContext) -> Result<()> {
        self.type_flags |= if json.starts_with(b"[") { LIST } else { OBJECT };
        if self.node_count <= MAX_NODE_COUNT {
            let (mut json, mut node_count) = (Jiter::new(json), self.node_count);
            let peek = json.peek().map_err(convert_error)?;
            self.add_subtree(&mut json, peek, &mut node_count, context)?;
            self.set_node_count(node_count);
        }
        Ok(())
    }

    fn set_node_count(&mut self, node_count: usize) {
        self.node_count = node_count;
        self.children.take_if(|_| node_count > MAX_NODE_COUNT);
    }

    /// Adds the value at `peek`. Stops in the middle of it once `node_count` exceeds the limit.
    fn add_subtree(
        &mut self,
        json: &mut Jiter<'_>,
        peek: Peek,
        node_count: &mut usize,
        context: &mut InferenceContext,
    ) -> Result<()> {
        if !matches!(peek, Peek::Array | Peek::Object) {
            let start = json.current_index();
            json.known_skip(peek).map_err(convert_error)?;
            let value = json.slice_to_current(start);
            self.add_scalar(if peek == Peek::String { ValueClass::Plain } else { ValueClass::classify(value) }, value);
            return Ok(());
        }
        self.type_flags |= if peek == Peek::Array { LIST } else { OBJECT };
        if self.children.is_none() {
            context.charge(CHILDREN_BYTES)?;
            *node_count += 1;
        }
        let Children { element, fields } = &mut **self.children.get_or_insert_default();
        if peek == Peek::Array {
            let mut item = json.known_array().map_err(convert_error)?;
            while let Some(peek) = item {
                element.add_subtree(json, peek, node_count, context)?;
                item = if *node_count > MAX_NODE_COUNT { None } else { json.array_step().map_err(convert_error)? };
            }
            return Ok(());
        }
        let (mut key, mut expected) = (json.known_object().map_err(convert_error)?, 0);
        while let Some(name) = key {
            let is_expected = fields.list.get(expected).is_some_and(|field| *field.name == *name);
            let index = if is_expected { expected } else { fields.get_or_insert(name, context)? };
            let field = &mut fields.list[index];
            if field.first_seen.is_none() {
                field.first_seen = Some(context.next_sequence_number());
                *node_count += 1;
            }
            let peek = json.peek().map_err(convert_error)?;
            field.observed_type.add_subtree(json, peek, node_count, context)?;
            key = if *node_count > MAX_NODE_COUNT { None } else { json.next_key().map_err(convert_error)? };
            expected = index + 1;
        }
        Ok(())
    }

    pub fn merge(&mut self, other: &Self, context: &mut InferenceContext) -> Result<()> {
        self.type_flags |= other.type_flags;
        self.numbers.merge(other.numbers);
        if let Some(source) = other.children.as_ref().filter(|_| self.node_count <= MAX_NODE_COUNT) {
            context.charge(if self.children.is_none() { CHILDREN_BYTES } else { 0 })?;
            let target = self.children.get_or_insert_default();
            target.element.merge(&source.element, context)?;
            target.fields.merge(&source.fields, context)?;
        }
        // Only a top-level column tracks its node count.
        if other.node_count > 0 {
            self.set_node_count(self.count_nodes().max(self.node_count).max(other.node_count));
        }
        Ok(())
    }

    fn count_nodes(&self) -> usize {
        self.children.as_ref().map_or(0, |children| {
            let in_fields: usize = children.fields.list.iter().map(|field| 1 + field.observed_type.count_nodes()).sum();
            1 + children.element.count_nodes() + in_fields
        })
    }

    pub fn data_type(&self) -> DataType {
        if self.type_flags == NUMBER | NON_FINITE && self.numbers.are_floats() {
            return DataType::Float;
        }
        let seen =
            if self.type_flags & NON_FINITE == 0 { self.type_flags } else { self.type_flags & !NON_FINITE | TEXT };
        match (seen, &self.children) {
            (0, _) => DataType::Null,
            (BOOL, _) => DataType::Bool,
            (NUMBER, _) => self.numbers.data_type(),
            (TEXT, _) => DataType::Text,
            (LIST, Some(children)) => DataType::List(Box::new(children.element.data_type())),
            (OBJECT, Some(children)) if !children.fields.list.is_empty() => {
                DataType::Struct(children.fields.list_data_types())
            }
            (LIST | OBJECT, _) => DataType::Nested,
            _ => DataType::Mixed,
        }
    }
}

/// The line parser has validated every value, so this error occurs only if the file changes.
fn convert_error(error: JiterError) -> Error {
    Error::data(format!("invalid JSON: {}", error.error_type))
}
